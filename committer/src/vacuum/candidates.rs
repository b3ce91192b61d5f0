//! Listing the files that a vacuum may remove, if no retained version needs them.

use std::collections::HashSet;
use std::path::Path;

use freshlake_core::Result;
use freshlake_core::internal::log::listing::LOG_FOLDER;
use freshlake_core::internal::storage::{Listed, Storage};
use freshlake_core::internal::{generation, index, tasks, tombstones};
use futures::TryStreamExt;

use crate::{composition, side_files};

const SIDECAR_FOLDERS: [&str; 6] = [
    index::FOLDER,
    side_files::DELETES_FOLDER,
    side_files::WRITES_FOLDER,
    composition::FOLDER,
    tombstones::FOLDER,
    generation::FOLDER,
];

/// Which of a report's counts a file goes into.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Data,
    DeletionVectors,
    Sidecar,
    Log,
}

impl FileKind {
    /// The kind of a file outside the log. Returns `None` if no table would have written it there.
    pub fn of(path: &str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if SIDECAR_FOLDERS.contains(&folder) {
            Some(Self::Sidecar)
        } else if path.split('/').any(is_hidden) {
            None
        } else if name.starts_with("deletion_vector_") && name.ends_with(".bin") {
            Some(Self::DeletionVectors)
        } else if name.ends_with(".parquet") {
            Some(Self::Data)
        } else {
            None
        }
    }
}

/// Delta tools leave alone what starts with `_` or `.`, unless it is a partition's folder.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) && !name.contains('=')
}

pub struct Candidate {
    pub kind: FileKind,
    pub file: Listed,
}

pub struct Candidates {
    /// The table's own files that are no younger than the cutoff.
    pub files: Vec<Candidate>,
    /// All files of the log, whatever their age.
    pub log_files: Vec<Listed>,
}

pub async fn list(storage: &Storage, cutoff_ms: i64) -> Result<Candidates> {
    let log_prefix = format!("{LOG_FOLDER}/");
    let mut files: Vec<Candidate> = Vec::new();
    let mut log_files: Vec<Listed> = Vec::new();
    let mut nested_tables: HashSet<String> = HashSet::new();

    let mut listing = storage.list("", None)?;
    while let Some(file) = listing.try_next().await? {
        match file.path.split_once(log_prefix.as_str()) {
            Some(("", _)) => log_files.push(file),
            Some((folder, _)) => {
                nested_tables.insert(folder.to_owned());
            }
            None => {
                if file.modified_ms <= cutoff_ms
                    && let Some(kind) = FileKind::of(&file.path)
                {
                    files.push(Candidate { kind, file });
                }
            }
        }
    }

    // A folder with a log of its own is another table, and its files are not ours to judge.
    files.retain(|candidate| {
        !nested_tables.iter().any(|folder| candidate.file.path.starts_with(folder.as_str()))
    });

    let Some(root) = storage.local_folder() else { return Ok(Candidates { files, log_files }) };
    // A local listing follows symbolic links, which may lead anywhere.
    tasks::cpu(usize::MAX, move || {
        files.retain(|candidate| is_reached_without_links(&root, &candidate.file));
        log_files.retain(|file| is_reached_without_links(&root, file));
        Ok(Candidates { files, log_files })
    })
    .await
}

fn is_reached_without_links(root: &Path, file: &Listed) -> bool {
    let path = root.join(&file.path);
    path.canonicalize().is_ok_and(|real| real == path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_table_writes_has_a_kind() {
        let cases = [
            ("part-0.parquet", Some(FileKind::Data)),
            ("region=eu/part-0.parquet", Some(FileKind::Data)),
            ("_day=1/part-0.parquet", Some(FileKind::Data)),
            ("deletion_vector_1.bin", Some(FileKind::DeletionVectors)),
            ("ab/deletion_vector_1.bin", Some(FileKind::DeletionVectors)),
            ("_freshlake/compositions/1.bin", Some(FileKind::Sidecar)),
            ("_freshlake/deletes/1", Some(FileKind::Sidecar)),
            ("_backup/part-0.parquet", None),
            (".part-0.parquet", None),
            ("notes.txt", None),
        ];
        for (path, expected) in cases {
            assert_eq!(FileKind::of(path), expected, "{path}");
        }
    }
}

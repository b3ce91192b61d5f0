//! Finding the files of puts to a local disk that a crash cut off.
//!
//! A local put writes to `<file>#<n>`, and then gives that its real name. No listing of the object
//! store shows such a *staged* file, so the folders are walked directly.

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use freshlake_core::internal::log::listing::LOG_FOLDER;

use super::candidates::FileKind;

pub struct StagedFile {
    /// The kind of the file that it was to become.
    pub kind: FileKind,
    pub path: PathBuf,
    pub bytes: u64,
}

/// The staged files under `root` that are no younger than the cutoff.
///
/// It blocks. It follows no link, and passes over other tables and whatever it cannot read.
pub fn find(root: &Path, cutoff_ms: i64) -> Vec<StagedFile> {
    let mut found = Vec::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let Ok(entries) = folder.read_dir() else { continue };
        for entry in entries.flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let path = entry.path();

            if metadata.is_dir() {
                let is_another_table = path.join(LOG_FOLDER).exists();
                if !is_another_table {
                    folders.push(path);
                }
            } else if metadata.is_file()
                && modified_ms(&metadata).is_some_and(|modified| modified <= cutoff_ms)
                && let Some(kind) = path.strip_prefix(root).ok().and_then(staged_kind)
            {
                found.push(StagedFile { kind, path, bytes: metadata.len() });
            }
        }
    }
    found
}

fn modified_ms(metadata: &Metadata) -> Option<i64> {
    let modified = metadata.modified().ok()?;
    let since_epoch = modified.duration_since(UNIX_EPOCH).ok()?;
    Some(since_epoch.as_millis() as i64)
}

/// `path` is relative to the table. Returns `None` unless it is a staged file of the table's.
fn staged_kind(path: &Path) -> Option<FileKind> {
    let (final_path, suffix) = path.to_str()?.rsplit_once('#')?;
    let _number: u32 = suffix.parse().ok()?;

    let is_in_log = path.parent()? == Path::new(LOG_FOLDER);
    if is_in_log { Some(FileKind::Log) } else { FileKind::of(final_path) }
}

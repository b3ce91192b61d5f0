//! Puts to a local disk that a crash cut off. They are named `<file>#<n>`, and no listing shows them.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use freshlake_core::internal::log::listing::LOG_FOLDER;

use super::{Kind, kind};

/// Those no younger than `cutoff_ms`, with their sizes. It follows no link, and may block.
pub fn find(root: &Path, cutoff_ms: i64) -> Vec<(Kind, PathBuf, u64)> {
    let (mut folders, mut found) = (vec![root.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let age = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
            if metadata.is_dir() && !path.join(LOG_FOLDER).exists() {
                folders.push(path);
            } else if metadata.is_file()
                && age.is_some_and(|age| age.as_millis() as i64 <= cutoff_ms)
                && let Some(kind) = path.strip_prefix(root).ok().and_then(staged_kind)
            {
                found.push((kind, path, metadata.len()));
            }
        }
    }
    found
}

fn staged_kind(path: &Path) -> Option<Kind> {
    let (meant, number) = path.to_str()?.rsplit_once('#')?;
    number.parse::<u32>().ok()?;
    if path.parent()? == Path::new(LOG_FOLDER) { Some(Kind::Log) } else { kind(meant) }
}

//! Folders of stored fixtures.

use std::path::{Path, PathBuf};

use freshlake::Table;

/// All files at any depth, in order of their paths.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    entries.sort();

    let mut files = Vec::new();
    for entry in entries {
        if entry.is_dir() {
            files.extend(files_under(&entry));
        } else {
            files.push(entry);
        }
    }
    files
}

/// A copy of a folder, and the table that it has in `table/`.
pub async fn open_copy(from: &Path) -> (tempfile::TempDir, Table) {
    let copy = tempfile::tempdir().unwrap();
    for file in files_under(from) {
        let to = copy.path().join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        std::fs::copy(file, to).unwrap();
    }
    let table = Table::open(copy.path().join("table")).await.unwrap();
    (copy, table)
}

/// How many files a folder has, and the CRC-32 of all their bytes.
pub fn count_and_checksum(folder: &Path) -> (usize, u32) {
    let files = files_under(folder);
    let mut checksum = crc32fast::Hasher::new();
    for file in &files {
        checksum.update(&std::fs::read(file).unwrap());
    }
    (files.len(), checksum.finalize())
}

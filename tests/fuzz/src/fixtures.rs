//! The stored files that targets start from.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use freshlake::internal::envelope::Format;

/// Every fixture file, by its path.
pub static FILES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/1");
    let (mut waiting, mut files) = (vec![root.clone()], Vec::new());
    while let Some(path) = waiting.pop() {
        match path.read_dir() {
            Ok(entries) => waiting.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => {
                let name = path.strip_prefix(&root).expect("it is inside").display().to_string();
                files.push((name, std::fs::read(&path).expect("fixtures are readable")));
            }
        }
    }
    files.sort();
    files
});

/// The contents of the files whose paths have `part` in them.
pub fn having(part: &str) -> impl Iterator<Item = &'static [u8]> {
    FILES.iter().filter(move |(path, _)| path.contains(part)).map(|(_, bytes)| &bytes[..])
}

pub fn body(envelope: &[u8]) -> Vec<u8> {
    envelope[12..].to_vec()
}

pub fn sealed(magic: &[u8; 4], body: &[u8]) -> Vec<u8> {
    Format { name: "an input", magic: *magic, version: 1 }.seal(body)
}

/// A folder of this process, for parsers that read files.
pub fn scratch() -> PathBuf {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("a temporary folder"));
    FOLDER.with(|folder| folder.path().into())
}

//! The stored files that targets start from.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use freshlake::internal::envelope::Format;

/// An envelope starts with a magic, a version and a checksum, of four bytes each.
const ENVELOPE_HEADER_BYTES: usize = 12;

pub struct Fixture {
    /// Relative to the folder of its format version. No two versions have a folder of the same name.
    pub path: String,
    pub bytes: Vec<u8>,
}

/// Every fixture file, in the order of their paths.
pub static FILES: LazyLock<Vec<Fixture>> = LazyLock::new(read_fixtures);

fn read_fixtures() -> Vec<Fixture> {
    ["1", "2"].into_iter().flat_map(read_version).collect()
}

fn read_version(version: &str) -> Vec<Fixture> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(version);

    let mut files = Vec::new();
    let mut unvisited = vec![root.clone()];
    while let Some(path) = unvisited.pop() {
        if let Ok(entries) = path.read_dir() {
            unvisited.extend(entries.flatten().map(|entry| entry.path()));
            continue;
        }

        let relative_path = path.strip_prefix(&root).expect("it is inside");
        let bytes = std::fs::read(&path).expect("fixtures are readable");
        files.push(Fixture { path: relative_path.display().to_string(), bytes });
    }

    files.sort_by(|a, b| a.path.cmp(&b.path));
    files
}

/// Returns the contents of the fixtures whose paths contain `part`.
pub fn files_matching(part: &str) -> impl Iterator<Item = &'static [u8]> {
    FILES.iter().filter(move |file| file.path.contains(part)).map(|file| file.bytes.as_slice())
}

/// Strips the header from a stored value, such as a composition or a cursor.
pub fn envelope_body(envelope: &[u8]) -> Vec<u8> {
    envelope[ENVELOPE_HEADER_BYTES..].to_vec()
}

/// Puts a valid header before a body, so that the parser gets past the checksum.
pub fn in_envelope(magic: &[u8; 4], body: &[u8]) -> Vec<u8> {
    Format { name: "an input", magic: *magic, version: 1 }.seal(body)
}

/// Returns this thread's temporary folder, for parsers that read files.
pub fn scratch() -> PathBuf {
    thread_local! {
        static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("a temporary folder");
    }
    FOLDER.with(|folder| folder.path().into())
}

//! What the paths on the command line are, and whether a run would read what it writes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use glob::{MatchOptions, Pattern};

use super::IngestArgs;
use crate::args::misuse;

/// The endings of the names that a search for files ignores.
const IGNORED_ENDINGS: [&str; 4] = [".tmp", ".part", ".crdownload", "~"];

pub fn is_stdin(input: &Path) -> bool {
    input == Path::new("-")
}

/// Whether an input can be read only once. Files, folders, globs and URLs can be read again.
pub fn is_pipe(input: &Path) -> bool {
    is_stdin(input) || input.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Refuses rejects, a table or a store where the search for input files would find them.
pub fn check_outputs_are_not_inputs(args: &IngestArgs) -> Result<()> {
    // A folder of ours is judged by a file such as it will hold.
    let mut outputs = Vec::new();
    if let Some(file) = &args.rows.rejects {
        outputs.push((format!("--rejects {}", file.display()), resolve(file)));
    }
    if let Some(folder) = local(Path::new(args.table.location())) {
        let name = format!("the table {}", args.table.location());
        outputs.push((name, resolve(folder).join("part.parquet")));
    }
    if let Some(folder) = args.commits.store.folder() {
        outputs.push((format!("the store {}", folder.display()), resolve(folder).join("file")));
    }

    for input in &args.files {
        let Some(search) = Search::of(input) else { continue };
        if let Some((name, _)) = outputs.iter().find(|(_, file)| search.finds(file)) {
            let kind = if search.pattern.is_some() { "pattern" } else { "folder" };
            return Err(misuse(format!(
                "{name} is inside the input {kind} {}, so it would be read as input; put it elsewhere, or start its name with `_`",
                input.display()
            )));
        }
    }
    Ok(())
}

/// An input that stands for the files below a local folder.
struct Search {
    folder: PathBuf,
    /// What a file's path below the folder must match, if the input is a glob.
    pattern: Option<Pattern>,
}

impl Search {
    fn of(input: &Path) -> Option<Self> {
        let input = local(input)?;
        if input.is_dir() && !is_stdin(input) {
            return Some(Self { folder: resolve(input), pattern: None });
        }
        if input.exists() {
            return None;
        }

        let has_wildcard = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']);
        if !has_wildcard(input) {
            return None;
        }
        let folder = input.ancestors().find(|folder| !has_wildcard(folder))?;
        let pattern = Pattern::new(input.strip_prefix(folder).ok()?.to_str()?).ok()?;
        Some(Self { folder: resolve(&Path::new(".").join(folder)), pattern: Some(pattern) })
    }

    fn finds(&self, file: &Path) -> bool {
        let Ok(below) = file.strip_prefix(&self.folder) else { return false };
        if below.iter().any(is_ignored) {
            return false;
        }
        let Some(pattern) = &self.pattern else { return true };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        // A glob that matches a folder takes all that is in it.
        let mut paths = below.ancestors().filter(|path| !path.as_os_str().is_empty());
        paths.any(|path| pattern.matches_path_with(path, options))
    }
}

fn is_ignored(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_hidden = name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
    is_hidden || IGNORED_ENDINGS.iter().any(|ending| name.ends_with(*ending))
}

/// The path on this machine, or `None` for a URL of object storage.
fn local(location: &Path) -> Option<&Path> {
    match location.to_str().and_then(|text| text.split_once("://")) {
        Some(("file", path)) => Some(Path::new(path)),
        Some(_) => None,
        None => Some(location),
    }
}

/// The absolute path, with the links resolved in as much of it as exists.
fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    for existing in absolute.ancestors() {
        if let Ok(mut real) = existing.canonicalize()
            && let Ok(rest) = absolute.strip_prefix(existing)
        {
            real.extend(rest);
            return real;
        }
    }
    absolute
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_the_files_below_it_that_are_not_ignored() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("in")).unwrap();
        let cases = [
            ("in", "in/bad.jsonl", true),
            ("in", "in/day=1/bad.jsonl", true),
            ("in", "in/_x=1/bad.jsonl", true),
            ("in", "in/_bad.jsonl", false),
            ("in", "in/.t/part.parquet", false),
            ("in", "in/bad.tmp", false),
            ("in", "inner/bad.jsonl", false),
            ("in/..", "bad.jsonl", true),
            ("in/*.jsonl", "in/bad.jsonl", true),
            ("in/*.csv", "in/bad.jsonl", false),
            ("in/*.parquet", "in/t/part.parquet", false),
            ("in/*", "in/t/part.parquet", true),
            ("in/**/*.parquet", "in/t/part.parquet", true),
        ];
        for (input, file, expected) in cases {
            let search = Search::of(&root.path().join(input)).unwrap();
            assert_eq!(search.finds(&resolve(&root.path().join(file))), expected, "{input} {file}");
        }
    }

    #[test]
    fn folders_globs_and_urls_are_no_pipes() {
        for input in [".", "*.csv", "s3://bucket/in"] {
            assert!(!is_pipe(Path::new(input)), "{input}");
        }
        assert!(is_pipe(Path::new("-")));
    }
}

//! The listings of the public API, which lint holds the code to.
//!
//! `tests/api/` has today's listing, so that every change of the API shows in a review. `tests/api/released/`
//! has every line that a release has promised: none of those may ever go or change.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::process::{Run, root, target};
use crate::{everywhere, wrapper};

const LIBRARIES: [&str; 14] = [
    "freshlake",
    "freshlake_cli",
    "freshlake_core",
    "freshlake_committer",
    "freshlake_changefeed",
    "freshlake_ingest",
    "freshlake_server",
    "freshlake_source_kafka",
    "freshlake_source_postgres",
    "freshlake_sql",
    "freshlake_store_api",
    "freshlake_store_memory",
    "freshlake_store_log",
    "freshlake_store_rocks",
];

/// The libraries that no release has had yet.
const UNRELEASED: [&str; 5] = [
    "freshlake_cli",
    "freshlake_ingest",
    "freshlake_server",
    "freshlake_source_kafka",
    "freshlake_source_postgres",
];

/// The modules that users can name. Any other in a path only says where an item is defined.
const PUBLIC_MODULES: [&str; 3] =
    ["freshlake::store", "freshlake_core::types", "freshlake_store_api::conformance"];

pub fn check() -> Result<()> {
    for (library, listing) in listings()? {
        let path = format!("tests/api/released/{library}.txt");
        let released = if UNRELEASED.contains(&library) { String::new() } else { read(&path)? };
        let broken = lines_only_in(&released, &listing, '-');
        ensure!(
            broken.is_empty(),
            "these released items of {path} are gone or changed, which breaks programs:{broken}"
        );

        let path = format!("tests/api/{library}.txt");
        let known = read(&path)?;
        ensure!(
            known == listing,
            "the public API differs from {path}:{}{}\nIf the change is meant, run `cargo xtask api`.",
            lines_only_in(&known, &listing, '-'),
            lines_only_in(&listing, &known, '+')
        );
    }
    Ok(())
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(root().join(path)).with_context(|| format!("cannot read {path}"))
}

/// The lines of `ours` that `theirs` lacks, each after a line break and a sign.
fn lines_only_in(ours: &str, theirs: &str, sign: char) -> String {
    ours.lines()
        .filter(|line| !theirs.lines().any(|other| other == *line))
        .map(|line| format!("\n{sign} {line}"))
        .collect()
}

/// Drops the private modules from our types' paths, so that moving a type changes no line.
fn without_private_modules(line: &str) -> String {
    static TYPE_PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(freshlake\w*)::([a-z_0-9]+)::(?:[a-z_0-9]+::)*([A-Z])")
            .expect("the pattern is valid")
    });
    let shorten = |path: &Captures<'_>| {
        let library = &path[1];
        let is_public = PUBLIC_MODULES.contains(&format!("{library}::{}", &path[2]).as_str());
        if is_public { path[0].to_owned() } else { format!("{library}::{}", &path[3]) }
    };
    TYPE_PATH.replace_all(line, shorten).into_owned()
}

pub fn write() -> Result<()> {
    for (library, listing) in listings()? {
        std::fs::write(root().join(format!("tests/api/{library}.txt")), listing)?;
    }
    Ok(())
}

fn listings() -> Result<Vec<(&'static str, String)>> {
    let mut doc = everywhere("doc")?;
    wrapper::for_rustdoc_json(doc.arg("--no-deps"))?.run()?;
    LIBRARIES.into_iter().map(|library| Ok((library, listing(library)?))).collect()
}

fn listing(library: &str) -> Result<String> {
    let path = target().join(format!("doc/{library}.json"));
    let api = public_api::Builder::from_rustdoc_json(&path)
        .omit_blanket_impls(true)
        .build()
        .context("this toolchain's rustdoc JSON needs another version of the `public-api` crate")?;
    let json: Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    let mut listing = String::new();
    for item in api.items() {
        let line = without_private_modules(&item.to_string());
        let facts = &json["index"][item.id().0.to_string()];
        let is_documented = !facts["docs"].is_null() || !facts["inner"]["use"].is_null();
        ensure!(is_documented || facts["visibility"] != "public", "`{line}` has no docs");
        // Of the traits that types get unasked, callers count only on `Send` and `Sync`.
        let is_noise = ["Freeze", "Unpin", "UnwindSafe"]
            .iter()
            .any(|name| line.contains(&format!("{name} for ")));
        let is_inherited = facts["visibility"] == "default"
            && facts["docs"].is_null()
            && line.starts_with("pub fn");
        if !is_noise && !is_inherited {
            listing += &format!("{line}\n");
        }
    }
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_private_modules_leave_a_path() {
        let cases = [
            ("freshlake_core::read::view::ReadView", "freshlake_core::ReadView"),
            ("freshlake_store_api::store::Usage::new", "freshlake_store_api::Usage::new"),
            ("freshlake::store::Usage", "freshlake::store::Usage"),
            ("freshlake_store_api::conformance::Rule", "freshlake_store_api::conformance::Rule"),
            ("alloc::string::String", "alloc::string::String"),
        ];
        for (path, expected) in cases {
            assert_eq!(without_private_modules(path), expected);
        }
    }

    #[test]
    fn a_changed_line_counts_as_gone_and_a_new_one_does_not() {
        let released = "fn a(u32)\nfn b()\n";
        assert_eq!(lines_only_in(released, "fn a(u32)\nfn b()\nfn c()\n", '-'), "");
        assert_eq!(lines_only_in(released, "fn a(u64)\nfn b()\n", '-'), "\n- fn a(u32)");
    }
}

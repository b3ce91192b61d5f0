//! The listing of the public API in `api/`, which lint holds the code to.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, root, target};
use crate::{everywhere, wrapper};

const LIBRARIES: [&str; 9] = [
    "freshlake",
    "freshlake_core",
    "freshlake_committer",
    "freshlake_changefeed",
    "freshlake_sql",
    "freshlake_store_api",
    "freshlake_store_memory",
    "freshlake_store_log",
    "freshlake_store_rocks",
];

pub fn check() -> Result<()> {
    for (library, listing) in listings()? {
        let path = format!("api/{library}.txt");
        let known = std::fs::read_to_string(root().join(&path)).unwrap_or_default();
        let only_in = |ours: &str, theirs: &str, sign| {
            let lines = ours.lines().filter(|line| !theirs.lines().any(|other| other == *line));
            lines.map(|line| format!("\n{sign} {line}")).collect::<String>()
        };
        ensure!(
            known == listing,
            "the public API differs from {path}:{}{}\nNothing may go. If the change is meant, run `cargo xtask api`.",
            only_in(&known, &listing, '-'),
            only_in(&listing, &known, '+')
        );
    }
    Ok(())
}

pub fn write() -> Result<()> {
    for (library, listing) in listings()? {
        std::fs::write(root().join(format!("api/{library}.txt")), listing)?;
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
        let (line, facts) = (item.to_string(), &json["index"][item.id().0.to_string()]);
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

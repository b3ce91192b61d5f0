//! Which of our crates may depend on which. Tests may use any.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, cargo};

const ALLOWED: &[(&str, &[&str])] = &[
    ("store-api", &[]),
    ("store-memory", &["store-api"]),
    ("store-log", &["store-api"]),
    ("store-rocks", &["store-api"]),
    ("example-store", &["store-api"]),
    ("core", &["store-api"]),
    ("committer", &["core", "store-api"]),
    ("changefeed", &["core", "store-api"]),
    (
        "freshlake",
        &[
            "store-api",
            "store-memory",
            "store-log",
            "store-rocks",
            "core",
            "committer",
            "changefeed",
        ],
    ),
    ("sql", &["freshlake"]),
    ("cli", &["freshlake", "sql"]),
    ("bench", &["freshlake"]),
    ("fuzz", &["freshlake", "cli"]),
    ("xtask", &[]),
];

pub fn check() -> Result<()> {
    let metadata: Value = serde_json::from_str(
        &cargo("metadata").args(["--no-deps", "--format-version", "1"]).read()?,
    )?;
    let short = |package: &Value| {
        package["name"].as_str().unwrap_or_default().trim_start_matches("freshlake-").to_owned()
    };
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let name = short(package);
        let (_, allowed) = ALLOWED
            .iter()
            .find(|(known, _)| *known == name)
            .with_context(|| format!("give `{name}` a layer in xtask/src/layers.rs"))?;
        for ours in package["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|used| used["path"].is_string() && used["kind"] != "dev")
            .map(short)
        {
            ensure!(
                allowed.contains(&ours.as_str()),
                "`{name}` must not depend on `{ours}`; see ARCHITECTURE.md"
            );
        }
    }
    Ok(())
}

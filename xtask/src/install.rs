//! Installing Freshlake as its users would, outside the checkout, from the last commit.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, command, root, target};

const UNPUBLISHED: [&str; 4] =
    ["xtask", "freshlake-bench", "freshlake-fuzz", "freshlake-example-store"];

pub fn check() -> Result<()> {
    let scratch = std::env::temp_dir().join(format!("freshlake-install-{}", std::process::id()));
    fs::create_dir(&scratch)?;
    let checked = from_git(&scratch).and_then(|()| from_archives(&scratch));
    fs::remove_dir_all(&scratch)?;
    checked
}

/// All builds share one folder, so that Arrow compiles once.
fn outside(subcommand: &str, folder: &Path) -> Command {
    let mut cargo = cargo(subcommand);
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target().join("install-check"));
    cargo
}

fn from_git(scratch: &Path) -> Result<()> {
    outside("install", scratch)
        .args([
            "--locked",
            "--debug",
            "--root",
            ".",
            "--git",
            &format!("file://{}", root().display()),
            "freshlake-cli",
        ])
        .run()?;
    main_job(&scratch.join("bin/freshlake"), &scratch.join("from-git"))
}

fn main_job(program: &Path, table: &Path) -> Result<()> {
    command(program)
        .arg("ingest")
        .arg(table)
        .args(["samples/orders.csv", "--key", "id", "--op-column", "op"])
        .run()?;
    let rows = command(program).arg("scan").arg(table).arg("--count").read()?;
    ensure!(rows.trim() == "3", "{} found {rows} rows instead of 3", program.display());
    Ok(())
}

/// A workspace of the unpacked archives, which stand in for the registry, and a new crate.
fn from_archives(scratch: &Path) -> Result<()> {
    let (clone, workspace) = (scratch.join("clone"), scratch.join("archives"));
    command("git").args(["clone", "--quiet", "."]).arg(&clone).run()?;
    cargo("package")
        .current_dir(&clone)
        .env("CARGO_TARGET_DIR", clone.join("target"))
        .args(["--workspace", "--no-verify", "--locked"])
        .args(UNPUBLISHED.iter().flat_map(|name| ["--exclude", name]))
        .run()?;
    fs::create_dir_all(workspace.join("newcomer/src"))?;
    let (version, mut patches) = (env!("CARGO_PKG_VERSION"), String::new());
    for archive in clone.join("target/package").read_dir()? {
        let archive = archive?.path();
        let Some(name) = archive
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(&format!("-{version}.crate")))
        else {
            continue;
        };
        command("tar").arg("xzf").arg(&archive).current_dir(&workspace).run()?;
        if name != "freshlake-cli" {
            patches += &format!("{name} = {{ path = \"{name}-{version}\" }}\n");
        }
    }
    let manifest = fs::read_to_string(clone.join("Cargo.toml"))?;
    let profiles =
        &manifest[manifest.find("[profile.").context("the manifest has no profile")?..];
    fs::write(
        workspace.join("Cargo.toml"),
        format!(
            "[workspace]\nresolver = \"3\"\nmembers = [\"newcomer\", \"freshlake-cli-{version}\"]\n[patch.crates-io]\n{patches}{profiles}"
        ),
    )?;
    fs::copy(clone.join("Cargo.lock"), workspace.join("Cargo.lock"))?;
    let dependencies = format!(
        "freshlake = \"{version}\"\ntempfile = \"3\"\ntokio = {{ version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }}"
    );
    fs::write(
        workspace.join("newcomer/Cargo.toml"),
        format!(
            "[package]\nname = \"newcomer\"\nedition = \"2024\"\n[dependencies]\n{dependencies}\n"
        ),
    )?;
    fs::copy(
        clone.join("freshlake/examples/quickstart.rs"),
        workspace.join("newcomer/src/main.rs"),
    )?;

    outside("build", &workspace)
        .args(["--package", "newcomer", "--package", "freshlake-cli"])
        .run()?;
    command(target().join("install-check/debug/newcomer")).run()?;
    main_job(&target().join("install-check/debug/freshlake"), &scratch.join("from-archives"))
}

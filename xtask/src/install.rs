//! Installing Freshlake as its users would, outside the checkout, from the last commit.
//!
//! The command is installed twice: with `cargo install --git`, and from the archives that would be
//! published. The second catches a file that the build needs but that a package leaves out.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, command, root, target};
use crate::wheel;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNPUBLISHED: [&str; 6] = [
    "xtask",
    "freshlake-bench",
    "freshlake-fuzz",
    "freshlake-python",
    "freshlake-kafka-broker",
    "freshlake-example-store",
];

pub fn check() -> Result<()> {
    let scratch = std::env::temp_dir().join(format!("freshlake-install-{}", std::process::id()));
    fs::create_dir(&scratch)?;

    // The scratch folder is removed whether or not the checks pass.
    let outcome = wheel::check_install(&scratch)
        .and_then(|()| check_from_git(&scratch))
        .and_then(|()| check_from_archives(&scratch));
    fs::remove_dir_all(&scratch)?;
    outcome
}

fn check_from_git(scratch: &Path) -> Result<()> {
    let repository = format!("file://{}", root().display());
    cargo_in(scratch, "install")
        .args(["--locked", "--debug", "--root", "."])
        .args(["--git", repository.as_str(), "freshlake-cli"])
        .run()?;
    ingest_and_count(&scratch.join("bin/freshlake"), &scratch.join("from-git"))
}

/// Builds the command, and a new crate that uses the library, in a workspace where the unpacked
/// archives stand in for the registry.
fn check_from_archives(scratch: &Path) -> Result<()> {
    let clone = scratch.join("clone");
    command("git").args(["clone", "--quiet", "."]).arg(&clone).run()?;
    package(&clone)?;

    let workspace = scratch.join("archives");
    fs::create_dir_all(workspace.join("newcomer/src"))?;
    let packages = unpack(&clone, &workspace)?;
    write_workspace(&clone, &workspace, &packages)?;
    write_newcomer(&clone, &workspace)?;

    cargo_in(&workspace, "build")
        .args(["--package", "newcomer", "--package", "freshlake-cli"])
        .run()?;
    let programs = target().join("install-check/debug");
    command(programs.join("newcomer")).run()?;
    ingest_and_count(&programs.join("freshlake"), &scratch.join("from-archives"))
}

/// Makes the archive of every published crate, in the clone's `target/package`.
fn package(clone: &Path) -> Result<()> {
    let mut cargo = cargo("package");
    cargo.current_dir(clone).env("CARGO_TARGET_DIR", clone.join("target"));
    cargo.args(["--workspace", "--no-verify", "--locked"]);
    for name in UNPUBLISHED {
        cargo.args(["--exclude", name]);
    }
    cargo.run()
}

/// Unpacks the clone's archives into `workspace`, and returns the names of their packages.
fn unpack(clone: &Path, workspace: &Path) -> Result<Vec<String>> {
    let suffix = format!("-{VERSION}.crate");
    let mut packages = Vec::new();
    for entry in clone.join("target/package").read_dir()? {
        let archive = entry?.path();
        let Some(file_name) = archive.file_name().and_then(|name| name.to_str()) else { continue };
        let Some(name) = file_name.strip_suffix(suffix.as_str()) else { continue };

        command("tar").arg("xzf").arg(&archive).current_dir(workspace).run()?;
        packages.push(name.to_owned());
    }
    Ok(packages)
}

/// Writes a manifest that points each library at its unpacked archive. The profiles and the lock
/// file are the clone's, so that the dependencies that are already built can be reused.
fn write_workspace(clone: &Path, workspace: &Path, packages: &[String]) -> Result<()> {
    let mut manifest = String::from("[workspace]\nresolver = \"3\"\n");
    manifest += &format!("members = [\"newcomer\", \"freshlake-cli-{VERSION}\"]\n");

    manifest += "[patch.crates-io]\n";
    for name in packages {
        if name != "freshlake-cli" {
            manifest += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
        }
    }

    let original = fs::read_to_string(clone.join("Cargo.toml"))?;
    let profiles_start = original.find("[profile.").context("the manifest has no profile")?;
    manifest += &original[profiles_start..];

    fs::write(workspace.join("Cargo.toml"), manifest)?;
    fs::copy(clone.join("Cargo.lock"), workspace.join("Cargo.lock"))?;
    Ok(())
}

/// Writes the crate that a new user would start with: the quickstart example, as its `main.rs`.
fn write_newcomer(clone: &Path, workspace: &Path) -> Result<()> {
    let manifest = format!(
        r#"[package]
name = "newcomer"
edition = "2024"
[dependencies]
freshlake = "{VERSION}"
tempfile = "3"
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
"#
    );
    fs::write(workspace.join("newcomer/Cargo.toml"), manifest)?;

    let quickstart = clone.join("freshlake/examples/quickstart.rs");
    fs::copy(quickstart, workspace.join("newcomer/src/main.rs"))?;
    Ok(())
}

/// Makes a cargo command for a folder outside the checkout. All such builds share one output
/// folder, so that Arrow compiles only once.
fn cargo_in(folder: &Path, subcommand: &str) -> Command {
    let mut cargo = cargo(subcommand);
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target().join("install-check"));
    cargo
}

/// Has an installed `freshlake` load the sample orders into a new table, and checks the row count.
fn ingest_and_count(program: &Path, table: &Path) -> Result<()> {
    command(program)
        .arg("ingest")
        .arg(table)
        .args(["samples/orders.csv", "--key", "id", "--op-column", "op"])
        .run()?;

    let rows = command(program).arg("scan").arg(table).arg("--count").read()?;
    ensure!(rows.trim() == "3", "{} found {rows} rows instead of 3", program.display());
    Ok(())
}

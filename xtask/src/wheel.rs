//! The Python package: laid out for the tests and the benchmark, and installed as its users would.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, root, target};
use crate::python::Python;

/// Each example, and what it must print.
const QUICKSTART: (&str, &str) =
    ("quickstart.py", "[{'id': 2, 'status': 'paid'}]\ncommitted rows: 0\ncommitted rows: 2\n");
const FRAMES: (&str, &str) = ("frames.py", "2 2 2 2\n[(3, 'paid')]\n");

/// Puts the Python sources beside the workspace's `debug` or `release` build of the native module, and returns
/// the folder for `PYTHONPATH`. maturin would build with other features, and so compile Arrow again.
pub fn lay_out(profile: &str) -> Result<PathBuf> {
    let build = target().join(profile);
    let folder = build.join("python");
    let package = folder.join("freshlake");
    if package.exists() {
        fs::remove_dir_all(&package)?;
    }
    fs::create_dir_all(&package)?;

    for entry in root().join("python/freshlake").read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::copy(entry.path(), package.join(entry.file_name()))?;
        }
    }
    let library = build.join(format!("{DLL_PREFIX}freshlake_native{DLL_SUFFIX}"));
    fs::copy(library, package.join("_native.abi3.so"))?;
    Ok(folder)
}

/// Installs the last commit into two clean environments: from a wheel, and by pip from a git URL.
pub fn check_install(scratch: &Path) -> Result<()> {
    let url = format!("git+file://{}#subdirectory=python", root().display());

    let from_git = Python::create(&scratch.join("venv-git"))?;
    pip(&from_git, scratch).args(["install", &url]).run()?;
    run_examples(&from_git, scratch)?;

    let wheels = scratch.join("wheels");
    pip(&from_git, scratch).args(["wheel", "--no-deps", &url, "--wheel-dir"]).arg(&wheels).run()?;
    let wheel = wheels.read_dir()?.next().context("pip has built no wheel")??.path();
    ensure!(
        wheel.to_string_lossy().contains("-abi3-"),
        "{} is not for every Python",
        wheel.display()
    );

    let from_wheel = Python::create(&scratch.join("venv-wheel"))?;
    pip(&from_wheel, scratch).args(["install", "--no-index"]).arg(&wheel).run()?;
    run_examples(&from_wheel, scratch)
}

/// Its builds are unoptimised, and share their output with those of the command.
fn pip(python: &Python, scratch: &Path) -> Command {
    let mut pip = python.module("pip");
    pip.args(["--quiet", "--disable-pip-version-check"]).current_dir(scratch);
    pip.env("MATURIN_PEP517_ARGS", "--profile dev")
        .env("CARGO_TARGET_DIR", target().join("install-check"));
    pip
}

/// The first runs while the package is alone in its environment.
fn run_examples(python: &Python, scratch: &Path) -> Result<()> {
    run_example(python, scratch, QUICKSTART)?;
    pip(python, scratch).args(["install", "--no-compile", "pyarrow", "polars", "pandas"]).run()?;
    run_example(python, scratch, FRAMES)
}

fn run_example(python: &Python, scratch: &Path, (name, expected): (&str, &str)) -> Result<()> {
    // `-I` leaves out `PYTHONPATH`, so only the installed package can be found.
    let example = root().join("python/examples").join(name);
    let printed = python.script("-I").arg(example).current_dir(scratch).read()?;
    ensure!(printed == expected, "{name} printed {printed:?} instead of {expected:?}");
    Ok(())
}

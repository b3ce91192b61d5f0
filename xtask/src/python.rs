//! The Python environments of the outside readers and of the benchmark's peers.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, command, root, target};

/// A virtual environment under `target/`, with its packages installed.
pub struct Python {
    pub interpreter: PathBuf,
}

/// Sets up the environment for the interop tests, ruff and mypy.
pub fn tests() -> Result<Python> {
    Python::for_folder("tests/interop")
}

/// Sets up the oldest outside readers that docs/compatibility.md claims to support. They need an environment
/// of their own, because the other has newer versions of the same packages.
pub fn old_readers() -> Result<Python> {
    Python::for_folder("tests/interop/old_readers")
}

/// Sets up real Spark. It cannot share an environment with the Spark client of the interop tests.
pub fn spark() -> Result<Python> {
    Python::for_folder("tests/spark")
}

/// Sets up the environment for the benchmark's script and its peers.
pub fn benchmarks() -> Result<Python> {
    Python::for_folder("bench")
}

impl Python {
    /// Returns the environment for a folder's `requirements.txt`, and rebuilds it if that changed.
    fn for_folder(folder: &str) -> Result<Self> {
        let name = folder.rsplit('/').next().unwrap_or(folder);
        let home = target().join(format!("venv-{name}"));
        let python = Self { interpreter: home.join("bin/python") };

        // A copy of the requirements is written last, so an interrupted install is done again.
        let requirements_path = root().join(folder).join("requirements.txt");
        let requirements = std::fs::read_to_string(&requirements_path)?;
        let installed_path = home.join("installed.txt");
        let installed = std::fs::read_to_string(&installed_path);
        if installed.is_ok_and(|installed| installed == requirements) {
            return Ok(python);
        }
        Self::create(&home)?;
        python
            .module("pip")
            .args(["install", "--quiet", "--no-compile", "--requirement"])
            .arg(&requirements_path)
            .run()?;
        std::fs::write(installed_path, requirements)?;
        Ok(python)
    }

    /// Makes an empty environment, in place of any that is there.
    pub fn create(home: &Path) -> Result<Self> {
        command("python3")
            .args(["-m", "venv", "--clear"])
            .arg(home)
            .run()
            .context("Python 3.11 or later is needed, with its venv module")?;
        Ok(Self { interpreter: home.join("bin/python") })
    }

    pub fn module(&self, name: &str) -> Command {
        let mut python = self.script("-m");
        python.arg(name);
        python
    }

    pub fn script(&self, path: &str) -> Command {
        let mut python = command(&self.interpreter);
        python.arg(path);
        python
    }
}

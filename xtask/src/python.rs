//! The Python environments of the outside readers and of the benchmark's peers.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, command, root, target};

pub struct Python(PathBuf);

pub fn tests() -> Result<Python> {
    Python::with("tests/interop")
}

/// The oldest outside readers that the README claims, which cannot share the others' environment.
pub fn old_readers() -> Result<Python> {
    Python::with("tests/interop/old_readers")
}

pub fn benchmarks() -> Result<Python> {
    Python::with("bench")
}

impl Python {
    /// The environment for a folder's `requirements.txt`, made again whenever that changes.
    fn with(folder: &str) -> Result<Self> {
        let requirements = root().join(folder).join("requirements.txt");
        let name = folder.rsplit('/').next().unwrap_or(folder);
        let home = target().join(format!("venv-{name}"));
        let (wanted, stamp) = (std::fs::read_to_string(&requirements)?, home.join("installed.txt"));
        let python = Self(home.join("bin/python"));
        if std::fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
            command("python3")
                .args(["-m", "venv", "--clear"])
                .arg(&home)
                .run()
                .context("Python 3.11 or later is needed, with its venv module")?;
            python
                .module("pip")
                .args(["install", "--quiet", "--no-compile", "--requirement"])
                .arg(&requirements)
                .run()?;
            std::fs::write(stamp, wanted)?;
        }
        Ok(python)
    }

    pub fn interpreter(self) -> PathBuf {
        self.0
    }

    pub fn module(&self, name: &str) -> Command {
        let mut python = self.script("-m");
        python.arg(name);
        python
    }

    pub fn script(&self, path: &str) -> Command {
        let mut python = command(&self.0);
        python.arg(path);
        python
    }
}

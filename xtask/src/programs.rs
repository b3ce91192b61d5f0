//! The system's programs that the tests run: Java for Spark, and those of the manual's examples.

use anyhow::{Context, Result};

use crate::packages::install_with_apt;
use crate::process::command;

struct Program {
    name: &'static str,
    /// An argument with which it does nothing, and succeeds.
    probe: &'static str,
    /// Its package in Debian.
    package: &'static str,
}

const JAVA: Program = Program { name: "java", probe: "-version", package: "default-jre-headless" };
const CURL: Program = Program { name: "curl", probe: "--version", package: "curl" };
const OPENSSL: Program = Program { name: "openssl", probe: "version", package: "openssl" };

pub fn require_java() -> Result<()> {
    JAVA.require()
}

pub fn require_all() -> Result<()> {
    [JAVA, CURL, OPENSSL].iter().try_for_each(Program::require)
}

impl Program {
    /// Checks that it runs, and otherwise installs it with apt, which works only as root.
    fn require(&self) -> Result<()> {
        let Self { name, probe, package } = self;
        if command(name).arg(probe).output().is_ok_and(|output| output.status.success()) {
            return Ok(());
        }
        install_with_apt(package)
            .with_context(|| format!("the tests need `{name}`; install {package}"))
    }
}

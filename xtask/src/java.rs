//! The Java runtime that Spark needs.

use anyhow::{Context, Result};

use crate::packages::install_with_apt;
use crate::process::command;

const PACKAGE: &str = "default-jre-headless";

/// Checks that Java runs, and otherwise installs it with apt, which works only as root.
pub fn require() -> Result<()> {
    let probe = command("java").arg("-version").output();
    if probe.is_ok_and(|output| output.status.success()) {
        return Ok(());
    }
    install_with_apt(PACKAGE)
        .with_context(|| format!("the tests with Spark need Java 17; install {PACKAGE}"))
}

//! The Java runtime that Spark needs.

use anyhow::{Context, Result};

use crate::process::{Run, command};

const PACKAGE: &str = "default-jre-headless";

/// Installs one with apt if there is none, which works only as root.
pub fn require() -> Result<()> {
    if command("java").arg("-version").output().is_ok_and(|output| output.status.success()) {
        return Ok(());
    }
    let install = || {
        command("apt-get").args(["update", "--quiet"]).run()?;
        command("apt-get")
            .args(["install", "--quiet", "--yes", "--no-install-recommends", PACKAGE])
            .env("DEBIAN_FRONTEND", "noninteractive")
            .run()
    };
    install().with_context(|| format!("the tests with Spark need Java 17; install {PACKAGE}"))
}

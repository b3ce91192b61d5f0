//! Installing programs and libraries from Debian and from conda-forge.

use std::path::Path;

use anyhow::Result;

use crate::process::{Run, command, is_available};

pub fn is_root() -> bool {
    command("id").arg("-u").read().is_ok_and(|id| id.trim() == "0")
}

pub fn can_use_apt() -> bool {
    is_available("apt-get") && is_root()
}

/// Installs a package for the whole system, which only root may do.
pub fn install_with_apt(package: &str) -> Result<()> {
    command("apt-get").args(["update", "--quiet"]).run()?;
    command("apt-get")
        .args(["install", "--yes", "--quiet", "--no-install-recommends", package])
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run()
}

/// Installs conda-forge's build of a package under `prefix`, if a conda client is on the path.
///
/// A failure is only printed, because each caller has another way to go on.
pub fn try_to_install_with_conda(package: &str, prefix: &Path) {
    let candidates = ["micromamba", "mamba", "conda"];
    let Some(conda) = candidates.into_iter().find(|program| is_available(program)) else { return };

    let created = command(conda)
        .args(["create", "--quiet", "--yes"])
        .args(["--override-channels", "--channel", "conda-forge", package])
        .arg("--prefix")
        .arg(prefix)
        .run();
    if let Err(error) = created {
        eprintln!("{error}");
    }
}

//! Finding or installing what the build of librdkafka, the Kafka client, needs.

use anyhow::{Result, ensure};

use crate::packages::{can_use_apt, install_with_apt};
use crate::process::{command, is_available};

/// Checks that it is all there. As root with apt it installs the rest, and elsewhere it says how to.
///
/// Only Linux is checked. Elsewhere the libraries are often found without pkg-config.
pub fn require() -> Result<()> {
    if !cfg!(target_os = "linux") || missing_packages().is_empty() {
        return Ok(());
    }

    if can_use_apt() {
        for package in missing_packages() {
            if let Err(error) = install_with_apt(package) {
                eprintln!("{error}");
            }
        }
    }

    let missing = missing_packages();
    ensure!(
        missing.is_empty(),
        "The Kafka client needs make, pkg-config and the headers of OpenSSL and zlib. Install them with\n\n    {}\n\nand run this again.",
        install_command(&missing)
    );
    Ok(())
}

/// Returns Debian's names for what is missing.
fn missing_packages() -> Vec<&'static str> {
    let packages = [
        ("make", is_available("make")),
        ("pkg-config", is_available("pkg-config")),
        ("libssl-dev", has_library("openssl")),
        ("zlib1g-dev", has_library("zlib")),
    ];
    packages.into_iter().filter(|(_, is_there)| !is_there).map(|(name, _)| name).collect()
}

fn has_library(name: &str) -> bool {
    command("pkg-config").args(["--exists", name]).status().is_ok_and(|status| status.success())
}

fn install_command(missing: &[&str]) -> String {
    if is_available("dnf") {
        "sudo dnf install make pkgconf-pkg-config openssl-devel zlib-devel".to_owned()
    } else if is_available("pacman") {
        "sudo pacman -S make pkgconf openssl zlib".to_owned()
    } else {
        format!("sudo apt-get install {}", missing.join(" "))
    }
}

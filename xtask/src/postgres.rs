//! Finding or installing the programs of PostgreSQL. The tests and benchmarks start servers of their own.
//!
//! PostgreSQL refuses to run as root, so root's servers run as `nobody`. That user must be able to reach
//! the programs, which rules out a folder such as root's home.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::packages::{can_use_apt, install_with_apt, is_root, try_to_install_with_conda};
use crate::process::{Run, command, target};

/// It names the folder that has the programs.
pub const VARIABLE: &str = "FRESHLAKE_POSTGRES";

const PROGRAMS: [&str; 4] = ["initdb", "pg_ctl", "pgbench", "pg_recvlogical"];
/// The oldest release that can be mirrored.
const LEAST_VERSION: u32 = 14;

const CONDA_PACKAGE: &str = "postgresql=18";
/// Where root installs it, if `nobody` cannot reach cargo's output folder.
const PUBLIC_PREFIX: &str = "/opt/freshlake-postgres";

/// It has a folder for each release.
const DEBIAN_FOLDER: &str = "/usr/lib/postgresql";
/// Debian's package reads the files here to decide whether to make and start a server.
const DEBIAN_SETTINGS: &str = "/etc/postgresql-common/createcluster.d";

/// Returns the folder of the programs, and installs them first if need be.
pub fn require() -> Result<PathBuf> {
    if let Some(named) = env::var_os(VARIABLE).filter(|named| !named.is_empty()) {
        let folder = std::path::absolute(named)?;
        check(&folder).with_context(|| format!("{VARIABLE} names {}", folder.display()))?;
        return Ok(folder);
    }

    // conda-forge's build comes first, because it needs no rights and adds no user to the system.
    if find().is_none() {
        try_to_install_with_conda(CONDA_PACKAGE, &conda_prefix());
    }
    if find().is_none() && can_use_apt() {
        install_without_a_service()?;
    }
    find().with_context(|| {
        format!(
            "PostgreSQL {LEAST_VERSION} or later is needed. Install it, or put micromamba on the PATH so that it is downloaded, or set {VARIABLE} to the folder of its initdb"
        )
    })
}

fn find() -> Option<PathBuf> {
    let mut folders = debian_folders();
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    folders.push(conda_prefix().join("bin"));
    folders.into_iter().find(|folder| folder.is_absolute() && check(folder).is_ok())
}

/// The newest release comes first.
fn debian_folders() -> Vec<PathBuf> {
    let Ok(releases) = fs::read_dir(DEBIAN_FOLDER) else { return Vec::new() };
    let mut folders: Vec<_> = releases.flatten().map(|entry| entry.path().join("bin")).collect();
    folders.sort();
    folders.reverse();
    folders
}

/// Fails with the reason if the programs in this folder will not do.
fn check(folder: &Path) -> Result<()> {
    for program in PROGRAMS {
        ensure!(folder.join(program).is_file(), "it has no {program}");
    }
    ensure!(
        server_can_reach(&folder.canonicalize()?),
        "root's servers run as `nobody`, who may not enter it"
    );

    let banner = command(folder.join("initdb")).arg("--version").read()?;
    let is_recent = major_version(&banner).is_some_and(|version| version >= LEAST_VERSION);
    ensure!(is_recent, "it is older than PostgreSQL {LEAST_VERSION}");
    Ok(())
}

/// The first number in a line such as `initdb (PostgreSQL) 15.4`.
pub fn major_version(banner: &str) -> Option<u32> {
    banner.split(|character: char| !character.is_ascii_digit()).find_map(|word| word.parse().ok())
}

fn conda_prefix() -> PathBuf {
    let target = target();
    let target = target.canonicalize().unwrap_or(target);
    if server_can_reach(&target) { target.join("postgres") } else { PUBLIC_PREFIX.into() }
}

fn server_can_reach(folder: &Path) -> bool {
    !folder.ancestors().any(is_closed_to_others) || !is_root()
}

#[cfg(unix)]
fn is_closed_to_others(folder: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;

    const OTHERS_MAY_ENTER: u32 = 0o001;
    folder.metadata().is_ok_and(|metadata| metadata.permissions().mode() & OTHERS_MAY_ENTER == 0)
}

#[cfg(not(unix))]
fn is_closed_to_others(_: &Path) -> bool {
    false
}

/// Installs Debian's package, and tells it for that long to make no server of its own.
fn install_without_a_service() -> Result<()> {
    let setting = Path::new(DEBIAN_SETTINGS).join("freshlake.conf");
    fs::create_dir_all(DEBIAN_SETTINGS)?;
    fs::write(&setting, "create_main_cluster = false\n")?;

    let installed = install_with_apt("postgresql");
    fs::remove_file(&setting)?;
    installed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_version_is_the_first_number() {
        let cases = [
            ("initdb (PostgreSQL) 15.4 (Debian 15.4-0+deb12u1)\n", Some(15)),
            ("initdb (PostgreSQL) 19beta1\n", Some(19)),
            ("initdb (PostgreSQL) 9.6.24\n", Some(9)),
            ("", None),
        ];
        for (banner, expected) in cases {
            assert_eq!(major_version(banner), expected, "{banner}");
        }
    }
}

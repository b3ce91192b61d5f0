//! Installing Azurite, which is Microsoft's emulator of Azure Storage, and the Node.js that runs it.
//! The tests start servers of their own.

use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use anyhow::{Context, Result};

use crate::packages::{can_use_apt, install_with_apt, try_to_install_with_conda};
use crate::postgres::major_version;
use crate::process::{Run, command, root, target};

/// It names the script of the blob service.
const SCRIPT_VARIABLE: &str = "FRESHLAKE_AZURITE";
/// It names the program that runs the script.
const NODE_VARIABLE: &str = "FRESHLAKE_NODE";

/// It has the manifest and the lock file, which pins every package.
const PINS: &str = "tests/interop/azurite";
const MANIFEST: &str = "package.json";
const LOCK_FILE: &str = "package-lock.json";

/// The oldest release of Node.js that the tests are known to pass on. Debian 12 has it.
const LEAST_NODE_VERSION: u32 = 18;
const CONDA_PACKAGE: &str = "nodejs=22";
/// It brings Node.js with it.
const DEBIAN_PACKAGE: &str = "npm";

/// Sets both up, unless the user has named their own, and returns the variables that tests need.
pub fn environment() -> Result<[(&'static str, PathBuf); 2]> {
    let node = named_by(NODE_VARIABLE).map_or_else(require_node, Ok)?;
    let script = named_by(SCRIPT_VARIABLE).map_or_else(|| require_script(&node), Ok)?;
    Ok([(NODE_VARIABLE, node), (SCRIPT_VARIABLE, script)])
}

fn named_by(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).and_then(|named| std::path::absolute(named).ok())
}

/// Returns the blob service's script, and installs Azurite anew if the lock file has changed.
fn require_script(node: &Path) -> Result<PathBuf> {
    let home = target().join("azurite");
    let script = home.join("node_modules/.bin/azurite-blob");

    // A copy of the lock file is written last, so an interrupted install is done again.
    let pins = root().join(PINS);
    let lock = fs::read_to_string(pins.join(LOCK_FILE))?;
    let installed_path = home.join("installed.json");
    if fs::read_to_string(&installed_path).is_ok_and(|installed| installed == lock) {
        return Ok(script);
    }

    fs::create_dir_all(&home)?;
    for name in [MANIFEST, LOCK_FILE] {
        fs::copy(pins.join(name), home.join(name))?;
    }
    // npm looks for Node.js on the path, and must find the one that it came with.
    let folders = iter::once(node.with_file_name("")).chain(path_folders());
    command(node.with_file_name("npm"))
        .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"])
        .current_dir(&home)
        .env("PATH", env::join_paths(folders)?)
        .run()?;
    fs::write(installed_path, lock)?;
    Ok(script)
}

/// Returns a Node.js that has npm beside it, and installs one first if need be.
fn require_node() -> Result<PathBuf> {
    // conda-forge's build comes first, because it needs no rights.
    if find_node().is_none() {
        try_to_install_with_conda(CONDA_PACKAGE, &conda_prefix());
    }
    if find_node().is_none() && can_use_apt() {
        install_with_apt(DEBIAN_PACKAGE)?;
    }
    find_node().with_context(|| {
        format!(
            "the tests with Azurite need Node.js {LEAST_NODE_VERSION} or later, with npm. Install it, or put micromamba on the PATH so that it is downloaded, or set {NODE_VARIABLE} to its program"
        )
    })
}

fn find_node() -> Option<PathBuf> {
    let mut folders = path_folders();
    folders.push(conda_prefix().join("bin"));
    folders
        .into_iter()
        .filter(|folder| folder.is_absolute() && folder.join("npm").is_file())
        .map(|folder| folder.join("node"))
        .find(|node| is_recent(node))
}

fn path_folders() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

fn conda_prefix() -> PathBuf {
    target().join("node")
}

fn is_recent(node: &Path) -> bool {
    let banner = command(node).arg("--version").read().unwrap_or_default();
    major_version(&banner).is_some_and(|version| version >= LEAST_NODE_VERSION)
}

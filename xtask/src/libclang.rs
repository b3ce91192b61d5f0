//! Finding or installing libclang, which generates the bindings to RocksDB.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::packages::{can_use_apt, install_with_apt};
use crate::process::is_available;

/// Checks that libclang is there. As root with apt it installs it, and elsewhere it says how to.
pub fn require() -> Result<()> {
    if is_installed() {
        return Ok(());
    }

    if can_use_apt() {
        if let Err(error) = install_with_apt("libclang-dev") {
            eprintln!("{error}");
        }
        if is_installed() {
            return Ok(());
        }
    }

    let install = if is_available("dnf") {
        "sudo dnf install clang-devel"
    } else if is_available("pacman") {
        "sudo pacman -S clang"
    } else {
        "sudo apt-get install libclang-dev"
    };
    bail!(
        "RocksDB's bindings need libclang. Install it with\n\n    {install}\n\nor set LIBCLANG_PATH, and run this again."
    )
}

/// Only Linux is searched. Elsewhere, or if the user has named a folder, it is taken to be there.
fn is_installed() -> bool {
    if !cfg!(target_os = "linux") || std::env::var_os("LIBCLANG_PATH").is_some() {
        return true;
    }

    let mut folders = Vec::new();
    for llvm in entries_starting_with(Path::new("/usr/lib"), "llvm") {
        folders.push(llvm.join("lib"));
    }
    folders.extend(["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from));

    folders.iter().any(|folder| !entries_starting_with(folder, "libclang.so").is_empty())
}

/// A folder that cannot be read counts as empty.
fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    entries
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect()
}

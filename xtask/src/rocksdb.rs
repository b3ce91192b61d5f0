//! What `store-rocks` needs to build: libclang always, and a prebuilt RocksDB if one can be had.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, bail};

use crate::process::{Run, command, target};

/// The release that the `rocksdb` crate's bindings are made for.
const PREBUILT: &str = "rocksdb=11.8.1";

/// Sets both up, and returns the variables that builds and tests need.
pub fn environment() -> Result<Vec<(&'static str, OsString)>> {
    ensure_libclang()?;
    let (home, libraries) = (target().join("rocksdb"), target().join("rocksdb/lib"));
    let is_installed =
        || libraries.join(format!("librocksdb{}", std::env::consts::DLL_SUFFIX)).exists();
    if std::env::var_os("ROCKSDB_LIB_DIR").is_some() {
        return Ok(Vec::new());
    }
    if !is_installed()
        && let Some(conda) =
            ["micromamba", "mamba", "conda"].into_iter().find(|program| runs(program))
    {
        let created = command(conda)
            .args([
                "create",
                "--quiet",
                "--yes",
                "--override-channels",
                "--channel",
                "conda-forge",
                PREBUILT,
                "--prefix",
            ])
            .arg(&home)
            .run();
        if let Err(error) = created {
            eprintln!("{error}");
        }
    }
    if !is_installed() {
        eprintln!(
            "No prebuilt RocksDB, so it is built from source, which is slow. With micromamba on the PATH it is downloaded."
        );
        return Ok(Vec::new());
    }
    let search =
        if cfg!(target_os = "macos") { "DYLD_FALLBACK_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };
    let earlier = std::env::var_os(search).unwrap_or_default();
    let paths = std::env::join_paths(
        [libraries.clone()]
            .into_iter()
            .chain(std::env::split_paths(&earlier).filter(|path| path.is_absolute())),
    )?;
    Ok(vec![("ROCKSDB_LIB_DIR", libraries.into()), (search, paths)])
}

fn runs(program: &str) -> bool {
    command(program)
        .arg("--version")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

fn has_libclang() -> bool {
    let names = |folder: &Path| {
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect::<Vec<_>>()
    };
    let is_named = |path: &Path, start: &str| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
    };
    let versioned = names(Path::new("/usr/lib"))
        .into_iter()
        .filter(|path| is_named(path, "llvm"))
        .map(|path| path.join("lib"));
    let mut folders = versioned.chain(["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(Into::into));
    !cfg!(target_os = "linux")
        || std::env::var_os("LIBCLANG_PATH").is_some()
        || folders.any(|folder| names(&folder).iter().any(|path| is_named(path, "libclang.so")))
}

fn ensure_libclang() -> Result<()> {
    let is_root = || command("id").arg("-u").read().is_ok_and(|id| id.trim() == "0");
    if !has_libclang() && runs("apt-get") && is_root() {
        let install = || {
            command("apt-get")
                .args(["install", "--yes", "--quiet", "--no-install-recommends", "libclang-dev"])
                .env("DEBIAN_FRONTEND", "noninteractive")
                .run()
        };
        if let Err(error) =
            command("apt-get").args(["update", "--quiet"]).run().and_then(|()| install())
        {
            eprintln!("{error}");
        }
    }
    if has_libclang() {
        return Ok(());
    }
    let install = match ["dnf", "pacman"].map(runs) {
        [true, _] => "sudo dnf install clang-devel",
        [_, true] => "sudo pacman -S clang",
        _ => "sudo apt-get install libclang-dev",
    };
    bail!(
        "RocksDB's bindings need libclang. Install it with\n\n    {install}\n\nor set LIBCLANG_PATH, and run this again."
    )
}

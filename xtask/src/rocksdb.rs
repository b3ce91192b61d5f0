//! What `store-rocks` needs to build: libclang always, and a prebuilt RocksDB if one can be had.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use crate::libclang;
use crate::packages::try_to_install_with_conda;
use crate::process::target;

/// The release that the `rocksdb` crate's bindings are made for.
const PREBUILT: &str = "rocksdb=11.8.1";
/// The variable that tells the dynamic loader where to look for libraries.
const LOADER_PATH: &str =
    if cfg!(target_os = "macos") { "DYLD_FALLBACK_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

/// Sets both up, and returns the variables that builds and tests need.
///
/// There are none if the user has supplied a RocksDB, or if it has to be built from source.
pub fn environment() -> Result<Vec<(&'static str, OsString)>> {
    libclang::require()?;
    if env::var_os("ROCKSDB_LIB_DIR").is_some() {
        return Ok(Vec::new());
    }

    let prefix = target().join("rocksdb");
    let libraries = target().join("rocksdb/lib");
    let library = libraries.join(format!("librocksdb{}", env::consts::DLL_SUFFIX));
    if !library.exists() {
        try_to_install_with_conda(PREBUILT, &prefix);
    }
    if !library.exists() {
        eprintln!(
            "No prebuilt RocksDB, so it is built from source, which is slow. With micromamba on the PATH it is downloaded."
        );
        return Ok(Vec::new());
    }

    let loader_path = loader_path_with(&libraries)?;
    Ok(vec![("ROCKSDB_LIB_DIR", libraries.into()), (LOADER_PATH, loader_path)])
}

/// Puts a folder in front of the absolute paths that the loader already searches.
fn loader_path_with(folder: &Path) -> Result<OsString> {
    let inherited = env::var_os(LOADER_PATH).unwrap_or_default();
    let mut folders = vec![folder.to_path_buf()];
    folders.extend(env::split_paths(&inherited).filter(|path| path.is_absolute()));
    Ok(env::join_paths(folders)?)
}

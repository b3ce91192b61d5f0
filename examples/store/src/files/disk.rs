//! Files that a crash leaves whole or absent. Every function blocks.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use freshlake_store_api::{StoreError, StoreResult};

/// Creates or replaces a file, and returns once its contents and its name are durable.
pub fn write(folder: &Path, name: &str, contents: &[u8]) -> StoreResult<()> {
    // The file gets its name only when it is whole. Readers ignore the name that it has until then.
    let partial = folder.join(format!("{name}.partial"));
    let mut file = File::create(&partial).map_err(StoreError::io(&partial))?;
    file.write_all(contents).map_err(StoreError::io(&partial))?;
    file.sync_all().map_err(StoreError::io(&partial))?;

    fs::rename(&partial, folder.join(name)).map_err(StoreError::io(&partial))?;
    sync_folder(folder)
}

/// Creates a folder and its parents, durably.
pub fn create_folder(folder: &Path) -> StoreResult<()> {
    let absolute = std::path::absolute(folder).map_err(StoreError::io(folder))?;
    let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&absolute).map_err(StoreError::io(folder))?;

    // Each new folder is an entry of its parent, so it is the parents that need a sync.
    for parent in absolute.ancestors().skip(1).take(missing) {
        sync_folder(parent)?;
    }
    Ok(())
}

/// Makes a folder's entries durable. Only Unix can sync a folder, so elsewhere it does nothing.
pub fn sync_folder(folder: &Path) -> StoreResult<()> {
    if cfg!(unix) {
        let handle = File::open(folder).map_err(StoreError::io(folder))?;
        handle.sync_all().map_err(StoreError::io(folder))?;
    }
    Ok(())
}

/// The names of a folder's entries, in no particular order.
pub fn names(folder: &Path) -> StoreResult<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(StoreError::io(folder))? {
        let entry = entry.map_err(StoreError::io(folder))?;
        names.push(entry.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

/// Returns `None` if there is no such file.
pub fn read_text(path: &Path) -> StoreResult<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(StoreError::io(path)(error)),
    }
}

/// Returns `None` if there is no such file.
pub fn read_number(path: &Path) -> StoreResult<Option<i64>> {
    let Some(text) = read_text(path)? else {
        return Ok(None);
    };
    text.parse::<i64>().map(Some).map_err(|error| corrupt(path, error))
}

pub fn corrupt(path: &Path, reason: impl std::fmt::Display) -> StoreError {
    StoreError::Corrupt { location: path.display().to_string(), reason: reason.to_string() }
}

//! File operations. Writes go through a trait, so that tests can fill the disk or cut the power.

use std::fs::File;
use std::io::{Result, Seek, SeekFrom, Write};
use std::path::Path;

/// The two file operations that decide whether a write is durable.
pub trait Disk: Send + Sync {
    /// Writes all of `bytes` at a position of the file at `path`.
    fn write(&self, _path: &Path, mut file: &File, position: u64, bytes: &[u8]) -> Result<()> {
        file.seek(SeekFrom::Start(position))?;
        file.write_all(bytes)
    }

    /// Makes what was written durable.
    fn sync(&self, _path: &Path, file: &File) -> Result<()> {
        file.sync_data()
    }
}

/// Passes every call to the operating system.
pub struct RealDisk;

impl Disk for RealDisk {}

/// Reads exactly `length` bytes. It does not depend on the file's cursor, so readers need no lock.
pub fn read_at(file: &File, position: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    #[cfg(unix)]
    std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, position)?;
    #[cfg(windows)]
    if std::os::windows::fs::FileExt::seek_read(file, &mut bytes, position)? < length {
        return Err(std::io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

/// Makes a folder's entries durable. Only Unix can sync a folder, so elsewhere it does nothing.
pub fn sync_folder(folder: &Path) -> Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Creates a folder and its parents, durably.
pub fn create_folder(folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    std::fs::create_dir_all(&folder)?;

    // Each new folder is an entry of its parent, so it is the parents that need a sync.
    for parent in folder.ancestors().skip(1).take(missing) {
        sync_folder(parent)?;
    }
    Ok(())
}

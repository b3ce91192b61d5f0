//! Loading the blocks of one file's run: from the cache, from its sidecar, or by a rebuild.

use std::sync::Arc;

use bytes::Bytes;

use super::sidecar::{Block, Directory, Sidecar};
use super::{KeyIndex, sidecar_path};
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::table::data_file::DataFile;

/// One file's keys in order, a block at a time.
pub struct KeyRun {
    index: KeyIndex,
    file: Arc<DataFile>,
    /// Says how many blocks there are, and which keys each holds.
    pub directory: Arc<Directory>,
    /// Kept so that one search rebuilds at most once, even if the cache has no room.
    rebuilt: Option<Sidecar>,
}

impl KeyRun {
    pub(super) fn new(index: &KeyIndex, file: &Arc<DataFile>, directory: Arc<Directory>) -> Self {
        Self { index: index.clone(), file: file.clone(), directory, rebuilt: None }
    }

    pub(super) fn from_rebuilt(index: &KeyIndex, file: &Arc<DataFile>, rebuilt: Sidecar) -> Self {
        let directory = rebuilt.directory.clone();
        Self { index: index.clone(), file: file.clone(), directory, rebuilt: Some(rebuilt) }
    }

    /// The blocks with these numbers, in the order given.
    ///
    /// # Errors
    /// If the run has to be rebuilt, and the data file cannot be read or turns out to have fewer
    /// blocks than the directory.
    pub async fn blocks(&mut self, numbers: Vec<usize>) -> Result<Vec<Arc<Block>>> {
        if self.rebuilt.is_none() {
            match self.read_blocks(&numbers).await {
                Ok(blocks) => return Ok(blocks),
                // Whatever is wrong with the sidecar, the data file has the same keys.
                Err(_) => self.rebuilt = Some(self.index.rebuild(&self.file).await?),
            }
        }

        let rebuilt_block = |number: usize| self.rebuilt.as_ref()?.blocks.get(number).cloned();
        let blocks: Option<Vec<_>> = numbers.into_iter().map(rebuilt_block).collect();
        blocks.ok_or_else(|| corrupt(&self.file.path, "it has fewer rows than its sidecar"))
    }

    /// Takes each block from the cache, or else from the sidecar.
    async fn read_blocks(&self, numbers: &[usize]) -> Result<Vec<Arc<Block>>> {
        let cache = self.index.lake.index_cache();
        let mut cached = Vec::with_capacity(numbers.len());
        let mut missing = Vec::new();
        for &number in numbers {
            let block = cache.get::<Block>(&self.file.index_name, number as u64);
            if block.is_none() {
                missing.push(number);
            }
            cached.push(block);
        }

        let fetched = if missing.is_empty() { Vec::new() } else { self.fetch(missing).await? };

        // The fetched blocks are in the order of the gaps that they fill.
        let mut fetched = fetched.into_iter();
        let blocks = cached.into_iter().filter_map(|block| block.or_else(|| fetched.next()));
        Ok(blocks.collect())
    }

    /// Reads blocks from the sidecar, and caches them.
    async fn fetch(&self, numbers: Vec<usize>) -> Result<Vec<Arc<Block>>> {
        let path = sidecar_path(&self.file.index_name);
        let ranges: Vec<_> = numbers.iter().map(|&number| self.directory.place(number)).collect();
        let parts = self.index.lake.storage().get_ranges(&path, &ranges).await?;

        let lake = self.index.lake.clone();
        let file = self.file.clone();
        let directory = self.directory.clone();
        let work_bytes: usize = parts.iter().map(Bytes::len).sum();
        tasks::cpu(work_bytes, move || {
            let mut blocks = Vec::with_capacity(numbers.len());
            for (number, bytes) in numbers.into_iter().zip(parts) {
                let block = Arc::new(directory.decode_block(number, &bytes, &path)?);
                lake.index_cache().insert(&file.index_name, number as u64, block.clone());
                blocks.push(block);
            }
            Ok(blocks)
        })
        .await
    }
}

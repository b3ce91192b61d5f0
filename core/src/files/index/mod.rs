//! The key index: where each key stands in the data files.
//!
//! It is one sorted run of whole keys per file, so a match is never decided by a hash. Runs are as
//! immutable as their files: no commit updates them, they serve every version alike, and a cache
//! can hold whichever blocks fit its budget.

mod hiding;
mod packing;
pub mod sidecar;

use std::sync::Arc;

use freshlake_store_api::internal::Keys;
use futures::TryStreamExt;
use roaring::RoaringBitmap;

pub use self::hiding::HidingKeys;
use self::sidecar::{BLOCK_KEYS, Block, Directory, Sidecar, SortedKeys};
use crate::base::cache::HEAD;
use crate::base::counters::Counters;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::files::parquet::read::FileReader;
use crate::files::written::Written;
use crate::table::data_file::DataFile;
use crate::table::{Lake, TableConfig};

pub const FOLDER: &str = "_freshlake/keys";

const FIRST_READ_BYTES: u64 = 32 << 10;
/// Bounds what one search holds outside the cache.
const BLOCKS_PER_READ: usize = 64;

/// The sidecar of a data file. Its name is short whatever the data file's is.
pub fn sidecar_path(data_path: &str) -> String {
    format!("{FOLDER}/{:032x}.keys", xxhash_rust::xxh3::xxh3_128(data_path.as_bytes()))
}

/// Caches a file's keys, and stores them if that saves reading more than one block's worth.
pub async fn store(lake: &Lake, path: &Arc<str>, sidecar: Sidecar, written: &Written) {
    remember(lake, path, &sidecar);
    if sidecar.directory.rows > BLOCK_KEYS {
        written.note(sidecar_path(path));
        if let Err(error) = lake.storage().put_relaxed(&sidecar_path(path), sidecar.bytes).await {
            tracing::warn!(%path, %error, "a key sidecar could not be stored, and will be rebuilt");
        }
    }
}

fn remember(lake: &Lake, path: &Arc<str>, sidecar: &Sidecar) {
    lake.index_cache().insert(path, HEAD, sidecar.directory.clone());
    sidecar
        .blocks
        .iter()
        .zip(0..)
        .for_each(|(block, index)| lake.index_cache().insert(path, index, block.clone()));
}

/// A handle on the index. Clones are cheap.
#[derive(Clone)]
pub struct KeyIndex {
    lake: Lake,
    config: Arc<TableConfig>,
    mends: bool,
}

impl KeyIndex {
    /// An index that writes nothing.
    pub fn for_reads(lake: &Lake, config: &Arc<TableConfig>) -> Self {
        Self { lake: lake.clone(), config: config.clone(), mends: false }
    }

    /// An index that stores the sidecars which it has to rebuild.
    pub fn for_commits(lake: &Lake, config: &Arc<TableConfig>) -> Self {
        Self { mends: true, ..Self::for_reads(lake, config) }
    }

    /// The positions in `file`, deleted or not, of the sorted, distinct `keys`.
    pub async fn locate(&self, file: &Arc<DataFile>, keys: &Arc<Keys>) -> Result<RoaringBitmap> {
        if keys.is_empty() {
            return Ok(RoaringBitmap::new());
        }
        let (mut run, mut positions) = (self.run(file).await?, Vec::new());
        for wanted in run.directory.blocks_for(keys).chunks(BLOCKS_PER_READ) {
            let blocks = run.blocks(wanted.iter().map(|(block, _)| *block).collect()).await?;
            let (wanted, keys) = (wanted.to_vec(), keys.clone());
            let work_bytes = wanted.iter().map(|(_, rows)| 8 * rows.len().min(BLOCK_KEYS)).sum();
            positions = tasks::cpu(work_bytes, move || {
                for (block, (_, rows)) in blocks.iter().zip(wanted) {
                    block.keys.intersect(&keys, rows, |row| positions.push(block.position(row)));
                }
                Ok(positions)
            })
            .await?;
        }
        tasks::cpu(4 * positions.len(), move || {
            positions.sort_unstable();
            Ok(RoaringBitmap::from_sorted_iter(positions))
        })
        .await?
        .map_err(|_| corrupt(sidecar_path(&file.index_name), "it names a position twice"))
    }

    /// All keys of a file, sorted.
    pub async fn keys_of(&self, file: &Arc<DataFile>) -> Result<Keys> {
        let mut run = self.run(file).await?;
        let mut keys = Keys::with_capacity(run.directory.rows);
        run.blocks((0..run.directory.blocks()).collect())
            .await?
            .iter()
            .for_each(|block| keys.extend_from(&block.keys, 0..block.keys.len()));
        Ok(keys)
    }

    pub async fn run(&self, file: &Arc<DataFile>) -> Result<KeyRun> {
        let (mut rebuilt, cache) = (None, self.lake.index_cache());
        let directory = match cache.get(&file.index_name, HEAD) {
            Some(directory) => directory,
            None => match self.read_directory(file).await {
                Some(directory) => directory,
                None => rebuilt.insert(self.rebuild(file).await?).directory.clone(),
            },
        };
        Ok(KeyRun { index: self.clone(), file: file.clone(), directory, rebuilt })
    }

    /// `None` whatever is wrong with the sidecar, since the data file has the same facts.
    async fn read_directory(&self, file: &DataFile) -> Option<Arc<Directory>> {
        if file.rows().is_some_and(|rows| rows <= BLOCK_KEYS as u64) {
            return None;
        }
        let (path, storage) = (sidecar_path(&file.index_name), self.lake.storage());
        let mut start = storage.get_up_to(&path, 0..FIRST_READ_BYTES).await.ok()?;
        let front_bytes = sidecar::front_bytes(&start, &path).ok()?;
        if front_bytes > start.len() {
            start = storage.get_up_to(&path, 0..front_bytes as u64).await.ok()?;
        }
        let directory = Arc::new(Directory::decode(&start, &path, &file.index_name).ok()?);
        // The rebuild reads the footer, and so finds out whether it is the log that is wrong.
        if file.rows().is_some_and(|rows| rows != directory.rows as u64) {
            return None;
        }
        self.lake.index_cache().insert(&file.index_name, HEAD, directory.clone());
        Some(directory)
    }

    #[tracing::instrument(name = "rebuild_keys", skip_all, fields(path = &*file.path))]
    async fn rebuild(&self, file: &Arc<DataFile>) -> Result<Sidecar> {
        let reader = FileReader::open(
            &self.lake,
            &self.config,
            file,
            &self.config.internal.key_schema,
            &Counters::default(),
        )
        .await?;
        let (mut parts, mut keys) = (
            reader.read(reader.all_rows(), |batch, _| Ok(Keys::encode(batch.columns())?)),
            Keys::default(),
        );
        while let Some(part) = parts.try_next().await? {
            keys.extend_from(&part, 0..part.len());
        }
        let path = file.index_name.clone();
        let sidecar =
            tasks::cpu(keys.bytes(), move || Ok(SortedKeys::sort(keys).into_sidecar(&path)))
                .await?;
        if self.mends {
            store(&self.lake, &file.index_name, sidecar.clone(), &Written::default()).await
        } else {
            remember(&self.lake, &file.index_name, &sidecar)
        }
        Ok(sidecar)
    }
}

/// One file's keys in order, a block at a time.
pub struct KeyRun {
    index: KeyIndex,
    file: Arc<DataFile>,
    pub directory: Arc<Directory>,
    /// Kept so that one search rebuilds at most once, even if the cache has no room.
    rebuilt: Option<Sidecar>,
}

impl KeyRun {
    pub async fn blocks(&mut self, numbers: Vec<usize>) -> Result<Vec<Arc<Block>>> {
        if self.rebuilt.is_none() {
            match self.read_blocks(&numbers).await {
                Ok(blocks) => return Ok(blocks),
                Err(_) => self.rebuilt = Some(self.index.rebuild(&self.file).await?),
            }
        }
        let block = |number: usize| self.rebuilt.as_ref()?.blocks.get(number).cloned();
        numbers
            .into_iter()
            .map(block)
            .collect::<Option<_>>()
            .ok_or_else(|| corrupt(&self.file.path, "it has fewer rows than its sidecar"))
    }

    async fn read_blocks(&self, numbers: &[usize]) -> Result<Vec<Arc<Block>>> {
        let lake = &self.index.lake;
        let cached: Vec<Option<Arc<Block>>> = numbers
            .iter()
            .map(|&number| lake.index_cache().get(&self.file.index_name, number as u64))
            .collect();
        let missing: Vec<usize> = numbers
            .iter()
            .zip(&cached)
            .filter(|(_, block)| block.is_none())
            .map(|(&number, _)| number)
            .collect();
        let mut read =
            if missing.is_empty() { Vec::new() } else { self.fetch(missing).await? }.into_iter();
        Ok(cached.into_iter().filter_map(|block| block.or_else(|| read.next())).collect())
    }

    async fn fetch(&self, numbers: Vec<usize>) -> Result<Vec<Arc<Block>>> {
        let (lake, file, directory, path) = (
            self.index.lake.clone(),
            self.file.clone(),
            self.directory.clone(),
            sidecar_path(&self.file.index_name),
        );
        let parts = lake
            .storage()
            .get_ranges(
                &path,
                &numbers.iter().map(|&number| directory.place(number)).collect::<Vec<_>>(),
            )
            .await?;
        tasks::cpu(parts.iter().map(|part| part.len()).sum(), move || {
            let decode = |(number, bytes): (usize, bytes::Bytes)| {
                let block = Arc::new(directory.decode_block(number, &bytes, &path)?);
                lake.index_cache().insert(&file.index_name, number as u64, block.clone());
                Ok(block)
            };
            numbers.into_iter().zip(parts).map(decode).collect()
        })
        .await
    }
}

//! The key index: where each key is in the data files.
//!
//! It is one sorted *run* of whole keys per file, so a match is never decided by a hash. Runs are as
//! immutable as their files: no commit updates them, they serve every version alike, and a cache
//! can hold whichever blocks fit its budget.
//!
//! A run is a directory and some blocks of keys. Each of these is taken from the first place that
//! has it:
//!
//! 1. The index cache.
//! 2. The file's [`sidecar`], which stores the run. A file whose keys fit one block has none.
//! 3. The data file, whose key columns are read and sorted to rebuild the whole run.
//!
//! The data file has all that its sidecar has. So a sidecar that is missing, or that cannot be read
//! or decoded, is not an error: it only costs a rebuild.

mod hiding;
mod run;
pub mod sidecar;

use std::ops::Range;
use std::sync::Arc;

use freshlake_store_api::internal::Keys;
use futures::TryStreamExt;
use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_128;

pub use self::hiding::HidingKeys;
pub use self::run::KeyRun;
use self::sidecar::{BLOCK_KEYS, Block, Directory, Sidecar, SortedKeys};
use super::parquet::read::FileReader;
use super::written::Written;
use crate::base::cache::HEAD;
use crate::base::counters::Counters;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::table::data_file::DataFile;
use crate::table::{Lake, TableConfig};

/// The folder of a table that holds its sidecars.
pub const FOLDER: &str = "_freshlake/keys";

/// Enough for the header and the directory of most sidecars, so that one request usually does.
const FIRST_READ_BYTES: u64 = 32 << 10;
/// Bounds what one search holds outside the cache.
const BLOCKS_PER_READ: usize = 64;

/// The path of a data file's sidecar. It is a hash, so it is short however long `data_path` is.
pub fn sidecar_path(data_path: &str) -> String {
    format!("{FOLDER}/{:032x}.keys", xxh3_128(data_path.as_bytes()))
}

/// Caches a data file's run, and stores it as a sidecar if it has more than one block.
///
/// A smaller run is about as quick to rebuild as to read. A failure to store is only logged.
pub async fn store(lake: &Lake, data_path: &Arc<str>, sidecar: Sidecar, written: &Written) {
    cache(lake, data_path, &sidecar);
    if sidecar.directory.rows <= BLOCK_KEYS {
        return;
    }

    written.note(sidecar_path(data_path));
    let stored = lake.storage().put_relaxed(&sidecar_path(data_path), sidecar.bytes).await;
    if let Err(error) = stored {
        tracing::warn!(
            path = %data_path,
            %error,
            "a key sidecar could not be stored, and will be rebuilt"
        );
    }
}

fn cache(lake: &Lake, data_path: &Arc<str>, sidecar: &Sidecar) {
    lake.index_cache().insert(data_path, HEAD, sidecar.directory.clone());
    for (number, block) in sidecar.blocks.iter().enumerate() {
        lake.index_cache().insert(data_path, number as u64, block.clone());
    }
}

/// A row of a file that has one of some keys.
#[derive(Clone, Copy)]
pub struct Match {
    /// The key's index among those that were sought.
    pub key: u32,
    pub position: u32,
}

/// A handle on the index. Clones are cheap.
#[derive(Clone)]
pub struct KeyIndex {
    lake: Lake,
    config: Arc<TableConfig>,
    /// Whether a rebuilt run is stored as well as cached.
    repairs_sidecars: bool,
}

impl KeyIndex {
    /// An index that writes nothing.
    pub fn for_reads(lake: &Lake, config: &Arc<TableConfig>) -> Self {
        Self { lake: lake.clone(), config: config.clone(), repairs_sidecars: false }
    }

    /// An index that stores the sidecars which it has to rebuild.
    pub fn for_commits(lake: &Lake, config: &Arc<TableConfig>) -> Self {
        Self { repairs_sidecars: true, ..Self::for_reads(lake, config) }
    }

    /// The positions in `file`, deleted or not, of the sorted, distinct `keys`.
    ///
    /// # Errors
    /// If the run has to be rebuilt and the data file cannot be read, or if a sidecar passes its
    /// checksums and yet does not fit the file.
    pub async fn locate(&self, file: &Arc<DataFile>, keys: &Arc<Keys>) -> Result<RoaringBitmap> {
        let positions_in = |block: &Block, keys: &Keys, sought, positions: &mut Vec<u32>| {
            block.keys.intersect(keys, sought, |row| positions.push(block.position(row)));
        };
        let mut positions = self.search(file, keys, positions_in).await?;

        let bitmap = tasks::cpu(4 * positions.len(), move || {
            positions.sort_unstable();
            Ok(RoaringBitmap::from_sorted_iter(positions))
        })
        .await?;
        bitmap.map_err(|_| corrupt(sidecar_path(&file.index_name), "it names a position twice"))
    }

    /// Like [`locate`](Self::locate), but says which key each row has. The rows are in key order.
    pub async fn locate_each(&self, file: &Arc<DataFile>, keys: &Arc<Keys>) -> Result<Vec<Match>> {
        let matches_in =
            |block: &Block, keys: &Keys, sought: Range<usize>, matches: &mut Vec<Match>| {
                let mut key = sought.start;
                block.keys.intersect(keys, sought, |row| {
                    key = keys.seek(key, block.keys.get(row));
                    matches.push(Match { key: key as u32, position: block.position(row) });
                });
            };
        self.search(file, keys, matches_in).await
    }

    /// Collects what `find` makes of each block that may have any of the keys, and of those keys.
    async fn search<T: Send + 'static>(
        &self,
        file: &Arc<DataFile>,
        keys: &Arc<Keys>,
        find: fn(&Block, &Keys, Range<usize>, &mut Vec<T>),
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        if keys.is_empty() {
            return Ok(found);
        }

        let mut run = self.run(file).await?;
        for searches in run.directory.blocks_for(keys).chunks(BLOCKS_PER_READ) {
            let numbers = searches.iter().map(|(number, _)| *number).collect();
            let blocks = run.blocks(numbers).await?;

            let searches = searches.to_vec();
            let keys = keys.clone();
            let sought_keys: usize =
                searches.iter().map(|(_, sought)| sought.len().min(BLOCK_KEYS)).sum();
            found = tasks::cpu(8 * sought_keys, move || {
                for (block, (_, sought)) in blocks.iter().zip(searches) {
                    find(block, &keys, sought, &mut found);
                }
                Ok(found)
            })
            .await?;
        }
        Ok(found)
    }

    /// The keys of the rows at some positions, in order.
    pub async fn keys_at(&self, file: &Arc<DataFile>, positions: RoaringBitmap) -> Result<Keys> {
        let mut run = self.run(file).await?;
        let blocks = run.blocks((0..run.directory.blocks()).collect()).await?;
        tasks::cpu(8 * run.directory.rows, move || {
            let mut keys = Keys::default();
            for block in blocks {
                for (row, key) in block.keys.iter().enumerate() {
                    if positions.contains(block.position(row)) {
                        keys.push(key);
                    }
                }
            }
            Ok(keys)
        })
        .await
    }

    /// The keys of all of a file's rows, deleted or not, in order.
    ///
    /// # Errors
    /// As [`KeyRun::blocks`].
    pub async fn keys_of(&self, file: &Arc<DataFile>) -> Result<Keys> {
        let mut run = self.run(file).await?;
        let mut keys = Keys::with_capacity(run.directory.rows);
        let numbers = (0..run.directory.blocks()).collect();
        for block in run.blocks(numbers).await? {
            keys.extend_from(&block.keys, 0..block.keys.len());
        }
        Ok(keys)
    }

    /// Opens a file's run. Its directory is loaded now, and its blocks when they are asked for.
    ///
    /// # Errors
    /// If the run has to be rebuilt and the data file cannot be read.
    pub async fn run(&self, file: &Arc<DataFile>) -> Result<KeyRun> {
        if let Some(directory) = self.lake.index_cache().get(&file.index_name, HEAD) {
            return Ok(KeyRun::new(self, file, directory));
        }
        if let Some(directory) = self.read_directory(file).await {
            return Ok(KeyRun::new(self, file, directory));
        }
        let rebuilt = self.rebuild(file).await?;
        Ok(KeyRun::from_rebuilt(self, file, rebuilt))
    }

    /// Reads and caches the directory of a file's sidecar. `None` if there is no sidecar, or if
    /// anything is wrong with it.
    async fn read_directory(&self, file: &DataFile) -> Option<Arc<Directory>> {
        if file.rows().is_some_and(|rows| rows <= BLOCK_KEYS as u64) {
            return None;
        }

        let path = sidecar_path(&file.index_name);
        let storage = self.lake.storage();
        let mut start = storage.get_up_to(&path, 0..FIRST_READ_BYTES).await.ok()?;
        let directory_end = sidecar::directory_end(&start, &path).ok()?;
        if directory_end > start.len() {
            start = storage.get_up_to(&path, 0..directory_end as u64).await.ok()?;
        }
        let directory = Arc::new(Directory::decode(&start, &path, &file.index_name).ok()?);

        // If the log and the sidecar disagree, either may be wrong. The rebuild reads the data
        // file's footer, and so finds out which.
        if file.rows().is_some_and(|rows| rows != directory.rows as u64) {
            return None;
        }
        self.lake.index_cache().insert(&file.index_name, HEAD, directory.clone());
        Some(directory)
    }

    /// Makes a file's run from its key columns, and caches it.
    #[tracing::instrument(name = "rebuild_keys", skip_all, fields(path = &*file.path))]
    async fn rebuild(&self, file: &Arc<DataFile>) -> Result<Sidecar> {
        let key_schema = &self.config.internal.key_schema;
        let reader =
            FileReader::open(&self.lake, &self.config, file, key_schema, &Counters::default())
                .await?;

        let mut parts =
            reader.read(reader.all_rows(), |batch, _| Ok(Keys::encode(batch.columns())?));
        let mut keys = Keys::default();
        while let Some(part) = parts.try_next().await? {
            keys.extend_from(&part, 0..part.len());
        }

        let owner = file.index_name.clone();
        let sidecar =
            tasks::cpu(keys.bytes(), move || Ok(SortedKeys::sort(keys).into_sidecar(&owner)))
                .await?;

        if self.repairs_sidecars {
            // The sidecar is of use whether or not the commit succeeds, so nothing discards it.
            store(&self.lake, &file.index_name, sidecar.clone(), &Written::default()).await;
        } else {
            cache(&self.lake, &file.index_name, &sidecar);
        }
        Ok(sidecar)
    }
}

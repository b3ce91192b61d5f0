//! What writes are folded over, and reading the rows of some keys from it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::{Keys, batch_bytes};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use crate::base::counters::Counters;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::files::index::{KeyIndex, Match};
use crate::files::parquet::read::FileReader;
use crate::files::tombstones::{Manifest, Run};
use crate::files::{checksum, deletion_vector};
use crate::merge::window::Pick;
use crate::table::data_file::DataFile;
use crate::table::state::State;
use crate::table::{Lake, TableConfig};

/// One shard's rows and tombstones before some writes.
#[derive(Clone, Default)]
pub struct Base {
    pub files: Vec<BaseFile>,
    /// Oldest first.
    pub tombstones: Vec<Run>,
}

#[derive(Clone)]
pub struct BaseFile {
    pub file: Arc<DataFile>,
    /// Rows that its deletion vector lacks, but that earlier writes of the same commit have replaced.
    pub replaced: RoaringBitmap,
}

impl From<Arc<DataFile>> for BaseFile {
    fn from(file: Arc<DataFile>) -> Self {
        Self { file, replaced: RoaringBitmap::new() }
    }
}

impl Base {
    pub async fn load(lake: &Lake, state: &State, shard: &ShardId) -> Result<Self> {
        Ok(Self {
            files: state.files_of(shard).into_iter().map(BaseFile::from).collect(),
            tombstones: Manifest::load(lake, state).await?.runs_of(shard).to_vec(),
        })
    }
}

/// How to find and read rows, in data files or in runs of tombstones.
pub struct Search<'a> {
    pub lake: &'a Lake,
    pub config: &'a Arc<TableConfig>,
    pub columns: SchemaRef,
    pub check: Check,
    pub counters: &'a Counters,
}

/// When a file must pass its checksum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Never,
    /// Damage must not be copied to a new file, whose own checksum would vouch for it.
    BeforeReading,
    /// A damaged key would be missed, and then nothing would be read.
    BeforeSearching,
}

/// The live rows that have any of a piece's keys.
#[derive(Default)]
pub struct Located {
    files: Vec<FileMatches>,
}

struct FileMatches {
    reader: Arc<FileReader>,
    /// In key order.
    matches: Vec<Match>,
}

/// Rows that have been read.
#[derive(Default)]
pub struct Found {
    pub batches: Vec<RecordBatch>,
    /// In the order of their files.
    pub rows: Vec<FoundRow>,
}

#[derive(Clone, Copy)]
pub struct FoundRow {
    /// The key's index in its piece.
    pub key: u32,
    pub pick: Pick,
}

impl Found {
    pub fn bytes(&self) -> usize {
        self.batches.iter().map(batch_bytes).sum()
    }
}

impl Search<'_> {
    /// Searches for the keys, or for `only` those with some indexes.
    pub async fn locate(
        &self,
        files: &[BaseFile],
        keys: &Arc<Keys>,
        only: Option<Vec<u32>>,
    ) -> Result<Located> {
        let only = only.filter(|only| only.len() < keys.len());
        let sought = only.as_ref().map_or_else(|| keys.clone(), |only| Arc::new(keys.take(only)));
        let index = KeyIndex::for_reads(self.lake, self.config);

        let mut jobs = Vec::with_capacity(files.len());
        for file in files {
            jobs.push(self.locate_in(file, &index, &sought));
        }
        let mut files: Vec<FileMatches> =
            tasks::try_all(jobs).await?.into_iter().flatten().collect();
        if let Some(only) = only {
            for found in files.iter_mut().flat_map(|file| &mut file.matches) {
                found.key = only[found.key as usize];
            }
        }
        Ok(Located { files })
    }

    async fn locate_in(
        &self,
        BaseFile { file, replaced }: &BaseFile,
        index: &KeyIndex,
        keys: &Arc<Keys>,
    ) -> Result<Option<FileMatches>> {
        if self.check == Check::BeforeSearching {
            checksum::check_once(self.lake, file).await?;
        }
        let mut matches = index.locate_each(file, keys).await?;
        if matches.is_empty() {
            return Ok(None);
        }

        let mut dead = deletion_vector::load(self.lake, file.add.deletion_vector.as_ref()).await?;
        if !replaced.is_empty() {
            *Arc::make_mut(&mut dead) |= replaced;
        }
        if !dead.is_empty() {
            matches = tasks::cpu(8 * matches.len(), move || {
                matches.retain(|found| !dead.contains(found.position));
                Ok(matches)
            })
            .await?;
        }
        if matches.is_empty() {
            return Ok(None);
        }

        if self.check == Check::BeforeReading {
            checksum::check_once(self.lake, file).await?;
        }
        let reader =
            FileReader::open(self.lake, self.config, file, &self.columns, self.counters).await?;
        Ok(Some(FileMatches { reader, matches }))
    }
}

impl Located {
    /// Adds to each key's size about how many bytes its rows will take.
    pub fn add_bytes_by_key(&self, sizes: &mut [usize]) {
        for FileMatches { reader, matches } in &self.files {
            for found in matches {
                sizes[found.key as usize] += reader.row_bytes_at(found.position);
            }
        }
    }

    /// Reads the rows of the keys with these indexes.
    pub async fn read(&self, keys: &Range<usize>) -> Result<Found> {
        let jobs: Vec<_> = self.files.iter().map(|file| file.read(keys)).collect();
        let mut found = Found::default();
        for (matches, batches) in tasks::try_all(jobs).await? {
            let mut matches = matches.into_iter();
            for batch in batches {
                let number = found.batches.len() as u32;
                for (row, Match { key, .. }) in (0..batch.num_rows() as u32).zip(&mut matches) {
                    found.rows.push(FoundRow { key, pick: (number, row) });
                }
                found.batches.push(batch);
            }
        }
        Ok(found)
    }
}

impl FileMatches {
    /// The matches of some keys in the order of their positions, and their rows in the same order.
    async fn read(&self, keys: &Range<usize>) -> Result<(Vec<Match>, Vec<RecordBatch>)> {
        let first_from =
            |key: usize| self.matches.partition_point(|found| (found.key as usize) < key);
        let mut matches = self.matches[first_from(keys.start)..first_from(keys.end)].to_vec();
        matches.sort_unstable_by_key(|found| found.position);
        if !matches.is_sorted_by(|a, b| a.position < b.position) {
            return Err(corrupt("a key sidecar", "it names a position twice"));
        }

        let positions = matches.iter().map(|found| found.position).collect();
        let batches = self.reader.read(positions, |batch, _| Ok(batch)).try_collect().await?;
        Ok((matches, batches))
    }
}

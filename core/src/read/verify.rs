//! Checking a table's files against its log.
//!
//! Each data file must have the size and the checksum that the log gives, must decode in full, and
//! must hold only keys of its bucket. In a keyed table, the sound files of each partition are then
//! searched for live rows that share a key, or those of all partitions if keys cross them. The files
//! that hold tombstones are checked as data files are.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use freshlake_store_api::internal::Keys;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;

use crate::base::counters::Counters;
use crate::base::error::{aborted, corrupt};
use crate::base::tasks::{self, Stream};
use crate::base::{Error, Result, Version};
use crate::files::parquet::read::FileReader;
use crate::files::tombstones::{Manifest, RunLayout};
use crate::files::{checksum, deletion_vector};
use crate::table::data_file::DataFile;
use crate::table::routing::bucket_of_key;
use crate::table::state::State;
use crate::table::{Lake, Routing, TableConfig};

/// About how many bytes of keys are held in memory at once. A partition with more is searched for
/// repeated keys in several passes.
const MAX_KEY_BYTES: u32 = 128 << 20;
/// What a key takes in memory beside its rest: its head, and its place in a sort.
const KEY_OVERHEAD_BYTES: usize = 16;

/// How many bytes of files the partitions that are checked at once may have.
const MAX_WAVE_BYTES: u64 = 32 << 20;

/// What a check of a table's latest version found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The version that was checked.
    pub version: Version,
    /// How many data files that version has.
    pub files: u64,
    /// How many live rows there are in the files that are sound.
    pub rows: u64,
    /// One message for each problem, naming its file or partition. It is empty if the table is
    /// sound.
    pub problems: Vec<String>,
}

/// Checks the current version. `lake` must have cached nothing, so that every byte comes from
/// storage.
pub async fn verify(lake: &Lake) -> Result<VerifyReport> {
    let state = lake.current();
    let checker = Checker::new(lake, state.config());
    let files: Vec<Arc<DataFile>> = state.files().cloned().collect();

    let mut report = VerifyReport {
        version: state.version(),
        files: files.len() as u64,
        rows: 0,
        problems: Vec::new(),
    };
    let is_one_group = state.config().internal.key_crosses_partitions;
    let partitions = files.chunk_by(|a, b| is_one_group || a.partition == b.partition);
    for wave in waves(partitions) {
        let checks = wave.into_iter().map(|partition| checker.check_partition(partition));
        for found in tasks::try_all_requests(checks.collect()).await? {
            report.rows += found.rows;
            report.problems.extend(found.problems);
        }
    }
    report.problems.extend(check_tombstones(lake, &state).await?.problems);
    Ok(report)
}

/// Groups partitions that are small enough to be checked at once.
fn waves<'a>(
    partitions: impl Iterator<Item = &'a [Arc<DataFile>]>,
) -> Vec<Vec<&'a [Arc<DataFile>]>> {
    let mut waves: Vec<Vec<_>> = Vec::new();
    let mut wave_bytes = 0u64;
    for partition in partitions {
        let bytes = partition.iter().map(|file| file.add.size).fold(0, u64::saturating_add);
        wave_bytes = wave_bytes.saturating_add(bytes);
        match waves.last_mut() {
            Some(wave) if wave_bytes <= MAX_WAVE_BYTES => wave.push(partition),
            _ => {
                waves.push(vec![partition]);
                wave_bytes = bytes;
            }
        }
    }
    waves
}

async fn check_tombstones(lake: &Lake, state: &State) -> Result<Findings> {
    let mut found = Findings::default();
    if let Some(layout) = RunLayout::of(state.config())?
        && let Some(manifest) = found.note(Manifest::load(lake, state).await)?
    {
        let checker = Checker::new(lake, &layout.config);
        for file in layout.files(manifest.runs())? {
            found.note(checker.check_file(&file).await)?;
        }
    }
    Ok(found)
}

/// One part of a [`VerifyReport`].
#[derive(Default)]
struct Findings {
    rows: u64,
    problems: Vec<String>,
}

impl Findings {
    /// Takes an error as one more problem.
    fn note<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => return Ok(Some(value)),
            // A failure of the object store says nothing about the file.
            Err(error @ Error::ObjectStore(_)) => return Err(error),
            Err(problem) => self.problems.push(problem.to_string()),
        }
        Ok(None)
    }
}

struct Checker<'a> {
    lake: &'a Lake,
    config: &'a Arc<TableConfig>,
    /// A permit for each byte of keys, shared by the partitions that are checked at once.
    key_memory: Semaphore,
}

/// A file that has passed its check.
#[derive(Default)]
struct SoundFile {
    live_rows: u64,
    /// What its keys take in memory, those of deleted rows included.
    key_bytes: u64,
}

impl<'a> Checker<'a> {
    fn new(lake: &'a Lake, config: &'a Arc<TableConfig>) -> Self {
        Self { lake, config, key_memory: Semaphore::new(MAX_KEY_BYTES as usize) }
    }

    async fn check_partition(&self, files: &[Arc<DataFile>]) -> Result<Findings> {
        let mut jobs = Vec::new();
        for file in files {
            jobs.push(self.check_file(file));
        }
        let outcomes = tasks::run_all(jobs).await;

        let mut sound_files = Vec::new();
        let mut key_bytes = 0;
        let mut found = Findings::default();
        for (file, outcome) in files.iter().zip(outcomes) {
            if let Some(sound) = found.note(outcome)? {
                sound_files.push(file.clone());
                found.rows += sound.live_rows;
                key_bytes += sound.key_bytes;
            }
        }

        if !self.config.internal.is_keyed() {
            return Ok(found);
        }
        let repeats = self.count_repeated_keys(&sound_files, key_bytes).await?;
        if repeats > 0 {
            let folder = self.config.internal.shard_partition(&files[0].partition);
            let place = if folder.is_empty() { "the table" } else { &folder };
            found.problems.push(format!(
                "{place} has {repeats} rows that repeat a key; writing such a key again leaves one"
            ));
        }
        Ok(found)
    }

    async fn check_file(&self, file: &Arc<DataFile>) -> Result<SoundFile> {
        let (checked, deleted, reader) = futures::join!(
            self.check_bytes(file),
            deletion_vector::load(self.lake, file.add.deletion_vector.as_ref()),
            self.open(file, &self.config.internal.full_schema),
        );
        // A wrong size or checksum explains any other failure.
        checked?;
        let deleted = deleted?;
        let reader = reader?;
        if deleted.max().is_some_and(|last| last >= reader.footer().rows()) {
            let reason = "its deletion vector names rows that it does not have";
            return Err(corrupt(&file.path, reason));
        }

        // A caller may send a key to any bucket, so only hash routing can be checked.
        let bucket = file.bucket.filter(|_| self.config.routing() == Routing::Hash);
        let config = self.config.clone();
        let path = file.path.clone();
        let mut batches = reader.read(reader.all_rows(), move |batch, _| {
            let keys = config.internal.keys_of(&batch)?;
            if let Some(bucket) = bucket
                && keys.iter().any(|key| bucket_of_key(key, config.buckets()) != bucket.get())
            {
                return Err(corrupt(&path, "it holds a key of another bucket"));
            }
            let key_bytes: usize = keys.iter().map(|key| KEY_OVERHEAD_BYTES + key.rest.len()).sum();
            Ok((batch.num_rows() as u64, key_bytes as u64))
        });

        let mut sound = SoundFile::default();
        while let Some((rows, key_bytes)) = batches.try_next().await? {
            sound.live_rows += rows;
            sound.key_bytes += key_bytes;
        }
        sound.live_rows -= deleted.len();
        Ok(sound)
    }

    async fn check_bytes(&self, file: &DataFile) -> Result<()> {
        let path = &file.path;
        let Some(stamp) = self.lake.storage().stamp(path).await? else {
            return Err(Error::MissingFile { path: path.to_string() });
        };

        let size = stamp.size();
        if size != file.add.size {
            let reason = format!("it has {size} bytes, but the log says {}", file.add.size);
            return Err(corrupt(path, reason));
        }
        checksum::check(self.lake, file).await
    }

    async fn open(&self, file: &Arc<DataFile>, schema: &SchemaRef) -> Result<Arc<FileReader>> {
        FileReader::open(self.lake, self.config, file, schema, &Counters::default()).await
    }

    async fn live_keys(&self, file: &Arc<DataFile>) -> Result<Stream<Keys>> {
        let deleted = deletion_vector::load(self.lake, file.add.deletion_vector.as_ref()).await?;
        let reader = self.open(file, &self.config.internal.key_schema).await?;
        let batches = reader.read_live(deleted);
        Ok(batches.map(|batch| Ok(Keys::encode(batch?.columns())?)).boxed())
    }

    /// How many of the files' live rows have the same key as an earlier one. The keys come from the
    /// data files and not from their sidecars, which are only a cache.
    async fn count_repeated_keys(&self, files: &[Arc<DataFile>], key_bytes: u64) -> Result<usize> {
        let passes = key_bytes.div_ceil(MAX_KEY_BYTES.into()) as u32;
        let pass_bytes = key_bytes.min(MAX_KEY_BYTES.into()) as u32;
        let _memory = self.key_memory.acquire_many(pass_bytes).await.map_err(aborted)?;

        let mut repeats = 0;
        for pass in 0..passes {
            // Keys are divided among the passes by their hash, so equal keys meet in the same one.
            let mut keys = Keys::default();
            for file in files {
                let mut batches = self.live_keys(file).await?;
                while let Some(batch) = batches.try_next().await? {
                    for key in batch.iter() {
                        if bucket_of_key(key, passes) == pass {
                            keys.push(key);
                        }
                    }
                }
            }
            repeats +=
                tasks::cpu(keys.bytes(), move || Ok(keys.len() - keys.distinct().len())).await?;
        }
        Ok(repeats)
    }
}

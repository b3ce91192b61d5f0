//! Checking a table's files against its log.

use std::sync::Arc;

use freshlake_store_api::internal::Keys;
use futures::{StreamExt, TryStreamExt};

use crate::base::counters::Counters;
use crate::base::error::corrupt;
use crate::base::tasks::{self, Stream};
use crate::base::{Error, Result, Version};
use crate::files::parquet::read::FileReader;
use crate::files::{checksum, deletion_vector};
use crate::table::data_file::DataFile;
use crate::table::routing::bucket_of_key;
use crate::table::{Lake, Routing, TableConfig};

/// A partition with more rows is checked for repeated keys in several passes, a share in each.
const KEYS_PER_PASS: u64 = 8 << 20;

/// What a check of a table's latest version found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The version checked.
    pub version: Version,
    /// Its data files.
    pub files: u64,
    /// The live rows of those that are sound.
    pub rows: u64,
    /// What is wrong, each naming its file or partition. Empty if the table is sound.
    pub problems: Vec<String>,
}

/// `lake` must have cached nothing, so that every byte comes from storage.
pub async fn verify(lake: &Lake) -> Result<VerifyReport> {
    let state = lake.current();
    let (checker, files) =
        (Checker { lake, config: state.config() }, state.files().cloned().collect::<Vec<_>>());
    let mut report = VerifyReport {
        version: state.version(),
        files: files.len() as u64,
        rows: 0,
        problems: Vec::new(),
    };
    for partition in files.chunk_by(|a, b| a.partition == b.partition) {
        let (mut sound, mut rows) = (Vec::new(), 0);
        for (file, checked) in partition
            .iter()
            .zip(tasks::run_all(partition.iter().map(|file| checker.file(file)).collect()).await)
        {
            match checked {
                Ok(live) => (_, rows) = (sound.push(file.clone()), rows + live),
                Err(error @ Error::ObjectStore(_)) => return Err(error),
                Err(problem) => report.problems.push(problem.to_string()),
            }
        }
        report.rows += rows;
        let repeats = if state.config().internal.is_keyed() {
            checker.repeated_keys(&sound, rows).await?
        } else {
            0
        };
        let place =
            if partition[0].partition.is_empty() { "the table" } else { &partition[0].partition };
        report.problems.extend((repeats > 0).then(|| {
            format!(
                "{place} has {repeats} rows that repeat a key; writing such a key again leaves one"
            )
        }));
    }
    Ok(report)
}

struct Checker<'a> {
    lake: &'a Lake,
    config: &'a Arc<TableConfig>,
}

impl Checker<'_> {
    /// Returns its live rows.
    async fn file(&self, file: &Arc<DataFile>) -> Result<u64> {
        self.bytes(file).await?;
        let deleted = deletion_vector::load(self.lake, file.add.deletion_vector.as_ref()).await?;
        let reader = FileReader::open(
            self.lake,
            self.config,
            file,
            &self.config.internal.full_schema,
            &Counters::default(),
        )
        .await?;
        if deleted.max().is_some_and(|last| last >= reader.footer().rows()) {
            return Err(corrupt(
                &file.path,
                "its deletion vector names rows that it does not have",
            ));
        }
        let (config, path, bucket) = (
            self.config.clone(),
            file.path.clone(),
            file.bucket.filter(|_| self.config.routing() == Routing::Hash),
        );
        let batches = reader.read(reader.all_rows(), move |batch, _| {
            match config.internal.keys_of(&batch)?.iter().all(|key| {
                bucket.is_none_or(|bucket| bucket_of_key(key, config.buckets()) == bucket.get())
            }) {
                true => Ok(batch.num_rows() as u64),
                false => Err(corrupt(&path, "it holds a key of another bucket")),
            }
        });
        batches
            .try_fold(0, |sum, rows| async move { Ok(sum + rows) })
            .await
            .map(|rows| rows - deleted.len())
    }

    async fn bytes(&self, file: &DataFile) -> Result<()> {
        let (storage, path) = (self.lake.storage(), &file.path);
        let size = storage
            .stamp(path)
            .await?
            .ok_or_else(|| Error::MissingFile { path: path.to_string() })?
            .size();
        if size != file.add.size {
            return Err(corrupt(
                path,
                format!("it has {size} bytes, but the log says {}", file.add.size),
            ));
        }
        checksum::check(self.lake, file).await
    }

    async fn live_keys(&self, file: &Arc<DataFile>) -> Result<Stream<Keys>> {
        let deleted = deletion_vector::load(self.lake, file.add.deletion_vector.as_ref()).await?;
        let reader = FileReader::open(
            self.lake,
            self.config,
            file,
            &self.config.internal.key_schema,
            &Counters::default(),
        )
        .await?;
        Ok(reader.read_live(deleted).map(|batch| Ok(Keys::encode(batch?.columns())?)).boxed())
    }

    /// From the data files, not from their sidecars.
    async fn repeated_keys(&self, files: &[Arc<DataFile>], rows: u64) -> Result<usize> {
        let (passes, mut repeats) = (rows.div_ceil(KEYS_PER_PASS) as u32, 0);
        for pass in 0..passes {
            let mut keys = Keys::default();
            for file in files {
                let mut parts = self.live_keys(file).await?;
                while let Some(part) = parts.try_next().await? {
                    part.iter()
                        .filter(|&key| bucket_of_key(key, passes) == pass)
                        .for_each(|key| keys.push(key));
                }
            }
            repeats +=
                tasks::cpu(keys.bytes(), move || Ok(keys.len() - keys.distinct().len())).await?;
        }
        Ok(repeats)
    }
}

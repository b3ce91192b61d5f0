//! Rewriting a table's files for a new definition, while other commits go on.
//!
//! Each file is rewritten by itself, to one *share* for each bucket that its rows go to. A share keeps
//! the order of its rows, and the positions that they had. So whatever has happened since, the latest
//! state alone says what to do about a file:
//!
//! | The file | Its shares |
//! |---|---|
//! | Has lost rows | Lose the same rows |
//! | Has left the table | Are removed. If a compaction took it, that has added a new file |
//! | Has got rows back, by a restore | Are written again |
//! | Is new | Are written now |

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use freshlake_core::internal::alteration::report_progress;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::{DataFile, KEYING_TAG};
use freshlake_core::internal::generation::{named_as_in, positions_in};
use freshlake_core::internal::kernels::batch_of;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Add;
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::routing::{bucket_of_key, by_bucket};
use freshlake_core::internal::state::State;
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{checksum, deletion_vector, tasks};
use freshlake_core::{AlterProgress, Alteration, Result, Routing, TableConfig, Version};
use freshlake_store_api::Bucket;
use freshlake_store_api::internal::batch_bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::AlterReport;
use crate::edits::Edits;
use crate::prepared::LayoutMark;

/// The key index sorts a file's keys in memory, so a keyed table should have no file with more rows.
const MAX_INDEXED_ROWS: u64 = 4 << 20;

const RECHECK_MS: i64 = 60_000;

pub struct Rewrite<'a> {
    /// It caches nothing, so that memory does not grow with the table.
    lake: Lake,
    alteration: &'a Alteration,
    /// The layout that the sources had. `None` before the first attempt.
    layout: Option<LayoutMark>,
    /// By the source's path.
    done: BTreeMap<Arc<str>, Rewritten>,
    progress: Mutex<AlterProgress>,
    bytes_written: u64,
    /// When all its files were last seen to be there.
    checked_at_ms: Option<i64>,
}

#[derive(Default)]
struct Rewritten {
    /// The positions that were left out.
    skipped: Arc<RoaringBitmap>,
    shares: Vec<Share>,
    written: Written,
}

struct Share {
    /// The positions in the source that its rows had.
    rows: RoaringBitmap,
    files: Vec<Add>,
}

/// What a change does to files.
struct Change {
    config: Arc<TableConfig>,
    /// Reads a source as the new columns.
    reading: Arc<TableConfig>,
    changes_columns: bool,
    changes_buckets: bool,
    gains_key: bool,
}

impl Change {
    fn new(before: &TableConfig, config: &Arc<TableConfig>) -> Result<Self> {
        let mut kept_columns = 0;
        for (field, position) in config.schema().fields().iter().zip(positions_in(config, before)) {
            let Some(old) = position.map(|position| before.schema().field(position)) else {
                continue;
            };
            // A struct's type differs only by added fields, which a file reads as null.
            let has_same_type = old.data_type() == field.data_type() || old.data_type().is_nested();
            kept_columns += usize::from(old.name() == field.name() && has_same_type);
        }
        Ok(Self {
            config: config.clone(),
            reading: named_as_in(config, before)?,
            changes_columns: kept_columns < before.schema().fields().len(),
            changes_buckets: before.internal.is_keyed() && config.buckets() != before.buckets(),
            gains_key: config.mode() != before.mode(),
        })
    }

    fn alters(&self, file: &DataFile) -> bool {
        // Without the tag, one of our files would pass for one that is routed by the new key.
        let seems_routed = file.is_ours() && !file.add.tags.contains_key(KEYING_TAG);
        let is_huge = file.rows().is_some_and(|rows| rows > MAX_INDEXED_ROWS);
        self.changes_columns
            || self.changes_buckets
            || (self.gains_key && (seems_routed || is_huge))
    }

    fn routes_rows(&self) -> bool {
        (self.changes_buckets || self.gains_key) && self.config.routing() == Routing::Hash
    }
}

impl<'a> Rewrite<'a> {
    pub fn new(lake: &Lake, alteration: &'a Alteration) -> Self {
        Self {
            lake: lake.uncached(),
            alteration,
            layout: None,
            done: BTreeMap::new(),
            progress: Mutex::default(),
            bytes_written: 0,
            checked_at_ms: None,
        }
    }

    pub fn report(&self, version: Version) -> AlterReport {
        let progress = *self.progress.lock();
        AlterReport {
            version,
            files_rewritten: progress.files_done,
            rows_rewritten: progress.rows_done,
            bytes_written: self.bytes_written,
        }
    }

    pub async fn discard(&mut self) {
        for rewritten in std::mem::take(&mut self.done).into_values() {
            rewritten.written.discard(&self.lake).await;
        }
    }

    /// Rewrites what is still to do of `base`, and returns the edits that give it this definition.
    pub async fn catch_up(&mut self, base: &State, config: &Arc<TableConfig>) -> Result<Edits> {
        let earlier_layout = self.layout.replace(LayoutMark::of(base.config()));
        if !earlier_layout.is_some_and(|layout| layout.fits(base.config())) {
            self.discard().await;
        }

        let change = Change::new(base.config(), config)?;
        let sources: Vec<Arc<DataFile>> =
            base.files().filter(|file| change.alters(file)).cloned().collect();
        self.forget_stale(base).await?;
        self.rewrite_new(&sources, &change).await?;

        let mut edits = Edits::default();
        for source in &sources {
            self.add_edits(source, config, &mut edits).await?;
        }
        // The check widens the window for a lost race, so it is made only when enough time has gone by
        // for a vacuum to have taken a file.
        let now_ms = self.lake.env().now_ms();
        if self.checked_at_ms.is_none_or(|then| now_ms - then >= RECHECK_MS) {
            self.checked_at_ms = Some(now_ms);
            edits.check_added(&self.lake).await?;
        }
        Ok(edits)
    }

    async fn forget_stale(&mut self, base: &State) -> Result<()> {
        let paths: Vec<Arc<str>> = self.done.keys().cloned().collect();
        for path in paths {
            let is_stale = match base.file(&path) {
                Some(file) => !self.done[&path].skipped.is_subset(&*self.deleted_rows(file).await?),
                None => true,
            };
            if is_stale && let Some(stale) = self.done.remove(&path) {
                stale.written.discard(&self.lake).await;
            }
        }
        Ok(())
    }

    async fn deleted_rows(&self, file: &DataFile) -> Result<Arc<RoaringBitmap>> {
        deletion_vector::load(&self.lake, file.add.deletion_vector.as_ref()).await
    }

    async fn rewrite_new(&mut self, sources: &[Arc<DataFile>], change: &Change) -> Result<()> {
        let new: Vec<_> =
            sources.iter().filter(|file| !self.done.contains_key(&file.path)).collect();
        self.progress.lock().files_total += new.len() as u64;
        // Each is entered first, so that its files are found if any of them fails.
        for file in &new {
            self.done.insert(file.path.clone(), Rewritten::default());
        }

        let mut jobs = Vec::with_capacity(new.len());
        for file in &new {
            jobs.push(self.rewrite(file, change, self.done[&file.path].written.clone()));
        }
        for (file, rewritten) in new.iter().zip(tasks::try_all(jobs).await?) {
            let files = rewritten.shares.iter().flat_map(|share| &share.files);
            self.bytes_written += files.map(|add| add.size).sum::<u64>();
            self.done.insert(file.path.clone(), rewritten);
        }
        Ok(())
    }

    async fn rewrite(
        &self,
        file: &Arc<DataFile>,
        change: &Change,
        written: Written,
    ) -> Result<Rewritten> {
        let lake = &self.lake;
        // Damaged values must not be copied into a new file, whose checksum would vouch for them.
        checksum::check(lake, file).await?;
        let skipped = self.deleted_rows(file).await?;
        let columns = &change.reading.internal.full_schema;
        let reader =
            FileReader::open(lake, &change.reading, file, columns, &Counters::default()).await?;
        let mut live = RoaringBitmap::new();
        live.insert_range(0..reader.footer().rows());
        live -= &*skipped;

        let mut unread = live.iter();
        let mut open: BTreeMap<Option<Bucket>, (RollingWriter, RoaringBitmap)> = BTreeMap::new();
        let mut batches = reader.read_live(skipped.clone());
        while let Some(batch) = batches.try_next().await? {
            let schema = change.config.internal.full_schema.clone();
            let batch = batch_of(schema, batch.columns().to_vec(), batch.num_rows())?;
            let positions: Vec<u32> = unread.by_ref().take(batch.num_rows()).collect();

            for Part { bucket, rows, positions } in split(batch, positions, file, change).await? {
                let (writer, taken) = open.entry(bucket).or_insert_with(|| {
                    let destination = Destination { bucket, ..Destination::like(file) };
                    (
                        RollingWriter::new(lake, &change.config, destination, &written),
                        RoaringBitmap::new(),
                    )
                });
                taken.extend(positions);
                writer.write(rows).await?;
            }
        }

        let mut shares = Vec::with_capacity(open.len());
        for (writer, mut rows) in open.into_values() {
            rows.optimize();
            shares.push(Share { rows, files: writer.finish().await? });
        }
        self.note_done(live.len());
        Ok(Rewritten { skipped, shares, written })
    }

    fn note_done(&self, rows: u64) {
        let mut progress = self.progress.lock();
        progress.files_done += 1;
        progress.rows_done += rows;
        report_progress(self.alteration, *progress);
    }

    /// Swaps a file for its shares, less the rows that it has lost since they were written.
    async fn add_edits(
        &self,
        source: &Arc<DataFile>,
        config: &TableConfig,
        edits: &mut Edits,
    ) -> Result<()> {
        let rewritten = &self.done[&source.path];
        let lost = &*self.deleted_rows(source).await? - &*rewritten.skipped;
        edits.drop_file(source);
        for share in &rewritten.shares {
            let lost_here = &lost & &share.rows;
            let mut ranks =
                lost_here.iter().map(|position| share.rows.rank(position) - 1).peekable();
            let mut first_rank = 0;
            for add in &share.files {
                let file = Arc::new(DataFile::new(add.clone(), config)?);
                let end = first_rank + file.rows().unwrap_or(0);
                let in_file = std::iter::from_fn(|| ranks.next_if(|&rank| rank < end));
                let deleted: RoaringBitmap =
                    in_file.map(|rank| (rank - first_rank) as u32).collect();
                edits.add(file.clone());
                edits.delete(&file, &deleted);
                first_rank = end;
            }
        }
        Ok(())
    }
}

/// The rows of a batch that go to one bucket, and their positions in the source.
struct Part {
    bucket: Option<Bucket>,
    rows: RecordBatch,
    positions: Vec<u32>,
}

async fn split(
    rows: RecordBatch,
    positions: Vec<u32>,
    source: &DataFile,
    change: &Change,
) -> Result<Vec<Part>> {
    if !change.routes_rows() {
        let bucket = source.bucket.filter(|_| !change.gains_key);
        return Ok(vec![Part { bucket, rows, positions }]);
    }

    let config = change.config.clone();
    tasks::cpu(batch_bytes(&rows), move || {
        let keys = config.internal.keys_of(&rows)?;
        let bucket_of = |row| bucket_of_key(keys.get(row), config.buckets());
        let mut parts = Vec::new();
        for (bucket, members) in
            by_bucket((0..keys.len() as u32).collect(), config.buckets(), bucket_of)
        {
            parts.push(Part {
                bucket: Some(bucket),
                positions: members.iter().map(|&row| positions[row as usize]).collect(),
                rows: take_record_batch(&rows, &UInt32Array::from(members))?,
            });
        }
        Ok(parts)
    })
    .await
}

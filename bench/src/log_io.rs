//! Compares the log store with plain file I/O on the same bytes.
//!
//! The two are timed in turns, so that a change in the disk's speed affects both alike.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use freshlake::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake::store::LogStoreFactory;
use freshlake::store::api::{
    Bucket, KIND_COLUMN, OFFSET_COLUMN, Offset, RealtimeStore, RowOrder, ShardId, ShardSpec,
    StoreFactory, StoredBatch, TableId,
};
use freshlake::store::log::{FileRun, LogReader, ShardLog};

use crate::measure::{Figures, median, timed};
use crate::workload;

const WRITES: i64 = 300;
const READ_PASSES: usize = 15;
/// The most bytes that one read asks for.
const READ_BYTES: u64 = 1 << 20;

/// The median seconds for the same work, through the log store and on a plain file.
struct Comparison {
    log_s: f64,
    plain_s: f64,
}

impl Comparison {
    /// The log store's speed, as a share of the plain file's.
    fn share_of_plain(&self) -> f64 {
        self.plain_s / self.log_s
    }
}

/// Appends batches of up to `max_rows` rows to a new log, and then reads it back.
pub async fn run(folder: &Path, data: &Path, max_rows: usize) -> Result<Figures> {
    let base = workload::base(data)?.remove(0);
    let rows = base.slice(0, base.num_rows().min(max_rows));

    let shard = ShardId::new("", Bucket::new(0));
    let spec =
        ShardSpec::new(TableId::new("bench"), shard.clone(), RowOrder::ByOffset, Offset::ZERO);
    let factory = LogStoreFactory::open(folder.join("log")).await?;
    let store = factory.open_shard(spec).await?;

    let writer_log = factory.shard(&shard)?;
    let plain = File::create(folder.join("plain"))?;
    let appends = compare_appends(&*store, &writer_log, plain, &rows).await?;

    let reader_log = LogReader::open(folder.join("log"))?.shard(&shard)?;
    let runs = file_runs(&reader_log)?;
    let reads = compare_reads(&reader_log, &runs)?;
    let bytes: usize = runs.iter().map(|run| run.range().count()).sum();

    Ok(vec![
        ("append ms", 1000.0 * appends.log_s),
        ("append share of plain", appends.share_of_plain()),
        ("read_raw MB/s", bytes as f64 / 1e6 / reads.log_s),
        ("read_raw share of plain", reads.share_of_plain()),
    ])
}

/// Times each write to the store, and then a synced write of the bytes that it logged.
async fn compare_appends(
    store: &dyn RealtimeStore,
    log: &ShardLog,
    mut plain: File,
    rows: &RecordBatch,
) -> Result<Comparison> {
    let mut log_times = Vec::new();
    let mut plain_times = Vec::new();
    for write in 0..WRITES {
        let batch = stored_batch(rows, write * rows.num_rows() as i64)?;
        let first_offset = batch.envelope().begin();
        log_times.push(timed(store.write(batch)).await?.seconds);

        let bytes = log
            .read_raw(first_offset, Offset::MAX, u64::MAX)?
            .context("the write is not in the log")?
            .chunks()
            .concat();

        let start = Instant::now();
        plain.write_all(&bytes)?;
        plain.sync_data()?;
        plain_times.push(start.elapsed().as_secs_f64());
    }
    Ok(Comparison { log_s: median(&log_times), plain_s: median(&plain_times) })
}

/// The whole log, as the ranges of its files that successive reads cover.
fn file_runs(log: &ShardLog) -> Result<Vec<FileRun>> {
    let mut runs = Vec::new();
    let mut from = Offset::ZERO;
    while let Some(run) = log.read_file_range(from, Offset::MAX, READ_BYTES)? {
        from = run.envelope().end();
        runs.push(run);
    }
    Ok(runs)
}

/// Times passes over the whole log, with `read_raw` and with plain reads of the same ranges.
fn compare_reads(log: &ShardLog, runs: &[FileRun]) -> Result<Comparison> {
    let mut log_times = Vec::new();
    let mut plain_times = Vec::new();
    for _ in 0..READ_PASSES {
        let log_s = time_pass(runs, |run| {
            Ok(log.read_raw(run.envelope().begin(), Offset::MAX, READ_BYTES)?)
        })?;
        log_times.push(log_s);
        plain_times.push(time_pass(runs, read_plain)?);
    }
    Ok(Comparison { log_s: median(&log_times), plain_s: median(&plain_times) })
}

/// The seconds that it takes to read every run once.
fn time_pass<T>(runs: &[FileRun], read: impl Fn(&FileRun) -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    for run in runs {
        let bytes = read(run)?;
        drop(std::hint::black_box(bytes));
    }
    Ok(start.elapsed().as_secs_f64())
}

fn read_plain(run: &FileRun) -> Result<Vec<u8>> {
    let mut file: &File = run.file();
    let mut bytes = vec![0; run.range().count()];
    file.seek(SeekFrom::Start(run.range().start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// The rows as a store gets them from a writer: inserts, with consecutive offsets.
fn stored_batch(rows: &RecordBatch, first_offset: i64) -> Result<StoredBatch> {
    let kinds: ArrayRef = Arc::new(Int8Array::from(vec![0; rows.num_rows()]));
    let offsets: ArrayRef =
        Arc::new(Int64Array::from_iter_values((first_offset..).take(rows.num_rows())));

    let mut columns = vec![(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets)];
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        columns.push((field.name().as_str(), column.clone()));
    }

    let batch = RecordBatch::try_from_iter(columns)?;
    Ok(StoredBatch::try_new(batch)?)
}

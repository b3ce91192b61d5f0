//! The log store against the bare system calls on the same bytes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use freshlake::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake::store::LogStoreFactory;
use freshlake::store::api::{
    Bucket, KIND_COLUMN, OFFSET_COLUMN, Offset, RowOrder, ShardId, ShardSpec, StoreFactory,
    StoredBatch, TableId,
};
use freshlake::store::log::{FileRun, LogReader};

use crate::extras::Figures;
use crate::measure::{quantile, timed};

const WRITES: i64 = 300;
const READ_BYTES: u64 = 1 << 20;

/// Writes of up to `most_rows` rows, each followed by the same bytes to a plain file.
pub async fn run(folder: &Path, data: &Path, most_rows: usize) -> Result<Figures> {
    let base = crate::workload::base(data)?.remove(0);
    let (rows, shard) =
        (base.slice(0, base.num_rows().min(most_rows)), ShardId::new("", Bucket::new(0)));
    let factory = LogStoreFactory::open(folder.join("log")).await?;
    let store = factory
        .open_shard(ShardSpec::new(
            TableId::new("bench"),
            shard.clone(),
            RowOrder::ByOffset,
            Offset::ZERO,
        ))
        .await?;
    let (log, mut plain, mut ours, mut bare) =
        (factory.shard(&shard)?, File::create(folder.join("plain"))?, Vec::new(), Vec::new());
    for write in 0..WRITES {
        let batch = stored(&rows, write * rows.num_rows() as i64)?;
        let first = batch.envelope().begin();
        ours.push(timed(store.write(batch)).await?.0);
        let bytes = log
            .read_raw(first, Offset::MAX, u64::MAX)?
            .context("the write is not in the log")?
            .chunks()
            .concat();
        bare.push(
            timed(async { plain.write_all(&bytes).and_then(|()| plain.sync_data()) }).await?.0,
        );
    }
    let append = (quantile(&ours, 0.5), quantile(&bare, 0.5));

    let (log, mut runs) =
        (LogReader::open(folder.join("log"))?.shard(&shard)?, Vec::<FileRun>::new());
    while let Some(run) = log.read_file_range(
        runs.last().map_or(Offset::ZERO, |run| run.envelope().end()),
        Offset::MAX,
        READ_BYTES,
    )? {
        runs.push(run);
    }
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..15 {
        ours.push(seconds(&runs, |run| {
            Ok(log.read_raw(run.envelope().begin(), Offset::MAX, READ_BYTES)?)
        })?);
        bare.push(seconds(&runs, |run| {
            let (mut file, mut bytes) = (&**run.file(), vec![0; run.range().count()]);
            Ok(file
                .seek(SeekFrom::Start(run.range().start))
                .and_then(|_| file.read_exact(&mut bytes))
                .map(|()| bytes)?)
        })?);
    }
    let (bytes, read) = (
        runs.iter().map(|run| run.range().count()).sum::<usize>() as f64,
        (quantile(&ours, 0.5), quantile(&bare, 0.5)),
    );
    Ok(vec![
        ("append ms", 1000.0 * append.0),
        ("append share of plain", append.1 / append.0),
        ("read_raw MB/s", bytes / 1e6 / read.0),
        ("read_raw share of plain", read.1 / read.0),
    ])
}

fn seconds<T>(runs: &[FileRun], read: impl Fn(&FileRun) -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    runs.iter().try_for_each(|run| read(run).map(|bytes| drop(std::hint::black_box(bytes))))?;
    Ok(start.elapsed().as_secs_f64())
}

fn stored(rows: &RecordBatch, first_offset: i64) -> Result<StoredBatch> {
    let system: [(&str, ArrayRef); 2] = [
        (KIND_COLUMN, Arc::new(Int8Array::from(vec![0; rows.num_rows()]))),
        (
            OFFSET_COLUMN,
            Arc::new(Int64Array::from_iter_values((first_offset..).take(rows.num_rows()))),
        ),
    ];
    let columns = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .zip(rows.columns().iter().cloned());
    Ok(StoredBatch::try_new(RecordBatch::try_from_iter(system.into_iter().chain(columns))?)?)
}

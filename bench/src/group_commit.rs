//! Whether concurrent writes share a log store's fsync, and whether views wait for one.
//!
//! One task and then sixteen write 100 rows at a time, as fast as they are acknowledged, through a
//! writer with the default settings. In both runs another task takes a view about every millisecond.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use freshlake::arrow::array::RecordBatch;
use freshlake::store::LogStoreFactory;
use freshlake::store::log::LogOptions;
use freshlake::{Mode, Table, Writer, WriterOptions};

use crate::measure::{Figures, quantile};
use crate::workload::{self, small_write};

const TASKS: usize = 16;
/// It is longer than the default commit interval, so that each run has a commit in it.
const RUN_TIME: Duration = Duration::from_secs(6);
/// This many batches are made beforehand, and written over and over.
const BATCHES: usize = 2000;

struct Run {
    rows_per_s: f64,
    view_seconds: Vec<f64>,
}

pub async fn run(folder: &Path, base: &[RecordBatch], mode: Mode) -> Result<Figures> {
    let mut batches = Vec::new();
    for number in 0..BATCHES {
        batches.push(small_write(base, number)?);
    }

    let one = run_tasks(&folder.join(format!("{mode}-one")), &batches, mode, 1).await?;
    let many = run_tasks(&folder.join(format!("{mode}-many")), &batches, mode, TASKS).await?;
    Ok(vec![
        ("rows/s, 1 task", one.rows_per_s),
        ("rows/s, 16 tasks", many.rows_per_s),
        ("ratio", many.rows_per_s / one.rows_per_s),
        ("view 99th percentile ms", 1000.0 * quantile(&many.view_seconds, 0.99)),
    ])
}

async fn run_tasks(
    folder: &Path,
    batches: &[RecordBatch],
    mode: Mode,
    tasks: usize,
) -> Result<Run> {
    let definition = workload::definition(&batches[0], mode);
    let table = Table::create(folder.join("table"), definition).await?;
    let log =
        LogStoreFactory::open_with(folder.join("tail"), LogOptions::new().fsync(true)).await?;
    let writer = Arc::new(table.writer(WriterOptions::new().store(log)).await?);

    let start = Instant::now();
    let end = start + RUN_TIME;
    let viewing = tokio::spawn(time_views(writer.clone(), end));
    let mut writing = Vec::new();
    for share in batches.chunks(batches.len().div_ceil(tasks)) {
        writing.push(tokio::spawn(write_until(writer.clone(), share.to_vec(), end)));
    }

    let mut rows = 0_u64;
    for task in writing {
        rows += task.await??;
    }
    let rows_per_s = rows as f64 / start.elapsed().as_secs_f64();
    let view_seconds = viewing.await??;

    writer.close().await?;
    ensure!(writer.metrics().rows_written == rows, "the writer took the wrong number of rows");
    Ok(Run { rows_per_s, view_seconds })
}

/// Returns how many rows it wrote.
async fn write_until(writer: Arc<Writer>, batches: Vec<RecordBatch>, end: Instant) -> Result<u64> {
    let mut rows = 0_u64;
    let mut writes = 0;
    while Instant::now() < end {
        let batch = batches[writes % batches.len()].clone();
        rows += writer.write(batch).await?.rows;
        writes += 1;
    }
    Ok(rows)
}

/// Returns the seconds that each view took to get.
async fn time_views(writer: Arc<Writer>, end: Instant) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    while Instant::now() < end {
        let start = Instant::now();
        let view = writer.view().await?;
        times.push(start.elapsed().as_secs_f64());

        drop(view);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(times)
}

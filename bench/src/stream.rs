//! The workload that the peers also run, step for step.
//!
//! 1. Load the base rows into a new table.
//! 2. Commit each file of changes.
//! 3. Scan the table, scan it with a filter, and look up single keys.
//! 4. Read the changes of the last file back from the change feed.
//! 5. Write small batches, and read a row of each straight back.
//!
//! The answers of steps 3 and 5 are checked, so that a fast but wrong run is reported as wrong.

use std::path::Path;

use anyhow::{Result, bail};
use freshlake::arrow::array::{AsArray, RecordBatch};
use freshlake::arrow::datatypes::Float64Type;
use freshlake::store::LogStoreFactory;
use freshlake::store::log::LogOptions;
use freshlake::{Expr, FeedOptions, Mode, Table, Writer, WriterOptions};
use serde_json::{Value, json};

use crate::digest::Digest;
use crate::measure::{best_of_three, bytes_on_disk, median_ms, peak_rss_mib, timed};
use crate::workload::{self, SMALL_WRITE_ROWS, longs, lookup, row_count};

/// [`passes_filter`] is the same condition, evaluated without Freshlake.
const FILTER: &str = "status = 'paid' AND amount > 900.0";
const SMALL_WRITES: usize = 20;

/// The rows that each kind of query returns.
#[derive(PartialEq, Eq)]
struct Answers {
    scan: Digest,
    filtered_scan: Digest,
    lookups: Digest,
}

/// The result of reading the change feed to its end.
struct FeedRead {
    first_page_s: f64,
    changes: usize,
}

/// The result of reading rows straight after writing them.
struct Visibility {
    /// The median time for one write and its read.
    median_ms: f64,
    /// Whether every read returned the row that had just been written.
    is_fresh: bool,
}

pub async fn run(mode: Mode, data: &Path, store: &str) -> Result<Value> {
    let folder = tempfile::tempdir_in(data)?;
    let table_path = folder.path().join("table");
    let base = workload::base(data)?;
    let changes = workload::changes(data)?;
    let lookup_ids = workload::choose_lookup_ids(&base);

    let load = timed(async {
        let table = Table::create(&table_path, workload::definition(&base[0], mode)).await?;
        let options = writer_options(store, folder.path()).await?;
        let writer = table.writer(options.compaction(None)).await?;
        workload::write_and_commit(&writer, &base).await?;
        anyhow::Ok(writer)
    })
    .await?;
    let writer = load.value;

    // A file of changes can take several commits, so its first version is noted beforehand.
    let mut upsert_s = 0.0;
    let mut last_upsert_start = 0;
    for batches in &changes {
        last_upsert_start = writer.table().snapshot().await?.version().get() + 1;
        upsert_s += timed(workload::write_and_commit(&writer, batches)).await?.seconds;
    }
    let table_bytes = bytes_on_disk(&table_path)?;

    let filter = Expr::parse(FILTER)?;
    let scan = async || writer.view().await?.scan().collect().await;
    let filtered = async || writer.view().await?.scan().filter(filter.clone()).collect().await;
    let scan_s = best_of_three(&scan).await?;
    let filter_s = best_of_three(&filtered).await?;

    let mut lookup_times = Vec::new();
    let mut found_rows = Vec::new();
    for &id in &lookup_ids {
        let found = timed(lookup(&writer, id)).await?;
        lookup_times.push(found.seconds);
        found_rows.push(found.value);
    }

    let feed = timed(read_feed(writer.table(), last_upsert_start)).await?;

    // The answers are taken now, because the small writes change the table.
    let answers = Answers {
        scan: Digest::of(&scan().await?),
        filtered_scan: Digest::of(&filtered().await?),
        lookups: Digest::of(&found_rows),
    };
    let visibility = write_then_read(&writer, &base).await?;

    // The peak is read before the expected rows are loaded, so that they do not count towards it.
    let peak_mib = peak_rss_mib();
    let expected = expected_answers(data, &lookup_ids)?;

    Ok(json!({
        "peer": format!("freshlake-{mode}"),
        "load_rows_per_s": row_count(&base) as f64 / load.seconds,
        "upsert_rows_per_s": row_count(&changes.concat()) as f64 / upsert_s,
        "bytes_on_disk": table_bytes,
        "scan_s": scan_s,
        "filter_s": filter_s,
        "lookup_ms": median_ms(&lookup_times),
        "changes_s": feed.seconds,
        "changes_first_page_s": feed.value.first_page_s,
        "changes_rows": feed.value.changes,
        "visible_ms": visibility.median_ms,
        "peak_rss_mb": peak_mib,
        "correct": visibility.is_fresh && answers == expected,
    }))
}

/// Options for a writer that keeps its tail in the named store.
async fn writer_options(store: &str, folder: &Path) -> Result<WriterOptions> {
    let options = WriterOptions::new();
    let tail_folder = folder.join("tail");
    match store {
        "memory" => Ok(options),
        "log" | "log-nosync" => {
            let log_options = LogOptions::new().fsync(store == "log");
            let factory = LogStoreFactory::open_with(tail_folder, log_options).await?;
            Ok(options.store(factory))
        }
        #[cfg(feature = "rocks")]
        "rocks" => {
            let factory = freshlake::store::RocksStoreFactory::open(tail_folder).await?;
            Ok(options.store(factory))
        }
        _ => bail!("this build has no store `{store}`"),
    }
}

/// Reads all the changes from `version` on.
async fn read_feed(table: &Table, version: u64) -> Result<FeedRead> {
    let opened = timed(async {
        let mut feed = table.changes(FeedOptions::new().start_at(version)).await?;
        let first_page = feed.next_page().await?;
        anyhow::Ok((feed, first_page))
    })
    .await?;
    let (mut feed, mut next_page) = opened.value;

    let mut batches = Vec::new();
    while let Some(page) = next_page {
        batches.push(page.changes);
        next_page = feed.next_page().await?;
    }
    Ok(FeedRead { first_page_s: opened.seconds, changes: row_count(&batches) })
}

/// Writes small batches, and looks up the first row of each without committing.
async fn write_then_read(writer: &Writer, base: &[RecordBatch]) -> Result<Visibility> {
    let mut times = Vec::new();
    let mut is_fresh = true;
    for round in 0..SMALL_WRITES {
        // The new value in the `offset` column tells the written row from the one that it replaces.
        let first_offset = writer.next_offset().get();
        let old_rows = base[0].slice(round * SMALL_WRITE_ROWS, SMALL_WRITE_ROWS);
        let rows = workload::with_longs(&old_rows, "offset", first_offset..)?;

        let found = timed(async {
            writer.write(workload::write_batch(&rows)).await?;
            lookup(writer, longs(&rows, "id")[0]).await
        })
        .await?;
        times.push(found.seconds);
        is_fresh &= longs(&found.value, "offset") == [first_offset];
    }
    Ok(Visibility { median_ms: median_ms(&times), is_fresh })
}

/// The right answers, worked out from the final rows that the workload's generator wrote.
fn expected_answers(data: &Path, lookup_ids: &[i64]) -> Result<Answers> {
    let final_rows = workload::read(&data.join("final.parquet"))?;
    let found_rows = workload::rows_with_ids(&final_rows, lookup_ids);

    Ok(Answers {
        scan: Digest::of(&final_rows),
        filtered_scan: Digest::of_matching(&final_rows, passes_filter),
        lookups: Digest::of(&found_rows),
    })
}

fn passes_filter(batch: &RecordBatch, row: usize) -> bool {
    let status = batch["status"].as_string::<i32>().value(row);
    let amount = batch["amount"].as_primitive::<Float64Type>().value(row);
    status == "paid" && amount > 900.0
}

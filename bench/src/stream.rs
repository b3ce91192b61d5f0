//! The workload that the peers run, step for step.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use freshlake::arrow::array::{AsArray, RecordBatch};
use freshlake::arrow::datatypes::Float64Type;
use freshlake::store::LogStoreFactory;
use freshlake::store::log::LogOptions;
use freshlake::{Expr, FeedOptions, Mode, Table, Writer, WriterOptions};
use serde_json::{Value, json};

use crate::measure::{best_of_three, bytes_on_disk, median_ms, peak_rss_mb, timed};
use crate::workload::{self, count, key, longs};

const FILTER: &str = "status = 'paid' AND amount > 900.0";

pub async fn options(store: &str, folder: &Path) -> Result<WriterOptions> {
    let (options, folder) = (WriterOptions::new(), folder.join("tail"));
    Ok(match store {
        "memory" => options,
        "log" | "log-nosync" => options.store(
            LogStoreFactory::open_with(folder, LogOptions::new().fsync(store == "log")).await?,
        ),
        #[cfg(feature = "rocks")]
        "rocks" => options.store(freshlake::store::RocksStoreFactory::open(folder).await?),
        _ => bail!("this build has no store `{store}`"),
    })
}

pub async fn run(mode: Mode, data: &Path, store: &str) -> Result<Value> {
    let (folder, base, changes) =
        (tempfile::tempdir_in(data)?, workload::base(data)?, workload::changes(data)?);
    let (path, mut rng) = (folder.path().join("table"), fastrand::Rng::with_seed(7));
    let ids: Vec<i64> = (0..50)
        .map(|_| longs(&base[rng.usize(..base.len())], "id"))
        .collect::<Vec<_>>()
        .iter()
        .map(|ids| ids[rng.usize(..ids.len())])
        .collect();

    let (load_s, writer) = timed(async {
        let writer = Table::create(&path, workload::definition(&base[0], mode))
            .await?
            .writer(options(store, folder.path()).await?.compaction(None))
            .await?;
        workload::commit(&writer, &base).await.map(|()| writer)
    })
    .await?;
    let (mut upsert_s, mut last_first_version) = (0.0, 0);
    for batches in &changes {
        last_first_version = writer.table().snapshot().await?.version().get() + 1;
        upsert_s += timed(workload::commit(&writer, batches)).await?.0;
    }
    let (bytes, filter) = (bytes_on_disk(&path)?, Expr::parse(FILTER)?);
    let scan = async || writer.view().await?.scan().collect().await;
    let filtered = async || writer.view().await?.scan().filter(filter.clone()).collect().await;
    let (scan_s, filter_s) = (best_of_three(&scan).await?, best_of_three(&filtered).await?);
    let (mut lookups, mut found) = (Vec::new(), Vec::new());
    for &id in &ids {
        let (seconds, rows) = timed(lookup(&writer, id)).await?;
        lookups.push(seconds);
        found.push(rows);
    }
    let (changes_s, (first_page_s, changes_rows)) =
        timed(last_changes(writer.table(), last_first_version)).await?;
    let seen = [
        digest(&scan().await?, |_, _| true),
        digest(&filtered().await?, |_, _| true),
        digest(&found, |_, _| true),
    ];
    let (visible_ms, is_fresh) = write_then_read(&writer, &base).await?;
    let peak_rss_mb = peak_rss_mb();

    let expected = workload::read(&data.join("final.parquet"))?;
    let is_match = |batch: &RecordBatch, row| {
        batch["status"].as_string::<i32>().value(row) == "paid"
            && batch["amount"].as_primitive::<Float64Type>().value(row) > 900.0
    };
    let places: HashMap<i64, RecordBatch> = expected
        .iter()
        .flat_map(|batch| {
            longs(batch, "id")
                .iter()
                .enumerate()
                .filter(|(_, id)| ids.contains(id))
                .map(|(row, id)| (*id, batch.slice(row, 1)))
        })
        .collect();
    let wanted: Vec<_> = ids.iter().filter_map(|id| places.get(id).cloned()).collect();
    Ok(json!({
        "peer": format!("freshlake-{mode}"),
        "load_rows_per_s": count(&base) as f64 / load_s,
        "upsert_rows_per_s": count(&changes.concat()) as f64 / upsert_s,
        "bytes_on_disk": bytes,
        "scan_s": scan_s,
        "filter_s": filter_s,
        "lookup_ms": median_ms(&lookups),
        "changes_s": changes_s,
        "changes_first_page_s": first_page_s,
        "changes_rows": changes_rows,
        "visible_ms": visible_ms,
        "peak_rss_mb": peak_rss_mb,
        "correct": is_fresh && seen == [digest(&expected, |_, _| true), digest(&expected, is_match), digest(&wanted, |_, _| true)],
    }))
}

pub async fn lookup(writer: &Writer, id: i64) -> Result<RecordBatch> {
    Ok(writer.view().await?.get(&key(id)?).await?)
}

/// The time to the first page, and the number of changes.
async fn last_changes(table: &Table, version: u64) -> Result<(f64, usize)> {
    let (first_page_s, (mut feed, mut page)) = timed(async {
        let mut feed = table.changes(FeedOptions::new().start_at(version)).await?;
        feed.next_page().await.map(|page| (feed, page))
    })
    .await?;
    let mut changes = Vec::new();
    while let Some(some) = page {
        changes.push(some.changes);
        page = feed.next_page().await?;
    }
    Ok((first_page_s, count(&changes)))
}

/// The median time to write 100 rows and read one back, and whether each read was fresh.
async fn write_then_read(writer: &Writer, base: &[RecordBatch]) -> Result<(f64, bool)> {
    let (mut times, mut is_fresh) = (Vec::new(), true);
    for round in 0..20 {
        let first = writer.next_offset().get();
        let rows = workload::with(&base[0].slice(100 * round, 100), "offset", first..)?;
        let (seconds, row) = timed(async {
            writer.write(workload::write_batch(&rows)).await?;
            lookup(writer, longs(&rows, "id")[0]).await
        })
        .await?;
        times.push(seconds);
        is_fresh &= longs(&row, "offset") == [first];
    }
    Ok((median_ms(&times), is_fresh))
}

/// The number of chosen rows, and a sum of hashes that ties each one's values together.
fn digest(
    batches: &[RecordBatch],
    is_chosen: impl Fn(&RecordBatch, usize) -> bool,
) -> (usize, u64) {
    let (mut rows, mut sum) = (0, 0u64);
    for batch in batches {
        let (ids, offsets, amounts) = (
            longs(batch, "id"),
            longs(batch, "offset"),
            batch["amount"].as_primitive::<Float64Type>(),
        );
        let (customers, times) = (
            batch["customer"].as_primitive::<freshlake::arrow::datatypes::Int32Type>(),
            batch["updated"]
                .as_primitive::<freshlake::arrow::datatypes::TimestampMicrosecondType>(),
        );
        let (statuses, notes) =
            (batch["status"].as_string::<i32>(), batch["note"].as_string::<i32>());
        for row in (0..batch.num_rows()).filter(|&row| is_chosen(batch, row)) {
            let values = (
                ids[row],
                offsets[row],
                amounts.value(row).to_bits(),
                customers.value(row),
                times.value(row),
                statuses.value(row),
                notes.value(row),
            );
            (rows, sum) = (
                rows + 1,
                sum.wrapping_add(std::hash::BuildHasher::hash_one(
                    &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(),
                    values,
                )),
            );
        }
    }
    (rows, sum)
}

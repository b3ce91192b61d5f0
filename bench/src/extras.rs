//! Measurements that have no peer.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use freshlake::arrow::array::RecordBatch;
use freshlake::store::MemoryStoreFactory;
use freshlake::{CompactOptions, Location, Mode, Table, TableDefinition, WriterOptions, col};
use serde_json::{Map, Value};

use crate::measure::{best_of_three, median_ms, peak_rss_mb, quantile, timed};
use crate::stream::lookup;
use crate::workload::{self, count, loaded, longs, small_write, with};

const MIB: u64 = 1 << 20;

pub type Figures = Vec<(&'static str, f64)>;

pub async fn run(name: &str, data: &Path) -> Result<Value> {
    let (scratch, mut all) = (tempfile::tempdir_in(data)?, Map::new());
    let (folder, mut note) = (scratch.path(), |prefix: &str, figures: Figures| {
        all.extend(
            figures.into_iter().map(|(name, value)| (format!("{prefix}{name}"), value.into())),
        )
    });
    if name == "log-io" {
        for rows in [1000, 12_500] {
            note(
                &format!("{rows} rows a write: "),
                crate::log_io::run(&folder.join(rows.to_string()), data, rows).await?,
            );
        }
        return Ok(all.into());
    }
    for mode in [Mode::PrimaryKey, Mode::Deduplicate] {
        // The peak is the process's, so the second mode's figure is the greater of the two.
        let figures = match name {
            "tail-scan" => tail_scan(folder, &workload::base(data)?, mode).await?,
            "many-files" => many_files(folder, &sample(data)?, mode).await?,
            "write-latency" => write_latency(folder, &workload::base(data)?, mode).await?,
            "small-commits" => small_commits(folder, &workload::base(data)?, mode).await?,
            "index-budget" => index_budget_bytes(folder, &sample(data)?, mode).await?,
            "spill" => spill(folder, &sample(data)?, mode).await?,
            _ => bail!("there is no extra `{name}`"),
        };
        note(&format!("{mode} "), figures);
    }
    Ok(all.into())
}

/// One commit's worth of rows, as a pattern for others.
fn sample(data: &Path) -> Result<RecordBatch> {
    Ok(workload::read(&data.join("changes-00.parquet"))?.remove(0))
}

/// Distinct ids that look random.
fn scattered(numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = i64> {
    numbers.map(|number| (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) & ((1 << 62) - 1)) as i64)
}

fn manual() -> WriterOptions {
    WriterOptions::new().manual_commits()
}

/// A tenth of the rows in the tail, written 100 at a time.
async fn tail_scan(folder: &Path, base: &[RecordBatch], mode: Mode) -> Result<Figures> {
    let writer = loaded(folder, base, mode).await?.writer(manual()).await?;
    let scan = async || writer.view().await?.scan().collect().await;
    let (loaded_s, mut times) = (best_of_three(&scan).await?, Vec::new());
    for number in 0..count(base) / 1000 {
        let rows = small_write(base, number)?;
        times.push(
            timed(async {
                writer.write(rows.clone()).await?;
                lookup(&writer, longs(&rows, "id")[0]).await
            })
            .await?
            .0,
        );
    }
    let (with_tail_s, tenth) = (best_of_three(&scan).await?, times.len().div_ceil(10));
    ensure!(count(&scan().await?) == count(base), "the scan has the wrong number of rows");
    writer.commit().await?;
    Ok(vec![
        ("scan with the tail ms", 1000.0 * with_tail_s),
        ("ratio to the same rows committed", with_tail_s / best_of_three(&scan).await?),
        ("ratio to the table before the writes", with_tail_s / loaded_s),
        ("write then read ms, first tenth", median_ms(&times[..tenth])),
        ("write then read ms, last tenth", median_ms(&times[times.len() - tenth..])),
    ])
}

/// Commits of 100 rows to one shard, in tables of 100 and 10,000 partitions with a file each.
async fn many_files(folder: &Path, sample: &RecordBatch, mode: Mode) -> Result<Figures> {
    let mut medians = Vec::new();
    for files in [100, 10_000] {
        let definition = TableDefinition::new(sample.schema())
            .key(["id", "offset"])
            .partition_by(["offset"])
            .mode(mode);
        let writer = Table::create(folder.join(format!("{mode}-{files}")), definition)
            .await?
            .writer(manual())
            .await?;
        for first in (0..files).step_by(100) {
            writer.write(with(&sample.slice(0, 100), "offset", first..)?).await?;
        }
        writer.commit().await?;
        let (rows, mut times) =
            (with(&sample.slice(0, 100), "offset", std::iter::repeat(0))?, Vec::new());
        for _ in 0..50 {
            times.push(
                timed(async {
                    writer.write(rows.clone()).await?;
                    writer.commit().await
                })
                .await?
                .0,
            );
        }
        medians.push(median_ms(&times));
    }
    Ok(vec![
        ("commit ms, 100 files", medians[0]),
        ("commit ms, 10,000 files", medians[1]),
        ("ratio", medians[1] / medians[0]),
    ])
}

/// 100 rows about every millisecond, while commits and compactions run in the background.
async fn write_latency(folder: &Path, base: &[RecordBatch], mode: Mode) -> Result<Figures> {
    let (writer, mut times) = (
        loaded(folder, base, mode)
            .await?
            .writer(WriterOptions::new().commit_interval(Duration::from_millis(100)))
            .await?,
        Vec::new(),
    );
    for number in 0..count(base) / 500 {
        let rows = small_write(base, number)?;
        times.push(timed(writer.write(rows)).await?.0);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    writer.close().await?;
    let metrics = writer.metrics();
    Ok(vec![
        ("median ms", median_ms(&times)),
        ("99th percentile ms", 1000.0 * quantile(&times, 0.99)),
        ("commits", metrics.commits as f64),
        ("files compacted", metrics.files_compacted as f64),
    ])
}

/// 2,000 commits of 100 rows, with background compaction.
async fn small_commits(folder: &Path, base: &[RecordBatch], mode: Mode) -> Result<Figures> {
    let table = loaded(folder, base, mode).await?;
    let (writer, mut most_files) = (table.writer(WriterOptions::new()).await?, 0);
    for number in 0..2000 {
        writer.write(small_write(base, number)?).await?;
        writer.commit().await?;
        most_files = most_files.max(table.snapshot().await?.files().count());
    }
    writer.close().await?;
    let scan = async || table.view().await?.scan().collect().await;
    let (streamed_s, files) =
        (best_of_three(&scan).await?, table.snapshot().await?.files().count());
    table.compact(CompactOptions::new().max_deleted_share(0.0)).await?;
    ensure!(count(&scan().await?) == count(base), "the scan has the wrong number of rows");
    Ok(vec![
        ("files at the end", files as f64),
        ("most files", most_files as f64),
        ("scan ratio", streamed_s / best_of_three(&scan).await?),
    ])
}

/// 400 times a commit's rows, so 20 million keys at scale 1, then upserts with a 64 MiB index.
/// Then a compaction of all of it, whose memory must not follow the shard's size.
async fn index_budget_bytes(folder: &Path, sample: &RecordBatch, mode: Mode) -> Result<Figures> {
    let table = Table::create(
        Location::from(folder.join(mode.to_string())).index_budget_bytes(64 * MIB),
        workload::definition(sample, mode),
    )
    .await?;
    let (writer, rows, mut rng) = (
        table.writer(WriterOptions::new().compaction(None)).await?,
        sample.num_rows() as u64,
        fastrand::Rng::with_seed(1),
    );
    for round in 0..400 {
        writer.write(with(sample, "id", scattered(round * rows..))?).await?;
    }
    writer.commit().await?;
    let mut seconds = 0.0;
    for _ in 0..10 {
        let batch =
            with(sample, "id", scattered(std::iter::repeat_with(|| rng.u64(..400 * rows))))?;
        seconds += timed(async {
            writer.write(batch).await?;
            writer.commit().await
        })
        .await?
        .0;
    }
    let mut figures = vec![
        ("keys", 400.0 * rows as f64),
        ("upsert rows/s", 10.0 * rows as f64 / seconds),
        ("index MiB", (writer.metrics().index_bytes / MIB) as f64),
        ("peak RSS MiB", peak_rss_mb() as f64),
    ];
    table.compact(CompactOptions::new()).await?;
    ensure!(
        table.view().await?.scan().count().await? == 400 * rows,
        "the table has the wrong number of rows"
    );
    figures.push(("peak RSS MiB with compaction", peak_rss_mb() as f64));
    Ok(figures)
}

/// 1 GiB of uncommitted rows under a budget of 64 MiB.
async fn spill(folder: &Path, sample: &RecordBatch, mode: Mode) -> Result<Figures> {
    let table =
        Table::create(folder.join(mode.to_string()), workload::definition(sample, mode)).await?;
    let store = MemoryStoreFactory::new().spill_past(16 * MIB, folder);
    // A deduplicate table's index of its tail cannot spill, so it gets its own room.
    let writer = table
        .writer(
            manual()
                .memory_budget_bytes(if mode == Mode::PrimaryKey { 64 * MIB } else { 320 * MIB })
                .store(store),
        )
        .await?;
    let mut rows = 0;
    while Some(writer.metrics().tail.total())
        .is_some_and(|held| held.disk_bytes + held.memory_bytes < 1024 * MIB)
    {
        rows += writer.write(with(sample, "id", scattered(rows..))?).await?.rows;
    }
    let (spilled, written_mb) = (writer.metrics().tail.total().disk_bytes / MIB, peak_rss_mb());
    let (query_s, found) =
        timed(async { writer.view().await?.scan().filter(col("amount").gt_eq(0.0)).count().await })
            .await?;
    let commit_s = timed(writer.close()).await?.0;
    ensure!(
        found == rows && table.view().await?.scan().count().await? == rows,
        "the table has the wrong number of rows"
    );
    Ok(vec![
        ("spilled MiB", spilled as f64),
        ("peak RSS MiB, written", written_mb as f64),
        ("query s", query_s),
        ("commit s", commit_s),
        ("peak RSS MiB, committed", peak_rss_mb() as f64),
    ])
}

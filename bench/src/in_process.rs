//! The library's side of the `server` and `python` extras: what `bench/server_client.py` does
//! through ADBC, and `bench/python_client.py` through the Python package.

use std::path::Path;

use anyhow::{Result, bail};
use freshlake::arrow::array::RecordBatch;
use freshlake::{CommitOptions, StageOptions, Table, TableDefinition, WriterOptions};
use serde_json::{Value, json};

use crate::digest::same_rows;
use crate::measure::{best_of_three, median_ms, quantile, timed};
use crate::workload::{self, key_of, row_count};

/// The first lookups load the key index, and are not counted. The client leaves out as many.
const WARM_UP_LOOKUPS: usize = 100;

/// Scans a table that should hold the rows of this file.
pub async fn scan(table_path: &Path, file: &Path) -> Result<Value> {
    let table = Table::open(table_path).await?;
    let seconds = best_of_three(async || all_rows(&table).await).await?;
    checked_figures(&table, &workload::read(file)?, seconds).await
}

/// Looks up each row of the file by its key. Like a statement, each lookup takes a new view.
pub async fn lookup(table_path: &Path, file: &Path) -> Result<Value> {
    let table = Table::open(table_path).await?;

    let mut times = Vec::new();
    let mut is_correct = true;
    for batch in workload::read(file)? {
        for row in 0..batch.num_rows() {
            let key = key_of(&batch, row)?;
            let found = timed(async { table.view().await?.get(&key).await }).await?;
            times.push(found.seconds);
            is_correct &= same_rows(&[found.value], &[batch.slice(row, 1)])?;
        }
    }

    let counted = &times[WARM_UP_LOOKUPS..];
    Ok(json!({
        "median_ms": median_ms(counted),
        "p99_ms": 1000.0 * quantile(counted, 0.99),
        "correct": is_correct,
    }))
}

/// Creates a table, and commits the rows of the file to it.
///
/// The time ends with the commit, which is when the server answers. Unlike the load of the main
/// workload, it therefore leaves out the closing of the writer.
pub async fn ingest(way: &str, kind: &str, table_path: &Path, file: &Path) -> Result<Value> {
    let batches = workload::read(file)?;
    let definition = match kind {
        "append" => TableDefinition::new(batches[0].schema()),
        "keyed" => TableDefinition::new(batches[0].schema()).key(["id"]),
        _ => bail!("a table is `append` or `keyed`, not `{kind}`"),
    };

    let created = timed(Table::create(table_path, definition)).await?;
    let table = created.value;
    let commit_s = match way {
        "writer" => time_writer(&table, &batches).await?,
        "staged" => timed(stage_and_commit(&table, &batches)).await?.seconds,
        _ => bail!("the way to write is `writer` or `staged`, not `{way}`"),
    };
    checked_figures(&table, &batches, created.seconds + commit_s).await
}

/// Loads a new table, and times a second writer that commits each file of changes and closes.
///
/// As in a write from Python, the rows have no kinds and no offsets, so every change is an upsert.
/// The table should then hold the rows of `file`.
pub async fn upsert(writer: &str, table_path: &Path, data: &Path, file: &Path) -> Result<Value> {
    let base = workload::base(data)?;
    let changes = workload::changes(data)?;
    let definition = TableDefinition::new(base[0].schema()).key(["id"]);
    let table = Table::create(table_path, definition).await?;
    commit_each(&table, writer_options(writer)?, std::slice::from_ref(&base)).await?;

    let seconds = timed(commit_each(&table, writer_options(writer)?, &changes)).await?.seconds;
    let is_correct = same_rows(&all_rows(&table).await?, &workload::read(file)?)?;
    Ok(json!({ "rows": row_count(&changes.concat()), "seconds": seconds, "correct": is_correct }))
}

fn writer_options(writer: &str) -> Result<WriterOptions> {
    match writer {
        "default" => Ok(WriterOptions::new()),
        "shared" => Ok(WriterOptions::new().shared()),
        _ => bail!("a writer is `default` or `shared`, not `{writer}`"),
    }
}

async fn commit_each(
    table: &Table,
    options: WriterOptions,
    commits: &[Vec<RecordBatch>],
) -> Result<()> {
    let writer = table.writer(options).await?;
    for batches in commits {
        for batch in batches {
            writer.write(batch.clone()).await?;
        }
        writer.commit().await?;
    }
    writer.close().await?;
    Ok(())
}

async fn time_writer(table: &Table, batches: &[RecordBatch]) -> Result<f64> {
    let committed = timed(async {
        let writer = table.writer(WriterOptions::new()).await?;
        for batch in batches {
            writer.write(batch.clone()).await?;
        }
        writer.commit().await?;
        anyhow::Ok(writer)
    })
    .await?;
    committed.value.close().await?;
    Ok(committed.seconds)
}

async fn stage_and_commit(table: &Table, batches: &[RecordBatch]) -> Result<()> {
    let mut staging = table.stage(StageOptions::new()).await?;
    for batch in batches {
        staging.write(batch.clone()).await?;
    }
    let staged = staging.finish().await?;
    table.commit_staged(&[staged], CommitOptions::new()).await?;
    Ok(())
}

async fn all_rows(table: &Table) -> Result<Vec<RecordBatch>> {
    let view = table.view().await?;
    let rows = view.scan().collect().await?;
    Ok(rows)
}

async fn checked_figures(table: &Table, expected: &[RecordBatch], seconds: f64) -> Result<Value> {
    let is_correct = same_rows(&all_rows(table).await?, expected)?;
    Ok(json!({ "rows": row_count(expected), "seconds": seconds, "correct": is_correct }))
}

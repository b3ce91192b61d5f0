//! Four worker processes each prepare their own bucket, and one coordinator commits them all as
//! one version. Run it twice with the same folder: the second run finds nothing to add.
//!
//! `cargo run --example coordinator -- [FOLDER]`

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshlake::{
    Bucket, Prepared, Routing, Table, TableDefinition, WriteBatch, WriterOptions, parse_schema,
};

const WORKERS: u32 = 4;
/// Each worker's source has this many messages, about a quarter as many keys.
const MESSAGES: i64 = 1000;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result {
    let scratch = tempfile::tempdir()?;
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [folder, bucket] => work(folder, bucket.parse()?).await,
        [folder] => coordinate(folder).await,
        _ => coordinate(&scratch.path().to_string_lossy()).await,
    }
}

async fn coordinate(folder: &str) -> Result {
    let definition = TableDefinition::new(parse_schema("id long, value long")?)
        .key(["id"])
        .buckets(WORKERS)
        .routing(Routing::Caller);
    let table = Table::open_or_create(folder, definition).await?;

    let program = std::env::current_exe()?;
    let start = |bucket: u32| {
        Command::new(&program).args([folder, &bucket.to_string()]).stdout(Stdio::piped()).spawn()
    };
    let mut values = Vec::new();
    for worker in (0..WORKERS).map(start).collect::<std::io::Result<Vec<_>>>()? {
        let output = worker.wait_with_output()?;
        if !output.status.success() {
            return Err("a worker failed".into());
        }
        if !output.stdout.is_empty() {
            values.push(Prepared::from_bytes(&output.stdout)?);
        }
    }

    let outcome = table.commit(&values).await?;
    println!(
        "{} values: {outcome:?}, {} rows",
        values.len(),
        table.view().await?.scan().count().await?
    );
    Ok(())
}

/// Reads one source partition from where the table says, and prints its prepared value.
async fn work(folder: &str, bucket: u32) -> Result {
    let (table, source) = (Table::open(folder).await?, format!("events/{bucket}"));
    let writer = table.writer(WriterOptions::new().manual_commits().skip_replayed()).await?;
    let offsets = table.snapshot().await?.source_position(&source).unwrap_or(0)..MESSAGES;
    if !offsets.is_empty() {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(
            offsets.clone().map(|offset| offset % 250 * 4 + i64::from(bucket)),
        ));
        let rows = RecordBatch::try_from_iter([
            ("id", ids),
            ("value", Arc::new(Int64Array::from_iter_values(offsets.clone()))),
        ])?;
        writer
            .write(
                WriteBatch::new(rows)
                    .offsets(offsets)
                    .bucket(Bucket::new(bucket))
                    .source_position(source, MESSAGES),
            )
            .await?;
    }
    if let Some(value) = writer.prepare().await? {
        std::io::stdout().write_all(&value.to_bytes())?;
    }
    Ok(writer.abandon().await?)
}

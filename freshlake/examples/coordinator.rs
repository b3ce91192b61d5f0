//! Four worker processes each prepare their own bucket, and one coordinator commits them all as
//! one version. Run it twice with the same folder: the second run finds nothing to add.
//!
//! `cargo run --example coordinator -- [FOLDER]`
//!
//! The coordinator starts this same program once for each bucket. A worker writes its data files,
//! and passes their prepared value back on its standard output. It never commits, so the table
//! gains either all the workers' rows or none.

use std::io::Write;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use freshlake::{
    Bucket, Prepared, Routing, Table, TableDefinition, WriteBatch, WriterOptions, parse_schema,
};

const WORKERS: u32 = 4;
/// How many messages each worker's source has.
const MESSAGES: i64 = 1000;
/// How many different keys those messages have.
const KEYS_PER_WORKER: i64 = 250;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result {
    let scratch = tempfile::tempdir()?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.as_slice() {
        [folder, bucket] => work(folder, bucket.parse()?).await,
        [folder] => coordinate(folder).await,
        _ => coordinate(&scratch.path().to_string_lossy()).await,
    }
}

/// Runs the workers, and commits what they have prepared.
async fn coordinate(folder: &str) -> Result {
    let definition = TableDefinition::new(parse_schema("id long, value long")?)
        .key(["id"])
        .buckets(WORKERS)
        .routing(Routing::Caller);
    let table = Table::open_or_create(folder, definition).await?;

    let program = std::env::current_exe()?;
    let mut workers = Vec::new();
    for bucket in 0..WORKERS {
        let mut command = Command::new(&program);
        command.arg(folder).arg(bucket.to_string()).stdout(Stdio::piped());
        workers.push(command.spawn()?);
    }

    let mut prepared = Vec::new();
    for worker in workers {
        let output = worker.wait_with_output()?;
        if !output.status.success() {
            return Err("a worker failed".into());
        }
        // A worker that found no new messages prints nothing.
        if !output.stdout.is_empty() {
            prepared.push(Prepared::from_bytes(&output.stdout)?);
        }
    }

    let outcome = table.commit(&prepared).await?;
    let rows = table.view().await?.scan().count().await?;
    println!("{} values: {outcome:?}, {rows} rows", prepared.len());
    Ok(())
}

/// Writes the messages of one source that the table does not have yet, and prints their prepared
/// value.
async fn work(folder: &str, bucket: u32) -> Result {
    let table = Table::open(folder).await?;
    let writer = table.writer(WriterOptions::new().manual_commits().skip_replayed()).await?;

    // The table records how far each source is committed, in the same commit as the rows.
    let source = format!("events/{bucket}");
    let committed = table.snapshot().await?.source_position(&source).unwrap_or(0);

    let offsets = committed..MESSAGES;
    if !offsets.is_empty() {
        let rows = read_messages(bucket, offsets.clone())?;
        let batch = WriteBatch::new(rows)
            .offsets(offsets)
            .bucket(Bucket::new(bucket))
            .source_position(source, MESSAGES);
        writer.write(batch).await?;
    }

    if let Some(prepared) = writer.prepare().await? {
        std::io::stdout().write_all(&prepared.to_bytes())?;
    }

    // Closing the writer would commit, and that is left to the coordinator.
    writer.abandon().await?;
    Ok(())
}

/// Stands in for one partition of a message queue. No two buckets share a key.
fn read_messages(bucket: u32, offsets: Range<i64>) -> Result<RecordBatch> {
    let id_at = |offset: i64| (offset % KEYS_PER_WORKER) * i64::from(WORKERS) + i64::from(bucket);
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(offsets.clone().map(id_at)));
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(offsets));
    Ok(RecordBatch::try_from_iter([("id", ids), ("value", values)])?)
}

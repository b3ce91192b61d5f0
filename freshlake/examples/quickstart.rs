//! Create a table, write to it, read a row before its commit, and close.

use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use freshlake::{Table, TableDefinition, WriterOptions, col, parse_schema};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let orders = TableDefinition::new(parse_schema("id long, status string")?).key(["id"]);
    let table = Table::create(folder.path(), orders).await?;
    let writer = table.writer(WriterOptions::new()).await?;

    // Order 1 is written twice. `id` is the key, so the later row replaces the earlier one.
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 1]));
    let statuses: ArrayRef = Arc::new(StringArray::from(vec!["new", "new", "paid"]));
    writer.write(RecordBatch::try_from_iter([("id", ids), ("status", statuses)])?).await?;

    // The writer's view has the rows already.
    let view = writer.view().await?;
    let version = view.snapshot().version();
    let paid = view.scan().filter(col("status").eq("paid")).collect().await?;
    println!("at version {version}, before any commit: {:?}", paid[0].columns());

    // Commits happen in the background, and on close.
    let version = writer.close().await?;
    let rows = table.view().await?.scan().count().await?;
    println!("version {version} is a Delta table of {rows} rows");
    Ok(())
}

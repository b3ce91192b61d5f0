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

    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 1]));
    let statuses: ArrayRef = Arc::new(StringArray::from(vec!["new", "new", "paid"]));
    writer.write(RecordBatch::try_from_iter([("id", ids), ("status", statuses)])?).await?;

    let view = writer.view().await?;
    let paid = view.scan().filter(col("status").eq("paid")).collect().await?;
    println!(
        "at version {}, before any commit: {:?}",
        view.snapshot().version(),
        paid[0].columns()
    );

    let version = writer.close().await?;
    println!(
        "version {version} is a Delta table of {} rows",
        table.view().await?.scan().count().await?
    );
    Ok(())
}

//! Create a table, write to it, read its rows before their commit, and close.

use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use freshlake::arrow::datatypes::Int64Type;
use freshlake::{ReadView, Table, TableDefinition, WriterOptions, parse_schema};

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

    println!("Before any commit, the writer's view has the rows already:");
    print_orders(&writer.view().await?).await?;

    // Commits happen in the background, and on close.
    let version = writer.close().await?;
    println!("\nAfter the commit, they are in version {version} of the Delta table:");
    print_orders(&table.view().await?).await?;
    Ok(())
}

/// Prints the rows of a view as a table.
async fn print_orders(view: &ReadView) -> freshlake::Result<()> {
    println!("| id | status |");
    println!("|----|--------|");
    for batch in view.scan().collect().await? {
        let ids = batch.column(0).as_primitive::<Int64Type>();
        let statuses = batch.column(1).as_string::<i32>();
        for row in 0..batch.num_rows() {
            println!("| {:>2} | {:<6} |", ids.value(row), statuses.value(row));
        }
    }
    Ok(())
}

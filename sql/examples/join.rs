//! Joins two tables in SQL while both are being written, before either has committed a row.
//!
//! `cargo run -p freshlake-sql --example join`

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use freshlake::{Table, TableDefinition, Writer, WriterOptions, parse_schema};
use freshlake_sql::FreshlakeProvider;
use freshlake_sql::datafusion::error::DataFusionError;
use freshlake_sql::datafusion::prelude::SessionContext;

const TOTALS: &str = "
    SELECT name, sum(amount) AS total
    FROM orders JOIN customers ON customer = customers.id
    GROUP BY name
    ORDER BY name";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let customers = new_table_writer(&folder.join("customers"), "id long, name string").await?;
    let orders =
        new_table_writer(&folder.join("orders"), "id long, customer long, amount long").await?;

    let session = SessionContext::new();
    for (name, writer) in [("customers", &customers), ("orders", &orders)] {
        let provider = FreshlakeProvider::from_writer(writer.clone());
        session.register_table(name, Arc::new(provider))?;
    }

    // Each query sees the rows that have been inserted so far.
    let inserting = tokio::spawn(insert_orders(session.clone()));
    while !inserting.is_finished() {
        session.sql(TOTALS).await?.show().await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    inserting.await??;
    session.sql(TOTALS).await?.show().await?;

    for writer in [customers, orders] {
        let version = writer.close().await?;
        println!("committed as version {version}");
    }
    Ok(())
}

/// Creates a table keyed by `id`, and opens a writer that will not commit while this example runs.
async fn new_table_writer(folder: &Path, columns: &str) -> freshlake::Result<Arc<Writer>> {
    let definition = TableDefinition::new(parse_schema(columns)?).key(["id"]);
    let table = Table::create(folder, definition).await?;

    let options = WriterOptions::new().commit_interval(Duration::from_secs(3600));
    let writer = table.writer(options).await?;
    Ok(Arc::new(writer))
}

/// Inserts 60 orders from three customers, one statement at a time.
async fn insert_orders(session: SessionContext) -> Result<(), DataFusionError> {
    for order in 0..60 {
        let customer = order % 3;

        let insert = format!("INSERT INTO customers VALUES ({customer}, 'customer {customer}')");
        session.sql(&insert).await?.collect().await?;

        let insert = format!("INSERT INTO orders VALUES ({order}, {customer}, 10)");
        session.sql(&insert).await?.collect().await?;
    }
    Ok(())
}

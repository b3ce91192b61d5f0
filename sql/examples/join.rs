//! Joins two tables in SQL while both are being written, before either has committed a row.

use std::sync::Arc;
use std::time::Duration;

use freshlake::{Table, TableDefinition, WriterOptions, parse_schema};
use freshlake_sql::FreshlakeProvider;
use freshlake_sql::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, session, mut writers) = (tempfile::tempdir()?, SessionContext::new(), Vec::new());
    for (name, columns) in
        [("customers", "id long, name string"), ("orders", "id long, customer long, amount long")]
    {
        let table = Table::create(
            folder.path().join(name),
            TableDefinition::new(parse_schema(columns)?).key(["id"]),
        )
        .await?;
        let writer = Arc::new(
            table.writer(WriterOptions::new().commit_interval(Duration::from_secs(3600))).await?,
        );
        session.register_table(name, Arc::new(FreshlakeProvider::from_writer(writer.clone())))?;
        writers.push(writer);
    }

    let shared = session.clone();
    let writing = tokio::spawn(async move {
        for id in 0..60 {
            shared
                .sql(&format!("INSERT INTO customers VALUES ({0}, 'customer {0}')", id % 3))
                .await?
                .collect()
                .await?;
            shared
                .sql(&format!("INSERT INTO orders VALUES ({id}, {}, 10)", id % 3))
                .await?
                .collect()
                .await?;
        }
        freshlake_sql::datafusion::error::Result::<()>::Ok(())
    });

    let totals = "SELECT name, sum(amount) AS total FROM orders JOIN customers ON customer = customers.id GROUP BY name ORDER BY name";
    while !writing.is_finished() {
        session.sql(totals).await?.show().await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    writing.await??;
    session.sql(totals).await?.show().await?;
    for writer in writers {
        println!("committed as version {}", writer.close().await?);
    }
    Ok(())
}

//! Running the statement, and printing its rows.

use anyhow::Result;
use freshlake::Table;
use freshlake_sql::datafusion::common::TableReference;
use freshlake_sql::datafusion::execution::SendableRecordBatchStream;
use freshlake_sql::{Catalog, Error, Session, Statement, TableName};
use futures::TryStreamExt;

use super::SqlArgs;
use crate::Stats;
use crate::output::Extent;

pub async fn run(args: SqlArgs) -> Result<Stats> {
    let statement = Statement::parse(&args.query).map_err(with_table_error)?;
    let mut batches = match &args.server {
        Some(url) => ask_server(url, &args).await?,
        None => {
            let session = Session::new(catalog(&args).await?).trusted();
            session.query(&statement).await.map_err(with_table_error)?
        }
    };

    let extent = if statement.has_limit() {
        Extent::All
    } else {
        Extent::Screenful { more: Some("LIMIT N") }
    };
    let mut printer = args.output.printer(batches.schema(), extent)?;
    let mut rows = 0;
    while !printer.is_full()
        && let Some(batch) = batches.try_next().await?
    {
        rows += batch.num_rows();
        printer.write(&batch)?;
    }
    printer.finish()?;
    Ok(serde_json::json!({"rows": rows}))
}

async fn catalog(args: &SqlArgs) -> Result<Catalog> {
    let catalog = match &args.lake {
        Some(lake) => Catalog::new(args.caches.location(lake)),
        None => Catalog::empty(),
    };
    for (name, location) in &args.tables {
        // The name is read as in a statement, so it is in lower case unless it is quoted.
        let reference = TableReference::from(name);
        let schema = reference.schema().filter(|&schema| schema != "public" || args.lake.is_some());
        let name = TableName::in_schema(schema.unwrap_or_default(), reference.table());
        catalog.add_table(name, Table::open(args.caches.location(location)).await?);
    }
    Ok(catalog)
}

/// Unwraps a table's error, so that it is worded in terms of commands.
fn with_table_error(error: Error) -> anyhow::Error {
    match error {
        Error::Table(error) => error.into(),
        Error::NoTable { ref known, .. } if known.is_empty() => {
            anyhow::anyhow!("{error} (--lake, --table and --server say where they are)")
        }
        other => other.into(),
    }
}

#[cfg(feature = "serve")]
async fn ask_server(url: &str, args: &SqlArgs) -> Result<SendableRecordBatchStream> {
    use freshlake_server::{Client, ClientOptions};

    use crate::listen::{read_file, read_token};

    let mut options = ClientOptions::new();
    if let Some(path) = &args.token_file {
        options = options.token(read_token(path)?);
    }
    if let Some(path) = &args.tls_ca {
        options = options.tls_ca(read_file("--tls-ca", path)?);
    }
    Ok(Client::connect(url, options).await?.query(&args.query).await?)
}

#[cfg(not(feature = "serve"))]
async fn ask_server(_: &str, _: &SqlArgs) -> Result<SendableRecordBatchStream> {
    Err(crate::listen::no_server())
}

//! `freshlake sql`.

use anyhow::Result;
use clap::Args;

use crate::Stats;
use crate::args::pair;
use crate::output::OutputFlag;

#[derive(Args)]
pub struct SqlArgs {
    /// A name for the query to use, and a table's folder or URL; may be repeated
    #[arg(long = "table", value_name = "NAME=TABLE", value_parser = pair)]
    tables: Vec<(String, String)>,
    /// A SELECT or an INSERT INTO, in DataFusion's dialect
    query: String,
    #[command(flatten)]
    output: OutputFlag,
}

#[cfg(feature = "sql")]
pub async fn run(args: SqlArgs) -> Result<Stats> {
    use freshlake_sql::FreshlakeProvider;
    use freshlake_sql::datafusion::prelude::{SQLOptions, SessionContext};
    use futures::TryStreamExt;

    let session = SessionContext::new();
    for (name, location) in &args.tables {
        session.register_table(
            name.as_str(),
            std::sync::Arc::new(FreshlakeProvider::from_table(
                freshlake::Table::open(location).await?,
            )),
        )?;
    }
    // DDL would change only this process's catalog, and report success.
    let mut batches = session
        .sql_with_options(&args.query, SQLOptions::new().with_allow_ddl(false))
        .await?
        .execute_stream()
        .await?;
    let (mut printer, mut rows) = (args.output.printer(batches.schema())?, 0);
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        printer.write(&batch)?;
    }
    printer.finish().map(|()| serde_json::json!({"rows": rows}))
}

#[cfg(not(feature = "sql"))]
pub async fn run(_: SqlArgs) -> Result<Stats> {
    Err(crate::args::misuse(
        "this build has no SQL engine; install freshlake-cli with `--features sql`",
    ))
}

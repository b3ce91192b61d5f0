//! `freshlake ingest`. The work is done by [`freshlake_ingest`]; this makes the table, and stands
//! between that library and the terminal.

mod console;
mod flags;
mod rejects;
mod rerun;
pub mod wording;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use freshlake::{Error, Table};
use freshlake_ingest::{Ingest, Report, StopHandle};

use self::console::Console;
pub use self::flags::IngestArgs;
use self::rejects::RejectsFile;
use self::rerun::Rerun;
use crate::output::{self, counted};
use crate::stores::Store;
use crate::{Stats, create};

pub async fn run(args: IngestArgs) -> Result<Stats> {
    let started = Instant::now();
    let stop = StopHandle::new();
    let console = Arc::new(Console::new(stop.clone()));

    let mut ingest = set_up(&args, console.clone())?.stop_handle(stop);
    let table = open_table(&args, &mut ingest).await?;
    if args.store != Store::Memory {
        ingest = ingest.store(args.store.open().await?);
    }
    let rerun = Rerun::new(&args, &table.config());
    let outcome = ingest.run(&table).await;

    // A run that fails has often committed rows too, so the summary comes before its error.
    let seconds = started.elapsed().as_secs_f64();
    if let Some(report) = console.report() {
        print_summary(&report, seconds);
    }
    let report = outcome.map_err(|error| rerun.error(error))?;
    Ok(serde_json::json!({
        "rows": report.rows,
        "skipped": report.skipped,
        "rejected": report.rejected,
        "version": report.version.get(),
        "commits": report.commits,
        "rows_per_second": rows_per_second(&report, seconds),
    }))
}

/// Checks all that can be checked before the table is opened or made.
fn set_up(args: &IngestArgs, console: Arc<Console>) -> Result<Ingest> {
    let mut ingest = Ingest::new(args.options()).map_err(wording::error)?;
    args.store.check_outside(&args.table.location)?;
    for path in &args.files {
        ingest.add_file(path).map_err(wording::error)?;
    }
    if let Some(path) = &args.rejects {
        let mut file = RejectsFile::open(path, &args.files)?;
        ingest = ingest.rejects(move |rows| file.append(rows).map_err(Into::into));
    }
    Ok(ingest.observer(move |event| console.show(event)))
}

async fn open_table(args: &IngestArgs, ingest: &mut Ingest) -> Result<Table> {
    let table = match args.table.open().await {
        Err(Error::NotATable { .. }) => create_table(args, ingest).await?,
        opened => opened?,
    };
    let config = table.config();
    args.flags.check(&config)?;
    ingest.check_schema(config.schema()).map_err(wording::error)?;
    ingest.check_rules(config.mode(), config.aggregates()).map_err(wording::error)?;
    Ok(table)
}

async fn create_table(args: &IngestArgs, ingest: &mut Ingest) -> Result<Table> {
    ingest.check_rules(args.flags.new_mode(), &args.flags.aggregates).map_err(wording::error)?;
    let schema = match &args.flags.schema {
        Some(schema) => schema.clone(),
        // The main thread runs no other task, so it may block.
        None => {
            let flags = &args.flags;
            ingest
                .infer_schema_for_rules(
                    &flags.key,
                    flags.sequence_column.as_deref(),
                    &flags.aggregates,
                )
                .map_err(wording::error)?
        }
    };
    ingest.check_schema(&schema).map_err(wording::error)?;

    let location = &args.table.location;
    let table = Table::open_or_create(location, args.flags.definition(schema)).await?;
    create::announce(location, &table.config());
    Ok(table)
}

fn rows_per_second(report: &Report, seconds: f64) -> u64 {
    (report.rows as f64 / seconds) as u64
}

fn print_summary(report: &Report, seconds: f64) {
    output::note(format_args!(
        "{} written, {} skipped, {} rejected; version {}; {seconds:.2} s, {}/s",
        counted(report.rows, "row"),
        report.skipped,
        report.rejected,
        report.version,
        counted(rows_per_second(report, seconds), "row")
    ));
}

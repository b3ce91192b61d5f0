//! `freshlake ingest`.
//!
//! One thread reads and converts an input while the runtime writes the chunks before.

mod feed;
mod job;
mod journal;
mod missed_deletes;
mod offsets;
mod outages;
mod position;
mod rejects;
mod shape;
mod survey;
mod update_images;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use freshlake::arrow::datatypes::Schema;
use freshlake::{Error, Table, WriterOptions};

use self::job::Job;
use self::journal::Journal;
use self::outages::Outages;
pub use self::position::files_among;
use self::rejects::Rejects;
pub use self::survey::Source;
use crate::Stats;
use crate::args::{TableArg, misuse};
use crate::create::{self, TableFlags};
use crate::input::{Format, Input, InputFlags};
use crate::output::{self, counted};
use crate::stores::Store;

#[derive(Args)]
pub struct IngestArgs {
    #[command(flatten)]
    table: TableArg,
    /// The files to add, in order; `-` is stdin
    #[arg(value_name = "FILE", required = true, value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Write bad rows to this file, as JSON lines, and go on
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Where a known file now has other contents, add it as a new one
    #[arg(long)]
    replaced: bool,
    /// Keep what an interrupted run left of its file in a durable store, and go on without the rest
    #[arg(long)]
    abandon_interrupted: bool,
    /// Commit after about this many rows [default: 1000000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    commit_rows: Option<u64>,
    /// Commit at least this often
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    commit_interval: Duration,
    /// Do not compact in the background
    #[arg(long)]
    no_compact: bool,
    /// Where rows wait for their commit: memory, or durably in log:DIR or rocks:DIR
    #[arg(long, default_value = "memory")]
    store: Store,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    flags: TableFlags,
}

/// What the input's columns mean.
#[derive(Args, Clone)]
pub struct ColumnFlags {
    /// A column of rising integers; rows that the table already has by it are skipped
    #[arg(long, value_name = "COLUMN")]
    offset_column: Option<String>,
    /// A column that holds I, U or D for each row; it is not stored
    #[arg(long, value_name = "COLUMN")]
    op_column: Option<String>,
    /// Add the input's new columns to the table
    #[arg(long)]
    evolve: bool,
}

#[derive(Default, serde::Serialize)]
struct Totals {
    rows: u64,
    skipped: u64,
    rejected: u64,
}

pub async fn run(args: IngestArgs) -> Result<Stats> {
    let started = Instant::now();
    if args.input.format == Some(Format::Debezium)
        && (args.columns.op_column.is_some() || args.columns.offset_column.is_some())
    {
        return Err(misuse(
            "Debezium events have their own operations and order, so --op-column and --offset-column do not apply",
        ));
    }
    if args.input.source_table.is_some() && args.input.format != Some(Format::Debezium) {
        return Err(misuse(
            "--source-table chooses among Debezium events, so it needs --format debezium",
        ));
    }
    args.store.check_outside(&args.table.location)?;
    let mut sources = args
        .files
        .iter()
        .map(|path| Input::new(path, &args.input).map(Source::new))
        .collect::<Result<Vec<_>>>()?;
    let rejects = Rejects::open(args.rejects.as_deref(), &args.files)?;
    let table = open_table(&args, &mut sources).await?;

    let store = args.store.open().await?;
    let mut options =
        WriterOptions::new().shared_store(store.clone()).commit_interval(args.commit_interval);
    if args.columns.offset_column.is_some() {
        options = options.skip_replayed();
    }
    if args.commit_rows.is_some() {
        options = options.commit_rows(u64::MAX);
    }
    if args.no_compact {
        options = options.compaction(None);
    }
    let writer = table.writer(options).await.map_err(|error| match error {
        Error::StaleTail { .. } => anyhow::anyhow!(
            error.to_string().replace("set `skip_replayed`", "give --offset-column")
        ),
        other => other.into(),
    })?;
    let journal = Journal::new(
        (args.store != Store::Memory).then(|| store.tail_id()),
        args.abandon_interrupted,
    );

    // A refusal here must leave the store's rows uncommitted, so it does not close the writer.
    let interrupted = journal.interrupted(&writer).await?;
    // Its rows in the store have the next offsets, so no other file's may come before the rest.
    if interrupted.is_some() && args.columns.offset_column.is_none() {
        sources.sort_by_cached_key(|source| {
            position::identity(&source.input.path).ok() != interrupted
        });
    }
    let outages = Arc::new(Outages::new(&args.table.location));
    let mut job = Job::new(&args, &writer, journal, interrupted, rejects, outages.clone());
    let run_and_close = async {
        let outcome = job.run(sources).await;
        // Whatever ended the run, the rows before it are good.
        (outcome, outages.outlast(async || Ok(writer.close().await?)).await)
    };
    let (outcome, closed) = tokio::select! {
        ended = run_and_close => ended,
        never = outages.watch(&writer) => match never {},
    };
    if job.missed_deletes > 0 {
        output::note(missed_deletes::warning(job.missed_deletes));
    }
    if writer.metrics().failed_compactions > 0 {
        output::note(
            "warning: background compaction failed, which loses no row; `freshlake compact` tries it again, and says why",
        );
    }
    let totals = job.totals;
    let version = match closed {
        Ok(version) => version,
        Err(error) => return Err(outcome.err().unwrap_or(error)),
    };
    let seconds = started.elapsed().as_secs_f64();
    let rate = (totals.rows as f64 / seconds) as u64;
    output::note(format_args!(
        "{} written, {} skipped, {} rejected; version {version}; {seconds:.2} s, {}/s",
        counted(totals.rows, "row"),
        totals.skipped,
        totals.rejected,
        counted(rate, "row")
    ));
    outcome?;
    let mut stats = serde_json::to_value(totals)?;
    for (name, value) in [
        ("version", version.get()),
        ("commits", writer.metrics().commits),
        ("rows_per_second", rate),
    ] {
        stats[name] = value.into();
    }
    Ok(stats)
}

async fn open_table(args: &IngestArgs, sources: &mut [Source]) -> Result<Table> {
    let names = |schema: &Schema| {
        schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>()
    };
    let table = match args.table.open().await {
        Err(Error::NotATable { .. }) => {
            let schema = match &args.flags.schema {
                Some(schema) => schema.clone(),
                // The main thread runs no other task, so it may block.
                None => survey::infer_schema(sources, &args.flags.key, &args.columns)?,
            };
            if schema.fields().is_empty() {
                bail!("the input has no rows to infer a schema from; give --schema");
            }
            shape::check_flags(&args.columns, &schema)?;
            let table =
                Table::open_or_create(&args.table.location, args.flags.definition(schema)).await?;
            create::announce(&args.table.location, &table.config());
            table
        }
        opened => opened?,
    };
    args.flags.check(&table.config())?;
    shape::check_flags(&args.columns, table.config().schema())?;
    // Without a header, the order of --schema is that of the fields.
    let columns = names(args.flags.schema.as_ref().unwrap_or(table.config().schema()));
    sources.iter_mut().for_each(|source| source.input.known_columns = columns.clone());
    Ok(table)
}

//! `freshlake delete`, `update`, `compact`, `vacuum` and `verify`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use freshlake::{CompactOptions, EditReport, Expr, PendingEdit, Table, VacuumOptions};
use indicatif::HumanBytes;
use serde_json::json;

use crate::Stats;
use crate::args::{TableArg, TableLocation, misuse};
use crate::output::{self, counted};

#[derive(Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    table: TableArg,
    /// A SQL expression that is true of the rows; `true` means all
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: String,
    /// Only count the rows, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct UpdateArgs {
    #[command(flatten)]
    rows: DeleteArgs,
    /// A column and its new value, as in 'amount = amount * 2'; may be repeated
    #[arg(long, value_name = "C = EXPR", required = true)]
    set: Vec<String>,
}

pub async fn delete(args: DeleteArgs) -> Result<Stats> {
    let table = args.table.open().await?;
    let filter = Expr::parse(&args.filter)?;

    if args.dry_run {
        let pending = table.plan_delete(filter).await?;
        return Ok(report_dry_run(&table, pending, "deleted").await);
    }
    let report = table.delete(filter).await?;
    Ok(report_edit(report, "deleted"))
}

pub async fn update(args: UpdateArgs) -> Result<Stats> {
    let table = args.rows.table.open().await?;
    let assignments = Expr::parse_assignments(&args.set.join(", "))?;
    let filter = Expr::parse(&args.rows.filter)?;

    if args.rows.dry_run {
        // Planning computes the new rows too, so a value that does not fit fails the dry run.
        let pending = table.plan_update(assignments, filter).await?;
        return Ok(report_dry_run(&table, pending, "updated").await);
    }
    let report = table.update(assignments, filter).await?;
    Ok(report_edit(report, "updated"))
}

/// Gives up a planned edit, prints what it would have done, and returns its counters.
async fn report_dry_run(table: &Table, pending: PendingEdit, verb: &str) -> Stats {
    let rows = pending.rows();
    pending.discard().await;

    let version = table.last_snapshot().version();
    output::note(format_args!("{} would be {verb}; version {version}", counted(rows, "row")));
    json!({"rows": rows, "version": version.get(), "replans": 0})
}

/// Prints what a delete or an update did, and returns its counters.
fn report_edit(report: EditReport, verb: &str) -> Stats {
    let rows = counted(report.rows, "row");
    output::note(format_args!("{rows} {verb}; version {}", report.version));
    json!({"rows": report.rows, "version": report.version.get(), "replans": report.replans})
}

#[derive(Args)]
pub struct CompactArgs {
    #[command(flatten)]
    table: TableArg,
    /// Rewrite every file, with this release's encodings
    #[arg(long)]
    all: bool,
}

pub async fn compact(args: CompactArgs) -> Result<Stats> {
    let mut options = CompactOptions::new();
    if args.all {
        options = options.rewrite_all();
    }

    let table = args.table.open().await?;
    let report = table.compact(options).await?;

    output::note(format_args!(
        "{} rewritten as {} ({}); version {}",
        counted(report.files_removed, "file"),
        report.files_added,
        HumanBytes(report.bytes_written),
        report.version
    ));
    Ok(json!({
        "files_removed": report.files_removed,
        "files_added": report.files_added,
        "bytes_written": report.bytes_written,
        "version": report.version.get(),
        "replans": report.replans,
    }))
}

#[derive(Args)]
pub struct VacuumArgs {
    #[command(flatten)]
    table: TableLocation,
    /// Keep the versions and files of this long [default: the table's setting, or 7d]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    retain: Option<Duration>,
    /// Allow a retention under one hour, which is safe only while nothing else uses the table
    #[arg(long)]
    force: bool,
    /// Only count what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub async fn vacuum(args: VacuumArgs) -> Result<Stats> {
    let mut options = VacuumOptions::new();
    if let Some(retention) = args.retain {
        options = options.retain(retention);
    }
    if args.force {
        options = options.force();
    }
    if args.dry_run {
        options = options.dry_run();
    }

    let table = args.table.open().await?;
    let report = match table.vacuum(options).await {
        Ok(report) => report,
        // The library refuses a short retention, but cannot name the flag that allows one.
        Err(freshlake::Error::InvalidArgument { reason, .. }) => {
            return Err(misuse(format!("{reason}, with --force")));
        }
        Err(error) => return Err(error.into()),
    };

    let counts = [
        counted(report.data_files, "data file"),
        counted(report.deletion_vector_files, "deletion vector file"),
        counted(report.sidecars, "sidecar"),
        counted(report.log_files, "log file"),
    ];
    let verb = if args.dry_run { "would remove" } else { "removed" };
    output::note(format_args!("{verb} {} ({})", counts.join(", "), HumanBytes(report.bytes)));
    Ok(serde_json::to_value(report)?)
}

pub async fn verify(table: TableLocation) -> Result<Stats> {
    let table = table.open().await?;
    let report = table.verify().await?;

    for problem in &report.problems {
        output::note(problem);
    }
    if !report.problems.is_empty() {
        let problems = counted(report.problems.len() as u64, "problem");
        bail!("version {} has {problems}", report.version);
    }

    let files = counted(report.files, "file");
    let rows = counted(report.rows, "row");
    output::note(format_args!("version {} is sound: {files}, {rows}", report.version));
    Ok(json!({"version": report.version.get(), "files": report.files, "rows": report.rows}))
}

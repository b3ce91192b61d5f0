//! `freshlake delete`, `update`, `compact`, `vacuum` and `verify`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use freshlake::internal::expr::parse_assignments;
use freshlake::{CompactOptions, EditReport, Expr, VacuumOptions};
use indicatif::HumanBytes;
use serde_json::json;

use crate::Stats;
use crate::args::{TableArg, misuse};
use crate::output::{self, counted};

#[derive(Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    table: TableArg,
    /// A SQL expression that is true of the rows; `true` means all
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filter: String,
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
    Ok(edited(args.table.open().await?.delete(Expr::parse(&args.filter)?).await?, "deleted"))
}

pub async fn update(UpdateArgs { rows, set }: UpdateArgs) -> Result<Stats> {
    Ok(edited(
        rows.table
            .open()
            .await?
            .update(parse_assignments(&set.join(", "))?, Expr::parse(&rows.filter)?)
            .await?,
        "updated",
    ))
}

fn edited(report: EditReport, verb: &str) -> Stats {
    output::note(format_args!(
        "{} {verb}; version {}",
        counted(report.rows, "row"),
        report.version
    ));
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
    let options =
        if args.all { CompactOptions::new().rewrite_all() } else { CompactOptions::new() };
    let report = args.table.open().await?.compact(options).await?;
    output::note(format_args!(
        "{} rewritten as {} ({}); version {}",
        counted(report.files_removed, "file"),
        report.files_added,
        HumanBytes(report.bytes_written),
        report.version
    ));
    Ok(
        json!({"files_removed": report.files_removed, "files_added": report.files_added, "bytes_written": report.bytes_written, "version": report.version.get(), "replans": report.replans}),
    )
}

#[derive(Args)]
pub struct VacuumArgs {
    #[command(flatten)]
    table: TableArg,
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
    let report = match args.table.open().await?.vacuum(options).await {
        Err(freshlake::Error::InvalidArgument { reason, .. }) => {
            return Err(misuse(format!("{reason}, with --force")));
        }
        report => report?,
    };
    let counts = [
        (report.data_files, "data file"),
        (report.deletion_vector_files, "deletion vector file"),
        (report.sidecars, "sidecar"),
        (report.log_files, "log file"),
    ];
    let verb = if args.dry_run { "would remove" } else { "removed" };
    output::note(format_args!(
        "{verb} {} ({})",
        counts.map(|(count, noun)| counted(count, noun)).join(", "),
        HumanBytes(report.bytes)
    ));
    Ok(serde_json::to_value(report)?)
}

pub async fn verify(table: TableArg) -> Result<Stats> {
    let report = table.open().await?.verify().await?;
    report.problems.iter().for_each(output::note);
    if !report.problems.is_empty() {
        bail!(
            "version {} has {}",
            report.version,
            counted(report.problems.len() as u64, "problem")
        );
    }
    output::note(format_args!(
        "version {} is sound: {}, {}",
        report.version,
        counted(report.files, "file"),
        counted(report.rows, "row")
    ));
    Ok(json!({"version": report.version.get(), "files": report.files, "rows": report.rows}))
}

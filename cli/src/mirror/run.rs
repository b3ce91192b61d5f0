//! Running or removing a mirror, and wording its errors in terms of flags.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use freshlake_source_postgres::{Error, Mirror, MirrorOptions, Removal, StopHandle};

use super::MirrorArgs;
use super::console::Console;
use crate::args::misuse;
use crate::listen::Listener;
use crate::output::{self, counted};
use crate::signals::Signals;
use crate::{Stats, wording};

const SLOT_REMINDER: &str = "the slot makes the server keep its log until the next run; if there will be none, run this with --drop";

pub async fn run(args: MirrorArgs) -> Result<Stats> {
    let started = Instant::now();
    let is_service = args.service.start_log(args.follow);
    let mirror = Mirror::new(&args.url, &args.lake, options(&args)).map_err(with_flags)?;
    if args.lake.starts_with("postgres://") || args.lake.starts_with("postgresql://") {
        return Err(misuse("LAKE must be a folder, or the URL of one on object storage"));
    }
    if args.drop {
        return Ok(show_removal(&mirror.remove().await.map_err(with_flags)?));
    }

    let listener = Listener::start(&args.listen, Some(&args.lake)).await?;
    let console = Arc::new(Console::new(!is_service));
    let observer = console.clone();
    let stop = StopHandle::new();
    tokio::spawn(obey(Signals::listen(), stop.clone()));
    let observe_writer = listener.writer_observer();
    let mirror = mirror
        .on_event(move |event| observer.show(event))
        .monitor(args.service.serve_metrics("freshlake_mirror").await?)
        .on_writer(move |opened| observe_writer(opened.schema, opened.table, opened.writer))
        .stop_handle(stop);

    let outcome = mirror.run().await;
    if console.has_slot() {
        output::remark(SLOT_REMINDER);
    }
    let report = outcome.map_err(with_flags)?;

    let seconds = started.elapsed().as_secs_f64();
    output::note(format_args!(
        "{} mirrored, {} copied; {} written; {seconds:.2} s",
        counted(report.tables, "table"),
        report.copies,
        counted(report.rows, "row"),
    ));
    Ok(serde_json::json!({
        "tables": report.tables,
        "copies": report.copies,
        "rows": report.rows,
        "commits": report.commits,
    }))
}

fn options(args: &MirrorArgs) -> MirrorOptions {
    let mut options = MirrorOptions::new()
        .follow(args.follow)
        .commit_interval(args.commit_interval)
        .retry_for(args.service.retry_for);
    options = args.tables.iter().fold(options, MirrorOptions::tables);
    options = args.append_only.iter().fold(options, MirrorOptions::append_only);
    options = args.as_text.iter().fold(options, MirrorOptions::as_text);
    if let Some(name) = &args.slot {
        options = options.slot(name);
    }
    if let Some(connections) = args.copy_connections {
        options = options.copy_connections(connections);
    }
    if let Some(bytes) = args.memory {
        options = options.memory_budget_bytes(bytes);
    }
    if let Some(interval) = args.service.vacuum_every {
        options = options.vacuum_every(interval);
    }
    options
}

async fn obey(signals: Signals, stop: StopHandle) {
    signals.first().await;
    output::note("stopping: committing the transactions taken");
    stop.stop();
}

fn show_removal(removal: &Removal) -> Stats {
    let slot = &removal.slot;
    match (removal.had_slot, removal.had_record) {
        (true, _) => output::note(format_args!("dropped the slot {slot} and its publications")),
        (false, true) => output::note(format_args!(
            "removed the lake's mirror; this server has no slot {slot} of that mirror, so if another one has, drop it there"
        )),
        (false, false) => output::note(format_args!("there is no mirror with the slot {slot}")),
    }
    serde_json::json!({"slots_dropped": u8::from(removal.had_slot)})
}

fn with_flags(error: Error) -> anyhow::Error {
    let flags = match &error {
        Error::InvalidUrl { .. } | Error::InvalidOption { .. } => return misuse(error.to_string()),
        Error::NoTables => "--tables, --append-only".into(),
        Error::SlotTaken { slot, .. } => format!("--slot NAME, or --drop --slot {slot}"),
        Error::OtherSlot { slot, .. } => format!("--slot {slot}"),
        Error::CannotResume { .. } => "--drop removes it".into(),
        Error::Value { table, column, .. } => format!("--as-text '{table}.{column}'"),
        Error::InTable { source, .. } => {
            return anyhow!(wording::reword(error.to_string(), &**source));
        }
        Error::Table(source) => return anyhow!(wording::reword(error.to_string(), source)),
        _ => return error.into(),
    };
    anyhow!("{error} ({flags})")
}

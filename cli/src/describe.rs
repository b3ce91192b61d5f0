//! `freshlake info` and `freshlake history`.

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use freshlake::arrow::array::{
    ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array,
};
use freshlake::internal::schema::type_name;
use freshlake::{CommitInfo, Snapshot};
use indicatif::HumanBytes;
use serde_json::{Map, Value, json};

use crate::Stats;
use crate::args::{TableArg, misuse};
use crate::output::{self, Format, OutputFlag};

#[derive(Args)]
pub struct InfoArgs {
    #[command(flatten)]
    table: TableArg,
    #[command(flatten)]
    output: OutputFlag,
}

pub async fn info(args: InfoArgs) -> Result<Stats> {
    let view = args.table.open().await?.view().await?;
    let facts = facts(view.snapshot(), view.scan().count().await?);
    match args.output.format() {
        Format::Table => output::print(for_people(&facts))?,
        Format::Jsonl => output::print(&facts)?,
        Format::Csv | Format::Spreadsheet | Format::Arrow => {
            return Err(misuse("info prints a table or jsonl"));
        }
    }
    Ok(json!({"version": facts["version"]}))
}

fn facts(snapshot: &Snapshot, rows: u64) -> Value {
    let config = snapshot.config();
    let (files, bytes, deleted) = snapshot.files().fold((0, 0u64, 0u64), |sum, file| {
        (sum.0 + 1, sum.1.saturating_add(file.bytes), sum.2.saturating_add(file.deleted_rows))
    });
    let columns = config.schema().fields().iter().map(|field| {
        json!({"name": field.name(), "type": type_name(field), "nullable": field.is_nullable()})
    });
    let watermarks = snapshot.watermarks().map(|(shard, at)| (shard.to_string(), at.get().into()));
    let [ingested, sources] = crate::ingest::files_among(snapshot).map(|all| {
        all.into_iter().map(|(name, at)| (name.into(), at.into())).collect::<Map<_, _>>()
    });
    json!({
        "id": config.id().as_str(),
        "version": snapshot.version().get(),
        "mode": config.mode().to_string(),
        "key": config.key(),
        "partition_by": config.partition_by(),
        "buckets": config.buckets(),
        "rows": rows,
        "deleted_rows": deleted,
        "deleted_share": deleted as f64 / rows.saturating_add(deleted).max(1) as f64,
        "files": files,
        "bytes": bytes,
        "schema": columns.collect::<Vec<_>>(),
        "watermarks": watermarks.collect::<Map<_, _>>(),
        "sources": sources,
        "ingested": ingested,
        "properties": config.properties(),
    })
}

fn for_people(facts: &Value) -> String {
    fn text(value: &Value) -> String {
        match value {
            Value::String(text) => output::inert(text),
            Value::Array(names) if names.is_empty() => "none".into(),
            Value::Array(names) => names.iter().map(text).collect::<Vec<_>>().join(", "),
            other => other.to_string(),
        }
    }
    let mut lines: Vec<_> = ["id", "version", "mode", "key", "partition_by", "buckets", "rows"]
        .map(|name| format!("{:14}{}", name.replace('_', " "), text(&facts[name])))
        .into();
    lines.push(format!(
        "deleted rows  {} ({:.1}% of those stored)",
        facts["deleted_rows"],
        100.0 * facts["deleted_share"].as_f64().unwrap_or(0.0)
    ));
    lines.push(format!(
        "files         {} ({})\n\nschema",
        facts["files"],
        HumanBytes(facts["bytes"].as_u64().unwrap_or(0))
    ));
    let column = |column: &Value| {
        format!(
            "  {} {}{}",
            text(&column["name"]),
            text(&column["type"]),
            if column["nullable"] == true { "" } else { " not null" }
        )
    };
    lines.extend(facts["schema"].as_array().into_iter().flatten().map(column));
    for (section, entries) in ["watermarks", "sources", "ingested", "properties"]
        .into_iter()
        .filter_map(|name| Some((name, facts[name].as_object().filter(|all| !all.is_empty())?)))
    {
        lines.push(format!("\n{section}"));
        lines.extend(
            entries
                .iter()
                .map(|(name, value)| format!("  {} = {}", output::inert(name), text(value))),
        );
    }
    lines.join("\n")
}

#[derive(Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    table: TableArg,
    /// Only the newest N commits
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    output: OutputFlag,
}

pub async fn history(args: HistoryArgs) -> Result<Stats> {
    let commits = args.table.open().await?.history(args.limit.unwrap_or(usize::MAX)).await?;
    let numbers = |of: fn(&CommitInfo) -> u64| {
        Arc::new(commits.iter().map(of).collect::<UInt64Array>()) as ArrayRef
    };
    let texts = |of: fn(&CommitInfo) -> Option<&str>| {
        Arc::new(commits.iter().map(of).collect::<StringArray>()) as ArrayRef
    };
    let times = TimestampMillisecondArray::from_iter_values(
        commits.iter().map(|commit| commit.timestamp_ms),
    )
    .with_timezone("UTC");
    args.output.print(&RecordBatch::try_from_iter([
        ("version", numbers(|commit| commit.version.get())),
        ("timestamp", Arc::new(times)),
        ("operation", texts(|commit| commit.operation.as_deref())),
        ("files_added", numbers(|commit| commit.files_added)),
        ("files_removed", numbers(|commit| commit.files_removed)),
        ("files_changed", numbers(|commit| commit.files_changed)),
        ("engine", texts(|commit| commit.engine.as_deref())),
    ])?)?;
    Ok(json!({"commits": commits.len()}))
}

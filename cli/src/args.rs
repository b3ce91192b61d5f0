//! The commands, and the flags that several share.

use clap::{Args, Parser, Subcommand};

use crate::create::CreateArgs;
use crate::describe::{HistoryArgs, InfoArgs};
use crate::ingest::IngestArgs;
use crate::query::{GetArgs, ScanArgs};

/// Stream rows into Delta Lake tables, exactly once, and query them.
#[derive(Parser)]
#[command(
    name = "freshlake",
    version,
    after_help = "Examples:
  freshlake ingest orders orders.csv --key id
  freshlake scan orders --where \"status = 'paid'\" --columns id,amount
  freshlake get orders 1002

Rows go to stdout, and all else to stderr. The exit code is 0 on success, 1 on failure and 2 on misuse."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// End with a JSON line of counters on stderr
    #[arg(long, global = true)]
    pub stats: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create an empty table
    #[command(
        after_help = "Example:\n  freshlake create orders --schema 'id long, status string, amount decimal(9,2)' --key id"
    )]
    Create(CreateArgs),
    /// Add files or a pipe to a table, creating it if need be; a second run adds only what is missing
    #[command(after_help = "Examples:
  freshlake ingest orders orders.csv --key id
  freshlake ingest orders changes.csv --op-column op --rejects bad.jsonl
  tail -f events.jsonl | freshlake ingest orders - --format debezium --commit-interval 1s")]
    Ingest(Box<IngestArgs>),
    /// Print a table's rows
    #[command(
        after_help = "Examples:\n  freshlake scan orders --where 'amount > 100' --columns id,status\n  freshlake scan orders --version 1 --count"
    )]
    Scan(ScanArgs),
    /// Print the rows with these keys
    #[command(
        after_help = "Examples:\n  freshlake get orders 1002 1003\n  freshlake get stock berlin 17    # a key of two columns"
    )]
    Get(GetArgs),
    /// Show a table's schema, settings, files and watermarks
    #[command(after_help = "Example:\n  freshlake info orders")]
    Info(InfoArgs),
    /// List a table's commits, newest first
    #[command(after_help = "Example:\n  freshlake history orders --limit 10")]
    History(HistoryArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(freshlake completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct TableArg {
    /// The table's folder or URL
    #[arg(value_name = "TABLE", value_hint = clap::ValueHint::DirPath, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub location: String,
}

impl TableArg {
    pub async fn open(&self) -> freshlake::Result<freshlake::Table> {
        freshlake::Table::open(&self.location).await
    }
}

/// Flags that parse, but do not go together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);

pub fn misuse(reason: impl Into<String>) -> anyhow::Error {
    Misuse(reason.into()).into()
}

/// Parses `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

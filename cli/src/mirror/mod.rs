//! `freshlake mirror`. The work is done by `freshlake_source_postgres`.
//!
//! A build without the `postgres` feature still has the command, so that it can say how to get it.

#[cfg(feature = "postgres")]
mod console;
#[cfg(feature = "postgres")]
mod run;

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

#[cfg(feature = "postgres")]
pub use self::run::run;
use crate::args::{interval, positive_size};
use crate::listen::ListenFlags;
use crate::service::ServiceFlags;

#[derive(Args)]
pub struct MirrorArgs {
    /// The database, as in postgres://user@host:5432/database?sslmode=require
    #[arg(value_name = "URL")]
    url: String,
    /// The folder or URL under which each table is kept, as SCHEMA/TABLE
    #[arg(value_name = "LAKE", value_hint = clap::ValueHint::DirPath, value_parser = NonEmptyStringValueParser::new())]
    lake: String,
    /// Take only these tables, as in 'public.*,billing.invoices' [default: all that have a key]
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    tables: Vec<String>,
    /// Also take these tables, which need no key, and only their inserts
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    append_only: Vec<String>,
    /// Store these columns as PostgreSQL prints them, as in orders.amount
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    as_text: Vec<String>,
    /// The name of the slot and the publications; the lake remembers it [default: freshlake]
    #[arg(long, value_name = "NAME")]
    slot: Option<String>,
    /// Go on with new changes and tables until a signal comes
    #[arg(long)]
    follow: bool,
    /// Remove the slot and the publications, and leave the lake's tables as they are
    #[arg(long, conflicts_with_all = ["follow", "listen", "tables", "append_only", "as_text", "commit_interval", "copy_connections", "memory", "vacuum_every", "metrics"])]
    drop: bool,
    /// Commit each table that has changes at least this often
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = interval)]
    commit_interval: Duration,
    /// How many connections copy at once [default: one for each core, from 2 to 4]
    #[arg(long, value_name = "N")]
    copy_connections: Option<usize>,
    /// Memory that all tables share, for their rows and their caches [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    memory: Option<u64>,
    #[command(flatten)]
    service: ServiceFlags,
    #[command(flatten)]
    listen: ListenFlags,
}

#[cfg(not(feature = "postgres"))]
pub async fn run(_: MirrorArgs) -> anyhow::Result<crate::Stats> {
    Err(crate::args::misuse(
        "this build cannot read PostgreSQL; install freshlake-cli with `--features postgres`",
    ))
}

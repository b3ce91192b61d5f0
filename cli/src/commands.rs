//! The subcommands, and the function that runs each.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::alter::{self, AlterArgs, RestoreArgs};
use crate::args::TableLocation;
use crate::changes::{self, ChangesArgs};
use crate::create::{self, CreateArgs};
use crate::describe::{self, HistoryArgs, InfoArgs};
use crate::ingest::{self, IngestArgs};
use crate::maintain::{self, CompactArgs, DeleteArgs, UpdateArgs, VacuumArgs};
use crate::mirror::{self, MirrorArgs};
use crate::query::{self, GetArgs, ScanArgs};
use crate::serve::{self, ServeArgs};
use crate::sql::{self, SqlArgs};
use crate::tail::{self, TailArgs};
use crate::{Stats, output};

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
    /// Add files, a pipe or another table's rows to a table, creating it if need be; a second run adds only what is missing
    #[command(after_help = "Examples:
  freshlake ingest orders orders.csv --key id
  freshlake ingest orders changes.csv --op-column op --rejects bad.jsonl
  freshlake ingest events incoming/ --follow --metrics 127.0.0.1:9464
  freshlake ingest copy --from-table orders --follow
  freshlake ingest orders kafka://localhost:9092/orders --key id --follow --group lake
  tail -f events.jsonl | freshlake ingest orders - --format debezium --commit-interval 1s")]
    Ingest(Box<IngestArgs>),
    /// Keep a folder of tables equal to a PostgreSQL database
    #[command(after_help = "Examples:
  freshlake mirror postgres://mirror@localhost/shop lake
  freshlake mirror postgres://mirror@localhost/shop lake --tables 'public.*' --append-only events --follow
  freshlake mirror postgres://mirror@localhost/shop lake --drop

The password comes from the URL, PGPASSWORD or ~/.pgpass. The mirror's slot makes the server keep its log until the next run has read it, so use --drop on a mirror that will not run again.")]
    Mirror(Box<MirrorArgs>),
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
    /// Run a SQL statement over tables, or on a server; needs a build with the `sql` feature
    #[command(after_help = "Examples:
  freshlake sql --table o=orders 'SELECT status, sum(amount) FROM o GROUP BY status'
  freshlake sql --lake lake 'DELETE FROM public.orders WHERE amount = 0'
  freshlake sql --server grpc://127.0.0.1:8815 'SHOW TABLES'")]
    Sql(SqlArgs),
    /// Answer Flight SQL for a folder of tables; needs a build with the `serve` feature
    #[command(after_help = "Examples:
  freshlake serve lake
  freshlake serve lake --store log:lake.log
  freshlake serve lake --listen 0.0.0.0:8815 --token-file token --tls-cert cert.pem --tls-key key.pem

Without --listen, the address is 127.0.0.1:8815.")]
    Serve(Box<ServeArgs>),
    /// Delete committed rows
    #[command(
        after_help = "Example:\n  freshlake delete orders --where \"status = 'new' AND amount < 10\""
    )]
    Delete(DeleteArgs),
    /// Change committed rows
    #[command(
        after_help = "Example:\n  freshlake update orders --set 'amount = amount * 2' --where 'id = 1001'"
    )]
    Update(UpdateArgs),
    /// Change a table's columns, properties, buckets or key, in one commit
    #[command(after_help = "Examples:
  freshlake alter orders --widen 'quantity long' --rename customer=buyer
  freshlake alter orders --drop note --add 'note int'

Drops apply first, then renames, widenings and additions. Names must match exactly.")]
    Alter(Box<AlterArgs>),
    /// Put back the rows and columns of an older version, as a new commit
    #[command(after_help = "Example:\n  freshlake restore orders --version 12")]
    Restore(RestoreArgs),
    /// Print each commit's row changes, with before and after images
    #[command(
        after_help = "Examples:\n  freshlake changes orders --from 2\n  freshlake changes orders --cursor orders.cursor --follow"
    )]
    Changes(ChangesArgs),
    /// Rewrite small and much-deleted files
    #[command(after_help = "Example:\n  freshlake compact orders")]
    Compact(CompactArgs),
    /// Remove the files that no retained version needs
    #[command(after_help = "Example:\n  freshlake vacuum orders --retain 2d --dry-run")]
    Vacuum(VacuumArgs),
    /// Check that a table's files are present, sound and as its log says, and each key there once
    #[command(after_help = "Example:\n  freshlake verify orders")]
    Verify(TableLocation),
    /// Print the rows of a log store, committed or not, with their kinds and offsets
    #[command(
        after_help = "Examples:\n  freshlake tail orders.log --follow\n  freshlake tail orders.log --shard bucket-0 --output arrow > bucket-0.arrows"
    )]
    Tail(TailArgs),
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

impl Command {
    pub async fn run(self) -> Result<Stats> {
        match self {
            Self::Create(args) => create::run(args).await,
            Self::Ingest(args) => ingest::run(*args).await,
            Self::Mirror(args) => mirror::run(*args).await,
            Self::Scan(args) => query::scan(args).await,
            Self::Get(args) => query::get(args).await,
            Self::Delete(args) => maintain::delete(args).await,
            Self::Update(args) => maintain::update(args).await,
            Self::Alter(args) => alter::alter(*args).await,
            Self::Restore(args) => alter::restore(args).await,
            Self::Changes(args) => changes::run(args).await,
            Self::Compact(args) => maintain::compact(args).await,
            Self::Vacuum(args) => maintain::vacuum(args).await,
            Self::Verify(table) => maintain::verify(table).await,
            Self::Sql(args) => sql::run(args).await,
            Self::Serve(args) => serve::run(*args).await,
            Self::Tail(args) => tail::run(args),
            Self::Info(args) => describe::info(args).await,
            Self::History(args) => describe::history(args).await,
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<Stats> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "freshlake", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(serde_json::json!({}))
}

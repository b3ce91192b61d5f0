//! The `freshlake` command. It is a library only for the fuzz targets, and has no stable API.

#![allow(missing_docs, reason = "internal")]

mod args;
mod changes;
mod create;
mod describe;
mod ingest;
mod input;
mod maintain;
mod output;
mod query;
mod signals;
mod sql;
mod stores;
mod tail;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::args::{Cli, Command, Misuse};

#[doc(hidden)]
pub mod internal {
    pub use crate::ingest::Source;
    pub use crate::input::convert::Converter;
    pub use crate::input::infer::Inference;
    pub use crate::input::{Chunk, Input, InputFlags};
}

/// Counters for `--stats`.
type Stats = serde_json::Value;

#[doc(hidden)]
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let finished =
        tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
            let finished = runtime.block_on(run(cli.command));
            // A thread may be waiting for input that will never come.
            runtime.shutdown_background();
            finished
        });
    match finished {
        Ok(stats) => {
            if cli.stats {
                output::note(stats);
            }
            ExitCode::SUCCESS
        }
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {}", explain(&error)));
            ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
        }
    }
}

async fn run(command: Command) -> anyhow::Result<Stats> {
    match command {
        Command::Create(args) => create::run(args).await,
        Command::Ingest(args) => ingest::run(*args).await,
        Command::Scan(args) => query::scan(args).await,
        Command::Get(args) => query::get(args).await,
        Command::Delete(args) => maintain::delete(args).await,
        Command::Update(args) => maintain::update(args).await,
        Command::Changes(args) => changes::run(args).await,
        Command::Compact(args) => maintain::compact(args).await,
        Command::Vacuum(args) => maintain::vacuum(args).await,
        Command::Verify(table) => maintain::verify(table).await,
        Command::Sql(args) => sql::run(args).await,
        Command::Tail(args) => tail::run(args),
        Command::Info(args) => describe::info(args).await,
        Command::History(args) => describe::history(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "freshlake", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())
                .map(|()| serde_json::json!({}))
        }
    }
}

/// The error and its causes, without those that a message already quotes.
fn explain(error: &anyhow::Error) -> String {
    error
        .chain()
        .map(ToString::to_string)
        .reduce(|told, cause| if told.contains(&cause) { told } else { format!("{told}: {cause}") })
        .unwrap_or_default()
}

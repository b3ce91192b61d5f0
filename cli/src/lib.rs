//! The `freshlake` command: its flags, what it prints, and signals. It has no stable API.

// `commands` imports the subcommands. They import `args`, `output`, `signals` and `stores`, none of
// which imports a subcommand.
mod args;
mod changes;
mod commands;
mod create;
mod describe;
mod ingest;
mod maintain;
mod output;
mod query;
mod signals;
mod sql;
mod stores;
mod tail;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Misuse;
use crate::commands::{Cli, Command};

/// Counters for `--stats`.
type Stats = serde_json::Value;

/// Runs the command that the process's arguments name.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match run(cli.command) {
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

fn run(command: Command) -> anyhow::Result<Stats> {
    let runtime = tokio::runtime::Runtime::new()?;
    let finished = runtime.block_on(command.run());
    // A thread may be waiting for input that will never come.
    runtime.shutdown_background();
    finished
}

/// The error and its causes, without those that a message already quotes.
fn explain(error: &anyhow::Error) -> String {
    let mut told = error.to_string();
    for cause in error.chain().skip(1) {
        let cause = cause.to_string();
        if !told.contains(&cause) {
            told = format!("{told}: {cause}");
        }
    }
    told
}

//! The arguments that several subcommands share, and the error for their misuse.

use clap::Args;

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

/// Flags that parse, but do not go together. It makes the exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Misuse {
    reason: String,
}

pub fn misuse(reason: impl Into<String>) -> anyhow::Error {
    Misuse { reason: reason.into() }.into()
}

/// Parses `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected NAME=VALUE"),
    }
}

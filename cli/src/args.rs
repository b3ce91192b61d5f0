//! The arguments that several subcommands share, and the error for their misuse.

use std::time::Duration;

use clap::Args;
use freshlake::{Location, Table};

/// The table of a subcommand that has no use for caches.
#[derive(Args)]
pub struct TableLocation {
    /// The table's folder or URL
    #[arg(value_name = "TABLE", value_hint = clap::ValueHint::DirPath, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub location: String,
}

impl TableLocation {
    pub async fn open(&self) -> freshlake::Result<Table> {
        Table::open(&self.location).await
    }
}

#[derive(Args)]
pub struct TableArg {
    #[command(flatten)]
    place: TableLocation,
    #[command(flatten)]
    pub caches: CacheFlags,
}

impl TableArg {
    pub fn location(&self) -> &str {
        &self.place.location
    }

    pub fn with_budgets(&self) -> Location {
        self.caches.location(self.location())
    }

    pub async fn open(&self) -> freshlake::Result<Table> {
        Table::open(self.with_budgets()).await
    }
}

#[derive(Args)]
pub struct CacheFlags {
    /// Memory for caching a table's key index [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Memory")]
    index_memory: Option<u64>,
    /// Memory for caching a table's file footers and deletion vectors [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Memory")]
    metadata_memory: Option<u64>,
}

impl CacheFlags {
    /// A table's folder or URL, with these budgets.
    pub fn location(&self, table: &str) -> Location {
        let mut location = Location::new(table);
        if let Some(bytes) = self.index_memory {
            location = location.index_budget_bytes(bytes);
        }
        if let Some(bytes) = self.metadata_memory {
            location = location.metadata_budget_bytes(bytes);
        }
        location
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

/// Parses a number of bytes, such as `512MiB` or `2GB`.
pub fn size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a whole number and a unit, as in 512MiB or 2GB";

    let unit_start = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (digits, unit) = text.split_at(unit_start);
    let count: u64 = digits.parse().map_err(|_| EXPECTED)?;
    let unit_bytes: u64 = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "t" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(EXPECTED),
    };
    count.checked_mul(unit_bytes).ok_or("it is too large")
}

pub fn positive_size(text: &str) -> Result<u64, &'static str> {
    match size(text)? {
        0 => Err("it must be more than zero"),
        bytes => Ok(bytes),
    }
}

/// Parses the time between two rounds of some work, such as `500ms` or `1h`.
pub fn interval(text: &str) -> Result<Duration, String> {
    let interval = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if interval.is_zero() {
        return Err("it must be more than zero".into());
    }
    Ok(interval)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_whole_number_of_a_unit() {
        let cases = [
            ("0", Some(0)),
            ("4096", Some(4096)),
            ("512MiB", Some(512 << 20)),
            ("64 m", Some(64 << 20)),
            ("2GB", Some(2_000_000_000)),
            ("1.5GiB", None),
            ("MiB", None),
            ("-1", None),
            ("99999999999TiB", None),
        ];
        for (text, expected) in cases {
            assert_eq!(size(text).ok(), expected, "{text}");
        }
    }
}

//! One rewrite of a whole table, in a process that does nothing else, so that the process's peak
//! memory is the rewrite's.

use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use freshlake::arrow::datatypes::DataType;
use freshlake::{Alteration, CompactOptions, Table};
use serde_json::{Value, json};

use crate::measure::{peak_rss_mib, timed};

#[derive(Clone, Copy)]
pub enum Rewrite {
    /// A compaction of every file. This is what the alterations are compared with.
    Compact,
    /// Widens `customer` from `integer` to `long`.
    Widen,
    /// Doubles the number of buckets.
    Rebucket,
}

/// What one rewrite took.
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

impl FromStr for Rewrite {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Compact, Self::Widen, Self::Rebucket]
            .into_iter()
            .find(|rewrite| rewrite.name() == name)
            .with_context(|| format!("there is no rewrite `{name}`"))
    }
}

impl Rewrite {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compact => "compact",
            Self::Widen => "widen",
            Self::Rebucket => "rebucket",
        }
    }

    /// Starts this program again to call [`run`], and blocks until it has ended.
    pub fn run_in_new_process(self, table_path: &Path) -> Result<Cost> {
        let output = Command::new(std::env::current_exe()?)
            .args(["rewrite", self.name()])
            .arg(table_path)
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "`{}` ended with {}", self.name(), output.status);

        let figures: Value = serde_json::from_slice(&output.stdout)?;
        Ok(Cost {
            seconds: figures["seconds"].as_f64().context("the rewrite gave no time")?,
            peak_mib: figures["peak_mib"].as_f64().context("the rewrite gave no peak memory")?,
        })
    }

    /// Returns how many of the table's files it replaced.
    async fn apply(self, table: &Table) -> Result<u64> {
        let alteration = match self {
            Self::Compact => {
                let report = table.compact(CompactOptions::new().rewrite_all()).await?;
                return Ok(report.files_removed);
            }
            Self::Widen => Alteration::new().widen_column("customer", DataType::Int64),
            Self::Rebucket => Alteration::new().buckets(2 * table.config().buckets()),
        };
        Ok(table.alter(alteration).await?.files_rewritten)
    }
}

pub async fn run(rewrite: Rewrite, table_path: &Path) -> Result<Value> {
    let table = Table::open(table_path).await?;
    let files = table.snapshot().await?.files().count() as u64;

    let replaced = timed(rewrite.apply(&table)).await?;
    ensure!(replaced.value == files, "it rewrote {} of the {files} files", replaced.value);
    Ok(json!({ "seconds": replaced.seconds, "peak_mib": peak_rss_mib() }))
}

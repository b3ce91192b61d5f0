//! `freshlake changes`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use freshlake::{ChangeKind, Cursor, FeedOptions};

use crate::Stats;
use crate::args::{TableArg, misuse, pair};
use crate::output::{Format, OutputFlag};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct ChangesArgs {
    #[command(flatten)]
    table: TableArg,
    /// The first version [default: 0]
    #[arg(long, value_name = "N")]
    from: Option<u64>,
    /// The last version [default: the latest]
    #[arg(long, value_name = "N")]
    to: Option<u64>,
    /// One difference over all the versions, instead of one for each
    #[arg(long)]
    net: bool,
    /// Stop after one page of at most N changes; with --follow, go on in such pages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_changes: Option<u32>,
    /// Start from this file if it exists, and save the position there after each page
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Wait for new commits
    #[arg(long)]
    follow: bool,
    /// Only these columns in the images
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    columns: Vec<String>,
    /// Only these operations: insert, update, delete
    #[arg(long, value_delimiter = ',', value_name = "OP,OP")]
    ops: Vec<ChangeKind>,
    /// Only this partition; may be repeated
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = pair)]
    partition: Vec<(String, String)>,
    #[command(flatten)]
    output: OutputFlag,
}

impl ChangesArgs {
    fn options(&self) -> Result<FeedOptions> {
        if self.from.zip(self.to).is_some_and(|(from, to)| from > to) {
            return Err(misuse("--from is after --to"));
        }
        let mut options = self.partition.iter().fold(
            FeedOptions::new().start_at(self.from.unwrap_or(0)),
            |options, (column, value)| options.partition(column, value),
        );
        if let Some(to) = self.to {
            options = options.end_at(to);
        }
        if let Some(changes) = self.max_changes {
            options = options.max_changes(changes as usize);
        }
        if self.net {
            options = options.net();
        }
        if !self.columns.is_empty() {
            options = options.columns(self.columns.iter().map(|name| name.trim()));
        }
        if !self.ops.is_empty() {
            options = options.kinds(self.ops.clone());
        }
        let Some(path) = &self.cursor else { return Ok(options) };
        match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(options),
            saved => saved
                .map_err(anyhow::Error::from)
                .and_then(|saved| Ok(options.resume(String::from_utf8_lossy(&saved).parse()?)))
                .with_context(|| path.display().to_string()),
        }
    }
}

pub async fn run(args: ChangesArgs) -> Result<Stats> {
    let (options, table) = (args.options()?, args.table.open().await?);
    // Without --follow, commits that arrive meanwhile are for the next run.
    let latest = table.snapshot().await?.version().get();
    if let Some(to) = args.to.filter(|&to| to > latest && !args.follow) {
        bail!("version {to} is not available: the latest is {latest}");
    }
    let last = args.to.or((!args.follow).then_some(latest));
    let mut feed = table.changes(last.into_iter().fold(options, FeedOptions::end_at)).await?;
    let (mut schema, mut saved) = (feed.schema().clone(), None);
    let mut printer = args.output.printer(schema.clone())?;
    loop {
        let page = feed.next_page().await?;
        if std::mem::replace(&mut schema, feed.schema().clone()) != schema
            && args.output.format() == Format::Arrow
        {
            bail!(
                "the table has gained columns, which an Arrow stream cannot; run this again from its cursor"
            );
        }
        page.iter().try_for_each(|page| printer.write(&page.changes))?;
        if args.follow || args.cursor.is_some() {
            printer.flush()?;
        }
        if let Some(path) = args.cursor.as_ref().filter(|_| saved.as_ref() != Some(feed.cursor())) {
            save(path, saved.insert(feed.cursor().clone()))
                .with_context(|| format!("cannot save the cursor to {}", path.display()))?;
        }
        if last.is_some_and(|last| feed.cursor().next_version().get() > last)
            || (args.max_changes.is_some() && !args.follow)
        {
            break;
        }
        if page.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    printer.finish()?;
    Ok(serde_json::to_value(feed.stats())?)
}

/// A crash leaves the old cursor or the new one.
fn save(path: &Path, cursor: &Cursor) -> Result<()> {
    let mut draft =
        tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    writeln!(draft, "{cursor}")?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

//! `freshlake changes`: printing a table's change feed.
//!
//! With `--cursor`, each page is printed and flushed before its cursor is saved. A crash between the
//! two makes the next run print that page again, so a change may be repeated but is never lost.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use freshlake::arrow::datatypes::{DataType, Schema};
use freshlake::{ChangeKind, Cursor, FeedOptions};

use crate::Stats;
use crate::args::{TableArg, misuse, pair};
use crate::create::schema_text;
use crate::output::{self, Extent, Format, OutputFlag};
use crate::small_file;

/// How long to wait before asking again, when the feed has no new page.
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
    fn feed_options(&self) -> Result<FeedOptions> {
        if let Some(from) = self.from
            && let Some(to) = self.to
            && from > to
        {
            return Err(misuse("--from is after --to"));
        }

        let mut options = FeedOptions::new().start_at(self.from.unwrap_or(0));
        for (column, value) in &self.partition {
            options = options.partition(column, value);
        }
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

        // A saved cursor takes the place of --from.
        if let Some(path) = &self.cursor {
            let saved = load_cursor(path).with_context(|| path.display().to_string())?;
            if let Some(cursor) = saved {
                options = options.resume(cursor);
            }
        }
        Ok(options)
    }

    /// A cursor would move past any changes that were left off the screen, so it gets them all.
    fn extent(&self) -> Extent {
        if self.follow || self.cursor.is_some() || self.max_changes.is_some() {
            return Extent::All;
        }
        Extent::Screenful { more: Some("--max-changes N") }
    }

    /// The last version to print, or `None` to follow the table without end.
    fn last_version(&self, latest: u64) -> Result<Option<u64>> {
        if self.follow {
            return Ok(self.to);
        }
        // Commits that arrive while this run prints are left for the next run.
        let to = self.to.unwrap_or(latest);
        if to > latest {
            bail!("version {to} is not available: the latest is {latest}");
        }
        Ok(Some(to))
    }
}

pub async fn run(args: ChangesArgs) -> Result<Stats> {
    let mut options = args.feed_options()?;
    let table = args.table.open().await?;
    let latest = table.snapshot().await?.version().get();
    let last_version = args.last_version(latest)?;
    if let Some(last) = last_version {
        options = options.end_at(last);
    }

    let mut feed = table.changes(options).await?;
    let mut schema = feed.schema().clone();
    let mut printer = args.output.printer(schema.clone(), args.extent())?;
    let stops_after_one_page = args.max_changes.is_some() && !args.follow;
    let mut saved_cursor: Option<Cursor> = None;
    loop {
        let page = feed.next_page().await?;
        if *feed.schema() != schema {
            schema = feed.schema().clone();
            announce_columns(&schema, args.output.format())?;
        }

        if let Some(page) = &page {
            printer.write(&page.changes)?;
        }
        if args.follow || args.cursor.is_some() {
            printer.flush()?;
        }

        let cursor = feed.cursor();
        if let Some(path) = &args.cursor
            && saved_cursor.as_ref() != Some(cursor)
        {
            save_cursor(path, cursor)
                .with_context(|| format!("cannot save the cursor to {}", path.display()))?;
            saved_cursor = Some(cursor.clone());
        }

        let is_past_end = last_version.is_some_and(|last| cursor.next_version().get() > last);
        if is_past_end || stops_after_one_page || printer.is_full() {
            break;
        }
        if page.is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    printer.finish()?;
    Ok(serde_json::to_value(feed.stats())?)
}

/// Tells that the images have other columns from here on, or fails if the format cannot show that.
///
/// The text formats can go on under their header, since each image is one JSON value.
fn announce_columns(changes: &Schema, format: Format) -> Result<()> {
    if format == Format::Arrow {
        bail!(
            "the table's columns have changed, and those of an Arrow stream cannot; run this again from its cursor"
        );
    }
    if let DataType::Struct(fields) = changes.field_with_name("after")?.data_type() {
        let columns = schema_text(&Schema::new(fields.clone()));
        output::remark(format_args!(
            "the table's columns have changed, so `before` and `after` now have: {columns}"
        ));
    }
    Ok(())
}

/// Returns `None` if the file does not exist, as on the first run.
fn load_cursor(path: &Path) -> Result<Option<Cursor>> {
    let text = match small_file::read(path) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let cursor: Cursor = text.parse()?;
    Ok(Some(cursor))
}

/// Renames a synced temporary file into place, so that a crash leaves the old cursor or the new one.
fn save_cursor(path: &Path, cursor: &Cursor) -> Result<()> {
    let absolute = std::path::absolute(path)?;
    let folder = absolute.parent().unwrap_or(path);

    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(temporary, "{cursor}")?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

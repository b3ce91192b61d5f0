//! The feed: differences, cut into pages.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use freshlake_core::internal::error::{history_gone, version_unavailable};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::read::view;
use freshlake_core::internal::state::State;
use freshlake_core::{Error, ReadView, Result, TableConfig, Version};
use futures::stream::{self, BoxStream, StreamExt};

use crate::cursor::{Contents, Within};
use crate::diff::{Budget, Diff};
use crate::options::Start;
use crate::touched::History;
use crate::window::Shape;
use crate::{Cursor, FeedOptions, FeedStats};

/// A feed that is asked for a second page reads ahead, up to this many pages' changes and bytes.
/// Otherwise a drain would decode each Parquet page once for every page of changes that it touches.
const READ_AHEAD: Budget = Budget { changes: 256, bytes: 8 };

/// Some changes, in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The columns `version` (`UInt64`), `op` (`Utf8`), `before` and `after`. An image is a struct
    /// of the table's columns, and is null where the change has none.
    pub changes: RecordBatch,
    /// Where the next page starts.
    pub cursor: Cursor,
    /// Whether rows or commits are left to look at. They may prove to change nothing.
    pub has_more: bool,
}

/// Reads a table's changes a page at a time. After an error it is still at its last page's cursor.
pub struct ChangeFeed {
    history: History,
    options: FeedOptions,
    config: Arc<TableConfig>,
    shape: Shape,
    folders: Vec<Vec<String>>,
    cursor: Cursor,
    diff: Option<Diff>,
    pages: u64,
    stats: FeedStats,
}

fn cursor_at(config: &TableConfig, options: &FeedOptions, next: Version) -> Cursor {
    Cursor(Contents {
        table: config.id().to_string(),
        filter: options.filter_hash(),
        next: next.get(),
        within: None,
    })
}

/// Opens a feed.
pub async fn open(lake: &Lake, options: FeedOptions) -> Result<ChangeFeed> {
    let state = lake.refresh().await?;
    let config = state.config().clone();
    let cursor = match &options.start {
        Start::Now => cursor_at(&config, &options, state.version().next()),
        Start::Version(version) => cursor_at(&config, &options, *version),
        Start::Cursor(cursor) if cursor.0.table != config.id().as_str() => {
            return Err(Error::CursorOfAnotherTable);
        }
        Start::Cursor(cursor) if cursor.0.filter != options.filter_hash() => {
            return Err(Error::CursorOfAnotherFilter);
        }
        Start::Cursor(cursor) => cursor.clone(),
    };
    if cursor.next_version() > state.version().next() {
        return Err(version_unavailable(
            cursor.next_version(),
            format!("the latest is {}", state.version()),
        ));
    }
    let (shape, folders) = (
        Shape::new(config.schema(), options.columns.as_deref())?,
        options.partition_folders(&config)?,
    );
    Ok(ChangeFeed {
        history: History { lake: lake.clone(), is_exact: options.is_exact, last: None },
        options,
        config,
        shape,
        folders,
        cursor,
        diff: None,
        pages: 0,
        stats: FeedStats::default(),
    })
}

/// The latest version, and the cursor of the changes after it.
pub async fn baseline(lake: &Lake, options: &FeedOptions) -> Result<(ReadView, Cursor)> {
    let state = lake.refresh().await?;
    // No feed would take the cursor of options that do not fit the table.
    Shape::new(state.config().schema(), options.columns.as_deref())?;
    options.partition_folders(state.config())?;
    Ok((
        view::committed(lake, state.clone()),
        cursor_at(state.config(), options, state.version().next()),
    ))
}

impl ChangeFeed {
    /// The columns of a page. Added columns join it from the next page on.
    pub fn schema(&self) -> &SchemaRef {
        &self.shape.page
    }

    /// Where the next page starts. It also moves past commits that change nothing.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// The counters so far.
    pub fn stats(&self) -> FeedStats {
        self.stats
    }

    /// The next page, or `None` if there is no change yet. A later call may find new commits.
    pub async fn next_page(&mut self) -> Result<Option<Page>> {
        // Taken out, so that a call that fails or is dropped leaves only the cursor behind.
        let (mut cursor, mut diff) = (self.cursor.clone(), self.diff.take());
        let state = self.history.lake.refresh().await?;
        if state.config().schema() != self.config.schema() {
            (self.shape, self.config, diff) = (
                Shape::new(state.config().schema(), self.options.columns.as_deref())?,
                state.config().clone(),
                None,
            );
        }
        let parts = self.fill(&state, &mut cursor.0, &mut diff).await;
        // Whatever was read, and whatever failed, may have been another table's.
        self.history.lake.refresh().await?;
        let parts = parts.map_err(|error| match error {
            Error::MissingFile { .. } | Error::VersionUnavailable { .. } => {
                history_gone(cursor.next_version())
            }
            other => other,
        })?;
        let (changes, has_more) =
            (concat_batches(&self.shape.page, &parts)?, cursor.next_version() <= self.end(&state));
        (self.cursor, self.diff) = (cursor.clone(), diff);
        self.pages += 1;
        Ok((changes.num_rows() > 0).then_some(Page { changes, cursor, has_more }))
    }

    /// Pages as commits arrive, looked for every `interval`. It ends at an error or the last version.
    pub fn follow(self, interval: Duration) -> BoxStream<'static, Result<Page>> {
        let next = move |mut feed: Self| async move {
            loop {
                if let Some(page) = feed.next_page().await? {
                    return Ok(Some((page, feed)));
                }
                if feed.options.last.is_some_and(|last| feed.cursor.next_version() > last) {
                    return Ok(None);
                }
                tokio::time::sleep(interval).await;
            }
        };
        stream::try_unfold(self, next).boxed()
    }

    fn end(&self, state: &State) -> Version {
        self.options.last.map_or(state.version(), |last| last.min(state.version()))
    }

    async fn fill(
        &mut self,
        state: &State,
        at: &mut Contents,
        open: &mut Option<Diff>,
    ) -> Result<Vec<RecordBatch>> {
        let (mut parts, mut left) = (
            Vec::new(),
            Budget { changes: self.options.max_changes, bytes: self.options.max_page_bytes },
        );
        let mut reads = 0;
        while left.changes > 0 && left.bytes > 0 && Version::new(at.next) <= self.end(state) {
            let diff = match open.take() {
                Some(diff) => diff,
                None => self.open_diff(state, at).await?,
            };
            let diff = open.insert(diff);
            if diff.window.changes.is_empty() {
                diff.advance(self.window_budget(left, reads), &mut self.stats).await?;
                diff.window.changes.retain(|change| {
                    self.options.kinds.as_ref().is_none_or(|kinds| kinds.contains(&change.kind()))
                });
                reads += 1;
            }
            let mut taken = Vec::new();
            while left.changes > 0
                && let Some(change) = diff.window.changes.pop_front_if(|change| {
                    change.bytes <= left.bytes || (parts.is_empty() && taken.is_empty())
                })
            {
                (left.changes, left.bytes) =
                    (left.changes - 1, left.bytes.saturating_sub(change.bytes));
                taken.push(change);
            }
            if let Some(last) = taken.last() {
                parts.push(diff.window.build(&taken, diff.last, &self.shape)?);
                self.stats.images_built += taken.len() as u64;
                at.within = Some(Within {
                    last: diff.last.get(),
                    partition: diff.partition.to_string(),
                    after: last.place.clone(),
                });
            }
            if !diff.window.changes.is_empty() {
                break;
            }
            if diff.is_done() {
                (at.next, at.within, reads) = (diff.last.next().get(), None, 0);
                *open = None;
            }
        }
        Ok(parts)
    }

    /// How much to read when a page has room `left`, and has read a commit `reads` times.
    fn window_budget(&self, left: Budget, reads: u32) -> Budget {
        // A first page reads ahead only if its reads yield too little, as under a rare kind.
        let factor = if self.pages > 0 { READ_AHEAD.changes } else { 1 << (reads / 2).min(8) };
        if factor == 1 {
            return left;
        }
        // A page that is nearly full must not make the window small.
        let changes = left.changes.max(self.options.max_changes.min(factor - 1));
        Budget { changes: changes.saturating_mul(factor), bytes: self.memory_bytes() }
    }

    fn memory_bytes(&self) -> usize {
        self.options.max_page_bytes.saturating_mul(READ_AHEAD.bytes)
    }

    async fn open_diff(&mut self, state: &State, at: &Contents) -> Result<Diff> {
        let first = Version::new(at.next);
        let last = at
            .within
            .as_ref()
            .map_or(if self.options.is_net { self.end(state) } else { first }, |within| {
                Version::new(within.last).max(first)
            });
        let mut touched = self.history.touched(first, last, &self.config, &mut self.stats).await?;
        touched.0.retain(|partition, _| {
            self.folders.iter().all(|passing| {
                partition.split('/').any(|part| passing.iter().any(|folder| folder == part))
            })
        });
        Diff::new(
            &self.history.lake,
            &self.config,
            last,
            touched,
            at.within.clone(),
            self.memory_bytes(),
        )
    }
}

impl std::fmt::Debug for ChangeFeed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ChangeFeed").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

//! The feed, which reads one difference after another and cuts their changes into pages.
//!
//! A *difference* is the changes between two versions: those of one commit, or of a whole range if
//! the feed is net. One page can hold several differences, and one difference can fill many pages.
//!
//! The cursor is the feed's only real state. The open difference merely saves work, and can always
//! be rebuilt from the cursor. [`ChangeFeed::next_page`] works on a copy of the cursor and stores it
//! back only on success, so a call that fails or is cancelled neither skips nor repeats a change.

use std::collections::VecDeque;
use std::fmt;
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

use crate::budget::{Budget, memory_limit_bytes};
use crate::columns::config_from;
use crate::cursor::{Contents, Within};
use crate::diff::Diff;
use crate::history::History;
use crate::options::Start;
use crate::page_layout::PageLayout;
use crate::partition_filter::PartitionFilter;
use crate::window::Change;
use crate::{Cursor, FeedOptions, FeedStats};

/// One or more consecutive changes, and the cursor that follows them.
///
/// Changes are ordered by version, then by partition, then by key. In an append table, file and
/// position take the place of the key. If keys cross partitions, the partition plays no part.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// One row for each change, with the columns `version` (`UInt64`), `op` (`Utf8`), `before` and
    /// `after`.
    ///
    /// The last two are the row's *images*: structs of the table's columns. `before` is null for an
    /// insert, and `after` is null for a delete.
    pub changes: RecordBatch,
    /// Where the next page starts. Store it once this page is handled.
    pub cursor: Cursor,
    /// Whether rows or commits were left to look at when this page was read. They may prove to
    /// change nothing, so the next call can still return no page.
    pub has_more: bool,
}

/// Reads a table's changes a page at a time. `Table::changes` opens one.
///
/// A change is a difference between committed versions, not a write. Several writes of one key in
/// one commit make at most one change. Writing a row again with the same values makes none, and
/// neither does a compaction.
///
/// After an error the feed is still at its last page's cursor, so the call can be tried again.
pub struct ChangeFeed {
    history: History,
    options: FeedOptions,
    /// The table's definition when it last changed, which `layout` is derived from.
    config: Arc<TableConfig>,
    layout: PageLayout,
    partition_filter: PartitionFilter,
    cursor: Cursor,
    /// The difference that the cursor is in, if the last page left it unfinished.
    diff: Option<Diff>,
    is_first_page: bool,
    stats: FeedStats,
}

/// Opens a feed at the start that `options` names.
///
/// # Errors
///
/// Fails if the cursor is of another table or other filters, if the start is later than the next
/// version to be committed, or if the columns or partitions do not fit the table.
pub async fn open(lake: &Lake, options: FeedOptions) -> Result<ChangeFeed> {
    let state = lake.refresh().await?;
    let cursor = start_cursor(&state, &options)?;
    let config = config_from(lake, state.config(), cursor.next_version()).await?;
    let layout = PageLayout::new(config.schema(), options.columns.as_deref())?;
    let partition_filter = PartitionFilter::new(&config, &options.partitions)?;

    Ok(ChangeFeed {
        history: History::new(lake.clone(), options.is_exact),
        options,
        config,
        layout,
        partition_filter,
        cursor,
        diff: None,
        is_first_page: true,
        stats: FeedStats::default(),
    })
}

/// Returns a view of the latest version, and the cursor of the changes after it.
///
/// # Errors
///
/// Fails if the columns or partitions of `options` do not fit the table.
pub async fn baseline(lake: &Lake, options: &FeedOptions) -> Result<(ReadView, Cursor)> {
    let state = lake.refresh().await?;
    let config = state.config();

    // Options that do not fit the table are refused now, since no feed would accept their cursor.
    PageLayout::new(config.schema(), options.columns.as_deref())?;
    PartitionFilter::new(config, &options.partitions)?;

    let latest = view::committed(lake, state.clone());
    let cursor = cursor_at(config, options, state.version().next());
    Ok((latest, cursor))
}

/// The cursor that a new feed starts from, checked against the table's latest state.
fn start_cursor(state: &State, options: &FeedOptions) -> Result<Cursor> {
    let config = state.config();
    let latest = state.version();
    let cursor = match &options.start {
        Start::Now => cursor_at(config, options, latest.next()),
        Start::Version(version) => cursor_at(config, options, *version),
        Start::Cursor(cursor) => {
            if cursor.contents().table != config.id().as_str() {
                return Err(Error::CursorOfAnotherTable);
            }
            if cursor.contents().filter != options.filter_hash() {
                return Err(Error::CursorOfAnotherFilter);
            }
            cursor.clone()
        }
    };

    if cursor.next_version() > latest.next() {
        return Err(version_unavailable(cursor.next_version(), format!("the latest is {latest}")));
    }
    Ok(cursor)
}

/// The cursor just before the first change of version `next`.
fn cursor_at(config: &TableConfig, options: &FeedOptions, next: Version) -> Cursor {
    Cursor::new(Contents {
        table: config.id().to_string(),
        filter: options.filter_hash(),
        next: next.get(),
        within: None,
    })
}

impl ChangeFeed {
    /// The schema of [`Page::changes`].
    ///
    /// When columns are added to the table, the next call of [`next_page`](Self::next_page) adds
    /// them to the images, unless [`FeedOptions::columns`] has fixed those. Images follow any other
    /// alteration too: they have the latest columns, each in the widest type that it has had since the cursor.
    pub fn schema(&self) -> &SchemaRef {
        &self.layout.schema
    }

    /// Where the next page starts.
    ///
    /// It can be ahead of the last page's cursor, because it also moves past commits that change
    /// nothing.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Counts of the work that this feed has done since it was opened.
    pub fn stats(&self) -> FeedStats {
        self.stats
    }

    /// Reads the next page, or returns `None` if the feed has caught up.
    ///
    /// A page is never empty. After `None`, a later call may find new commits. If the call fails or
    /// its future is dropped, the feed stays where it was.
    ///
    /// # Errors
    ///
    /// - [`Error::HistoryGone`] if vacuum has removed what the next changes are read from. Start
    ///   again from a baseline.
    /// - [`Error::TableReplaced`] if the table was deleted, or deleted and created again.
    /// - [`Error::Unsupported`] if another engine has repartitioned the table since these versions.
    /// - Any error from reading the table's log and files.
    pub async fn next_page(&mut self) -> Result<Option<Page>> {
        // The difference is taken out, so that a call that fails or is dropped cannot leave it
        // ahead of the cursor.
        let mut position = self.cursor.contents().clone();
        let mut diff = self.diff.take();

        let state = self.history.lake.refresh().await?;
        let config =
            config_from(&self.history.lake, state.config(), self.cursor.next_version()).await?;
        if config.internal.metadata != self.config.internal.metadata {
            self.layout = PageLayout::new(config.schema(), self.options.columns.as_deref())?;
            self.config = config;
            // The open difference holds rows in the old schema.
            diff = None;
        }

        let filled = self.fill_page(&state, &mut position, &mut diff).await;
        let cursor = Cursor::new(position);

        // If the table was replaced meanwhile, the rows or the error just seen may be the new
        // table's. Refreshing detects that, so it comes before either is reported.
        self.history.lake.refresh().await?;
        let parts = filled.map_err(|error| match error {
            Error::MissingFile { .. } | Error::VersionUnavailable { .. } => {
                history_gone(cursor.next_version())
            }
            other => other,
        })?;
        let changes = concat_batches(&self.layout.schema, &parts)?;
        let has_more = cursor.next_version() <= self.end_version(&state);

        self.cursor = cursor.clone();
        self.diff = diff;
        self.is_first_page = false;

        if changes.num_rows() == 0 {
            return Ok(None);
        }
        Ok(Some(Page { changes, cursor, has_more }))
    }

    /// Turns the feed into a stream of pages. Whenever it has caught up, it looks for new commits
    /// every `interval`.
    ///
    /// The stream ends after the version given to [`FeedOptions::end_at`], or after its first
    /// error. The errors are those of [`next_page`](Self::next_page).
    pub fn follow(self, interval: Duration) -> BoxStream<'static, Result<Page>> {
        let wait_for_page = move |mut feed: Self| async move {
            loop {
                if let Some(page) = feed.next_page().await? {
                    return Ok(Some((page, feed)));
                }
                if feed.is_past_last_version() {
                    return Ok(None);
                }
                tokio::time::sleep(interval).await;
            }
        };
        stream::try_unfold(self, wait_for_page).boxed()
    }

    fn is_past_last_version(&self) -> bool {
        self.options.last.is_some_and(|last| self.cursor.next_version() > last)
    }

    /// The last version that can be read now.
    fn end_version(&self, state: &State) -> Version {
        match self.options.last {
            Some(last) => last.min(state.version()),
            None => state.version(),
        }
    }

    /// Collects one page's changes as a list of batches, and moves `position` past them.
    async fn fill_page(
        &mut self,
        state: &State,
        position: &mut Contents,
        current_diff: &mut Option<Diff>,
    ) -> Result<Vec<RecordBatch>> {
        let mut parts = Vec::new();
        let mut room = Budget::for_page(&self.options);
        let mut windows_read = 0;

        while room.has_room() && Version::new(position.next) <= self.end_version(state) {
            let diff = match current_diff.take() {
                Some(diff) => diff,
                None => self.open_diff(state, position).await?,
            };
            let diff = current_diff.insert(diff);

            if diff.window.changes.is_empty() {
                let budget =
                    Budget::for_window(&self.options, room, self.is_first_page, windows_read);
                diff.advance(budget, &mut self.stats).await?;
                diff.window.changes.retain(|change| self.options.keeps_kind(change.kind()));
                windows_read += 1;
            }

            let taken = take_fitting(&mut diff.window.changes, &mut room, parts.is_empty());
            if let Some(last_taken) = taken.last() {
                parts.push(diff.window.build_batch(&taken, diff.last, &self.layout)?);
                self.stats.images_built += taken.len() as u64;
                position.within = Some(Within {
                    last: diff.last.get(),
                    partition: diff.partition.to_string(),
                    after: last_taken.place.clone(),
                });
            }

            let is_page_full = !diff.window.changes.is_empty();
            if is_page_full {
                break;
            }

            if diff.is_done() {
                position.next = diff.last.next().get();
                position.within = None;
                windows_read = 0;
                *current_diff = None;
            }
        }
        Ok(parts)
    }

    /// Opens the difference that `position` is in, or that starts there.
    async fn open_diff(&mut self, state: &State, position: &Contents) -> Result<Diff> {
        let first = Version::new(position.next);
        let last = match &position.within {
            // A difference that is partly delivered keeps its end, even if there are newer commits.
            Some(within) => Version::new(within.last).max(first),
            None if self.options.is_net => self.end_version(state),
            None => first,
        };

        let mut touched =
            self.history.touched_files(first, last, &self.config, &mut self.stats).await?;
        touched.retain_partitions(|partition| self.partition_filter.keeps(partition));
        if self.config.internal.key_crosses_partitions {
            touched.join_partitions();
        }

        let resume = position.within.clone();
        let memory_bytes = memory_limit_bytes(&self.options);
        Diff::new(&self.history.lake, &self.config, last, touched, resume, memory_bytes)
    }
}

impl fmt::Debug for ChangeFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeFeed").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

/// Takes changes from the front of the queue while they fit in `room`. The first change of a page
/// is taken whatever its size, since a feed could otherwise never get past a large row.
fn take_fitting(
    changes: &mut VecDeque<Change>,
    room: &mut Budget,
    is_page_empty: bool,
) -> Vec<Change> {
    let mut taken = Vec::new();
    while room.changes > 0 {
        let is_first_of_page = is_page_empty && taken.is_empty();
        let next = changes.pop_front_if(|change| is_first_of_page || change.bytes <= room.bytes);
        let Some(change) = next else { break };

        room.spend(change.bytes);
        taken.push(change);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cursor::Place;

    fn change_of(bytes: usize) -> Change {
        let place = Place::Row { candidate: 0, position: 0 };
        Change { before: None, after: None, place, bytes }
    }

    #[test]
    fn a_page_takes_the_changes_that_fit_and_at_least_one() {
        // The changes' sizes, whether the page is empty so far, and how many changes it takes.
        let cases = [
            (vec![], true, 0),
            (vec![1, 1, 1, 1], true, 3),
            (vec![60, 40, 1], true, 2),
            (vec![60, 41, 1], true, 1),
            (vec![500, 1], true, 1),
            (vec![500, 1], false, 0),
        ];
        for (sizes, is_page_empty, expected) in cases {
            let mut changes: VecDeque<Change> = sizes.iter().copied().map(change_of).collect();
            let mut room = Budget { changes: 3, bytes: 100 };

            let taken = take_fitting(&mut changes, &mut room, is_page_empty);

            assert_eq!(taken.len(), expected, "{sizes:?}");
            assert_eq!(changes.len(), sizes.len() - expected, "{sizes:?}");
        }
    }
}

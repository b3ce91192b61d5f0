//! A handle on a table.

use std::sync::Arc;

use arrow::datatypes::Fields;
use freshlake_changefeed::internal as changefeed;
use freshlake_committer::internal as committer;
use freshlake_core::internal::history::history;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::read::view;
use freshlake_store_log::internal::ReadOnlyTail;

use crate::store::log::LogReader;
use crate::{
    ChangeFeed, CommitInfo, CommitOutcome, Cursor, Error, FeedOptions, Location, Prepared,
    ReadView, Result, Snapshot, TableConfig, TableDefinition, Version, Writer, WriterOptions,
};

/// A Delta table. Clones share one key index and one cache, so open a table once and clone it.
///
/// Every method must be called within a Tokio runtime that has its timer enabled.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) lake: Lake,
}

impl Table {
    /// Creates a table, or fails with [`Error::AlreadyExists`].
    pub async fn create(
        location: impl Into<Location>,
        definition: TableDefinition,
    ) -> Result<Self> {
        Ok(Self { lake: committer::create(&location.into(), &definition).await? })
    }

    /// Opens a table, or fails with [`Error::NotATable`]. It writes nothing.
    pub async fn open(location: impl Into<Location>) -> Result<Self> {
        Ok(Self { lake: Lake::open(&location.into()).await? })
    }

    /// Opens a table, creating it if there is none. An existing one keeps its own definition.
    pub async fn open_or_create(
        location: impl Into<Location>,
        definition: TableDefinition,
    ) -> Result<Self> {
        let location = location.into();
        match Self::create(location.clone(), definition).await {
            Err(Error::AlreadyExists { .. }) => Self::open(location).await,
            created => created,
        }
    }

    /// The schema and settings as this handle last saw them. It does no I/O.
    pub fn config(&self) -> Arc<TableConfig> {
        self.lake.current().config().clone()
    }

    /// The newest snapshot that this handle or a clone has seen. It does no I/O.
    pub fn last_snapshot(&self) -> Snapshot {
        self.lake.current().into()
    }

    /// The latest snapshot. It costs only the commits since this handle last looked.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.lake.refresh().await?.into())
    }

    /// The latest committed rows. For uncommitted ones too, use [`Writer::view`].
    pub async fn view(&self) -> Result<ReadView> {
        Ok(view::committed(&self.lake, self.lake.refresh().await?))
    }

    /// The latest committed rows, and on top of them a log that another process is writing. It
    /// shows a prefix of each shard.
    pub async fn view_with_tail(&self, log: &LogReader) -> Result<ReadView> {
        committer::view_with_tail(&self.lake, Arc::new(ReadOnlyTail::new(log))).await
    }

    /// The rows as they were at a version.
    pub async fn view_at(&self, version: impl Into<Version>) -> Result<ReadView> {
        Ok(view::committed(&self.lake, self.lake.state_at(version.into()).await?))
    }

    /// The newest `limit` commits, newest first.
    pub async fn history(&self, limit: usize) -> Result<Vec<CommitInfo>> {
        history(&self.lake, limit).await
    }

    /// Opens a feed of the table's row changes.
    pub async fn changes(&self, options: FeedOptions) -> Result<ChangeFeed> {
        changefeed::open(&self.lake, options).await
    }

    /// The latest committed rows, and the cursor of every change after them. The options' filters
    /// bind the cursor, and do not apply to the view.
    pub async fn baseline(&self, options: FeedOptions) -> Result<(ReadView, Cursor)> {
        changefeed::baseline(&self.lake, &options).await
    }

    /// Adds nullable columns at the end of the schema. Earlier rows, committed or not, read as null
    /// in them, and open writers go on. A column that the table has with the same type is passed
    /// over; any other change of the schema is refused.
    pub async fn add_columns(&self, columns: impl Into<Fields>) -> Result<Version> {
        committer::add_columns(&self.lake, &columns.into()).await
    }

    /// Opens a writer. A durable store's uncommitted rows are queryable again at once.
    pub async fn writer(&self, options: WriterOptions) -> Result<Writer> {
        Writer::open(self.clone(), options).await
    }

    /// Commits prepared values, from any writers and processes, in order and as one version.
    ///
    /// Pass every value that may still be uncommitted: those already in are skipped, and a missing
    /// one gives [`Error::MissingPrepared`]. After any error the same call can be made again.
    pub async fn commit(&self, values: &[Prepared]) -> Result<CommitOutcome> {
        committer::commit(&self.lake, values).await
    }
}

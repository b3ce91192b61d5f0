//! A handle on a table.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::Fields;
use freshlake_changefeed::internal as changefeed;
use freshlake_committer::internal as committer;
use freshlake_core::internal::definition::check_matches;
use freshlake_core::internal::history::{history, may_be_restored_since, version_at};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::read::view;
use freshlake_store_log::internal::ReadOnlyTail;

use crate::store::StoreFactory;
use crate::store::log::LogReader;
use crate::{
    ChangeFeed, CommitInfo, CommitOptions, CommitOutcome, Cursor, Error, FeedOptions, Location,
    Prepared, ReadView, Result, Snapshot, StageOptions, Staged, Staging, TableConfig,
    TableDefinition, Version, Writer, WriterOptions,
};

/// A handle on a Delta table, through which it is read, written and maintained.
///
/// A handle remembers the newest version that it has seen. Clones share that, one key index and one
/// cache, so open a table once and clone the handle. It holds no lock: any number of handles and
/// processes can use the same table.
///
/// Every method must be called within a Tokio runtime that has its timer enabled.
///
/// # Errors
/// Each method lists its own errors. Any that reads storage can also fail with
///
/// - [`Error::ObjectStore`] if storage fails;
/// - [`Error::Corrupt`] or [`Error::MissingFile`] if a file of the table is damaged or gone;
/// - [`Error::Unsupported`] or [`Error::NewerFormat`] if the table needs what this release lacks;
/// - [`Error::TableReplaced`] if the table has been deleted since the handle was opened.
///
/// [`Error::kind`] says what to do about each.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) lake: Lake,
}

impl Table {
    /// Creates an empty table at version 0. Of several calls that race for one location, one
    /// succeeds.
    ///
    /// # Errors
    /// - [`Error::AlreadyExists`] if the location has a Delta log.
    /// - [`Error::InvalidDefinition`] if a column or a property is not allowed.
    /// - [`Error::InvalidLocation`] if the path or URL cannot be used.
    /// - [`Error::Unsupported`] if the object store has no atomic put-if-absent.
    pub async fn create(
        location: impl Into<Location>,
        definition: TableDefinition,
    ) -> Result<Self> {
        let lake = committer::create(&location.into(), &definition).await?;
        Ok(Self { lake })
    }

    /// Opens a table at its latest version. It writes nothing, and the table may be another
    /// engine's.
    ///
    /// # Errors
    /// - [`Error::NotATable`] if the location has no Delta log.
    /// - [`Error::InvalidLocation`] if the path or URL cannot be used.
    pub async fn open(location: impl Into<Location>) -> Result<Self> {
        let lake = Lake::open(&location.into()).await?;
        Ok(Self { lake })
    }

    /// Opens a table, creating it if there is none.
    ///
    /// An existing table keeps its own definition, which is not compared with this one. Use
    /// [`open_or_create_checked`](Self::open_or_create_checked) if that matters.
    ///
    /// # Errors
    /// Those of [`create`](Self::create) and [`open`](Self::open), but never
    /// [`Error::AlreadyExists`]. The definition must be valid even if the table exists.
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

    /// Like [`open_or_create`](Self::open_or_create), but refuses an existing table with other
    /// columns, another key, another mode, other partition columns or other merge rules. Its buckets and other
    /// properties are not compared.
    ///
    /// # Errors
    /// Those of `open_or_create`, and [`Error::InvalidDefinition`] with the first difference.
    pub async fn open_or_create_checked(
        location: impl Into<Location>,
        definition: TableDefinition,
    ) -> Result<Self> {
        let table = Self::open_or_create(location, definition.clone()).await?;
        check_matches(&table.config(), &definition, table.lake.env())?;
        Ok(table)
    }

    /// Whether the table is anywhere but in a local folder. Such storage can be away for a while, so
    /// its failures are worth waiting out.
    #[doc(hidden)]
    pub fn is_remote(&self) -> bool {
        !self.lake.storage().is_local()
    }

    /// The schema and settings as this handle last saw them. It does no I/O.
    pub fn config(&self) -> Arc<TableConfig> {
        self.lake.current().config().clone()
    }

    /// The newest snapshot that this handle or a clone has seen. It does no I/O.
    pub fn last_snapshot(&self) -> Snapshot {
        self.lake.current().into()
    }

    /// Asks storage for the latest version, and returns its snapshot. It reads only the commits
    /// that were made since this handle last looked.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.lake.refresh().await?.into())
    }

    /// Returns a view of the latest committed rows. Later commits do not change what it shows.
    ///
    /// To see uncommitted rows as well, use [`Writer::view`].
    pub async fn view(&self) -> Result<ReadView> {
        let state = self.lake.refresh().await?;
        Ok(view::committed(&self.lake, state))
    }

    /// Returns a view of the latest committed rows, together with the uncommitted rows in a log
    /// store that another process is writing. It changes nothing in the log.
    ///
    /// The shards are read one by one, and the view has each one's writes up to some point. It may
    /// therefore have only part of a write that went to several shards.
    ///
    /// Rows with [checked positions](crate::WriteBatch::move_position) are left out once their writer
    /// is gone. They will never be committed, and another writer may have read them again.
    ///
    /// # Errors
    /// [`Error::Store`] if the log cannot be read, or belongs to another table.
    pub async fn view_with_tail(&self, log: &LogReader) -> Result<ReadView> {
        let tail = Arc::new(ReadOnlyTail::new(log));
        let state = self.lake.refresh().await?;
        if state.is_replayable(tail.tail_id()) && tail.is_abandoned().await? {
            return Ok(view::committed(&self.lake, state));
        }
        committer::view_with_tail(&self.lake, tail).await
    }

    /// Returns a view of the rows as they were at a version, with the schema of that version.
    ///
    /// # Errors
    /// [`Error::VersionUnavailable`] if the version is not yet committed, or its log is cleaned up.
    /// If only its data files are vacuumed, the view opens, and reading them fails.
    pub async fn view_at(&self, version: impl Into<Version>) -> Result<ReadView> {
        let state = self.lake.state_at(version.into()).await?;
        Ok(view::committed(&self.lake, state))
    }

    /// Finds the latest version that was committed at or before a time, for
    /// [`view_at`](Self::view_at).
    ///
    /// As in other Delta engines, a commit's time is the modification time of its log entry, or a
    /// millisecond after that of the commit before if that is later. A copy of a table therefore has
    /// new times, unless it has in-commit timestamps, which are used instead.
    /// [`CommitInfo::as_of_ms`] gives each commit's time by this rule.
    ///
    /// # Errors
    /// [`Error::VersionUnavailable`] if the time is before the first commit that the log still has.
    pub async fn version_at(&self, time: SystemTime) -> Result<Version> {
        version_at(&self.lake, time).await
    }

    /// Describes the newest `limit` commits, newest first. Those whose log entries are cleaned up
    /// are left out.
    pub async fn history(&self, limit: usize) -> Result<Vec<CommitInfo>> {
        history(&self.lake, limit).await
    }

    /// Whether any engine has restored the table after `version`, up to this handle's
    /// [last snapshot](Self::last_snapshot). It is also true if the log no longer tells.
    ///
    /// A restore keeps the source positions. So a program that keeps a table equal to a source must ask
    /// this before it trusts them. It reads one log entry for each later version.
    pub async fn may_be_restored_since(&self, version: Version) -> Result<bool> {
        may_be_restored_since(&self.lake, version).await
    }

    /// Opens a feed of the table's inserts, updates and deletes, which it gives page by page.
    ///
    /// # Errors
    /// - [`Error::VersionUnavailable`] if the feed would start later than the next version.
    /// - [`Error::CursorOfAnotherTable`] or [`Error::CursorOfAnotherFilter`] if the cursor to
    ///   resume from was made for another table, or with other options.
    /// - An error of kind [`Input`](crate::ErrorKind::Input) if the options name a column or a
    ///   partition that does not fit the table.
    pub async fn changes(&self, options: FeedOptions) -> Result<ChangeFeed> {
        changefeed::open(&self.lake, options).await
    }

    /// Returns a view of the latest committed rows, and a cursor for every change after them.
    ///
    /// Use it to start a copy of the table: read the view, then [resume](FeedOptions::resume) a
    /// feed from the cursor, and no change is missed or seen twice. That feed must have the filters
    /// of `options`. They do not apply to the view.
    ///
    /// # Errors
    /// An error of kind [`Input`](crate::ErrorKind::Input) if the options name a column or a
    /// partition that does not fit the table.
    pub async fn baseline(&self, options: FeedOptions) -> Result<(ReadView, Cursor)> {
        changefeed::baseline(&self.lake, &options).await
    }

    /// Adds nullable columns at the end of the schema, and returns a version that has them.
    ///
    /// Earlier rows, committed or not, read as null in the new columns, and open writers go on. A
    /// column that the table already has with the same type is skipped, so the call can be
    /// repeated. [`alter`](Self::alter) makes the other changes to columns.
    ///
    /// # Errors
    /// - [`Error::InvalidDefinition`] if a new column is not nullable, or if the call would change
    ///   an existing column's type, nullability or the case of its name. No column is added.
    /// - [`Error::LimitExceeded`] if the table would have too many columns.
    /// - [`Error::CommitUnknown`] if storage did not say whether the commit landed.
    pub async fn add_columns(&self, columns: impl Into<Fields>) -> Result<Version> {
        committer::add_columns(&self.lake, &columns.into()).await
    }

    /// Opens a writer. If a durable store holds uncommitted rows from an earlier writer, they are
    /// in the new one's views at once, and go into its next commit. Rows that were written with a
    /// [checked position](crate::WriteBatch::move_position) are dropped instead, to be read again.
    ///
    /// # Errors
    /// - [`Error::InvalidDefinition`] if an option that must be positive is zero.
    /// - [`Error::Unsupported`] if the table's features or properties forbid the writes.
    /// - [`Error::Store`] if the store is in use, belongs to another table, or cannot be read.
    /// - [`Error::StaleTail`] if the store holds rows at offsets that another store has committed.
    pub async fn writer(&self, options: WriterOptions) -> Result<Writer> {
        Writer::open(self.clone(), options).await
    }

    /// Commits prepared values, from any writers and processes, in order and as one version.
    ///
    /// Pass every value that may still be uncommitted: those that are in the table already are
    /// skipped. No compaction, delete or update that runs meanwhile can make the commit fail. After
    /// any error it is safe to make the same call again.
    ///
    /// # Errors
    /// - [`Error::MissingPrepared`] if an earlier value of a writer is neither committed nor
    ///   passed.
    /// - [`Error::Fenced`] if another writer has committed to one of a value's shards.
    /// - [`Error::MissingFile`] if a value's files are gone. [`Writer::prepare_again`] replaces
    ///   them.
    /// - [`Error::InvalidArgument`] if a value was prepared for another table.
    /// - [`Error::CommitUnknown`] if storage did not say whether the commit landed.
    pub async fn commit(&self, values: &[Prepared]) -> Result<CommitOutcome> {
        committer::commit(&self.lake, values).await
    }

    /// Starts to write rows to files without a writer, for [`commit_staged`](Self::commit_staged)
    /// in any process. Use it for a load that must appear all at once, whatever its size.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the table's features or properties forbid the writes, and
    /// [`Error::InvalidDefinition`] if the options have a definition that is not allowed.
    pub async fn stage(&self, options: StageOptions) -> Result<Staging> {
        committer::stage(&self.lake, options).await
    }

    /// Commits staged values as one version. They apply in the order given, so a key that is in
    /// several gets its row from the last. It moves no watermark, and no compaction, delete or
    /// update that runs meanwhile can make it fail.
    ///
    /// # Errors
    /// - [`Error::PositionMoved`] if a position is not where the options expect it.
    /// - [`Error::MissingFile`] if a value's files are gone. Stage its rows again.
    /// - [`Error::InvalidArgument`] if a value was staged for another table, or is given twice.
    /// - [`Error::Unsupported`] if the table's definition has changed since the rows were staged.
    /// - [`Error::CommitUnknown`] if storage did not say whether the commit landed. Repeat the call
    ///   only if its options have an epoch or a position.
    pub async fn commit_staged(
        &self,
        values: &[Staged],
        options: CommitOptions,
    ) -> Result<CommitOutcome> {
        committer::commit_staged(&self.lake, values, options).await
    }

    /// Counts the keys that more than one of these values writes or deletes. For those, the order of the
    /// values decides the row, unless a merge rule does. Call it before their commit.
    ///
    /// It reads only their keys, and holds those of one shard at a time. A table without a key gives 0.
    ///
    /// # Errors
    /// - [`Error::InvalidArgument`] if a value was staged for another table, or another definition.
    /// - [`Error::MissingFile`] if a value's files are gone.
    pub async fn count_split_keys(&self, values: &[Staged]) -> Result<u64> {
        committer::count_split_keys(&self.lake, values).await
    }
}

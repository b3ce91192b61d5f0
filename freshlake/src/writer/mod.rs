//! The writer's public face. The committer's `writer` module has the machinery, and explains it.

mod metrics;
mod options;

use std::sync::Arc;

use freshlake_committer::internal as committer;
use futures::stream::{BoxStream, StreamExt};

pub use self::metrics::WriterMetrics;
pub use self::options::WriterOptions;
use crate::store::MemoryStoreFactory;
use crate::{
    AlterReport, Alteration, CommitOptions, CommitOutcome, EditReport, Expr, Offset, Prepared,
    ReadView, Result, Staged, Table, Version, WriteBatch, WriteReceipt, WriterStatus,
};

/// Takes rows for a table, makes them queryable at once, and commits each exactly once.
///
/// All methods take `&self`, so tasks can share a writer in an `Arc`. Their concurrent writes share
/// one sync of a durable store. By default a writer owns the shards that it writes: if another owner
/// commits to one, this one is [fenced](crate::Error::Fenced). A [shared](WriterOptions::shared)
/// writer owns none.
///
/// End with [`close`](Self::close). Dropping a writer is like a crash: it commits nothing, and only
/// a durable store keeps the uncommitted rows.
///
/// # Errors
/// [`Fenced`](crate::Error::Fenced) and [`WriterStopped`](crate::Error::WriterStopped) are final, as is
/// a [`PositionMoved`](crate::Error::PositionMoved) for rows that it has taken, and an anonymous
/// writer's `CommitUnknown` once its [status](Self::status) is no longer open. After these, open a new writer and replay the
/// source from its last committed position. A commit that fails in another way keeps its rows.
pub struct Writer {
    table: Table,
    engine: committer::Writer,
}

impl Writer {
    pub(crate) async fn open(table: Table, options: WriterOptions) -> Result<Self> {
        let factory = options.store.unwrap_or_else(|| Arc::new(MemoryStoreFactory::new()));
        let engine = committer::Writer::open(&table.lake, factory, options.settings).await?;
        Ok(Self { table, engine })
    }

    /// The handle that this writer was opened from, for deletes, feeds and maintenance.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Takes a batch, whole or not at all. When it returns, every later [`view`](Self::view) has
    /// the rows, and a durable store has synced them. It waits while the memory budget is full.
    ///
    /// A write that the caller stops waiting for may still take effect, whole.
    ///
    /// # Errors
    /// After these, nothing is written and the writer goes on:
    ///
    /// - [`SchemaMismatch`](crate::Error::SchemaMismatch) if a column does not fit the table.
    /// - [`InvalidRow`](crate::Error::InvalidRow) if a row cannot be stored, as with a null key.
    /// - [`InvalidArgument`](crate::Error::InvalidArgument) if the batch's kinds, offsets or
    ///   buckets do not fit its rows, the table's routing or the writer's options.
    /// - [`PositionMoved`](crate::Error::PositionMoved) if a checked position is not where the batch
    ///   expects it.
    /// - [`BudgetFull`](crate::Error::BudgetFull) if no memory came free within
    ///   [`max_wait`](WriterOptions::max_wait).
    /// - [`Background`](crate::Error::Background) if a background commit has failed. That is tried
    ///   again by itself.
    /// - [`Conflict`](crate::Error::Conflict) with manual commits, if the table has been
    ///   [altered](Table::alter) and the earlier rows are not committed yet. A view fails likewise.
    ///
    /// If a store fails partway, the writer is [stopped](crate::Error::WriterStopped).
    pub async fn write(&self, batch: impl Into<WriteBatch>) -> Result<WriteReceipt> {
        self.engine.write(batch.into()).await
    }

    /// Returns a view of the table with every write acknowledged so far, committed or not. Later
    /// writes and commits do not change what it shows. It keeps its uncommitted rows from being
    /// freed, so drop it when the query is done.
    ///
    /// It waits for no write that is under way, and does not ask storage for other processes'
    /// commits. Those show after the next commit,
    /// background tick or [`refresh`](Self::refresh).
    ///
    /// # Errors
    /// [`Background`](crate::Error::Background) if a background commit has failed, and
    /// [`Store`](crate::Error::Store) if a store does.
    pub async fn view(&self) -> Result<ReadView> {
        self.engine.view().await
    }

    /// Commits every write acknowledged so far, as one version. With nothing new it makes no
    /// version.
    ///
    /// # Errors
    /// - [`Fenced`](crate::Error::Fenced) if another writer has committed to one of its shards.
    /// - [`CommitUnknown`](crate::Error::CommitUnknown) or
    ///   [`ObjectStore`](crate::Error::ObjectStore) if storage fails. The rows are kept, and
    ///   calling again commits each of them once, even if the first commit did land.
    pub async fn commit(&self) -> Result<CommitOutcome> {
        self.engine.commit().await
    }

    /// Waits until a write is committed, and returns that version or a later one. It starts no
    /// commit. A write that this writer's own overwrite has dropped counts as committed.
    ///
    /// It goes on waiting through failed commits, which [`status`](Self::status) shows. A writer with
    /// manual commits learns of a coordinator's when it is [refreshed](Self::refresh).
    ///
    /// # Errors
    /// The writer's final error, if it ends without having committed the write.
    pub async fn committed(&self, write: &WriteReceipt) -> Result<Version> {
        self.engine.committed(write.number).await
    }

    /// Commits staged values after every write acknowledged so far, as [`Table::commit_staged`] does.
    ///
    /// With [`overwrite`](CommitOptions::overwrite), those writes are dropped in the same version
    /// instead, and only their source positions are kept.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit) and of [`Table::commit_staged`], and
    /// [`InvalidArgument`](crate::Error::InvalidArgument) if the options would redefine the table.
    pub async fn commit_staged(
        &self,
        values: &[Staged],
        options: CommitOptions,
    ) -> Result<CommitOutcome> {
        self.engine.commit_staged(values, options).await
    }

    /// Says how the writer is: its last commit, how long rows have waited, and what is failing.
    pub fn status(&self) -> WriterStatus {
        self.engine.status()
    }

    /// Yields the status at once, and again when a commit lands, a failure begins or ends, or a write
    /// follows a time with nothing uncommitted. A slow reader gets only the latest.
    ///
    /// The stream ends with the writer, and does not keep it alive.
    pub fn watch(&self) -> BoxStream<'static, WriterStatus> {
        self.engine.watch().boxed()
    }

    /// Seals every write acknowledged so far and writes its files, for [`Table::commit`] in any
    /// process. Returns `None` if nothing is new. Writes go on meanwhile, and the rows stay in the
    /// writer's views until they are committed.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::Error::InvalidArgument) if the writer was opened without
    /// [`WriterOptions::manual_commits`]. It is also the error after a failed
    /// [`commit`](Self::commit), until that or [`prepare_again`](Self::prepare_again) succeeds.
    ///
    /// After a failure of storage, the next call covers the same rows.
    pub async fn prepare(&self) -> Result<Option<Prepared>> {
        self.engine.prepare().await
    }

    /// Prepares again every value that is not yet committed, for when one or its files were lost.
    /// Each keeps its number and its rows, so it does not matter which copy is committed.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::Error::InvalidArgument) if the writer was opened without
    /// [`WriterOptions::manual_commits`]. After a failure of storage, it can be called again.
    pub async fn prepare_again(&self) -> Result<Vec<Prepared>> {
        self.engine.prepare_again().await
    }

    /// Commits every write acknowledged so far, then deletes the rows for which `filter` is true.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit) and of [`Table::delete`]. The commit stands even if the
    /// delete fails.
    pub async fn delete(&self, filter: Expr) -> Result<EditReport> {
        self.commit().await?;
        self.table.delete(filter).await
    }

    /// Commits every write acknowledged so far, then updates the rows for which `filter` is true.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit) and of [`Table::update`]. The commit stands even if the
    /// update fails.
    pub async fn update(
        &self,
        set: impl IntoIterator<Item = (impl Into<String>, Expr)>,
        filter: Expr,
    ) -> Result<EditReport> {
        self.commit().await?;
        self.table.update(set, filter).await
    }

    /// Commits every write acknowledged so far, changes the table as [`Table::alter`] does, and goes on
    /// under the new definition. Writes that come meanwhile must fit the old one, and are committed too.
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit) and of [`Table::alter`]. The commit stands even if the change
    /// fails.
    pub async fn alter(&self, alteration: Alteration) -> Result<AlterReport> {
        self.engine.alter(&alteration).await
    }

    /// Reads the table's latest version from storage, and returns its number. Later views include
    /// it, and the rows that a coordinator has committed for this writer are freed.
    ///
    /// # Errors
    /// [`Fenced`](crate::Error::Fenced) if it finds that another writer has committed to one of
    /// this writer's shards.
    pub async fn refresh(&self) -> Result<Version> {
        self.engine.refresh().await
    }

    /// The offset that the writer would assign next: above every offset in the table and the tail.
    pub fn next_offset(&self) -> Offset {
        self.engine.next_offset()
    }

    /// Returns what the writer holds now, and what it has done since it was opened.
    pub fn metrics(&self) -> WriterMetrics {
        // A store that cannot tell its usage fails the next write, which can say why.
        let usage = self.engine.usage().unwrap_or_default();
        let index_bytes = self.table.lake.index_cache().bytes();
        WriterMetrics::new(usage, index_bytes, self.engine.totals())
    }

    /// Waits for running writes and compactions, commits what is left, and releases the store.
    /// Returns a version that holds every row.
    ///
    /// It commits under [`WriterOptions::manual_commits`] too, so a coordinator's worker ends with
    /// [`abandon`](Self::abandon).
    ///
    /// # Errors
    /// Those of [`commit`](Self::commit). If the commit fails, the writer stays open with its rows,
    /// and `close` can be called again. A writer that is closed already gives
    /// [`WriterStopped`](crate::Error::WriterStopped).
    pub async fn close(&self) -> Result<Version> {
        self.engine.close().await
    }

    /// Ends the writer and releases the store, without committing. A durable store keeps its rows
    /// for the next writer, and a memory store loses them. Values already prepared can still be
    /// committed.
    ///
    /// # Errors
    /// [`Store`](crate::Error::Store) if a store fails to close. The writer has ended all the same.
    pub async fn abandon(&self) -> Result<()> {
        self.engine.abandon().await
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Writer").field("table", &self.table).field("id", &self.engine.id()).finish()
    }
}

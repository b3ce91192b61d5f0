//! The writer's public face. The committer's `writer` module has the machinery, and explains it.

mod metrics;
mod options;

use std::sync::Arc;

use freshlake_committer::internal as committer;

pub use self::metrics::WriterMetrics;
pub use self::options::WriterOptions;
use crate::store::MemoryStoreFactory;
use crate::{
    CommitOutcome, EditReport, Expr, Offset, Prepared, ReadView, Result, Table, Version,
    WriteBatch, WriteReceipt,
};

/// Takes rows for a table, makes them queryable at once, and commits each exactly once.
///
/// All methods take `&self`, so tasks can share a writer in an `Arc`. One writer owns a shard at a
/// time: if another commits to it, this one is [fenced](crate::Error::Fenced).
///
/// Call [`close`](Self::close). Dropping a writer commits nothing, just as a crash does not.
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
    /// If a store fails partway, the writer is [stopped](crate::Error::WriterStopped). A write that the
    /// caller stops waiting for may still take effect, whole.
    pub async fn write(&self, batch: impl Into<WriteBatch>) -> Result<WriteReceipt> {
        self.engine.write(batch.into()).await
    }

    /// The table with every write acknowledged so far, committed or not.
    ///
    /// It does not ask storage for other processes' commits. Those show after the next commit,
    /// background tick or [`refresh`](Self::refresh).
    pub async fn view(&self) -> Result<ReadView> {
        self.engine.view().await
    }

    /// Commits every write acknowledged so far. After an error the rows are kept, and it is safe
    /// to call again.
    pub async fn commit(&self) -> Result<CommitOutcome> {
        self.engine.commit().await
    }

    /// Seals every write acknowledged so far and writes its files, for [`Table::commit`] in any
    /// process. Returns `None` if nothing is new. Writes go on meanwhile. After an error, the next
    /// call covers the same rows.
    ///
    /// It needs [`WriterOptions::manual_commits`]. After a failed [`commit`](Self::commit) it is
    /// refused, until that or [`prepare_again`](Self::prepare_again) succeeds.
    pub async fn prepare(&self) -> Result<Option<Prepared>> {
        self.engine.prepare().await
    }

    /// Prepares anew every value that is not yet committed, for when one or its files were lost.
    /// Each keeps its number and its rows, so it does not matter which copy is committed.
    pub async fn prepare_again(&self) -> Result<Vec<Prepared>> {
        self.engine.prepare_again().await
    }

    /// Commits the tail, then deletes the rows for which `filter` is true, as [`Table::delete`] does.
    pub async fn delete(&self, filter: Expr) -> Result<EditReport> {
        self.commit().await?;
        self.table.delete(filter).await
    }

    /// Commits the tail, then updates rows, as [`Table::update`] does.
    pub async fn update(
        &self,
        set: impl IntoIterator<Item = (impl Into<String>, Expr)>,
        filter: Expr,
    ) -> Result<EditReport> {
        self.commit().await?;
        self.table.update(set, filter).await
    }

    /// Takes in the latest version, and frees the rows that a coordinator has committed.
    pub async fn refresh(&self) -> Result<Version> {
        self.engine.refresh().await
    }

    /// The offset that the writer would assign next: above every offset in the table and the tail.
    pub fn next_offset(&self) -> Offset {
        self.engine.next_offset()
    }

    /// What the writer holds and has done.
    pub fn metrics(&self) -> WriterMetrics {
        // A store that cannot tell its usage fails the next write, which can say why.
        let usage = self.engine.usage().unwrap_or_default();
        let index_bytes = self.table.lake.index_cache().bytes();
        WriterMetrics::new(usage, index_bytes, self.engine.totals())
    }

    /// Commits what is left, and releases the store. Returns a version that holds every row. If
    /// the commit fails the writer stays open with its rows, and `close` can be called again. Once
    /// closed, it gives [`WriterStopped`](crate::Error::WriterStopped).
    ///
    /// It commits under [`WriterOptions::manual_commits`] too, so a coordinator's worker ends with
    /// [`abandon`](Self::abandon).
    pub async fn close(&self) -> Result<Version> {
        self.engine.close().await
    }

    /// Releases the store without committing. A durable store keeps its rows for the next writer,
    /// and values already prepared can still be committed.
    pub async fn abandon(&self) -> Result<()> {
        self.engine.abandon().await
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Writer").field("table", &self.table).field("id", &self.engine.id()).finish()
    }
}

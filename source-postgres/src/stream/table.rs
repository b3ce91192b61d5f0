//! One table's share of the stream, from its decoder to its commits.
//!
//! The decoder has the rows of *whole* transactions first, and then those of the *open* one. Only whole
//! rows go to the writer. Open rows that must leave memory go to files, which nobody sees until their
//! transaction has ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use freshlake::{CommitOptions, StageOptions, Staging, Table, Writer, WriterOptions};
use futures::FutureExt;
use pgwire_replication::Lsn;

use super::Halt;
use super::moved::MovedCells;
use crate::context::Run;
use crate::decode::Undecodable;
use crate::decode::changes::{ChangeDecoder, Changes};
use crate::decode::pgoutput::{Change, Relation};
use crate::definition::{Definition, TableName};
use crate::error::{Error, Result};
use crate::event::OpenedWriter;
use crate::lake::record::{EmptyPartition, Entry};
use crate::lake::{POSITION, as_position, folder_name, position_of};

/// What a cell takes in a column beside its text, at a guess. A null takes that too.
const CELL_BYTES: usize = 8;
/// What the large values of a row with a new key are taken to need, once they are fetched.
const MOVED_ROW_BYTES: usize = 32 << 10;

/// Consecutive transactions.
#[derive(Clone, Copy)]
pub struct Span {
    /// The commit of the first. The table is complete up to here without them.
    pub start: Lsn,
    /// The end of the last one's commit.
    pub end: Lsn,
}

pub struct TableStream<'a> {
    run: &'a Run<'a>,
    definition: Definition,
    empty_partitions: Vec<EmptyPartition>,
    writer: Arc<Writer>,
    decoder: ChangeDecoder,
    /// Whether the stream's last description of the table fits its definition.
    is_admitted: bool,
    /// Whether the open transaction has changed the table.
    pub is_touched: bool,
    /// How many of the decoder's rows are whole.
    whole_rows: usize,
    /// The whole transactions that the writer has not taken. It stays if their write fails.
    unwritten: Option<Span>,
    /// The position after the writer's last write.
    written: Lsn,
    uncommitted: VecDeque<Write>,
    /// The open transaction's rows that are in files.
    staging: Option<Staging>,
    /// Whether the open transaction has removed all earlier rows.
    is_truncated: bool,
}

struct Write {
    span: Span,
    rows: u64,
    at: Instant,
}

impl<'a> TableStream<'a> {
    pub async fn open(run: &'a Run<'a>, entry: &Entry, table: &Table) -> Result<Self> {
        let definition = &entry.source;
        let options = &run.setup.options;
        let writer_options = WriterOptions::new()
            .shared()
            .commit_interval(options.commit_interval)
            .memory_budget_bytes(options.memory_budget_bytes);
        let writer = table
            .writer(writer_options)
            .await
            .map_err(|error| Error::in_table(&definition.name, error))?;
        let writer = Arc::new(writer);
        let TableName { schema, name } = &definition.name;
        let opened = OpenedWriter {
            schema: &folder_name(schema),
            table: &folder_name(name),
            writer: &writer,
        };
        (run.setup.writer_observer)(opened);

        Ok(Self {
            run,
            definition: definition.clone(),
            empty_partitions: entry.empty_partitions.clone(),
            writer,
            decoder: ChangeDecoder::new(&definition.columns, definition.key_positions()),
            is_admitted: false,
            is_touched: false,
            whole_rows: 0,
            unwritten: None,
            written: position_of(&table.last_snapshot()).unwrap_or_default(),
            uncommitted: VecDeque::new(),
            staging: None,
            is_truncated: false,
        })
    }

    pub fn name(&self) -> &TableName {
        &self.definition.name
    }

    /// A transaction that commits before this is not to be applied again.
    pub fn position(&self) -> Lsn {
        self.written
    }

    /// The commit of the first transaction that the table has received and not committed.
    pub fn incomplete_from(&self) -> Option<Lsn> {
        self.uncommitted.front().map(|write| write.span).or(self.unwritten).map(|span| span.start)
    }

    pub fn uncommitted_rows(&self) -> u64 {
        self.uncommitted.iter().map(|write| write.rows).sum()
    }

    pub fn oldest_uncommitted(&self) -> Option<Instant> {
        self.uncommitted.front().map(|write| write.at)
    }

    pub fn describe(&mut self, relation: &Relation) {
        self.is_admitted = self.definition.admits(relation);
    }

    /// Is told of a partition's first change. The stream does not say if its rows later leave with it, or
    /// are truncated.
    pub fn check_partition(&self, oid: u32, commit: Lsn) -> Result<(), Halt> {
        let table = &self.definition;
        if !table.is_partitioned() || table.is_append_only() || commit < self.position() {
            return Ok(());
        }
        let is_gone = table.parts.iter().all(|part| part.oid != oid);
        let is_emptied =
            self.empty_partitions.iter().any(|empty| empty.oid == oid && commit.0 < empty.seen_at);
        if is_gone || is_emptied {
            return Err(self.stale("a partition of it has had rows for a while"));
        }
        Ok(())
    }

    /// Takes a change of the open transaction, and returns about how much memory it needs.
    pub fn push(&mut self, change: Change<'_>, message_bytes: usize) -> Result<u64, Halt> {
        if self.definition.is_append_only() && !matches!(change, Change::Insert { .. }) {
            return Ok(0);
        }
        if !self.is_admitted {
            return Err(self.stale("it had other columns or another key for a while"));
        }
        let moved_before = self.decoder.moved_rows();
        self.decoder.push(change).map_err(|problem| self.undecodable(problem))?;

        let moved_bytes = MOVED_ROW_BYTES * (self.decoder.moved_rows() - moved_before);
        Ok((message_bytes + CELL_BYTES * self.definition.columns.len() + moved_bytes) as u64)
    }

    /// Forgets the open transaction's rows so far, and makes its commit remove all others.
    pub async fn truncate(&mut self) -> Result<(), Halt> {
        if !self.definition.is_append_only() {
            self.take_open().await?;
            self.abandon_staging().await;
            self.is_truncated = true;
        }
        Ok(())
    }

    pub async fn end_transaction(&mut self, span: Span) -> Result<(), Halt> {
        self.is_touched = false;
        if self.staging.is_some() || self.is_truncated {
            return self.commit_open(span).boxed().await;
        }
        if self.decoder.rows() > self.whole_rows {
            self.whole_rows = self.decoder.rows();
            let start = self.unwritten.map_or(span.start, |earlier| earlier.start);
            self.unwritten = Some(Span { start, end: span.end });
        }
        Ok(())
    }

    /// Writes the whole rows. Any open ones are lost.
    pub async fn write_whole(&mut self) -> Result<(), Halt> {
        if self.whole_rows > 0 {
            self.take_open().await?;
        }
        Ok(())
    }

    /// Empties the decoder: it writes the whole rows, and returns the open ones.
    async fn take_open(&mut self) -> Result<Changes, Halt> {
        let whole_rows = std::mem::take(&mut self.whole_rows);
        let mut whole = self.decoder.take().map_err(|problem| self.undecodable(problem))?;
        let open = whole.split_off(whole_rows);

        if let Some(span) = self.unwritten.filter(|_| !whole.is_empty()) {
            self.fill_moved_cells(&mut whole, true).await?;
            let from = Some(as_position(self.written));
            let batch = whole.into_batch().move_position(POSITION, from, as_position(span.end));
            let rows = self.writer.write(batch).await.map_err(|error| self.failed(error))?.rows;

            self.unwritten = None;
            self.written = span.end;
            self.uncommitted.push_back(Write { span, rows, at: Instant::now() });
            self.run.count_rows(rows);
        }
        Ok(open)
    }

    /// Moves the open rows to files.
    pub async fn stage_open(&mut self) -> Result<(), Halt> {
        let mut open = self.take_open().await?;
        if open.is_empty() {
            return Ok(());
        }
        // Staged rows cannot be read, and any of them may be the latest of its key.
        let is_view_current = self.staging.is_none() && !self.is_truncated;
        self.fill_moved_cells(&mut open, is_view_current).await?;

        let mut staging = match self.staging.take() {
            Some(staging) => staging,
            None => {
                // It holds nothing back. Nobody could make it free that memory for another table.
                let options = StageOptions::new().memory_budget_bytes(1);
                self.writer.table().stage(options).await.map_err(|error| self.failed(error))?
            }
        };
        let written = staging.write(open.into_batch()).await;
        self.staging = Some(staging);
        written.map_err(|error| self.failed(error))
    }

    /// Commits the open transaction by itself, after all that came before it.
    async fn commit_open(&mut self, span: Span) -> Result<(), Halt> {
        let started = Instant::now();
        self.stage_open().await?;
        let mut values = Vec::new();
        if let Some(staging) = self.staging.take() {
            values.push(staging.finish().await.map_err(|error| self.failed(error))?);
        }
        // An overwrite would drop the earlier rows, and with them versions that the source has had.
        self.writer.commit().await.map_err(|error| self.failed(error))?;
        self.note_commits();

        let mut options = CommitOptions::new().move_position(
            POSITION,
            Some(as_position(self.written)),
            as_position(span.end),
        );
        if std::mem::take(&mut self.is_truncated) {
            options = options.overwrite();
        }
        let outcome = self
            .writer
            .commit_staged(&values, options)
            .await
            .map_err(|error| self.failed(error))?;
        self.written = span.end;

        let rows = values.first().map_or(0, |staged| staged.rows());
        self.run.count_rows(rows);
        self.run.log_commit(self.name(), outcome.version(), rows, started.elapsed());
        Ok(())
    }

    /// Gives each row with a new key the large values of its old row, which the stream does not send.
    async fn fill_moved_cells(
        &self,
        changes: &mut Changes,
        is_view_current: bool,
    ) -> Result<(), Halt> {
        if changes.moved.is_empty() {
            return Ok(());
        }
        let malformed = |error| self.undecodable(Undecodable::from(error));
        let cells =
            MovedCells::trace(changes, &self.definition.key_positions()).map_err(malformed)?;

        let keys = cells.keys_to_fetch();
        let mut stored = None;
        if keys.num_rows() > 0 {
            if !is_view_current {
                return Err(self.stale(
                    "a transaction too large for memory changed the keys of rows with large values",
                ));
            }
            let fetched = async { self.writer.view().await?.get(keys).await };
            let rows = fetched.await.map_err(|error| self.failed(error))?;
            if rows.num_rows() != keys.num_rows() {
                return Err(self.stale("the lake lacks a row whose key has changed"));
            }
            stored = Some(rows);
        }
        cells.fill(changes, stored.as_ref()).map_err(malformed)
    }

    /// Logs the commit of the writes that the table now has.
    pub fn note_commits(&mut self) {
        if self.uncommitted.is_empty() {
            return;
        }
        let snapshot = self.writer.table().last_snapshot();
        let committed = position_of(&snapshot);
        let count = self.uncommitted.partition_point(|write| Some(write.span.end) <= committed);
        if count > 0 {
            let rows = self.uncommitted.drain(..count).map(|write| write.rows).sum();
            self.run.log_commit(
                self.name(),
                snapshot.version(),
                rows,
                self.writer.metrics().last_commit_time,
            );
        }
    }

    /// Fails if the writer cannot commit. The slot still has its rows, so the run may drop them and resume.
    pub fn check_writer(&self) -> Result<(), Halt> {
        let status = self.writer.status();
        if status.failure.is_none() && status.is_open {
            return Ok(());
        }
        self.run.setup.monitor.update(|status| status.failed_commits += 1);
        // Closing commits once more, and fails with the error itself if that lasts.
        Err(Halt::Ended(super::Ending::Outdated))
    }

    /// Commits the whole transactions, and drops the open one.
    pub async fn close(&mut self) -> Result<(), Halt> {
        self.abandon_staging().await;
        let written = self.write_whole().await;
        let closed = self.writer.close().await.map_err(|error| self.failed(error));
        written.and(closed.map(drop))
    }

    async fn abandon_staging(&mut self) {
        if let Some(staging) = self.staging.take() {
            staging.abandon().await;
        }
    }

    fn stale(&self, reason: impl Into<String>) -> Halt {
        Halt::Stale { table: self.name().clone(), reason: reason.into() }
    }

    /// The stream would bring a refused value again and again. A copy gets past it if it has since been
    /// changed, and otherwise refuses it too.
    fn undecodable(&self, problem: Undecodable) -> Halt {
        match problem {
            Undecodable::Refused { column, reason } => {
                self.stale(format!("a value of {column} {reason}"))
            }
            Undecodable::Malformed(reason) => Error::protocol(reason).into(),
        }
    }

    fn failed(&self, error: freshlake::Error) -> Halt {
        match error {
            freshlake::Error::InvalidRow { .. } | freshlake::Error::SchemaMismatch { .. } => {
                self.stale(format!("the lake's table refused a change: {error}"))
            }
            _ => Error::in_table(self.name(), error).into(),
        }
    }
}

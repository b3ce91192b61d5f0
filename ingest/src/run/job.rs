//! The writing half of the [run loop](super): each source's rows go in, with their position.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use freshlake::arrow::array::RecordBatch;
use freshlake::{CommitOptions, RowKind, RowProblem, WriteBatch, WriteReceipt, Writer};
use tokio::sync::mpsc::Receiver;

use super::backlog::Backlog;
use super::feed::{Ending, FeedEvent};
use super::history::History;
use super::old_rows::Decoded;
use super::outages::Outages;
use super::rejects::bad_row;
use super::{Setup, missed_deletes};
use crate::decode::cells::{Problem, Row};
use crate::decode::messages::Messages;
use crate::decode::shaped::Shaped;
use crate::error::{Error, Result};
use crate::event::{Event, Report};
use crate::options::Format;
use crate::resume::journal::{self, Journal};
use crate::resume::offsets;
use crate::resume::{Position, Recorded, marks};
use crate::source::SourceChunk;

pub struct Job<'a> {
    pub writer: &'a Writer,
    pub setup: &'a mut Setup,
    pub journal: &'a mut Journal,
    pub outages: &'a Arc<Outages>,
    pub backlog: &'a Backlog<'a>,
    pub tally: Tally,
    /// The table does not yet say that an offset column feeds it.
    pub must_mark_offset_column: bool,
}

/// What a job has done so far.
#[derive(Default)]
pub struct Tally {
    pub report: Report,
    pub missed_deletes: u64,
    /// The rows written since the job last committed by itself.
    rows_since_commit: u64,
}

/// One source on its way in.
#[derive(Default)]
pub struct Progress {
    pub name: String,
    /// `None` if the table keeps no position for it.
    pub recorded: Option<Recorded>,
    /// Where the writes so far have brought it.
    pub position: Position,
    pub is_replay: bool,
    /// The records before its position were taken by another run, and so count as skipped.
    pub is_new_to_run: bool,
    /// How many offsets each record takes in a replay, and otherwise 0.
    pub stride: i64,
}

impl Progress {
    /// Takes in that a write or a commit with this position was accepted.
    fn move_to(&mut self, position: Position) {
        if let Some(recorded) = &mut self.recorded {
            recorded.note_move(&position);
        }
        self.position = position;
    }
}

/// The rows of one write.
struct Part {
    shaped: Shaped,
    /// In a replay, the first offset of the first record of their chunk.
    chunk_offset: i64,
    /// The source's position after them.
    position: Position,
    /// For a topic, the messages of their chunk, and which of those they are.
    messages: Option<Arc<Messages>>,
    records: Range<usize>,
}

enum Written {
    Accepted(WriteReceipt),
    /// The writer took nothing, because of this row of the part.
    Refused {
        row: usize,
        problem: RowProblem,
    },
    /// The writer took nothing, because the table's columns have just changed.
    Outdated,
}

impl Job<'_> {
    /// Writes what a feed sends. It gives `None` if the run is stopped before the source's end.
    pub async fn take_events(
        &mut self,
        mut events: Receiver<Result<FeedEvent>>,
        progress: &mut Progress,
    ) -> Result<Option<(Ending, History)>> {
        loop {
            let event = tokio::select! {
                biased;
                () = self.setup.stop.stopped() => None,
                event = events.recv() => event,
            };
            let Some(event) = event else { return Ok(None) };
            match event? {
                FeedEvent::Resumed { position, stride } => {
                    if progress.is_new_to_run {
                        self.count_skipped(position.records as u64);
                    }
                    progress.position = position;
                    progress.stride = if progress.is_replay { stride } else { 0 };
                }
                FeedEvent::Rows(decoded) => {
                    let Decoded { read, shaped } = *decoded;
                    self.take_chunk(&read, shaped, progress).await?;
                    let rows = self.tally.report.rows;
                    self.setup.observer.tell(Event::Progress { bytes_read: read.bytes_read, rows });
                }
                FeedEvent::Ended { ending, history } => return Ok(Some((ending, *history))),
            }
        }
    }

    /// Writes a chunk, in one part unless it has a truncate, or a row that the run cannot go past.
    ///
    /// The rows were checked when they were decoded. The writer refuses one only if the table has
    /// changed since, and the chunk then goes in up to that row and on from there.
    async fn take_chunk(
        &mut self,
        read: &SourceChunk,
        mut shaped: Shaped,
        progress: &mut Progress,
    ) -> Result<()> {
        self.journal.abandon_or_refuse(self.writer.table()).await?;
        let chunk_offset = progress.position.next_offset;
        let record_count = read.chunk.len();

        if let Some(messages) = &read.messages {
            self.count_skipped(messages.skipped);
            if record_count == 0 {
                return self
                    .write_position(|batch| offsets::attach_to_write(batch, messages, &(0..0)))
                    .await;
            }
        }

        // The next part is the records `start..end`.
        let mut start = 0;
        let mut end = record_count;
        while start < record_count {
            shaped = self.refit(shaped, &progress.name)?;
            let blocking = self.first_blocking(&shaped.problems).cloned();
            if let Some(problem) = &blocking {
                end = end.min(problem.record);
            }
            let truncate = shaped.truncates.iter().copied().find(|&record| record >= start);
            end = end.min(truncate.unwrap_or(end));
            self.set_aside(&mut shaped.problems, end, &progress.name, read)?;

            if start < end {
                let mut position = progress.position.clone();
                position.advance(&read.chunk, start..end, progress.stride);
                let part = Part {
                    shaped: shaped.records(start..end),
                    chunk_offset,
                    position,
                    messages: read.messages.clone(),
                    records: start..end,
                };
                match self.take_part(&part, progress).await? {
                    Written::Accepted(_) => progress.move_to(part.position),
                    Written::Outdated => continue,
                    Written::Refused { row, problem } => {
                        end = part.shaped.rows[row].record;
                        shaped =
                            shaped.without(Vec::new(), vec![Problem::refused(end, &problem)])?;
                        continue;
                    }
                }
                self.commit_if_due().await?;
            }

            if let Some(problem) = blocking.filter(|problem| problem.record == end) {
                return Err(Error::BadRow(Box::new(bad_row(&progress.name, read, problem))));
            }
            start = end;
            end = record_count;
            if truncate == Some(start) {
                self.truncate(read, start, progress).await?;
                start += 1;
            }
        }
        Ok(())
    }

    async fn take_part(&mut self, part: &Part, progress: &Progress) -> Result<Written> {
        let missed_deletes = self.count_missed_deletes(&part.shaped, progress).await?;
        let written = self.write(part, progress).await?;
        if let Written::Accepted(receipt) = written {
            self.tally.missed_deletes += missed_deletes;
            self.count(&part.shaped, receipt);
        }
        Ok(written)
    }

    /// Removes all rows, in the commit that moves the position past the record which asks for that.
    async fn truncate(
        &mut self,
        read: &SourceChunk,
        record: usize,
        progress: &mut Progress,
    ) -> Result<()> {
        self.commit().await?;
        let mut position = progress.position.clone();
        position.advance(&read.chunk, record..record + 1, progress.stride);
        let mut options = CommitOptions::new().overwrite();
        if let Some(recorded) = &progress.recorded {
            options = recorded.attach(options, CommitOptions::move_position, &position);
        }

        if let Some(messages) = &read.messages {
            options = offsets::attach(
                options,
                CommitOptions::move_position,
                messages,
                &(record..record + 1),
            );
        }

        let started = Instant::now();
        let writer = self.writer;
        let outcome = self.outages.outlast(|| writer.commit_staged(&[], options.clone())).await?;
        progress.move_to(position);
        self.backlog.note_commit(outcome.version(), 0, started.elapsed());
        self.setup.observer.tell(Event::Truncated);
        Ok(())
    }

    /// Records that the table has all the records that a file holds under this stamp.
    pub async fn stamp(&mut self, progress: &mut Progress, stamp: i64) -> Result<()> {
        let Some(recorded) = &progress.recorded else { return Ok(()) };
        if recorded.position().stamp == stamp {
            return Ok(());
        }
        let mut position = progress.position.clone();
        position.stamp = stamp;
        self.write_position(|batch| recorded.attach(batch, WriteBatch::move_position, &position))
            .await?;
        progress.move_to(position);
        Ok(())
    }

    /// Writes no rows, and the position that `attach` gives them.
    async fn write_position(&self, attach: impl Fn(WriteBatch) -> WriteBatch) -> Result<()> {
        let writer = self.writer;
        let write = || {
            let no_rows = RecordBatch::new_empty(writer.table().config().schema().clone());
            writer.write(attach(no_rows.into()))
        };
        self.backlog.add(self.outages.outlast(write).await?);
        Ok(())
    }

    /// Gives rows the table's present columns, if it has been altered since they were shaped.
    fn refit(&self, shaped: Shaped, input: &str) -> Result<Shaped> {
        let config = self.writer.table().config();
        // Without their offset column, the rows would silently be assigned offsets.
        self.setup.check_offset_column(config.schema())?;
        let refitted = shaped.refit(config.schema(), self.setup.options.is_partial);
        refitted.map_err(|cause| Error::columns(input, cause))
    }

    /// The first problem that the run cannot go past.
    fn first_blocking<'p>(&self, problems: &'p [Problem]) -> Option<&'p Problem> {
        problems.iter().find(|problem| problem.is_fatal || self.setup.rejects.is_none())
    }

    /// Takes out the problems of the records before `end`, and hands them to the caller.
    fn set_aside(
        &mut self,
        problems: &mut Vec<Problem>,
        end: usize,
        input: &str,
        read: &SourceChunk,
    ) -> Result<()> {
        let count = problems.partition_point(|problem| problem.record < end);
        if count > 0
            && let Some(rejects) = &mut self.setup.rejects
        {
            let rows: Vec<_> =
                problems.drain(..count).map(|problem| bad_row(input, read, problem)).collect();
            rejects.set_aside(&rows)?;
            self.tally.report.rejected += count as u64;
            self.setup.monitor.update(|status| status.rejected += count as u64);
        }
        Ok(())
    }

    async fn count_missed_deletes(&self, shaped: &Shaped, progress: &Progress) -> Result<u64> {
        // In a replay, a delete may find no row only because the killed run has applied it.
        if self.setup.options.input.format != Some(Format::Debezium) || progress.is_replay {
            return Ok(0);
        }
        Ok(self.outages.outlast(|| missed_deletes::count(self.writer, shaped)).await?)
    }

    async fn write(&self, part: &Part, progress: &Progress) -> Result<Written> {
        let attempt = || async { self.writer.write(self.batch_of(part, progress)?).await };
        match self.outages.outlast(attempt).await {
            Ok(receipt) => Ok(Written::Accepted(receipt)),
            // An offset that the table has passed is no fault of the row, so it is not set aside.
            Err(freshlake::Error::InvalidRow { row, problem, .. })
                if !matches!(problem, RowProblem::BackwardOffset { .. }) =>
            {
                Ok(Written::Refused { row, problem })
            }
            Err(
                freshlake::Error::SchemaMismatch { .. } | freshlake::Error::InvalidArgument { .. },
            ) if !part.shaped.is_for(self.writer.table().config().schema()) => {
                Ok(Written::Outdated)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A part's rows with their kinds and offsets, and what the table must record with them.
    fn batch_of(&self, part: &Part, progress: &Progress) -> freshlake::Result<WriteBatch> {
        let rows = &part.shaped.rows;
        let mut batch = part.shaped.write_batch();

        if let Some(column) = &self.setup.options.offset_column {
            if let Some(offsets) = part.shaped.offsets(column)? {
                batch = batch.offsets(offsets);
            }
            if self.must_mark_offset_column && !rows.is_empty() {
                let snapshot = self.writer.table().last_snapshot();
                batch = marks::mark_offset_column(batch, &snapshot, column);
            }
        } else if progress.is_replay {
            let offsets = rows.iter().map(|row| offset_of(row, part.chunk_offset, progress.stride));
            batch = batch.offsets(offsets).skip_replayed();
        } else if self.setup.moves_watermarks() && !rows.is_empty() {
            let next_offset = self.writer.next_offset().get().saturating_add(rows.len() as i64);
            batch = marks::mark_assigned(batch, next_offset);
        }

        if let Some(recorded) = &progress.recorded {
            batch = recorded.attach(batch, WriteBatch::move_position, &part.position);
        }
        if let Some(messages) = &part.messages {
            batch = offsets::attach_to_write(batch, messages, &part.records);
        }
        Ok(batch)
    }

    fn count(&mut self, written: &Shaped, receipt: WriteReceipt) {
        if !written.rows.is_empty() {
            self.must_mark_offset_column = false;
        }
        self.tally.report.rows += receipt.rows;
        self.tally.rows_since_commit += receipt.rows;
        self.setup.monitor.update(|status| status.rows += receipt.rows);
        self.count_skipped(receipt.skipped + written.passed_over.len() as u64);
        self.backlog.add(receipt);
    }

    pub fn count_skipped(&mut self, records: u64) {
        self.tally.report.skipped += records;
        self.setup.monitor.update(|status| status.skipped += records);
    }

    async fn commit_if_due(&mut self) -> Result<()> {
        if self.setup.options.commit_rows.is_some_and(|rows| self.tally.rows_since_commit >= rows) {
            self.commit().await?;
        }
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.tally.rows_since_commit = 0;
        let writer = self.writer;
        self.outages.outlast(|| writer.commit()).await?;
        self.backlog.look();
        Ok(())
    }

    /// Commits a replay, and ends it unless it was cut short and rows past its position remain.
    pub async fn end_replay(&mut self, progress: &Progress) -> Result<()> {
        self.commit().await?;
        let table = self.writer.table();
        let passed = progress.position.next_offset;
        if let Some(recorded) = &progress.recorded
            && table.last_snapshot().watermarks().all(|(_, watermark)| watermark.get() <= passed)
        {
            journal::close(table, recorded.file(), &progress.position).await?;
        }
        Ok(())
    }
}

/// The offset that release 0.1.0 gave a row of a file, which a replay must give it again.
fn offset_of(row: &Row, chunk_offset: i64, stride: i64) -> i64 {
    // A record's old key takes the first of its offsets, and its new row the last.
    let within_record = if row.kind == RowKind::UpdateBefore { 0 } else { stride - 1 };
    chunk_offset.saturating_add(row.record as i64 * stride + within_record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_comes_before_its_new_row() {
        let cases = [
            (0, RowKind::Insert, 1, 100),
            (3, RowKind::UpdateBefore, 1, 103),
            (0, RowKind::Insert, 2, 101),
            (3, RowKind::UpdateBefore, 2, 106),
            (3, RowKind::UpdateAfter, 2, 107),
            (4, RowKind::Delete, 2, 109),
        ];
        for (record, kind, stride, expected) in cases {
            assert_eq!(offset_of(&Row::new(record, kind), 100, stride), expected);
        }
    }
}

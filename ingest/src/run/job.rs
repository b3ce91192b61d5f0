//! The writing half of the [run loop](super): each source's rows go in, with their position.

use std::collections::VecDeque;
use std::sync::Arc;

use freshlake::{RowKind, RowProblem, WriteBatch, WriteReceipt, Writer};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinHandle;

use super::feed::{Feed, FeedEvent};
use super::history::History;
use super::outages::Outages;
use super::rejects::bad_row;
use super::{Setup, missed_deletes};
use crate::decode::cells::{Problem, Row};
use crate::decode::shape::Shaped;
use crate::error::{Error, Result};
use crate::event::{Event, Report};
use crate::options::Format;
use crate::resume::journal::{self, Journal};
use crate::resume::{Position, Recorded, marks};
use crate::source::{Resume, Source, SourceChunk};

pub struct Job<'a> {
    writer: &'a Writer,
    setup: &'a mut Setup,
    journal: &'a mut Journal,
    outages: Arc<Outages>,
    /// What the sources so far pass on to the next. The feed has it while a source is read.
    history: Option<History>,
    uncommitted_rows: u64,
    /// The table does not yet say that an offset column feeds it.
    must_mark_offset_column: bool,
    /// The counts of rows so far.
    pub report: Report,
    pub missed_deletes: u64,
    /// The sources begun so far that can be read again, unopened.
    pub begun: Vec<Box<dyn Source>>,
}

/// One source on its way in.
#[derive(Default)]
struct Progress {
    name: String,
    /// `None` if the table keeps no position for it.
    recorded: Option<Recorded>,
    /// Where the writes so far have brought it.
    position: Position,
    /// How many offsets each record takes in a replay, and otherwise 0.
    stride: i64,
    is_replay: bool,
}

/// The rows of one write.
struct Part {
    shaped: Shaped,
    /// In a replay, the first offset of the first record of their chunk.
    chunk_offset: i64,
    /// The source's position after them.
    position: Position,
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

/// A source that is reading its first chunk on another thread.
struct ReadAhead {
    name: String,
    task: JoinHandle<Box<dyn Source>>,
}

impl ReadAhead {
    fn spawn(mut source: Box<dyn Source>) -> Self {
        let name = source.name();
        let task = tokio::task::spawn_blocking(move || {
            source.read_ahead();
            source
        });
        Self { name, task }
    }

    async fn join(self) -> Result<Box<dyn Source>> {
        let Self { name, task } = self;
        task.await.map_err(|_| Error::ReaderFailed { input: name })
    }
}

impl<'a> Job<'a> {
    pub fn new(
        writer: &'a Writer,
        setup: &'a mut Setup,
        journal: &'a mut Journal,
        outages: Arc<Outages>,
    ) -> Self {
        Self {
            writer,
            setup,
            journal,
            outages,
            history: None,
            uncommitted_rows: 0,
            must_mark_offset_column: false,
            report: Report::default(),
            missed_deletes: 0,
            begun: Vec::new(),
        }
    }

    /// After an error, `sources` still has those that were not begun.
    pub async fn run(&mut self, sources: &mut VecDeque<Box<dyn Source>>) -> Result<()> {
        while let Some(source) = sources.pop_front() {
            self.begun.extend(source.reopen());
            let has_end = source.size().is_some();
            let mut progress = Progress { name: source.name(), ..Progress::default() };
            let taken = self.take(source, &mut progress).await;

            // The commit waits for the disk, and the next file can be decoded meanwhile.
            let next = sources.pop_front_if(|next| next.size().is_some()).map(ReadAhead::spawn);
            let committed = self.commit_source(&progress).await;
            if let Some(next) = next {
                sources.push_front(next.join().await?);
            }
            let ended_source = taken?;
            committed?;
            if let Some(mut source) = ended_source {
                source.committed(progress.position.records as u64);
            }

            // A pipe has no end to wait for, so a stop is the normal way to leave the last one.
            if self.setup.stop.is_stopped() && (has_end || !sources.is_empty()) {
                return Err(Error::Stopped);
            }
        }
        Ok(())
    }

    /// Writes a source's rows. It gives the source back if that was read to its end.
    async fn take(
        &mut self,
        source: Box<dyn Source>,
        progress: &mut Progress,
    ) -> Result<Option<Box<dyn Source>>> {
        let table = self.writer.table();
        let snapshot = self.outages.outlast(|| table.snapshot()).await?;

        let offset_column = self.setup.options.offset_column.as_deref();
        if self.setup.moves_watermarks() {
            marks::check(&snapshot, offset_column)?;
        }
        self.must_mark_offset_column =
            offset_column.is_some_and(|column| !marks::is_marked(&snapshot, column));

        let identity = if offset_column.is_none() { source.identity()? } else { None };
        let mut is_replay = false;
        if let Some(file) = &identity {
            is_replay = self.journal.begin(&snapshot, file)?;
            progress.recorded = Some(Recorded::read(&snapshot, file));
        }
        let observer = self.setup.observer.clone();
        let feed = Feed {
            table: table.clone(),
            options: self.setup.options.clone(),
            resume: Resume {
                identity,
                is_replay,

                takes_replaced: self.setup.options.takes_replaced,
                recalls_all: self.setup.options.op_column.is_some(),
            },
            history: History::new(
                self.history.take(),
                marks::assigned_end(&snapshot),
                observer.clone(),
            ),
            outages: self.outages.clone(),
            observer: observer.clone(),
        };

        observer.tell(Event::InputStarted { input: progress.name.clone(), bytes: source.size() });
        let taken = self.take_events(feed.spawn(source, snapshot), progress).await;
        observer.tell(Event::InputEnded);
        taken
    }

    async fn take_events(
        &mut self,
        mut events: Receiver<Result<FeedEvent>>,
        progress: &mut Progress,
    ) -> Result<Option<Box<dyn Source>>> {
        loop {
            let event = tokio::select! {
                biased;
                () = self.setup.stop.stopped() => None,
                event = events.recv() => event,
            };
            let Some(event) = event else { return Ok(None) };
            match event? {
                FeedEvent::Resumed { start, stride } => {
                    self.report.skipped += start.position.records as u64;
                    progress.position = start.position;
                    progress.is_replay = start.is_replay;
                    progress.stride = if start.is_replay { stride } else { 0 };
                }
                FeedEvent::Rows { read, shaped } => {
                    self.take_chunk(&read, shaped, progress).await?;
                    let rows = self.report.rows;
                    self.setup.observer.tell(Event::Progress { bytes_read: read.bytes_read, rows });
                }
                FeedEvent::Ended { source, history } => {
                    self.history = Some(*history);
                    return Ok(Some(source));
                }
            }
        }
    }

    /// Writes a chunk, in one part unless some row is refused.
    ///
    /// The writer names one bad row at a time, so the chunk goes in up to each and on from there.
    async fn take_chunk(
        &mut self,
        read: &SourceChunk,
        mut shaped: Shaped,
        progress: &mut Progress,
    ) -> Result<()> {
        self.journal.abandon_or_refuse(self.writer.table()).await?;
        let chunk_offset = progress.position.next_offset;
        let record_count = read.chunk.len();

        // The next part is the records `start..end`.
        let mut start = 0;
        let mut end = record_count;
        while start < record_count {
            shaped = self.refit(shaped, &progress.name)?;
            let blocking = self.first_blocking(&shaped.problems).cloned();
            if let Some(problem) = &blocking {
                end = end.min(problem.record);
            }
            self.set_aside(&mut shaped.problems, end, &progress.name, read)?;

            let mut position = progress.position.clone();
            position.advance(&read.chunk, start..end, progress.stride);
            let part = Part { shaped: shaped.records(start..end), chunk_offset, position };
            let missed_deletes = self.count_missed_deletes(&part.shaped, progress).await?;

            match self.write(&part, progress).await? {
                Written::Outdated => {}
                Written::Refused { row, problem } => {
                    end = part.shaped.rows[row].record;
                    shaped = shaped.retain(|record| record != end)?;
                    shaped.problems.insert(0, Problem::refused(end, &problem));
                }
                Written::Accepted(receipt) => {
                    if let Some(recorded) = &mut progress.recorded {
                        recorded.note_move(&part.position);
                    }
                    progress.position = part.position;
                    self.missed_deletes += missed_deletes;
                    self.count(&part.shaped, receipt).await?;
                    if let Some(problem) = blocking
                        && problem.record == end
                    {
                        let row = bad_row(&progress.name, read, problem);
                        return Err(Error::BadRow(Box::new(row)));
                    }
                    start = end;
                    end = record_count;
                }
            }
        }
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
            self.report.rejected += count as u64;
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
            batch = recorded.attach(batch, &part.position);
        }
        Ok(batch)
    }

    /// Counts an accepted write, and commits if enough rows are waiting.
    async fn count(&mut self, written: &Shaped, receipt: WriteReceipt) -> Result<()> {
        if !written.rows.is_empty() {
            self.must_mark_offset_column = false;
        }
        self.report.rows += receipt.rows;
        self.report.skipped += receipt.skipped + written.passed_over.len() as u64;
        self.uncommitted_rows += receipt.rows;
        if self.setup.options.commit_rows.is_some_and(|rows| self.uncommitted_rows >= rows) {
            self.commit().await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.uncommitted_rows = 0;
        let writer = self.writer;
        self.outages.outlast(|| writer.commit()).await?;
        Ok(())
    }

    /// Commits at the end of a source, however it ended. That also ends a replay, unless it was cut
    /// short and rows past its position remain.
    async fn commit_source(&mut self, progress: &Progress) -> Result<()> {
        self.commit().await?;
        let table = self.writer.table();
        let passed = progress.position.next_offset;
        if let Some(recorded) = progress.recorded.as_ref().filter(|_| progress.is_replay)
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

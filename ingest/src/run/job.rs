//! Writing the inputs' rows, each with its position.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, bail};
use freshlake::{Error, RowKind, WriteBatch, WriteReceipt, Writer};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::watch;

use super::feed::{Event, Feed, Memory};
use super::journal::{Journal, Start};
use super::outages::Outages;
use super::position::{self, Position, identity};
use super::rejects::{Rejects, refusal};
use super::shape::Shaped;
use super::survey::Source;
use super::{IngestArgs, Totals, missed_deletes};
use crate::input::cells::Problem;
use crate::input::{Chunk, Format};
use crate::output::{self, counted};

pub struct Job<'a> {
    args: &'a IngestArgs,
    writer: &'a Writer,
    journal: Journal,
    rejects: Option<Rejects>,
    pub totals: Totals,
    /// The file that an earlier run must finish before other rows are written.
    interrupted: Option<String>,
    uncommitted_rows: u64,
    is_stopped: watch::Receiver<bool>,
    outages: Arc<Outages>,
    /// The table does not yet say that `--offset-column` feeds it.
    must_mark_offset_column: bool,
    pub missed_deletes: u64,
}

/// One input on its way in.
#[derive(Default)]
struct Progress {
    name: String,
    /// What the table knows it by, if it keeps its position.
    file: Option<String>,
    /// Where the table had it when the run came to it, and where it is now.
    known: Position,
    position: Position,
    stride: i64,
    is_replay: bool,
    has_rows: bool,
}

impl<'a> Job<'a> {
    pub fn new(
        args: &'a IngestArgs,
        writer: &'a Writer,
        journal: Journal,
        interrupted: Option<String>,
        rejects: Option<Rejects>,
        outages: Arc<Outages>,
    ) -> Self {
        Self {
            args,
            writer,
            journal,
            rejects,
            totals: Totals::default(),
            interrupted,
            uncommitted_rows: 0,
            is_stopped: watch_for_stop(),
            outages,
            must_mark_offset_column: false,
            missed_deletes: 0,
        }
    }

    pub async fn run(&mut self, sources: Vec<Source>) -> Result<()> {
        let mut sources = VecDeque::from(sources);
        while let Some(source) = sources.pop_front() {
            let (is_file, mut progress) = (
                source.input.bytes.is_some(),
                Progress { name: source.input.name(), ..Progress::default() },
            );
            let taken = self.take(source, &mut progress).await;
            let next = sources.pop_front_if(|next| next.input.bytes.is_some());
            // The commit waits for the disk, and the next file can be decoded meanwhile.
            let next = next.map(|next| tokio::task::spawn_blocking(|| next.read_ahead()));
            let settled = self.settle(progress).await;
            taken.and(settled)?;
            if let Some(next) = next {
                sources.push_front(next.await?);
            }
            match (*self.is_stopped.borrow(), is_file) {
                (false, _) => {}
                // A pipe has no end to wait for.
                (true, false) if sources.is_empty() => break,
                (true, _) => bail!(
                    "interrupted; the rows taken are committed, and the same command adds the rest"
                ),
            }
        }
        Ok(())
    }

    async fn take(&mut self, source: Source, progress: &mut Progress) -> Result<()> {
        let is_tracked = source.input.bytes.is_some() && self.args.columns.offset_column.is_none();
        progress.file = is_tracked.then(|| identity(&source.input.path)).transpose()?;
        let snapshot =
            self.outages.outlast(async || Ok(self.writer.table().snapshot().await?)).await?;
        let marked_column = position::offset_column(&snapshot);
        if let (Some(column), None) = (marked_column, &self.args.columns.offset_column) {
            bail!(
                "the table is fed with --offset-column {column}; rows without offsets would use up that source's next ones, and its rows would be skipped. Give --offset-column here too, or use another table"
            );
        }
        self.must_mark_offset_column = marked_column.is_none();
        let start = self.journal.start(&snapshot, progress.file.as_deref(), &mut self.interrupted);
        progress.known = start.position.clone();
        let bar = progress_bar(source.input.bytes, &progress.name);
        let feed = Feed {
            source,
            table: self.writer.table().clone(),
            flags: self.args.columns.clone(),
            chunk_records: self.args.commit_rows.map_or(usize::MAX, |rows| rows as usize),
            is_tracked,
            is_durable: self.journal.is_durable(),
            takes_replaced: self.args.replaced,
            memory: Memory::new(position::assigned_end(&snapshot)),
            outages: self.outages.clone(),
        };
        let (mut events, mut is_stopped) = (feed.spawn(start), self.is_stopped.clone());
        loop {
            let event = tokio::select! {
                biased;
                Ok(_) = is_stopped.wait_for(|is_stopped| *is_stopped) => None,
                event = events.recv() => event.transpose()?,
            };
            match event {
                None => return Ok(()),
                Some(Event::Started { start: Start { position, is_replay }, stride }) => {
                    self.totals.skipped += position.records as u64;
                    (progress.position, progress.is_replay, progress.stride) =
                        (position, is_replay, stride);
                }
                Some(Event::Rows { chunk, shaped, bytes_read }) => {
                    self.take_chunk(&chunk, shaped, progress).await?;
                    bar.set_position(bytes_read);
                    bar.set_message(counted(self.totals.rows, "row"));
                }
            }
        }
    }

    async fn begin(&mut self, progress: &mut Progress) -> Result<()> {
        if let Some(other) = self.interrupted.take() {
            self.journal.pass_over(self.writer, &other).await?;
        }
        if !progress.is_replay {
            progress.position.next_offset = self.writer.next_offset().get();
            self.journal.open(&mut progress.position);
        }
        // From here on a rival takes the same offsets, so one of the two is refused.
        if let Some(file) = &progress.file {
            self.outages
                .outlast(async || progress.known.check_unmoved(self.writer, file).await)
                .await?;
        }
        if let Some(file) = progress.file.as_ref().filter(|_| progress.position.is_open()) {
            self.outages
                .outlast(async || progress.position.commit(self.writer, file).await)
                .await?;
        }
        progress.has_rows = true;
        Ok(())
    }

    async fn take_chunk(
        &mut self,
        chunk: &Chunk,
        mut shaped: Shaped,
        progress: &mut Progress,
    ) -> Result<()> {
        if !progress.has_rows {
            self.begin(progress).await?;
        }
        let (records_before, mut done) = (progress.position.records as u64, 0);
        let first = progress.position.clone();
        // The writer names one bad row at a time, so the chunk goes in up to each and on from there.
        let mut end = chunk.len();
        while done < chunk.len() {
            let stop = shaped
                .problems
                .iter()
                .find(|problem| problem.is_fatal || self.rejects.is_none())
                .cloned();
            end = end.min(stop.as_ref().map_or(end, |problem| problem.record));
            let part = shaped.records(done..end);
            let mut position = progress.position.clone();
            position.advance(chunk, done..end, progress.stride);
            let set_aside = shaped.problems.partition_point(|problem| problem.record < end);
            if let Some(rejects) = &mut self.rejects {
                rejects.write(
                    &progress.name,
                    chunk,
                    records_before,
                    &shaped.problems[..set_aside],
                )?;
            }
            self.totals.rejected += shaped.problems.drain(..set_aside).count() as u64;
            let missed_deletes =
                if self.args.input.format == Some(Format::Debezium) && !progress.is_replay {
                    self.outages
                        .outlast(async || missed_deletes::count(self.writer, &part).await)
                        .await?
                } else {
                    0
                };
            let write = async || self.write(&part, &first, &position, progress).await;
            match self.outages.outlast(write).await? {
                Err((row, cause)) => {
                    end = part.rows[row].record;
                    shaped = shaped.retain(|record| record != end)?;
                    shaped.problems.insert(0, Problem::new(end, None, cause));
                }
                Ok(receipt) => {
                    progress.position = position;
                    self.missed_deletes += missed_deletes;
                    self.totals.skipped += part.passed_over.len() as u64;
                    self.must_mark_offset_column &= part.rows.is_empty();
                    self.count(receipt).await?;
                    if let Some(problem) = stop.filter(|problem| problem.record == end) {
                        return Err(refusal(&progress.name, chunk, records_before, &problem));
                    }
                    (done, end) = (end, chunk.len());
                }
            }
        }
        Ok(())
    }

    /// `first` is the position at the chunk's start. The inner error is a row that the writer refuses.
    async fn write(
        &self,
        part: &Shaped,
        first: &Position,
        position: &Position,
        progress: &Progress,
    ) -> Result<Result<WriteReceipt, (usize, String)>> {
        let mut batch =
            WriteBatch::new(part.batch.clone()).kinds(part.rows.iter().map(|row| row.kind));
        if let Some(offsets) = part.offsets(&self.args.columns)? {
            batch = batch.offsets(offsets);
        }
        match &self.args.columns.offset_column {
            _ if part.rows.is_empty() => {}
            Some(column) if self.must_mark_offset_column => {
                batch = position::mark_offset_column(batch, column)
            }
            None if progress.file.is_none() => {
                let next_offset =
                    self.writer.next_offset().get().saturating_add(part.rows.len() as i64);
                batch = position::mark_assigned(batch, next_offset);
            }
            _ => {}
        }
        if let Some(file) = &progress.file {
            // A record's old key comes before its new row.
            let within = |kind| (progress.stride - 1) * i64::from(kind != RowKind::UpdateBefore);
            batch = position.attach(
                file,
                batch.offsets(part.rows.iter().map(|row| {
                    first
                        .next_offset
                        .saturating_add(row.record as i64 * progress.stride + within(row.kind))
                })),
            );
        }
        match self
            .writer
            .write(if progress.is_replay { batch.skip_replayed() } else { batch })
            .await
        {
            Err(Error::InvalidRow { row, problem, .. })
                if !matches!(problem, freshlake::RowProblem::BackwardOffset { .. }) =>
            {
                Ok(Err((row, problem.to_string())))
            }
            written => Ok(Ok(written?)),
        }
    }

    async fn count(&mut self, receipt: WriteReceipt) -> Result<()> {
        self.totals.rows += receipt.rows;
        self.totals.skipped += receipt.skipped;
        self.uncommitted_rows += receipt.rows;
        if self.args.commit_rows.is_some_and(|rows| self.uncommitted_rows >= rows) {
            self.commit().await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.uncommitted_rows = 0;
        self.outages.outlast(async || Ok(self.writer.commit().await?)).await?;
        Ok(())
    }

    /// Commits at the end of an input, and closes it unless rows past its position remain.
    async fn settle(&mut self, mut progress: Progress) -> Result<()> {
        let is_caught_up = progress.position.is_open()
            && self.writer.next_offset().get() <= progress.position.next_offset;
        match &progress.file {
            Some(file) if is_caught_up && (progress.has_rows || progress.is_replay) => {
                progress.position.close();
                self.outages
                    .outlast(async || progress.position.commit(self.writer, file).await)
                    .await
            }
            _ => self.commit().await,
        }
    }
}

/// The first Ctrl-C or termination signal asks the run to stop; the second ends the process.
fn watch_for_stop() -> watch::Receiver<bool> {
    let (sender, receiver) = watch::channel(false);
    let mut signals = crate::signals::Signals::listen();
    tokio::spawn(async move {
        signals.next().await;
        output::note("stopping: committing the rows taken");
        sender.send_replace(true);
        signals.next().await;
        std::process::exit(130);
    });
    receiver
}

/// It draws only on a terminal.
fn progress_bar(bytes: Option<u64>, name: &str) -> ProgressBar {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{prefix} {wide_bar} {percent}% {msg}"),
        None => (ProgressBar::new_spinner(), "{prefix} {spinner} {msg}"),
    };
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
    .with_prefix(output::inert(name))
    .with_finish(ProgressFinish::AndClear)
}

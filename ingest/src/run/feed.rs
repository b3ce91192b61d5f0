//! The reading half of the [run loop](super): a thread that resumes one source and decodes it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use freshlake::arrow::datatypes::Schema;
use freshlake::{Snapshot, Table};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::history::History;
use super::old_rows::Decoded;
use super::outages::Outages;
use crate::decode::cells::Problem;
use crate::decode::conventions::InputConventions;
use crate::decode::infer::Inference;
use crate::decode::names::{are_alike, find_column};
use crate::decode::record::{Chunk, Syntax};
use crate::decode::shape::{ShapeError, Shaped, Shaper};
use crate::error::{Error, OptionsError, Result};
use crate::event::{Event, NoticeKind, Observer};
use crate::message::{Message, Remedy, counted, quoted};
use crate::options::IngestOptions;
use crate::resume::Start;
use crate::source::{Resume, Source, SourceChunk, survey};

/// How many decoded chunks may wait for the writer.
const CHUNKS_AHEAD: usize = 2;

/// What the feed sends to the job, in this order. An error may come in the place of any of them.
pub enum FeedEvent {
    /// `stride` is how many offsets each record takes.
    Resumed {
        start: Start,
        stride: i64,
    },
    Rows {
        read: SourceChunk,
        shaped: Shaped,
    },
    Ended {
        source: Box<dyn Source>,
        history: Box<History>,
    },
}

pub struct Feed {
    pub table: Table,
    pub options: IngestOptions,
    pub resume: Resume,
    pub history: History,
    pub outages: Arc<Outages>,
    pub observer: Observer,
}

impl Feed {
    /// Starts the thread. It ends early if the receiver is dropped.
    pub fn spawn(
        mut self,
        mut source: Box<dyn Source>,
        snapshot: Snapshot,
    ) -> Receiver<Result<FeedEvent>> {
        let (sender, receiver) = channel(CHUNKS_AHEAD);
        tokio::task::spawn_blocking(move || {
            let run = AssertUnwindSafe(|| self.run(source.as_mut(), &snapshot, &sender));
            let ended = catch_unwind(run);
            let last_event = match ended {
                Ok(Ok(())) => Ok(FeedEvent::Ended { source, history: Box::new(self.history) }),
                Ok(Err(error)) => Err(error),
                // A panic must not pass for the end of the input.
                Err(_) => Err(Error::ReaderFailed { input: source.name() }),
            };
            // If the job has gone, there is nobody left to tell.
            drop(sender.blocking_send(last_event));
        });
        receiver
    }

    fn run(
        &mut self,
        source: &mut dyn Source,
        snapshot: &Snapshot,
        events: &Sender<Result<FeedEvent>>,
    ) -> Result<()> {
        let name = source.name();
        let conventions = source.conventions()?;
        let syntax = source.syntax()?;
        if let Some(Syntax::Csv(dialect)) = syntax.as_deref()
            && let Some(line) = dialect.guessed_header
        {
            let text = format!("{name}: took line {line} as the header");
            let message = Message::with_remedy(text, Remedy::CheckHeaderLine);
            self.observer.notice(NoticeKind::HeaderGuessed, message);
        }

        let start = source.resume(snapshot, &self.resume)?;
        self.recall(source, &conventions).map_err(|cause| Error::columns(&name, cause))?;

        // A Debezium update that changes its key gives two rows.
        let stride = if matches!(syntax.as_deref(), Some(Syntax::Debezium(_))) { 2 } else { 1 };
        if events.blocking_send(Ok(FeedEvent::Resumed { start, stride })).is_err() {
            return Ok(());
        }

        let most = self.options.commit_rows.map_or(usize::MAX, |rows| rows as usize);
        let unfit = |cause: freshlake::Error| Error::columns(&name, cause.into());
        while let Some(mut read) = source.next_chunk(most)? {
            let shaped = self.shape(source, &mut read.chunk, &conventions)?;
            let config = self.table.config();
            let shaped =
                self.history.check(&read.chunk, shaped, &self.options, &config).map_err(unfit)?;
            let decoded = Decoded { read, shaped };
            let settled =
                self.history.settle(decoded, &name, &self.options, &config).map_err(unfit)?;
            if !send_rows(events, settled) {
                return Ok(());
            }
        }
        if !send_rows(events, self.history.settle_all().map_err(unfit)?) {
            return Ok(());
        }

        let is_csv = matches!(syntax.as_deref(), Some(Syntax::Csv(_)));
        self.remark_on_end(source, is_csv);
        Ok(())
    }

    /// Decodes the records that an earlier run took, so that the later ones are judged as they
    /// would have been in one run.
    fn recall(
        &mut self,
        source: &mut dyn Source,
        conventions: &InputConventions,
    ) -> Result<(), Message> {
        source.recall(&mut |chunk| {
            let config = self.table.config();
            if let Ok(shaped) = Shaper::new(&config, &self.options, conventions).shape(chunk) {
                self.history.recall(chunk, shaped, &self.options, &config)?;
            }
            Ok(true)
        })
    }

    /// Shapes a chunk to the table's columns, after adding its new ones if the options allow.
    ///
    /// An unknown name in the middle of JSON cuts the chunk there: that record becomes its last,
    /// with a fatal problem, so that the rows before it are still written.
    fn shape(
        &mut self,
        source: &mut dyn Source,
        chunk: &mut Chunk,
        conventions: &InputConventions,
    ) -> Result<Shaped> {
        let mut may_evolve = self.options.evolves;
        let mut refused = None;
        let mut shaped = loop {
            let config = self.table.config();
            let attempt = Shaper::new(&config, &self.options, conventions).shape(chunk);
            let (name, index) = match attempt {
                Ok(shaped) => break shaped,
                Err(ShapeError::UnknownColumn { name, record }) => (name, record),
                Err(ShapeError::NoOpColumn { column }) => {
                    let input = source.name();
                    return Err(OptionsError::UnknownOpColumn { input, column }.into());
                }
                Err(ShapeError::Failed(cause)) => {
                    return Err(Error::columns(&source.name(), cause));
                }
            };
            if may_evolve {
                may_evolve = false;
                self.evolve(source, chunk, conventions)?;
                continue;
            }

            let text = format!("{} is not a column of the table", quoted(&name));
            let message = Message::with_remedy(text, Remedy::Evolve);
            let Chunk::Text(syntax, records) = chunk else {
                return Err(Error::columns(&source.name(), message));
            };
            if index == 0 || matches!(**syntax, Syntax::Csv(_)) {
                let line = records.get(index).map_or(1, |record| record.line);
                let message = message.prefixed(format_args!("line {line}: "));
                return Err(Error::columns(&source.name(), message));
            }
            records.truncate(index + 1);
            refused = records.pop().map(|record| (record, Problem::new(index, None, message)));
        };

        if let Some((record, problem)) = refused
            && let Chunk::Text(_, records) = chunk
        {
            records.push(record);
            shaped.problems.push(problem.fatal());
        }
        Ok(shaped)
    }

    /// Adds the columns that the table lacks, typed by all that can be seen of the source.
    fn evolve(
        &mut self,
        source: &mut dyn Source,
        chunk: &Chunk,
        conventions: &InputConventions,
    ) -> Result<()> {
        let input = source.name();
        let unfit = |cause| Error::columns(&input, cause);
        let config = self.table.config();
        let is_new = |name: &str| find_column(config.schema().fields(), name).is_none();

        let mut inference = Inference::default();
        inference.observe(chunk, config.key(), conventions, is_new).map_err(unfit)?;
        // To look ahead in a pipe would mean waiting for rows that may never come.
        if source.size().is_some() {
            survey::infer(source, &mut inference, config.key(), conventions, is_new)
                .map_err(unfit)?;
        }
        if let Some(column) = &self.options.op_column {
            inference.remove(column);
        }
        let added = Schema::new(inference.fields().map_err(unfit)?);

        let add = self.outages.outlast(|| self.table.add_columns(added.fields().clone()));
        if let Err(error) = Handle::current().block_on(add) {
            return Err(Error::Evolve { input, source: Box::new(error) });
        }
        self.observer.tell(Event::ColumnsAdded(added));
        inference.remark(&self.observer);

        // A new column together with a missing one may be a rename, unless rows are partial.
        if !self.options.is_partial
            && let Some(present) = chunk.last_columns()
        {
            for field in config.schema().fields() {
                if !present.iter().any(|name| are_alike(name, field.name())) {
                    self.history.warn_of_departure(field.name());
                }
            }
        }
        Ok(())
    }

    fn remark_on_end(&self, source: &dyn Source, is_csv: bool) {
        let name = source.name();
        if let Some(line) = source.unended_line() {
            let finding = format!("{name}, line {line}: it has no line ending");
            if self.options.input.wants_whole_lines {
                let message = Message::new(format!("{finding}, so it is held back"));
                self.observer.notice(NoticeKind::LineHeldBack, message);
            } else if is_csv && self.resume.identity.is_none() {
                // Elsewhere a cut shows by itself: a cut JSON value does not parse, and the next
                // run of a file that has a position notices that the line has changed.
                let text = format!("{finding}, so it may be cut short");
                let message = Message::with_remedy(text, Remedy::WholeLines);
                self.observer.notice(NoticeKind::LineMayBeCut, message);
            }
        }

        let unchecked_rows = self.history.unchecked_rows();
        if unchecked_rows > 0 {
            let message = Message::new(format!(
                "{name}: {} skipped because their offsets do not rise, too long after the rows with those offsets to check that they are repeats",
                counted(unchecked_rows, "row")
            ));
            self.observer.notice(NoticeKind::UncheckedRepeats, message);
        }
    }
}

/// Sends the chunks to the job, and tells whether that is still there to take more.
fn send_rows(events: &Sender<Result<FeedEvent>>, chunks: Vec<Decoded>) -> bool {
    for Decoded { read, shaped } in chunks {
        if events.blocking_send(Ok(FeedEvent::Rows { read, shaped })).is_err() {
            return false;
        }
    }
    !events.is_closed()
}

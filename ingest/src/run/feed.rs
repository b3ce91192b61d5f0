//! The reading half of the [run loop](super): a thread that resumes one source and has it decoded.
//!
//! It cuts the source into chunks and hands them to the [decoding threads](crate::decode::ahead). It
//! takes their results in order, and does all that depends on earlier chunks itself. A result is
//! thrown away and made again if the table's columns have changed meanwhile.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use freshlake::arrow::datatypes::SchemaRef;
use freshlake::{Table, TableConfig};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::fit::{Attempt, Context};
use super::history::History;
use super::old_rows::Decoded;
use super::outages::Outages;
use crate::decode::ahead::Ahead;
use crate::decode::names::find_column;
use crate::decode::record::{Chunk, Syntax};
use crate::decode::turn::Turn;
use crate::error::{Error, Result};
use crate::event::{NoticeKind, Observer};
use crate::input::UnendedLine;
use crate::message::{Message, Remedy, counted, quoted};
use crate::options::IngestOptions;
use crate::resume::Position;
use crate::source::{Resume, Source, SourceChunk};

/// How many decoded chunks may wait for the writer.
const CHUNKS_AHEAD: usize = 2;
/// Short records make a large batch in a wide table, since that has a cell for every column.
const MAX_CHUNK_CELLS: usize = 1 << 20;

/// What the feed sends to the job, in this order. An error may come in the place of any of them.
pub enum FeedEvent {
    /// `stride` is how many offsets each record takes.
    Resumed {
        position: Position,
        stride: i64,
    },
    Rows(Box<Decoded>),
    Ended {
        ending: Ending,
        history: Box<History>,
    },
}

/// How a source was read to its end.
pub struct Ending {
    /// The source, if it is worth keeping until it grows.
    pub kept: Option<Box<dyn Source>>,
    /// The last line, if that was left out because it has not ended.
    pub held_line: Option<UnendedLine>,
    /// Its last rows were left out, since they wait for what the source may gain.
    pub holds_rows: bool,
}

pub struct Feed {
    pub table: Table,
    /// The columns that the table had when the run began.
    pub first_schema: SchemaRef,
    pub options: Arc<IngestOptions>,
    pub resume: Resume,
    /// The source may grow, and no other comes after it yet.
    pub is_open_ended: bool,
    pub history: History,
    pub outages: Arc<Outages>,
    pub observer: Observer,
}

type Events = Sender<Result<FeedEvent>>;

impl Feed {
    /// Starts the thread. It ends early if the receiver is dropped.
    pub fn spawn(mut self, mut source: Box<dyn Source>) -> Receiver<Result<FeedEvent>> {
        let (sender, receiver) = channel(CHUNKS_AHEAD);
        tokio::task::spawn_blocking(move || {
            let ended = catch_unwind(AssertUnwindSafe(|| self.run(source.as_mut(), &sender)));
            let last_event = match ended {
                Ok(Ok(())) => Ok(self.end(source)),
                Ok(Err(error)) => Err(error),
                // A panic must not pass for the end of the input.
                Err(_) => Err(Error::ReaderFailed { input: source.name() }),
            };
            // If the job has gone, there is nobody left to tell.
            drop(sender.blocking_send(last_event));
        });
        receiver
    }

    fn run(&mut self, source: &mut dyn Source, events: &Events) -> Result<()> {
        let name = source.name();
        let position = source.resume(&self.resume)?;
        let syntax = source.syntax()?;
        self.remark_on_header(&name, syntax.as_deref());
        let context = Arc::new(Context {
            options: self.options.clone(),
            conventions: source.conventions()?,
            folder_columns: source.folder_columns(),
        });
        self.recall(source, &context).map_err(|cause| Error::columns(&name, cause))?;
        // A Debezium update that changes its key gives two rows.
        let stride = if matches!(syntax.as_deref(), Some(Syntax::Debezium(_))) { 2 } else { 1 };
        if events.blocking_send(Ok(FeedEvent::Resumed { position, stride })).is_err() {
            return Ok(());
        }

        let unfit = |cause: freshlake::Error| Error::columns(&name, cause.into());
        let mut ahead = Ahead::new();
        while let Some(attempt) = self.next_attempt(source, &context, &mut ahead)? {
            let Decoded { read, shaped } = self.fit(source, attempt, &context)?;
            self.remark_on_op_column(&name, &read);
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
        if self.is_open_ended || send_rows(events, self.history.settle_all().map_err(unfit)?) {
            self.remark_on_end(source, matches!(syntax.as_deref(), Some(Syntax::Csv(_))));
        }
        Ok(())
    }

    fn end(mut self, mut source: Box<dyn Source>) -> FeedEvent {
        let holds_rows = self.history.drop_unsettled();
        let held_line = source.unended_line().filter(|last| last.is_held);
        let is_kept = self.options.follows && !holds_rows && source.keep();
        let ending = Ending { kept: is_kept.then_some(source), held_line, holds_rows };
        FeedEvent::Ended { ending, history: Box::new(self.history) }
    }

    /// Gives the decoding threads all the chunks that are ready, and takes the oldest result.
    fn next_attempt(
        &self,
        source: &mut dyn Source,
        context: &Arc<Context>,
        ahead: &mut Ahead<Attempt>,
    ) -> Result<Option<Attempt>> {
        // Only with no chunk in hand may it wait for a pipe, or meet an error.
        while ahead.is_empty() || (!ahead.is_full() && source.is_ready()) {
            let config = self.table.config();
            let most = most_records(&config);
            let most = self.options.commit_rows.map_or(most, |rows| most.min(rows as usize));
            let Some(read) = source.next_chunk(most)? else { break };
            let context = context.clone();
            ahead.push(read.chunk.bytes(), move |turn| {
                let shaped = context.shape(&read.chunk, read.messages.as_deref(), &config, &turn);
                Attempt { read, schema: config.schema().clone(), shaped }
            });
        }
        Ok(ahead.pop())
    }

    /// Decodes the records that an earlier run took, so that the later ones are judged as they
    /// would have been in one run.
    fn recall(&mut self, source: &mut dyn Source, context: &Context) -> Result<(), Message> {
        source.recall(&mut |chunk| {
            let config = self.table.config();
            let most = most_records(&config);
            for start in (0..chunk.len()).step_by(most) {
                let part = chunk.slice(start..chunk.len().min(start + most));
                if let Ok(shaped) = context.shape(&part, None, &config, &Turn::default()) {
                    self.history.recall(&part, shaped, &self.options, &config)?;
                }
            }
            Ok(true)
        })
    }

    fn remark_on_header(&self, name: &str, syntax: Option<&Syntax>) {
        // A followed file may come again and again.
        let is_repeat = self.options.follows && self.resume.from.records > 0;
        if let Some(Syntax::Csv(dialect)) = syntax
            && let Some(line) = dialect.guessed_header.filter(|_| !is_repeat)
        {
            let text = format!("{name}: took line {line} as the header");
            let message = Message::with_remedy(text, Remedy::CheckHeaderLine);
            self.observer.notice(NoticeKind::HeaderGuessed, message);
        }
    }

    fn remark_on_op_column(&self, name: &str, read: &SourceChunk) {
        if let (Chunk::Columnar(batch), Some(column)) = (&read.chunk, &self.options.op_column)
            && read.records_before == 0
            && batch.num_rows() > 0
            && find_column(batch.schema_ref().fields(), column).is_none()
        {
            let text = format!("{name} has no column {}, so its rows are inserts", quoted(column));
            self.observer.notice(NoticeKind::NoOpColumn, Message::new(text));
        }
    }

    fn remark_on_end(&self, source: &dyn Source, is_csv: bool) {
        let name = source.name();
        // Elsewhere a cut shows by itself: a cut JSON value does not parse, and the next run of a
        // file that has a position notices that the line has changed.
        if let Some(UnendedLine { number: line, is_held: false, cause }) = source.unended_line()
            && is_csv
            && !self.resume.is_recorded
        {
            let text = format!("{name}, line {line}: {cause}, so it may be cut short");
            let message = Message::with_remedy(text, Remedy::WholeLines);
            self.observer.notice(NoticeKind::LineMayBeCut, message);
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

fn most_records(config: &TableConfig) -> usize {
    MAX_CHUNK_CELLS / config.schema().fields().len().max(1)
}

/// Sends the chunks to the job, and tells whether that is still there to take more.
fn send_rows(events: &Events, chunks: Vec<Decoded>) -> bool {
    for decoded in chunks {
        if events.blocking_send(Ok(FeedEvent::Rows(Box::new(decoded)))).is_err() {
            return false;
        }
    }
    !events.is_closed()
}

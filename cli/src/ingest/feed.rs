//! The thread that reads one input, passes over what the table has, and shapes the rest.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use freshlake::Table;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::ColumnFlags;
use super::journal::Start;
use super::position::{Position, other_contents};
use super::shape::{Shaped, Shaper, Unshaped};
use super::survey::{self, Source};
use crate::input::cells::{Problem, quoted};
use crate::input::infer::Inference;
use crate::input::text::Conventions;
use crate::input::{Chunk, Syntax, names};
use crate::output;

pub enum Event {
    /// Comes first. `stride` is how many offsets a record takes.
    Started {
        start: Start,
        stride: i64,
    },
    Rows {
        chunk: Chunk,
        shaped: Shaped,
        bytes_read: u64,
    },
}

pub struct Feed {
    pub source: Source,
    pub table: Table,
    pub flags: ColumnFlags,
    pub chunk_records: usize,
    /// Whether the table keeps this input's position, and whether that needs the file's hash.
    pub is_tracked: bool,
    pub is_durable: bool,
    pub takes_replaced: bool,
}

impl Feed {
    pub fn spawn(mut self, start: Start) -> Receiver<Result<Event>> {
        let (sender, receiver) = channel(2);
        tokio::task::spawn_blocking(move || {
            // A panic must not pass for the end of the input.
            let run =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.run(start, &sender)));
            if let Err(error) = run.unwrap_or_else(|_| {
                Err(anyhow::anyhow!("the reader of {} failed", self.source.input.name()))
            }) {
                drop(sender.blocking_send(Err(error)));
            }
        });
        receiver
    }

    fn run(&mut self, mut start: Start, events: &Sender<Result<Event>>) -> Result<()> {
        let send = |event| events.blocking_send(Ok(event)).is_ok();
        let (name, conventions) = (self.source.input.name(), self.source.conventions()?);
        let syntax = self.source.reader()?.syntax();
        let (is_text, stride) =
            (syntax.is_some(), if matches!(syntax, Some(Syntax::Debezium)) { 2 } else { 1 });
        if let Some(Syntax::Csv(dialect)) = syntax
            && let Some(line) = dialect.guessed_header
        {
            output::note(format_args!(
                "{name}: took line {line} as the header; give --skip-lines if that is wrong"
            ));
        }
        if self.is_tracked {
            if !self.pass_known(&start, is_text).with_context(|| format!("cannot read {name}"))? {
                if !self.takes_replaced {
                    return Err(other_contents(&self.source.input));
                }
                self.source.rewind();
                start = Start { position: Position::default(), is_replay: false };
            }
            if self.is_durable || !is_text {
                start.position.note_bytes(&self.source.input)?;
            }
        }
        let mut is_heard = send(Event::Started { start, stride });
        while is_heard
            && let Some(mut chunk) = self
                .source
                .reader()?
                .next(self.chunk_records)
                .with_context(|| format!("cannot read {name}"))?
        {
            let shaped = self.shape(&mut chunk, &conventions).with_context(|| name.clone())?;
            is_heard = send(Event::Rows {
                chunk,
                shaped,
                bytes_read: self.source.reader()?.bytes_read.load(Ordering::Relaxed),
            });
        }
        Ok(())
    }

    /// Reads past the records that the table has. False if the file no longer starts with them.
    fn pass_known(&mut self, Start { position, is_replay }: &Start, is_text: bool) -> Result<bool> {
        let needs_same_bytes = *is_replay || (!is_text && position.records > 0);
        if needs_same_bytes && !position.has_same_bytes(&self.source.input)? {
            return Ok(false);
        }
        let mut read = Position::default();
        while read.records < position.records {
            let Some(chunk) =
                self.source.reader()?.next((position.records - read.records) as usize)?
            else {
                return Ok(false);
            };
            read.advance(&chunk, 0..chunk.len(), 0);
        }
        Ok(position.records == 0 || read.records_hash == position.records_hash)
    }

    fn shape(&mut self, chunk: &mut Chunk, conventions: &Conventions) -> Result<Shaped> {
        let (mut refused, mut has_evolved) = (None, false);
        loop {
            let config = self.table.config();
            match (Shaper { config: &config, flags: &self.flags, conventions }).shape(chunk) {
                Ok(mut shaped) => {
                    shaped.problems.extend(refused.map(|(record, problem)| {
                        if let Chunk::Text(_, records) = chunk {
                            records.push(record);
                        }
                        problem
                    }));
                    return Ok(shaped);
                }
                Err(Unshaped::Failed(error)) => return Err(error),
                Err(Unshaped::UnknownColumn { .. })
                    if self.flags.evolve && !std::mem::replace(&mut has_evolved, true) =>
                {
                    self.evolve(chunk, conventions)?
                }
                Err(Unshaped::UnknownColumn { name, record }) => {
                    let cause = format!(
                        "{} is not a column of the table; give --evolve to add it",
                        quoted(&name)
                    );
                    let Chunk::Text(syntax, records) = chunk else { anyhow::bail!(cause) };
                    if record == 0 || matches!(**syntax, Syntax::Csv(_)) {
                        anyhow::bail!(
                            "line {}: {cause}",
                            records.get(record).map_or(1, |record| record.line)
                        );
                    }
                    // The records before it are shaped again without it.
                    refused = records.drain(record..).next().map(|first| {
                        (first, Problem { is_fatal: true, ..Problem::new(record, None, cause) })
                    });
                }
            }
        }
    }

    /// Adds the columns that the table lacks, typed by all that can be seen of the input.
    fn evolve(&mut self, chunk: &Chunk, conventions: &Conventions) -> Result<()> {
        let (config, mut inference) = (self.table.config(), Inference::default());
        let is_new = |name: &str| names::find(config.schema().fields(), name).is_none();
        survey::observe(chunk, &mut inference, config.key(), conventions, is_new)?;
        if self.source.input.bytes.is_some() {
            self.source.infer(&mut inference, config.key(), conventions, is_new)?;
        }
        self.flags.op_column.iter().for_each(|name| inference.remove(name));
        let added = freshlake::arrow::datatypes::Schema::new(inference.fields()?);
        Handle::current().block_on(self.table.add_columns(added.fields().clone()))?;
        output::note(format_args!("added to the table: {}", crate::create::spelled(&added)));
        Ok(())
    }
}

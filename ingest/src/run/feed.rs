//! The thread that reads one input, passes over what the table has, and shapes the rest.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use freshlake::Table;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::ColumnFlags;
use super::journal::Start;
use super::offsets::{OffsetHistory, REMEMBERED_ROWS};
use super::outages::Outages;
use super::position::{Position, other_contents};
use super::shape::{Shaped, Shaper, Unshaped};
use super::survey::{self, Source};
use super::update_images::UpdateImages;
use crate::input::cells::{Problem, quoted};
use crate::input::conventions::InputConventions;
use crate::input::infer::Inference;
use crate::input::{Chunk, Syntax, names};
use crate::output::{self, counted};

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
    pub memory: Memory,
    pub outages: Arc<Outages>,
}

/// What the earlier rows of an input decide about its later ones.
pub struct Memory {
    offsets: OffsetHistory,
    update_images: UpdateImages,
    /// The columns that Debezium's last new row had.
    columns: Vec<String>,
    departed_columns: HashSet<String>,
}

impl Memory {
    pub fn new(assigned_end: i64) -> Self {
        Self {
            offsets: OffsetHistory::new(REMEMBERED_ROWS, assigned_end),
            update_images: UpdateImages::default(),
            columns: Vec::new(),
            departed_columns: HashSet::new(),
        }
    }

    fn warn_of_departure(&mut self, column: &str) {
        if self.departed_columns.insert(names::folded(column)) {
            output::note(format_args!(
                "warning: column `{column}` has left the input, so new rows have null in it; if it was renamed, its values are now split over two columns"
            ));
        }
    }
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
            (syntax.is_some(), if matches!(syntax, Some(Syntax::Debezium(_))) { 2 } else { 1 });
        let is_csv = matches!(syntax, Some(Syntax::Csv(_)));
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
            self.recall(start.position.records, &conventions).with_context(|| name.clone())?;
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
            let shaped = self
                .shape(&mut chunk, &conventions)
                .and_then(|shaped| self.check_order(&chunk, shaped))
                .with_context(|| name.clone())?;
            is_heard = send(Event::Rows {
                chunk,
                shaped,
                bytes_read: self.source.reader()?.bytes_read.load(Ordering::Relaxed),
            });
        }
        if is_heard {
            self.remark_on_end(is_csv);
        }
        Ok(())
    }

    /// Decodes the records that an earlier run took, for what they decide about the rest.
    fn recall(&mut self, records: i64, conventions: &InputConventions) -> Result<()> {
        if records == 0 {
            return Ok(());
        }
        // If the file has no more, only its source table matters, which its first chunk shows.
        let has_more = self.source.reader()?.peek().is_some();
        let mut reader = self.source.input.open()?;
        let mut left = records as usize;
        while left > 0
            && let Some(chunk) = reader.next(left)?
        {
            left = if has_more { left - chunk.len() } else { 0 };
            let config = self.table.config();
            if let Ok(shaped) =
                (Shaper { config: &config, flags: &self.flags, conventions }).shape(&chunk)
            {
                self.memory.columns = shaped.column_sets.last().cloned().unwrap_or_default();
                self.check_order(&chunk, Shaped { column_sets: Vec::new(), ..shaped })?;
            }
        }
        Ok(())
    }

    /// Applies the rules that depend on the input's earlier rows.
    fn check_order(&mut self, chunk: &Chunk, shaped: Shaped) -> Result<Shaped> {
        for columns in &shaped.column_sets {
            for earlier in std::mem::replace(&mut self.memory.columns, columns.clone()) {
                if !columns.iter().any(|column| names::are_alike(column, &earlier)) {
                    self.memory.warn_of_departure(&earlier);
                }
            }
        }
        let shaped = self.memory.offsets.check(chunk, shaped, &self.flags)?;
        let config = self.table.config();
        if self.flags.op_column.is_none() || config.key().is_empty() {
            return Ok(shaped);
        }
        self.memory.update_images.check(shaped, &config)
    }

    fn remark_on_end(&self, is_csv: bool) {
        let input = &self.source.input;
        let name = input.name();
        match input.unended_line() {
            Some(line) if input.flags.whole_lines => {
                output::note(format_args!(
                    "note: {name}, line {line}: it has no line ending, so it is held back"
                ));
            }
            // A cut JSON value does not parse, and a tracked file's changed line is noticed later.
            Some(line) if is_csv && !self.is_tracked => output::note(format_args!(
                "warning: {name}, line {line}: it has no line ending, so it may be cut short; give --whole-lines to hold such a line back"
            )),
            _ => {}
        }
        if self.memory.offsets.unchecked_rows > 0 {
            output::note(format_args!(
                "warning: {name}: {} skipped because their offsets do not rise, too long after the rows with those offsets to check that they are repeats",
                counted(self.memory.offsets.unchecked_rows, "row")
            ));
        }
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

    fn shape(&mut self, chunk: &mut Chunk, conventions: &InputConventions) -> Result<Shaped> {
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
                    refused = records
                        .drain(record..)
                        .next()
                        .map(|first| (first, Problem::new(record, None, cause).fatal()));
                }
            }
        }
    }

    /// Adds the columns that the table lacks, typed by all that can be seen of the input.
    fn evolve(&mut self, chunk: &Chunk, conventions: &InputConventions) -> Result<()> {
        let (config, mut inference) = (self.table.config(), Inference::default());
        let is_new = |name: &str| names::find(config.schema().fields(), name).is_none();
        survey::observe(chunk, &mut inference, config.key(), conventions, is_new)?;
        if self.source.input.bytes.is_some() {
            self.source.infer(&mut inference, config.key(), conventions, is_new)?;
        }
        self.flags.op_column.iter().for_each(|name| inference.remove(name));
        let added = freshlake::arrow::datatypes::Schema::new(inference.fields()?);
        let add = async || Ok(self.table.add_columns(added.fields().clone()).await?);
        Handle::current().block_on(self.outages.outlast(add))?;
        output::note(format_args!("added to the table: {}", crate::create::spelled(&added)));
        inference.remarks().iter().for_each(output::note);
        if let Some(present) = chunk.last_columns() {
            for field in config.schema().fields() {
                if !present.iter().any(|name| names::are_alike(name, field.name())) {
                    self.memory.warn_of_departure(field.name());
                }
            }
        }
        Ok(())
    }
}

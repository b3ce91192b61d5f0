//! What the [feed](super::feed) does with a chunk that does not fit the table's columns.

use std::sync::Arc;

use freshlake::TableConfig;
use freshlake::arrow::array::{ArrayRef, NullArray, RecordBatch};
use freshlake::arrow::datatypes::SchemaRef;
use freshlake::arrow::error::ArrowError;

use super::evolve::Evolution;
use super::feed::Feed;
use super::old_rows::Decoded;
use crate::decode::cells::Problem;
use crate::decode::conventions::InputConventions;
use crate::decode::messages::Messages;
use crate::decode::names::{are_alike, find_column};
use crate::decode::record::{Chunk, Syntax};
use crate::decode::shape::{FolderColumn, ShapeError, Shaper};
use crate::decode::shaped::{Shaped, column_is_gone};
use crate::decode::turn::Turn;
use crate::error::{Error, Result};
use crate::message::{Message, Remedy, quoted};
use crate::options::IngestOptions;
use crate::source::{Source, SourceChunk};

/// All that shaping a source's chunks takes, on any thread.
pub struct Context {
    pub options: Arc<IngestOptions>,
    pub conventions: Arc<InputConventions>,
    pub folder_columns: Vec<FolderColumn>,
}

impl Context {
    pub fn shape(
        &self,
        chunk: &Chunk,
        messages: Option<&Messages>,
        config: &TableConfig,
        turn: &Turn,
    ) -> Result<Shaped, ShapeError> {
        let Self { options, conventions, folder_columns } = self;
        Shaper { config, options, conventions, folder_columns, turn, messages }.shape(chunk)
    }
}

/// A chunk, and what a decoding thread made of it for a table of these columns.
pub struct Attempt {
    pub read: SourceChunk,
    pub schema: SchemaRef,
    pub shaped: Result<Shaped, ShapeError>,
}

impl Feed {
    /// Makes a chunk fit the table's present columns, by changing those if the options allow.
    ///
    /// An unknown name in the middle of JSON cuts the chunk there: that record becomes its last,
    /// with a fatal problem, so that the rows before it are still written.
    pub(super) fn fit(
        &mut self,
        source: &mut dyn Source,
        attempt: Attempt,
        context: &Context,
    ) -> Result<Decoded> {
        let Attempt { mut read, schema, shaped } = attempt;
        let input = source.name();
        let mut first_attempt = (*self.table.config().schema() == schema).then_some(shaped);
        let mut may_add = self.options.evolves;
        let mut chunk = read.chunk.clone();
        let mut refusal = None;
        let mut clash = None;
        let mut shaped = loop {
            let shape = || {
                context.shape(
                    &chunk,
                    read.messages.as_deref(),
                    &self.table.config(),
                    &Turn::default(),
                )
            };
            let (name, index) = match first_attempt.take().unwrap_or_else(shape) {
                Ok(shaped) => {
                    let Shaped { misfits, problems, .. } = &shaped;
                    if self.widen(source, &chunk, misfits, problems, context)? {
                        continue;
                    }
                    break shaped;
                }
                Err(ShapeError::UnknownColumn { name, record }) => (name, record),
                Err(ShapeError::Misfit { columns, cause }) => {
                    if cause.is_cured_by_evolving()
                        && self.widen(source, &chunk, &columns, &[], context)?
                    {
                        continue;
                    }
                    // Nobody can mend a message, so `rejects` must be able to set it aside.
                    let is_hopeless = self.options.evolves || !cause.is_cured_by_evolving();
                    match (&chunk, &read.messages, &clash) {
                        (Chunk::Columnar(batch), Some(_), None) if is_hopeless => {
                            chunk = Chunk::Columnar(
                                blanked(batch)
                                    .map_err(|error| Error::columns(&input, error.into()))?,
                            );
                            clash = Some(cause);
                            continue;
                        }
                        _ => return Err(Error::columns(&input, cause)),
                    }
                }
                Err(ShapeError::Failed(cause)) => return Err(Error::columns(&input, cause)),
            };

            // Adding a column that was just renamed or dropped would undo that.
            let is_gone = find_column(self.first_schema.fields(), &name).is_some();
            if may_add && !is_gone {
                may_add = false;
                self.add_columns(source, &chunk, context)?;
                continue;
            }
            let text = format!("{} is not a column of the table", quoted(&name));
            let message = if is_gone {
                column_is_gone(&name)
            } else {
                Message::with_remedy(text, Remedy::Evolve)
            };
            let Chunk::Text(syntax, records) = &chunk else {
                return Err(Error::columns(&input, message));
            };
            if index == 0 || matches!(**syntax, Syntax::Csv(_)) {
                let place = match &read.messages {
                    Some(messages) => format!(
                        "partition {}, offset {}: ",
                        messages.partition, messages.envelopes[index].offset
                    ),
                    None => format!("line {}: ", records.get(index).line),
                };
                return Err(Error::columns(&input, message.prefixed(place)));
            }
            chunk = chunk.slice(0..index);
            refusal = Some(Problem::new(index, None, message).fatal());
        };
        if let Some((cause, messages)) = clash.zip(read.messages.as_deref()) {
            shaped = refuse_values(shaped, messages, &cause)
                .map_err(|error| Error::columns(&input, error.into()))?;
        }
        if let Some(problem) = refusal {
            read.chunk = read.chunk.slice(0..problem.record + 1);
            shaped.problems.push(problem);
        }
        Ok(Decoded { read, shaped })
    }

    fn evolution<'a>(&'a self, context: &'a Context) -> Evolution<'a> {
        let Self { table, options, outages, observer, .. } = self;
        Evolution { table, options, conventions: &context.conventions, outages, observer }
    }

    /// False if the table is unchanged.
    fn widen(
        &self,
        source: &mut dyn Source,
        chunk: &Chunk,
        columns: &[String],
        problems: &[Problem],
        context: &Context,
    ) -> Result<bool> {
        if !self.options.evolves || columns.is_empty() {
            return Ok(false);
        }
        self.evolution(context).widen(source, chunk, columns, problems)
    }

    fn add_columns(
        &mut self,
        source: &mut dyn Source,
        chunk: &Chunk,
        context: &Context,
    ) -> Result<()> {
        let config = self.table.config();
        self.evolution(context).add_columns(source, chunk)?;

        // A new column together with a missing one may be a rename, unless rows are partial.
        let Some(mut present) = chunk.last_columns().filter(|_| !self.options.is_partial) else {
            return Ok(());
        };
        present.extend(context.folder_columns.iter().map(|(name, _)| name.clone()));
        present.extend(self.options.computed.iter().map(|(name, _)| name.clone()));
        for field in config.schema().fields() {
            if !present.iter().any(|name| are_alike(name, field.name())) {
                self.history.warn_of_departure(field.name());
            }
        }
        Ok(())
    }
}

/// The same columns with no type and no values, which fit any table.
fn blanked(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let nulls: ArrayRef = Arc::new(NullArray::new(batch.num_rows()));
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    RecordBatch::try_from_iter_with_nullable(names.map(|name| (name, nulls.clone(), true)))
}

/// Makes a bad row of each message that has a value. The tombstones among them still count.
fn refuse_values(
    mut shaped: Shaped,
    messages: &Messages,
    cause: &Message,
) -> freshlake::Result<Shaped> {
    shaped.problems.retain(|problem| messages.is_tombstone(problem.record));
    let valued = (0..messages.envelopes.len()).filter(|&record| !messages.is_tombstone(record));
    shaped.problems.extend(valued.map(|record| Problem::new(record, None, cause.clone())));
    shaped.without_bad_rows()
}

//! Changing a table's columns so that an input fits them.

use std::collections::HashSet;
use std::sync::Arc;

use freshlake::arrow::datatypes::{DataType, Field, Schema};
use freshlake::{Alteration, Table, TableConfig};
use tokio::runtime::Handle;

use super::outages::Outages;
use crate::decode::cells::{Problem, stretches};
use crate::decode::compute::{Computed, Metadata};
use crate::decode::conventions::InputConventions;
use crate::decode::debezium::OldColumns;
use crate::decode::infer::Inference;
use crate::decode::misfits::is_misfit;
use crate::decode::names::{are_alike, find_column};
use crate::decode::operations::MARKERS;
use crate::decode::record::Chunk;
use crate::decode::turn::Turn;
use crate::decode::widen::{self, MissingField};
use crate::error::{Error, Result};
use crate::event::{Event, Observer};
use crate::message::Message;
use crate::options::IngestOptions;
use crate::source::Source;
use crate::source::survey::{self, Wanted};

/// Its calls block.
pub struct Evolution<'a> {
    pub table: &'a Table,
    pub options: &'a IngestOptions,
    pub conventions: &'a Arc<InputConventions>,
    pub outages: &'a Outages,
    pub observer: &'a Observer,
}

impl Evolution<'_> {
    /// Adds the columns that the table lacks, typed by all that can be seen of the source.
    pub fn add_columns(&self, source: &mut dyn Source, chunk: &Chunk) -> Result<()> {
        let input = source.name();
        let unfit = |cause| Error::columns(&input, cause);
        let config = self.table.config();
        let schema = config.schema().clone();
        let is_new: Wanted = Arc::new(move |name| find_column(schema.fields(), name).is_none());

        let mut inference = self.infer(source, chunk, &is_new).map_err(unfit)?;
        if let Some(column) = &self.options.op_column {
            inference.remove(column);
        } else if self.options.obeys_markers(config.key()) {
            for marker in MARKERS {
                inference.remove(marker);
            }
        }
        let added = Schema::new(inference.fields().map_err(unfit)?);
        let add = self.outages.outlast(|| self.table.add_columns(added.fields().clone()));
        block_on(add, &input)?;
        self.observer.tell(Event::ColumnsAdded { columns: added });
        inference.remark(self.observer);
        Ok(())
    }

    /// Widens these columns for the chunk's values, and gives those that are structs the fields that
    /// they lack. No column is widened for a record that `problems` refuse for another cause. False
    /// if nothing could be changed.
    pub fn widen(
        &self,
        source: &mut dyn Source,
        chunk: &Chunk,
        columns: &[String],
        problems: &[Problem],
    ) -> Result<bool> {
        let input = source.name();
        let config = self.table.config();
        let lasting = problems.iter().filter(|problem| !is_misfit(problem));
        let refused: HashSet<_> = lasting.map(|problem| problem.record).collect();
        let mut alteration = Alteration::new();
        let mut changed = Vec::new();
        for column in config.schema().fields().iter().filter(|field| columns.contains(field.name()))
        {
            if column.data_type().is_nested() {
                let missing = self.missing_fields(source, chunk, column);
                for MissingField { parent, field } in
                    missing.map_err(|cause| Error::columns(&input, cause))?
                {
                    alteration = alteration.add_field(parent, field);
                    changed.push(column.name());
                }
            } else if let Some(wider) = self.wider_type(chunk, &refused, column, &config) {
                alteration = alteration.widen_column(column.name(), wider);
                changed.push(column.name());
            }
        }
        if changed.is_empty() {
            return Ok(false);
        }

        block_on(self.outages.outlast(|| self.table.alter(alteration.clone())), &input)?;
        let altered = self.table.config();
        let fields =
            altered.schema().fields().iter().filter(|field| changed.contains(&field.name()));
        self.observer.tell(Event::ColumnsWidened {
            columns: Schema::new(fields.cloned().collect::<Vec<_>>()),
        });
        Ok(true)
    }

    fn missing_fields(
        &self,
        source: &mut dyn Source,
        chunk: &Chunk,
        column: &Field,
    ) -> Result<Vec<MissingField>, Message> {
        let name = column.name().clone();
        let is_wanted: Wanted = Arc::new(move |other| are_alike(other, &name));
        let mut given = self.infer(source, chunk, &is_wanted)?.fields()?;
        // Inference keeps the type that a column is declared with first, and this needs the last.
        if let Chunk::Text(syntax, records) = chunk
            && let Some(change) =
                syntax.cells(records, &[], None, &Turn::default()).schema_changes.pop()
        {
            let declared = change.types.into_iter().filter(|(name, _)| is_wanted(name));
            given = declared.map(|(name, data_type)| Field::new(name, data_type, true)).collect();
        }
        Ok(given
            .iter()
            .flat_map(|field| widen::missing_fields(column, field.data_type()))
            .collect())
    }

    /// What the chunk and the rest of the source show of the wanted columns.
    fn infer(
        &self,
        source: &mut dyn Source,
        chunk: &Chunk,
        is_wanted: &Wanted,
    ) -> Result<Inference, Message> {
        let config = self.table.config();
        let turn = Turn::default();
        let mut inference =
            Inference::of_chunk(chunk, config.key(), self.conventions, &turn, &**is_wanted)?;
        // To look ahead in a pipe would mean waiting for rows that may never come.
        if source.size().is_some() {
            survey::infer(source, &mut inference, config.key(), self.conventions, is_wanted)?;
        }
        Ok(inference)
    }

    /// A type that holds the column's values and those of the chunk's records that are not
    /// `refused`, if that is another.
    fn wider_type(
        &self,
        chunk: &Chunk,
        refused: &HashSet<usize>,
        column: &Field,
        config: &TableConfig,
    ) -> Option<DataType> {
        let (syntax, records) = match chunk {
            Chunk::Text(syntax, records) => (syntax, records),
            Chunk::Columnar(batch) => {
                let given = find_column(batch.schema_ref().fields(), column.name())?;
                return widen::to_type(column.data_type(), batch.column(given).data_type());
            }
        };
        let turn = Turn::default();
        let computed =
            Computed::bind(&self.options.computed, config.schema(), Metadata::of(self.options))
                .ok()?;
        let old_columns = OldColumns::new(config.key(), config.sequence_column(), &computed);
        let cells = syntax.cells_with(records, &old_columns, &turn);
        let mut widest: Option<DataType> = None;
        for (name, given) in cells.columns.iter().filter(|(name, _)| are_alike(name, column.name()))
        {
            let row_cells = given.cell_by_row(cells.rows.len());
            for stretch in stretches(&cells.schema_changes, name, cells.rows.len()) {
                let taken = stretch.rows.filter(|&row| !refused.contains(&cells.rows[row].record));
                let values: Vec<_> = taken.map(|row| row_cells[row].clone()).collect();
                if values.is_empty() {
                    continue;
                }
                let current = widest.as_ref().unwrap_or(column.data_type());
                let wider = match stretch.declared.filter(|_| !given.is_unbounded_numeric) {
                    Some(declared) => widen::to_type(current, declared),
                    None => {
                        let conventions = self.conventions.of_column(name, stretch.declared, &turn);
                        widen::to_numbers(current, &values, &conventions)
                    }
                };
                widest = wider.or(widest);
            }
        }
        widest
    }
}

fn block_on<T>(change: impl Future<Output = freshlake::Result<T>>, input: &str) -> Result<T> {
    let changed = Handle::current().block_on(change);
    changed.map_err(|error| Error::Evolve { input: input.into(), source: Box::new(error) })
}

//! From a chunk of any format to rows of the table's columns, with their kinds.

use std::sync::Arc;

use freshlake::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use freshlake::arrow::compute::kernels::zip::zip;
use freshlake::arrow::compute::{cast, is_not_null, is_null, nullif, take};
use freshlake::arrow::datatypes::{DataType, Field, Schema};
use freshlake::arrow::error::ArrowError;
use freshlake::types::conform_batch;
use freshlake::{Mode, RowKind, TableConfig};
use indexmap::IndexMap;

use super::cells::{Cells, Gaps, Problem, Row};
use super::columnar::cast_column;
use super::compute::{Computed, Failure, Metadata};
use super::conventions::InputConventions;
use super::convert::{input_column, parse_column_with};
use super::debezium::{OldColumns, refuse_fillers, refused_placeholder};
use super::json_value::Json;
use super::left_out::{LeftOut, absent_from_all};
use super::messages::Messages;
use super::misfits::Misfits;
use super::names::{are_alike, find_column};
use super::operations;
use super::record::{Chunk, Syntax};
use super::shaped::{Shaped, all_nullable, column_named};
use super::tombstones;
use super::turn::Turn;
use crate::message::{Message, Remedy};
use crate::options::{IngestOptions, OnTruncate};

/// Why a whole chunk does not fit the table.
pub enum ShapeError {
    /// `record` is the first that has that name.
    UnknownColumn {
        name: String,
        record: usize,
    },
    /// Parquet or Arrow columns have values that the table's columns of these names cannot hold.
    /// The cause is the first one's.
    Misfit {
        columns: Vec<String>,
        cause: Message,
    },
    Failed(Message),
}

impl<E: Into<Message>> From<E> for ShapeError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// One of the input's columns, with the name and the type that the table gives it.
struct Converted {
    name: String,
    array: ArrayRef,
    gaps: Gaps,
}

/// A column that a `name=value` folder gives all rows of the files in it.
pub type FolderColumn = (String, Option<String>);

pub struct Shaper<'a> {
    pub config: &'a TableConfig,
    pub options: &'a IngestOptions,
    pub conventions: &'a InputConventions,
    pub folder_columns: &'a [FolderColumn],
    pub turn: &'a Turn,
    pub messages: Option<&'a Messages>,
}

impl Shaper<'_> {
    pub fn shape(&self, chunk: &Chunk) -> Result<Shaped, ShapeError> {
        let computed = Computed::bind(
            &self.options.computed,
            self.config.schema(),
            Metadata::of(self.options),
        )
        .map_err(|error| Message::new(error.to_string()))?;
        let old_columns =
            OldColumns::new(self.config.key(), self.config.sequence_column(), &computed);
        let (columns, mut cells) = match chunk {
            _ if let Some(refusal) =
                self.messages.and_then(|messages| messages.refusal.clone()) =>
            {
                let mut cells = Cells::default();
                cells.problems.push(Problem::new(0, None, refusal));
                (Vec::new(), cells)
            }
            Chunk::Text(syntax, records) => {
                let mut cells = syntax.cells_with(records, &old_columns, self.turn);
                (self.convert_cells(&mut cells)?, cells)
            }
            Chunk::Columnar(batch) => {
                let mut cells = Cells::default();
                cells
                    .rows
                    .extend((0..batch.num_rows()).map(|record| Row::new(record, RowKind::Insert)));
                let mut columns = self.cast_batch(batch)?;
                if let Some(keys) = self.messages.and_then(|messages| messages.keys.as_ref()) {
                    let mut key_cells = Syntax::Json.cells(keys, &[], None, self.turn);
                    columns.extend(self.convert_cells(&mut key_cells)?);
                    cells.problems = key_cells.problems;
                }
                (columns, cells)
            }
        };
        let (op_columns, mut columns): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| self.is_op_column(&column.name));
        self.apply_operations(chunk, &op_columns, &mut cells)?;
        if let Some(messages) = self.messages {
            tombstones::mark(
                &mut cells,
                messages,
                self.options.op_column.as_deref(),
                chunk.is_debezium(),
            );
        }
        self.apply_truncate_policy(&mut cells);
        self.add_folder_columns(&mut columns, cells.rows.len())?;
        self.check_early_reads(&computed, &columns, &mut cells);
        let has_events = chunk.is_debezium()
            || op_columns.iter().any(|column| operations::is_marker(&column.name));

        let if_moved = std::mem::take(&mut cells.if_moved);
        let Cells { rows, mut problems, passed_over, column_sets, truncates, sources, .. } = cells;
        let mut shaped = Shaped {
            left_out: self.left_out(&columns, &rows, &mut problems),
            given: columns.iter().map(|column| column.name.clone()).collect(),
            batch: self.assemble(columns, &rows, &mut problems)?,
            table_schema: self.config.schema().clone(),
            rows,
            problems,
            passed_over,
            column_sets,
            truncates,
            misfits: Vec::new(),
        };
        let misfits = Misfits::among(&shaped.problems, self.options);
        if !self.options.computed.is_empty() {
            let inputs = shaped.batch.clone();
            let failures = self.compute(&mut shaped, &computed, &sources)?;
            if has_events {
                old_columns.settle(&mut shaped, &inputs, failures, if_moved, self.config)?;
            } else {
                for Failure { row, column, message } in failures {
                    let record = shaped.rows[row].record;
                    shaped.problems.push(Problem::new(record, Some(&column), message));
                }
            }
        }
        if let Some(messages) = self.messages {
            tombstones::check(&mut shaped, messages, self.config, chunk.is_debezium())?;
        }
        self.check_rows(&mut shaped, &misfits);
        if has_events {
            self.check_sequence_values(&mut shaped)?;
        }
        misfits.forget_futile(&mut shaped.problems);
        Ok(shaped.without_bad_rows()?)
    }

    /// Gives each row the kind that the operation column, or a flattened event's marker, names.
    fn apply_operations(
        &self,
        chunk: &Chunk,
        op_columns: &[Converted],
        cells: &mut Cells<'_>,
    ) -> Result<(), ArrowError> {
        let Cells { rows, problems, .. } = cells;
        let Some(name) = &self.options.op_column else {
            for marker in op_columns {
                let words = cast(&marker.array, &DataType::Utf8)?;
                operations::apply_marker(&marker.name, words.as_string(), rows, problems);
            }
            return Ok(());
        };
        let words = match op_columns.first() {
            Some(column) => cast(&column.array, &DataType::Utf8)?,
            // Such a file is a load that comes before the changes.
            None if matches!(chunk, Chunk::Columnar(_)) => return Ok(()),
            // A JSON row may leave out any column, so each row of text is refused by itself.
            None => Arc::new(StringArray::new_null(rows.len())),
        };
        operations::apply(name, words.as_string(), rows, problems);
        Ok(())
    }

    fn apply_truncate_policy(&self, cells: &mut Cells<'_>) {
        match self.options.on_truncate {
            OnTruncate::Apply => {}
            OnTruncate::Skip => cells.passed_over.append(&mut cells.truncates),
            OnTruncate::Stop => {
                for record in cells.truncates.drain(..) {
                    let text = "the event is a truncate (`t`), which would remove all rows";
                    let message = Message::with_remedy(text, Remedy::ChooseOnTruncate);
                    cells.problems.push(Problem::new(record, None, message).fatal());
                }
            }
        }
    }

    /// Gives a folder's value to the rows that have none of their own.
    fn add_folder_columns(
        &self,
        columns: &mut Vec<Converted>,
        rows: usize,
    ) -> Result<(), ShapeError> {
        for (name, text) in self.folder_columns {
            let Some(field) = self.field_for(name) else {
                return Err(ShapeError::UnknownColumn { name: name.clone(), record: 0 });
            };
            let Some(text) = text else { continue };
            let own = columns.iter().position(|column| column.name == *field.name());
            if own.is_some_and(|own| columns[own].array.null_count() == 0) {
                continue;
            }
            // No column is altered for a folder's value.
            let value = parse_column_with(&field, [text.as_str()], &self.conventions.of_folder())
                .map_err(|cause| cause.without_remedy(Remedy::AddField))
                .map_err(|cause| {
                    cause.prefixed(format_args!("its folder for column `{name}`: "))
                })?;
            let mut array = take(&value, &UInt32Array::from_value(0, rows), None)?;
            // JSON rows may have the column under several names. `assemble` joins all of them.
            for own in columns.iter_mut().filter(|column| column.name == *field.name()) {
                array = nullif(&array, &is_not_null(&own.array)?)?;
                own.gaps = Gaps::default();
            }
            columns.push(Converted { name: field.name().clone(), array, gaps: Gaps::default() });
        }
        Ok(())
    }

    /// Stops at the first new row that lacks a column which is read before it is computed.
    fn check_early_reads(&self, computed: &Computed, columns: &[Converted], cells: &mut Cells<'_>) {
        // A partial row that lacks the column keeps what was computed from it.
        if self.options.is_partial {
            return;
        }
        for read in computed.early_reads() {
            let given = columns.iter().filter(|column| column.name == read.column);
            let gaps: Vec<_> = given.map(|column| &column.gaps).collect();
            let mut rows = cells.rows.iter().zip(absent_from_all(&gaps, cells.rows.len()));
            if let Some((row, _)) = rows.find(|(row, is_absent)| *is_absent && row.kind.is_upsert())
            {
                let message = Message::new(read.reason()).prefixed("cannot be computed: ");
                cells.problems.push(Problem::new(row.record, Some(read.reader), message).fatal());
            }
        }
    }

    fn compute(
        &self,
        shaped: &mut Shaped,
        computed: &Computed,
        sources: &[Option<Json<'_>>],
    ) -> Result<Vec<Failure>, Message> {
        let Shaped { batch, rows, problems, left_out, given, .. } = shaped;
        for (column, inputs) in computed.columns() {
            for row in left_out.derive(column, inputs) {
                let message = Message::new(
                    "the row gives some of the columns that this one is computed from, and leaves out others; give all of them or none",
                );
                problems.push(Problem::new(rows[row].record, Some(column), message));
            }
            *given = given.iter().cloned().chain([column.to_owned()]).collect();
        }
        let kafka = self.messages.map(|messages| messages.metadata_of(rows)).transpose()?;
        let mut failures = Vec::new();
        *batch = computed.apply(batch, sources, kafka.as_ref(), &mut |row, column, message| {
            failures.push(Failure { row, column: column.to_owned(), message });
        })?;
        Ok(failures)
    }

    /// Finds the cells that keep their values. Where the table cannot keep one, it adds a problem.
    fn left_out(
        &self,
        columns: &[Converted],
        rows: &[Row],
        problems: &mut Vec<Problem>,
    ) -> LeftOut {
        let mut left_out = LeftOut::default();
        if self.config.mode() != Mode::PrimaryKey {
            for Converted { name, gaps, .. } in columns {
                for &row in &gaps.unchanged {
                    problems.push(Problem::new(
                        rows[row].record,
                        Some(name),
                        refused_placeholder(),
                    ));
                }
            }
        } else if self.options.is_partial
            || columns.iter().any(|column| !column.gaps.unchanged.is_empty())
        {
            for field in self.config.schema().fields() {
                let given = columns.iter().filter(|column| column.name == *field.name());
                let gaps: Vec<_> = given.map(|column| &column.gaps).collect();
                left_out.add(field.name(), &gaps, rows, self.options.is_partial);
            }
        }
        left_out
    }

    fn is_op_column(&self, name: &str) -> bool {
        match &self.options.op_column {
            Some(op_column) => are_alike(op_column, name),
            None => {
                operations::is_marker(name)
                    && self.options.obeys_markers(self.config.key())
                    && find_column(self.config.schema().fields(), name).is_none()
            }
        }
    }

    /// The table's column for an input's, or a text column for the operations.
    fn field_for(&self, name: &str) -> Option<Field> {
        if self.is_op_column(name) {
            return Some(Field::new(name, DataType::Utf8, true));
        }
        let schema = self.config.schema();
        find_column(schema.fields(), name).map(|index| schema.field(index).clone())
    }

    /// `alter` widens neither a nested value nor a column that chooses a row's place.
    fn without_futile_remedy(&self, message: Message, field: &Field) -> Message {
        let name = field.name();
        let is_fixed =
            self.config.key().contains(name) || self.config.partition_by().contains(name);
        if is_fixed || field.data_type().is_nested() {
            return message.without_remedy(Remedy::WidenColumn);
        }
        message
    }

    /// Converts each column of cells, and adds a problem for each cell that does not convert.
    fn convert_cells(&self, cells: &mut Cells<'_>) -> Result<Vec<Converted>, ShapeError> {
        let Cells { columns, rows, problems, schema_changes, .. } = cells;
        let mut converted = Vec::new();
        for (name, column) in columns.iter_mut() {
            let Some(field) = self.field_for(name) else {
                let leading_gap = column.gaps.absent.first().filter(|absent| absent.start == 0);
                let record = rows
                    .get(leading_gap.map_or(0, |absent| absent.end))
                    .map_or(0, |row| row.record);
                return Err(ShapeError::UnknownColumn { name: name.clone(), record });
            };
            let row_cells = column.cell_by_row(rows.len());
            let mut report = |row: usize, message: Message| {
                let message = self.without_futile_remedy(message, &field);
                problems.push(Problem::new(rows[row].record, Some(field.name()), message));
            };
            let array = input_column(
                &field,
                name,
                &row_cells,
                schema_changes,
                self.conventions,
                self.turn,
                &mut report,
            )?;
            let gaps = std::mem::take(&mut column.gaps);
            converted.push(Converted { name: field.name().clone(), array, gaps });
        }
        Ok(converted)
    }

    fn misfits_in(&self, batch: &RecordBatch) -> Vec<String> {
        let mut misfits = Vec::new();
        for (given, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if let Some(field) = self.field_for(given.name())
                && cast_column(column, &field, self.options.input.rounds_times).is_err()
            {
                misfits.push(field.name().clone());
            }
        }
        misfits
    }

    fn cast_batch(&self, batch: &RecordBatch) -> Result<Vec<Converted>, ShapeError> {
        let mut converted = Vec::new();
        for (given, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(field) = self.field_for(given.name()) else {
                return Err(ShapeError::UnknownColumn { name: given.name().clone(), record: 0 });
            };
            let array = if self.is_op_column(given.name()) {
                column.clone()
            } else {
                cast_column(column, &field, self.options.input.rounds_times).map_err(|cause| {
                    let cause = self.without_futile_remedy(cause, &field);
                    ShapeError::Misfit { columns: self.misfits_in(batch), cause }
                })?
            };
            converted.push(Converted { name: field.name().clone(), array, gaps: Gaps::default() });
        }
        Ok(converted)
    }

    /// All of the table's columns, in order, with nulls where the input has none.
    fn assemble(
        &self,
        columns: Vec<Converted>,
        rows: &[Row],
        problems: &mut Vec<Problem>,
    ) -> Result<RecordBatch, Message> {
        // JSON rows may write one column's name in several ways, which gives an array for each.
        let mut merged = IndexMap::<String, ArrayRef>::new();
        for Converted { name, mut array, .. } in columns {
            if let Some(earlier) = merged.get(&name) {
                for (index, row) in rows.iter().enumerate() {
                    if earlier.is_valid(index) && array.is_valid(index) {
                        let text = "the row gives the column twice, under names that differ in case or spacing";
                        problems.push(Problem::new(row.record, Some(&name), Message::new(text)));
                    }
                }
                array = zip(&is_null(earlier)?, &array, earlier)?;
            }
            merged.insert(name, array);
        }

        let given_fields: Vec<_> = merged
            .iter()
            .map(|(name, array)| Field::new(name, array.data_type().clone(), true))
            .collect();
        let given = RecordBatch::try_new_with_options(
            Arc::new(Schema::new(given_fields)),
            merged.into_values().collect(),
            &RecordBatchOptions::new().with_row_count(Some(rows.len())),
        )?;

        Ok(conform_batch(&given, &all_nullable(self.config.schema()))?)
    }

    /// Finds the rows that the writer would refuse. It names only one in each write, so finding them
    /// all here saves a write for each.
    fn check_rows(&self, shaped: &mut Shaped, misfits: &Misfits<'_>) {
        let write = shaped.write_batch();
        let Shaped { batch, rows, problems, .. } = shaped;
        for (row, problem) in write.refused_rows(self.config) {
            let record = rows[row].record;
            if !misfits.may_cause(record, &problem) {
                problems.push(Problem::refused(record, &problem));
            }
        }

        if let Some(name) = &self.options.offset_column
            && let Some(offsets) = column_named(batch, name)
            && offsets.null_count() > 0
        {
            for (index, row) in rows.iter().enumerate() {
                if offsets.is_null(index) {
                    let message = Message::new("the offset is null");
                    problems.push(Problem::new(row.record, Some(name), message));
                }
            }
        }
    }

    fn check_sequence_values(&self, shaped: &mut Shaped) -> Result<(), ArrowError> {
        let is_computed =
            |column| self.options.computed.iter().any(|(name, _)| are_alike(name, column));
        if let Some(column) = self.config.sequence_column()
            && !is_computed(column)
            && let Some(values) = shaped.batch.column_by_name(column)
        {
            shaped.problems.extend(refuse_fillers(column, values, &shaped.rows)?);
        }
        Ok(())
    }
}

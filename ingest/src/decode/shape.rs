//! From a chunk of any format to rows of the table's columns, with their kinds and offsets.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use freshlake::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray,
    new_null_array,
};
use freshlake::arrow::compute::kernels::zip::zip;
use freshlake::arrow::compute::{
    CastOptions, cast, cast_with_options, filter_record_batch, is_null,
};
use freshlake::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use freshlake::arrow::error::ArrowError;
use freshlake::types::{conform, conform_batch};
use freshlake::{Mode, RowKind, RowProblem, TableConfig, WriteBatch};
use indexmap::IndexMap;

use super::cells::{Cell, Cells, Gaps, Problem, Row};
use super::conventions::InputConventions;
use super::convert::input_column;
use super::debezium::{refuse_fillers, refused_placeholder};
use super::left_out::LeftOut;
use super::names::{are_alike, find_column};
use super::operations;
use super::record::{Chunk, Syntax};
use crate::message::{Message, Remedy, quoted};
use crate::options::IngestOptions;

/// The rows of a chunk's good records, and the problems of the others.
pub struct Shaped {
    /// All of the table's columns, in its order.
    pub batch: RecordBatch,
    /// The table's columns, as they were when the batch was made.
    table_schema: SchemaRef,
    /// The columns that the input has. The batch has nulls in the others.
    given: Arc<[String]>,
    /// One for each row of the batch, in the order of their records.
    pub rows: Vec<Row>,
    /// Private, so that it is always filtered and sliced with the rows.
    left_out: LeftOut,
    /// At most one for each record, in their order.
    pub problems: Vec<Problem>,
    /// The records that rightly give no row, such as repeats. They count as skipped.
    pub passed_over: Vec<usize>,
    /// As in [`Cells::column_sets`].
    pub column_sets: Vec<Vec<String>>,
}

/// Why a whole chunk does not fit the table.
pub enum ShapeError {
    /// `record` is the first that has a value under that name.
    UnknownColumn {
        name: String,
        record: usize,
    },
    NoOpColumn {
        column: String,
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

pub struct Shaper<'a> {
    config: &'a TableConfig,
    op_column: Option<&'a str>,
    offset_column: Option<&'a str>,
    is_partial: bool,
    conventions: &'a InputConventions,
}

impl<'a> Shaper<'a> {
    pub fn new(
        config: &'a TableConfig,
        options: &'a IngestOptions,
        conventions: &'a InputConventions,
    ) -> Self {
        Self {
            config,
            op_column: options.op_column.as_deref(),
            offset_column: options.offset_column.as_deref(),
            is_partial: options.is_partial,
            conventions,
        }
    }

    pub fn shape(&self, chunk: &Chunk) -> Result<Shaped, ShapeError> {
        let (columns, cells) = match chunk {
            Chunk::Text(syntax, records) => {
                let mut cells =
                    syntax.cells(records, self.config.key(), self.config.sequence_column());
                (self.convert_cells(&mut cells)?, cells)
            }
            Chunk::Columnar(batch) => {
                let rows = (0..batch.num_rows()).map(|record| Row::new(record, RowKind::Insert));
                (self.cast_batch(batch)?, Cells { rows: rows.collect(), ..Cells::default() })
            }
        };
        let Cells { mut rows, mut problems, passed_over, column_sets, .. } = cells;

        let (op_columns, columns): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| self.is_op_column(&column.name));
        if let Some(name) = self.op_column {
            let words = match op_columns.first() {
                Some(column) => cast(&column.array, &DataType::Utf8)?,
                None if matches!(chunk, Chunk::Columnar(_)) => {
                    return Err(ShapeError::NoOpColumn { column: name.into() });
                }
                // A JSON row may leave out any column, so each row of text is refused by itself.
                None => Arc::new(StringArray::new_null(rows.len())),
            };
            apply_operations(name, words.as_string(), &mut rows, &mut problems);
        }

        let left_out = self.left_out(&columns, &rows, &mut problems);
        let given = columns.iter().map(|column| column.name.clone()).collect();
        let table_schema = self.config.schema().clone();
        let batch = self.assemble(columns, rows.len())?;
        let mut shaped = Shaped {
            batch,
            table_schema,
            given,
            rows,
            left_out,
            problems,
            passed_over,
            column_sets,
        };
        self.check_rows(&mut shaped);
        self.check_sequence_values(chunk, &mut shaped)?;
        self.advise_on_truncates(&mut shaped.problems);
        Ok(shaped.without_bad_rows()?)
    }

    /// Deleting all rows does not start a table with a sequence column afresh: its tombstones stay.
    fn advise_on_truncates(&self, problems: &mut [Problem]) {
        if self.config.sequence_column().is_none() {
            return;
        }
        for problem in problems {
            if problem.message.remedy() == Some(Remedy::EmptyTable) {
                problem.message = Message::with_remedy(problem.message.text(), Remedy::UseNewTable);
            }
        }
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
        } else if self.is_partial || columns.iter().any(|column| !column.gaps.unchanged.is_empty())
        {
            for field in self.config.schema().fields() {
                let given = columns.iter().filter(|column| column.name == *field.name());
                let gaps: Vec<_> = given.map(|column| &column.gaps).collect();
                left_out.add(field.name(), &gaps, rows, self.is_partial);
            }
        }
        left_out
    }

    fn is_op_column(&self, name: &str) -> bool {
        self.op_column.is_some_and(|op_column| are_alike(op_column, name))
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
    fn can_widen(&self, field: &Field) -> bool {
        let name = field.name();
        let is_fixed =
            self.config.key().contains(name) || self.config.partition_by().contains(name);
        !is_fixed && !field.data_type().is_nested()
    }

    /// Converts each column of cells, and adds a problem for each cell that does not convert.
    fn convert_cells(&self, cells: &mut Cells<'_>) -> Result<Vec<Converted>, ShapeError> {
        let Cells { columns, rows, problems, schema_changes, .. } = cells;
        let mut converted = Vec::new();
        for (name, column) in columns.iter_mut() {
            let Some(field) = self.field_for(name) else {
                let first_value = column.cells.iter().position(|cell| !matches!(cell, Cell::Null));
                let record = first_value.map_or(0, |row| rows[row].record);
                return Err(ShapeError::UnknownColumn { name: name.clone(), record });
            };
            let can_widen = self.can_widen(&field);
            let mut report = |row: usize, mut message: Message| {
                if !can_widen {
                    message = message.without_remedy(Remedy::WidenColumn);
                }
                problems.push(Problem::new(rows[row].record, Some(field.name()), message));
            };
            let array = input_column(
                &field,
                name,
                &column.cells,
                schema_changes,
                self.conventions,
                &mut report,
            )?;
            let gaps = std::mem::take(&mut column.gaps);
            converted.push(Converted { name: field.name().clone(), array, gaps });
        }
        Ok(converted)
    }

    fn cast_batch(&self, batch: &RecordBatch) -> Result<Vec<Converted>, ShapeError> {
        let mut converted = Vec::new();
        for (given, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(field) = self.field_for(given.name()) else {
                return Err(ShapeError::UnknownColumn { name: given.name().clone(), record: 0 });
            };
            let array = cast_losslessly(column, &field)?;
            converted.push(Converted { name: field.name().clone(), array, gaps: Gaps::default() });
        }
        Ok(converted)
    }

    /// All of the table's columns, in order, with nulls where the input has none.
    fn assemble(&self, columns: Vec<Converted>, rows: usize) -> Result<RecordBatch, Message> {
        // JSON rows may write one column's name in several ways, which gives an array for each.
        let mut merged = IndexMap::<String, ArrayRef>::new();
        for Converted { name, mut array, .. } in columns {
            if let Some(earlier) = merged.get(&name) {
                if (0..rows).any(|row| earlier.is_valid(row) && array.is_valid(row)) {
                    return Err(Message::new(format!(
                        "a row gives column `{name}` twice, under names that differ in case or spacing"
                    )));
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
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;

        Ok(conform_batch(&given, &all_nullable(self.config.schema()))?)
    }

    /// Finds the rows that the writer would refuse. It names only one in each write, so finding them
    /// all here saves a write for each.
    fn check_rows(&self, shaped: &mut Shaped) {
        let write = shaped.write_batch();
        let Shaped { batch, rows, problems, .. } = shaped;
        if self.config.key().is_empty() {
            for row in rows.iter().filter(|row| row.kind != RowKind::Insert) {
                problems.push(Problem::refused(row.record, &RowProblem::NotAnInsert));
            }
        }

        for (row, problem) in write.refused_nulls(self.config) {
            problems.push(Problem::refused(rows[row].record, &problem));
        }

        if let Some(name) = self.offset_column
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

    fn check_sequence_values(&self, chunk: &Chunk, shaped: &mut Shaped) -> Result<(), ArrowError> {
        if let Chunk::Text(syntax, _) = chunk
            && matches!(**syntax, Syntax::Debezium(_))
            && let Some(column) = self.config.sequence_column()
            && let Some(values) = shaped.batch.column_by_name(column)
        {
            shaped.problems.extend(refuse_fillers(column, values, &shaped.rows)?);
        }
        Ok(())
    }
}

/// Nulls are checked later and row by row, since a delete may have them where others may not.
fn all_nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Gives each row the kind that its word in the operation column names.
fn apply_operations(
    column: &str,
    words: &StringArray,
    rows: &mut [Row],
    problems: &mut Vec<Problem>,
) {
    for (row, word) in rows.iter_mut().zip(words) {
        if let Some(word) = word
            && let Some(kind) = operations::kind_of(word)
        {
            row.kind = kind;
            row.is_update_image = operations::is_update_image(word);
        } else {
            let shown = word.map_or_else(|| "null".into(), quoted);
            let message = Message::new(format!("{shown} is no operation; use I, U or D"));
            problems.push(Problem::new(row.record, Some(column), message));
        }
    }
}

fn column_named<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    find_column(batch.schema_ref().fields(), name).map(|index| batch.column(index))
}

/// Casts a file's column to the table's type, also to a narrower one if every value survives.
fn cast_losslessly(column: &ArrayRef, field: &Field) -> freshlake::Result<ArrayRef> {
    let mismatch = match conform(column, field) {
        Ok(conformed) => return Ok(conformed),
        Err(mismatch) => mismatch,
    };
    let from = column.data_type();
    let to = field.data_type();
    let are_related = (from.is_numeric() && to.is_numeric())
        || (from.is_temporal() && to.is_temporal())
        || (from.is_integer() && *to == DataType::Utf8);
    if are_related
        && let Ok(narrowed) = cast_or_fail(column, to)
        && cast_or_fail(&narrowed, from).is_ok_and(|back| &back == column)
    {
        return Ok(narrowed);
    }
    Err(mismatch)
}

/// A cast that fails where Arrow's default would give null.
fn cast_or_fail(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

impl Shaped {
    /// The rows with their kinds, and with the cells that they leave out.
    pub fn write_batch(&self) -> WriteBatch {
        let kinds = self.rows.iter().map(|row| row.kind);
        self.left_out.mark(WriteBatch::new(self.batch.clone()).kinds(kinds))
    }

    /// Whether the rows were shaped for a table of these columns.
    pub fn is_for(&self, schema: &SchemaRef) -> bool {
        Arc::ptr_eq(&self.table_schema, schema) || self.table_schema == *schema
    }

    /// The same rows for a table that has been altered to these columns. The input's columns are
    /// matched by name, as those of any later chunk are.
    pub fn refit(mut self, schema: &SchemaRef, is_partial: bool) -> Result<Self, Message> {
        if self.is_for(schema) {
            return Ok(self);
        }
        if let Some(gone) = self.given.iter().find(|name| schema.fields().find(name).is_none()) {
            return Err(Message::new(format!(
                "the table has been altered, and {} is no longer one of its columns; give the input the table's columns, and ingest the rest",
                quoted(gone)
            )));
        }

        self.left_out.retain_columns(&self.given);
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            match self.batch.column_by_name(field.name()) {
                Some(column) if self.given.contains(field.name()) => {
                    columns.push(cast_losslessly(column, field)?);
                }
                _ => {
                    columns.push(new_null_array(field.data_type(), self.rows.len()));
                    self.left_out.add(field.name(), &[], &self.rows, is_partial);
                }
            }
        }
        self.batch = RecordBatch::try_new(all_nullable(schema), columns)?;
        self.table_schema = schema.clone();
        Ok(self)
    }

    /// Leaves each bad record one problem and no row.
    fn without_bad_rows(mut self) -> freshlake::Result<Self> {
        // The sort is stable, so each record keeps its first fatal problem, or else its first.
        self.problems.sort_by_key(|problem| (problem.record, !problem.is_fatal));
        self.problems.dedup_by_key(|problem| problem.record);
        let bad: HashSet<_> = self.problems.iter().map(|problem| problem.record).collect();
        if bad.is_empty() {
            return Ok(self);
        }
        self.retain(|record| !bad.contains(&record))
    }

    /// Takes out the rows of some records, which are either passed over or bad.
    pub fn without(
        mut self,
        passed_over: Vec<usize>,
        problems: Vec<Problem>,
    ) -> freshlake::Result<Self> {
        let bad = problems.iter().map(|problem| problem.record);
        let removed: HashSet<_> = passed_over.iter().copied().chain(bad).collect();
        if removed.is_empty() {
            return Ok(self);
        }
        self.passed_over.extend(passed_over);
        self.problems.extend(problems);
        self.problems.sort_by_key(|problem| problem.record);
        self.retain(|record| !removed.contains(&record))
    }

    /// Keeps the rows of the records that pass.
    pub fn retain(mut self, is_kept: impl Fn(usize) -> bool) -> freshlake::Result<Self> {
        if self.rows.iter().all(|row| is_kept(row.record)) {
            return Ok(self);
        }
        let mask: BooleanArray = self.rows.iter().map(|row| Some(is_kept(row.record))).collect();
        self.batch = filter_record_batch(&self.batch, &mask)?;
        self.left_out.retain(&mask)?;
        self.rows.retain(|row| is_kept(row.record));
        Ok(self)
    }

    /// The rows of these records, and those of them that are passed over.
    pub fn records(&self, records: Range<usize>) -> Self {
        let start = self.rows.partition_point(|row| row.record < records.start);
        let end = self.rows.partition_point(|row| row.record < records.end);
        let passed_over =
            self.passed_over.iter().copied().filter(|record| records.contains(record));
        Self {
            batch: self.batch.slice(start, end - start),
            table_schema: self.table_schema.clone(),
            given: self.given.clone(),
            rows: self.rows[start..end].to_vec(),
            left_out: self.left_out.slice(start..end),
            problems: Vec::new(),
            passed_over: passed_over.collect(),
            column_sets: Vec::new(),
        }
    }

    /// The values of the offset column, if the table has it.
    pub fn offsets(&self, column: &str) -> freshlake::Result<Option<Vec<i64>>> {
        let Some(column) = column_named(&self.batch, column) else { return Ok(None) };
        let offsets = cast(column, &DataType::Int64)?;
        Ok(Some(offsets.as_primitive::<Int64Type>().values().to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use freshlake::arrow::array::{Float64Array, Int32Array, Int64Array};

    use super::*;

    fn schema(text: &str) -> SchemaRef {
        Arc::new(freshlake::parse_schema(text).unwrap())
    }

    /// One row that gives only `id`, as 7, for a table of these columns.
    fn row_with_id(table_schema: SchemaRef) -> Shaped {
        let id = Arc::new(Int32Array::from(vec![7])) as ArrayRef;
        let input = RecordBatch::try_from_iter([("id", id)]).unwrap();
        Shaped {
            batch: conform_batch(&input, &table_schema).unwrap(),
            table_schema,
            given: vec!["id".to_owned()].into(),
            rows: vec![Row::new(0, RowKind::Insert)],
            left_out: LeftOut::default(),
            problems: Vec::new(),
            passed_over: Vec::new(),
            column_sets: Vec::new(),
        }
    }

    #[test]
    fn rows_are_refitted_unless_one_of_their_own_columns_is_gone() {
        let before = schema("id int, c string");
        for after in ["id long, c string", "id decimal(12,2)", "c int, id int", "id int, d string"]
        {
            let refitted = row_with_id(before.clone()).refit(&schema(after), false).unwrap();
            assert_eq!(refitted.batch.schema(), schema(after));
            assert_eq!(refitted.offsets("id").unwrap(), Some(vec![7]), "{after}");
        }

        let refused = row_with_id(before).refit(&schema("key int, c string"), false);
        assert!(refused.is_err_and(|message| message.text().contains("`id` is no longer")));
    }

    #[test]
    fn a_column_is_narrowed_only_if_every_value_survives() {
        let long = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        let double = |value: f64| Arc::new(Float64Array::from(vec![value])) as ArrayRef;
        let digits = Arc::new(StringArray::from(vec!["7"])) as ArrayRef;
        let cases = [
            (long(127), DataType::Int8, true),
            (long(128), DataType::Int8, false),
            (long(7), DataType::Utf8, true),
            (double(2.0), DataType::Int64, true),
            (double(2.5), DataType::Int64, false),
            (double(0.5), DataType::Float32, true),
            (double(0.1), DataType::Float32, false),
            (digits, DataType::Int64, false),
        ];
        for (column, to, fits) in cases {
            let field = Field::new("c", to, true);
            assert_eq!(cast_losslessly(&column, &field).is_ok(), fits, "{column:?} as {field:?}");
        }
    }
}

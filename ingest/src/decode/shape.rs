//! From a chunk of any format to rows of the table's columns, with their kinds and offsets.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use freshlake::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use freshlake::arrow::compute::{cast, filter_record_batch};
use freshlake::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use freshlake::arrow::row::{RowConverter, SortField};
use freshlake::internal::schema::conform::{Source, batch_of, conform, conform_batch, exact_cast};
use freshlake::internal::tail::check::nulls;
use freshlake::{RowKind, RowProblem, TableConfig};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::ColumnFlags;
use crate::input::cells::{Cell, Cells, Problem, Row, quoted};
use crate::input::conventions::InputConventions;
use crate::input::convert::Converter;
use crate::input::{Chunk, names};

/// The rows of a chunk's good records, and the problems of the others.
pub struct Shaped {
    pub batch: RecordBatch,
    pub rows: Vec<Row>,
    pub problems: Vec<Problem>,
    /// The records that rightly give no row, such as repeats. They count as skipped.
    pub passed_over: Vec<usize>,
    /// As in [`Cells`](crate::input::cells::Cells).
    pub column_sets: Vec<Vec<String>>,
}

pub fn check_flags(flags: &ColumnFlags, schema: &Schema) -> Result<()> {
    let Some(name) = &flags.offset_column else { return Ok(()) };
    match names::find(schema.fields(), name).map(|index| schema.field(index)) {
        None => bail!("--offset-column `{name}` is not a column of the table"),
        Some(field) if !field.data_type().is_integer() => {
            bail!(
                "--offset-column `{name}` is a {}, not an integer",
                freshlake::internal::schema::type_name(field)
            )
        }
        Some(_) => Ok(()),
    }
}

type Columns = Vec<(String, ArrayRef)>;

pub struct Shaper<'a> {
    pub config: &'a TableConfig,
    pub flags: &'a ColumnFlags,
    pub conventions: &'a InputConventions,
}

/// Why a chunk has no shape yet.
pub enum Unshaped {
    UnknownColumn { name: String, record: usize },
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Unshaped {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Shaper<'_> {
    pub fn shape(&self, chunk: &Chunk) -> Result<Shaped, Unshaped> {
        let (columns, Cells { mut rows, mut problems, passed_over, column_sets, .. }) =
            self.columns(chunk)?;
        let (operations, columns): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|(name, _)| self.is_op_column(name));
        if let Some(name) = &self.flags.op_column {
            let operations = match operations.first() {
                Some((_, operations)) => cast(operations, &DataType::Utf8)?,
                None if matches!(chunk, Chunk::Columnar(_)) => {
                    return Err(anyhow::anyhow!(
                        "the input has no column `{name}` for --op-column"
                    )
                    .into());
                }
                None => Arc::new(StringArray::new_null(rows.len())),
            };
            for (row, operation) in rows.iter_mut().zip(operations.as_string::<i32>()) {
                match operation.and_then(kind) {
                    Some(kind) => {
                        row.kind = kind;
                        row.is_update_image = operation.is_some_and(is_update_image);
                    }
                    None => problems.push(Problem::new(
                        row.record,
                        Some(name),
                        format!(
                            "{} is no operation; use I, U or D",
                            operation.map_or("null".into(), quoted)
                        ),
                    )),
                }
            }
        }
        if self.config.key().is_empty() {
            let refused = rows.iter().filter(|row| row.kind != RowKind::Insert);
            problems
                .extend(refused.map(|row| {
                    Problem::new(row.record, None, RowProblem::NotAnInsert.to_string())
                }));
        }
        let batch = self.assemble(columns, rows.len())?;
        let required = nulls(&batch, self.config, |row| rows[row].kind.is_upsert());
        problems.extend(
            required
                .map(|(row, problem)| Problem::new(rows[row].record, None, problem.to_string())),
        );
        if let Some(offsets) = self.offset_column(&batch).filter(|offsets| offsets.null_count() > 0)
        {
            problems.extend((0..rows.len()).filter(|&row| offsets.is_null(row)).map(|row| {
                Problem::new(
                    rows[row].record,
                    self.flags.offset_column.as_deref(),
                    "the offset is null",
                )
            }));
        }
        problems.sort_by_key(|problem| problem.record);
        problems.dedup_by_key(|problem| problem.record);
        let bad: HashSet<_> = problems.iter().map(|problem| problem.record).collect();
        Ok(Shaped { batch, rows, problems, passed_over, column_sets }
            .retain(|record| bad.is_empty() || !bad.contains(&record))?)
    }

    pub fn is_op_column(&self, name: &str) -> bool {
        self.flags.op_column.as_ref().is_some_and(|op| names::are_alike(op, name))
    }

    /// The table's column for an input's, or a text column for the operations.
    fn field(&self, name: &str, record: impl FnOnce() -> usize) -> Result<Field, Unshaped> {
        if self.is_op_column(name) {
            return Ok(Field::new(name, DataType::Utf8, true));
        }
        let index = names::find(self.config.schema().fields(), name)
            .ok_or_else(|| Unshaped::UnknownColumn { name: name.into(), record: record() })?;
        Ok(self.config.schema().field(index).clone())
    }

    /// The converted columns, and all else that is known of the records.
    fn columns<'c>(&self, chunk: &'c Chunk) -> Result<(Columns, Cells<'c>), Unshaped> {
        let (syntax, records) = match chunk {
            Chunk::Text(syntax, records) => (syntax, records),
            Chunk::Columnar(batch) => {
                let fitted = |(name, column): (&String, &ArrayRef)| {
                    self.field(name, || 0)
                        .and_then(|field| Ok((field.name().clone(), fit(column, &field)?)))
                };
                let columns = batch
                    .schema_ref()
                    .fields()
                    .iter()
                    .map(|field| field.name())
                    .zip(batch.columns())
                    .map(fitted)
                    .collect::<Result<_, _>>()?;
                let rows =
                    (0..batch.num_rows()).map(|record| Row::new(record, RowKind::Insert)).collect();
                return Ok((columns, Cells { rows, ..Cells::default() }));
            }
        };
        let (mut cells, mut columns) = (syntax.cells(records, self.config.key()), Vec::new());
        for (name, column) in &cells.columns {
            let first_value = || {
                column
                    .cells
                    .iter()
                    .position(|cell| !matches!(cell, Cell::Null))
                    .map_or(0, |row| cells.rows[row].record)
            };
            let field = self.field(name, first_value)?;
            let mut report = |row: usize, cause| {
                cells.problems.push(Problem::new(cells.rows[row].record, Some(field.name()), cause))
            };
            columns.push((
                field.name().clone(),
                Converter::new(&self.conventions.of_column(name, column.declared.as_ref()))
                    .column(&field, &column.cells, &mut report)?,
            ));
        }
        Ok((columns, cells))
    }

    /// All of the table's columns, in order. JSON rows may spell one name in several ways.
    fn assemble(&self, columns: Columns, rows: usize) -> Result<RecordBatch> {
        let mut merged = indexmap::IndexMap::<String, ArrayRef>::new();
        for (name, column) in columns {
            let column = match merged.get(&name) {
                Some(other) if (0..rows).any(|row| other.is_valid(row) && column.is_valid(row)) => {
                    bail!(
                        "a row gives column `{name}` twice, under names that differ in case or spacing"
                    )
                }
                Some(other) => freshlake::arrow::compute::kernels::zip::zip(
                    &freshlake::arrow::compute::is_null(other)?,
                    &column,
                    other,
                )?,
                None => column,
            };
            merged.insert(name, column);
        }
        let fields: Vec<_> = merged
            .iter()
            .map(|(name, column)| Field::new(name, column.data_type().clone(), true))
            .collect();
        let nullable: Vec<_> = self
            .config
            .schema()
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_nullable(true))
            .collect();
        Ok(conform_batch(
            &batch_of(Arc::new(Schema::new(fields)), merged.into_values().collect(), rows)?,
            &Arc::new(Schema::new(nullable)),
            Source::Caller,
        )?)
    }

    fn offset_column<'b>(&self, batch: &'b RecordBatch) -> Option<&'b ArrayRef> {
        offset_column(self.flags, batch)
    }
}

fn offset_column<'a>(flags: &ColumnFlags, batch: &'a RecordBatch) -> Option<&'a ArrayRef> {
    Some(batch.column(names::find(batch.schema_ref().fields(), flags.offset_column.as_ref()?)?))
}

/// Casts a file's column to the table's type, also to a narrower one if every value survives.
fn fit(column: &ArrayRef, field: &Field) -> freshlake::Result<ArrayRef> {
    conform(column, field, Source::Caller).or_else(|mismatch| {
        let (from, to) = (column.data_type(), field.data_type());
        let is_kin = (from.is_numeric() && to.is_numeric())
            || (from.is_temporal() && to.is_temporal())
            || from.is_integer() && *to == DataType::Utf8;
        exact_cast(column, to)
            .ok()
            .filter(|cast| is_kin && exact_cast(cast, from).is_ok_and(|back| &back == column))
            .ok_or(mismatch)
    })
}

fn kind(operation: &str) -> Option<RowKind> {
    const SPELLINGS: [(RowKind, &[&str]); 4] = [
        (
            RowKind::UpdateAfter,
            &["u", "+u", "update", "upsert", "update_after", "update_postimage"],
        ),
        (RowKind::Insert, &["i", "+i", "insert", "c", "create", "r", "read"]),
        (RowKind::Delete, &["d", "-d", "delete"]),
        (RowKind::UpdateBefore, &["-u", "update_before", "update_preimage"]),
    ];
    let operation = operation.trim();
    let is_spelled =
        |spellings: &[&str]| spellings.iter().any(|known| known.eq_ignore_ascii_case(operation));
    SPELLINGS.iter().find(|(_, spellings)| is_spelled(spellings)).map(|(kind, _)| *kind)
}

/// A hash of each row's key, wide enough that no two keys share one.
pub fn key_hashes(batch: &RecordBatch, config: &TableConfig) -> Result<Vec<u128>> {
    let keys = config.internal.keys_of(batch)?;
    Ok(keys.iter().map(|key| xxh3_128(&[&key.head.to_be_bytes(), key.rest].concat())).collect())
}

pub fn row_hashes(batch: &RecordBatch) -> Result<Vec<u64>> {
    let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(fields.collect())?.convert_columns(batch.columns())?;
    Ok(rows.iter().map(|row| xxh3_64(row.data())).collect())
}

fn is_update_image(operation: &str) -> bool {
    ["update_preimage", "update_postimage"]
        .iter()
        .any(|image| image.eq_ignore_ascii_case(operation.trim()))
}

impl Shaped {
    /// Takes out the rows of some records, which are either passed over or bad.
    pub fn without(mut self, passed_over: Vec<usize>, problems: Vec<Problem>) -> Result<Self> {
        let bad = problems.iter().map(|problem| problem.record);
        let gone: HashSet<_> = passed_over.iter().copied().chain(bad).collect();
        if gone.is_empty() {
            return Ok(self);
        }
        self.passed_over.extend(passed_over);
        self.problems.extend(problems);
        self.problems.sort_by_key(|problem| problem.record);
        self.retain(|record| !gone.contains(&record))
    }

    /// Keeps the rows of the records that pass.
    pub fn retain(mut self, is_kept: impl Fn(usize) -> bool) -> Result<Self> {
        if self.rows.iter().all(|row| is_kept(row.record)) {
            return Ok(self);
        }
        self.batch = filter_record_batch(
            &self.batch,
            &self.rows.iter().map(|row| Some(is_kept(row.record))).collect::<BooleanArray>(),
        )?;
        self.rows.retain(|row| is_kept(row.record));
        Ok(self)
    }

    /// The rows of these records.
    pub fn records(&self, records: std::ops::Range<usize>) -> Self {
        let [begin, end] = [records.start, records.end]
            .map(|record| self.rows.partition_point(|row| row.record < record));
        Self {
            batch: self.batch.slice(begin, end - begin),
            rows: self.rows[begin..end].to_vec(),
            problems: Vec::new(),
            passed_over: self
                .passed_over
                .iter()
                .copied()
                .filter(|record| records.contains(record))
                .collect(),
            column_sets: Vec::new(),
        }
    }

    /// The values of `--offset-column`.
    pub fn offsets(&self, flags: &ColumnFlags) -> Result<Option<Vec<i64>>> {
        let offsets = offset_column(flags, &self.batch)
            .map(|column| cast(column, &DataType::Int64))
            .transpose()?;
        Ok(offsets.map(|offsets| offsets.as_primitive::<Int64Type>().values().to_vec()))
    }
}

//! A chunk's rows in the table's columns, on their way to the writer.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use freshlake::WriteBatch;
use freshlake::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use freshlake::arrow::compute::{cast, filter_record_batch};
use freshlake::arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};

use super::cells::{Problem, Row};
use super::columnar::cast_losslessly;
use super::left_out::LeftOut;
use super::names::find_column;
use crate::message::{Message, Remedy, quoted};

/// The rows of a chunk's good records, and the problems of the others.
pub struct Shaped {
    /// All of the table's columns, in its order.
    pub batch: RecordBatch,
    /// The table's columns, as they were when the batch was made.
    pub(super) table_schema: SchemaRef,
    /// The columns that the input has. The batch has nulls in the others.
    pub(super) given: Arc<[String]>,
    /// One for each row of the batch, in the order of their records.
    pub rows: Vec<Row>,
    /// Private, so that it is always filtered and sliced with the rows.
    pub(super) left_out: LeftOut,
    /// At most one for each record, in their order.
    pub problems: Vec<Problem>,
    /// The records that rightly give no row, such as repeats. They count as skipped.
    pub passed_over: Vec<usize>,
    /// As in [`Cells::column_sets`](super::cells::Cells::column_sets).
    pub column_sets: Vec<Vec<String>>,
    /// The records at which all of the table's rows are to be removed, in order.
    pub truncates: Vec<usize>,
    /// The columns that would have to be wider, or have more fields, for all values to fit.
    pub misfits: Vec<String>,
}

/// Nulls are checked later and row by row, since a delete may have them where others may not.
pub fn all_nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub fn column_named<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    find_column(batch.schema_ref().fields(), name).map(|index| batch.column(index))
}

/// The finding that the input has a column which the table had when the run began.
pub fn column_is_gone(name: &str) -> Message {
    let text =
        format!("the table has been altered, and {} is no longer one of its columns", quoted(name));
    Message::with_remedy(text, Remedy::MatchColumns)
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
            return Err(column_is_gone(gone));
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
    pub fn without_bad_rows(mut self) -> freshlake::Result<Self> {
        let curable = self.problems.iter().filter(|problem| problem.message.is_cured_by_evolving());
        self.misfits = curable.filter_map(|problem| problem.column.clone()).collect();
        self.misfits.dedup();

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
        self.retain_rows(|row| is_kept(row.record))?;
        Ok(self)
    }

    pub(super) fn retain_rows(&mut self, is_kept: impl Fn(&Row) -> bool) -> freshlake::Result<()> {
        if self.rows.iter().all(&is_kept) {
            return Ok(());
        }
        let mask: BooleanArray = self.rows.iter().map(|row| Some(is_kept(row))).collect();
        self.batch = filter_record_batch(&self.batch, &mask)?;
        self.left_out.retain(&mask)?;
        self.rows.retain(is_kept);
        Ok(())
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
            truncates: Vec::new(),
            misfits: Vec::new(),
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
    use freshlake::RowKind;
    use freshlake::arrow::array::Int32Array;
    use freshlake::types::conform_batch;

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
            truncates: Vec::new(),
            misfits: Vec::new(),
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
}

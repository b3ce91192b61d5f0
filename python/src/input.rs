//! Taking rows from Python, a batch at a time.
//!
//! Arrow data is copied on its way in. It may share its memory with a NumPy array that the caller changes later,
//! and a writer keeps its rows until their commit.

use std::sync::Arc;

use freshlake::arrow::array::{
    Array, ArrayRef, MutableArrayData, RecordBatch, RecordBatchOptions, RecordBatchReader,
    make_array,
};
use freshlake::arrow::compute::concat_batches;
use freshlake::arrow::datatypes::{Field, Schema, SchemaRef};
use freshlake::types::conform_by_value;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList, PyMapping, PyString, PyTuple};
use pyo3_arrow::PyRecordBatchReader;

use crate::error::{Result, invalid};
use crate::{schema, values};

const DICTS_PER_BATCH: usize = 8192;
/// A larger batch is cut up, so that its copy is small, and its texts fit offsets of 32 bits.
const MAX_BATCH_ROWS: usize = 1 << 17;

/// Some rows, in the types of a table's columns. They have only the columns that the caller gave.
pub struct Input<'py> {
    py: Python<'py>,
    source: Source<'py>,
    table: SchemaRef,
    needs_alike_dicts: bool,
}

enum Source<'py> {
    Arrow {
        reader: Box<dyn RecordBatchReader + Send>,
        /// What is left of the reader's last batch.
        rest: Option<RecordBatch>,
    },
    Dicts {
        dicts: Bound<'py, PyIterator>,
        rows_taken: usize,
        first: Option<Bound<'py, PyAny>>,
    },
}

/// Lets Python convert the frames that are not an Arrow stream, or not the right one.
pub fn as_stream<'py>(
    data: &Bound<'py, PyAny>,
    table: Option<&SchemaRef>,
) -> PyResult<Bound<'py, PyAny>> {
    let schema = table.cloned().map(schema::Schema);
    data.py().import("freshlake._frames")?.call_method1("as_stream", (data, schema))
}

impl<'py> Input<'py> {
    pub fn new(data: &Bound<'py, PyAny>, table: &SchemaRef) -> Result<Self> {
        let data = as_stream(data, Some(table))?;

        let source = if data.hasattr("__arrow_c_stream__")? {
            let reader = data.extract::<PyRecordBatchReader>()?.into_reader()?;
            // A stream without rows must be refused too, since it may overwrite the table.
            for field in reader.schema().fields() {
                check_column(table, field)?;
            }
            Source::Arrow { reader, rest: None }
        } else if is_rows(&data)
            && let Ok(dicts) = data.try_iter()
        {
            // Dicts are read a batch at a time, and a generator may reuse one for its next row.
            let is_still =
                data.is_exact_instance_of::<PyList>() || data.is_exact_instance_of::<PyTuple>();
            let frames = data.py().import("freshlake._frames")?;
            let dicts = if is_still {
                dicts
            } else {
                frames.call_method1("copies", (dicts,))?.try_iter()?
            };
            Source::Dicts { dicts, rows_taken: 0, first: None }
        } else {
            return Err(PyTypeError::new_err(format!(
                "rows are a frame of pyarrow, Polars or pandas, an Arrow stream, or a list of dicts such as [{{\"id\": 1}}], and not a {}",
                data.get_type().name()?
            ))
            .into());
        };
        Ok(Self { py: data.py(), source, table: table.clone(), needs_alike_dicts: false })
    }

    /// Refuses dicts that differ in their keys, since a missing one would count as a null.
    pub fn with_alike_dicts(self) -> Self {
        Self { needs_alike_dicts: true, ..self }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.py.check_signals()?;
        let table = &self.table;
        match &mut self.source {
            // The stream's producer may need the GIL on a thread of its own.
            Source::Arrow { reader, rest } => self.py.detach(|| {
                let Some(batch) = rest.take().map(Ok).or_else(|| reader.next()).transpose()? else {
                    return Ok(None);
                };
                let rows = batch.num_rows().min(MAX_BATCH_ROWS);
                *rest =
                    (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
                own_copy(&batch.slice(0, rows), table).map(Some)
            }),
            Source::Dicts { dicts, rows_taken, first } => {
                let dicts: Vec<_> = dicts.take(DICTS_PER_BATCH).collect::<PyResult<_>>()?;
                let first_row = *rows_taken;
                *rows_taken += dicts.len();
                if dicts.is_empty() {
                    return Ok(None);
                }

                let batch = values::batch_of(&dicts, table, first_row)?;
                if self.needs_alike_dicts {
                    check_alike(first.get_or_insert_with(|| dicts[0].clone()), &dicts)?;
                }
                Ok(Some(batch))
            }
        }
    }
}

impl Iterator for Input<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

/// A string and a dict can be iterated too.
fn is_rows(data: &Bound<'_, PyAny>) -> bool {
    !data.is_instance_of::<PyString>() && data.cast::<PyMapping>().is_err()
}

/// pandas keeps a period or an interval as numbers that mean nothing without its own type.
fn check_column(table: &Schema, given: &Field) -> Result<()> {
    find_column(table, given.name())?;
    match given.extension_type_name() {
        Some(kind) if kind.starts_with("pandas.") => Err(invalid(format!(
            "column `{}` is a {kind}, which Delta lacks; convert it to a time or a string first",
            given.name()
        ))),
        _ => Ok(()),
    }
}

fn check_alike(first: &Bound<'_, PyAny>, dicts: &[Bound<'_, PyAny>]) -> Result<()> {
    let keys = first.call_method0("keys")?;
    for dict in dicts {
        if dict.call_method0("keys")?.ne(&keys)? {
            return Err(invalid(
                "the dicts of a partial write must all have the same keys; write each set of columns by itself",
            ));
        }
    }
    Ok(())
}

/// One batch with the rows of all these. A column that some of them lack is null there.
pub fn concat(batches: &[RecordBatch], table: &SchemaRef) -> Result<RecordBatch> {
    let Some(first) = batches.first() else { return Ok(RecordBatch::new_empty(table.clone())) };
    if batches.iter().all(|batch| batch.schema() == first.schema()) {
        return Ok(concat_batches(first.schema_ref(), batches)?);
    }

    let schema =
        Arc::new(Schema::try_merge(batches.iter().map(|batch| (*batch.schema()).clone()))?);
    let widened = batches.iter().map(|batch| freshlake::types::conform_batch(batch, &schema));
    Ok(concat_batches(&schema, &widened.collect::<freshlake::Result<Vec<_>>>()?)?)
}

/// The table itself refuses a null where it takes none, and names the row.
pub fn batch_with(columns: Vec<(&Field, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<Field>, Vec<ArrayRef>) = columns
        .into_iter()
        .map(|(field, array)| (field.clone().with_nullable(true), array))
        .unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}

pub fn find_column<'a>(table: &'a Schema, name: &str) -> Result<&'a Field> {
    table.field_with_name(name).map_err(|_| {
        invalid(format!(
            "there is no column `{name}`; the columns here are: {}",
            schema::describe(table)
        ))
    })
}

fn own_copy(batch: &RecordBatch, table: &Schema) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (given, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let field = find_column(table, given.name())?;
        // A table's types have no dictionaries or views, whose buffers this copy would share.
        let data = conform_by_value(array, field)?.to_data();
        let mut copy = MutableArrayData::new(vec![&data], false, data.len());
        copy.try_extend(0, 0, data.len())?;
        columns.push((field, make_array(copy.freeze())));
    }
    batch_with(columns, batch.num_rows())
}

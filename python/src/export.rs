//! Handing batches to other libraries, uncopied, by the Arrow PyCapsule interface.

use std::sync::Arc;

use freshlake::arrow::array::ArrayIterator;
use freshlake::arrow::array::{ArrayRef, RecordBatch, StructArray};
use freshlake::arrow::datatypes::{Field, Schema};
use freshlake::arrow::error::ArrowError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::ffi::{to_schema_pycapsule, to_stream_pycapsule};

pub fn schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyCapsule>> {
    Ok(to_schema_pycapsule(py, schema)?)
}

/// A consumer's request for other types is passed over, as the interface allows, since a cast could change values.
pub fn stream<'py>(
    py: Python<'py>,
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch, String>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    let arrays = batches.map(|batch| match batch {
        Ok(batch) => Ok(Arc::new(StructArray::from(batch)) as ArrayRef),
        // The message becomes a C string.
        Err(message) => Err(ArrowError::CDataInterface(message.replace('\0', ""))),
    });
    let field = Field::new_struct("", schema.fields().clone(), false);
    Ok(to_stream_pycapsule(py, Box::new(ArrayIterator::new(arrays, Arc::new(field))), None)?)
}

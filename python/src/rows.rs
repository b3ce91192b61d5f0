//! Rows that are in memory.

use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::SchemaRef;
use freshlake::types::conform_batch;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::Result;
use crate::input::Input;
use crate::schema::{Columns, Schema, describe};
use crate::{export, values};

/// How many rows a notebook shows.
pub const SHOWN_ROWS: usize = 10;

/// Rows in memory, as a lookup or a scan gives them. Any library that takes Arrow data takes these, uncopied.
#[pyclass(frozen, module = "freshlake")]
pub struct Rows {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

#[pymethods]
impl Rows {
    /// Converts data to these columns, as a write would.
    #[staticmethod]
    fn _convert(data: &Bound<'_, PyAny>, schema: Columns) -> Result<Self> {
        let Columns(schema) = schema;
        let given: Vec<_> = Input::new(data, &schema)?.collect::<Result<_>>()?;
        let batches =
            given.iter().map(|batch| conform_batch(batch, &schema)).collect::<Result<_, _>>()?;
        Ok(Self { schema, batches })
    }

    /// The columns.
    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.schema.clone())
    }

    /// The rows as a `pyarrow.Table`.
    pub fn to_arrow(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.convert(py, "to_arrow")
    }

    /// The rows as a Polars `DataFrame`.
    pub fn to_polars(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.convert(py, "to_polars")
    }

    /// The rows as a pandas `DataFrame`. Its columns have Arrow's types, which hold every value exactly.
    pub fn to_pandas(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.convert(py, "to_pandas")
    }

    /// The rows as a list of dicts. It needs no other library.
    pub fn to_dicts<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyAny>>> {
        let mut dicts = Vec::new();
        for batch in &self.batches {
            py.check_signals()?;
            dicts.extend(values::dicts_of(py, batch)?);
        }
        Ok(dicts)
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export::schema(py, &self.schema)
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        export::stream(py, &self.schema, self.batches.clone().into_iter().map(Ok))
    }

    fn __repr__(&self) -> String {
        format!("<freshlake.Rows, {} of {}>", self.__len__(), describe(&self.schema))
    }

    fn _repr_html_(&self, py: Python<'_>) -> Result<String> {
        self.html(py, &format!("Rows: {}", self.__len__()))
    }
}

impl Rows {
    pub fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }

    /// A table of the first rows.
    pub fn html(&self, py: Python<'_>, caption: &str) -> Result<String> {
        let mut shown = Vec::new();
        for batch in &self.batches {
            let rows = batch.num_rows().min(SHOWN_ROWS - shown.len());
            shown.extend(values::dicts_of(py, &batch.slice(0, rows))?);
        }

        let mut caption = caption.to_owned();
        if self.__len__() > SHOWN_ROWS {
            caption += &format!(" (showing {SHOWN_ROWS})");
        }
        let arguments = (caption, self.schema().types(py)?, shown);
        Ok(py.import("freshlake._notebook")?.call_method1("html_table", arguments)?.extract()?)
    }

    fn convert(&self, py: Python<'_>, function: &str) -> Result<Py<PyAny>> {
        let rows = Self { schema: self.schema.clone(), batches: self.batches.clone() };
        Ok(py.import("freshlake._frames")?.call_method1(function, (rows,))?.unbind())
    }
}

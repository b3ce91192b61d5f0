//! A table's columns.

use freshlake::arrow::datatypes::{self, SchemaRef};
use freshlake::parse_schema;
use freshlake::types::type_name;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyDict, PyString};
use pyo3_arrow::{PyRecordBatchReader, PySchema};

use crate::error::Error;
use crate::{export, input};

/// The columns of a table or of a result. `pyarrow.schema(schema)` gives their Arrow types.
#[pyclass(frozen, eq, module = "freshlake")]
#[derive(PartialEq)]
pub struct Schema(pub SchemaRef);

#[pymethods]
impl Schema {
    /// The names of the columns, in order.
    #[getter]
    pub fn names(&self) -> Vec<String> {
        self.0.fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The Delta type of each column, such as `long` or `array<string>`.
    #[getter]
    pub fn types<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.fields().iter().map(|field| (field.name(), type_name(field))).into_py_dict(py)
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export::schema(py, &self.0)
    }

    fn __repr__(&self) -> String {
        format!("Schema({})", describe(&self.0))
    }
}

/// Such as `id long not null, status string`.
pub fn describe(schema: &datatypes::Schema) -> String {
    let columns = schema.fields().iter().map(|field| {
        let constraint = if field.is_nullable() { "" } else { " not null" };
        format!("{} {}{constraint}", field.name().escape_debug(), type_name(field))
    });
    columns.collect::<Vec<_>>().join(", ")
}

/// Columns as a caller gives them: as text, as an Arrow schema, or as a frame that has them.
pub struct Columns(pub SchemaRef);

impl FromPyObject<'_, '_> for Columns {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<PyString>() {
            let text: String = object.extract()?;
            return Ok(Self(parse_schema(&text).map_err(Error::from)?.into()));
        }
        if object.hasattr("__arrow_c_schema__")? {
            return Ok(Self(object.extract::<PySchema>()?.into_inner()));
        }

        let frame = input::as_stream(&object, None)?;
        if frame.hasattr("__arrow_c_stream__")? {
            return Ok(Self(frame.extract::<PyRecordBatchReader>()?.schema_ref()?));
        }
        Err(PyTypeError::new_err(
            "columns are text such as \"id long, name string\", an Arrow schema, or a frame",
        ))
    }
}

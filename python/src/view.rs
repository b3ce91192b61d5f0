//! A table's rows at one moment.

use freshlake::ReadView;
use pyo3::prelude::*;

use crate::arguments::Names;
use crate::error::{Result, invalid};
use crate::expr::Filter;
use crate::input::{Input, concat};
use crate::rows::Rows;
use crate::runtime::{Handle, wait};
use crate::scan::Scan;
use crate::schema::{Schema, describe};

/// A table's rows at one moment. Later writes and commits do not change what it shows.
///
/// It keeps its uncommitted rows in memory, so let go of it when the query is done.
#[pyclass(frozen, module = "freshlake")]
pub struct View {
    view: Handle<ReadView>,
}

#[pymethods]
impl View {
    /// The version that its committed rows are of.
    #[getter]
    fn version(&self) -> Result<u64> {
        Ok(self.view.get()?.snapshot().version().get())
    }

    /// The columns.
    #[getter]
    fn schema(&self) -> Result<Schema> {
        Ok(Schema(self.view.get()?.schema().clone()))
    }

    /// A query of the rows for which `where` is true.
    ///
    /// `where` is SQL such as `"id > 1"`, or is built with `col`. `columns` names the columns to read.
    /// `select` is a SQL list in their place, such as `"id, address.city AS city"`.
    #[pyo3(signature = (r#where = None, *, columns = None, select = None, limit = None))]
    fn scan(
        &self,
        r#where: Option<Filter>,
        columns: Option<Names>,
        select: Option<&str>,
        limit: Option<usize>,
    ) -> Result<Scan> {
        let mut scan = self.view.get()?.scan();
        if let Some(Filter(filter)) = r#where {
            scan = scan.filter(filter);
        }
        scan = match (columns, select) {
            (Some(_), Some(_)) => return Err(invalid("give `columns` or `select`, and not both")),
            (Some(Names(columns)), None) => scan.columns(columns),
            (None, Some(list)) => scan.select(list)?,
            (None, None) => scan,
        };
        Scan::new(scan, limit)
    }

    /// The rows with these keys, such as `[{"id": 1}]`, in their order. A key that is absent gives no row.
    fn get(&self, py: Python<'_>, keys: &Bound<'_, PyAny>) -> Result<Rows> {
        let view = self.view.get()?;
        let key_schema = view.snapshot().config().key_schema();
        if key_schema.fields().is_empty() {
            return Err(invalid("this table has no key; use scan"));
        }
        let batches: Vec<_> = Input::new(keys, key_schema)?.collect::<Result<_>>()?;
        let keys = concat(&batches, key_schema)?;
        wait(py, view.get(&keys)).map(Rows::of)
    }

    /// A Polars `LazyFrame`, which DuckDB can query too. Both push their filters and columns into it.
    ///
    /// `on_scan` is called with each `Scan` that a query starts, for its `stats()`.
    #[pyo3(signature = (*, on_scan = None))]
    fn lazy<'py>(
        this: &Bound<'py, Self>,
        on_scan: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        py.import("freshlake._frames")?.call_method1("require", ("polars",))?;
        py.import("freshlake._lazy")?.call_method1("lazy_frame", (this, on_scan))
    }

    fn __repr__(&self) -> Result<String> {
        Ok(format!(
            "<freshlake.View at version {} of {}>",
            self.version()?,
            describe(self.view.get()?.schema())
        ))
    }

    fn _repr_html_(&self, py: Python<'_>) -> Result<String> {
        self.html(py, "View")
    }
}

impl View {
    pub fn new(view: ReadView) -> Self {
        Self { view: Handle::new(view) }
    }

    pub fn html(&self, py: Python<'_>, name: &str) -> Result<String> {
        Scan::new(self.view.get()?.scan(), None)?
            .html(py, &format!("{name} at version {}", self.version()?))
    }
}

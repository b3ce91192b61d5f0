//! A scan, and its batches.

use freshlake::RowStream;
use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::Mutex;

use crate::error::Result;
use crate::export;
use crate::report::{Report, report};
use crate::rows::{Rows, SHOWN_ROWS};
use crate::runtime::{Handle, runtime, wait};
use crate::schema::{Schema, describe};

/// A query of a view. It reads nothing until it is asked for rows, and can be run again and again.
/// Rows come in no fixed order.
///
/// It is also an Arrow stream, which other libraries read a batch at a time.
#[pyclass(frozen, module = "freshlake")]
pub struct Scan {
    scan: Handle<freshlake::Scan>,
    schema: SchemaRef,
    limit: Option<usize>,
}

#[pymethods]
impl Scan {
    /// The columns of the result.
    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.schema.clone())
    }

    /// The number of rows. It reads only the columns that the filter tests.
    fn count(&self, py: Python<'_>) -> Result<u64> {
        wait(py, self.scan.get()?.count())
    }

    /// Reads all rows into memory.
    fn collect(&self, py: Python<'_>) -> Result<Rows> {
        Ok(Rows { schema: self.schema.clone(), batches: wait(py, self.scan.get()?.collect())? })
    }

    /// Iterates over the rows a batch at a time, for a result that is larger than memory.
    fn batches(&self) -> Result<Batches> {
        let _context = runtime()?.enter();
        Ok(Batches { stream: Handle::new(Mutex::new(self.scan.get()?.stream()?)) })
    }

    /// What the scan has read and what it has skipped, so far.
    fn stats(&self, py: Python<'_>) -> Result<Report> {
        let stats = self.scan.get()?.stats();
        Ok(report!(
            py,
            ScanStats {
                files_read: stats.files_read,
                files_pruned: stats.files_pruned,
                partitions_pruned: stats.partitions_pruned,
                row_groups_read: stats.row_groups_read,
                row_groups_pruned: stats.row_groups_pruned,
                tail_batches_read: stats.tail_batches_read,
                tail_batches_pruned: stats.tail_batches_pruned,
                rows_decoded: stats.rows_decoded,
                rows_matched: stats.rows_matched,
                bytes_read: stats.bytes_read,
            }
        ))
    }

    /// The rows as a `pyarrow.Table`.
    fn to_arrow(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.collect(py)?.to_arrow(py)
    }

    /// The rows as a Polars `DataFrame`.
    fn to_polars(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.collect(py)?.to_polars(py)
    }

    /// The rows as a pandas `DataFrame`. Its columns have Arrow's types, which hold every value exactly.
    fn to_pandas(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        self.collect(py)?.to_pandas(py)
    }

    /// The rows as a list of dicts. It needs no other library.
    fn to_dicts<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyAny>>> {
        self.collect(py)?.to_dicts(py)
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export::schema(py, &self.schema)
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> Result<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = self.batches()?;
        Ok(export::stream(
            py,
            &self.schema,
            std::iter::from_fn(move || batches.pull().transpose()),
        )?)
    }

    fn __repr__(&self) -> String {
        format!("<freshlake.Scan of {}>", describe(&self.schema))
    }

    fn _repr_html_(&self, py: Python<'_>) -> Result<String> {
        self.html(py, "Scan")
    }
}

impl Scan {
    pub fn new(mut scan: freshlake::Scan, limit: Option<usize>) -> Result<Self> {
        if let Some(limit) = limit {
            scan = scan.limit(limit);
        }
        Ok(Self { schema: scan.schema()?, scan: Handle::new(scan), limit })
    }

    pub fn html(&self, py: Python<'_>, caption: &str) -> Result<String> {
        // One row more tells whether there are more.
        let limit = self.limit.unwrap_or(usize::MAX).min(SHOWN_ROWS + 1);
        Self::new(self.scan.get()?.clone(), Some(limit))?.collect(py)?.html(py, caption)
    }
}

/// An iterator over the batches of a scan, each as `Rows`.
#[pyclass(frozen, module = "freshlake")]
pub struct Batches {
    stream: Handle<Mutex<RowStream>>,
}

#[pymethods]
impl Batches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> Result<Option<Rows>> {
        Ok(wait(py, next_batch(self.stream.get()?))?.map(Rows::of))
    }
}

impl Batches {
    /// For another library, on any of its threads. It leaves the GIL alone, since that library's caller may hold
    /// it while it waits for this thread.
    fn pull(&self) -> Result<Option<RecordBatch>, String> {
        let forked = |_| "this process was forked after the scan had started";
        let runtime = runtime().map_err(forked)?;
        let stream = self.stream.get().map_err(forked)?;
        runtime.block_on(next_batch(stream)).map_err(|error| error.to_string())
    }
}

async fn next_batch(stream: &Mutex<RowStream>) -> freshlake::Result<Option<RecordBatch>> {
    stream.lock().await.try_next().await
}

//! Staged writes.

use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::SchemaRef;
use freshlake::{CommitOptions, StageOptions, WriteBatch};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};
use tokio::sync::Mutex;

use crate::arguments::{Move, Positions};
use crate::error::{Error, Result, invalid, warn};
use crate::input::Input;
use crate::runtime::{Handle, wait};

/// What the rows of a write do.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Upsert,
    /// They set only the columns that they have.
    Partial,
    Delete,
}

impl Effect {
    pub fn of_write(is_partial: bool) -> Self {
        if is_partial { Self::Partial } else { Self::Upsert }
    }

    /// Starts to take rows for a table of these columns.
    pub fn input<'py>(self, data: &Bound<'py, PyAny>, table: &SchemaRef) -> Result<Input<'py>> {
        let input = Input::new(data, table)?;
        Ok(if self == Self::Partial { input.with_alike_dicts() } else { input })
    }

    pub fn apply(self, rows: RecordBatch) -> WriteBatch {
        match self {
            Self::Upsert => WriteBatch::new(rows),
            Self::Partial => WriteBatch::new(rows).partial(),
            Self::Delete => WriteBatch::deletes(rows),
        }
    }
}

pub fn with_positions(mut options: CommitOptions, positions: Option<Positions>) -> CommitOptions {
    for (source, Move { from, to }) in positions.unwrap_or_default() {
        options = options.move_position(source, from, to);
    }
    options
}

/// Writes rows to files that nobody sees until `Table.commit_staged`. End with `finish`.
///
/// A write that fails once it has begun abandons it. So does leaving its `with` block unfinished, with a warning.
#[pyclass(frozen, module = "freshlake")]
pub struct Staging {
    /// `None` once it has ended.
    staging: Handle<Mutex<Option<freshlake::Staging>>>,
    schema: SchemaRef,
}

#[pymethods]
impl Staging {
    /// Stages rows, as `Writer.write` takes them, and returns their number.
    #[pyo3(signature = (data, *, partial = false))]
    pub fn write(&self, py: Python<'_>, data: &Bound<'_, PyAny>, partial: bool) -> Result<u64> {
        let effect = Effect::of_write(partial);
        self.write_all(py, effect.input(data, &self.schema)?, effect)
    }

    /// Stages the deletion of the rows with these keys, and returns the number of keys.
    fn delete_keys(&self, py: Python<'_>, keys: &Bound<'_, PyAny>) -> Result<u64> {
        self.write_all(py, Input::new(keys, &self.schema)?, Effect::Delete)
    }

    /// Writes the last files, and returns the value that names them all.
    pub fn finish(&self, py: Python<'_>) -> Result<Staged> {
        let staging = self.staging.get()?;
        let finish = async {
            Ok::<_, Error>(staging.lock().await.take().ok_or_else(has_ended)?.finish().await?)
        };
        wait(py, finish).map(Staged)
    }

    /// Removes the files so far. After `finish`, it does nothing.
    fn abandon(&self, py: Python<'_>) -> Result<()> {
        let staging = self.staging.get()?;
        wait(py, async {
            if let Some(staging) = staging.lock().await.take() {
                staging.abandon().await;
            }
            Ok::<_, Error>(())
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Option<Py<PyAny>>,
        _error: Option<Py<PyAny>>,
        _traceback: Option<Py<PyAny>>,
    ) -> Result<()> {
        if kind.is_none() && self.staging.get()?.try_lock().is_ok_and(|staging| staging.is_some()) {
            warn(
                "a staging was left without finish(), so its rows are dropped; finish it, and commit the value with Table.commit_staged",
            );
        }
        // An exception that is on its way says more than a failure here would.
        self.abandon(py).or_else(|error| if kind.is_some() { Ok(()) } else { Err(error) })
    }
}

impl Staging {
    pub fn start(py: Python<'_>, table: &freshlake::Table) -> Result<Self> {
        let staging = wait(py, table.stage(StageOptions::new()))?;
        Ok(Self {
            staging: Handle::new(Mutex::new(Some(staging))),
            schema: table.config().schema().clone(),
        })
    }

    /// After a failure nobody could say which of the rows are staged, so none stay.
    pub fn write_all(
        &self,
        py: Python<'_>,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
        effect: Effect,
    ) -> Result<u64> {
        let staging = self.staging.get()?;
        let written = batches.try_fold(0, |rows_before, batch| {
            let batch = batch?;
            let rows = rows_before + batch.num_rows() as u64;
            wait(py, async {
                let mut staging = staging.lock().await;
                let staging = staging.as_mut().ok_or_else(has_ended)?;
                let written = staging.write(effect.apply(batch)).await;
                written.map_err(|error| counted_from(rows_before, error))?;
                Ok::<_, Error>(rows)
            })
        });
        if written.is_err() {
            self.abandon(py)?;
        }
        written
    }
}

/// The library counts rows within a batch, and the caller within the whole write.
fn counted_from(rows_before: u64, mut error: freshlake::Error) -> freshlake::Error {
    if let freshlake::Error::InvalidRow { row, .. } = &mut error {
        *row += rows_before as usize;
    }
    error
}

fn has_ended() -> Error {
    invalid("this staging is finished or abandoned; start another with Table.stage()")
}

/// Rows that are in files, but not yet in the table.
///
/// It is small. To send it to another process, pickle it, or use `bytes(staged)` and `Staged(data)`.
#[pyclass(frozen, module = "freshlake")]
pub struct Staged(pub freshlake::Staged);

#[pymethods]
impl Staged {
    #[new]
    fn new(data: &[u8]) -> Result<Self> {
        Ok(Self(freshlake::Staged::from_bytes(data)?))
    }

    /// How many rows were staged, counting deletes and rows that later ones replace.
    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Bound<'py, PyBytes>,)) {
        (py.get_type::<Self>(), (self.__bytes__(py),))
    }

    fn __repr__(&self) -> String {
        format!("<freshlake.Staged, rows={}>", self.rows())
    }
}

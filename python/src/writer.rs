//! A writer.

use std::sync::OnceLock;

use freshlake::arrow::array::RecordBatch;
use freshlake::{CommitOptions, WriterOptions};
use freshlake_ingest::{has_offset_column, open_writer};
use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::arguments::{Move, Positions, Store};
use crate::edit::{Expressions, Values, assignments, edit_report};
use crate::error::{Result, invalid, warn};
use crate::expr::Filter;
use crate::input::concat;
use crate::report::{Report, report};
use crate::runtime::{Handle, wait};
use crate::staging::{Effect, Staged, Staging, with_positions};
use crate::table::Table;
use crate::view::View;

/// The most that goes to the store as one write.
const MAX_WRITE_BYTES: usize = 64 << 20;

/// Takes rows for a table, makes them queryable at once, and commits each exactly once.
///
/// Use it in a `with` block, which commits on a clean exit, and abandons the uncommitted rows on an
/// exception. Threads can share it.
#[pyclass(frozen, module = "freshlake")]
pub struct Writer {
    writer: Handle<freshlake::Writer>,
    location: String,
    is_durable: bool,
    /// The version that `close` has returned.
    closed_at: OnceLock<u64>,
}

#[pymethods]
impl Writer {
    /// The table that it writes.
    #[getter]
    fn table(&self) -> Result<Table> {
        Ok(Table::new(self.writer.get()?.table().clone(), self.location.clone()))
    }

    /// Takes rows, all or none, and returns their number. Every later `view()` has them.
    ///
    /// `data` is a frame of pyarrow, Polars or pandas, any Arrow stream, or dicts. Columns are matched by
    /// name, and one that is missing is null. In a keyed table, a row replaces that of its key; with
    /// `partial`, it sets only the columns that it has. More than 64 MiB are committed at once.
    ///
    /// `positions` is like `{"topic/0": (5, 8)}`: the source must stand at 5, or at `None` if it is new,
    /// and moves to 8 in the commit of these rows.
    #[pyo3(signature = (data, *, partial = false, positions = None))]
    fn write(
        &self,
        data: &Bound<'_, PyAny>,
        partial: bool,
        positions: Option<Positions>,
    ) -> Result<u64> {
        self.take(data, Effect::of_write(partial), positions)
    }

    /// Deletes the rows with these keys, such as `[{"id": 1}]`, as a write. Returns the number of keys.
    #[pyo3(signature = (keys, *, positions = None))]
    fn delete_keys(&self, keys: &Bound<'_, PyAny>, positions: Option<Positions>) -> Result<u64> {
        self.take(keys, Effect::Delete, positions)
    }

    /// The table's rows with every write so far, committed or not.
    fn view(&self, py: Python<'_>) -> Result<View> {
        wait(py, self.writer.get()?.view()).map(View::new)
    }

    /// Commits every write so far, and returns a version that has them.
    fn commit(&self, py: Python<'_>) -> Result<u64> {
        Ok(wait(py, self.writer.get()?.commit())?.version().get())
    }

    /// Looks for the commits of other writers now, so that later views have them. Returns the latest version.
    fn refresh(&self, py: Python<'_>) -> Result<u64> {
        Ok(wait(py, self.writer.get()?.refresh())?.get())
    }

    /// Commits every write so far, and then deletes as `Table.delete` does.
    fn delete(&self, py: Python<'_>, r#where: Filter) -> Result<Report> {
        edit_report(py, wait(py, self.writer.get()?.delete(r#where.0))?)
    }

    /// Commits every write so far, and then updates as `Table.update` does.
    #[pyo3(signature = (r#where, *, values = None, expressions = None))]
    fn update(
        &self,
        py: Python<'_>,
        r#where: Filter,
        values: Option<Values<'_>>,
        expressions: Option<Expressions>,
    ) -> Result<Report> {
        let writer = self.writer.get()?;
        let set = assignments(writer.table().config().schema(), values, expressions)?;
        edit_report(py, wait(py, writer.update(set, r#where.0))?)
    }

    /// Its counts, its last commit, and what is failing.
    fn status(&self, py: Python<'_>) -> Result<Report> {
        let status = self.writer.get()?.status();
        let metrics = self.writer.get()?.metrics();
        Ok(report!(
            py,
            WriterStatus {
                is_open: status.is_open,
                failure: status.failure.map(|failure| failure.message),
                rows_written: metrics.rows_written,
                commits: metrics.commits,
                last_version: status.last_commit.map(|commit| commit.version.get()),
                oldest_uncommitted_seconds: status.oldest_uncommitted.map(|age| age.as_secs_f64()),
            }
        ))
    }

    /// Commits every write so far and ends the writer. Returns a version that has them, also when it is repeated.
    fn close(&self, py: Python<'_>) -> Result<u64> {
        if let Some(&version) = self.closed_at.get() {
            return Ok(version);
        }
        let version = wait(py, self.writer.get()?.close())?.get();
        Ok(*self.closed_at.get_or_init(|| version))
    }

    /// Ends the writer without a commit. A durable store keeps the uncommitted rows for the next writer.
    fn abandon(&self, py: Python<'_>) -> Result<()> {
        wait(py, self.writer.get()?.abandon())
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __exit__(
        &self,
        py: Python<'_>,
        kind: Option<Bound<'_, PyType>>,
        _error: Option<Py<PyAny>>,
        _traceback: Option<Py<PyAny>>,
    ) -> Result<()> {
        if let Some(kind) = kind {
            // `sys.exit` and the closing of a generator leave no traceback to tell of the loss.
            if !kind.is_subclass_of::<PyException>()?
                && !kind.is_subclass_of::<PyKeyboardInterrupt>()?
            {
                self.warn_of_lost_rows(
                    &format!("was left by {}", kind.name()?),
                    "call commit() first",
                );
            }
            // The exception that is on its way says more than a failure here would.
            self.abandon(py).ok();
            return Ok(());
        }
        let status = self.writer.get()?.status();
        if status.is_open || status.failure.is_some() {
            self.close(py)?;
        }
        Ok(())
    }

    fn __repr__(&self) -> Result<String> {
        let state = if self.writer.get()?.status().is_open { "open" } else { "closed" };
        Ok(format!("<freshlake.Writer of {:?}, {state}>", self.location))
    }
}

impl Writer {
    pub async fn open(
        table: &freshlake::Table,
        location: String,
        store: Option<Store>,
        options: WriterOptions,
    ) -> Result<Self> {
        let factory = match &store {
            None => None,
            Some(_) if has_offset_column(&table.snapshot().await?) => {
                return Err(invalid(
                    "an offset column feeds this table, and rows in a store would take its offsets; leave out `store`",
                ));
            }
            Some(store) => Some(store.open(&location).await?),
        };
        let writer = open_writer(table, options, factory).await?;
        Ok(Self {
            writer: Handle::new(writer),
            location,
            is_durable: store.is_some(),
            closed_at: OnceLock::new(),
        })
    }

    /// Rows are held back until their stream has ended, and are then one write. Too many for that are staged.
    fn take(
        &self,
        data: &Bound<'_, PyAny>,
        effect: Effect,
        positions: Option<Positions>,
    ) -> Result<u64> {
        let py = data.py();
        let writer = self.writer.get()?;
        let schema = writer.table().config().schema().clone();
        let mut input = effect.input(data, &schema)?;

        let mut held = Vec::new();
        let mut held_bytes = 0;
        while let Some(batch) = input.next().transpose()? {
            held_bytes += batch.get_array_memory_size();
            held.push(batch);
            if held_bytes > MAX_WRITE_BYTES {
                return self.stage_and_commit(
                    py,
                    held.into_iter().map(Ok).chain(input),
                    effect,
                    positions,
                );
            }
        }

        let mut batch = effect.apply(py.detach(move || concat(&held, &schema))?);
        for (source, Move { from, to }) in positions.unwrap_or_default() {
            batch = batch.move_position(source, from, to);
        }
        Ok(wait(py, writer.write(batch))?.rows)
    }

    fn stage_and_commit(
        &self,
        py: Python<'_>,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        effect: Effect,
        positions: Option<Positions>,
    ) -> Result<u64> {
        let writer = self.writer.get()?;
        let staging = Staging::start(py, writer.table())?;
        let rows = staging.write_all(py, batches, effect)?;
        let Staged(staged) = staging.finish(py)?;
        wait(py, writer.commit_staged(&[staged], with_positions(CommitOptions::new(), positions)))?;
        Ok(rows)
    }

    fn warn_of_lost_rows(&self, cause: &str, way_out: &str) {
        let Ok(writer) = self.writer.get() else { return };
        let status = writer.status();
        if status.is_open && status.oldest_uncommitted.is_some() && !self.is_durable {
            let location = &self.location;
            warn(&format!(
                "a writer of {location:?} {cause}, and its uncommitted rows are lost; {way_out}"
            ));
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.warn_of_lost_rows("was never closed", "use `with`, or call close()");
    }
}

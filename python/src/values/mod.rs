//! Python's own values as Arrow arrays and back, so that the package needs no other library.

mod to_arrow;
mod to_python;

use pyo3::prelude::*;
use pyo3::types::{PyDateTime, PyDelta, PyTzInfo};

pub use self::to_arrow::{array_of, batch_of};
pub use self::to_python::{dicts_of, time_of};

/// What `date.toordinal()` gives for the first day of 1970.
const EPOCH_ORDINAL: i32 = 719_163;

/// The start of 1970. Python's own arithmetic on it is exact, and knows every time zone.
fn epoch(py: Python<'_>, has_zone: bool) -> PyResult<Bound<'_, PyDateTime>> {
    let utc = PyTzInfo::utc(py)?;
    PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, has_zone.then_some(&*utc))
}

fn microsecond(py: Python<'_>) -> PyResult<Bound<'_, PyDelta>> {
    PyDelta::new(py, 0, 0, 1, false)
}

pub fn decimal_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import("decimal")?.getattr("Decimal")
}

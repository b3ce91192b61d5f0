//! The native module of the Python package, `freshlake._native`. Its doc comments are the docstrings.
//!
//! Each class wraps one handle of the library, and adds no logic of the engine's. The stubs are in
//! `freshlake/_native.pyi`, and a test checks them against this module.

#![allow(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]

// What every call goes through.
mod arguments;
mod error;
mod report;
mod runtime;

// Rows on their way in and out.
mod export;
mod input;
mod values;

// The classes, and the options that are too many for their methods.
mod changes;
mod definition;
mod edit;
mod expr;
mod ingest;
mod rows;
mod scan;
mod schema;
mod staging;
mod table;
mod view;
mod writer;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        changes::Changes,
        expr::{Expr, col},
        ingest::ingest,
        rows::Rows,
        scan::{Batches, Scan},
        schema::Schema,
        staging::{Staged, Staging},
        table::Table,
        view::View,
        writer::Writer,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

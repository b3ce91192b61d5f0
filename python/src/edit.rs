//! What the deletes and updates of a table and of a writer share.

use std::collections::BTreeMap;

use freshlake::arrow::datatypes::Schema;
use freshlake::{EditReport, Expr};
use pyo3::prelude::*;

use crate::error::{Result, invalid};
use crate::expr::constant;
use crate::input::find_column;
use crate::report::{Report, report};

pub type Values<'py> = BTreeMap<String, Bound<'py, PyAny>>;
pub type Expressions = BTreeMap<String, String>;

/// Values and SQL come apart, since a string could be either.
pub fn assignments(
    schema: &Schema,
    values: Option<Values<'_>>,
    expressions: Option<Expressions>,
) -> Result<Vec<(String, Expr)>> {
    let mut assignments = Vec::new();
    for (name, value) in values.unwrap_or_default() {
        let value = constant(&value, find_column(schema, &name)?)?;
        assignments.push((name, value));
    }
    for (name, sql) in expressions.unwrap_or_default() {
        assignments.push((name, Expr::parse(&sql)?));
    }
    if assignments.is_empty() {
        return Err(invalid("an update needs `values` or `expressions`"));
    }
    Ok(assignments)
}

pub fn edit_report(py: Python<'_>, edit: EditReport) -> Result<Report> {
    Ok(report!(py, EditReport { rows: edit.rows, version: edit.version.get() }))
}

//! `INSERT`, `UPDATE` and `DELETE`.
//!
//! Their expressions mean just what they do in a query, since DataFusion evaluates them. But a value that is
//! stored is never changed without a `CAST` that asks for it: integers do not wrap around, and a value that
//! does not fit its column is refused.

mod assign;
mod edit;
mod expression;
mod insert;
mod rows;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::TableReference;

pub use self::edit::edit;
pub use self::insert::insert;
pub use self::rows::stage;
use crate::catalog::Entry;
use crate::{Catalog, Error, Result};

async fn target(catalog: &Catalog, reference: &TableReference) -> Result<Entry> {
    match catalog.resolve(reference) {
        Some(name) => catalog.entry(&name).await,
        None => Err(catalog.no_table(reference).await),
    }
}

/// The column of this name, in any case. No table has two that differ only in that.
fn find_column(schema: &Schema, name: &str) -> Result<FieldRef> {
    let found = schema.fields().iter().find(|field| field.name().eq_ignore_ascii_case(name));
    found.cloned().ok_or_else(|| {
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        Error::invalid(format!("there is no column `{name}`; the table has {}", names.join(", ")))
    })
}

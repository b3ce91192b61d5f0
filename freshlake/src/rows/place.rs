//! Which column a conversion is in, and which one it failed in.
//!
//! Serde's traits let no error of ours through, so the column's path travels beside the error.

use std::cell::RefCell;

use arrow::datatypes::{DataType, Field};
use freshlake_core::internal::error::{invalid_argument, schema_mismatch};

use crate::Error;
use crate::types::children;

/// The names of the fields that an error has passed through, innermost first.
#[derive(Default)]
pub struct Failure {
    names: RefCell<Vec<String>>,
}

impl Failure {
    /// Our error for one that `serde_arrow` returned. `outcome` is like "cannot be read".
    pub fn to_error(&self, outcome: &str, error: &serde_arrow::Error) -> Error {
        let message = error.message();
        let message = message.trim_start_matches("serialization failed: ");
        let message = message.trim_start_matches("deserialization failed: ");

        let names = self.names.borrow();
        let mut path: Vec<&str> = names.iter().rev().map(String::as_str).collect();
        // The row itself is a struct with no name.
        path.retain(|name| !name.is_empty());
        // Serde reports an absent field from the struct around it, and names it only in the text.
        let absent = message.strip_prefix("missing field `");
        path.extend(absent.and_then(|rest| rest.strip_suffix('`')));

        if path.is_empty() {
            return invalid_argument(format!("the columns {outcome}: {message}"));
        }
        schema_mismatch(path.join("."), format!("{outcome}: {message}"))
    }
}

/// A row, a column, or a field at any depth inside a column.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub field: &'a Field,
    failure: &'a Failure,
}

impl<'a> Place<'a> {
    pub fn new(field: &'a Field, failure: &'a Failure) -> Self {
        Self { field, failure }
    }

    pub fn data_type(self) -> &'a DataType {
        self.field.data_type()
    }

    /// A struct's field by position, a list's element (0), or a map's key (0) or value (1).
    pub fn child(self, position: usize) -> Option<Self> {
        let field = children(self.data_type()).get(position)?;
        Some(Self::new(field, self.failure))
    }

    /// Notes that an error is passing through this field.
    pub fn record_failure(self) {
        self.record_failure_of(self.field.name());
    }

    /// Notes that an error arose in the field of this name.
    pub fn record_failure_of(self, name: &str) {
        self.failure.names.borrow_mut().push(name.to_owned());
    }
}

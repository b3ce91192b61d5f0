//! Delta's types as Arrow holds them, for code that makes a table's columns from other data.
//!
//! A table holds each Delta type as exactly one Arrow type, its *canonical* one. Writers convert to
//! it by themselves, so most programs need nothing here.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, SchemaRef};

use crate::base::Result;
use crate::schema::conform::{self, Provenance};
pub use crate::schema::variant::json::variant_to_json;
pub use crate::schema::{is_variant, type_name};
// Freshlake's own decoders build columns with these. They are not stable.
#[doc(hidden)]
pub use crate::schema::{
    canonical_scalar, children, list_of, map_of, struct_within, timestamp,
    variant::json::variant_from_json,
    widening::{common_type, is_wider},
};

/// Converts an array to a column's type, as a write would.
///
/// # Errors
/// [`SchemaMismatch`](crate::Error::SchemaMismatch) if a value would change, or a struct's field
/// would be dropped.
pub fn conform(array: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    conform::conform(array, column, Provenance::Caller)
}

/// Converts a batch to exactly these columns, as a write would. They are matched by name, and one
/// that the batch lacks is null.
///
/// # Errors
/// As [`conform()`], and if the batch has a column that the schema lacks.
pub fn conform_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    conform::conform_batch(batch, schema, Provenance::Caller)
}

/// Converts an array as [`conform()`] does, and also from any type of number to any other.
///
/// It is for languages such as SQL and Python, where 5 does not say how many bits it has. So 5 and 5.0
/// fit a `short`, while 5.5 and 70000 do not. A `float` or a `double` takes the nearest value to a
/// fraction. An array of only nulls fits any column.
///
/// # Errors
/// As [`conform()`].
pub fn conform_by_value(array: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    conform::conform(array, column, Provenance::LooselyTyped)
}

//! Converting a statement's values to the type of the column that stores them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field};
use freshlake::Expr;
use freshlake::types::{conform_by_value, is_variant};

use crate::cast::checked_cast;
use crate::{Error, Result};

/// The same values in the column's type. It fails if one would change.
pub fn assign(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    let from = values.data_type();
    let to = column.data_type();
    if from.is_string() && !to.is_string() && !to.is_nested() {
        return parse_each(values, column);
    }

    conform_by_value(values, column).or_else(|mismatch| {
        let may_cast = !is_variant(column) && is_assignable(from, to);
        let cast = if may_cast { reversible_cast(values, to) } else { None };
        cast.ok_or(mismatch.into())
    })
}

/// Reads each text as a constant of an update is read, which refuses digits that the column cannot hold.
fn parse_each(texts: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    let mut values = vec![new_empty_array(column.data_type())];
    for row in 0..texts.len() {
        let text = texts.slice(row, 1);
        let constant = if text.is_null(0) { Expr::null() } else { Expr::scalar(&text) };
        let one_row = RecordBatch::try_from_iter([("text", text)])?;

        let parsed =
            constant.bind(one_row.schema_ref(), column).and_then(|bound| bound.evaluate(&one_row));
        values.push(
            parsed
                .map_err(|error| Error::invalid(format!("column `{}`: {error}", column.name())))?,
        );
    }
    let values: Vec<&dyn Array> = values.iter().map(Arc::as_ref).collect();
    Ok(concat(&values)?)
}

/// The casts that SQL makes unasked. Arrow has others, which would take a number for a count of days, or match
/// a struct's fields by position.
fn is_assignable(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Date64, List, Struct, Timestamp};

    match (from, to) {
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) => true,
        (List(from), List(to)) => is_assignable(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| {
                    from.name() == to.name() && is_assignable(from.data_type(), to.data_type())
                })
        }
        _ if from.is_nested() || to.is_nested() => from == to,
        _ => {
            from == to
                || from.is_null()
                || from.is_string()
                || to.is_string()
                || (from.is_integer() && to.is_integer())
        }
    }
}

fn reversible_cast(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let cast = checked_cast(values, to).ok()?;
    let round_trip = checked_cast(&cast, values.data_type()).ok()?;
    (&round_trip == values).then_some(cast)
}

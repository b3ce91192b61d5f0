//! Bringing arrays to a table's types. Fields are matched by name.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use arrow::compute::kernels::cmp;

use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, SchemaRef, TimeUnit};
use arrow::error::ArrowError;

use super::{canonical_scalar, children, data_type_name, is_variant, position_of};
use crate::base::kernels::{batch_of, exact_cast};
use crate::base::{Error, Result};

/// Where arrays come from, which decides what may differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A caller: no field may be dropped, and no value may change.
    Caller,
    /// A file or a store: unwanted fields are dropped, and physical types are cast.
    Stored,
}

/// A batch with exactly these columns. Those that `batch` lacks are null.
pub fn conform_batch(
    batch: &RecordBatch,
    schema: &SchemaRef,
    source: Source,
) -> Result<RecordBatch> {
    let columns = conform_fields(
        batch.schema_ref().fields(),
        batch.columns(),
        batch.num_rows(),
        schema.fields(),
        source,
    )?;
    batch_of(schema.clone(), columns, batch.num_rows())
}

fn conform_fields(
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
    wanted: &Fields,
    source: Source,
) -> Result<Vec<ArrayRef>> {
    let mut is_used = vec![false; fields.len()];
    let conformed = wanted.iter().enumerate().map(|(position, field)| {
        let in_place = fields
            .get(position)
            .is_some_and(|found| found.name() == field.name())
            .then_some(position);
        let by_name = || match source {
            Source::Caller => fields.find(field.name()).map(|(position, _)| position),
            Source::Stored => position_of(fields, field.name()),
        };
        match in_place.or_else(by_name) {
            Some(index) => {
                is_used[index] = true;
                conform(&columns[index], field, source)
            }
            None => Ok(new_null_array(field.data_type(), rows)),
        }
    });
    let conformed = conformed.collect::<Result<_>>()?;
    match is_used.iter().position(|used| !used) {
        Some(extra) if source == Source::Caller => {
            let is_repeated = wanted.find(fields[extra].name()).is_some();
            Err(mismatch(
                &fields[extra],
                if is_repeated {
                    "is given twice"
                } else {
                    "is not in the table; add it to the table, or leave it out"
                },
            ))
        }
        _ => Ok(conformed),
    }
}

pub fn conform(array: &ArrayRef, field: &Field, source: Source) -> Result<ArrayRef> {
    let invalid = |error: ArrowError| mismatch(field, format!("does not fit its type: {error}"));
    Ok(match (array.data_type(), field.data_type()) {
        (from, to) if from == to && (source == Source::Stored || !needs_checking(field)) => {
            array.clone()
        }
        _ if is_variant(field) && !array.data_type().is_null() => {
            crate::schema::variant::canonical(array, source == Source::Caller).map_err(invalid)?
        }
        (DataType::Dictionary(_, values), _) => {
            conform(&exact_cast(array, values).map_err(invalid)?, field, source)?
        }
        (DataType::Null, to) => new_null_array(to, array.len()),
        (DataType::Struct(fields), DataType::Struct(wanted)) => {
            let columns =
                conform_fields(fields, array.as_struct().columns(), array.len(), wanted, source)?;
            Arc::new(
                StructArray::try_new_with_length(
                    wanted.clone(),
                    columns,
                    array.nulls().cloned(),
                    array.len(),
                )
                .map_err(invalid)?,
            )
        }
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), DataType::List(_)) => {
            conform(
                &exact_cast(array, &DataType::List(element.clone())).map_err(invalid)?,
                field,
                source,
            )?
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            let values =
                conform(list.values(), element, source).map_err(|error| within(field, error))?;
            Arc::new(
                ListArray::try_new(
                    element.clone(),
                    list.offsets().clone(),
                    values,
                    list.nulls().cloned(),
                )
                .map_err(invalid)?,
            )
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let (map, parts) = (array.as_map(), children(entry.data_type()));
            let columns = map
                .entries()
                .columns()
                .iter()
                .zip(parts)
                .map(|(column, part)| conform(column, part, source));
            let columns = columns.collect::<Result<_>>().map_err(|error| within(field, error))?;
            let entries = StructArray::try_new(parts.into(), columns, None).map_err(invalid)?;
            Arc::new(
                MapArray::try_new(
                    entry.clone(),
                    map.offsets().clone(),
                    entries,
                    map.nulls().cloned(),
                    false,
                )
                .map_err(invalid)?,
            )
        }
        (from, to)
            if source == Source::Caller
                && !canonical_scalar(from).is_some_and(|from| widens(&from, to)) =>
        {
            return Err(mismatch(
                field,
                format!(
                    "is {} in the table, but {} in the batch; cast it first",
                    data_type_name(to),
                    data_type_name(from)
                ),
            ));
        }
        (_, to) => {
            let cast = exact_cast(array, to).map_err(invalid)?;
            if source == Source::Caller {
                check_values(array, &cast).map_err(invalid)?;
            }
            cast
        }
    })
}

/// Whether a value of the right Arrow type can still be wrong.
fn needs_checking(field: &Field) -> bool {
    super::any_field(field, &|field| {
        is_variant(field) || matches!(field.data_type(), DataType::Decimal128(..))
    })
}

/// Whether every value of one canonical type is a value of the other.
fn widens(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Float32, DataType::Float64) => true,
        (&DataType::Decimal128(p, s), &DataType::Decimal128(to_p, to_s)) => {
            s <= to_s && p as i8 - s <= to_p as i8 - to_s
        }
        _ if from.is_integer() && to.is_integer() => from.primitive_width() <= to.primitive_width(),
        _ => from == to,
    }
}

fn check_values(given: &ArrayRef, cast: &ArrayRef) -> Result<(), ArrowError> {
    if let DataType::Decimal128(precision, _) = cast.data_type() {
        return cast.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision);
    }
    let may_round = matches!(
        given.data_type(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Date64
    );
    if may_round && cmp::neq(given, &exact_cast(cast, given.data_type())?)?.true_count() > 0 {
        return Err(ArrowError::CastError(
            "Delta keeps microseconds and whole days, so round the values first".into(),
        ));
    }
    Ok(())
}

/// Names the list or map, where an error names its element.
fn within(field: &Field, error: Error) -> Error {
    match error {
        Error::SchemaMismatch { column, reason } => {
            Error::SchemaMismatch { column: format!("{}.{column}", field.name()), reason }
        }
        other => other,
    }
}

fn mismatch(field: &Field, reason: impl Into<String>) -> Error {
    Error::SchemaMismatch { column: field.name().clone(), reason: reason.into() }
}

//! Converting arrays and batches to a table's types.
//!
//! Columns, and the fields of structs, are matched by name, and one that is absent is filled with
//! nulls. What else may differ depends on the [`Provenance`] of the data.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Fields, SchemaRef, TimeUnit};
use arrow::error::ArrowError;

use super::widening::is_wider;
use super::{
    any_field, canonical_scalar, children, data_type_name, exact, is_variant, position_of, variant,
};
use crate::base::kernels::{batch_of, checked_cast};
use crate::base::{Error, Result};

/// Where arrays come from, which decides what may differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// A caller: names must match exactly, no field may be dropped, and no value may change.
    Caller,
    /// A caller who does not choose the types of numbers. It is as `Caller`, but a number may have any
    /// numeric type, as long as the column holds its value.
    LooselyTyped,
    /// A file or a store: names may differ in case, unwanted fields are dropped, and physical types
    /// are cast.
    Stored,
}

/// A batch with exactly the columns of `schema`. Those that `batch` lacks are null.
pub fn conform_batch(
    batch: &RecordBatch,
    schema: &SchemaRef,
    source: Provenance,
) -> Result<RecordBatch> {
    let given = batch.schema_ref().fields();
    let rows = batch.num_rows();
    let columns = conform_fields(given, batch.columns(), rows, schema.fields(), source)?;
    batch_of(schema.clone(), columns, rows)
}

/// One array for each of the `wanted` fields, from `columns`, which `given` describes.
fn conform_fields(
    given: &Fields,
    columns: &[ArrayRef],
    rows: usize,
    wanted: &Fields,
    source: Provenance,
) -> Result<Vec<ArrayRef>> {
    let mut is_used = vec![false; given.len()];
    let mut conformed = Vec::with_capacity(wanted.len());
    for (position, field) in wanted.iter().enumerate() {
        let column = match find_given(given, field.name(), position, source) {
            Some(index) => {
                is_used[index] = true;
                conform(&columns[index], field, source)?
            }
            None => new_null_array(field.data_type(), rows),
        };
        conformed.push(column);
    }

    if source != Provenance::Stored
        && let Some(unused) = is_used.iter().position(|used| !used)
    {
        let extra = &given[unused];
        let reason = if wanted.find(extra.name()).is_some() {
            "is given twice"
        } else {
            "is not in the table; add it to the table, or leave it out"
        };
        return Err(mismatch(extra, reason));
    }
    Ok(conformed)
}

/// The position in `given` of the field that the table has at `position`, under `name`.
fn find_given(given: &Fields, name: &str, position: usize, source: Provenance) -> Option<usize> {
    // Fields nearly always come in the table's order, which saves a search for each.
    if given.get(position).is_some_and(|field| field.name() == name) {
        return Some(position);
    }
    match source {
        Provenance::Caller | Provenance::LooselyTyped => given.find(name).map(|(index, _)| index),
        Provenance::Stored => position_of(given, name),
    }
}

/// The same values in the type of `field`, or [`Error::SchemaMismatch`].
pub fn conform(array: &ArrayRef, field: &Field, source: Provenance) -> Result<ArrayRef> {
    let from = array.data_type();
    let to = field.data_type();
    if from == to && (source == Provenance::Stored || !needs_checking(field)) {
        return Ok(array.clone());
    }
    // Libraries give any type to values that are all missing, as pandas does with a column of NaN.
    if from.is_null() || (source == Provenance::LooselyTyped && array.null_count() == array.len()) {
        return Ok(new_null_array(to, array.len()));
    }

    let invalid = |error: ArrowError| does_not_fit(field, error);
    if is_variant(field) {
        return variant::canonical(array, source).map_err(invalid);
    }
    match (from, to) {
        (DataType::Dictionary(_, value_type), _) => {
            let decoded = checked_cast(array, value_type).map_err(invalid)?;
            conform(&decoded, field, source)
        }
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), DataType::List(_)) => {
            let list = checked_cast(array, &DataType::List(element.clone())).map_err(invalid)?;
            conform(&list, field, source)
        }
        (DataType::Struct(_), DataType::Struct(wanted)) => {
            conform_struct(array.as_struct(), field, wanted, source)
        }
        (DataType::List(_), DataType::List(element)) => {
            conform_list(array.as_list::<i32>(), field, element, source)
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            conform_map(array.as_map(), field, entry, source)
        }
        _ => conform_scalar(array, field, source),
    }
}

fn conform_struct(
    array: &StructArray,
    field: &Field,
    wanted: &Fields,
    source: Provenance,
) -> Result<ArrayRef> {
    let rows = array.len();
    let columns = conform_fields(array.fields(), array.columns(), rows, wanted, source)
        .map_err(|error| with_parent(field, error))?;

    let nulls = array.nulls().cloned();
    let conformed = StructArray::try_new_with_length(wanted.clone(), columns, nulls, rows)
        .map_err(|error| does_not_fit(field, error))?;
    Ok(Arc::new(conformed))
}

fn conform_list(
    list: &ListArray,
    field: &Field,
    element: &FieldRef,
    source: Provenance,
) -> Result<ArrayRef> {
    let values =
        conform(list.values(), element, source).map_err(|error| with_parent(field, error))?;

    let offsets = list.offsets().clone();
    let conformed = ListArray::try_new(element.clone(), offsets, values, list.nulls().cloned())
        .map_err(|error| does_not_fit(field, error))?;
    Ok(Arc::new(conformed))
}

fn conform_map(
    map: &MapArray,
    field: &Field,
    entry: &FieldRef,
    source: Provenance,
) -> Result<ArrayRef> {
    // Writers name the key and the value in several ways, so these are matched by position.
    let key_and_value = children(entry.data_type());
    let mut columns = Vec::with_capacity(key_and_value.len());
    for (column, wanted) in map.entries().columns().iter().zip(key_and_value) {
        let column = conform(column, wanted, source).map_err(|error| with_parent(field, error))?;
        columns.push(column);
    }

    let invalid = |error: ArrowError| does_not_fit(field, error);
    let entries = StructArray::try_new(key_and_value.into(), columns, None).map_err(invalid)?;
    let offsets = map.offsets().clone();
    let nulls = map.nulls().cloned();
    let conformed =
        MapArray::try_new(entry.clone(), offsets, entries, nulls, false).map_err(invalid)?;
    Ok(Arc::new(conformed))
}

fn conform_scalar(array: &ArrayRef, field: &Field, source: Provenance) -> Result<ArrayRef> {
    let from = array.data_type();
    let to = field.data_type();
    let invalid = |error: ArrowError| does_not_fit(field, error);
    if source == Provenance::Stored {
        return checked_cast(array, to).map_err(invalid);
    }

    let is_widening = canonical_scalar(from).is_some_and(|canonical| widens(&canonical, to));
    if !is_widening && source == Provenance::LooselyTyped && from.is_numeric() && to.is_numeric() {
        let cast = exact::cast(array, to).map_err(invalid)?;
        check_values(array, &cast).map_err(invalid)?;
        return Ok(cast);
    }
    if let (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))) = (from, to)
        && source == Provenance::LooselyTyped
    {
        return Err(mismatch(field, "is a timestamp, but these times have no zone; give them one"));
    }
    if !is_widening {
        let reason = format!(
            "is {} in the table, but {} in the batch; cast it first",
            data_type_name(to),
            data_type_name(from)
        );
        return Err(mismatch(field, reason));
    }

    let cast = checked_cast(array, to).map_err(invalid)?;
    check_values(array, &cast).map_err(invalid)?;
    Ok(cast)
}

/// Whether a value of the right Arrow type can still be wrong. Arrow checks neither the bytes of a
/// variant nor the digits of a decimal.
fn needs_checking(field: &Field) -> bool {
    any_field(field, &|field| {
        is_variant(field) || matches!(field.data_type(), DataType::Decimal128(..))
    })
}

/// Whether every value of one canonical type is a value of the other, and of the same kind of number.
fn widens(from: &DataType, to: &DataType) -> bool {
    from == to || (is_wider(to, from) && from.is_integer() == to.is_integer())
}

/// Refuses a decimal with more digits than its type allows, and a time that the cast has rounded.
fn check_values(given: &ArrayRef, cast: &ArrayRef) -> Result<(), ArrowError> {
    if let DataType::Decimal128(precision, _) = cast.data_type() {
        return cast.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision);
    }

    let may_round = matches!(
        given.data_type(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Date64
    );
    if may_round {
        let round_trip = checked_cast(cast, given.data_type())?;
        if cmp::neq(given, &round_trip)?.true_count() > 0 {
            let reason = "Delta keeps microseconds and whole days, so round the values first";
            return Err(ArrowError::CastError(reason.into()));
        }
    }
    Ok(())
}

/// Puts the name of a nested column before that of its child in an error, as in `tags.element`.
fn with_parent(parent: &Field, error: Error) -> Error {
    match error {
        Error::SchemaMismatch { column, reason } => {
            Error::SchemaMismatch { column: format!("{}.{column}", parent.name()), reason }
        }
        other => other,
    }
}

fn does_not_fit(field: &Field, error: ArrowError) -> Error {
    mismatch(field, format!("does not fit its type: {error}"))
}

fn mismatch(field: &Field, reason: impl Into<String>) -> Error {
    Error::SchemaMismatch { column: field.name().clone(), reason: reason.into() }
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        Date64Array, Decimal128Array, DictionaryArray, Float32Array, Float64Array, Int32Array,
        Int64Array, LargeStringArray, NullArray, StringArray, TimestampNanosecondArray,
        UInt32Array,
    };
    use arrow::datatypes::{Int32Type, Int64Type};

    use super::*;
    use crate::schema::ddl::{parse_schema, parse_type};

    fn shared(array: impl Array + 'static) -> ArrayRef {
        Arc::new(array)
    }

    fn decimal(unscaled: i128, precision: u8, scale: i8) -> ArrayRef {
        let array = Decimal128Array::from(vec![unscaled]);
        shared(array.with_precision_and_scale(precision, scale).unwrap())
    }

    fn column(type_name: &str) -> Field {
        parse_type(type_name).unwrap().with_name("c")
    }

    /// Conforms one row, whose columns have these names and hold 1, 2 and so on, to `a` and `b`.
    fn conform_row(names: &[&str], source: Provenance) -> Result<Vec<Option<i64>>> {
        let values = (1i64..).map(|value| shared(Int64Array::from(vec![value])));
        let batch = RecordBatch::try_from_iter(names.iter().zip(values))?;
        let schema = Arc::new(parse_schema("a long, b long")?);

        let conformed = conform_batch(&batch, &schema, source)?;
        let columns = conformed.columns().iter();
        Ok(columns.flat_map(|column| column.as_primitive::<Int64Type>().iter()).collect())
    }

    #[test]
    fn a_callers_values_are_converted_if_none_can_change() {
        let dictionary: DictionaryArray<Int32Type> = ["x"].into_iter().collect();
        let cases = [
            (shared(Int32Array::from(vec![7])), "long", shared(Int64Array::from(vec![7]))),
            (shared(UInt32Array::from(vec![7])), "long", shared(Int64Array::from(vec![7]))),
            (shared(NullArray::new(1)), "long", shared(Int64Array::new_null(1))),
            (
                shared(Float32Array::from(vec![0.5])),
                "double",
                shared(Float64Array::from(vec![0.5])),
            ),
            (decimal(15, 2, 1), "decimal(9,2)", decimal(150, 9, 2)),
            (shared(dictionary), "string", shared(StringArray::from(vec!["x"]))),
            (
                shared(LargeStringArray::from(vec!["x"])),
                "string",
                shared(StringArray::from(vec!["x"])),
            ),
        ];
        for (given, type_name, expected) in cases {
            let found = conform(&given, &column(type_name), Provenance::Caller).unwrap();
            assert_eq!(found.to_data(), expected.to_data(), "{given:?} as {type_name}");
        }
    }

    #[test]
    fn a_callers_values_are_refused_if_some_could_change() {
        let longs = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1)])]);
        let cases = [
            (shared(Int64Array::from(vec![7])), "integer", "is integer in the table, but long"),
            (shared(Int32Array::from(vec![7])), "double", "is double in the table, but integer"),
            (shared(StringArray::from(vec!["7"])), "long", "is long in the table, but string"),
            (decimal(1, 9, 2), "decimal(9,3)", "but decimal(9,2) in the batch"),
            (decimal(1000, 3, 0), "decimal(3,0)", "does not fit its type"),
            (shared(TimestampNanosecondArray::from(vec![1])), "timestamp_ntz", "round the values"),
            (shared(Date64Array::from(vec![1])), "date", "round the values"),
            (shared(StringArray::from(vec!["{"])), "variant", "a variant must be JSON"),
            (shared(longs), "array<integer>", "column `c.element` is integer in the table"),
        ];
        for (given, type_name, expected) in cases {
            let error = conform(&given, &column(type_name), Provenance::Caller).unwrap_err();
            assert!(error.to_string().contains(expected), "{given:?} as {type_name}: {error}");
        }
    }

    #[test]
    fn columns_are_matched_by_name() {
        let cases = [
            (vec!["b", "a"], Provenance::Caller, Ok([Some(2i64), Some(1)])),
            (vec!["b"], Provenance::Caller, Ok([None, Some(1)])),
            (vec!["a", "x"], Provenance::Caller, Err("column `x` is not in the table")),
            (vec!["a", "x"], Provenance::Stored, Ok([Some(1), None])),
            (vec!["A"], Provenance::Caller, Err("column `A` is not in the table")),
            (vec!["A"], Provenance::Stored, Ok([Some(1), None])),
            (vec!["a", "a"], Provenance::Caller, Err("column `a` is given twice")),
        ];
        for (names, source, expected) in cases {
            let found = conform_row(&names, source);
            match expected {
                Ok(row) => assert_eq!(found.unwrap(), row, "{names:?}"),
                Err(start) => {
                    let message = found.unwrap_err().to_string();
                    assert!(message.starts_with(start), "{names:?}: {message}");
                }
            }
        }
    }
}

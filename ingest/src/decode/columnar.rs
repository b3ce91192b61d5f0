//! The columns of Parquet and Arrow input, in the types that a table has.
//!
//! Arrow has more types than Delta. [`storable_field`] chooses one for a new column, and
//! [`cast_column`] converts values to it, or to any other column that holds them all:
//!
//! | Arrow | Delta |
//! |---|---|
//! | An unsigned integer | The next wider signed one; `decimal(20,0)` for 64 bits |
//! | A decimal of more than 38 digits | Its digits as a string |
//! | A time of day | A string such as `08:30:00` or `08:30:00.000001` |
//! | A duration | A decimal number of seconds, so that files in different units agree |
//! | An interval | A string in ISO 8601, such as `P14M3DT0.500S` |
//! | A timestamp of any unit | A timestamp, which refuses or rounds digits below a microsecond |
//! | A dictionary, run-end encoding, a view, a large or fixed-size layout | The plain type |

use std::sync::Arc;

use freshlake::arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, ListArray, MapArray, StringArray, StructArray,
    TimestampMicrosecondArray, TimestampNanosecondArray, new_null_array,
};
use freshlake::arrow::buffer::OffsetBuffer;
use freshlake::arrow::compute::kernels::cmp::distinct;
use freshlake::arrow::compute::{CastOptions, cast, cast_with_options};
use freshlake::arrow::datatypes::{
    DataType, Field, FieldRef, Fields, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use freshlake::arrow::error::ArrowError;
use freshlake::arrow::util::display::array_value_to_string;
use freshlake::types::{
    canonical_scalar, children, conform, is_variant, list_of, map_of, type_name,
};

use super::names::find_column;
use crate::message::{Message, Remedy, quoted};

const MAX_DECIMAL_DIGITS: i16 = 38;
/// The digits of the largest count in a duration.
const DURATION_DIGITS: u8 = 19;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
const NANOS_PER_DAY: u64 = 86_400 * NANOS_PER_SECOND;

/// The column that a new table gets for an input's field.
///
/// A type that no column holds, such as a union, is left as it is, for the table to refuse. So is
/// the null type, since a later input may have a type for the column.
pub fn storable_field(field: &Field) -> Field {
    if is_variant(field) {
        return field.clone();
    }
    field.clone().with_data_type(storable_type(field.data_type()))
}

fn storable_child(field: &FieldRef) -> Field {
    if field.data_type().is_null() {
        return Field::new(field.name(), DataType::Utf8, true);
    }
    storable_field(field)
}

fn storable_type(given: &DataType) -> DataType {
    use DataType::*;

    match given {
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale)) => storable_decimal(precision, scale),
        Time32(_) | Time64(_) | Interval(_) => Utf8,
        Duration(unit) => Decimal128(DURATION_DIGITS, places(*unit) as i8),
        Dictionary(_, values) => storable_type(values),
        RunEndEncoded(_, values) => storable_type(values.data_type()),
        Struct(fields) => Struct(fields.iter().map(storable_child).collect()),
        Map(..) if let [key, value] = children(given) => {
            map_of(storable_child(key), storable_child(value))
        }
        _ if let Some(element) = element_of(given) => list_of(storable_child(element)),
        _ => canonical_scalar(given).unwrap_or_else(|| given.clone()),
    }
}

/// Delta's decimals have no negative scale, and no scale above their precision.
fn storable_decimal(precision: u8, scale: i8) -> DataType {
    let after_point = scale.max(0);
    let before_point = (i16::from(precision) - i16::from(scale)).max(0);
    match before_point + i16::from(after_point) {
        digits @ 1..=MAX_DECIMAL_DIGITS => DataType::Decimal128(digits as u8, after_point),
        _ => DataType::Utf8,
    }
}

/// The element of a list in any of Arrow's layouts.
fn element_of(list: &DataType) -> Option<&FieldRef> {
    match list {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _)
        | DataType::ListView(element)
        | DataType::LargeListView(element) => Some(element),
        _ => None,
    }
}

/// How many decimal places of a second a unit has.
fn places(unit: TimeUnit) -> u32 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// An input's column in the type of the table's. It fails, naming the column, if a value would
/// change. `rounds_times` lets timestamps be rounded to the nearest microsecond.
pub fn cast_column(
    column: &ArrayRef,
    field: &Field,
    rounds_times: bool,
) -> Result<ArrayRef, Message> {
    let from = column.data_type();
    let to = field.data_type();
    if from == to || is_variant(field) {
        return Ok(conform(column, field)?);
    }

    let recast = |plain: &DataType| -> Result<ArrayRef, Message> {
        cast_column(&cast_or_fail(column, plain)?, field, rounds_times)
    };
    match (from, to) {
        (DataType::Dictionary(_, values), _) => recast(values.as_ref()),
        (DataType::RunEndEncoded(_, values), _) => recast(values.data_type()),
        (DataType::Struct(_), DataType::Struct(wanted)) => {
            cast_struct(column.as_struct(), field, wanted, rounds_times)
        }
        (DataType::List(_), DataType::List(element)) => {
            cast_list(column.as_list::<i32>(), field, element, rounds_times)
        }
        (_, DataType::List(_)) if let Some(element) = element_of(from) => {
            recast(&DataType::List(element.clone()))
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            cast_map(column.as_map(), field, entry, rounds_times)
        }
        _ => cast_scalar(column, field, rounds_times),
    }
}

/// Casts the values of a field inside `parent`. Messages name it by its path, as in `address.city`.
fn cast_child(
    values: &ArrayRef,
    parent: &Field,
    child: &Field,
    rounds_times: bool,
) -> Result<ArrayRef, Message> {
    let path = format!("{}.{}", parent.name(), child.name());
    cast_column(values, &child.clone().with_name(path), rounds_times)
}

fn cast_struct(
    given: &StructArray,
    field: &Field,
    wanted: &Fields,
    rounds_times: bool,
) -> Result<ArrayRef, Message> {
    let mut found: Vec<Option<ArrayRef>> = vec![None; wanted.len()];
    for (child, values) in given.fields().iter().zip(given.columns()) {
        let name = quoted(child.name());
        let Some(index) = find_column(wanted, child.name()) else {
            let text = format!("column `{}` has no field {name}", field.name());
            return Err(Message::with_remedy(text, Remedy::AddField));
        };
        if found[index].is_some() {
            return Err(Message::new(format!(
                "column `{}` is given the field {name} twice, under names that differ in case or spacing",
                field.name()
            )));
        }
        found[index] = Some(cast_child(values, field, &wanted[index], rounds_times)?);
    }

    let mut columns = Vec::with_capacity(wanted.len());
    for (child, values) in wanted.iter().zip(found) {
        columns.push(values.unwrap_or_else(|| new_null_array(child.data_type(), given.len())));
    }
    let nulls = given.nulls().cloned();
    let structs = StructArray::try_new_with_length(wanted.clone(), columns, nulls, given.len());
    Ok(Arc::new(structs.map_err(|error| does_not_fit(field, error))?))
}

fn cast_list(
    given: &ListArray,
    field: &Field,
    element: &FieldRef,
    rounds_times: bool,
) -> Result<ArrayRef, Message> {
    let values = used_values(given.values(), given.offsets());
    let values = cast_child(&values, field, element, rounds_times)?;
    let offsets = OffsetBuffer::from_lengths(given.offsets().lengths());
    let lists = ListArray::try_new(element.clone(), offsets, values, given.nulls().cloned());
    Ok(Arc::new(lists.map_err(|error| does_not_fit(field, error))?))
}

fn cast_map(
    given: &MapArray,
    field: &Field,
    entry: &FieldRef,
    rounds_times: bool,
) -> Result<ArrayRef, Message> {
    // Writers name the key and the value in several ways, so these are matched by position.
    let key_and_value = children(entry.data_type());
    let mut columns = Vec::new();
    for (values, child) in given.entries().columns().iter().zip(key_and_value) {
        let values = used_values(values, given.offsets());
        columns.push(cast_child(&values, field, child, rounds_times)?);
    }

    let offsets = OffsetBuffer::from_lengths(given.offsets().lengths());
    let maps = StructArray::try_new(key_and_value.into(), columns, None).and_then(|entries| {
        MapArray::try_new(entry.clone(), offsets, entries, given.nulls().cloned(), false)
    });
    Ok(Arc::new(maps.map_err(|error| does_not_fit(field, error))?))
}

/// A slice of a list or a map still holds the values of other rows, which must not get it refused.
fn used_values(values: &ArrayRef, offsets: &OffsetBuffer<i32>) -> ArrayRef {
    let start = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    values.slice(start, end - start)
}

fn cast_scalar(column: &ArrayRef, field: &Field, rounds_times: bool) -> Result<ArrayRef, Message> {
    use DataType::*;

    let from = column.data_type();
    let column: ArrayRef = match (from, field.data_type()) {
        (Time32(unit) | Time64(unit), Utf8) => times_of_day(column, *unit, field)?,
        (Interval(_), Utf8) => intervals(column)?,
        (Duration(unit), Decimal128(..)) => seconds(column, *unit)?,
        (Time32(_) | Time64(_) | Interval(_) | Duration(_), _) => {
            return Err(Message::new(format!(
                "column `{}` is {} in the table, but {from} in the input; a {} column takes that",
                field.name(),
                type_name(field),
                type_name(&Field::new("", storable_type(from), true))
            )));
        }
        (Timestamp(TimeUnit::Nanosecond, _), Timestamp(..)) => {
            in_micros(column.as_primitive(), field, rounds_times)?
        }
        _ => column.clone(),
    };
    cast_losslessly(&column, field).map_err(|error| refusal(&column, field, error))
}

/// Casts a file's column to the table's type, also to a narrower one if every value survives.
pub fn cast_losslessly(column: &ArrayRef, field: &Field) -> freshlake::Result<ArrayRef> {
    let mismatch = match conform(column, field) {
        Ok(conformed) => return Ok(conformed),
        Err(mismatch) => mismatch,
    };
    let from = column.data_type();
    let to = field.data_type();
    if (from.is_integer() || from.is_decimal()) && *to == DataType::Utf8 {
        return Ok(cast_or_fail(column, to)?);
    }

    let are_related =
        (from.is_numeric() && to.is_numeric()) || (from.is_temporal() && to.is_temporal());
    if are_related
        && let Ok(narrowed) = cast_or_fail(column, to)
        && cast_or_fail(&narrowed, from).is_ok_and(|back| &back == column)
    {
        // Arrow's casts trust that a decimal has no more digits than its type.
        return conform(&narrowed, field);
    }
    Err(mismatch)
}

/// A cast that fails where Arrow's default would give null.
fn cast_or_fail(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Names the number that a column cannot hold, if that is why it refuses these values.
fn refusal(column: &ArrayRef, field: &Field, error: freshlake::Error) -> Message {
    let to = field.data_type();
    let are_numbers = column.data_type().is_numeric() && to.is_numeric();
    let Some(value) = are_numbers.then(|| first_changed(column, to)).flatten() else {
        return error.into();
    };
    let text = format!(
        "column `{}` is {} in the table, which cannot hold {}",
        field.name(),
        type_name(field),
        quoted(&value)
    );
    // No type is wider than a double.
    if *to == DataType::Float64 {
        Message::new(text)
    } else {
        Message::with_remedy(text, Remedy::WidenColumn)
    }
}

/// The first value that does not come back from a cast to `to`.
fn first_changed(column: &ArrayRef, to: &DataType) -> Option<String> {
    let back = cast(&cast(column, to).ok()?, column.data_type()).ok()?;
    let row = distinct(column, &back).ok()?.values().set_indices().next()?;
    array_value_to_string(column, row).ok()
}

fn does_not_fit(field: &Field, error: ArrowError) -> Message {
    Message::from(error).prefixed(format_args!("column `{}` does not fit its type: ", field.name()))
}

fn in_micros(
    nanos: &TimestampNanosecondArray,
    field: &Field,
    rounds_times: bool,
) -> Result<ArrayRef, Message> {
    if !rounds_times && nanos.iter().flatten().any(|count| count % 1000 != 0) {
        let text = format!(
            "column `{}` has a time that is finer than the microseconds that Delta keeps",
            field.name()
        );
        return Err(Message::with_remedy(text, Remedy::Round));
    }
    let nearest = |count: i64| count.div_euclid(1000) + i64::from(count.rem_euclid(1000) >= 500);
    let micros: TimestampMicrosecondArray = nanos.unary(nearest);
    Ok(Arc::new(micros.with_timezone_opt(nanos.timezone())))
}

fn seconds(durations: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef, ArrowError> {
    let counts = cast_or_fail(durations, &DataType::Int64)?;
    let digits: Decimal128Array = counts.as_primitive::<Int64Type>().unary(|count| count as i128);
    Ok(Arc::new(digits.with_precision_and_scale(DURATION_DIGITS, places(unit) as i8)?))
}

fn times_of_day(times: &ArrayRef, unit: TimeUnit, field: &Field) -> Result<ArrayRef, Message> {
    let to_text = |count: i64| {
        time_text(count, unit).ok_or_else(|| {
            Message::new(format!(
                "column `{}` has the time {count} {unit}, which is outside a day",
                field.name()
            ))
        })
    };
    let counts = cast_or_fail(times, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>().iter();
    let texts = counts.map(|count| count.map(to_text).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray, Message>>()?))
}

/// The text depends on the time and not on its unit, and sorts as the times do. `24:00:00` is
/// taken, since PostgreSQL and DuckDB have it.
fn time_text(count: i64, unit: TimeUnit) -> Option<String> {
    let nanos = u64::try_from(count).ok()?.checked_mul(10u64.pow(9 - places(unit)))?;
    if nanos > NANOS_PER_DAY {
        return None;
    }
    let seconds = nanos / NANOS_PER_SECOND;
    let fraction = fraction_text(nanos);
    Some(format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60))
}

/// What follows the whole seconds: nothing, or a point and 3, 6 or 9 digits.
fn fraction_text(nanos: u64) -> String {
    match nanos % NANOS_PER_SECOND {
        0 => String::new(),
        rest if rest.is_multiple_of(1_000_000) => format!(".{:03}", rest / 1_000_000),
        rest if rest.is_multiple_of(1_000) => format!(".{:06}", rest / 1_000),
        rest => format!(".{rest:09}"),
    }
}

fn intervals(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let parts = cast_or_fail(column, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let parts = parts.as_primitive::<IntervalMonthDayNanoType>();
    let texts: StringArray = parts.iter().map(|interval| interval.map(interval_text)).collect();
    Ok(Arc::new(texts))
}

/// Months, days and seconds do not convert to each other, so each is written with its own sign.
fn interval_text(interval: IntervalMonthDayNano) -> String {
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let nanos = nanoseconds.unsigned_abs();
    format!("P{months}M{days}DT{sign}{}{}S", nanos / NANOS_PER_SECOND, fraction_text(nanos))
}

#[cfg(test)]
mod tests {
    use freshlake::arrow::array::{Decimal256Array, Float64Array, Int64Array};
    use freshlake::arrow::datatypes::i256;
    use freshlake::arrow::json::ReaderBuilder;
    use freshlake::parse_schema;
    use freshlake::types::timestamp;

    use super::*;

    fn column_c(type_name: &str) -> Field {
        parse_schema(&format!("c {type_name}")).unwrap().field(0).clone()
    }

    /// One value, made from a long by casts to each of these types in turn.
    fn value(count: i64, casts: &[DataType]) -> ArrayRef {
        let long: ArrayRef = Arc::new(Int64Array::from(vec![count]));
        casts.iter().fold(long, |array, to| cast_or_fail(&array, to).unwrap())
    }

    fn from_json(type_name: &str, rows: &[&str]) -> ArrayRef {
        let schema = Arc::new(parse_schema(&format!("c {type_name}")).unwrap());
        let json: String = rows.iter().map(|row| format!(r#"{{"c": {row}}}"#)).collect();
        let mut reader = ReaderBuilder::new(schema).build(json.as_bytes()).unwrap();
        reader.next().unwrap().unwrap().column(0).clone()
    }

    fn nanos(count: i64) -> ArrayRef {
        value(count, &[DataType::Timestamp(TimeUnit::Nanosecond, None)])
    }

    fn in_struct(child: ArrayRef) -> ArrayRef {
        Arc::new(StructArray::try_from(vec![("a", child)]).unwrap())
    }

    /// The first value, once it is cast to the field.
    fn stored(column: &ArrayRef, field: &Field, rounds_times: bool) -> Result<String, Message> {
        let cast = cast_column(column, field, rounds_times)?;
        assert_eq!(cast.data_type(), field.data_type());
        Ok(array_value_to_string(&cast, 0)?)
    }

    #[test]
    fn a_new_column_holds_the_values_of_a_type_that_delta_lacks() {
        use DataType::*;
        use TimeUnit::*;

        let child = |data_type: DataType| Arc::new(Field::new("item", data_type, true));
        let run_ends = Arc::new(Field::new("run_ends", Int32, false));
        let decimal = |precision: u8, scale: i8| -> ArrayRef {
            let digits = Decimal256Array::from(vec![i256::from_i128(125)]);
            Arc::new(digits.with_precision_and_scale(precision, scale).unwrap())
        };
        let time = Time64(Microsecond);
        let interval = [Duration(Millisecond), Interval(IntervalUnit::MonthDayNano)];
        let months = [Int32, Interval(IntervalUnit::YearMonth)];

        let cases = [
            (value(7, &[UInt64]), "decimal(20,0)", "7"),
            (value(7, &[Float16]), "float", "7.0"),
            (decimal(9, 2), "decimal(9,2)", "1.25"),
            (decimal(9, -2), "decimal(11,0)", "12500"),
            (decimal(76, 2), "string", "1.25"),
            (value(30_600_000_001, &[Time64(Microsecond)]), "string", "08:30:00.000001"),
            (value(1, &[Time64(Nanosecond)]), "string", "00:00:00.000000001"),
            (value(86_400, &[Int32, Time32(Second)]), "string", "24:00:00"),
            (value(-1500, &[Duration(Millisecond)]), "decimal(19,3)", "-1.500"),
            (value(-1500, &interval), "string", "P0M0DT-1.500S"),
            (value(14, &months), "string", "P14M0DT0S"),
            (value(86_400_000, &[Date64]), "date", "1970-01-02"),
            (value(1, &[Timestamp(Second, None)]), "timestamp_ntz", "1970-01-01T00:00:01"),
            (nanos(1000), "timestamp_ntz", "1970-01-01T00:00:00.000001"),
            (value(7, &[Utf8, Utf8View]), "string", "7"),
            (value(7, &[Utf8, Binary, FixedSizeBinary(1)]), "binary", "37"),
            (value(7, &[RunEndEncoded(run_ends, child(UInt8))]), "short", "7"),
            (value(7, &[FixedSizeList(child(UInt32), 1)]), "array<long>", "[7]"),
            (value(0, &[ListView(child(time.clone()))]), "array<string>", "[00:00:00]"),
            (in_struct(value(0, &[time])), "struct<a string>", "{a: 00:00:00}"),
        ];
        for (column, expected_type, expected) in cases {
            let field = storable_field(&Field::new("c", column.data_type().clone(), true));
            assert_eq!(type_name(&field), expected_type, "{column:?}");
            assert_eq!(stored(&column, &field, false).unwrap(), expected, "{column:?}");
        }
    }

    #[test]
    fn a_type_that_delta_has_is_kept() {
        let names = ["int", "decimal(38,38)", "variant", "map<string, array<struct<a timestamp>>>"];
        for field in names.map(column_c) {
            assert_eq!(storable_field(&field), field);
        }
    }

    #[test]
    fn a_column_is_narrowed_only_if_every_value_survives() {
        let long = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        let double = |value: f64| Arc::new(Float64Array::from(vec![value])) as ArrayRef;
        let digits = Arc::new(StringArray::from(vec!["7"])) as ArrayRef;
        let cases = [
            (long(127), DataType::Int8, true),
            (long(128), DataType::Int8, false),
            (long(7), DataType::Utf8, true),
            (double(2.0), DataType::Int64, true),
            (double(2.5), DataType::Int64, false),
            (double(0.5), DataType::Float32, true),
            (double(0.1), DataType::Float32, false),
            (digits, DataType::Int64, false),
        ];
        for (column, to, fits) in cases {
            let field = Field::new("c", to, true);
            assert_eq!(cast_losslessly(&column, &field).is_ok(), fits, "{column:?} as {field:?}");
        }
    }

    #[test]
    fn values_are_converted_at_any_depth() {
        let naive = value(1, &[timestamp(false)]);
        let cases = [
            (in_struct(naive), "struct<A timestamp>", "{A: 1970-01-01T00:00:00.000001Z}"),
            (in_struct(value(1, &[])), "struct<b long, a byte>", "{b: , a: 1}"),
            (from_json("array<long>", &["[300]", "[1]"]).slice(1, 1), "array<byte>", "[1]"),
            (from_json("map<string, long>", &[r#"{"k": 1}"#]), "map<string, byte>", "{k: 1}"),
        ];
        for (column, to, expected) in cases {
            assert_eq!(stored(&column, &column_c(to), false).unwrap(), expected, "{to}");
        }
    }

    #[test]
    fn a_refusal_names_the_field_and_the_remedy() {
        let lists = from_json("array<long>", &["[1, 300]"]);
        let duration = value(1, &[DataType::Duration(TimeUnit::Millisecond)]);
        let time = value(-1, &[DataType::Time64(TimeUnit::Microsecond)]);
        let cases = [
            (value(128, &[]), "byte", "cannot hold `128`", Some(Remedy::WidenColumn)),
            (lists, "array<byte>", "`c.element` is byte", Some(Remedy::WidenColumn)),
            (value(i64::MAX, &[]), "double", "cannot hold", None),
            (in_struct(value(1, &[])), "struct<b long>", "no field `a`", Some(Remedy::AddField)),
            (in_struct(nanos(1)), "struct<a timestamp>", "`c.a` has a time", Some(Remedy::Round)),
            (duration, "long", "a decimal(19,3) column takes that", None),
            (time, "string", "outside a day", None),
        ];
        for (column, to, text, remedy) in cases {
            let message = cast_column(&column, &column_c(to), false).unwrap_err();
            assert!(message.text().contains(text), "{to}: {message}");
            assert_eq!(message.remedy(), remedy, "{to}: {message}");
        }
    }

    #[test]
    fn times_are_rounded_to_the_nearest_microsecond_on_request() {
        for (count, micros) in [(1499, 1), (1500, 2), (-1, 0), (-501, -1)] {
            let rounded = cast_column(&nanos(count), &column_c("timestamp_ntz"), true).unwrap();
            assert_eq!(&rounded, &value(micros, &[timestamp(false)]), "{count}");
        }
    }
}

//! Values and sizes that a store which converts its rows is apt to get wrong.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int8Array, Int16Array, Int32Array, Int64Array, Int64Builder, ListArray, MapArray, MapBuilder,
    StringArray, StringBuilder, StructArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Field, Float64Type};

use super::random::stored_batch;
use super::verdict::Verdict;
use crate::{KIND_COLUMN, OFFSET_COLUMN, StoredBatch};

/// More rows than 16 bits can count, and so more than the sizes that batches are usually cut at.
const LARGE_BATCH_ROWS: usize = 70_000;
const LONG_TEXT_BYTES: usize = 2 << 20;
/// Five edge values and a null.
const EDGE_ROWS: usize = 6;

/// The last of these needs all 17 significant digits to be written as text.
const EDGE_DOUBLES: [f64; EDGE_ROWS - 1] =
    [f64::NAN, f64::NEG_INFINITY, -0.0, f64::MIN_POSITIVE, 0.1 + 0.2];

/// One batch of very many rows.
pub fn large_batch(next_offset: &mut i64) -> Verdict<StoredBatch> {
    let values = Int64Array::from_iter_values(0..LARGE_BATCH_ROWS as i64);
    batch_of_inserts(next_offset, Arc::new(values), Vec::new())
}

/// One batch with a column of every type, holding its edge values and a null.
pub fn edge_values(next_offset: &mut i64) -> Verdict<StoredBatch> {
    let booleans: BooleanArray = with_null([true, false, true, true, false]);
    let bytes: Int8Array = with_null([i8::MIN, i8::MAX, -1, 0, 1]);
    let shorts: Int16Array = with_null([i16::MIN, i16::MAX, -1, 0, 1]);
    let integers: Int32Array = with_null([i32::MIN, i32::MAX, -1, 0, 1]);
    // A double cannot hold 2^53 + 1.
    let longs: Int64Array = with_null([i64::MIN, i64::MAX, (1 << 53) + 1, -1, 0]);

    let floats: Float32Array = with_null([f32::NAN, f32::INFINITY, -0.0, f32::MAX, 0.1]);
    let doubles: Float64Array = with_null(EDGE_DOUBLES);
    let doubles: ArrayRef = Arc::new(doubles);
    let widest = 10i128.pow(38) - 1;
    let decimals: Decimal128Array = with_null([widest, -widest, 1, -1, 0]);

    let long_text = "x".repeat(LONG_TEXT_BYTES) + "!";
    let strings = ["before\0after", "", " \"'\\,\r\n\t ", "null 😀", &long_text];
    let strings: StringArray = with_null(strings);
    let binaries: [&[u8]; _] = [b"\0", b"", b"\xff\xfe", b"a\0b", b"\n"];
    let binaries: BinaryArray = with_null(binaries);

    // These begin with the start of the year 1 and the end of the year 9999.
    let dates: Date32Array = with_null([-719_162, 2_932_896, -1, 0, 1]);
    let timestamps: TimestampMicrosecondArray =
        with_null([-62_135_596_800_000_000, 253_402_300_799_999_999, -1, 0, 1]);

    let columns: Vec<(&str, ArrayRef)> = vec![
        ("boolean", Arc::new(booleans)),
        ("byte", Arc::new(bytes)),
        ("short", Arc::new(shorts)),
        ("integer", Arc::new(integers)),
        ("float", Arc::new(floats)),
        ("double", doubles.clone()),
        ("decimal", Arc::new(decimals.with_precision_and_scale(38, 9)?)),
        ("string", Arc::new(strings)),
        ("binary", Arc::new(binaries)),
        ("date", Arc::new(dates)),
        ("timestamp", Arc::new(timestamps.clone().with_timezone("UTC"))),
        ("timestamp_ntz", Arc::new(timestamps)),
        ("array", Arc::new(edge_lists())),
        ("struct", Arc::new(edge_structs(doubles)?)),
        ("map", Arc::new(edge_maps()?)),
    ];
    batch_of_inserts(next_offset, Arc::new(longs), columns)
}

/// Collects the values, and then one null.
fn with_null<T, A: FromIterator<Option<T>>>(values: [T; EDGE_ROWS - 1]) -> A {
    values.into_iter().map(Some).chain([None]).collect()
}

/// An empty list, a list of one null and a null list must all stay distinct.
fn edge_lists() -> ListArray {
    let lists = [vec![], vec![None], EDGE_DOUBLES.map(Some).to_vec(), vec![Some(1.0)], vec![]];
    let lists: Vec<_> = with_null(lists);
    ListArray::from_iter_primitive::<Float64Type, _, _>(lists)
}

/// Structs of one field. One of them is null, which is not the same as one whose field is null.
fn edge_structs(inner: ArrayRef) -> Verdict<StructArray> {
    const NULL_ROW: usize = 1;

    let field = Field::new("inner", inner.data_type().clone(), true);
    let validity = (0..EDGE_ROWS).map(|row| row != NULL_ROW).collect();
    Ok(StructArray::try_new(vec![field].into(), vec![inner], Some(validity))?)
}

/// Maps of up to two entries, whose keys are not sorted. One map is null, and so are some values.
fn edge_maps() -> Verdict<MapArray> {
    const NULL_ROW: usize = 3;
    const FIRST_ROW_WITH_NULL_VALUES: usize = 4;

    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    for row in 0..EDGE_ROWS {
        let entries = row % 3;
        let value = (row < FIRST_ROW_WITH_NULL_VALUES).then_some(i64::MAX);
        for key in ["z", "a\0"].iter().take(entries) {
            maps.keys().append_value(key);
            maps.values().append_option(value);
        }
        maps.append(row != NULL_ROW)?;
    }
    Ok(maps.finish())
}

/// A batch with the columns `value`, `name` and `id`, and then `more_columns`.
///
/// Each row's `id` is its offset, so the batch is sorted in both row orders.
fn batch_of_inserts(
    next_offset: &mut i64,
    values: ArrayRef,
    more_columns: Vec<(&str, ArrayRef)>,
) -> Verdict<StoredBatch> {
    let rows = values.len();
    let offsets: ArrayRef = Arc::new(Int64Array::from_iter_values((*next_offset..).take(rows)));
    *next_offset += rows as i64;

    let mut columns: Vec<(&str, ArrayRef)> = vec![
        (KIND_COLUMN, Arc::new(Int8Array::from_value(0, rows))),
        (OFFSET_COLUMN, offsets.clone()),
        ("value", values),
        ("name", Arc::new(StringArray::new_repeated("a", rows))),
        ("id", offsets),
    ];
    columns.extend(more_columns);
    stored_batch(columns)
}

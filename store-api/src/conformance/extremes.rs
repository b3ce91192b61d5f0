//! Values and sizes that a store which converts its rows is apt to get wrong.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int8Array, Int16Array, Int32Array, Int64Array, Int64Builder, ListArray, MapBuilder,
    RecordBatch, StringArray, StringBuilder, StructArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Field, Float64Type, Schema};

use super::session::Verdict;
use crate::{KIND_COLUMN, OFFSET_COLUMN, StoredBatch};

/// Past 16 bits of rows, and so past the sizes that batches are usually cut at.
const LARGE_BATCH_ROWS: usize = 70_000;
const LONG_TEXT_BYTES: usize = 2 << 20;
const EDGE_ROWS: usize = 6;

/// One batch of very many rows.
pub fn large_batch(next_offset: &mut i64) -> Verdict<StoredBatch> {
    let values = Int64Array::from_iter_values(0..LARGE_BATCH_ROWS as i64);
    batch(next_offset, Arc::new(values), Vec::new())
}

/// One batch with a column of every type, holding its edge values and a null.
pub fn edge_values(next_offset: &mut i64) -> Verdict<StoredBatch> {
    fn with_null<T, A: FromIterator<Option<T>>>(values: [T; EDGE_ROWS - 1]) -> A {
        values.into_iter().map(Some).chain([None]).collect()
    }
    let longs = [i64::MIN, i64::MAX, (1 << 53) + 1, -1, 0];
    let doubles = [f64::NAN, f64::NEG_INFINITY, -0.0, f64::MIN_POSITIVE, 0.1 + 0.2];
    let floats = [f32::NAN, f32::INFINITY, -0.0, f32::MAX, 0.1];
    let long_text = "x".repeat(LONG_TEXT_BYTES) + "!";
    let texts = ["before\0after", "", " \"'\\,\r\n\t ", "null 😀", &long_text];
    let bytes: [&[u8]; _] = [b"\0", b"", b"\xff\xfe", b"a\0b", b"\n"];
    let widest = 10i128.pow(38) - 1;
    let instants = [-62_135_596_800_000_000, 253_402_300_799_999_999, -1, 0, 1];
    let lists = [vec![], vec![None], doubles.map(Some).to_vec(), vec![Some(1.0)], vec![]];

    let doubles: ArrayRef = Arc::new(with_null::<_, Float64Array>(doubles));
    let instants: TimestampMicrosecondArray = with_null(instants);
    let decimals: Decimal128Array = with_null([widest, -widest, 1, -1, 0]);
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>(with_null::<_, Vec<_>>(lists));
    let structs = StructArray::try_new(
        vec![Field::new("inner", doubles.data_type().clone(), true)].into(),
        vec![doubles.clone()],
        Some((0..EDGE_ROWS).map(|row| row != 1).collect()),
    )?;
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    for row in 0..EDGE_ROWS {
        for key in ["z", "a\0"].iter().take(row % 3) {
            maps.keys().append_value(key);
            maps.values().append_option((row < 4).then_some(i64::MAX));
        }
        maps.append(row != 3)?;
    }

    let columns: Vec<(&str, ArrayRef)> = vec![
        ("boolean", Arc::new(with_null::<_, BooleanArray>([true, false, true, true, false]))),
        ("byte", Arc::new(with_null::<_, Int8Array>([i8::MIN, i8::MAX, -1, 0, 1]))),
        ("short", Arc::new(with_null::<_, Int16Array>([i16::MIN, i16::MAX, -1, 0, 1]))),
        ("integer", Arc::new(with_null::<_, Int32Array>([i32::MIN, i32::MAX, -1, 0, 1]))),
        ("float", Arc::new(with_null::<_, Float32Array>(floats))),
        ("double", doubles),
        ("decimal", Arc::new(decimals.with_precision_and_scale(38, 9)?)),
        ("string", Arc::new(with_null::<_, StringArray>(texts))),
        ("binary", Arc::new(with_null::<_, BinaryArray>(bytes))),
        ("date", Arc::new(with_null::<_, Date32Array>([-719_162, 2_932_896, -1, 0, 1]))),
        ("timestamp", Arc::new(instants.clone().with_timezone("UTC"))),
        ("timestamp_ntz", Arc::new(instants)),
        ("array", Arc::new(lists)),
        ("struct", Arc::new(structs)),
        ("map", Arc::new(maps.finish())),
    ];
    batch(next_offset, Arc::new(with_null::<_, Int64Array>(longs)), columns)
}

/// Keys rise with offsets, so the batch is in either row order.
fn batch(
    next_offset: &mut i64,
    values: ArrayRef,
    more: Vec<(&str, ArrayRef)>,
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
    columns.extend(more);
    let field = |(name, column): &(&str, ArrayRef)| {
        let is_nullable = ![KIND_COLUMN, OFFSET_COLUMN].contains(name);
        Field::new(*name, column.data_type().clone(), is_nullable)
    };
    let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
    let columns = columns.into_iter().map(|(_, column)| column).collect();
    Ok(StoredBatch::try_new(RecordBatch::try_new(Arc::new(schema), columns)?)?)
}

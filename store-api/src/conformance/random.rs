//! The batches that most rules write.
//!
//! The kit's table has the columns `value`, `name`, `id` and `list`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Int64Type, Schema};
use fastrand::Rng;

use super::verdict::Verdict;
use crate::batch::SYSTEM_COLUMNS;
use crate::{KIND_COLUMN, OFFSET_COLUMN, RowOrder, StoredBatch};

/// The key is `(id, name)`. It is neither first nor in table order, to catch a store that assumes
/// that a key is.
pub const KEY_COLUMNS: [usize; 2] = [2, 1];

/// There are few names and ids, so that keys repeat.
const NAMES: [&str; 4] = ["", "a", "ab", "é"];

struct RandomRow {
    kind: i8,
    offset: i64,
    value: Option<i64>,
    name: &'static str,
    id: i64,
}

impl RandomRow {
    fn new(rng: &mut Rng, next_offset: &mut i64) -> Self {
        let gap = rng.i64(1..9) - 1;
        let offset = *next_offset + gap;
        *next_offset = offset + 1;

        let id = rng.i64(-4..8);
        let name = NAMES[rng.usize(..NAMES.len())];
        let kind = rng.i8(0..4);
        let is_null = rng.u8(..5) == 0;
        let value = if is_null { None } else { Some(rng.i64(0..100)) };
        Self { kind, offset, value, name, id }
    }
}

/// A batch of at least two rows, with gaps between offsets, repeated keys, deletes and nulls.
///
/// Its offsets start at or after `next_offset`, which is moved past them.
pub fn random_batch(
    rng: &mut Rng,
    next_offset: &mut i64,
    order: &RowOrder,
    added_columns: usize,
) -> Verdict<StoredBatch> {
    let count = rng.usize(2..24);
    let mut rows: Vec<RandomRow> = (0..count).map(|_| RandomRow::new(rng, next_offset)).collect();
    if !order.follows_writes() {
        rows.sort_unstable_by_key(|row| (row.id, row.name, row.offset));
    }

    let kinds = Int8Array::from_iter_values(rows.iter().map(|row| row.kind));
    let offsets = Int64Array::from_iter_values(rows.iter().map(|row| row.offset));
    let values: ArrayRef = Arc::new(rows.iter().map(|row| row.value).collect::<Int64Array>());
    let names = StringArray::from_iter_values(rows.iter().map(|row| row.name));
    let ids = Int64Array::from_iter_values(rows.iter().map(|row| row.id));
    let lists = rows.iter().map(|row| row.value.map(|value| vec![Some(value), None]));
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);

    let mut columns: Vec<(String, ArrayRef)> = vec![
        (KIND_COLUMN.into(), Arc::new(kinds)),
        (OFFSET_COLUMN.into(), Arc::new(offsets)),
        ("value".into(), values.clone()),
        ("name".into(), Arc::new(names)),
        ("id".into(), Arc::new(ids)),
        ("list".into(), Arc::new(lists)),
    ];
    for number in 0..added_columns {
        columns.push((format!("added_{number}"), values.clone()));
    }
    stored_batch(columns)
}

/// A stored batch of these named columns. All but the kind and the offset are nullable.
pub fn stored_batch(columns: Vec<(impl Into<String>, ArrayRef)>) -> Verdict<StoredBatch> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for (index, (name, array)) in columns.into_iter().enumerate() {
        let is_nullable = index >= SYSTEM_COLUMNS;
        fields.push(Field::new(name, array.data_type().clone(), is_nullable));
        arrays.push(array);
    }

    let rows = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?;
    Ok(StoredBatch::try_new(rows)?)
}

//! The kernels that take parts out of structs, lists and maps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{is_null, nullif, take};
use arrow::datatypes::Int64Type;
use arrow::error::ArrowError;

use super::kernels::{Operand, is_in};

/// Each map with only the entries whose key is one of `keys`.
pub fn pick_keys(map: &MapArray, keys: &[Operand]) -> Result<ArrayRef, ArrowError> {
    let map_keys = Operand::column(map.keys().clone());
    let is_listed = is_in(&map_keys.comparable(), keys)?;

    let offsets = map.value_offsets();
    let mut kept_entries = Vec::new();
    let mut lengths = Vec::with_capacity(map.len());
    for row in 0..map.len() {
        let kept_before = kept_entries.len();
        for entry in child_range(offsets, row) {
            if is_listed.is_valid(entry) && is_listed.value(entry) {
                kept_entries.push(entry as u32);
            }
        }
        lengths.push(kept_entries.len() - kept_before);
    }

    let (entry_field, _, entries, nulls, is_sorted) = map.clone().into_parts();
    let entries = take(&entries, &UInt32Array::from(kept_entries), None)?.as_struct().clone();
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(MapArray::try_new(entry_field, offsets, entries, nulls, is_sorted)?))
}

/// A map's value, a list's element or a struct's field. `selector` is the constant key, index or
/// name. The result is null where the parent is null, or has no such part.
pub fn element(parent: &ArrayRef, selector: &Operand) -> Result<ArrayRef, ArrowError> {
    if let Some(map) = parent.as_map_opt() {
        let is_key = cmp::not_distinct(map.keys(), selector)?;
        // If a map repeats the key, its last entry wins.
        return take_one_child(parent, map.value_offsets(), map.values(), |mut entries| {
            entries.rfind(|&entry| is_key.value(entry))
        });
    }

    if let Some(list) = parent.as_list_opt::<i32>() {
        let index = selector.array.as_primitive::<Int64Type>().iter().next().flatten();
        let index = index.and_then(|index| usize::try_from(index).ok());
        return take_one_child(parent, list.value_offsets(), list.values(), |mut elements| {
            elements.nth(index?)
        });
    }

    let name = selector.array.as_string::<i32>().value(0);
    let Some(field) = parent.as_struct().column_by_name(name) else {
        return Err(ArrowError::SchemaError(format!("no field `{name}`")));
    };
    // Under a null struct, a field may hold any value.
    if parent.null_count() == 0 { Ok(field.clone()) } else { nullif(field, &is_null(parent)?) }
}

/// For each row of a list or a map, the value that `choose` picks from that row's range of `values`.
fn take_one_child(
    parent: &ArrayRef,
    offsets: &[i32],
    values: &ArrayRef,
    choose: impl Fn(Range<usize>) -> Option<usize>,
) -> Result<ArrayRef, ArrowError> {
    let chosen_position = |row: usize| {
        let position = choose(child_range(offsets, row))?;
        parent.is_valid(row).then_some(position as u32)
    };
    let positions: UInt32Array = (0..parent.len()).map(chosen_position).collect();
    take(values, &positions, None)
}

/// The positions of one row's elements or entries.
fn child_range(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

//! Turning dictionary-encoded text back into plain arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, Int32Array, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{BinaryType, ByteArrayType, DataType, Int32Type, SchemaRef, Utf8Type};
use arrow::error::ArrowError;

use crate::base::Result;
use crate::base::kernels::batch_of;

/// A value up to this long is copied as one fixed block, several times faster than by `memcpy`.
const BLOCK_BYTES: usize = 32;

/// The batch in `schema`, which is its own but for dictionaries.
pub fn decode_dictionaries(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.columns().iter().all(|column| column.as_any_dictionary_opt().is_none()) {
        return Ok(batch);
    }
    let columns = batch.columns().iter().map(decode_dictionary).collect::<Result<_, _>>()?;
    batch_of(schema.clone(), columns, batch.num_rows())
}

/// The values of a coded column. Any other is returned as it is.
pub fn decode_dictionary(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(coded) = column.as_dictionary_opt::<Int32Type>() else { return Ok(column.clone()) };
    let (codes, values) = (coded.keys(), coded.values());
    let quick = match values.data_type() {
        _ if values.len() > codes.len() || values.null_count() > 0 => None,
        DataType::Utf8 => decode_short_values::<Utf8Type>(codes, values.as_string()),
        DataType::Binary => decode_short_values::<BinaryType>(codes, values.as_binary()),
        _ => None,
    };
    quick.map_or_else(|| take(values, codes, None), Ok)
}

fn decode_short_values<T: ByteArrayType<Offset = i32>>(
    codes: &Int32Array,
    values: &GenericByteArray<T>,
) -> Option<ArrayRef> {
    let block = |ends: &[i32]| {
        let (value, mut block) =
            (&values.value_data()[ends[0] as usize..ends[1] as usize], [0; BLOCK_BYTES]);
        block.get_mut(..value.len())?.copy_from_slice(value);
        Some((block, value.len()))
    };
    let blocks = values.value_offsets().windows(2).map(block).collect::<Option<Vec<_>>>()?;
    // The code under a null may be anything, and so may the text.
    let of = |code: &i32| blocks.get(*code as usize).unwrap_or(&([0; BLOCK_BYTES], 0));
    let (mut offsets, mut total) = (Vec::with_capacity(codes.len() + 1), 0);
    offsets.push(0);
    offsets.extend(codes.values().iter().map(|code| {
        total += of(code).1;
        total as i32
    }));
    let mut bytes = vec![0; total + BLOCK_BYTES];
    for (code, &start) in codes.values().iter().zip(&offsets) {
        bytes[start as usize..][..BLOCK_BYTES].copy_from_slice(&of(code).0);
    }
    bytes.truncate(total);
    let offsets = OffsetBuffer::new(offsets.into());
    let spelled = GenericByteArray::<T>::try_new(offsets, bytes.into(), codes.nulls().cloned());
    Some(Arc::new(spelled.ok()?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, StringArray};

    use super::*;

    #[test]
    fn spelling_agrees_with_indexing() {
        for longest in [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1] {
            let values = ["é".into(), String::new(), "x".repeat(longest)];
            let codes = (0..40).map(|row| (row % 7 > 0).then_some(row * row % 5 % 3));
            let coded = DictionaryArray::new(
                codes.clone().collect::<Int32Array>(),
                Arc::new(StringArray::from_iter_values(&values)),
            );
            let expected: StringArray = codes.map(|code| Some(&values[code? as usize])).collect();
            let found = decode_dictionary(&(Arc::new(coded.slice(3, 30)) as ArrayRef)).unwrap();
            assert_eq!(found.as_string::<i32>(), &expected.slice(3, 30));
        }
    }
}

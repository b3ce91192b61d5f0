//! Turning dictionary-encoded text back into plain arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, Int32Array, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{BinaryType, ByteArrayType, DataType, Int32Type, SchemaRef, Utf8Type};
use arrow::error::ArrowError;

use super::Result;
use super::kernels::batch_of;

/// A value up to this long is copied as one fixed block, several times faster than by `memcpy`.
const BLOCK_BYTES: usize = 32;

/// The batch with its dictionaries decoded. `schema` is the schema that it then has.
pub fn decode_dictionaries(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.columns().iter().all(|column| column.as_any_dictionary_opt().is_none()) {
        return Ok(batch);
    }
    let columns = batch.columns().iter().map(decode_dictionary).collect::<Result<_, _>>()?;
    batch_of(schema.clone(), columns, batch.num_rows())
}

/// The values of a dictionary column with 32-bit keys. Any other column is returned as it is.
pub fn decode_dictionary(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(dictionary) = column.as_dictionary_opt::<Int32Type>() else {
        return Ok(column.clone());
    };
    let keys = dictionary.keys();
    let values = dictionary.values();

    // Padding every value pays only if there are at least as many rows as values.
    let suits_blocks = values.len() <= keys.len() && values.null_count() == 0;
    let decoded = match values.data_type() {
        DataType::Utf8 if suits_blocks => decode_short_values::<Utf8Type>(keys, values.as_string()),
        DataType::Binary if suits_blocks => {
            decode_short_values::<BinaryType>(keys, values.as_binary())
        }
        _ => None,
    };
    match decoded {
        Some(decoded) => Ok(decoded),
        None => take(values, keys, None),
    }
}

/// A short value, padded with zeros to a fixed size.
struct Block {
    bytes: [u8; BLOCK_BYTES],
    length: usize,
}

impl Block {
    const EMPTY: Self = Self { bytes: [0; BLOCK_BYTES], length: 0 };

    /// Returns `None` if the value is too long.
    fn new(value: &[u8]) -> Option<Self> {
        let mut bytes = [0; BLOCK_BYTES];
        bytes.get_mut(..value.len())?.copy_from_slice(value);
        Some(Self { bytes, length: value.len() })
    }
}

/// Decodes by copying a whole [`Block`] for each row, whose padding the next row overwrites.
///
/// It returns `None` if some value is longer than a block.
fn decode_short_values<T: ByteArrayType<Offset = i32>>(
    keys: &Int32Array,
    values: &GenericByteArray<T>,
) -> Option<ArrayRef> {
    let mut blocks = Vec::new();
    for bounds in values.value_offsets().windows(2) {
        let value = &values.value_data()[bounds[0] as usize..bounds[1] as usize];
        blocks.push(Block::new(value)?);
    }
    // The key of a null row may be out of range. Any value will do for such a row.
    let block_of = |key: i32| blocks.get(key as usize).unwrap_or(&Block::EMPTY);

    let mut total_bytes: usize = 0;
    let mut offsets = Vec::with_capacity(keys.len() + 1);
    offsets.push(0);
    // Unlike a `push` for each row, `extend` checks the capacity only once.
    offsets.extend(keys.values().iter().map(|&key| {
        total_bytes += block_of(key).length;
        total_bytes as i32
    }));

    // The padding of the last row needs room too.
    let mut bytes = vec![0; total_bytes + BLOCK_BYTES];
    for (&key, &start) in keys.values().iter().zip(&offsets) {
        bytes[start as usize..][..BLOCK_BYTES].copy_from_slice(&block_of(key).bytes);
    }
    bytes.truncate(total_bytes);

    let offsets = OffsetBuffer::new(offsets.into());
    let decoded = GenericByteArray::<T>::try_new(offsets, bytes.into(), keys.nulls().cloned());
    Some(Arc::new(decoded.ok()?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, StringArray};

    use super::*;

    #[test]
    fn decoding_agrees_with_indexing() {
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

//! Rows as JSON.
//!
//! Arrow's writer encodes most types. The encoders here cover what it drops or refuses: variants,
//! floats that are not finite, and maps whose keys are not strings.

use std::sync::{Arc, LazyLock};

use freshlake::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray,
};
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use freshlake::arrow::error::ArrowError;
use freshlake::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use freshlake::types::{children, is_variant, variant_to_json};

type Result<T> = std::result::Result<T, ArrowError>;

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    let factory = Arc::new(CustomEncoders);
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(factory)
});

/// Encodes each row as an object on a line of its own.
pub fn lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let mut encoder = make_encoder(&field, &rows, &OPTIONS)?;

    let mut out = Vec::new();
    for row in 0..rows.len() {
        encoder.encode(row, &mut out);
        out.push(b'\n');
    }
    Ok(out)
}

/// Encodes each value of a column by itself. A null is `None`.
pub fn values(field: &FieldRef, column: &ArrayRef) -> Result<Vec<Option<String>>> {
    let mut encoder = make_encoder(field, column, &OPTIONS)?;
    Ok((0..column.len()).map(|row| encode_to_string(&mut encoder, row)).collect())
}

fn encode_to_string(encoder: &mut NullableEncoder<'_>, row: usize) -> Option<String> {
    if encoder.is_null(row) {
        return None;
    }
    let mut out = Vec::new();
    encoder.encode(row, &mut out);
    Some(String::from_utf8_lossy(&out).into_owned())
}

/// Arrow asks this for an encoder of each array, and uses its own if the answer is `None`.
#[derive(Debug)]
struct CustomEncoders;

impl EncoderFactory for CustomEncoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        let encoder: Option<Box<dyn Encoder + 'a>> = match array.data_type() {
            _ if is_variant(field) => Some(variant_encoder(array)?),
            DataType::Float32 | DataType::Float64 => non_finite_encoder(array)?,
            DataType::List(element) => Some(list_encoder(element, array.as_list(), options)?),
            DataType::Map(entry, _) => Some(map_encoder(entry, array.as_map(), options)?),
            _ => None,
        };
        Ok(encoder.map(|encoder| NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// An encoder made of a closure, which appends the value of a row.
struct FnEncoder<F> {
    append: F,
}

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for FnEncoder<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.append)(row, out)
    }
}

/// Writes a variant as the JSON value that it holds.
fn variant_encoder(array: &dyn Array) -> Result<Box<dyn Encoder>> {
    let texts = variant_to_json(array)?;
    let append = move |row: usize, out: &mut Vec<u8>| out.extend(texts.value(row).bytes());
    Ok(Box::new(FnEncoder { append }))
}

/// JSON has no NaN or infinity, and null would hide them, so they become strings. Returns `None`
/// if the array has none.
fn non_finite_encoder(array: &dyn Array) -> Result<Option<Box<dyn Encoder>>> {
    let numbers = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
    if numbers.values().iter().all(|number| number.is_finite()) {
        return Ok(None);
    }

    let texts = cast(array, &DataType::Utf8)?;
    let append = move |row: usize, out: &mut Vec<u8>| {
        let text = match numbers.value(row) {
            f64::INFINITY => "\"Infinity\"",
            f64::NEG_INFINITY => "\"-Infinity\"",
            number if number.is_nan() => "\"NaN\"",
            _ => texts.as_string::<i32>().value(row),
        };
        out.extend(text.bytes());
    };
    Ok(Some(Box::new(FnEncoder { append })))
}

/// Arrow's own encoder of lists drops the element's field, which is what marks a variant.
fn list_encoder<'a>(
    element_field: &'a FieldRef,
    list: &'a ListArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>> {
    let mut elements = make_encoder(element_field, list.values(), options)?;

    let append = move |row: usize, out: &mut Vec<u8>| {
        let start = list.value_offsets()[row] as usize;
        let end = list.value_offsets()[row + 1] as usize;

        out.push(b'[');
        for element in start..end {
            if element > start {
                out.push(b',');
            }
            encode_or_null(&mut elements, element, out);
        }
        out.push(b']');
    };
    Ok(Box::new(FnEncoder { append }))
}

/// Writes a map as an object. Keys of any type become strings.
fn map_encoder<'a>(
    entry_field: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>> {
    let [key_field, value_field] = children(entry_field.data_type()) else {
        return Err(ArrowError::SchemaError("a map needs keys and values".into()));
    };
    let mut keys = make_encoder(key_field, map.keys(), options)?;
    let mut values = make_encoder(value_field, map.values(), options)?;

    let append = move |row: usize, out: &mut Vec<u8>| {
        let start = map.value_offsets()[row] as usize;
        let end = map.value_offsets()[row + 1] as usize;

        out.push(b'{');
        for entry in start..end {
            if entry > start {
                out.push(b',');
            }
            let key = encode_to_string(&mut keys, entry).unwrap_or_default();
            out.extend(quoted(key).bytes());
            out.push(b':');
            encode_or_null(&mut values, entry, out);
        }
        out.push(b'}');
    };
    Ok(Box::new(FnEncoder { append }))
}

fn encode_or_null(encoder: &mut NullableEncoder<'_>, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) {
        out.extend(b"null");
    } else {
        encoder.encode(row, out);
    }
}

/// Makes a JSON string of a value's JSON text, unless the value is a string already.
fn quoted(json: String) -> String {
    if json.starts_with('"') { json } else { serde_json::Value::from(json).to_string() }
}

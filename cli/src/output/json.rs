//! Rows as JSON, including what Arrow's own writer drops or refuses.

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

type Result<T> = std::result::Result<T, ArrowError>;

static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Extras))
});

/// One object a line.
pub fn lines(batch: &RecordBatch) -> Result<Vec<u8>> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let (mut encoder, mut out) = (make_encoder(&field, &rows, &OPTIONS)?, Vec::new());
    for row in 0..rows.len() {
        encoder.encode(row, &mut out);
        out.push(b'\n');
    }
    Ok(out)
}

pub fn values(field: &FieldRef, column: &ArrayRef) -> Result<Vec<Option<String>>> {
    let mut encoder = make_encoder(field, column, &OPTIONS)?;
    Ok((0..column.len()).map(|row| text(&mut encoder, row)).collect())
}

fn text(encoder: &mut NullableEncoder<'_>, row: usize) -> Option<String> {
    let mut out = Vec::new();
    (!encoder.is_null(row))
        .then(|| encoder.encode(row, &mut out))
        .map(|()| String::from_utf8_lossy(&out).into_owned())
}

#[derive(Debug)]
struct Extras;

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out)
    }
}

impl EncoderFactory for Extras {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>> {
        let encoder = match array.data_type() {
            _ if freshlake::internal::schema::is_variant(field) => {
                let texts = freshlake::internal::variant::json::print_all(array)?;
                Some(Box::new(With(move |row, out: &mut Vec<u8>| {
                    out.extend(texts.value(row).bytes())
                })) as Box<dyn Encoder>)
            }
            DataType::Float32 | DataType::Float64 => non_finite(array)?,
            DataType::List(element) => Some(any_list(element, array.as_list(), options)?),
            DataType::Map(entry, _) => Some(any_map(entry, array.as_map(), options)?),
            _ => None,
        };
        Ok(encoder.map(|encoder| NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// JSON has no NaN or infinity, and null would hide them, so they become strings.
fn non_finite(array: &dyn Array) -> Result<Option<Box<dyn Encoder>>> {
    let numbers = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
    if numbers.values().iter().all(|number| number.is_finite()) {
        return Ok(None);
    }
    let texts = cast(array, &DataType::Utf8)?;
    Ok(Some(Box::new(With(move |row, out: &mut Vec<u8>| {
        out.extend(
            match numbers.value(row) {
                f64::INFINITY => "\"Infinity\"",
                f64::NEG_INFINITY => "\"-Infinity\"",
                number if number.is_nan() => "\"NaN\"",
                _ => texts.as_string::<i32>().value(row),
            }
            .bytes(),
        );
    }))))
}

/// Arrow's own encoder of lists drops the element's field, which is what marks a variant.
fn any_list<'a>(
    element: &'a FieldRef,
    list: &'a ListArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>> {
    let mut elements = make_encoder(element, list.values(), options)?;
    Ok(Box::new(With(move |row, out: &mut Vec<u8>| {
        let first = list.value_offsets()[row] as usize;
        out.push(b'[');
        for element in first..list.value_offsets()[row + 1] as usize {
            if element > first {
                out.push(b',');
            }
            if elements.is_null(element) {
                out.extend(b"null");
            } else {
                elements.encode(element, out);
            }
        }
        out.push(b']');
    })))
}

/// An object, with keys of any type as strings.
fn any_map<'a>(
    entry: &'a FieldRef,
    map: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>> {
    let [key, value] = freshlake::internal::schema::children(entry.data_type()) else {
        return Err(ArrowError::SchemaError("a map needs keys and values".into()));
    };
    let (mut keys, mut values) =
        (make_encoder(key, map.keys(), options)?, make_encoder(value, map.values(), options)?);
    Ok(Box::new(With(move |row, out: &mut Vec<u8>| {
        let member = |entry: i32| {
            let key = text(&mut keys, entry as usize).unwrap_or_default();
            let key =
                if key.starts_with('"') { key } else { serde_json::Value::from(key).to_string() };
            format!("{key}:{}", text(&mut values, entry as usize).as_deref().unwrap_or("null"))
        };
        let members: Vec<_> =
            (map.value_offsets()[row]..map.value_offsets()[row + 1]).map(member).collect();
        out.extend(format!("{{{}}}", members.join(",")).bytes());
    })))
}

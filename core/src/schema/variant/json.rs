//! Variants from and to JSON.
//!
//! Parquet's own conversion reads a number that is not a long as a double, which can lose digits.
//! This one keeps the text of each number until it has chosen a type for it.

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::error::ArrowError;
use parquet::variant::{
    ObjectFieldBuilder, Variant, VariantArrayBuilder, VariantBuilderExt, VariantDecimal16,
};
use serde_json::value::RawValue;

use super::object::JsonObject;
use super::{from_unshredded, guarded};

/// How deep arrays and objects may lie inside each other.
const MAX_DEPTH: usize = 100;

/// Parses JSON texts into the values of a `variant` column. `None` gives a null row.
///
/// # Errors
/// A text is refused if it is not JSON, repeats a key in an object, has a whole number of more than
/// 38 digits, or is nested more than 100 levels deep.
/// Its row and the reason go to `on_error`. If that returns `Ok` the row is null, and
/// otherwise its error is returned.
pub fn variant_from_json<'a>(
    texts: impl Iterator<Item = Option<&'a str>>,
    mut on_error: impl FnMut(usize, ArrowError) -> Result<(), ArrowError>,
) -> Result<ArrayRef, ArrowError> {
    let (expected_rows, _) = texts.size_hint();
    let mut builder = VariantArrayBuilder::new(expected_rows);
    for (row, text) in texts.enumerate() {
        let Some(text) = text else {
            builder.append_null();
            continue;
        };
        let appended = parse::<&RawValue>(text).and_then(|json| append(json, &mut builder, 0));
        if let Err(error) = appended {
            on_error(row, error)?;
            builder.append_null();
        }
    }
    from_unshredded(&builder.build())
}

/// Prints the values of a `variant` column as JSON. A null row stays null.
///
/// # Errors
/// If the array does not hold variants, or the bytes of one are damaged.
pub fn variant_to_json(array: &dyn Array) -> Result<StringArray, ArrowError> {
    // Slicing the whole array gives the `ArrayRef` that Parquet asks for, and copies no values.
    guarded(|| parquet::variant::variant_to_json(&array.slice(0, array.len())))
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T, ArrowError> {
    serde_json::from_str(json)
        .map_err(|error| ArrowError::JsonError(format!("a variant must be JSON: {error}")))
}

/// Appends one JSON value, which lies inside `depth` arrays and objects.
fn append(
    json: &RawValue,
    builder: &mut impl VariantBuilderExt,
    depth: usize,
) -> Result<(), ArrowError> {
    if depth > MAX_DEPTH {
        let reason = format!("the nesting of a variant is over the limit of {MAX_DEPTH}");
        return Err(ArrowError::JsonError(reason));
    }

    match json.get() {
        "null" => builder.append_value(Variant::Null),
        "true" => builder.append_value(true),
        "false" => builder.append_value(false),
        text if text.starts_with('"') => builder.append_value(parse::<String>(text)?.as_str()),
        text if text.starts_with('[') => {
            let mut list = builder.try_new_list()?;
            for element in parse::<Vec<&RawValue>>(text)? {
                append(element, &mut list, depth + 1)?;
            }
            list.finish();
        }
        text if text.starts_with('{') => {
            let mut object = builder.try_new_object()?;
            let JsonObject(mut members) = parse(text)?;
            // Sorted, the same object has the same bytes in whatever order its keys were written.
            members.sort_keys();
            for (name, value) in &members {
                append(value, &mut ObjectFieldBuilder::new(name, &mut object), depth + 1)?;
            }
            object.finish();
        }
        text => builder.append_value(number(text)?),
    }
    Ok(())
}

/// An integer if the text is one. Otherwise a double if that keeps the digits, or else a decimal if
/// that does, or else the nearest double. A whole number is never rounded.
fn number(text: &str) -> Result<Variant<'static, 'static>, ArrowError> {
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(narrowest_integer(integer));
    }

    let double = parse::<f64>(text)?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let double_keeps_digits = !fraction.is_empty()
        && double.to_string() == text.trim_end_matches('0').trim_end_matches('.');
    if !double_keeps_digits && let Some(decimal) = decimal(whole, fraction) {
        return Ok(Variant::from(decimal));
    }
    if !text.contains(['.', 'e', 'E']) {
        let reason = "a variant holds whole numbers of up to 38 digits; put this one in quotes";
        return Err(ArrowError::JsonError(reason.into()));
    }
    Ok(Variant::from(double))
}

fn narrowest_integer(integer: i64) -> Variant<'static, 'static> {
    if let Ok(byte) = i8::try_from(integer) {
        Variant::from(byte)
    } else if let Ok(short) = i16::try_from(integer) {
        Variant::from(short)
    } else if let Ok(int) = i32::try_from(integer) {
        Variant::from(int)
    } else {
        Variant::from(integer)
    }
}

/// The decimal with these digits around its point, unless they are too many or have an exponent.
fn decimal(whole: &str, fraction: &str) -> Option<VariantDecimal16> {
    let unscaled: i128 = [whole, fraction].concat().parse().ok()?;
    let scale = u8::try_from(fraction.len()).ok()?;
    VariantDecimal16::try_new(unscaled, scale).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_is_exact_or_refused() {
        let longest = "9".repeat(38);
        let variants =
            variant_from_json([Some(longest.as_str())].into_iter(), |_, error| Err(error));
        assert_eq!(variant_to_json(&variants.unwrap()).unwrap().value(0), longest);

        let too_long = format!("[{longest}1]");
        assert!(
            variant_from_json([Some(too_long.as_str())].into_iter(), |_, error| Err(error))
                .is_err()
        );
    }
}

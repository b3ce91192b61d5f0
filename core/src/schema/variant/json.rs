//! Variants from and to JSON, with every digit of their numbers.

use arrow::array::{Array, StringArray};
use arrow::error::ArrowError;
use parquet::variant::{
    ObjectFieldBuilder, Variant, VariantArrayBuilder, VariantBuilderExt, VariantDecimal16,
};
use serde_json::value::RawValue;

use super::object::JsonObject;
use super::{Kernel, from_parts, guarded};

const MAX_DEPTH: usize = 100;

/// Parses JSON texts into the values of a `variant` column.
///
/// A text that a variant cannot hold exactly goes to `on_error` with its row. If that returns `Ok`
/// the row is null, and otherwise its error is returned.
pub fn variant_from_json<'a>(
    texts: impl Iterator<Item = Option<&'a str>>,
    mut on_error: impl FnMut(usize, ArrowError) -> Kernel<()>,
) -> Kernel {
    let mut builder = VariantArrayBuilder::new(texts.size_hint().0);
    for (row, text) in texts.enumerate() {
        match text.map(|text| append(parse(text)?, &mut builder, 0)) {
            Some(Ok(())) => {}
            Some(Err(error)) => on_error(row, error).map(|()| builder.append_null())?,
            None => builder.append_null(),
        }
    }
    from_parts(&builder.build())
}

/// Prints the values of a `variant` column as JSON. It fails if one is damaged.
pub fn variant_to_json(array: &dyn Array) -> Kernel<StringArray> {
    guarded(|| parquet::variant::variant_to_json(&array.slice(0, array.len())))
}

fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Kernel<T> {
    serde_json::from_str(json)
        .map_err(|error| ArrowError::JsonError(format!("a variant must be JSON: {error}")))
}

fn append(json: &RawValue, builder: &mut impl VariantBuilderExt, depth: usize) -> Kernel<()> {
    if depth > MAX_DEPTH {
        return Err(ArrowError::JsonError(format!(
            "the nesting of a variant is over the limit of {MAX_DEPTH}"
        )));
    }
    match json.get() {
        "null" => builder.append_value(Variant::Null),
        text @ ("true" | "false") => builder.append_value(text == "true"),
        text if text.starts_with('"') => builder.append_value(parse::<String>(text)?.as_str()),
        text if text.starts_with('[') => {
            let mut list = builder.try_new_list()?;
            parse::<Vec<&RawValue>>(text)?
                .into_iter()
                .try_for_each(|element| append(element, &mut list, depth + 1))?;
            list.finish();
        }
        text if text.starts_with('{') => {
            let mut object = builder.try_new_object()?;
            let JsonObject(mut members) = parse(text)?;
            members.sort_keys();
            members.iter().try_for_each(|(name, value)| {
                append(value, &mut ObjectFieldBuilder::new(name, &mut object), depth + 1)
            })?;
            object.finish();
        }
        text => builder.append_value(number(text)?),
    }
    Ok(())
}

/// An integer, or a double if that keeps the digits, or else a decimal if that does.
fn number(text: &str) -> Kernel<Variant<'static, 'static>> {
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(i8::try_from(integer)
            .map(Variant::from)
            .or(i16::try_from(integer).map(Variant::from))
            .or(i32::try_from(integer).map(Variant::from))
            .unwrap_or(integer.into()));
    }
    let (double, (whole, fraction)) =
        (parse::<f64>(text)?, text.split_once('.').unwrap_or((text, "")));
    let decimal = || {
        VariantDecimal16::try_new(
            [whole, fraction].concat().parse().ok()?,
            fraction.len().try_into().ok()?,
        )
        .ok()
    };
    let is_kept = !fraction.is_empty()
        && double.to_string() == text.trim_end_matches('0').trim_end_matches('.');
    Ok(decimal().filter(|_| !is_kept).map_or(double.into(), Variant::from))
}

//! Variant columns. In memory a variant is always whole and unshredded: a `metadata` and a `value`.
//!
//! Files and the tail therefore go through one [`get`], and cannot disagree.

pub mod json;
pub mod leaves;
pub mod object;
pub mod path;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray};
use arrow::compute::{CastOptions, cast};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use parquet::variant::{GetOptions, Variant, VariantArray, unshred_variant, variant_get};

use self::path::VariantPath;
use crate::schema::{children, is_variant, variant_field};

type Kernel<T = ArrayRef> = Result<T, ArrowError>;

const EMPTY_METADATA: &[u8] = &[1, 0, 0];
const NULL_VALUE: &[u8] = &[0];

/// The variant crates panic on some malformed bytes.
pub fn guarded<T>(work: impl FnOnce() -> Kernel<T>) -> Kernel<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(ArrowError::InvalidArgumentError("a variant is malformed".into())))
}

/// From JSON text, or from a variant of any layout. A caller's bytes are validated.
pub fn canonical(array: &ArrayRef, is_from_caller: bool) -> Kernel {
    if array.data_type().is_string() {
        return json::variant_from_json(
            cast(array, &DataType::Utf8)?.as_string::<i32>().iter(),
            |_, error| Err(error),
        );
    }
    guarded(|| {
        let whole = from_parts(&unshred_variant(&VariantArray::try_new(array)?)?)?;
        if is_from_caller {
            parts(&whole)
                .flatten()
                .try_for_each(|(metadata, value)| Variant::try_new(metadata, value).map(drop))?;
        }
        Ok(whole)
    })
}

/// A row that is present but has no value holds the variant null.
fn from_parts(unshredded: &VariantArray) -> Kernel {
    let filled = |part: &ArrayRef, absent: &[u8]| {
        let part = cast(part, &DataType::Binary)?;
        if part.null_count() == 0 {
            return Kernel::Ok(part);
        }
        Ok(Arc::new(BinaryArray::from_iter_values(
            part.as_binary::<i32>().iter().map(|bytes| bytes.unwrap_or(absent)),
        )))
    };
    let columns = vec![
        filled(unshredded.metadata_column(), EMPTY_METADATA)?,
        filled(unshredded.value_column(), NULL_VALUE)?,
    ];
    Ok(Arc::new(StructArray::try_new(
        children(variant_field("").data_type()).into(),
        columns,
        unshredded.nulls().cloned(),
    )?))
}

/// Each row's metadata and value, of a canonical variant array.
fn parts(array: &dyn Array) -> impl Iterator<Item = Option<(&[u8], &[u8])>> {
    let [metadata, values] = [0, 1].map(|part| array.as_struct().column(part).as_binary::<i32>());
    (0..array.len())
        .map(move |row| array.is_valid(row).then(|| (metadata.value(row), values.value(row))))
}

pub fn get(array: &ArrayRef, path: &VariantPath, to: &FieldRef, is_lenient: bool) -> Kernel {
    let as_type = (!is_variant(to)).then(|| to.clone());
    let options = GetOptions {
        path: path.to_parquet(),
        as_type,
        cast_options: CastOptions { safe: is_lenient, ..CastOptions::default() },
    };
    let part = guarded(|| variant_get(array, options)).map_err(|error| match error {
        ArrowError::CastError(reason) => {
            ArrowError::CastError(format!("{reason}; try_variant_get gives null instead"))
        }
        other => other,
    })?;
    if is_variant(to) { canonical(&part, false) } else { Ok(part) }
}

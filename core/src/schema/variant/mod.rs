//! Variant columns, which hold semi-structured values in Parquet's variant encoding.
//!
//! A variant is two byte strings: the `metadata`, a dictionary of field names, and the `value`.
//! A file may *shred* it, which stores some of its fields as typed columns of their own. In memory
//! a variant is always *canonical*: unshredded, with both parts binary and not null. Rows from files
//! and from the tail therefore go through the same [`get`], and cannot disagree.

pub mod json;
pub mod leaves;
pub mod object;
pub mod path;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray};
use arrow::compute::{CastOptions, cast};
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use parquet::variant::{GetOptions, Variant, VariantArray, unshred_variant, variant_get};

use self::path::VariantPath;
use super::conform::Provenance;
use super::{children, is_variant, type_name, variant_field, with_article};

/// The encoding of a dictionary with no names.
const EMPTY_METADATA: &[u8] = &[1, 0, 0];
/// The encoding of the variant null, which is JSON's `null` and not SQL's.
const NULL_VALUE: &[u8] = &[0];

/// Runs a call into the variant crates, which panic on some malformed bytes, and turns a panic into
/// an error.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, ArrowError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(ArrowError::InvalidArgumentError("a variant is malformed".into())))
}

/// Canonical variants, from JSON text or from variants in any layout. A caller's are validated.
pub fn canonical(array: &ArrayRef, source: Provenance) -> Result<ArrayRef, ArrowError> {
    if array.data_type().is_string() {
        let texts = cast(array, &DataType::Utf8)?;
        return json::variant_from_json(texts.as_string::<i32>().iter(), |_, error| Err(error));
    }

    guarded(|| {
        let unshredded = unshred_variant(&VariantArray::try_new(array)?)?;
        let variants = from_unshredded(&unshredded)?;
        if source != Provenance::Stored {
            validate(variants.as_struct())?;
        }
        Ok(variants)
    })
}

/// The canonical form of unshredded variants. A row that is present but has no value gets the
/// variant null.
fn from_unshredded(unshredded: &VariantArray) -> Result<ArrayRef, ArrowError> {
    let metadata = binary_without_nulls(unshredded.metadata_column(), EMPTY_METADATA)?;
    let values = binary_without_nulls(unshredded.value_column(), NULL_VALUE)?;

    let fields: Fields = children(variant_field("").data_type()).into();
    let nulls = unshredded.nulls().cloned();
    Ok(Arc::new(StructArray::try_new(fields, vec![metadata, values], nulls)?))
}

/// The same bytes as a plain binary array, with `filler` in place of each null.
fn binary_without_nulls(array: &ArrayRef, filler: &[u8]) -> Result<ArrayRef, ArrowError> {
    let binary = cast(array, &DataType::Binary)?;
    if binary.null_count() == 0 {
        return Ok(binary);
    }
    let filled = binary.as_binary::<i32>().iter().map(|bytes| bytes.unwrap_or(filler));
    Ok(Arc::new(BinaryArray::from_iter_values(filled)))
}

/// Checks the bytes of each canonical variant that is not null.
fn validate(variants: &StructArray) -> Result<(), ArrowError> {
    let metadata = variants.column(0).as_binary::<i32>();
    let values = variants.column(1).as_binary::<i32>();
    for row in 0..variants.len() {
        if variants.is_valid(row) {
            Variant::try_new(metadata.value(row), values.value(row))?;
        }
    }
    Ok(())
}

/// The part of each variant at `path`, as the type of `to`. It is null where the path leads nowhere.
///
/// A part of another type gives null if `is_lenient`, and is an error otherwise.
pub fn get(
    array: &ArrayRef,
    path: &VariantPath,
    to: &FieldRef,
    is_lenient: bool,
) -> Result<ArrayRef, ArrowError> {
    let options = GetOptions {
        path: path.to_parquet(),
        // With no type, the part comes back as a variant.
        as_type: (!is_variant(to)).then(|| to.clone()),
        cast_options: CastOptions { safe: is_lenient, ..CastOptions::default() },
    };
    let part = guarded(|| variant_get(array, options)).map_err(|error| match error {
        // Parquet's own reason prints the value and the path as Rust does.
        ArrowError::CastError(_) => ArrowError::CastError(format!(
            "a variant's part is not {}; try_variant_get gives null instead",
            with_article(type_name(to))
        )),
        other => other,
    })?;

    if is_variant(to) { canonical(&part, Provenance::Stored) } else { Ok(part) }
}

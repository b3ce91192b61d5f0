//! Variants as JSON text, which is how rows hold them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use freshlake_core::internal::error::schema_mismatch;

use crate::Result;
use crate::types::{children, is_variant, list_of, map_of, variant_to_json};

/// The same fields with a string for each variant, at any depth.
pub fn fields_as_text(fields: &Fields) -> Fields {
    fields.iter().map(|field| field_as_text(field)).collect()
}

fn field_as_text(field: &Field) -> Field {
    if is_variant(field) {
        // Under a null struct, a string that cannot be null would be empty, which is not JSON.
        return Field::new(field.name(), DataType::Utf8, true);
    }
    let data_type = match (field.data_type(), children(field.data_type())) {
        (DataType::Struct(fields), _) => DataType::Struct(fields_as_text(fields)),
        (DataType::List(element), _) => list_of(field_as_text(element)),
        (DataType::Map(..), [key, value]) => map_of(field_as_text(key), field_as_text(value)),
        (other, _) => other.clone(),
    };
    Field::new(field.name(), data_type, field.is_nullable())
}

/// The same columns with each variant, at any depth, printed as JSON.
pub fn columns_as_text(fields: &Fields, columns: &[ArrayRef]) -> Result<(Fields, Vec<ArrayRef>)> {
    let mut text_fields = Vec::with_capacity(fields.len());
    let mut text_columns = Vec::with_capacity(fields.len());
    for (field, column) in fields.iter().zip(columns) {
        let column = array_as_text(field, column)?;
        text_fields.push(field_of(field, &column));
        text_columns.push(column);
    }
    Ok((text_fields.into(), text_columns))
}

fn array_as_text(field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    if is_variant(field) {
        let texts = variant_to_json(array.as_ref())
            .map_err(|error| schema_mismatch(field.name(), format!("cannot be read: {error}")))?;
        return Ok(Arc::new(texts));
    }
    if !has_variant(field) {
        return Ok(array.clone());
    }

    let nulls = array.nulls().cloned();
    match array.data_type() {
        DataType::Struct(_) => Ok(Arc::new(struct_as_text(array.as_struct())?)),
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            let values = array_as_text(element, list.values())?;
            let element = Arc::new(field_of(element, &values));
            Ok(Arc::new(ListArray::try_new(element, list.offsets().clone(), values, nulls)?))
        }
        DataType::Map(entry, is_sorted) => {
            let map = array.as_map();
            let entries = struct_as_text(map.entries())?;
            let entry = Arc::new(Field::new(entry.name(), entries.data_type().clone(), false));
            let offsets = map.offsets().clone();
            Ok(Arc::new(MapArray::try_new(entry, offsets, entries, nulls, *is_sorted)?))
        }
        _ => Ok(array.clone()),
    }
}

fn struct_as_text(array: &StructArray) -> Result<StructArray> {
    let (fields, columns) = columns_as_text(array.fields(), array.columns())?;
    Ok(StructArray::try_new(fields, columns, array.nulls().cloned())?)
}

fn has_variant(field: &Field) -> bool {
    is_variant(field) || children(field.data_type()).iter().any(|child| has_variant(child))
}

/// A field with the name and nullability of `field`, and the type of `array`.
pub fn field_of(field: &Field, array: &ArrayRef) -> Field {
    Field::new(field.name(), array.data_type().clone(), field.is_nullable())
}

//! Column types. A table holds each Delta type as exactly one Arrow type, its *canonical* one.
//!
//! A type is passed around as a [`Field`], often a nameless one, because only a field's metadata
//! tells a `variant` from a struct.

mod canonical;
pub mod conform;
pub mod ddl;
pub mod delta;
pub mod exact;
pub mod mapping;
mod type_names;
pub mod variant;
pub mod widening;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};

pub use self::canonical::{canonical_fields, canonical_scalar};
pub use self::type_names::{data_type_name, type_name, with_article};

/// The most column names that a message lists.
const MAX_LISTED_COLUMNS: usize = 40;

const EXTENSION_KEY: &str = "ARROW:extension:name";
const VARIANT_EXTENSION: &str = "arrow.parquet.variant";

/// A nullable `variant` column: semi-structured values in the Parquet variant encoding.
///
/// A writer takes JSON text for such a column, or Arrow variants, shredded or not.
pub fn variant_field(name: impl Into<String>) -> Field {
    let parts = ["metadata", "value"].map(|part| Field::new(part, DataType::Binary, false));
    let data_type = DataType::Struct(Fields::from(parts.to_vec()));
    Field::new(name, data_type, true).with_metadata([(EXTENSION_KEY, VARIANT_EXTENSION)])
}

/// Whether a field is a `variant`, which Arrow holds as a struct with an extension name.
pub fn is_variant(field: &Field) -> bool {
    field.extension_type_name() == Some(VARIANT_EXTENSION)
}

/// Whether Delta takes two names of columns or fields for the same. It ignores case.
pub fn is_same_name(left: &str, right: &str) -> bool {
    let left = left.chars().flat_map(char::to_lowercase);
    let right = right.chars().flat_map(char::to_lowercase);
    left.eq(right)
}

/// The position of the field with exactly this name, or else of one that has it in another case.
pub fn position_of(fields: &Fields, name: &str) -> Option<usize> {
    match fields.find(name) {
        Some((position, _)) => Some(position),
        None => fields.iter().position(|field| is_same_name(field.name(), name)),
    }
}

/// The Arrow type of a `timestamp`, or of a `timestamp_ntz` if `is_utc` is false.
///
/// Both count microseconds.
pub fn timestamp(is_utc: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into()))
}

/// The Arrow type of an `array`. The element keeps its type and nullability, and is renamed.
pub fn list_of(element: Field) -> DataType {
    DataType::List(Arc::new(element.with_name("element")))
}

/// The Arrow type of a `map`. The key and the value are renamed, and the key is made not null.
pub fn map_of(key: Field, value: Field) -> DataType {
    let key = key.with_name("key").with_nullable(false);
    let value = value.with_name("value");
    let entry = Field::new_struct("key_value", vec![key, value], false);
    DataType::Map(Arc::new(entry), false)
}

/// The fields directly inside a type: a struct's own, a list's element, a map's key and value.
///
/// Other types have none.
pub fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => std::slice::from_ref(element),
        DataType::Map(entry, _) => children(entry.data_type()),
        _ => &[],
    }
}

/// The fields of the struct that a type is, or that it holds as an array's elements or a map's values.
pub fn struct_within(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields),
        collection => struct_within(children(collection).last()?.data_type()),
    }
}

/// Whether the field, or one at any depth inside it, passes the test.
pub fn any_field(field: &Field, test: &impl Fn(&Field) -> bool) -> bool {
    test(field) || children(field.data_type()).iter().any(|child| any_field(child, test))
}

/// The names of the first columns, as a list for a message.
pub fn column_names(schema: &Schema) -> String {
    let listed = schema.fields().iter().take(MAX_LISTED_COLUMNS);
    let mut names: Vec<&str> = listed.map(|field| field.name().as_str()).collect();
    if schema.fields().len() > MAX_LISTED_COLUMNS {
        names.push("...");
    }
    names.join(", ")
}

//! Column types. A table holds each Delta type as exactly one Arrow type, its *canonical* one.

pub mod conform;
pub mod ddl;
pub mod delta;
pub mod variant;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};

use crate::base::Result;
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_NESTING};

const EXTENSION_KEY: &str = "ARROW:extension:name";
const VARIANT_EXTENSION: &str = "arrow.parquet.variant";

/// A nullable `variant` column: semi-structured values in the Parquet variant encoding.
pub fn variant_field(name: impl Into<String>) -> Field {
    let parts = ["metadata", "value"].map(|part| Field::new(part, DataType::Binary, false));
    Field::new(name, DataType::Struct(Fields::from(parts.to_vec())), true)
        .with_metadata([(EXTENSION_KEY, VARIANT_EXTENSION)])
}

/// Whether a field is a `variant`, which Arrow holds as a struct with an extension name.
pub fn is_variant(field: &Field) -> bool {
    field.extension_type_name() == Some(VARIANT_EXTENSION)
}

/// Delta matches the names of columns and fields without regard to case.
pub fn is_same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The position of the field with exactly this name, or else of one that has it in another case.
pub fn position_of(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.find(name).map(|(position, _)| position);
    exact.or_else(|| fields.iter().position(|field| is_same_name(field.name(), name)))
}

/// The type of a `timestamp`, or with `is_utc` false of a `timestamp_ntz`.
pub fn timestamp(is_utc: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into()))
}

/// The type of an `array`. The element's name does not matter.
pub fn list_of(element: Field) -> DataType {
    DataType::List(Arc::new(element.with_name("element")))
}

/// The type of a `map`. The names of the key and the value do not matter.
pub fn map_of(key: Field, value: Field) -> DataType {
    let entry = vec![key.with_name("key").with_nullable(false), value.with_name("value")];
    DataType::Map(Arc::new(Field::new_struct("key_value", entry, false)), false)
}

/// The fields directly inside a type: a struct's own, a list's element, a map's key and value.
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

/// Whether the field, or one at any depth inside it, passes the test.
pub fn any_field(field: &Field, test: &impl Fn(&Field) -> bool) -> bool {
    test(field) || children(field.data_type()).iter().any(|child| any_field(child, test))
}

/// The canonical type that holds every value of a scalar type.
pub fn canonical_scalar(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 => data_type.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, zone) => timestamp(zone.is_some()),
        &(Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s))
            if (1..=38).contains(&p) && (0..=p as i8).contains(&s) =>
        {
            Decimal128(p, s)
        }
        Dictionary(_, values) => canonical_scalar(values)?,
        _ => return None,
    })
}

/// The fields with canonical types and no metadata. Delta matches names without case.
pub fn canonical_fields(fields: &Fields) -> Result<Fields> {
    canonical_siblings(fields, 0)
}

fn canonical_siblings(fields: &Fields, depth: usize) -> Result<Fields> {
    let mut names = HashSet::new();
    let canonical = |field: &FieldRef| match field.name() {
        name if name.is_empty() => Err(invalid_definition("schema", "a column has no name")),
        // Arrow's C interface ends a name at NUL, so most other engines could not open the table.
        name if name.contains('\0') => Err(invalid_definition(
            name.escape_debug(),
            "a name cannot hold the NUL character; rename the column",
        )),
        name if !names.insert(name.to_lowercase()) => {
            Err(invalid_definition(name, "two columns have this name, ignoring case; rename one"))
        }
        name => canonical_field(field, name, depth),
    };
    fields.iter().map(canonical).collect()
}

fn canonical_field(field: &Field, column: &str, depth: usize) -> Result<Field> {
    limits::check("the nesting of a column", depth, MAX_NESTING)?;
    if is_variant(field) {
        return Ok(variant_field(field.name()).with_nullable(field.is_nullable()));
    }
    let inner = |child| canonical_field(child, column, depth + 1);
    let data_type = match (field.data_type(), children(field.data_type())) {
        (DataType::Struct(_), []) => {
            return Err(invalid_definition(column, "a struct needs at least one field"));
        }
        (DataType::Struct(fields), _) => DataType::Struct(canonical_siblings(fields, depth + 1)?),
        (DataType::Map(..), [key, value]) => map_of(inner(key)?, inner(value)?),
        (_, [element]) => list_of(inner(element)?),
        (other, _) => canonical_scalar(other).ok_or_else(|| {
            invalid_definition(
                column,
                format!("Delta has no type for {other}; cast the column first"),
            )
        })?,
    };
    Ok(Field::new(field.name(), data_type, field.is_nullable()))
}

const SCALAR_NAMES: [(&str, DataType); 10] = [
    ("boolean", DataType::Boolean),
    ("byte", DataType::Int8),
    ("short", DataType::Int16),
    ("integer", DataType::Int32),
    ("long", DataType::Int64),
    ("float", DataType::Float32),
    ("double", DataType::Float64),
    ("string", DataType::Utf8),
    ("binary", DataType::Binary),
    ("date", DataType::Date32),
];

/// The nameless, nullable field of a type that Delta spells as one word, such as `decimal(9,2)`.
fn named_type(name: &str) -> Option<Field> {
    let data_type = match name {
        "variant" => return Some(variant_field("")),
        "timestamp" | "timestamp_ntz" => timestamp(name == "timestamp"),
        _ => match name
            .strip_prefix("decimal(")
            .and_then(|rest| rest.strip_suffix(')')?.split_once(','))
        {
            Some((precision, scale)) => canonical_scalar(&DataType::Decimal128(
                precision.trim().parse().ok()?,
                scale.trim().parse().ok()?,
            ))?,
            None => SCALAR_NAMES.into_iter().find(|(known, _)| *known == name)?.1,
        },
    };
    Some(Field::new("", data_type, true))
}

/// A field's type as [`parse_schema`](crate::parse_schema) reads it, such as `array<long>`.
pub fn type_name(field: &Field) -> String {
    if is_variant(field) { "variant".into() } else { data_type_name(field.data_type()) }
}

pub fn data_type_name(data_type: &DataType) -> String {
    match (data_type, children(data_type)) {
        (DataType::Timestamp(TimeUnit::Microsecond, Some(_)), _) => "timestamp".into(),
        (DataType::Timestamp(TimeUnit::Microsecond, None), _) => "timestamp_ntz".into(),
        (DataType::Decimal128(precision, scale), _) => format!("decimal({precision},{scale})"),
        (DataType::Struct(_), fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{} {}", field.name(), type_name(field)))
                .collect();
            format!("struct<{}>", fields.join(", "))
        }
        (DataType::Map(..), [key, value]) => {
            format!("map<{}, {}>", type_name(key), type_name(value))
        }
        (_, [element]) => format!("array<{}>", type_name(element)),
        _ => SCALAR_NAMES
            .iter()
            .find(|(_, known)| known == data_type)
            .map_or_else(|| data_type.to_string(), |(name, _)| (*name).into()),
    }
}

/// The first few names, for a message.
pub fn column_names(schema: &Schema) -> String {
    let names: Vec<_> =
        schema.fields().iter().take(40).map(|field| field.name().as_str()).collect();
    names.join(", ") + if schema.fields().len() > names.len() { ", ..." } else { "" }
}

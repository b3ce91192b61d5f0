//! Schemas in the JSON form that the Delta log holds as `schemaString`.

use std::fmt::Display;

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};

use super::type_names::named_type;
use super::widening::TYPE_CHANGES;
use super::{children, is_variant, list_of, map_of, type_name};
use crate::base::error::{corrupt, unsupported};
use crate::base::{Error, Result};

/// The type of a column that is always null. Other engines make such columns; we only read them.
pub const VOID: &str = "void";

/// The JSON of a struct with these fields, which is also that of a schema.
pub fn to_json(fields: &Fields) -> Value {
    let fields: Vec<Value> = fields.iter().map(|field| field_to_json(field)).collect();
    json!({"type": "struct", "fields": fields})
}

/// The JSON of one column, or of one field of a struct.
pub fn field_to_json(field: &Field) -> Value {
    json!({
        "name": field.name(),
        "type": type_to_json(field),
        "nullable": field.is_nullable(),
        "metadata": {},
    })
}

fn type_to_json(field: &Field) -> Value {
    match (field.data_type(), children(field.data_type())) {
        (DataType::Struct(fields), _) if !is_variant(field) => to_json(fields),
        (DataType::List(_), [element]) => json!({
            "type": "array",
            "elementType": type_to_json(element),
            "containsNull": element.is_nullable(),
        }),
        (DataType::Map(..), [key, value]) => json!({
            "type": "map",
            "keyType": type_to_json(key),
            "valueType": type_to_json(value),
            "valueContainsNull": value.is_nullable(),
        }),
        _ => type_name(field).into(),
    }
}

/// A schema that was read from the log.
#[derive(Default)]
pub struct ParsedSchema {
    /// The columns, in canonical types and without the log's metadata.
    pub fields: Fields,
    /// Every key in the metadata of a field at any depth. Some Delta features show only here.
    pub metadata_keys: Vec<String>,
    /// The name of each field that records changes of its type, with that record.
    pub type_changes: Vec<(String, Value)>,
}

/// Reads a `schemaString`. It fails if that is malformed, or has a type that Freshlake lacks.
///
/// Empty text gives no columns. Some engines create a table so, and give it a schema later.
pub fn parse(text: &str) -> Result<ParsedSchema> {
    let mut parsed = ParsedSchema::default();
    if !text.is_empty() {
        let json: Value = serde_json::from_str(text).map_err(malformed)?;
        parsed.fields = read_fields(&json, &mut parsed)?;
    }
    Ok(parsed)
}

/// Reads the fields of a struct, and notes in `parsed` what their metadata says.
fn read_fields(json: &Value, parsed: &mut ParsedSchema) -> Result<Fields> {
    let members = json["fields"].as_array().ok_or_else(|| malformed("a struct has no fields"))?;

    let mut fields = Vec::with_capacity(members.len());
    for member in members {
        let name = member["name"].as_str().ok_or_else(|| malformed("a field has no name"))?;
        if let Some(metadata) = member["metadata"].as_object() {
            parsed.metadata_keys.extend(metadata.keys().cloned());
            if let Some(changes) = metadata.get(TYPE_CHANGES) {
                parsed.type_changes.push((name.to_owned(), changes.clone()));
            }
        }
        let field = read_type(&member["type"], parsed)?;
        fields.push(with_null_flag(field.with_name(name), &member["nullable"]));
    }
    Ok(fields.into())
}

/// Reads a type as a nameless, nullable field.
fn read_type(json: &Value, parsed: &mut ParsedSchema) -> Result<Field> {
    match json.as_str() {
        Some(VOID) => return Ok(Field::new("", DataType::Null, true)),
        Some(name) => {
            return named_type(name)
                .ok_or_else(|| unsupported("read", name, "Freshlake lacks this column type"));
        }
        None => {}
    }

    let data_type = match json["type"].as_str() {
        Some("struct") => DataType::Struct(read_fields(json, parsed)?),
        Some("array") => {
            let element = read_type(&json["elementType"], parsed)?;
            list_of(with_null_flag(element, &json["containsNull"]))
        }
        Some("map") => {
            let key = read_type(&json["keyType"], parsed)?;
            let value = read_type(&json["valueType"], parsed)?;
            map_of(key, with_null_flag(value, &json["valueContainsNull"]))
        }
        _ => return Err(malformed(format!("{json} is not a type"))),
    };
    Ok(Field::new("", data_type, true))
}

/// Nulls are allowed unless the flag is present and false. A void field has nothing else to hold.
fn with_null_flag(field: Field, flag: &Value) -> Field {
    let allows_null = flag.as_bool().unwrap_or(true) || field.data_type().is_null();
    field.with_nullable(allows_null)
}

pub(super) fn malformed(reason: impl Display) -> Error {
    corrupt("the schema in the log", reason)
}

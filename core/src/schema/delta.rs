//! Schemas in the JSON form that the Delta log holds as `schemaString`.

use std::fmt::Display;

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};

use super::type_names::named_type;
use super::{children, is_variant, list_of, map_of, type_name};
use crate::base::error::{corrupt, unsupported};
use crate::base::{Error, Result};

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
}

/// Reads a `schemaString`. It fails if that is malformed, or has a type that Freshlake lacks.
pub fn parse(text: &str) -> Result<ParsedSchema> {
    let json: Value = serde_json::from_str(text).map_err(malformed)?;
    let mut metadata_keys = Vec::new();
    let fields = read_fields(&json, &mut metadata_keys)?;
    Ok(ParsedSchema { fields, metadata_keys })
}

fn read_fields(json: &Value, metadata_keys: &mut Vec<String>) -> Result<Fields> {
    let members = json["fields"].as_array().ok_or_else(|| malformed("a struct has no fields"))?;

    let mut fields = Vec::with_capacity(members.len());
    for member in members {
        if let Some(metadata) = member["metadata"].as_object() {
            metadata_keys.extend(metadata.keys().cloned());
        }
        let name = member["name"].as_str().ok_or_else(|| malformed("a field has no name"))?;
        let field = read_type(&member["type"], metadata_keys)?;
        fields.push(field.with_name(name).with_nullable(allows_null(&member["nullable"])));
    }
    Ok(fields.into())
}

/// Reads a type as a nameless, nullable field.
fn read_type(json: &Value, metadata_keys: &mut Vec<String>) -> Result<Field> {
    if let Some(name) = json.as_str() {
        return named_type(name)
            .ok_or_else(|| unsupported("read", name, "Freshlake lacks this column type"));
    }

    let data_type = match json["type"].as_str() {
        Some("struct") => DataType::Struct(read_fields(json, metadata_keys)?),
        Some("array") => {
            let element = read_type(&json["elementType"], metadata_keys)?;
            list_of(element.with_nullable(allows_null(&json["containsNull"])))
        }
        Some("map") => {
            let key = read_type(&json["keyType"], metadata_keys)?;
            let value = read_type(&json["valueType"], metadata_keys)?;
            map_of(key, value.with_nullable(allows_null(&json["valueContainsNull"])))
        }
        _ => return Err(malformed(format!("{json} is not a type"))),
    };
    Ok(Field::new("", data_type, true))
}

/// Nulls are allowed unless the flag is present and false.
fn allows_null(flag: &Value) -> bool {
    flag.as_bool().unwrap_or(true)
}

fn malformed(reason: impl Display) -> Error {
    corrupt("the schema in the log", reason)
}

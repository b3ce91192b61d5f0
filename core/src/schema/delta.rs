//! Schemas as the Delta log spells them, in JSON.

use arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};

use super::{children, is_variant, list_of, map_of, named_type, type_name};
use crate::base::error::corrupt;
use crate::base::{Error, Result};

pub fn to_json(fields: &Fields) -> Value {
    json!({"type": "struct", "fields": fields.iter().map(|field| field_to_json(field)).collect::<Vec<_>>()})
}

pub fn field_to_json(field: &Field) -> Value {
    json!({"name": field.name(), "type": type_to_json(field), "nullable": field.is_nullable(), "metadata": {}})
}

fn type_to_json(field: &Field) -> Value {
    match (field.data_type(), children(field.data_type())) {
        (DataType::Struct(fields), _) if !is_variant(field) => to_json(fields),
        (DataType::List(_), [element]) => {
            json!({"type": "array", "elementType": type_to_json(element), "containsNull": element.is_nullable()})
        }
        (DataType::Map(..), [key, value]) => json!({
            "type": "map", "keyType": type_to_json(key), "valueType": type_to_json(value), "valueContainsNull": value.is_nullable(),
        }),
        _ => type_name(field).into(),
    }
}

/// A schema's fields, and every key of their metadata at any depth.
#[derive(Default)]
pub struct ParsedSchema {
    pub fields: Fields,
    pub metadata_keys: Vec<String>,
}

pub fn parse(text: &str) -> Result<ParsedSchema> {
    let mut parsed = ParsedSchema::default();
    parsed.fields = parsed.read_fields(&serde_json::from_str(text).map_err(malformed)?)?;
    Ok(parsed)
}

impl ParsedSchema {
    fn read_fields(&mut self, json: &Value) -> Result<Fields> {
        let fields =
            json["fields"].as_array().ok_or_else(|| malformed("a struct has no fields"))?;
        let read = |field: &Value| {
            self.metadata_keys.extend(
                field["metadata"].as_object().into_iter().flat_map(|keys| keys.keys().cloned()),
            );
            let name = field["name"].as_str().ok_or_else(|| malformed("a field has no name"))?;
            Ok(self.read_type(&field["type"], &field["nullable"])?.with_name(name))
        };
        fields.iter().map(read).collect()
    }

    fn read_type(&mut self, json: &Value, nullable: &Value) -> Result<Field> {
        let nested = |data_type| Field::new("", data_type, true);
        let field = match (json.as_str(), json["type"].as_str()) {
            (Some(name), _) => named_type(name).ok_or_else(|| Error::Unsupported {
                action: "read",
                feature: name.into(),
                reason: "Freshlake lacks this column type",
            })?,
            (_, Some("struct")) => nested(DataType::Struct(self.read_fields(json)?)),
            (_, Some("array")) => {
                nested(list_of(self.read_type(&json["elementType"], &json["containsNull"])?))
            }
            (_, Some("map")) => nested(map_of(
                self.read_type(&json["keyType"], &Value::Null)?,
                self.read_type(&json["valueType"], &json["valueContainsNull"])?,
            )),
            _ => return Err(malformed(format!("{json} is not a type"))),
        };
        Ok(field.with_nullable(nullable.as_bool().unwrap_or(true)))
    }
}

fn malformed(reason: impl std::fmt::Display) -> Error {
    corrupt("the schema in the log", reason)
}

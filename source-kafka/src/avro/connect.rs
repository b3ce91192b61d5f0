//! From an Avro schema back to the Kafka Connect schema that it was made from.
//!
//! Connect's converter keeps what Avro has no word for in attributes such as `connect.name`.

use std::collections::HashMap;

use serde_json::{Value, json};

/// It has only what tells how values are encoded. `Null` stands for a type that Connect lacks.
pub fn connect_schema(avro: &Value) -> Value {
    convert(avro, &mut HashMap::new())
}

/// `named` has the records, enums and fixed types so far, by the last parts of their names.
fn convert(avro: &Value, named: &mut HashMap<String, Value>) -> Value {
    let kind = match avro {
        Value::Array(branches) => {
            let mut others = branches
                .iter()
                .filter(|branch| *branch != "null")
                .map(|branch| convert(branch, named));
            let first = others.next();
            return first.filter(|_| others.count() == 0).unwrap_or_default();
        }
        Value::String(kind) => kind.as_str(),
        _ => avro["type"].as_str().unwrap_or_default(),
    };

    let mut connect = match kind {
        "boolean" | "float" | "double" | "string" | "bytes" => json!({"type": kind}),
        "int" => json!({"type": avro["connect.type"].as_str().unwrap_or("int32")}),
        "long" => json!({"type": "int64"}),
        "enum" => json!({"type": "string"}),
        "fixed" => json!({"type": "bytes"}),
        "array" => json!({"type": "array", "items": convert(&avro["items"], named)}),
        "map" => {
            json!({"type": "map", "keys": {"type": "string"}, "values": convert(&avro["values"], named)})
        }
        "record" => json!({"type": "struct", "fields": fields(avro, named)}),
        name => return named.get(last_part(name)).cloned().unwrap_or_default(),
    };
    for (attribute, member) in [("connect.name", "name"), ("connect.parameters", "parameters")] {
        if let Some(value) = avro.get(attribute) {
            connect[member] = value.clone();
        }
    }
    if let Some(name) = avro["name"].as_str() {
        named.insert(last_part(name).into(), connect.clone());
    }
    connect
}

fn fields(record: &Value, named: &mut HashMap<String, Value>) -> Vec<Value> {
    let convert_field = |field: &Value| {
        let mut connect = convert(&field["type"], named);
        connect["field"] = field["name"].clone();
        connect
    };
    record["fields"].as_array().into_iter().flatten().map(convert_field).collect()
}

fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_references_are_followed() {
        let day = json!({"type": "int", "connect.name": "io.debezium.time.Date"});
        let row = json!({"type": "record", "name": "Value", "fields": [{"name": "day", "type": ["null", day]}]});
        let fields = json!([{"name": "before", "type": ["null", row]}, {"name": "after", "type": ["null", "shop.Value"]}]);

        let connect =
            connect_schema(&json!({"type": "record", "name": "Envelope", "fields": fields}));
        let expected = json!([{"type": "int32", "name": "io.debezium.time.Date", "field": "day"}]);
        assert_eq!(
            connect["fields"][1],
            json!({"type": "struct", "fields": expected, "field": "after"})
        );
    }
}

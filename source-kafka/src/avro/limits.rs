//! Refusing a schema under which a few bytes could stand for any amount of memory or work.

use std::collections::HashSet;

use serde_json::Value;

/// A null of a `fixed` type takes as much memory as a value does.
const MAX_FIXED_BYTES: u64 = 4096;

pub fn check(schema: &Value) -> Result<(), String> {
    Walk::default().takes_bytes(schema).map(drop)
}

#[derive(Default)]
struct Walk {
    /// The names, without their namespaces, of the types whose values have no bytes.
    empty_types: HashSet<String>,
}

impl Walk {
    /// Checks a type, and says whether each of its values has at least one byte.
    fn takes_bytes(&mut self, schema: &Value) -> Result<bool, String> {
        let takes_bytes = match (schema, schema["type"].as_str()) {
            (Value::String(name), _) => {
                name != "null" && !self.empty_types.contains(last_part(name))
            }
            (Value::Array(branches), _) => {
                for branch in branches {
                    self.takes_bytes(branch)?;
                }
                true
            }
            (_, Some("record" | "error")) => {
                let mut any_takes_bytes = false;
                for field in schema["fields"].as_array().into_iter().flatten() {
                    any_takes_bytes |= self.takes_bytes(&field["type"])?;
                }
                any_takes_bytes
            }
            (_, Some("array")) if !self.takes_bytes(&schema["items"])? => {
                return Err(
                    "it has an array whose items can only be null or empty; give them a type"
                        .into(),
                );
            }
            (_, Some("array")) => true,
            (_, Some("map")) => self.takes_bytes(&schema["values"]).map(|_| true)?,
            (_, Some("fixed")) if schema["size"].as_u64() > Some(MAX_FIXED_BYTES) => {
                return Err(format!(
                    "it has a `fixed` type past the limit of {MAX_FIXED_BYTES} bytes; use `bytes`"
                ));
            }
            (_, Some("fixed")) => schema["size"] != 0,
            (Value::Object(members), _) if let Some(inner) = members.get("type") => {
                self.takes_bytes(inner)?
            }
            _ => true,
        };
        if !takes_bytes && let Some(name) = schema["name"].as_str() {
            self.empty_types.insert(last_part(name).into());
        }
        Ok(takes_bytes)
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_type_whose_size_its_bytes_do_not_bound_is_refused() {
        let array = |items| json!({"type": "array", "items": items});
        let fixed = |size: u64| json!({"type": "fixed", "name": "F", "size": size});
        let empty =
            json!({"type": "record", "name": "a.Empty", "fields": [{"name": "n", "type": "null"}]});
        let cases = [
            (array(json!("long")), true),
            (array(json!(["null", "long"])), true),
            (fixed(16), true),
            (empty.clone(), true),
            (array(json!("null")), false),
            (array(json!({"type": "null"})), false),
            (array(fixed(0)), false),
            (array(empty.clone()), false),
            (json!([empty, array(json!("Empty"))]), false),
            (json!({"type": "map", "values": ["null", fixed(1 << 31)]}), false),
        ];
        for (schema, is_taken) in cases {
            assert_eq!(check(&schema).is_ok(), is_taken, "{schema}");
        }
    }
}

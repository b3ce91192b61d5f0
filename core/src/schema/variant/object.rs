//! A JSON object in which no key is repeated.

use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's members in the order written, with their values unparsed.
///
/// A plain map would keep the last value of a repeated key, and silently drop the others.
#[derive(Default)]
pub struct JsonObject<'a>(pub IndexMap<String, &'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for JsonObject<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

// An empty object is its own visitor, and fills itself.
impl<'de: 'a, 'a> Visitor<'de> for JsonObject<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self, A::Error> {
        let Self(mut members) = self;
        while let Some((key, value)) = input.next_entry::<String, &'de RawValue>()? {
            match members.entry(key) {
                Entry::Vacant(member) => {
                    member.insert(value);
                }
                Entry::Occupied(member) => {
                    let reason = format!("it has the key `{}` twice", member.key());
                    return Err(A::Error::custom(reason));
                }
            }
        }
        Ok(Self(members))
    }
}

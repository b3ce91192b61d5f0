//! A JSON object in which no key is repeated.

use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's members in the order written, with their values unparsed.
///
/// A plain map would keep the last value of a repeated key, and drop the others without a word.
#[derive(Default)]
pub struct JsonObject<'a>(pub IndexMap<String, &'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for JsonObject<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for JsonObject<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = members.next_entry::<String, &'de RawValue>()? {
            match self.0.entry(key) {
                Entry::Vacant(member) => member.insert(value),
                Entry::Occupied(member) => {
                    return Err(A::Error::custom(format!(
                        "it has the key `{}` twice",
                        member.key()
                    )));
                }
            };
        }
        Ok(self)
    }
}

//! A JSON object in which no key is repeated.

use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's members in the order written, with their values unparsed.
pub type Members<'a> = IndexMap<String, &'a RawValue>;

/// Parses into [`Members`], and refuses a repeated key. A plain map would keep that key's last
/// value, and silently drop the others.
#[derive(Default)]
pub struct JsonObject<'a> {
    pub members: Members<'a>,
}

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

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = input.next_entry::<String, &'de RawValue>()? {
            match self.members.entry(key) {
                Entry::Vacant(member) => member.insert(value),
                Entry::Occupied(member) => {
                    let key = member.key();
                    return Err(A::Error::custom(format!("it has the key `{key}` twice")));
                }
            };
        }
        Ok(self)
    }
}

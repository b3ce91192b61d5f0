//! Which source table's events a run takes. One table's delete must never remove another's row.

use std::sync::{Arc, OnceLock};

use glob::Pattern;
use serde_json::Value;

use super::time_units::TimeUnits;
use crate::message::{Message, Remedy};

/// Clones share the table that came first, so that it holds for all the inputs of a run.
#[derive(Clone, Default)]
pub struct SourceTables {
    pattern: Option<Pattern>,
    first: Arc<OnceLock<String>>,
    /// The units that these tables count times in, which also hold for the whole run.
    pub(super) time_units: TimeUnits,
}

impl SourceTables {
    /// The tables that match, as `table`, `schema.table` or `db.schema.table`.
    pub fn matching(pattern: &str) -> Result<Self, glob::PatternError> {
        Ok(Self { pattern: Some(Pattern::new(pattern)?), ..Self::default() })
    }

    /// Whether the run takes an event with this `source`. Without a pattern, a second table is an error.
    pub fn takes(&self, source: &Value) -> Result<bool, Message> {
        let part = |name: &str| source[name].as_str().filter(|part| !part.is_empty());
        let Some(table) = part("table").or_else(|| part("collection")) else { return Ok(true) };
        let parts: Vec<_> =
            [part("db"), part("schema"), Some(table)].into_iter().flatten().collect();

        if let Some(pattern) = &self.pattern {
            return Ok((0..parts.len()).any(|first| pattern.matches(&parts[first..].join("."))));
        }
        let name = parts.join(".");
        let first = self.first.get_or_init(|| name.clone());
        if *first != name {
            let text =
                format!("this event is of the table `{name}`, but earlier ones are of `{first}`");
            return Err(Message::with_remedy(text, Remedy::ChooseSourceTable));
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_matches_a_name_with_or_without_its_qualifiers() {
        let source = json!({"db": "shop", "schema": "public", "table": "orders_1"});
        let cases = [
            ("orders_1", true),
            ("public.orders_*", true),
            ("shop.public.orders_1", true),
            ("orders", false),
            ("shop.orders_1", false),
        ];
        for (pattern, expected) in cases {
            let tables = SourceTables::matching(pattern).unwrap();
            assert_eq!(tables.takes(&source).ok(), Some(expected), "{pattern}");
        }
    }

    #[test]
    fn without_a_pattern_a_second_table_is_an_error() {
        let tables = SourceTables::default();
        assert!(tables.takes(&json!({"table": "a"})).unwrap());
        assert!(tables.takes(&Value::Null).unwrap());
        assert!(tables.takes(&json!({"table": "b"})).is_err());
    }
}

//! Which source table's events a run takes. One table's delete must never remove another's row.

use std::sync::{Arc, OnceLock};

use glob::Pattern;
use serde_json::Value;

/// Clones share the table that came first, so that it holds for all the inputs of a run.
#[derive(Clone, Default)]
pub struct SourceTables {
    pattern: Option<Pattern>,
    first: Arc<OnceLock<String>>,
}

impl SourceTables {
    /// The tables that match, as `table`, `schema.table` or `db.schema.table`.
    pub fn matching(pattern: &str) -> Result<Self, glob::PatternError> {
        Ok(Self { pattern: Some(Pattern::new(pattern)?), first: Arc::default() })
    }

    /// Whether the run takes an event with this `source`. Without a pattern, a second table is an error.
    pub fn takes(&self, source: &Value) -> Result<bool, String> {
        let part = |name: &str| source[name].as_str().filter(|part| !part.is_empty());
        let Some(table) = part("table").or_else(|| part("collection")) else { return Ok(true) };
        let parts: Vec<_> =
            [part("db"), part("schema"), Some(table)].into_iter().flatten().collect();

        if let Some(pattern) = &self.pattern {
            return Ok((0..parts.len()).any(|first| pattern.matches(&parts[first..].join("."))));
        }
        let name = parts.join(".");
        match self.first.get_or_init(|| name.clone()) {
            first if *first == name => Ok(true),
            first => Err(format!(
                "this event is of the table `{name}`, but earlier ones are of `{first}`; choose with --source-table"
            )),
        }
    }
}

//! Which source table's events a run takes. One table's delete must never remove another's row.

use std::borrow::Cow;
use std::iter::zip;
use std::sync::Arc;

use glob::Pattern;
use serde::Deserialize;

use super::time_units::TimeUnits;
use crate::decode::json_object::{Members, string_contents};
use crate::decode::json_value::Json;
use crate::decode::turn::{Settled, Turn};
use crate::message::{Message, Remedy};

/// Clones share the table that came first, so that it holds for all the inputs of a run.
#[derive(Clone, Default)]
pub struct SourceTables {
    pattern: Option<Pattern>,
    first: Arc<Settled<String>>,
    /// The units that these tables count times in, which also hold for the whole run.
    pub(super) time_units: TimeUnits,
}

impl SourceTables {
    /// The tables that match, as `table`, `schema.table` or `db.schema.table`.
    pub fn matching(pattern: &str) -> Result<Self, glob::PatternError> {
        Ok(Self { pattern: Some(Pattern::new(pattern)?), ..Self::default() })
    }

    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// Whether the run takes this table's events. Without a pattern, a second table is an error.
    fn takes(&self, name: &TableName<'_>, turn: &Turn) -> Result<bool, Message> {
        let Some(table) = text(name.table).or_else(|| text(name.collection)) else {
            return Ok(true);
        };
        let parts: Vec<_> =
            [text(name.db), text(name.schema), Some(table)].into_iter().flatten().collect();

        if let Some(pattern) = &self.pattern {
            return Ok((0..parts.len()).any(|first| pattern.matches(&parts[first..].join("."))));
        }
        let name = parts.join(".");
        let first = self.first.settle(name.clone(), turn);
        if *first != name {
            let text =
                format!("this event is of the table `{name}`, but earlier ones are of `{first}`");
            return Err(Message::with_remedy(text, Remedy::ChooseSourceTable));
        }
        Ok(true)
    }
}

/// A part of a table's name. Anything but a string with some text counts as none.
fn text(part: Option<Json<'_>>) -> Option<Cow<'_, str>> {
    string_contents(part?).filter(|text| !text.is_empty())
}

/// Where an event names its table.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// In its `source`, if it has one.
    Source(Option<Json<'a>>),
    /// In the columns of its flattened row.
    Flattened(TableName<'a>),
}

/// The members of a `source` that name a table.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct TableName<'a> {
    #[serde(borrow)]
    db: Option<Json<'a>>,
    #[serde(borrow)]
    schema: Option<Json<'a>>,
    #[serde(borrow)]
    table: Option<Json<'a>>,
    #[serde(borrow)]
    collection: Option<Json<'a>>,
}

impl<'a> TableName<'a> {
    /// `add.fields=table` gives a flattened row `__table`, and `source.table` gives `__source_table`.
    pub fn of_flattened(row: &Members<'a>) -> Self {
        let mut name = Self::default();
        for (column, value) in row {
            let Some(field) = column.strip_prefix("__") else { continue };
            match field.strip_prefix("source_").unwrap_or(field) {
                "db" => name.db = Some(*value),
                "schema" => name.schema = Some(*value),
                "table" => name.table = Some(*value),
                "collection" => name.collection = Some(*value),
                _ => {}
            }
        }
        name
    }

    fn of_source(source: &'a str) -> Result<Self, Message> {
        if !source.starts_with('{') {
            return Ok(Self::default());
        }
        serde_json::from_str(source).map_err(|error| {
            Message::new(format!("the event's `source` does not tell its table: {error}"))
        })
    }

    /// The JSON of each part.
    fn parts(&self) -> [Option<&'a str>; 4] {
        [self.db, self.schema, self.table, self.collection].map(|part| part.map(Json::get))
    }
}

/// Chooses among the events of one chunk. It asks the run's tables only when the table changes.
pub struct TableFilter<'a, 'r> {
    tables: &'r SourceTables,
    turn: &'r Turn,
    last: Option<Answer<'a>>,
}

struct Answer<'a> {
    name: TableName<'a>,
    /// The JSON of the `source` that the name is a part of.
    source: Option<&'a str>,
    is_taken: bool,
}

impl<'a, 'r> TableFilter<'a, 'r> {
    pub fn new(tables: &'r SourceTables, turn: &'r Turn) -> Self {
        Self { tables, turn, last: None }
    }

    /// Whether the run takes an event. Without a pattern, a second table is an error.
    pub fn takes(&mut self, origin: Origin<'a>) -> Result<bool, Message> {
        let source = match origin {
            Origin::Source(None) => return Ok(true),
            Origin::Source(Some(source)) => source.get(),
            Origin::Flattened(name) => return self.takes_name(name, None),
        };
        if let Some(last) = &self.last
            && last.holds_for(source)
        {
            return Ok(last.is_taken);
        }
        // The digits of such an escape could spell another key, which `holds_for` would not notice.
        let comparable = Some(source).filter(|source| !source.contains("\\u"));
        self.takes_name(TableName::of_source(source)?, comparable)
    }

    fn takes_name(
        &mut self,
        name: TableName<'a>,
        source: Option<&'a str>,
    ) -> Result<bool, Message> {
        let is_taken = match &self.last {
            Some(last) if last.name.parts() == name.parts() => last.is_taken,
            _ => self.tables.takes(&name, self.turn)?,
        };
        self.last = Some(Answer { name, source, is_taken });
        Ok(is_taken)
    }
}

impl Answer<'_> {
    /// Whether another `source` surely names the same table, which spares parsing it.
    ///
    /// The sources of one table mostly differ only in the digits of their times and positions. They
    /// then have the same members in the same places, so it is enough to compare those of the name.
    fn holds_for(&self, other: &str) -> bool {
        let Some(source) = self.source else { return false };
        let has_in_its_place = |part: &str| {
            let start = part.as_ptr().addr() - source.as_ptr().addr();
            other.get(start..start + part.len()) == Some(part)
        };
        differ_only_in_digits(source, other)
            && self.name.parts().into_iter().flatten().all(has_in_its_place)
    }
}

fn differ_only_in_digits(a: &str, b: &str) -> bool {
    if a.len() != b.len() {
        return false;
    }
    // With no early exit and no branch, the compiler compares many bytes at once.
    let mut are_alike = true;
    for (a, b) in zip(a.as_bytes(), b.as_bytes()) {
        are_alike &= (a == b) | (a.is_ascii_digit() & b.is_ascii_digit());
    }
    are_alike
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(json: &str) -> Origin<'_> {
        Origin::Source(serde_json::from_str(json).unwrap())
    }

    #[test]
    fn a_pattern_matches_a_name_with_or_without_its_qualifiers() {
        let orders = source(r#"{"db": "shop", "schema": "public", "table": "orders_1"}"#);
        let cases = [
            ("orders_1", true),
            ("public.orders_*", true),
            ("shop.public.orders_1", true),
            ("orders", false),
            ("shop.orders_1", false),
        ];
        let turn = Turn::default();
        for (pattern, expected) in cases {
            let tables = SourceTables::matching(pattern).unwrap();
            let is_taken = TableFilter::new(&tables, &turn).takes(orders);
            assert_eq!(is_taken.ok(), Some(expected), "{pattern}");
        }
    }

    #[test]
    fn without_a_pattern_a_second_table_is_an_error() {
        let first = r#"{"lsn":10,"db":"d1","table":"t1"}"#;
        let cases = [
            (r#"{"lsn":11,"db":"d1","table":"t1"}"#, true),
            (r#"{"lsn":100,"db":"d1","table":"t1"}"#, true),
            (r#"{"collection":"t\u0031","db":"d1"}"#, true),
            ("null", true),
            (r#""web""#, true),
            (r#"{"db":"d2","table":""}"#, true),
            (r#"{"lsn":10,"db":"d1","table":"t2"}"#, false),
            (r#"{"lsn":10,"db":"d2","table":"t1"}"#, false),
            (r#"{"lsn":10,"xy":"d1","table":"t1"}"#, false),
            (r#"{"lsn":10,"db":"d1","table":"t1","schema":"s"}"#, false),
        ];
        let turn = Turn::default();
        for (second, is_taken) in cases {
            let tables = SourceTables::default();
            let mut filter = TableFilter::new(&tables, &turn);
            assert!(filter.takes(source(first)).unwrap());
            assert_eq!(filter.takes(source(second)).ok(), is_taken.then_some(true), "{second}");

            let in_next_chunk = TableFilter::new(&tables, &turn).takes(source(second));
            assert_eq!(in_next_chunk.ok(), is_taken.then_some(true), "{second}");
        }
    }
}

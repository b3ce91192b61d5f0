//! The cells of Debezium change events in JSON, with or without their schema.
//!
//! An event gives no row (a tombstone, or an event of a table that is not chosen), one row, or two:
//! an update that changes its key first deletes the old one. Values that the event's schema says
//! are [encoded](encoding) become plain text here. Without a schema that waits for the column's
//! type, in [`schemaless`].

mod encoding;
pub mod schemaless;
mod source_tables;
mod time_units;
mod toast;

use std::collections::HashMap;

use freshlake::RowKind;
use freshlake::arrow::datatypes::DataType;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use self::encoding::Encoding;
pub use self::source_tables::SourceTables;
use super::cells::{Cell, Cells, Problem, Row, SchemaChange};
use super::json_object::{JsonObject, Members};
use super::record::Record;
use super::{json, names};
use crate::message::{Message, Remedy, quoted};

/// An event, or the envelope that holds one as its `payload` beside its `schema`.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    /// `Some(None)` is a null payload, which is a tombstone.
    #[serde(borrow, default, deserialize_with = "present")]
    payload: Option<Option<Box<Event<'a>>>>,
    op: Option<String>,
    #[serde(borrow)]
    before: Option<JsonObject<'a>>,
    #[serde(borrow)]
    after: Option<JsonObject<'a>>,
    #[serde(default)]
    source: Value,
}

/// Tells a member that is null from one that is missing, which serde's default does not.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// One row of an event, and what it does.
struct Image<'a> {
    kind: RowKind,
    values: Members<'a>,
}

pub fn cells<'a>(records: &'a [Record], key: &[String], tables: &SourceTables) -> Cells<'a> {
    let mut decoder =
        Decoder { cells: Cells::default(), key, tables, schema: "", encodings: HashMap::new() };
    for (index, record) in records.iter().enumerate() {
        if let Err(problem) = decoder.add_event(index, record) {
            decoder.cells.problems.push(problem);
        }
        if decoder.cells.refuse_if_too_wide(index) {
            break;
        }
    }
    decoder.cells.finish()
}

struct Decoder<'a, 'k> {
    cells: Cells<'a>,
    key: &'k [String],
    tables: &'k SourceTables,
    /// The last schema seen, which nearly every event repeats.
    schema: &'a str,
    /// How that schema says that each column is encoded.
    encodings: HashMap<String, Encoding>,
}

impl<'a> Decoder<'a, '_> {
    fn add_event(&mut self, index: usize, record: &'a Record) -> Result<(), Problem> {
        let refuse = |message| Problem::new(index, None, message);
        let Some(mut outer) = json::parse::<Option<Event<'a>>>(record).map_err(refuse)? else {
            return Ok(());
        };
        let schema = outer.schema.map_or("", RawValue::get);
        let event = match outer.payload.take() {
            None => outer,
            Some(Some(payload)) => *payload,
            Some(None) => return Ok(()),
        };
        if !self.tables.takes(&event.source).map_err(|message| refuse(message).fatal())? {
            self.cells.passed_over.push(index);
            return Ok(());
        }

        self.use_schema(schema);
        self.cells.lacks_schema |= self.encodings.is_empty();
        if let Some(after) = &event.after {
            self.note_columns(&after.members);
        }

        // All images are decoded before any is added, so that a bad event gives no row at all.
        let mut rows = Vec::new();
        for Image { kind, values } in self.images(index, event)? {
            rows.push((Row::new(index, kind), self.decode(index, values)?));
        }
        for (row, cells) in rows {
            self.cells.push(row, cells);
        }
        self.declare_types();
        Ok(())
    }

    fn use_schema(&mut self, schema: &'a str) {
        if schema != self.schema {
            self.schema = schema;
            self.encodings = encodings_of(schema);
            let types = self.encodings.iter().map(|(name, how)| (name.clone(), how.data_type()));
            let change = SchemaChange { first_row: self.cells.rows.len(), types: types.collect() };
            self.cells.schema_changes.push(change);
        }
    }

    /// Records the columns of a new row, if they differ from those of the one before.
    fn note_columns(&mut self, row: &Members<'_>) {
        let sets = &mut self.cells.column_sets;
        if sets.last().is_none_or(|last| !last.iter().eq(row.keys())) {
            sets.push(row.keys().cloned().collect());
        }
    }

    fn declare_types(&mut self) {
        for (name, encoding) in &self.encodings {
            let Some(column) = self.cells.columns.get_mut(name) else { continue };
            // Where the source has widened a float, a new column must hold its doubles.
            let is_double = matches!(encoding, Encoding::Plain(DataType::Float64));
            if column.declared.is_none() || is_double {
                column.declared = Some(encoding.data_type());
            }
        }
    }

    /// What an event does to rows, in order.
    fn images(&self, index: usize, event: Event<'a>) -> Result<Vec<Image<'a>>, Problem> {
        let refuse = |message| Problem::new(index, None, message);
        let before = event.before.map(|row| row.members);
        let after = event.after.map(|row| row.members);
        let Some(op) = event.op.as_deref() else {
            let text = "it has no `op`, so it is no Debezium change event";
            return Err(refuse(Message::with_remedy(text, Remedy::ReadAsJson)));
        };
        let lacks =
            |row: &str| refuse(Message::new(format!("the `{op}` event has no `{row}` row")));

        match op {
            "c" | "r" => {
                let values = after.ok_or_else(|| lacks("after"))?;
                Ok(vec![Image { kind: RowKind::Insert, values }])
            }
            "u" => {
                let values = after.ok_or_else(|| lacks("after"))?;
                let old_key = before.and_then(|before| self.changed_key(before, &values));
                let new_row = Image { kind: RowKind::UpdateAfter, values };
                Ok(match old_key {
                    Some(values) => vec![Image { kind: RowKind::UpdateBefore, values }, new_row],
                    None => vec![new_row],
                })
            }
            "d" => {
                let before = before.ok_or_else(|| lacks("before"))?;
                Ok(vec![Image { kind: RowKind::Delete, values: self.key_of(before) }])
            }
            "t" => {
                let text = "the event is a truncate (`t`), which ingest does not apply";
                Err(refuse(Message::with_remedy(text, Remedy::EmptyTable)).fatal())
            }
            _ => Err(refuse(Message::new(format!(
                "the operation {} is unknown; Debezium's are c, r, u and d",
                quoted(op)
            )))),
        }
    }

    /// Only the key of an old row counts, since connectors fill the rest with nulls or defaults.
    fn key_of(&self, mut row: Members<'a>) -> Members<'a> {
        row.retain(|name, _| self.key.iter().any(|key| names::are_alike(key, name)));
        row
    }

    /// An update's old key, if the event has all of it and the new row has another.
    fn changed_key(&self, before: Members<'a>, after: &Members<'a>) -> Option<Members<'a>> {
        let key = self.key_of(before);
        let is_whole = key.len() == self.key.len() && key.values().all(|old| old.get() != "null");
        let is_changed =
            key.iter().any(|(name, old)| after.get(name).map(|new| new.get()) != Some(old.get()));
        (is_whole && is_changed).then_some(key)
    }

    fn decode(&self, index: usize, row: Members<'a>) -> Result<Vec<(String, Cell<'a>)>, Problem> {
        let mut cells = Vec::with_capacity(row.len());
        for (name, value) in row {
            match self.decode_value(&name, value) {
                Ok(cell) => cells.push((name, cell)),
                Err(message) => return Err(Problem::new(index, Some(&name), message)),
            }
        }
        Ok(cells)
    }

    fn decode_value(&self, column: &str, value: &'a RawValue) -> Result<Cell<'a>, Message> {
        if toast::is_placeholder(value) {
            return Err(Message::new(
                "Debezium left out this unchanged TOAST value; set REPLICA IDENTITY FULL on the source table",
            ));
        }
        let Some(encoding) = self.encodings.get(column) else { return Ok(Cell::json(value)) };
        if value.get() != "null" {
            self.tables.time_units.check(column, encoding)?;
        }
        encoding.decode(value).ok_or_else(|| {
            let shown = quoted(value.get());
            Message::new(format!("{shown} is not encoded as the event's schema says"))
        })
    }
}

/// The encoding of each column that an event's schema describes in a way that we know.
fn encodings_of(schema: &str) -> HashMap<String, Encoding> {
    fn fields_of(schema: &Value) -> &[Value] {
        schema["fields"].as_array().map(Vec::as_slice).unwrap_or_default()
    }
    let schema: Value = serde_json::from_str(schema).unwrap_or_default();
    let is_row = |member: &&Value| member["field"] == "after" || member["field"] == "before";
    let Some(row) = fields_of(&schema).iter().find(is_row) else { return HashMap::new() };

    let mut encodings = HashMap::new();
    for field in fields_of(row) {
        if let Some(name) = field["field"].as_str()
            && let Some(encoding) = Encoding::of(field)
        {
            encodings.insert(name.to_owned(), encoding);
        }
    }
    encodings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_gives_the_rows_that_apply_it() {
        let with_schema = r#"{"payload": {"op": "c", "after": {"id": 1, "day": 1}}, "schema":
            {"fields": [{"field": "after", "fields": [
                {"field": "day", "type": "int32", "name": "io.debezium.time.Date"}]}]}}"#;
        let cases: [(&str, &[&str]); 12] = [
            (r#"{"op":"r","after":{"id":1,"v":"a"}}"#, &["Insert id=1 v=a"]),
            (r#"{"op":"u","before":{"id":1},"after":{"id":1}}"#, &["UpdateAfter id=1"]),
            (r#"{"op":"u","before":{"id":null},"after":{"id":2}}"#, &["UpdateAfter id=2"]),
            (
                r#"{"op":"u","before":{"id":1,"v":"a"},"after":{"id":2,"v":"b"}}"#,
                &["UpdateBefore id=1", "UpdateAfter id=2 v=b"],
            ),
            (r#"{"op":"d","before":{"id":1,"v":"filler"}}"#, &["Delete id=1"]),
            (with_schema, &["Insert id=1 day=1970-01-02"]),
            ("null", &[]),
            (r#"{"schema":null,"payload":null}"#, &[]),
            (r#"{"op":"d"}"#, &["the `d` event has no `before` row"]),
            (r#"{"op":"u"}"#, &["the `u` event has no `after` row"]),
            (r#"{"op":"t"}"#, &["the event is a truncate (`t`), which ingest does not apply"]),
            (r#"{"id":1}"#, &["it has no `op`, so it is no Debezium change event"]),
        ];
        let key = ["id".to_owned()];
        for (event, expected) in cases {
            let records = [Record::of(event)];
            let found = cells(&records, &key, &SourceTables::default());
            assert_eq!(found.describe(), expected, "{event}");
        }
    }
}

//! The cells of Debezium change events in JSON, with or without their schema.
//!
//! An event gives no row (a tombstone, or an event of a table that is not chosen), one row, or two:
//! an update that changes its key first deletes the old one. Values that the event's schema says
//! are [encoded](encoding) become plain text here. Without a schema that waits for the column's
//! type, in [`schemaless`].

mod encoding;
mod fillers;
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
pub use self::fillers::refuse_fillers;
pub use self::source_tables::SourceTables;
pub use self::toast::refused_placeholder;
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
    /// It updates the row that has its key, so a placeholder can stand for that row's value.
    is_in_place: bool,
}

impl<'a> Image<'a> {
    fn new(kind: RowKind, values: Members<'a>) -> Self {
        Self { kind, values, is_in_place: false }
    }
}

/// An image whose values have become cells.
struct DecodedImage<'a> {
    row: Row,
    cells: Vec<(String, Cell<'a>)>,
    /// The columns that had the placeholder. Their cells are null.
    unchanged: Vec<String>,
}

pub fn cells<'a>(
    records: &'a [Record],
    key: &[String],
    sequence_column: Option<&str>,
    tables: &SourceTables,
) -> Cells<'a> {
    let mut decoder = Decoder {
        cells: Cells::default(),
        key,
        sequence_column,
        tables,
        schema: "",
        encodings: HashMap::new(),
    };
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
    sequence_column: Option<&'k str>,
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
        let mut decoded = Vec::new();
        for image in self.images(index, event)? {
            decoded.push(self.decode(index, image)?);
        }
        for DecodedImage { row, cells, unchanged } in decoded {
            self.cells.push(row, cells);
            for column in unchanged {
                self.cells.mark_unchanged(&column);
            }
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
                Ok(vec![Image::new(RowKind::Insert, values)])
            }
            "u" => {
                let values = after.ok_or_else(|| lacks("after"))?;
                let moved = before.filter(|before| self.has_other_key(before, &values));
                let new_row = Image::new(RowKind::UpdateAfter, values);
                Ok(match moved {
                    Some(before) => vec![self.old_row(RowKind::UpdateBefore, before), new_row],
                    None => vec![Image { is_in_place: true, ..new_row }],
                })
            }
            "d" => {
                let before = before.ok_or_else(|| lacks("before"))?;
                Ok(vec![self.old_row(RowKind::Delete, before)])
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

    /// Only the key and the sequence value of an old row count, since connectors fill the rest
    /// with nulls or defaults.
    fn old_row(&self, kind: RowKind, mut row: Members<'a>) -> Image<'a> {
        let is_sequence =
            |name: &str| self.sequence_column.is_some_and(|column| names::are_alike(column, name));
        row.retain(|name, _| self.is_key(name) || is_sequence(name));
        Image::new(kind, row)
    }

    fn is_key(&self, name: &str) -> bool {
        self.key.iter().any(|key| names::are_alike(key, name))
    }

    /// Whether an update's old row has all of a key, and its new row has another.
    fn has_other_key(&self, before: &Members<'a>, after: &Members<'a>) -> bool {
        let mut given = 0;
        let mut is_changed = false;
        for (name, old) in before {
            if self.is_key(name) && old.get() != "null" {
                given += 1;
                is_changed |= after.get(name).map(|new| new.get()) != Some(old.get());
            }
        }
        is_changed && given == self.key.len()
    }

    fn decode(&self, index: usize, image: Image<'a>) -> Result<DecodedImage<'a>, Problem> {
        let mut cells = Vec::with_capacity(image.values.len());
        let mut unchanged = Vec::new();
        for (name, value) in image.values {
            match self.decode_value(&name, value) {
                Ok(cell) => cells.push((name, cell)),
                // Asking only now spares every good value a second search.
                Err(_) if image.is_in_place && toast::is_placeholder(value) => {
                    unchanged.push(name.clone());
                    cells.push((name, Cell::Null));
                }
                Err(message) => return Err(Problem::new(index, Some(&name), message)),
            }
        }
        Ok(DecodedImage { row: Row::new(index, image.kind), cells, unchanged })
    }

    fn decode_value(&self, column: &str, value: &'a RawValue) -> Result<Cell<'a>, Message> {
        if toast::has_placeholder(value) {
            return Err(refused_placeholder());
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
            let found = cells(&records, &key, None, &SourceTables::default());
            assert_eq!(found.describe(), expected, "{event}");
        }
    }

    #[test]
    fn an_old_row_keeps_its_sequence_value() {
        let cases: [(&str, &[&str]); 3] = [
            (r#"{"op":"d","before":{"id":1,"at":5,"v":"a"}}"#, &["Delete id=1 at=5"]),
            (
                r#"{"op":"u","before":{"id":1,"at":5},"after":{"id":1,"at":6}}"#,
                &["UpdateAfter id=1 at=6"],
            ),
            (
                r#"{"op":"u","before":{"id":1,"at":5},"after":{"id":2,"at":6}}"#,
                &["UpdateBefore id=1 at=5", "UpdateAfter id=2 at=6"],
            ),
        ];
        let key = ["id".to_owned()];
        for (event, expected) in cases {
            let records = [Record::of(event)];
            let found = cells(&records, &key, Some("at"), &SourceTables::default());
            assert_eq!(found.describe(), expected, "{event}");
        }
    }
}

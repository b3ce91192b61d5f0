//! Debezium change events in JSON, with or without their schema.

mod encoding;
pub mod schemaless;
mod source_tables;
mod toast;

use std::collections::HashMap;

use freshlake::RowKind;
use freshlake::arrow::datatypes::DataType;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use self::encoding::Encoding;
pub use self::source_tables::SourceTables;
use super::cells::{Cell, Cells, JsonObject, Object, Problem, Row, quoted};
use super::{Record, json, names};

const TRUNCATE: &str = "the event is a truncate (`t`), which ingest does not apply; empty the \
    table with `freshlake delete --where true`, and ingest the events after it";
const LEFT_OUT: &str =
    "Debezium left out this unchanged TOAST value; set REPLICA IDENTITY FULL on the source table";
const NO_EVENT: &str =
    "it has no `op`, so it is no Debezium change event; for plain rows use --format jsonl";

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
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

/// Tells a null payload, which is a tombstone, from none.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

pub fn cells<'a>(records: &'a [Record], key: &[String], tables: &SourceTables) -> Cells<'a> {
    let mut reader =
        Reader { cells: Cells::default(), key, tables, schema: "", encodings: HashMap::new() };
    for (index, record) in records.iter().enumerate() {
        if let Err(problem) = reader.read(index, record) {
            reader.cells.problems.push(problem);
        }
        if reader.cells.is_too_wide(index) {
            break;
        }
    }
    reader.cells.finish()
}

struct Reader<'a, 'k> {
    cells: Cells<'a>,
    key: &'k [String],
    tables: &'k SourceTables,
    /// The last schema seen, which nearly every event repeats.
    schema: &'a str,
    encodings: HashMap<String, Encoding>,
}

impl<'a> Reader<'a, '_> {
    fn read(&mut self, index: usize, record: &'a Record) -> Result<(), Problem> {
        let refuse = |cause: String| Problem::new(index, None, cause);
        let Some(mut event) = json::parse::<Option<Event<'a>>>(record).map_err(refuse)? else {
            return Ok(());
        };
        let schema = event.schema.map_or("", RawValue::get);
        let Some(event) =
            event.payload.take().map_or(Some(event), |payload| payload.map(|event| *event))
        else {
            return Ok(());
        };
        if !self.tables.takes(&event.source).map_err(|cause| refuse(cause).fatal())? {
            self.cells.passed_over.push(index);
            return Ok(());
        }
        self.use_schema(schema);
        self.cells.lacks_schema |= self.encodings.is_empty();
        if let Some(JsonObject(after)) = &event.after
            && self.cells.column_sets.last().is_none_or(|last| !last.iter().eq(after.keys()))
        {
            self.cells.column_sets.push(after.keys().cloned().collect());
        }
        let rows = self
            .images(index, event)?
            .into_iter()
            .map(|(kind, image)| Ok((kind, self.decode(index, image)?)))
            .collect::<Result<Vec<_>, _>>()?;
        for (kind, cells) in rows {
            self.cells.push(Row::new(index, kind), cells);
        }
        for (name, encoding) in &self.encodings {
            let Some(column) = self.cells.columns.get_mut(name) else { continue };
            // Where the source has widened a float, its values must be judged as the doubles that they are.
            if column.declared.is_none() || matches!(encoding, Encoding::Plain(DataType::Float64)) {
                column.declared = Some(encoding.data_type());
            }
        }
        Ok(())
    }

    /// What an event does to rows, in order.
    fn images(
        &self,
        index: usize,
        event: Event<'a>,
    ) -> Result<Vec<(RowKind, Object<'a>)>, Problem> {
        let refuse = |cause: &str| Err(Problem::new(index, None, cause));
        let before = event.before.map(|JsonObject(row)| row);
        let after = event.after.map(|JsonObject(row)| row);
        match (event.op.as_deref(), before, after) {
            (Some("c" | "r"), _, Some(after)) => Ok(vec![(RowKind::Insert, after)]),
            (Some("u"), before, Some(after)) => {
                let is_changed = |(name, old): (&String, &&RawValue)| {
                    after.get(name).map(|new| new.get()) != Some(old.get())
                };
                let old = before.map(|before| self.key_of(before));
                let moved = old.filter(|old| self.is_whole(old) && old.iter().any(is_changed));
                let moved = moved.map(|old| (RowKind::UpdateBefore, old));
                Ok(moved.into_iter().chain([(RowKind::UpdateAfter, after)]).collect())
            }
            (Some("d"), Some(before), _) => Ok(vec![(RowKind::Delete, self.key_of(before))]),
            (Some("d"), ..) => refuse("the `d` event has no `before` row"),
            (Some(op @ ("c" | "r" | "u")), ..) => {
                refuse(&format!("the `{op}` event has no `after` row"))
            }
            (Some("t"), ..) => refuse(TRUNCATE).map_err(Problem::fatal),
            (Some(op), ..) => refuse(&format!(
                "the operation {} is unknown; Debezium's are c, r, u and d",
                quoted(op)
            )),
            (None, ..) => refuse(NO_EVENT),
        }
    }

    /// Only the key of an old row counts: connectors fill the rest with nulls or defaults.
    fn key_of(&self, mut image: Object<'a>) -> Object<'a> {
        image.retain(|name, _| self.key.iter().any(|key| names::are_alike(key, name)));
        image
    }

    fn is_whole(&self, key: &Object<'_>) -> bool {
        key.len() == self.key.len() && key.values().all(|value| value.get() != "null")
    }

    fn decode(&self, index: usize, image: Object<'a>) -> Result<Vec<(String, Cell<'a>)>, Problem> {
        let decode = |(name, value): (String, &'a RawValue)| {
            let cell = match self.encodings.get(&name) {
                _ if toast::is_placeholder(value) => Err(LEFT_OUT.into()),
                Some(encoding) => encoding.decode(value).ok_or_else(|| {
                    format!("{} is not encoded as the event's schema says", quoted(value.get()))
                }),
                None => Ok(Cell::json(value)),
            };
            cell.map_err(|cause: String| Problem::new(index, Some(&name), cause))
                .map(|cell| (name, cell))
        };
        image.into_iter().map(decode).collect()
    }

    fn use_schema(&mut self, text: &'a str) {
        if std::mem::replace(&mut self.schema, text) == text {
            return;
        }
        let schema: Value = serde_json::from_str(text).unwrap_or_default();
        let members = |of: &Value| of["fields"].as_array().cloned().unwrap_or_default();
        let row = members(&schema)
            .into_iter()
            .find(|member| member["field"] == "after" || member["field"] == "before")
            .unwrap_or_default();
        self.encodings = members(&row)
            .iter()
            .filter_map(|field| Some((field["field"].as_str()?.into(), Encoding::of(field)?)))
            .collect();
    }
}

//! What a message with no value does: in a keyed table, it deletes the row of its key.
//!
//! The key is a JSON object of columns, or the bare value of a key that has one column. Debezium's may be
//! in an envelope with its schema. It is made into a record of the format that the values have, so that
//! it is converted as they are.

use freshlake::{RowKind, TableConfig};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::cells::{Cells, Problem};
use super::compute::{Computed, Metadata};
use super::messages::Messages;
use super::names::{are_alike, find_column};
use super::shaped::Shaped;
use crate::error::OptionsError;
use crate::message::Message;
use crate::options::IngestOptions;

type Members<'a> = IndexMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct WithSchema<'a> {
    schema: Value,
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// A message's key, without its envelope.
pub struct Key<'a> {
    text: &'a str,
    /// The Kafka Connect schema of its columns.
    schema: Value,
}

impl<'a> Key<'a> {
    /// `None` if it is not text.
    pub fn of(bytes: &'a [u8], is_debezium: bool) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        Some(match serde_json::from_str::<WithSchema<'a>>(text) {
            Ok(WithSchema { schema, payload }) if is_debezium => {
                Self { text: payload.get(), schema }
            }
            _ => Self { text, schema: Value::Null },
        })
    }

    /// The names of its members, if it is an object.
    pub fn names(&self) -> Vec<String> {
        self.members().map(|members| members.into_keys().collect()).unwrap_or_default()
    }

    fn members(&self) -> Option<Members<'a>> {
        serde_json::from_str(self.text).ok()
    }

    /// A JSON object of those of its columns that the table has. `None` if it lacks one of the
    /// [`key_inputs`], since an expression might then make another row's key of the null.
    pub fn as_row(&self, config: &TableConfig, key_inputs: &[String]) -> Option<String> {
        let fields = config.schema().fields();
        if let Some(mut members) = self.members() {
            members.retain(|name, _| find_column(fields, name).is_some());
            let is_given = |input: &String| members.keys().any(|name| are_alike(name, input));
            return serde_json::to_string(&members)
                .ok()
                .filter(|_| key_inputs.iter().all(is_given));
        }

        // A serializer's own bytes, as of a number, would pass for text and name no row or another.
        let [column] = key_inputs else { return None };
        let is_binary = fields[find_column(fields, column)?].data_type().is_binary();
        if is_binary || self.text.contains(char::is_control) {
            return None;
        }
        let value: String = serde_json::from_str(self.text).unwrap_or_else(|_| self.text.into());
        Some(json!({ column: value }).to_string())
    }

    /// A Debezium event that deletes the row.
    pub fn as_event(&self, config: &TableConfig, key_inputs: &[String]) -> Option<String> {
        let event = format!(r#"{{"op":"d","before":{}}}"#, self.as_row(config, key_inputs)?);
        let Some(fields) = self.schema.get("fields") else { return Some(event) };
        let schema = json!({"fields": [{"field": "before", "type": "struct", "fields": fields}]});
        Some(format!(r#"{{"schema":{schema},"payload":{event}}}"#))
    }
}

/// The columns from which the table's key comes. `None` if no message key could give them all.
pub fn key_inputs(
    config: &TableConfig,
    options: &IngestOptions,
) -> Result<Option<Vec<String>>, OptionsError> {
    let computed = Computed::bind(&options.computed, config.schema(), Metadata::of(options))?;
    let lineage = computed.lineage(config.key());
    if lineage.reads_source() {
        return Ok(None);
    }
    let mut inputs = lineage.inputs;
    inputs.sort();
    inputs.dedup();
    Ok(Some(inputs))
}

/// Whether a Debezium event is a delete. The tombstone that follows one has nothing left to do.
pub fn is_delete_event(value: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Event {
        op: Option<String>,
        payload: Option<Box<Event>>,
    }

    let Ok(event) = serde_json::from_slice::<Event>(value) else { return false };
    event.payload.map_or(event.op, |payload| payload.op).as_deref() == Some("d")
}

/// Makes deletes of the tombstones' rows, whatever an operation column says of them.
pub fn mark(
    cells: &mut Cells<'_>,
    messages: &Messages,
    op_column: Option<&str>,
    is_debezium: bool,
) {
    // Debezium's row is usually gone already, which only a `Delete` would be reported for.
    let kind = if is_debezium { RowKind::UpdateBefore } else { RowKind::Delete };
    for row in cells.rows.iter_mut().filter(|row| messages.is_tombstone(row.record)) {
        row.kind = kind;
    }
    if op_column.is_some() {
        let is_of_operation = |problem: &Problem| problem.column.as_deref() == op_column;
        cells
            .problems
            .retain(|problem| !(is_of_operation(problem) && messages.is_tombstone(problem.record)));
    }
}

/// Takes out the tombstones that cannot be applied. One with no sequence value could delete a later row.
///
/// Debezium sends a delete event too, so its tombstones are passed over, also if they lack the table's key.
pub fn check(
    shaped: &mut Shaped,
    messages: &Messages,
    config: &TableConfig,
    is_debezium: bool,
) -> freshlake::Result<()> {
    let is_null = |column: &str, row| {
        shaped.batch.column_by_name(column).is_none_or(|values| values.is_null(row))
    };
    let mut unusable = Vec::new();
    for (index, row) in
        shaped.rows.iter().enumerate().filter(|(_, row)| messages.is_tombstone(row.record))
    {
        let lacks_key = is_debezium && config.key().iter().any(|column| is_null(column, index));
        if lacks_key || config.sequence_column().is_some_and(|column| is_null(column, index)) {
            unusable.push(row.record);
        }
    }

    if is_debezium {
        let is_usable = |record: usize| unusable.binary_search(&record).is_err();
        shaped.problems.retain(|problem| is_usable(problem.record));
        shaped.retain_rows(|row| is_usable(row.record))?;
        shaped.passed_over.extend(unusable);
        return Ok(());
    }
    for record in unusable {
        let text = "the message has no value, and so none for the sequence column; compute that column, as from `kafka.timestamp`";
        shaped.problems.push(Problem::new(record, config.sequence_column(), Message::new(text)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_debezium_has_a_key_in_an_envelope() {
        let bytes = br#"{"schema":{},"payload":{"a":1,"b":2}}"#;
        assert_eq!(Key::of(bytes, true).unwrap().names(), ["a", "b"]);
        assert_eq!(Key::of(bytes, false).unwrap().names(), ["schema", "payload"]);
        assert!(Key::of(b"17", true).unwrap().names().is_empty());
    }

    #[test]
    fn a_delete_is_known_by_its_own_operation() {
        let cases = [
            (r#"{"op":"d"}"#, true),
            (r#"{"schema":{},"payload":{"op":"d"}}"#, true),
            (r#"{"op":"u","after":{"op":"d"}}"#, false),
            ("d", false),
        ];
        for (event, expected) in cases {
            assert_eq!(is_delete_event(event.as_bytes()), expected, "{event}");
        }
    }
}

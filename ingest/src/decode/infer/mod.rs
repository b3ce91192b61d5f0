//! Choosing column types that hold every value seen, unchanged.
//!
//! A column's first value decides which kind of column it may be: numbers, booleans, dates and
//! times, objects or arrays. Later values of that kind can only widen its type, and any other value
//! makes it text for good. Where the input declares a type, that stands.

mod kinds;

use std::collections::HashMap;
use std::sync::LazyLock;

use freshlake::arrow::datatypes::{DataType, Field};
use freshlake::limits::{MAX_COLUMNS, MAX_NESTING};
use freshlake::types::list_of;
use indexmap::IndexMap;
use serde_json::value::RawValue;

use self::kinds::{Booleans, Numbers, Times};
use super::cells::{Cell, Cells, check_width};
use super::conventions::{Conventions, InputConventions};
use super::json_object::JsonObject;
use super::names;
use super::odd_values::OddValues;
use super::record::Chunk;
use crate::event::{NoticeKind, Observer};
use crate::message::{Message, Remedy};

/// What is known of an input's columns.
#[derive(Default)]
pub struct Inference {
    columns: SeenFields,
    odd_values: IndexMap<String, OddValues>,
    has_schemaless_events: bool,
    first_problem: Option<Message>,
}

/// What is known of some columns or of a struct's fields, in the order in which they first came.
#[derive(Default)]
struct SeenFields {
    by_name: IndexMap<String, Seen>,
}

/// What is known of the values of one column, field or list element.
#[derive(Default)]
enum Seen {
    #[default]
    Nothing,
    Declared(Field),
    Booleans(Booleans),
    Numbers(Numbers),
    Times(Times),
    Struct(SeenFields),
    List(Box<Seen>),
    Text,
}

impl Inference {
    /// Takes in what a chunk shows of the wanted columns.
    pub fn observe(
        &mut self,
        chunk: &Chunk,
        key: &[String],
        conventions: &InputConventions,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Message> {
        match chunk {
            Chunk::Text(syntax, records) => {
                self.observe_cells(&syntax.cells(records, key, None), conventions, is_wanted)
            }
            Chunk::Columnar(batch) => {
                for field in batch.schema_ref().fields() {
                    if is_wanted(field.name()) {
                        self.columns.declare(field);
                    }
                }
                Ok(())
            }
        }
    }

    fn observe_cells(
        &mut self,
        cells: &Cells<'_>,
        conventions: &InputConventions,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Message> {
        check_width(cells.columns.len())?;
        if self.first_problem.is_none() {
            self.first_problem = cells.problems.first().map(|problem| problem.message.clone());
        }

        for (name, column) in cells.columns.iter().filter(|(name, _)| is_wanted(name)) {
            if let Some(declared) = &column.declared {
                self.columns.declare(&Field::new(name, declared.clone(), true));
            }
            self.has_schemaless_events |= cells.lacks_schema;

            let conventions = conventions.of_column(name, column.declared.as_ref());
            let odd_values = self.odd_values.entry(name.clone()).or_default();
            let seen = self.columns.entry(name);
            for cell in &column.cells {
                seen.observe(cell, &conventions, 0)?;
                odd_values.observe(cell, matches!(seen, Seen::Text));
            }
        }
        Ok(())
    }

    /// Makes key columns integers if all their values are whole. Spreadsheets and pandas write ids
    /// as `1.0`, and no float can be a key.
    pub fn prefer_integers(&mut self, key: &[String]) {
        for (name, seen) in &mut self.columns.by_name {
            if let Seen::Numbers(numbers) = seen
                && key.iter().any(|key| names::are_alike(key, name))
            {
                numbers.prefer_integers();
            }
        }
    }

    /// Forgets a column that is not to be stored.
    pub fn remove(&mut self, name: &str) {
        self.columns.by_name.retain(|known, _| !names::are_alike(known, name));
    }

    /// The columns with their types. It fails on a column whose values have two readings.
    pub fn fields(&self) -> Result<Vec<Field>, Message> {
        self.columns.fields()
    }

    /// Whether the input itself gives this column its type.
    pub fn is_declared(&self, name: &str) -> bool {
        let mut columns = self.columns.by_name.iter();
        columns.any(|(known, seen)| {
            known.eq_ignore_ascii_case(name) && matches!(seen, Seen::Declared(_))
        })
    }

    /// Why the first record that gave no row was refused.
    pub fn first_problem(&self) -> Option<&Message> {
        self.first_problem.as_ref()
    }

    /// Tells what the user should know of the types that were chosen.
    pub fn remark(&self, observer: &Observer) {
        for (name, odd_values) in &self.odd_values {
            if matches!(self.columns.by_name.get(name), Some(Seen::Text))
                && let Some(note) = odd_values.note(name)
            {
                observer.notice(NoticeKind::OddValues, note);
            }
        }
        if self.has_schemaless_events {
            let text = "the events have no schema, so decimals may be stored as base64 text, and dates and times as numbers";
            let warning = Message::with_remedy(text, Remedy::DeclareEventTypes);
            observer.notice(NoticeKind::SchemalessEvents, warning);
        }
    }
}

impl SeenFields {
    /// Names that differ only in case share an entry, since a table cannot tell them apart.
    fn entry(&mut self, name: &str) -> &mut Seen {
        let known = self
            .by_name
            .get_index_of(name)
            .or_else(|| self.by_name.keys().position(|known| known.eq_ignore_ascii_case(name)));
        match known {
            Some(index) => &mut self.by_name[index],
            None => self.by_name.entry(name.into()).or_default(),
        }
    }

    fn declare(&mut self, field: &Field) {
        let seen = self.entry(field.name());
        if matches!(seen, Seen::Nothing) && !field.data_type().is_null() {
            *seen = Seen::Declared(field.clone().with_nullable(true));
        }
    }

    fn observe_object(
        &mut self,
        json: &str,
        conventions: &Conventions,
        depth: usize,
    ) -> Result<(), Message> {
        let JsonObject { members } = serde_json::from_str(json)
            .map_err(|error| Message::new(format!("an object cannot be stored: {error}")))?;
        if members.len().max(self.by_name.len()) > MAX_COLUMNS {
            let text =
                format!("the number of keys of an object is over the limit of {MAX_COLUMNS}");
            return Err(Message::with_remedy(text, Remedy::DeclareMapOrVariant));
        }

        let mut by_lower_case = HashMap::new();
        for name in members.keys() {
            if let Some(other) = by_lower_case.insert(name.to_lowercase(), name) {
                let text = format!(
                    "an object has the keys `{other}` and `{name}`, which a struct cannot tell apart"
                );
                return Err(Message::with_remedy(text, Remedy::KeepKeysApart));
            }
        }

        for (name, value) in &members {
            self.entry(name).observe(&Cell::json(value), conventions, depth)?;
        }
        Ok(())
    }

    /// Whether a struct can have these fields: it needs at least one, and each needs a name.
    fn can_be_struct(&self) -> bool {
        !self.by_name.is_empty() && !self.by_name.contains_key("")
    }

    fn fields(&self) -> Result<Vec<Field>, Message> {
        self.by_name.iter().map(|(name, seen)| seen.field(name)).collect()
    }
}

impl Seen {
    fn observe(
        &mut self,
        cell: &Cell<'_>,
        conventions: &Conventions,
        depth: usize,
    ) -> Result<(), Message> {
        if depth > MAX_NESTING {
            let text = format!("the nesting of a column is over the limit of {MAX_NESTING}");
            return Err(Message::with_remedy(text, Remedy::DeclareVariantOrString));
        }
        if matches!(self, Self::Text | Self::Declared(_)) {
            return Ok(());
        }
        match cell {
            Cell::Null => {}
            Cell::Text(text) if text.trim().is_empty() => {}
            Cell::Text(text) => self.observe_scalar(text.trim(), conventions),
            Cell::Json(value) => match value.get().as_bytes() {
                [b'"', ..] => *self = Self::Text,
                [b'{' | b'[', ..] => self.observe_nested(value.get(), conventions, depth + 1)?,
                _ => self.observe_bare_json(value.get()),
            },
        }
        Ok(())
    }

    fn observe_nested(
        &mut self,
        json: &str,
        conventions: &Conventions,
        depth: usize,
    ) -> Result<(), Message> {
        let is_object = json.starts_with('{');
        if matches!(self, Self::Nothing) {
            *self = if is_object {
                Self::Struct(SeenFields::default())
            } else {
                Self::List(Box::default())
            };
        }
        match self {
            Self::Struct(fields) if is_object => fields.observe_object(json, conventions, depth)?,
            Self::List(element)
                if let Ok(values) = serde_json::from_str::<Vec<&RawValue>>(json) =>
            {
                for value in values {
                    element.observe(&Cell::json(value), conventions, depth)?;
                }
            }
            _ => *self = Self::Text,
        }
        Ok(())
    }

    /// JSON has quotes for codes, so whatever it writes as a number is one.
    fn observe_bare_json(&mut self, json: &str) {
        static PLAIN: LazyLock<Conventions> = LazyLock::new(Conventions::default);
        self.observe_scalar(json, &PLAIN);
        if let Self::Numbers(numbers) = self {
            numbers.rule_out_codes();
        }
    }

    fn observe_scalar(&mut self, text: &str, conventions: &Conventions) {
        if matches!(self, Self::Nothing) {
            *self = Self::of_first_value(text, conventions);
        } else if !self.accept(text, conventions) {
            *self = Self::Text;
        }
    }

    fn of_first_value(text: &str, conventions: &Conventions) -> Self {
        let kinds = [
            Self::Numbers(Numbers::default()),
            Self::Booleans(Booleans::default()),
            Self::Times(Times::default()),
        ];
        for mut kind in kinds {
            if kind.accept(text, conventions) {
                return kind;
            }
        }
        Self::Text
    }

    /// Takes in a value, and tells whether it is of this kind.
    fn accept(&mut self, text: &str, conventions: &Conventions) -> bool {
        match self {
            Self::Numbers(numbers) => numbers.accept(text, conventions),
            Self::Booleans(booleans) => booleans.accept(text),
            Self::Times(times) => times.accept(text, conventions),
            Self::Nothing | Self::Declared(_) | Self::Struct(_) | Self::List(_) | Self::Text => {
                false
            }
        }
    }

    fn field(&self, name: &str) -> Result<Field, Message> {
        let in_column = |doubt: Message| doubt.prefixed(format_args!("column `{name}`: "));
        let data_type = match self {
            Self::Declared(field) => return Ok(field.clone()),
            Self::Booleans(booleans) => booleans.data_type(),
            Self::Numbers(numbers) => numbers.data_type().map_err(in_column)?,
            Self::Times(times) => times.data_type().map_err(in_column)?,
            Self::Struct(fields) if fields.can_be_struct() => {
                DataType::Struct(fields.fields()?.into())
            }
            Self::List(element) => list_of(element.field(name)?),
            Self::Nothing | Self::Text | Self::Struct(_) => DataType::Utf8,
        };
        Ok(Field::new(name, data_type, true))
    }
}

#[cfg(test)]
mod tests {
    use freshlake::types::timestamp;

    use super::*;

    fn infer<'a>(cells: impl Iterator<Item = Cell<'a>>) -> Option<DataType> {
        let conventions = Conventions::default();
        let mut seen = Seen::Nothing;
        for cell in cells {
            seen.observe(&cell, &conventions, 0).ok()?;
        }
        Some(seen.field("c").ok()?.data_type().clone())
    }

    #[test]
    fn a_csv_column_gets_the_narrowest_type_that_keeps_its_values() {
        // The values are parted by bars. `None` stands for an error.
        let cases = [
            ("1||-20", Some(DataType::Int64)),
            ("1|19.99|NaN", Some(DataType::Float64)),
            ("12345678901234567890", Some(DataType::Decimal128(38, 0))),
            ("0.12345678901234567891", Some(DataType::Decimal128(38, 20))),
            ("7|007", Some(DataType::Utf8)),
            ("+4930", Some(DataType::Utf8)),
            ("2E4", Some(DataType::Utf8)),
            ("2E4|1.5", Some(DataType::Float64)),
            ("true", Some(DataType::Boolean)),
            ("Y|N", Some(DataType::Boolean)),
            ("no|no", Some(DataType::Utf8)),
            ("2026-01-31", Some(DataType::Date32)),
            ("2026-01-31|2026-01-31 10:00", Some(timestamp(false))),
            ("2026-01-31 10:00|2026-01-31T10:00:00Z", Some(timestamp(true))),
            ("1|x", Some(DataType::Utf8)),
            ("", Some(DataType::Utf8)),
            ("1,234", None),
            ("01/02/2026", None),
        ];
        for (values, expected) in cases {
            let cells = values.split('|').map(|text| Cell::Text(text.into()));
            assert_eq!(infer(cells), expected, "{values}");
        }
    }

    #[test]
    fn a_json_column_follows_its_syntax() {
        let field = |name: &str, data_type| Field::new(name, data_type, true);
        let members = vec![field("a", DataType::Int64), field("b", DataType::Boolean)];
        let cases = [
            ("2E4", Some(DataType::Float64)),
            (r#""1""#, Some(DataType::Utf8)),
            ("[1]|null|[2.5]", Some(list_of(field("c", DataType::Float64)))),
            (r#"{"a":1}|{"A":2,"b":true}"#, Some(DataType::Struct(members.into()))),
            ("{}", Some(DataType::Utf8)),
            (r#"{"a":1}|[1]"#, Some(DataType::Utf8)),
            (r#"{"a":1,"A":2}"#, None),
        ];
        for (values, expected) in cases {
            let cells =
                values.split('|').map(|json| Cell::json(serde_json::from_str(json).unwrap()));
            assert_eq!(infer(cells), expected, "{values}");
        }
    }
}

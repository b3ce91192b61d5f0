//! The members of a Debezium event's `source`, as a struct column for expressions to read.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int64Array, StringArray, StructArray};
use freshlake::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::json_value::Json;
use crate::message::{Message, quoted};

/// The name under which expressions see it.
pub const SOURCE: &str = "source";

/// A member of an event's `source`.
#[derive(Clone, Copy, PartialEq)]
pub struct Member {
    /// What expressions call it.
    pub name: &'static str,
    /// What events call it.
    key: &'static str,
    is_number: bool,
}

const fn text(name: &'static str) -> Member {
    Member { name, key: name, is_number: false }
}

const fn number(name: &'static str) -> Member {
    Member { name, key: name, is_number: true }
}

pub const MEMBERS: &[Member] = &[
    // Every connector, or most
    text("version"),
    text("connector"),
    text("name"),
    number("ts_ms"),
    number("ts_us"),
    number("ts_ns"),
    text("snapshot"),
    text("db"),
    text("sequence"),
    text("schema"),
    text("table"),
    // PostgreSQL
    number("txId"),
    number("lsn"),
    number("xmin"),
    // MySQL
    number("server_id"),
    text("gtid"),
    text("file"),
    number("pos"),
    number("row"),
    number("thread"),
    text("query"),
    // SQL Server
    text("change_lsn"),
    text("commit_lsn"),
    number("event_serial_no"),
    // Oracle. Its `txId` is text and PostgreSQL's is a number, so it goes by Oracle's name for it.
    Member { name: "xid", key: "txId", is_number: false },
    text("scn"),
    text("commit_scn"),
    text("lcr_position"),
    text("rs_id"),
    number("ssn"),
    number("redo_thread"),
    text("user_name"),
    text("redo_sql"),
    text("row_id"),
    // MongoDB
    text("rs"),
    text("collection"),
    number("ord"),
    text("lsid"),
    number("txnNumber"),
    number("wallTime"),
];

impl Member {
    pub fn named(name: &str) -> Option<Self> {
        MEMBERS.iter().copied().find(|member| member.name == name)
    }

    /// Whether it says where a row is, and so is the same in all of that row's events.
    pub fn is_fixed_for_row(self) -> bool {
        matches!(
            self.name,
            "connector" | "name" | "db" | "schema" | "table" | "rs" | "collection" | "row_id"
        )
    }

    fn field(self) -> Field {
        let data_type = if self.is_number { DataType::Int64 } else { DataType::Utf8 };
        Field::new(self.name, data_type, true)
    }

    /// The value, or `None` for a null. One of another type is reported.
    fn parse<'a, T: Deserialize<'a>>(
        self,
        value: Json<'a>,
        report: impl FnOnce(Message),
    ) -> Option<T> {
        serde_json::from_str::<Option<T>>(value.get()).unwrap_or_else(|_| {
            let found = quoted(value.get());
            let wanted = if self.is_number { "a long" } else { "a string" };
            let hint = if self.name == "txId" { "; for Oracle, use `source.xid`" } else { "" };
            report(Message::new(format!("`source.{}` is {found}, not {wanted}{hint}", self.name)));
            None
        })
    }
}

fn member_fields(members: &[Member]) -> Fields {
    members.iter().map(|member| member.field()).collect()
}

pub fn source_field(members: &[Member]) -> FieldRef {
    Arc::new(Field::new_struct(SOURCE, member_fields(members), true))
}

/// Some members of each row's `source`, still as JSON.
pub struct Sources<'a> {
    pub rows: usize,
    columns: Vec<MemberColumn<'a>>,
    /// The rows whose `source` is neither an object nor null.
    malformed: Vec<usize>,
}

struct MemberColumn<'a> {
    member: Member,
    values: Vec<Option<Json<'a>>>,
}

impl<'a> Sources<'a> {
    pub fn parse(members: &[Member], sources: &[Option<Json<'a>>], rows: usize) -> Self {
        let empty_column = |&member: &Member| MemberColumn { member, values: vec![None; rows] };
        let mut columns: Vec<MemberColumn<'a>> = members.iter().map(empty_column).collect();
        let mut malformed = Vec::new();

        let parsed_rows = if members.is_empty() { 0 } else { rows };
        for (row, &source) in sources.iter().enumerate().take(parsed_rows) {
            let Some(json) = source.map(Json::get).filter(|&json| json != "null") else {
                continue;
            };
            let picker = Picker { columns: &mut columns, row };
            if serde_json::Deserializer::from_str(json).deserialize_map(picker).is_err() {
                malformed.push(row);
            }
        }
        Self { rows, columns, malformed }
    }

    /// A struct of these members, which must be among those parsed.
    pub fn to_struct(
        &self,
        members: &[Member],
        report: &mut dyn FnMut(usize, Message),
    ) -> Result<ArrayRef, Message> {
        for &row in &self.malformed {
            report(row, Message::new("the event's `source` is not an object"));
        }
        let mut arrays = Vec::new();
        for member in members {
            let column = self.columns.iter().find(|column| column.member == *member);
            arrays.extend(column.map(|column| column.to_array(report)));
        }
        Ok(Arc::new(StructArray::try_new(member_fields(members), arrays, None)?))
    }
}

impl MemberColumn<'_> {
    fn to_array(&self, report: &mut dyn FnMut(usize, Message)) -> ArrayRef {
        let values = self.values.iter().copied().enumerate();
        if self.member.is_number {
            let numbers = values.map(|(row, value)| {
                self.member.parse::<i64>(value?, |message| report(row, message))
            });
            Arc::new(numbers.collect::<Int64Array>())
        } else {
            let texts = values.map(|(row, value)| {
                self.member.parse::<String>(value?, |message| report(row, message))
            });
            Arc::new(texts.collect::<StringArray>())
        }
    }
}

/// Goes through one row's `source` without allocating, and keeps the members that have a column.
struct Picker<'c, 'a> {
    columns: &'c mut [MemberColumn<'a>],
    row: usize,
}

impl<'a> Visitor<'a> for Picker<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut input: A) -> Result<(), A::Error> {
        while let Some((Key(key), value)) = input.next_entry::<Key<'a>, Json<'a>>()? {
            for column in self.columns.iter_mut() {
                if key == column.member.key {
                    column.values[self.row] = Some(value);
                }
            }
        }
        Ok(())
    }
}

/// A member's name, which is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

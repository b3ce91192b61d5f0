//! The cells of JSON rows. Each record is an object, and each of its keys a column.

use freshlake::RowKind;
use serde::Deserialize;

use super::cells::{Cell, Cells, Problem, Row, not_utf8};
use super::json_object::JsonObject;
use super::record::Record;
use crate::message::Message;

pub fn cells(records: &[Record]) -> Cells<'_> {
    let mut cells = Cells::default();
    for (index, record) in records.iter().enumerate() {
        match parse(record) {
            Ok(JsonObject { members }) => {
                let named = members.into_iter().map(|(name, value)| (name, Cell::json(value)));
                cells.push(Row::new(index, RowKind::Insert), named);
            }
            Err(message) => cells.problems.push(Problem::new(index, None, message)),
        }
        if cells.refuse_if_too_wide(index) {
            break;
        }
    }
    cells.finish()
}

pub fn parse<'a, T: Deserialize<'a>>(record: &'a Record) -> Result<T, Message> {
    let text = str::from_utf8(&record.raw).map_err(|_| not_utf8())?;
    serde_json::from_str(text).map_err(|error| {
        // The parser counts lines from the record's start, which would contradict the input's line.
        let parser_place = format!(" at line {} column {}", error.line(), error.column());
        let place = format!(" at character {}", error.column());
        let cause = error.to_string().replace(&parser_place, &place);
        Message::new(format!("the row is not a JSON object: {cause}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_may_leave_out_any_column() {
        let records = [r#"{"a":1}"#, r#"{"b":"x","a":null}"#, "{}"].map(Record::of);
        assert_eq!(cells(&records).describe(), ["Insert a=1", "Insert b=x", "Insert"]);
    }

    #[test]
    fn a_given_null_is_not_absent() {
        let records = ["{}", r#"{"a":null}"#, r#"{"a":1}"#, "{}", "{}"].map(Record::of);
        assert_eq!(cells(&records).columns["a"].gaps.absent, [0..1, 3..5]);
    }

    #[test]
    fn only_an_object_with_distinct_keys_is_a_row() {
        let cases = [
            ("[1]", "invalid type: sequence, expected a map"),
            (r#"{"a":1,"a":2}"#, "it has the key `a` twice at character"),
            (r#"{"a":"#, "EOF while parsing a value at character 5"),
        ];
        for (json, cause) in cases {
            let found = cells(&[Record::of(json)]).describe().concat();
            let expected = format!("the row is not a JSON object: {cause}");
            assert!(found.starts_with(&expected), "{found}");
        }
    }
}

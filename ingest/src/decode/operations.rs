//! The words that an operation column may hold.

use freshlake::RowKind;
use freshlake::arrow::array::StringArray;

use super::cells::{Problem, Row};
use super::text;
use crate::message::{Message, quoted};

/// The columns with which Debezium marks the operation of an event that it has flattened to a row.
pub const MARKERS: [&str; 2] = ["__op", DELETED_MARKER];
const DELETED_MARKER: &str = "__deleted";

const WORDS: [(RowKind, &[&str]); 4] = [
    (RowKind::UpdateAfter, &["u", "+u", "update", "upsert", "update_after", "update_postimage"]),
    (RowKind::Insert, &["i", "+i", "insert", "c", "create", "r", "read"]),
    (RowKind::Delete, &["d", "-d", "delete"]),
    (RowKind::UpdateBefore, &["-u", "update_before", "update_preimage"]),
];

pub fn is_marker(column: &str) -> bool {
    MARKERS.contains(&column)
}

/// Gives each row the kind that its word in the operation column names.
pub fn apply(column: &str, words: &StringArray, rows: &mut [Row], problems: &mut Vec<Problem>) {
    for (row, word) in rows.iter_mut().zip(words) {
        match word.and_then(|word| kind_in(column, word)) {
            Some(kind) => {
                row.kind = kind;
                row.is_update_image = word.is_some_and(is_update_image);
            }
            None => problems.push(no_operation(column, word, row)),
        }
    }
}

/// Makes deletes of the rows that a marker says so of. A row need not have the marker.
pub fn apply_marker(
    column: &str,
    words: &StringArray,
    rows: &mut [Row],
    problems: &mut Vec<Problem>,
) {
    for (row, word) in rows.iter_mut().zip(words) {
        match word.map(|word| kind_in(column, word)) {
            Some(Some(RowKind::Delete)) => row.kind = RowKind::Delete,
            Some(None) => problems.push(no_operation(column, word, row)),
            _ => {}
        }
    }
}

fn kind_in(column: &str, word: &str) -> Option<RowKind> {
    if column != DELETED_MARKER {
        return kind_of(word);
    }
    let is_deleted = text::boolean(word.trim())?;
    Some(if is_deleted { RowKind::Delete } else { RowKind::Insert })
}

fn no_operation(column: &str, word: Option<&str>, row: &Row) -> Problem {
    let shown = word.map_or_else(|| "null".into(), quoted);
    let choices = if column == DELETED_MARKER { "true or false" } else { "I, U or D" };
    let or_missing = if word.is_none() { ", and check that the input has this column" } else { "" };
    let message = Message::new(format!("{shown} is no operation; use {choices}{or_missing}"));
    Problem::new(row.record, Some(column), message)
}

/// What a row with this operation does, if the operation is known.
pub fn kind_of(operation: &str) -> Option<RowKind> {
    let operation = operation.trim();
    WORDS.iter().find(|(_, words)| is_one_of(operation, words)).map(|(kind, _)| *kind)
}

/// Whether it is one of the two images that Delta's change data feed gives of an update.
pub fn is_update_image(operation: &str) -> bool {
    is_one_of(operation.trim(), &["update_preimage", "update_postimage"])
}

fn is_one_of(operation: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(operation))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_are_known_in_any_case() {
        let cases = [
            ("+I", Some(RowKind::Insert), false),
            (" Delete ", Some(RowKind::Delete), false),
            ("-U", Some(RowKind::UpdateBefore), false),
            ("update_preimage", Some(RowKind::UpdateBefore), true),
            ("UPDATE_POSTIMAGE", Some(RowKind::UpdateAfter), true),
            ("merge", None, false),
        ];
        for (operation, kind, is_image) in cases {
            assert_eq!(kind_of(operation), kind, "{operation}");
            assert_eq!(is_update_image(operation), is_image, "{operation}");
        }
    }
}

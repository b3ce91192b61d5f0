//! What the mirror knows of a source table, and what a change of that calls for. No I/O.
//!
//! The stream has no statements of definition, and says nothing of the rows that one changes. So the
//! mirror compares the catalog with what it last saw, and copies a table again unless it can tell that
//! no row has changed unseen.

use std::fmt;

use freshlake::arrow::datatypes::{Field, Fields};
use serde::{Deserialize, Serialize};

use crate::decode::pgoutput::Relation;
use crate::decode::types::Column;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// It is part of the lake's record, so no field can be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    #[serde(flatten)]
    pub name: TableName,
    pub oid: u32,
    pub columns: Vec<Column>,
    /// The names of the key's columns. It is empty if only inserts are mirrored.
    pub key: Vec<String>,
    /// The id of the key's constraint. While a table has none, its rows can repeat a key.
    pub key_constraint: Option<u32>,
    /// While it has none, its changes are not sent.
    pub membership: Option<Membership>,
    /// For each column, the transaction that last altered it in any way.
    pub column_versions: Vec<u32>,
    /// A hash of each label and each list of fields in its columns' types, in order. They decide how a
    /// value is printed.
    pub type_marks: Vec<i64>,
    /// The table itself and all its partitions, in the order of their ids.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub oid: u32,
    /// The number of its file, which is its own id until it is rewritten or truncated. A partitioned
    /// table has no file, and 0 here.
    pub file: u32,
    /// For a partition, the transaction that attached it.
    pub attached_by: Option<u32>,
}

/// A table's place in its publication.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The id of its entry.
    pub id: u32,
    /// The transaction that last altered the publication, which may have published less for a while.
    pub version: u32,
}

/// How a table's definition differs from an earlier one.
#[derive(Debug, PartialEq)]
pub enum Difference {
    /// In nothing that concerns its rows, as after `VACUUM FULL` or `SET DEFAULT`.
    None,
    /// It has more columns at its end, or more partitions. Its rows are as they were if those columns
    /// are null in all of them, and those partitions are empty.
    Grown { columns: Vec<Column>, partitions: Vec<u32> },
    /// In a way that calls for a copy.
    Other(&'static str),
}

impl Definition {
    pub fn is_append_only(&self) -> bool {
        self.key.is_empty()
    }

    pub fn is_partitioned(&self) -> bool {
        self.parts.iter().any(|part| part.oid == self.oid && part.file == 0)
    }

    /// The columns of the lake's table.
    pub fn fields(&self) -> Fields {
        let field = |column: &Column| {
            Field::new(&column.name, column.mapping.data_type(), !self.key.contains(&column.name))
        };
        self.columns.iter().map(field).collect()
    }

    pub fn key_positions(&self) -> Vec<usize> {
        let position = |name: &String| self.columns.iter().position(|column| column.name == *name);
        self.key.iter().filter_map(position).collect()
    }

    /// Whether rows that the stream describes so can be stored. They may lack the last columns.
    pub fn admits(&self, relation: &Relation) -> bool {
        let has_same_key = |name: &String, is_in_identity: bool| {
            self.is_append_only()
                || relation.has_full_identity
                || is_in_identity == self.key.contains(name)
        };
        relation.columns.len() <= self.columns.len()
            && self.key_positions().iter().all(|&position| position < relation.columns.len())
            && relation.columns.iter().zip(&self.columns).all(|(sent, known)| {
                sent.name == known.name
                    && sent.type_oid == known.type_oid
                    && sent.type_modifier == known.type_modifier
                    && has_same_key(&sent.name, sent.is_in_identity)
            })
    }

    /// Whether a stream or a copy that began with `old` can go on.
    pub fn is_like(&self, old: &Self) -> bool {
        self.name == old.name && self.difference_from(old) == Difference::None
    }

    pub fn difference_from(&self, old: &Self) -> Difference {
        if self.oid != old.oid {
            return Difference::Other("it is another table of the same name");
        }
        if self.key != old.key || self.key_constraint != old.key_constraint {
            return Difference::Other("its key has changed");
        }
        if self.membership != old.membership {
            return Difference::Other("it has been out of the publication, or that was altered");
        }
        let Some(added_columns) = self.columns.strip_prefix(&old.columns[..]) else {
            return Difference::Other("its columns have changed");
        };

        if !old.type_marks.iter().all(|mark| self.type_marks.binary_search(mark).is_ok()) {
            return Difference::Other("an enum or a composite type of its columns was altered");
        }

        let mut is_rewritten = false;
        for was in &old.parts {
            match self.parts.iter().find(|part| part.oid == was.oid) {
                Some(part) if part.attached_by == was.attached_by => {
                    is_rewritten |= part.file != was.file
                }
                // Only inserts are mirrored, so partitions may come and go.
                _ if self.is_append_only() => {}
                _ => return Difference::Other("a partition was dropped or detached"),
            }
        }
        // `ALTER COLUMN … USING` can change every value and keep the type. A truncate or `VACUUM FULL`
        // gives the table a new file too, but alters no column.
        if is_rewritten && self.column_versions != old.column_versions {
            return Difference::Other("it was altered and rewritten");
        }
        if is_rewritten && self.is_partitioned() && !self.is_append_only() {
            return Difference::Other(
                "a partition was rewritten or truncated, and the stream does not say which",
            );
        }

        let is_new = |part: &&Part| old.parts.iter().all(|was| was.oid != part.oid);
        let new_parts: Vec<&Part> =
            self.parts.iter().filter(is_new).filter(|_| !self.is_append_only()).collect();
        if new_parts.iter().any(|part| part.file != part.oid && part.file != 0) {
            return Difference::Other("a partition was attached");
        }
        if added_columns.is_empty() && new_parts.is_empty() {
            return Difference::None;
        }
        let partitions = new_parts.iter().map(|part| part.oid).collect();
        Difference::Grown { columns: added_columns.to_vec(), partitions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::pgoutput::RelationColumn;
    use crate::decode::types::{Mapping, test_columns};

    fn part(oid: u32, file: u32) -> Part {
        Part { oid, file, attached_by: (oid != 1).then_some(7) }
    }

    fn table(columns: usize, parts: &[Part]) -> Definition {
        Definition {
            name: TableName { schema: "s".into(), name: "t".into() },
            oid: 1,
            columns: test_columns(&vec![Mapping::PRINTED; columns]),
            key: vec!["c1".into()],
            key_constraint: Some(2),
            membership: Some(Membership { id: 3, version: 4 }),
            column_versions: vec![5; columns],
            type_marks: vec![1, 3],
            parts: parts.to_vec(),
        }
    }

    fn verdict(old: &Definition, change: fn(&mut Definition)) -> &'static str {
        let mut new = old.clone();
        change(&mut new);
        match new.difference_from(old) {
            Difference::None => "none",
            Difference::Grown { .. } => "grown",
            Difference::Other(_) => "copy",
        }
    }

    type Case = (&'static str, fn(&mut Definition), &'static str);

    #[test]
    fn a_table_is_copied_unless_its_rows_are_surely_as_they_were() {
        let cases: [Case; 11] = [
            ("add an enum's value", |new| new.type_marks = vec![1, 2, 3], "none"),
            ("rename one", |new| new.type_marks = vec![1, 2], "copy"),
            ("set default", |new| new.column_versions[1] = 6, "none"),
            ("truncate", |new| new.parts[0].file = 9, "none"),
            ("add a column", |new| *new = table(3, &[part(1, 1)]), "grown"),
            ("add a column and rewrite", |new| *new = table(3, &[part(1, 9)]), "copy"),
            ("using", |new| (new.column_versions[1], new.parts[0].file) = (6, 9), "copy"),
            ("drop a column", |new| *new = table(1, &[part(1, 1)]), "copy"),
            ("drop it and add it again", |new| new.columns[1].number = 3, "copy"),
            ("make the key again", |new| new.key_constraint = Some(9), "copy"),
            (
                "publish it again",
                |new| new.membership = Some(Membership { id: 9, version: 4 }),
                "copy",
            ),
        ];
        for (name, change, expected) in cases {
            assert_eq!(verdict(&table(2, &[part(1, 1)]), change), expected, "{name}");
        }
    }

    #[test]
    fn partitions_change_rows_without_a_word_in_the_stream() {
        let cases: [Case; 5] = [
            ("create", |new| new.parts.push(part(5, 5)), "grown"),
            ("create and truncate", |new| new.parts.push(part(5, 6)), "copy"),
            ("truncate", |new| new.parts[1].file = 9, "copy"),
            ("detach", |new| new.parts.truncate(1), "copy"),
            ("detach and attach", |new| new.parts[1].attached_by = Some(8), "copy"),
        ];
        for (name, change, expected) in cases {
            assert_eq!(verdict(&table(2, &[part(1, 0), part(4, 4)]), change), expected, "{name}");
        }
    }

    #[test]
    fn a_relation_is_admitted_if_it_has_the_first_columns_and_the_key() {
        // A capital letter marks a column of the replica identity.
        let cases = [
            ("C1 c2", true),
            ("C1", true),
            ("C1 c2 c3", false),
            ("C1 x", false),
            ("C1 C2", false),
            ("c1 c2", false),
        ];
        for (names, expected) in cases {
            let column = |name: &str| RelationColumn {
                name: name.to_lowercase(),
                type_oid: 0,
                type_modifier: -1,
                is_in_identity: name.starts_with('C'),
            };
            let columns = names.split(' ').map(column).collect();
            let relation = Relation { oid: 1, has_full_identity: false, columns };
            assert_eq!(table(2, &[]).admits(&relation), expected, "{names}");
        }
    }
}

//! The names of tables.

use std::fmt;

use datafusion::common::utils::quote_identifier;

/// The folders that mean something to Delta or to Freshlake.
const RESERVED_FOLDERS: [&str; 2] = ["_delta_log", "_freshlake"];
/// The longest name of a folder on common file systems.
const MAX_FOLDER_BYTES: usize = 255;

/// A table's name, and the schema that it is in, if any. Both are exact, with their case.
///
/// It prints as a statement must spell it, such as `sales."Orders"`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    schema: Option<String>,
    table: String,
}

impl TableName {
    /// The table `LAKE/table`, which is in no schema.
    pub fn new(table: impl Into<String>) -> Self {
        Self { schema: None, table: table.into() }
    }

    /// The table `LAKE/schema/table`. An empty `schema` stands for none.
    pub fn in_schema(schema: impl Into<String>, table: impl Into<String>) -> Self {
        let schema = Some(schema.into()).filter(|schema| !schema.is_empty());
        Self { schema, table: table.into() }
    }

    /// The schema, unless the table is directly in the lake's folder.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// The table's own name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// The folders that lead from a lake to the table, or `None` if a part of the name is no plain folder's.
    /// So they never lead out of the lake.
    #[doc(hidden)]
    pub fn folders(&self) -> Option<Vec<&str>> {
        let folders: Vec<&str> = self.schema().into_iter().chain([self.table()]).collect();
        folders.iter().all(|name| is_plain_folder(name)).then_some(folders)
    }
}

fn is_plain_folder(name: &str) -> bool {
    // A colon would name a drive on Windows.
    let is_special = |character: char| "/\\:".contains(character) || character.is_control();
    let is_reserved = RESERVED_FOLDERS.iter().any(|folder| name.eq_ignore_ascii_case(folder));
    (1..=MAX_FOLDER_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && !name.contains(is_special)
        && !is_reserved
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", quote_identifier(schema))?;
        }
        f.write_str(&quote_identifier(&self.table))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_folders_are_names() {
        let cases = [
            ("orders", true),
            ("Order items.old", true),
            ("%2e%2e", true),
            ("", false),
            (".", false),
            ("..", false),
            ("../other", false),
            ("/etc", false),
            ("a\\b", false),
            ("s3://bucket", false),
            ("a\0b", false),
            ("_Delta_Log", false),
        ];
        for (name, is_plain) in cases {
            assert_eq!(TableName::new(name).folders().is_some(), is_plain, "{name}");
            assert_eq!(TableName::in_schema("s", name).folders().is_some(), is_plain, "{name}");
        }
        assert_eq!(TableName::in_schema("..", "orders").folders(), None);
    }
}

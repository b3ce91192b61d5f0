//! Talking to PostgreSQL.
//!
//! A mirror has three kinds of connection. One *control* connection lasts while it is attached: it holds
//! the mirror's lock, reads the catalog and keeps the publications. A *replication* connection makes a
//! slot or reads from one. *Copy* connections read tables in a slot's snapshot.

pub mod address;
pub mod catalog;
pub mod checks;
pub mod connect;
mod errors;
mod password_file;
pub mod publication;
pub mod replication;
pub mod slot;
pub mod wal;

use crate::definition::TableName;

/// A name as an identifier of SQL, whatever characters it has.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

/// Text as a literal of SQL. The session has `standard_conforming_strings`.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

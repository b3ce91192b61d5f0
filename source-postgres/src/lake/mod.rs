//! The lake: a folder for each schema, a table in it for each source table, and the mirror's [`record`].

pub mod record;

use freshlake::arrow::datatypes::Schema;
use freshlake::{Location, Snapshot, Table, TableConfig, TableDefinition};
use pgwire_replication::Lsn;

use crate::definition::{Definition, TableName};
use crate::error::{Error, Result};

/// The name of each table's source position. A transaction applies if its commit is not before it.
pub const POSITION: &str = "postgres";

/// The folders that mean something to Delta or to Freshlake.
const RESERVED_FOLDERS: [&str; 2] = ["_delta_log", "_freshlake"];

/// A smaller table gets one bucket, so that each of its commits writes one file.
const MIN_BUCKETED_BYTES: u64 = 32 << 20;
const BUCKETS: u32 = 4;

/// The settings that a table keeps when its columns change, besides those that are not Delta's or ours.
const KEPT_SETTINGS: [&str; 7] = [
    "freshlake.targetFileBytes",
    "freshlake.rowGroupRows",
    "freshlake.pageRows",
    "delta.checkpointInterval",
    "delta.logRetentionDuration",
    "delta.deletedFileRetentionDuration",
    "delta.enableExpiredLogCleanup",
];

pub fn position_of(snapshot: &Snapshot) -> Option<Lsn> {
    snapshot.source_position(POSITION).map(|position| Lsn(position.cast_unsigned()))
}

pub fn as_position(lsn: Lsn) -> i64 {
    lsn.0.cast_signed()
}

pub fn location_of(lake: &Location, table: &TableName) -> Location {
    lake.join(&folder_name(&table.schema)).join(&folder_name(&table.name))
}

/// A name as a folder. A character that has a meaning in paths or URLs becomes its bytes in brackets, as in
/// `a(2F)b`. Percent signs would not do, since Delta's readers differ in whether they decode them.
pub fn folder_name(name: &str) -> String {
    let is_reserved = RESERVED_FOLDERS.iter().any(|reserved| name.eq_ignore_ascii_case(reserved));
    let mut folder = String::new();
    for (index, character) in name.char_indices() {
        let is_plain = match character {
            '.' => index > 0,
            '_' => index > 0 || !is_reserved,
            _ => character == '-' || character.is_alphanumeric(),
        };
        if is_plain {
            folder.push(character);
        } else {
            folder += &format!("({})", hex::encode_upper(character.to_string()));
        }
    }
    folder
}

/// The lake's table, if there is one. It fails if that has rows which are not a mirror's to replace.
pub async fn open(lake: &Location, name: &TableName) -> Result<Option<Table>> {
    let table = match Table::open(location_of(lake, name)).await {
        Ok(table) => table,
        Err(freshlake::Error::NotATable { .. }) => return Ok(None),
        Err(error) => return Err(Error::in_table(name, error)),
    };
    let snapshot = table.last_snapshot();
    if position_of(&snapshot).is_none() && snapshot.files().next().is_some() {
        return Err(Error::Occupied { table: name.to_string() });
    }
    Ok(Some(table))
}

pub fn has_definition(table: &TableConfig, source: &Definition) -> bool {
    *table.schema().fields() == source.fields() && table.key() == source.key
}

pub fn buckets_for(source: &Definition, source_bytes: u64) -> u32 {
    if source.is_append_only() || source_bytes < MIN_BUCKETED_BYTES { 1 } else { BUCKETS }
}

pub fn table_definition(source: &Definition, buckets: u32) -> TableDefinition {
    let definition = TableDefinition::new(Schema::new(source.fields())).buckets(buckets);
    if source.is_append_only() { definition } else { definition.key(&source.key) }
}

/// What a copy must make of a table, unless that can stay as it is.
pub fn redefinition(
    table: &TableConfig,
    source: &Definition,
    buckets: u32,
) -> Option<TableDefinition> {
    if has_definition(table, source) && table.buckets() >= buckets {
        return None;
    }
    let mut definition = table_definition(source, buckets.max(table.buckets()));
    for (name, value) in table.properties() {
        let is_setting = name.starts_with("freshlake.") || name.starts_with("delta.");
        if !is_setting || KEPT_SETTINGS.contains(&name.as_str()) {
            definition = definition.property(name, value);
        }
    }
    Some(definition)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_a_folder_of_its_own_inside_the_lake() {
        let cases = [
            ("Order_items-2.old", "Order_items-2.old"),
            ("größe", "größe"),
            ("_migrations", "_migrations"),
            ("..", "(2E)."),
            ("../x", "(2E).(2F)x"),
            ("a(2F)b", "a(28)2F(29)b"),
            ("a \"b\"%", "a(20)(22)b(22)(25)"),
            ("_delta_log", "(5F)delta_log"),
            ("€", "(E282AC)"),
        ];
        for (name, expected) in cases {
            assert_eq!(folder_name(name), expected);
        }
    }
}

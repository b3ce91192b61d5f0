//! What the catalog says of tables. Only [`size_of`] takes a lock on one, so no long statement of the
//! source can hold up the others.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::connect::Connection;
use crate::decode::types::{Mapping, Scalar};
use crate::definition::{Membership, Part, TableName};
use crate::error::Result;

#[derive(Deserialize)]
pub struct Listed {
    pub oid: u32,
    #[serde(flatten)]
    pub name: TableName,
}

#[derive(Deserialize)]
pub struct CatalogTable {
    pub oid: u32,
    #[serde(flatten)]
    pub name: TableName,
    pub owner: String,
    pub is_owned: bool,
    pub is_readable: bool,
    pub has_row_security: bool,
    /// The index that identifies its rows in the stream.
    pub key: Option<CatalogKey>,
    pub columns: Vec<CatalogColumn>,
    pub parts: Vec<CatalogPart>,
    /// By the name of each publication that has it.
    pub memberships: HashMap<String, Membership>,
}

#[derive(Deserialize)]
pub struct CatalogKey {
    pub columns: Vec<i16>,
    pub constraint: Option<u32>,
}

#[derive(Deserialize)]
pub struct CatalogColumn {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// How many an array is declared with. The server does not hold its values to that.
    pub dimensions: i32,
    pub generated: Generated,
    /// Whether rows that are older than the column may have a value in it.
    pub has_default: bool,
    pub version: u32,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Generated {
    #[serde(rename = "")]
    No,
    #[serde(rename = "s")]
    Stored,
    #[serde(other)]
    Virtual,
}

#[derive(Deserialize)]
pub struct CatalogPart {
    #[serde(flatten)]
    pub part: Part,
    /// Unlogged and foreign tables have no changes in the log.
    pub is_logged: bool,
    pub identity: ReplicaIdentity,
}

/// What the stream says of a row that is updated or deleted.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum ReplicaIdentity {
    #[serde(rename = "d")]
    PrimaryKey,
    #[serde(rename = "i")]
    Index,
    #[serde(rename = "f")]
    Full,
    #[serde(other)]
    Nothing,
}

/// The types of some tables' columns, and all that those are made of.
pub struct Types {
    by_oid: HashMap<u32, CatalogType>,
}

#[derive(Deserialize)]
struct CatalogType {
    oid: u32,
    /// For a domain, its base type and that type's modifier.
    base: Option<u32>,
    base_modifier: i32,
    /// For an array.
    element: Option<u32>,
    /// What stands between two values of this type in an array's text.
    delimiter: u8,
    /// The types that it is made of.
    members: Vec<u32>,
    /// A hash of each of an enum's labels, or of all of a composite type's fields.
    marks: Vec<i64>,
}

/// A type that is no domain.
struct BaseType<'a> {
    facts: &'a CatalogType,
    modifier: i32,
}

impl Types {
    pub fn mapping_of(&self, column: &CatalogColumn) -> Mapping {
        let Some(own) = self.base_of(column.type_oid, column.type_modifier) else {
            return Mapping::PRINTED;
        };
        let Some(element) = own.facts.element else {
            return Mapping::Scalar(Scalar::of(own.facts.oid, own.modifier));
        };
        // An array's modifier is that of its elements.
        match self.base_of(element, own.modifier) {
            Some(element) if column.dimensions <= 1 => Mapping::List {
                element: Scalar::of(element.facts.oid, element.modifier),
                delimiter: element.facts.delimiter,
            },
            _ => Mapping::PRINTED,
        }
    }

    /// The marks of these types and of all that they are made of, in order.
    pub fn marks_of(&self, mut oids: Vec<u32>) -> Vec<i64> {
        let mut seen = HashSet::new();
        let mut marks = Vec::new();
        while let Some(oid) = oids.pop() {
            if let Some(facts) = self.by_oid.get(&oid).filter(|_| seen.insert(oid)) {
                marks.extend(&facts.marks);
                oids.extend(&facts.members);
            }
        }
        marks.sort_unstable();
        marks
    }

    fn base_of(&self, oid: u32, modifier: i32) -> Option<BaseType<'_>> {
        let facts = self.by_oid.get(&oid)?;
        match facts.base {
            Some(base) => self.base_of(base, modifier.max(facts.base_modifier)),
            None => Some(BaseType { facts, modifier }),
        }
    }
}

/// The users' tables. Partitions count as part of their table, and those of extensions are left out.
pub async fn list(control: &Connection) -> Result<Vec<Listed>> {
    let query = r"
        SELECT pg_class.oid::int8, nspname AS schema, relname AS name
        FROM pg_class
        JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition
          AND nspname NOT LIKE 'pg\_%' AND nspname <> 'information_schema'
          AND NOT EXISTS (
              SELECT FROM pg_depend
              WHERE classid = 'pg_class'::regclass AND objid = pg_class.oid AND deptype = 'e')";
    control.records(query, &[]).await
}

/// Those of these tables that still exist, in the order of their names.
pub async fn describe(control: &Connection, oids: &[u32]) -> Result<(Vec<CatalogTable>, Types)> {
    let tables: Vec<CatalogTable> = control.records(include_str!("tables.sql"), &[&oids]).await?;

    let mut used: Vec<u32> =
        tables.iter().flat_map(|table| &table.columns).map(|column| column.type_oid).collect();
    used.sort_unstable();
    used.dedup();
    let types: Vec<CatalogType> = control.records(include_str!("types.sql"), &[&used]).await?;
    let by_oid = types.into_iter().map(|facts| (facts.oid, facts)).collect();
    Ok((tables, Types { by_oid }))
}

/// Whether the parts have these files now, whatever the transaction's snapshot shows.
pub async fn have_same_files(connection: &Connection, parts: &[Part]) -> Result<bool> {
    let oids: Vec<u32> = parts.iter().map(|part| part.oid).collect();
    let files: Vec<u32> = parts.iter().map(|part| part.file).collect();
    let query = "
        SELECT bool_and(coalesce(pg_relation_filenode(part), 0) = file)
        FROM unnest($1::oid[], $2::oid[]) AS known(part, file)";
    connection.value(query, &[&oids, &files]).await
}

#[derive(Clone, Copy, Deserialize)]
pub struct Size {
    /// Of all parts, with their large values.
    pub bytes: u64,
    /// Of the part that has the most.
    pub pages: u64,
}

pub async fn size_of(control: &Connection, parts: &[u32]) -> Result<Size> {
    let query = "
        SELECT coalesce(sum(pg_table_size(part)), 0) AS bytes,
               coalesce(max(pg_relation_size(part)), 0) / current_setting('block_size')::int AS pages
        FROM unnest($1::oid[]) part";
    control.record(query, &[&parts]).await
}

//! What a caller says to create a table.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};
use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN};

use crate::base::env::Env;
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_COLUMNS};
use crate::base::{Error, Result};
use crate::schema::{canonical_fields, delta};
use crate::table::log::action::{Metadata, Protocol};
use crate::table::{TableConfig, features, properties as property};

/// How a table treats rows with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// No key: every row is kept, in order.
    Append,
    /// The last write of a key wins. Files are sorted by key, and the tail is merged on read.
    PrimaryKey,
    /// The last write of a key wins. Files keep write order, and replaced rows are masked at once.
    Deduplicate,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Append => "append",
            Self::PrimaryKey => "primary-key",
            Self::Deduplicate => "deduplicate",
        })
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mode = [Self::Append, Self::PrimaryKey, Self::Deduplicate]
            .into_iter()
            .find(|mode| mode.to_string() == text);
        mode.ok_or_else(|| {
            invalid_definition(text, "the modes are append, primary-key and deduplicate")
        })
    }
}

/// Who chooses a row's bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// Freshlake, by the hash of the key; in an append table, by the offset.
    Hash,
    /// The caller, with each write. The caller promises that a key keeps its bucket.
    Caller,
}

/// The schema and settings of a table to create.
#[derive(Clone, Debug)]
pub struct TableDefinition {
    schema: SchemaRef,
    partition_by: Vec<String>,
    properties: BTreeMap<String, String>,
}

impl TableDefinition {
    /// An append table with these columns.
    ///
    /// Arrow types that Delta lacks become the nearest that holds their values: large, view and
    /// dictionary types the plain one, unsigned integers a wider one, timestamps microseconds.
    pub fn new(schema: impl Into<SchemaRef>) -> Self {
        Self { schema: schema.into(), partition_by: Vec::new(), properties: BTreeMap::new() }
    }

    /// The key's columns, which become non-null. The mode is then primary-key unless it is set.
    #[must_use]
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.property(
            property::KEY,
            property::join_names(columns.into_iter().map(Into::into).collect()),
        )
    }

    /// The mode.
    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        self.property(property::MODE, mode.to_string())
    }

    /// The partition columns. In a keyed table they must be part of the key.
    #[must_use]
    pub fn partition_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partition_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The buckets in each partition, fixed for good. Buckets are encoded in parallel. The default
    /// is 4 for a keyed table without partitions, and otherwise 1.
    #[must_use]
    pub fn buckets(self, buckets: u32) -> Self {
        self.property(property::BUCKETS, buckets.to_string())
    }

    /// Who chooses a row's bucket: by default, Freshlake.
    #[must_use]
    pub fn routing(self, routing: Routing) -> Self {
        self.property(
            property::ROUTING,
            match routing {
                Routing::Hash => "hash",
                Routing::Caller => "caller",
            },
        )
    }

    /// A table property. An unknown `freshlake.*` or `delta.*` one is refused at creation.
    #[must_use]
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }
}

/// The actions that create the table, checked by reading them back.
pub fn first_actions(definition: &TableDefinition, env: &dyn Env) -> Result<(Protocol, Metadata)> {
    let mut properties = definition.properties.clone();
    properties.keys().try_for_each(|key| property::check_known(key))?;
    let key = property::names(&properties, property::KEY)?;
    let format_version = crate::table::config::FORMAT_VERSION.to_string();
    let defaults = [
        (property::FORMAT_VERSION, format_version.as_str()),
        (property::MODE, if key.is_empty() { "append" } else { "primary-key" }),
        (
            property::BUCKETS,
            if key.is_empty() || !definition.partition_by.is_empty() { "1" } else { "4" },
        ),
        (property::DELETION_VECTORS, "true"),
    ];
    for (name, value) in defaults {
        properties.entry(name.into()).or_insert_with(|| value.into());
    }

    if properties.contains_key(property::SHREDDING) {
        properties.insert("delta.enableVariantShredding".into(), "true".into());
    }
    let required = |field: &FieldRef| {
        field.as_ref().clone().with_nullable(field.is_nullable() && !key.contains(field.name()))
    };
    let mut fields: Vec<Field> =
        new_columns(definition.schema.fields())?.iter().map(required).collect();
    if properties[property::MODE].parse::<Mode>()? == Mode::Deduplicate {
        fields.push(Field::new(OFFSET_COLUMN, DataType::Int64, true));
    }
    let fields = Fields::from(fields);
    let protocol = features::protocol_for(&fields, &properties)?;
    let metadata = Metadata {
        id: env.new_id().to_string(),
        schema_string: delta::to_json(&fields).to_string(),
        partition_columns: definition.partition_by.clone(),
        configuration: properties,
        created_time: Some(env.now_ms()),
        ..Metadata::default()
    };
    TableConfig::parse(protocol.clone(), metadata.clone())?.check_new()?;
    Ok((protocol, metadata))
}

/// Columns as a table will hold them.
pub fn new_columns(fields: &Fields) -> Result<Fields> {
    limits::check("the number of columns", fields.len(), MAX_COLUMNS)?;
    let is_reserved = |field: &&FieldRef| {
        [KIND_COLUMN, OFFSET_COLUMN].iter().any(|name| name.eq_ignore_ascii_case(field.name()))
    };
    match fields.iter().find(is_reserved) {
        Some(field) => {
            Err(invalid_definition(field.name(), "this column name is reserved; rename the column"))
        }
        None => canonical_fields(fields),
    }
}

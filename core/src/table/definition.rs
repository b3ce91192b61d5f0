//! What a caller says to create a table.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN};

use super::config::with_needed_format;
use super::generation::{Successor, column_ids};
use super::log::action::{Metadata, Protocol};
use super::marker::MARKER_COLUMN;
use super::properties::{self as property, Properties};
use super::rules::Aggregate;
use super::state::State;
use super::{TableConfig, features};
use crate::base::env::Env;
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_COLUMNS};
use crate::base::{Error, Result};
use crate::schema::{canonical_fields, delta, type_name};

/// The columns that stored batches have besides the table's.
const RESERVED_COLUMNS: [&str; 3] = [KIND_COLUMN, OFFSET_COLUMN, MARKER_COLUMN];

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
        let modes = [Self::Append, Self::PrimaryKey, Self::Deduplicate];
        let found = modes.into_iter().find(|mode| mode.to_string() == text);
        found.ok_or_else(|| {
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
///
/// The methods check nothing. Creating the table checks the definition as a whole, and fails with
/// [`InvalidDefinition`](crate::Error::InvalidDefinition), which names the column or the property
/// at fault.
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

    /// Sets the key's columns, in key order. They become non-null, and must be scalars other than
    /// floats. The mode is then primary-key unless [`mode`](Self::mode) sets another.
    #[must_use]
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = columns.into_iter().map(Into::into).collect();
        self.property(property::KEY, property::join_names(names))
    }

    /// Sets how rows with the same key are treated. An append table must have no
    /// [`key`](Self::key), and the other modes need one.
    #[must_use]
    pub fn mode(self, mode: Mode) -> Self {
        self.property(property::MODE, mode.to_string())
    }

    /// Sets the partition columns, whose values name the folders that data files go in. If a keyed
    /// table's key lacks one of them, a row moves when it is written with another value, and each key
    /// is sought in every partition.
    #[must_use]
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.partition_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Sets how many buckets each partition has, which can later only be multiplied. Buckets are encoded in
    /// parallel. The default is 4 for a keyed table without partitions, and otherwise 1.
    #[must_use]
    pub fn buckets(self, buckets: u32) -> Self {
        self.property(property::BUCKETS, buckets.to_string())
    }

    /// Sets who chooses a row's bucket. The default is [`Routing::Hash`].
    #[must_use]
    pub fn routing(self, routing: Routing) -> Self {
        let name = match routing {
            Routing::Hash => "hash",
            Routing::Caller => "caller",
        };
        self.property(property::ROUTING, name)
    }

    /// Makes the write with the greatest value in this column win, and not the last one. Of equal
    /// values, the last wins. A delete that has a value obeys the same rule, and keeps older writes
    /// out for `freshlake.tombstoneRetention`: 7 days by default.
    ///
    /// It needs a primary-key table with no [`aggregate`](Self::aggregate).
    #[must_use]
    pub fn sequence_column(self, column: impl Into<String>) -> Self {
        self.property(property::SEQUENCE_COLUMN, column)
    }

    /// Makes writes combine their values of this column with the row's, instead of replacing it.
    /// Call it once for each such column. It needs a primary-key table.
    #[must_use]
    pub fn aggregate(self, column: impl Into<String>, aggregate: Aggregate) -> Self {
        // A value that does not parse stays as it is, for creation to refuse.
        let Ok(mut items) = property::names(&self.properties, property::AGGREGATE) else {
            return self;
        };
        items.push(format!("{}:{aggregate}", column.into()));
        self.property(property::AGGREGATE, property::join_names(items))
    }

    /// Sets a table property, replacing any earlier value. An unknown `freshlake.*` or `delta.*`
    /// name is refused at creation. Any other name is stored and ignored.
    #[must_use]
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(key.into(), value.into());
        self
    }
}

/// The actions that create the table. They are checked by parsing them as a reader would.
pub fn creation_actions(
    definition: &TableDefinition,
    env: &dyn Env,
) -> Result<(Protocol, Metadata)> {
    for name in definition.properties.keys() {
        property::check_known(name)?;
    }
    let key = property::names(&definition.properties, property::KEY)?;
    let properties = properties_with_defaults(definition, &key);

    let mut fields = Vec::new();
    for column in &new_columns(definition.schema.fields())? {
        let is_nullable = column.is_nullable() && !key.contains(column.name());
        fields.push(column.as_ref().clone().with_nullable(is_nullable));
    }
    let mode: Mode = properties[property::MODE].parse()?;
    match mode {
        Mode::Deduplicate => fields.push(Field::new(OFFSET_COLUMN, DataType::Int64, true)),
        Mode::Append | Mode::PrimaryKey => {}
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
    let config = if definition.properties.contains_key(property::FORMAT_VERSION) {
        TableConfig::parse(protocol, metadata)?
    } else {
        with_needed_format(protocol, metadata, 1)?
    };
    config.check_new()?;
    Ok((config.internal.protocol, config.internal.metadata))
}

/// The configuration of the version after `base`, if this definition replaces its own. It stays the
/// same table.
pub fn redefined(base: &State, definition: &TableDefinition, env: &dyn Env) -> Result<TableConfig> {
    let current = base.config();
    let (needed, defined) = creation_actions(definition, env)?;
    let metadata = Metadata {
        schema_string: defined.schema_string,
        partition_columns: defined.partition_columns,
        configuration: defined.configuration,
        ..current.internal.metadata.clone()
    };
    let protocol = features::union(&current.internal.protocol, &needed)?;
    let successor = Successor { protocol, metadata, column_ids: column_ids(current) };
    successor.follow(current, base.version().next(), None)
}

/// Fails unless a table has the columns, key, mode, partition columns and rules of a definition.
pub fn check_matches(
    table: &TableConfig,
    definition: &TableDefinition,
    env: &dyn Env,
) -> Result<()> {
    let (protocol, metadata) = creation_actions(definition, env)?;
    let wanted = TableConfig::parse(protocol, metadata)?;
    type Describe = fn(&TableConfig) -> String;
    let aspects: [(&str, Describe); 5] = [
        ("key", |config| config.key().join(", ")),
        ("mode", |config| config.mode().to_string()),
        ("partition_by", |config| config.partition_by().join(", ")),
        ("merge rules", |config| config.internal.rules.describe()),
        ("schema", |config| columns_text(config.schema().fields())),
    ];
    for (name, describe) in aspects {
        let found = describe(table);
        let expected = describe(&wanted);
        if found != expected {
            let reason = format!(
                "the table has ({found}), not ({expected}); change the definition, or use another location"
            );
            return Err(invalid_definition(name, reason));
        }
    }
    if table.schema().fields() != wanted.schema().fields() {
        let reason = "the table's nested fields differ in whether they allow nulls; change the definition, or use another location";
        return Err(invalid_definition("schema", reason));
    }
    Ok(())
}

fn columns_text(fields: &Fields) -> String {
    let mut columns = Vec::new();
    for field in fields {
        let constraint = if field.is_nullable() { "" } else { " not null" };
        columns.push(format!("{} {}{constraint}", field.name(), type_name(field)));
    }
    columns.join(", ")
}

/// The caller's properties, and those that creation always writes.
fn properties_with_defaults(definition: &TableDefinition, key: &[String]) -> Properties {
    let is_keyed = !key.is_empty();
    let mode = if is_keyed { Mode::PrimaryKey } else { Mode::Append };
    let buckets: u32 = if is_keyed && definition.partition_by.is_empty() { 4 } else { 1 };
    let defaults = [
        (property::MODE, mode.to_string()),
        (property::BUCKETS, buckets.to_string()),
        (property::DELETION_VECTORS, "true".to_owned()),
    ];

    let mut properties = definition.properties.clone();
    // It is the history of another table, whose properties the caller has copied.
    properties.remove(property::GENERATION);
    for (name, value) in defaults {
        properties.entry(name.into()).or_insert(value);
    }
    if properties.contains_key(property::SHREDDING) {
        properties.insert(property::VARIANT_SHREDDING.into(), "true".into());
    }
    properties
}

/// Checks columns that are new to a table, and returns them with the types that it will hold.
pub fn new_columns(fields: &Fields) -> Result<Fields> {
    limits::check("the number of columns", fields.len(), MAX_COLUMNS)?;
    for field in fields {
        let name = field.name();
        if RESERVED_COLUMNS.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
            return Err(invalid_definition(
                name,
                "this column name is reserved; rename the column",
            ));
        }
    }
    canonical_fields(fields)
}

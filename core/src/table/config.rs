//! A table's schema and settings at one version.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, SchemaRef};
use freshlake_store_api::TableId;
use freshlake_store_api::internal::is_key_type;

use super::layout::{Layout, positions};
use super::log::action::{Metadata, Protocol};
use super::properties::{self as property, Properties};
use super::{Mode, Routing, features};
use crate::base::error::invalid_definition;
use crate::base::limits::{self, MAX_BUCKETS};
use crate::base::{Error, Result};
use crate::schema::type_name;

/// The `freshlake.formatVersion` that this release writes, and the greatest that it reads.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// A table's schema and settings, as of some version.
///
/// A value never changes. A later version that adds columns or sets properties has a new one.
#[derive(Debug)]
pub struct TableConfig {
    id: TableId,
    schema: SchemaRef,
    mode: Mode,
    key: Vec<String>,
    buckets: u32,
    routing: Routing,
    #[doc(hidden)]
    pub internal: Layout,
}

impl TableConfig {
    /// The id that the table was given at creation. A table that is deleted and created again at
    /// the same location has another.
    pub fn id(&self) -> &TableId {
        &self.id
    }

    /// The columns that writes take and scans yield, partition columns included. They do not
    /// include a deduplicate table's `_REALTIME_OFFSET`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// How the table treats rows with the same key. A Delta table that another engine created is an
    /// append table.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The names of the key's columns, in key order. An append table has none.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// The key's columns with their types, in key order: what [`get`](crate::ReadView::get) takes.
    pub fn key_schema(&self) -> &SchemaRef {
        &self.internal.key_schema
    }

    /// The names of the partition columns, in the order that their folders nest.
    pub fn partition_by(&self) -> &[String] {
        &self.internal.metadata.partition_columns
    }

    /// How many buckets each partition has, which is at least 1.
    pub fn buckets(&self) -> u32 {
        self.buckets
    }

    /// Who chooses a row's bucket.
    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// Every property that the log records, other engines' included. A setting that was left at its
    /// default may be absent.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.internal.metadata.configuration
    }

    /// Reads a table's definition. Fails if this release cannot read such a table, or if the
    /// definition contradicts itself.
    pub(crate) fn parse(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        let properties = &metadata.configuration;
        features::check_readable(&protocol, properties)?;
        check_format_version(properties)?;

        let id = TableId::new(metadata.id.as_str());
        let mode: Mode = match properties.get(property::MODE) {
            Some(text) => text.parse()?,
            None => Mode::Append,
        };
        let key = property::names(properties, property::KEY)?;
        let buckets: u32 = property::count(properties, property::BUCKETS)?;
        limits::check("the number of buckets", buckets as usize, MAX_BUCKETS as usize)?;
        let routing = parse_routing(properties)?;

        let (internal, schema) = Layout::parse(protocol, metadata, mode, &key)?;
        let config = Self { id, schema, mode, key, buckets, routing, internal };
        config.check_key()?;
        Ok(config)
    }

    fn check_key(&self) -> Result<()> {
        match self.mode {
            Mode::Append if self.key.is_empty() => return Ok(()),
            Mode::Append => {
                let reason = "an append table has none; use the primary-key or deduplicate mode";
                return Err(invalid_definition("key", reason));
            }
            Mode::PrimaryKey | Mode::Deduplicate => {}
        }

        if self.key.is_empty() {
            return Err(invalid_definition("key", format!("a {} table needs one", self.mode)));
        }
        for field in self.internal.key_schema.fields() {
            if !is_key_type(field.data_type()) {
                let reason = format!(
                    "a {} cannot be part of a key; use a scalar column that is not a float",
                    type_name(field)
                );
                return Err(invalid_definition(field.name(), reason));
            }
        }
        for column in self.partition_by() {
            if !self.key.contains(column) {
                let reason =
                    format!("a key could move between partitions; add `{column}` to the key");
                return Err(invalid_definition(column, reason));
            }
        }
        Ok(())
    }

    /// Checks the rules for tables that we create, which are stricter than for tables that we open.
    pub(crate) fn check_new(&self) -> Result<()> {
        if let Some(bad) = &self.internal.bad_setting {
            return Err(invalid_definition(bad.name, &bad.reason));
        }
        self.check_partition_columns()?;
        self.check_bloom_filter_columns()?;
        self.check_delete_settings()
    }

    fn check_partition_columns(&self) -> Result<()> {
        let partition_fields = &self.internal.partition_fields;
        if self.schema.fields().len() <= partition_fields.len() {
            let reason = "a table needs at least one column that is not a partition column";
            return Err(invalid_definition("schema", reason));
        }
        for field in partition_fields {
            if !is_key_type(field.data_type()) || *field.data_type() == DataType::Binary {
                let reason = format!("a {} cannot name a partition", type_name(field));
                return Err(invalid_definition(field.name(), reason));
            }
        }
        Ok(())
    }

    fn check_bloom_filter_columns(&self) -> Result<()> {
        let names = &self.internal.bloom_filter_columns;
        for column in positions(&self.schema, names, property::BLOOM_FILTER_COLUMNS)? {
            let field = self.schema.field(column);
            if !takes_bloom_filter(field.data_type()) {
                return Err(invalid_definition(
                    field.name(),
                    "bloom filters are for integer, date, timestamp, string and binary columns",
                ));
            }
        }
        Ok(())
    }

    /// A keyed table replaces a row by deleting the old one, so its properties must allow deletes.
    fn check_delete_settings(&self) -> Result<()> {
        let has_deletion_vectors = property::flag(self.properties(), property::DELETION_VECTORS)?;
        let is_append_only = property::flag(self.properties(), property::APPEND_ONLY)?;
        match self.mode {
            Mode::Append => return Ok(()),
            Mode::PrimaryKey | Mode::Deduplicate => {}
        }

        if !has_deletion_vectors {
            let reason = "a keyed table needs deletion vectors";
            return Err(invalid_definition(property::DELETION_VECTORS, reason));
        }
        if is_append_only {
            return Err(invalid_definition(property::APPEND_ONLY, "a keyed table replaces rows"));
        }
        Ok(())
    }
}

fn check_format_version(properties: &Properties) -> Result<()> {
    let found: u32 = property::count(properties, property::FORMAT_VERSION)?;
    if found > FORMAT_VERSION {
        let what = format!("the table (`{}`)", property::FORMAT_VERSION);
        return Err(Error::NewerFormat { what, found });
    }
    Ok(())
}

fn parse_routing(properties: &Properties) -> Result<Routing> {
    match properties.get(property::ROUTING).map(String::as_str) {
        None | Some("hash") => Ok(Routing::Hash),
        Some("caller") => Ok(Routing::Caller),
        Some(_) => Err(invalid_definition(property::ROUTING, "it must be hash or caller")),
    }
}

/// Whether a column of this type may have a bloom filter. Floats may not, since equal ones can
/// differ in their bits.
pub fn takes_bloom_filter(data_type: &DataType) -> bool {
    data_type.is_integer()
        || matches!(
            data_type,
            DataType::Date32 | DataType::Timestamp(..) | DataType::Utf8 | DataType::Binary
        )
}

//! A table's schema and settings at one version.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use freshlake_store_api::internal::{Keys, is_key_type};
use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN, TableId};

use crate::base::error::{invalid_argument, invalid_definition};
use crate::base::limits::{self, MAX_BUCKETS};
use crate::base::{Error, Result};
use crate::schema::{column_names, delta, type_name};
use crate::table::log::action::{Metadata, Protocol};
use crate::table::properties::{self as property, BadSetting, Properties, Tuning};
use crate::table::shredding::Shredding;
use crate::table::{Mode, Routing, features};

pub(crate) const FORMAT_VERSION: u32 = 1;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// A table's schema and settings, as of some version.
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

/// What the engine derives from a table's metadata.
#[derive(Debug)]
pub struct Layout {
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// The keys of the columns' Delta metadata, where invariants and the like are declared.
    pub column_metadata_keys: Vec<String>,
    /// The table's columns, then the offset column if it keeps one.
    pub full_schema: SchemaRef,
    /// What stores hold. The table's columns are all nullable there, for key-only deletes.
    pub stored_schema: SchemaRef,
    /// The key's columns in key order, and their positions among the table's columns.
    pub key_schema: SchemaRef,
    pub key_columns: Vec<usize>,
    pub partition_fields: Vec<FieldRef>,
    pub target_file_bytes: u64,
    pub row_group_rows: u32,
    pub page_rows: u32,
    pub bloom_filter_columns: Vec<String>,
    pub shredding: Shredding,
    pub checkpoint_interval: u64,
    pub log_retention: Duration,
    pub file_retention: Duration,
    pub cleans_up_log: bool,
    /// A tuning property that does not parse. Its default stands in above, which is safe only for reads.
    pub bad_setting: Option<BadSetting>,
}

impl TableConfig {
    /// The table's id.
    pub fn id(&self) -> &TableId {
        &self.id
    }

    /// The columns, without a deduplicate table's `_REALTIME_OFFSET`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The mode. A Delta table made elsewhere is an append table.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The key's columns. Empty in an append table.
    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// The key's columns with their types, in key order: what [`get`](crate::ReadView::get) takes.
    pub fn key_schema(&self) -> &SchemaRef {
        &self.internal.key_schema
    }

    /// The partition columns.
    pub fn partition_by(&self) -> &[String] {
        &self.internal.metadata.partition_columns
    }

    /// The buckets in each partition.
    pub fn buckets(&self) -> u32 {
        self.buckets
    }

    /// Who chooses a row's bucket.
    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// Every table property.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.internal.metadata.configuration
    }

    pub(crate) fn parse(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        let properties = &metadata.configuration;
        features::check_readable(&protocol, properties)?;
        let found = property::count(properties, property::FORMAT_VERSION)?;
        if found > FORMAT_VERSION {
            return Err(Error::NewerFormat {
                what: format!("the table (`{}`)", property::FORMAT_VERSION),
                found,
            });
        }
        let mode = properties.get(property::MODE).map_or(Ok(Mode::Append), |mode| mode.parse())?;
        let key = property::names(properties, property::KEY)?;
        let buckets: u32 = property::count(properties, property::BUCKETS)?;
        limits::check("the number of buckets", buckets as usize, MAX_BUCKETS as usize)?;
        let (id, routing) = (TableId::new(metadata.id.as_str()), routing(properties)?);

        let parsed = delta::parse(&metadata.schema_string)?;
        let (offset, columns): (Vec<_>, Vec<_>) = parsed
            .fields
            .iter()
            .cloned()
            .partition(|field| mode == Mode::Deduplicate && field.name() == OFFSET_COLUMN);
        let schema = Arc::new(Schema::new(columns.clone()));
        let key_columns = positions(&schema, &key, "key")?;
        let partition_columns = positions(&schema, &metadata.partition_columns, "partition")?;
        let system = [
            Field::new(KIND_COLUMN, DataType::Int8, false),
            Field::new(OFFSET_COLUMN, DataType::Int64, false),
        ];
        let stored = system
            .into_iter()
            .chain(columns.iter().map(|field| field.as_ref().clone().with_nullable(true)));
        let mut tuning = Tuning::new(properties);
        let shredding =
            |properties: &Properties, name: &str| Shredding::parse(&properties[name], &schema);
        let internal = Layout {
            column_metadata_keys: parsed.metadata_keys,
            stored_schema: Arc::new(Schema::new(stored.collect::<Vec<_>>())),
            key_schema: Arc::new(schema.project(&key_columns)?),
            key_columns,
            partition_fields: partition_columns
                .iter()
                .map(|&column| columns[column].clone())
                .collect(),
            full_schema: Arc::new(Schema::new([columns, offset].concat())),
            target_file_bytes: tuning.get(property::TARGET_FILE_BYTES, 64 << 20, property::count),
            row_group_rows: tuning.get(property::ROW_GROUP_ROWS, 128 << 10, property::count),
            page_rows: tuning.get(property::PAGE_ROWS, 4096, property::count),
            bloom_filter_columns: tuning.get(
                property::BLOOM_FILTER_COLUMNS,
                Vec::new(),
                property::names,
            ),
            shredding: tuning.get(property::SHREDDING, Shredding::default(), shredding),
            checkpoint_interval: tuning.get(property::CHECKPOINT_INTERVAL, 100, property::count),
            log_retention: tuning.get(property::LOG_RETENTION, 30 * DAY, property::interval),
            file_retention: tuning.get(property::FILE_RETENTION, 7 * DAY, property::interval),
            cleans_up_log: tuning.get(property::LOG_CLEANUP, true, property::flag),
            bad_setting: tuning.first_bad,
            protocol,
            metadata,
        };
        let config = Self { id, schema, mode, key, buckets, routing, internal };
        config.check_key()?;
        Ok(config)
    }

    fn check_key(&self) -> Result<()> {
        match (self.mode, self.key.is_empty()) {
            (Mode::Append, true) => return Ok(()),
            (Mode::Append, false) => {
                return Err(invalid_definition(
                    "key",
                    "an append table has none; use the primary-key or deduplicate mode",
                ));
            }
            (mode, true) => {
                return Err(invalid_definition("key", format!("a {mode} table needs one")));
            }
            _ => {}
        }
        if let Some(field) =
            self.internal.key_schema.fields().iter().find(|field| !is_key_type(field.data_type()))
        {
            return Err(invalid_definition(
                field.name(),
                format!(
                    "a {} cannot be part of a key; use a scalar column that is not a float",
                    type_name(field)
                ),
            ));
        }
        match self.partition_by().iter().find(|column| !self.key.contains(column)) {
            Some(column) => Err(invalid_definition(
                column,
                format!("a key could move between partitions; add `{column}` to the key"),
            )),
            None => Ok(()),
        }
    }

    /// The rules for tables that we create, beyond those for tables that we open.
    pub(crate) fn check_new(&self) -> Result<()> {
        let layout = &self.internal;
        if let Some(bad) = &layout.bad_setting {
            return Err(invalid_definition(bad.name, &bad.reason));
        }
        if self.schema.fields().len() <= layout.partition_fields.len() {
            return Err(invalid_definition(
                "schema",
                "a table needs at least one column that is not a partition column",
            ));
        }
        if let Some(field) = layout
            .partition_fields
            .iter()
            .find(|f| !is_key_type(f.data_type()) || *f.data_type() == DataType::Binary)
        {
            return Err(invalid_definition(
                field.name(),
                format!("a {} cannot name a partition", type_name(field)),
            ));
        }
        let filtered =
            positions(&self.schema, &layout.bloom_filter_columns, property::BLOOM_FILTER_COLUMNS)?;
        if let Some(field) = filtered
            .iter()
            .map(|&column| self.schema.field(column))
            .find(|f| !takes_bloom_filter(f.data_type()))
        {
            return Err(invalid_definition(
                field.name(),
                "bloom filters are for integer, date, timestamp, string and binary columns",
            ));
        }
        match (
            self.mode,
            property::flag(self.properties(), property::DELETION_VECTORS)?,
            property::flag(self.properties(), property::APPEND_ONLY)?,
        ) {
            (Mode::Append, ..) | (_, true, false) => Ok(()),
            (_, false, _) => Err(invalid_definition(
                property::DELETION_VECTORS,
                "a keyed table needs deletion vectors",
            )),
            (_, _, true) => {
                Err(invalid_definition(property::APPEND_ONLY, "a keyed table replaces rows"))
            }
        }
    }
}

impl Layout {
    pub fn is_keyed(&self) -> bool {
        !self.key_columns.is_empty()
    }

    /// The keys of a batch that has the key's columns, wherever they stand.
    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Keys> {
        let column = |field: &FieldRef| {
            batch.column_by_name(field.name()).ok_or_else(|| {
                invalid_argument(format!("key column `{}` is missing", field.name()))
            })
        };
        Ok(Keys::encode(self.key_schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?)?)
    }
}

fn routing(properties: &Properties) -> Result<Routing> {
    match properties.get(property::ROUTING).map(String::as_str) {
        None | Some("hash") => Ok(Routing::Hash),
        Some("caller") => Ok(Routing::Caller),
        Some(_) => Err(invalid_definition(property::ROUTING, "it must be hash or caller")),
    }
}

fn positions(schema: &Schema, names: &[String], role: &str) -> Result<Vec<usize>> {
    let position = |(index, name): (usize, &String)| match schema.fields().find(name) {
        _ if names[..index].contains(name) => {
            Err(invalid_definition(name, format!("it is named twice as a {role} column")))
        }
        Some((position, _)) => Ok(position),
        None => Err(invalid_definition(
            name,
            format!("this {role} column is not in the schema, which has {}", column_names(schema)),
        )),
    };
    names.iter().enumerate().map(position).collect()
}

/// Floats are left out, since equal ones can differ in their bits.
pub fn takes_bloom_filter(data_type: &DataType) -> bool {
    data_type.is_integer()
        || matches!(
            data_type,
            DataType::Date32 | DataType::Timestamp(..) | DataType::Utf8 | DataType::Binary
        )
}

//! What the engine derives from a table's metadata: its schemas, and the settings that tune it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use freshlake_store_api::internal::{Keys, SYSTEM_COLUMNS};
use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN};

use super::generation::Generation;
use super::log::action::{Metadata, Protocol};
use super::properties::{self as property, BadSetting, Properties, Tuning};
use super::rules::{Rules, Subject};
use super::shredding::Shredding;
use super::{Mode, features, marker};
use crate::base::Result;
use crate::base::error::{invalid_argument, invalid_definition};
use crate::schema::mapping::ColumnMapping;
use crate::schema::{column_names, delta};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The part of a table's configuration that only the engine sees.
#[derive(Debug)]
pub struct Layout {
    pub protocol: Protocol,
    pub metadata: Metadata,
    /// The keys of the columns' Delta metadata, where invariants and the like are declared.
    pub column_metadata_keys: Vec<String>,
    /// `None` if files and the log call the columns by their names in the schema.
    pub column_mapping: Option<Arc<ColumnMapping>>,
    /// Whether another engine has widened a column, so that older files may hold a narrower type.
    pub has_type_changes: bool,
    /// The table's columns, then the offset column if it keeps one.
    pub full_schema: SchemaRef,
    /// What stores hold: a kind, an offset, and then the table's columns. Those are all nullable
    /// here, because a delete has only its key. The [marker] is among them, once there is one.
    pub stored_schema: SchemaRef,
    /// The key's columns, in key order.
    pub key_schema: SchemaRef,
    /// The positions of the key's columns among the table's, in key order.
    pub key_columns: Vec<usize>,
    pub partition_fields: Vec<FieldRef>,
    /// Whether a key's row can be in any partition. A shard is then one bucket of all partitions.
    pub key_crosses_partitions: bool,
    pub rules: Rules,
    pub generation: Generation,
    pub tombstone_retention: Duration,
    pub target_file_bytes: u64,
    pub row_group_rows: u32,
    pub page_rows: u32,
    pub bloom_filter_columns: Vec<String>,
    pub shredding: Shredding,
    pub checkpoint_interval: u64,
    pub log_retention: Duration,
    pub file_retention: Duration,
    pub cleans_up_log: bool,
    /// The first tuning property that does not parse. Its field above holds the default, which is
    /// safe only for reads.
    pub bad_setting: Option<BadSetting>,
}

impl Layout {
    /// Returns the layout, and the table's columns as callers see them.
    pub(super) fn parse(
        protocol: Protocol,
        metadata: Metadata,
        mode: Mode,
        key: &[String],
    ) -> Result<(Self, SchemaRef)> {
        let parsed = delta::parse(&metadata.schema_string)?;
        features::check_type_changes(&protocol, &parsed)?;
        let column_mapping = features::column_mapping(&protocol, &metadata, &parsed)?;

        let is_offset =
            |field: &FieldRef| mode == Mode::Deduplicate && field.name() == OFFSET_COLUMN;
        let (offset, columns): (Vec<FieldRef>, Vec<FieldRef>) =
            parsed.fields.iter().cloned().partition(is_offset);
        let schema = Arc::new(Schema::new(columns.clone()));
        let full_schema = Arc::new(Schema::new([columns, offset].concat()));

        let key_columns = positions(&schema, key, "key")?;
        let partition_columns = positions(&schema, &metadata.partition_columns, "partition")?;
        let partition_fields: Vec<FieldRef> =
            partition_columns.iter().map(|&column| schema.fields()[column].clone()).collect();

        let mut tuning = Tuning::new(&metadata.configuration);
        let shredding =
            |properties: &Properties, name: &str| Shredding::parse(&properties[name], &schema);
        let rules =
            Rules::parse(&mut tuning, Subject { schema: &schema, mode, key_columns: &key_columns });
        let key_crosses_partitions = !key_columns.is_empty()
            && partition_columns.iter().any(|column| !key_columns.contains(column));
        let layout = Self {
            column_metadata_keys: parsed.metadata_keys,
            column_mapping: column_mapping.map(Arc::new),
            has_type_changes: !parsed.type_changes.is_empty(),
            full_schema,
            stored_schema: stored_schema(&schema, rules.marker_place),
            key_schema: Arc::new(schema.project(&key_columns)?),
            key_columns,
            partition_fields,
            key_crosses_partitions,
            rules,
            generation: Generation::parse(&metadata.configuration)?,
            tombstone_retention: tuning.get(
                property::TOMBSTONE_RETENTION,
                7 * DAY,
                property::interval,
            ),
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
        Ok((layout, schema))
    }

    pub fn is_keyed(&self) -> bool {
        !self.key_columns.is_empty()
    }

    /// The partition in the names of the shards whose rows may be in the partition with this folder.
    pub fn shard_partition(&self, folder: &Arc<str>) -> Arc<str> {
        if self.key_crosses_partitions { "".into() } else { folder.clone() }
    }

    /// The partition columns that a shard's name has the values of.
    pub fn shard_partition_fields(&self) -> &[FieldRef] {
        if self.key_crosses_partitions { &[] } else { &self.partition_fields }
    }

    /// The least `freshlake.formatVersion` whose releases all write such a table correctly.
    pub fn needed_format_version(&self) -> u32 {
        let is_plain = self.rules.is_empty() && !self.key_crosses_partitions;
        if is_plain && self.generation.number == 0 { 1 } else { 2 }
    }

    /// Encodes the key of each row. The batch must have the key's columns, in any order.
    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Keys> {
        let mut columns = Vec::new();
        for field in self.key_schema.fields() {
            let name = field.name();
            let Some(column) = batch.column_by_name(name) else {
                return Err(invalid_argument(format!("key column `{name}` is missing")));
            };
            columns.push(column);
        }
        Ok(Keys::encode(columns)?)
    }
}

fn stored_schema(table_schema: &Schema, marker_place: Option<usize>) -> SchemaRef {
    let mut fields = vec![
        Field::new(KIND_COLUMN, DataType::Int8, false),
        Field::new(OFFSET_COLUMN, DataType::Int64, false),
    ];
    for field in table_schema.fields() {
        fields.push(field.as_ref().clone().with_nullable(true));
    }
    if let Some(place) = marker_place {
        fields.insert(SYSTEM_COLUMNS + place, marker::field());
    }
    Arc::new(Schema::new(fields))
}

/// The position in `schema` of each named column. `role` says in an error what the names are for.
pub(super) fn positions(schema: &Schema, names: &[String], role: &str) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if names[..index].contains(name) {
            return Err(invalid_definition(name, format!("it is named twice as a {role} column")));
        }
        let Some((position, _)) = schema.fields().find(name) else {
            let known = column_names(schema);
            let reason = format!("this {role} column is not in the schema, which has {known}");
            return Err(invalid_definition(name, reason));
        };
        positions.push(position);
    }
    Ok(positions)
}

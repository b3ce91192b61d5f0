//! Encoding one data file in memory.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;
use freshlake_store_api::Value;
use freshlake_store_api::internal::Keys;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;
use xxhash_rust::xxh3::xxh3_64;

use super::footer::Footer;
use super::prune::Zones;
use super::row_groups::RowGroups;
use crate::base::{Error, Result};
use crate::files::index::sidecar::SortedKeys;
use crate::schema::conform::{Source, conform_batch};
use crate::table::TableConfig;
use crate::table::file_stats::StatsJson;

/// Bounds the keys that are sorted in memory for one sidecar.
const MAX_FILE_ROWS: usize = 4 << 20;
/// Like other Delta writers, we keep the log small for wide tables.
const MAX_STATISTICS_COLUMNS: usize = 32;
const SAMPLE_ROWS: usize = 1024;

pub struct FileEncoder {
    config: Arc<TableConfig>,
    /// The table's columns without the partition columns.
    schema: SchemaRef,
    groups: RowGroups,
    rows: usize,
    keys: Keys,
}

pub struct EncodedFile {
    pub bytes: Bytes,
    pub footer: Footer,
    pub stats: String,
    pub keys: Option<SortedKeys>,
}

impl FileEncoder {
    /// Encodings are chosen by looking at `sample`.
    pub fn new(config: Arc<TableConfig>, sample: &RecordBatch) -> Result<Self> {
        let layout = &config.internal;
        let stored = layout
            .full_schema
            .fields()
            .iter()
            .filter(|field| !layout.partition_fields.contains(field));
        let schema = Arc::new(Schema::new(stored.cloned().collect::<Vec<_>>()));
        let physical = layout.shredding.apply(&RecordBatch::new_empty(schema.clone()))?.schema();
        let groups =
            RowGroups::new(physical, properties(&config, sample)).map_err(encoding_failed)?;
        Ok(Self { config, schema, groups, rows: 0, keys: Keys::default() })
    }

    /// Adds rows that have the table's columns by name.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let layout = &self.config.internal;
        if layout.is_keyed() {
            self.keys.extend_from(&layout.keys_of(batch)?, 0..batch.num_rows());
        }
        self.rows += batch.num_rows();
        let batch = layout.shredding.apply(&conform_batch(batch, &self.schema, Source::Stored)?)?;
        self.groups.write(&batch, layout.row_group_rows as usize).map_err(encoding_failed)
    }

    pub fn is_full(&self) -> bool {
        self.groups.encoded_bytes().max(self.keys.bytes() / 2) as u64
            >= self.config.internal.target_file_bytes
            || self.rows >= MAX_FILE_ROWS
    }

    /// About how much work [`finish`](Self::finish) has left.
    pub fn pending_bytes(&self) -> usize {
        self.groups.pending_bytes() + self.keys.bytes()
    }

    pub fn finish(self) -> Result<EncodedFile> {
        let (bytes, footer) = self
            .groups
            .finish()
            .and_then(|(bytes, metadata)| Ok((bytes, Footer::new(metadata)?)))
            .map_err(encoding_failed)?;
        let stats = statistics(&footer, &self.schema, &self.config).map_err(encoding_failed)?;
        let keys = self.config.internal.is_keyed().then(|| SortedKeys::sort(self.keys));
        Ok(EncodedFile { bytes: bytes.into(), footer, stats, keys })
    }
}

fn encoding_failed(error: ParquetError) -> Error {
    Error::Arrow(error.into())
}

fn properties(config: &TableConfig, sample: &RecordBatch) -> WriterProperties {
    let layout = &config.internal;
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_data_page_row_count_limit(layout.page_rows as usize)
        .set_write_batch_size(layout.page_rows.min(1024) as usize)
        // A lookup decompresses a whole page of every column.
        .set_data_page_size_limit(32 << 10)
        .set_dictionary_page_size_limit(256 << 10);
    for (field, column) in sample
        .schema_ref()
        .fields()
        .iter()
        .zip(sample.columns())
        .filter(|(field, _)| !field.data_type().is_nested())
    {
        let path = || ColumnPath::new(vec![field.name().clone()]);
        // A lookup must decode a column's whole dictionary, so only short ones pay.
        properties = properties.set_column_dictionary_enabled(path(), has_few_values(column));
        if let Some(encoding) = encoding(field.data_type()) {
            properties = properties.set_column_encoding(path(), encoding);
        }
        if layout.bloom_filter_columns.contains(field.name()) {
            properties = properties
                .set_column_bloom_filter_fpp(path(), 0.01)
                .set_column_bloom_filter_max_ndv(path(), layout.row_group_rows.min(1 << 20).into());
        }
    }
    properties.build()
}

/// The encoding of values that are not in a dictionary; `None` for `PLAIN`.
///
/// Use only encodings that Spark's own writer uses, since its reader is tested on no other. Up to
/// 3.5.6 it returns wrong strings for `DELTA_LENGTH_BYTE_ARRAY`, with no error (SPARK-52240).
fn encoding(data_type: &DataType) -> Option<Encoding> {
    match data_type {
        DataType::Int32 | DataType::Int64 | DataType::Date32 | DataType::Timestamp(..) => {
            Some(Encoding::DELTA_BINARY_PACKED)
        }

        _ => None,
    }
}

fn has_few_values(column: &ArrayRef) -> bool {
    let sample = column.slice(0, column.len().min(SAMPLE_ROWS));
    let rows = RowConverter::new(vec![SortField::new(sample.data_type().clone())])
        .and_then(|converter| converter.convert_columns(&[sample]));
    let Ok(rows) = rows else { return false };
    let mut hashes: Vec<u64> = rows.iter().map(|row| xxh3_64(row.data())).collect();
    hashes.sort_unstable();
    hashes.dedup();
    hashes.len() * 2 <= rows.num_rows()
}

fn statistics(
    footer: &Footer,
    schema: &Schema,
    config: &TableConfig,
) -> Result<String, ParquetError> {
    let mut stats = StatsJson::new(footer.rows().into());
    let is_noted = |(index, field): &(usize, &FieldRef)| {
        *index < MAX_STATISTICS_COLUMNS || config.key().contains(field.name())
    };
    for (_, field) in schema.fields().iter().enumerate().filter(is_noted) {
        let Some(leaf) = footer.leaf(field.name()) else { continue };
        let converter =
            StatisticsConverter::from_column_index(leaf, field, footer.arrow.parquet_schema())?;
        let converter = converter.with_missing_null_counts_as_zero(false).with_column_orders(
            footer.parquet().file_metadata().column_orders().map(Vec::as_slice),
        );
        let zones = Zones::of_row_groups(&converter, footer.parquet().row_groups())?;
        let groups = footer
            .row_groups
            .iter()
            .enumerate()
            .map(|(group, rows)| zones.get(group, rows.len()))
            .filter(|group| group.may_have_values);
        let bounds = groups.map(|group| group.min.zip(group.max)).collect::<Option<Vec<_>>>();
        stats.insert(
            field,
            bounds.and_then(|bounds| bounds.into_iter().reduce(widest)),
            zones.nulls.iter().sum(),
        );
    }
    Ok(stats.to_json())
}

fn widest(a: (Value, Value), b: (Value, Value)) -> (Value, Value) {
    (
        if b.0.compare(&a.0) == Some(Ordering::Less) { b.0 } else { a.0 },
        if b.1.compare(&a.1) == Some(Ordering::Greater) { b.1 } else { a.1 },
    )
}

//! Checkpoints: a table's actions at one version, in Parquet.

use std::iter::zip;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringBuilder, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, LineDelimited, make_encoder};
use arrow::json::{ReaderBuilder, WriterBuilder};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::action::Actions;
use super::listing::{LAST_CHECKPOINT, checkpoint_path};
use super::replay::replay;
use super::tombstones::FullState;
use crate::base::error::corrupt;
use crate::base::int96::with_int96_in_micros;
use crate::base::storage::Storage;
use crate::base::{Error, Result, tasks};
use crate::schema::{children, ddl};
use crate::table::state::{Anchor, State};

/// Where a checkpoint has a file's statistics under `delta.checkpoint.writeStatsAsStruct`.
const PARSED_STATS: &str = "stats_parsed";

fn schema() -> Schema {
    const DV: &str = "deletionVector struct<storageType string, pathOrInlineDv string, offset int, sizeInBytes int, cardinality long>";
    let columns = format!(
        "protocol struct<minReaderVersion int, minWriterVersion int, readerFeatures array<string>, writerFeatures array<string>>,
         metaData struct<id string, name string, description string, format struct<provider string, options map<string, string>>,
             schemaString string, partitionColumns array<string>, configuration map<string, string>, createdTime long>,
         txn struct<appId string, version long, lastUpdated long>,
         domainMetadata struct<domain string, configuration string, removed boolean>,
         add struct<path string, partitionValues map<string, string>, size long, modificationTime long, dataChange boolean,
             stats string, tags map<string, string>, {DV}>,
         remove struct<path string, deletionTimestamp long, dataChange boolean, extendedFileMetadata boolean,
             partitionValues map<string, string>, size long, {DV}>"
    );
    ddl::parse_schema(&columns).expect("the checkpoint schema is valid")
}

pub async fn read(
    storage: &Storage,
    parts: &[String],
    tombstones: bool,
) -> Result<(Actions, Anchor)> {
    let (mut actions, mut anchor) = (Actions::default(), None);
    for path in parts {
        let (bytes, stamp) = storage
            .try_get(path)
            .await?
            .ok_or_else(|| Error::MissingFile { path: path.clone() })?;
        anchor = Some(Anchor { path: path.clone(), stamp });
        let path = path.clone();
        actions = tasks::cpu(bytes.len(), move || {
            tasks::decoding(&path, || decode(bytes, tombstones, actions))
        })
        .await?;
    }
    anchor
        .filter(|_| actions.metadata.is_some() && actions.protocol.is_some())
        .map(|anchor| (actions, anchor))
        .ok_or_else(|| corrupt(parts.join(", "), "it lacks the table's metadata"))
}

fn decode(
    bytes: Bytes,
    tombstones: bool,
    mut actions: Actions,
) -> Result<Actions, Box<dyn std::error::Error>> {
    let metadata = with_int96_in_micros(ArrowReaderMetadata::load(&bytes, Default::default())?)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata);
    let known = schema();
    let is_wanted = |path: &[String]| match path {
        [action, part, ..] if action == "add" && part == PARSED_STATS => true,
        [action, part, ..] if tombstones || action != "remove" => {
            known.fields().find(action).is_some_and(|(_, field)| {
                children(field.data_type()).iter().any(|child| child.name() == part)
            })
        }
        _ => false,
    };
    let leaves = builder
        .parquet_schema()
        .columns()
        .iter()
        .enumerate()
        .filter(|(_, leaf)| is_wanted(leaf.path().parts()));
    let mask = ProjectionMask::leaves(builder.parquet_schema(), leaves.map(|(index, _)| index));
    for batch in builder.with_projection(mask).build()? {
        let mut json =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        json.write(&with_stats_as_json(batch?)?)?;
        actions.read_json(&json.into_inner())?;
    }
    Ok(actions)
}

/// Gives each `add` that has its statistics only as a struct the same statistics as JSON text.
fn with_stats_as_json(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let Some(adds) = batch.column_by_name("add").and_then(|adds| adds.as_struct_opt()) else {
        return Ok(batch);
    };
    let Some((_, parsed_field)) = adds.fields().find(PARSED_STATS) else { return Ok(batch) };
    let given =
        adds.column_by_name("stats").map(|stats| cast(stats, &DataType::Utf8)).transpose()?;
    let given = given.as_ref().map(|stats| stats.as_string::<i32>());

    let options = EncoderOptions::default();
    let mut parsed = make_encoder(parsed_field, &adds[PARSED_STATS], &options)?;
    let mut stats = StringBuilder::new();
    for row in 0..adds.len() {
        if let Some(given) = given.filter(|given| given.is_valid(row)) {
            stats.append_value(given.value(row));
        } else if parsed.is_null(row) {
            stats.append_null();
        } else {
            let mut json = Vec::new();
            parsed.encode(row, &mut json);
            stats.append_value(String::from_utf8_lossy(&json));
        }
    }

    let (mut fields, mut parts): (Vec<_>, Vec<_>) = zip(adds.fields(), adds.columns())
        .filter(|(field, _)| !["stats", PARSED_STATS].contains(&field.name().as_str()))
        .map(|(field, part)| (field.clone(), part.clone()))
        .unzip();
    fields.push(Arc::new(Field::new("stats", DataType::Utf8, true)));
    parts.push(Arc::new(stats.finish()));
    let adds: ArrayRef =
        Arc::new(StructArray::try_new(fields.into(), parts, adds.nulls().cloned())?);
    let actions = zip(batch.schema_ref().fields(), batch.columns()).map(|(field, column)| {
        (field.name(), if field.name() == "add" { adds.clone() } else { column.clone() })
    });
    RecordBatch::try_from_iter(actions)
}

/// Writes the checkpoint of the version that `of` is at.
#[tracing::instrument(name = "checkpoint", skip_all, fields(version = of.version().get()))]
pub async fn write(storage: &Storage, of: &State, now_ms: i64) -> Result<()> {
    let version = of.version();
    let full: FullState = replay(storage, Some(version)).await?;
    if full.state.config().id() != of.config().id() {
        return Err(Error::TableReplaced { location: storage.name().into() });
    }
    let (bytes, size) = tasks::cpu(512 * (of.file_count() + full.tombstones.len()), move || {
        let actions = full.into_actions(now_ms);
        Ok((encode(&actions).map_err(ArrowError::from)?, actions.count()))
    })
    .await?;
    storage.put(&checkpoint_path(version), bytes.into()).await?;
    storage
        .put(
            LAST_CHECKPOINT,
            serde_json::json!({"version": version.get(), "size": size}).to_string().into(),
        )
        .await
}

fn encode(actions: &Actions) -> parquet::errors::Result<Vec<u8>> {
    let schema = Arc::new(schema());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?;
    for batch in ReaderBuilder::new(schema).build(&actions.to_json()[..])? {
        writer.write(&batch?)?;
    }
    writer.into_inner()
}

//! Checkpoints: a table's actions at one version, in Parquet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::json::writer::LineDelimited;
use arrow::json::{ReaderBuilder, WriterBuilder};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::action::{Actions, Add, DomainMetadata, Remove};
use super::commit::Commit;
use super::listing::{LAST_CHECKPOINT, checkpoint_path};
use super::replay::{Replay, replay};
use crate::data_file::decode_path;
use crate::error::corrupt;
use crate::schema::{children, ddl};
use crate::snapshot::{Anchor, State};
use crate::storage::Storage;
use crate::{Error, Result, Version, deletion_vector, tasks};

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
    let (builder, known) = (ParquetRecordBatchReaderBuilder::try_new(bytes)?, schema());
    let is_wanted = |path: &[String]| match path {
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
        json.write(&batch?)?;
        actions.read_json(&json.into_inner())?;
    }
    Ok(actions)
}

/// A table's state, with the removed files that vacuum must still know of. Snapshots leave those
/// out, since a stream makes far more of them than there are live files.
pub struct FullState {
    pub state: State,
    domains: BTreeMap<String, DomainMetadata>,
    /// The last remove that names each data file or deletion vector file. An earlier one tells
    /// vacuum nothing more, and keeping them all would add every touched file of every commit.
    tombstones: BTreeMap<String, Arc<Remove>>,
}

impl FullState {
    fn note(&mut self, actions: &Actions) -> Result<()> {
        self.domains
            .extend(actions.domains.iter().map(|domain| (domain.domain.clone(), domain.clone())));
        for remove in &actions.removes {
            let remove =
                Arc::new(Remove { data_change: false, tags: BTreeMap::new(), ..remove.clone() });
            for file in files_of(&remove)? {
                let last = self.tombstones.entry(file).or_insert_with(|| remove.clone());
                if last.deletion_timestamp <= remove.deletion_timestamp {
                    *last = remove.clone();
                }
            }
        }
        Ok(())
    }

    /// Removes made at or after `cutoff_ms`, each once.
    pub fn tombstones_since(&self, cutoff_ms: i64) -> impl Iterator<Item = &Remove> {
        let mut seen = BTreeSet::new();
        self.tombstones.values().map(Arc::as_ref).filter(move |remove| {
            let is_live_again = self
                .state
                .file(&decode_path(&remove.path))
                .is_some_and(|file| file.add.deletion_vector == remove.deletion_vector);
            let identity = (
                &remove.path,
                remove.deletion_vector.as_ref().map(|dv| (&dv.path_or_inline_dv, dv.offset)),
            );
            remove.deletion_timestamp.is_some_and(|at| at >= cutoff_ms)
                && !is_live_again
                && seen.insert(identity)
        })
    }

    fn into_actions(self, now_ms: i64) -> Actions {
        let layout = &self.state.config().internal;
        Actions {
            info: None,
            protocol: Some(layout.protocol.clone()),
            metadata: Some(layout.metadata.clone()),
            txns: self.state.txns().cloned().collect(),
            domains: self.domains.values().filter(|domain| !domain.removed).cloned().collect(),
            removes: self
                .tombstones_since(
                    now_ms.saturating_sub_unsigned(layout.file_retention.as_millis() as u64),
                )
                .cloned()
                .collect(),
            adds: self
                .state
                .files()
                .map(|file| Add { data_change: false, ..file.add.clone() })
                .collect(),
        }
    }
}

/// The data file and the deletion vector file that a remove names.
pub fn files_of(remove: &Remove) -> Result<impl Iterator<Item = String> + use<>> {
    let dv = remove.deletion_vector.as_ref().map(deletion_vector::path).transpose()?.flatten();
    Ok([decode_path(&remove.path)].into_iter().chain(dv))
}

impl Replay for FullState {
    const TOMBSTONES: bool = true;

    fn start(version: Version, mut actions: Actions, anchor: Anchor) -> Result<Self> {
        let noted = Actions {
            removes: std::mem::take(&mut actions.removes),
            domains: std::mem::take(&mut actions.domains),
            ..Actions::default()
        };
        let mut full = Self {
            state: State::new(version, actions, anchor)?,
            domains: BTreeMap::new(),
            tombstones: BTreeMap::new(),
        };
        full.note(&noted).map(|()| full)
    }

    fn apply(&mut self, commit: Commit) -> Result<()> {
        self.note(&commit.actions)?;
        self.state.advance(commit)
    }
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
        Ok((encode(&actions).map_err(arrow::error::ArrowError::from)?, actions.count()))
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

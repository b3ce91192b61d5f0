//! Where a table with a sequence column keeps its tombstones. `docs/formats/tombstones.md`
//! specifies the files.
//!
//! A *tombstone* is a deleted key, with the sequence value that a write must reach to apply. Each
//! shard has a list of *runs*: Parquet files of entries in key order, which are indexed and read as
//! data files are. Of a key's entries, the one in the newest run counts, and one with no value says
//! that the tombstone is gone. A *manifest* lists the runs of one version, and a `txn` names it.
//!
//! None of this is in an `add` action, so no other engine ever sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use freshlake_store_api::ShardId;
use serde::{Deserialize, Serialize};

use super::parquet::rolling::{Destination, RollingWriter};
use super::written::Written;
use crate::base::cache::{Cached, HEAD};
use crate::base::envelope::Format;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::table::config::for_side_files;
use crate::table::data_file::DataFile;
use crate::table::log::action::Add;
use crate::table::state::{Mark, State};
use crate::table::{Lake, TableConfig, file_stats};

pub const FOLDER: &str = "_freshlake/tombstones";

/// The columns of a run that follow the key's.
pub const SEQUENCE_COLUMN: &str = "sequence";
pub const WRITTEN_AT_COLUMN: &str = "writtenAtMs";

const FORMAT: Format = Format { name: "a tombstone manifest", magic: *b"FLTM", version: 1 };

/// About how much memory the `add` action of a run's file takes.
const FILE_BYTES: usize = 1024;

/// Its JSON is the stored format, so no field can be renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The runs of each shard that has any, oldest first, by the shard's name.
    pub shards: BTreeMap<String, Vec<Run>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// In key order.
    pub files: Vec<Add>,
    /// None of its entries was written later than this.
    pub newest_ms: i64,
}

impl Run {
    pub fn entries(&self) -> u64 {
        self.files.iter().filter_map(|add| file_stats::rows(add.stats.as_deref()?)).sum()
    }
}

impl Cached for Manifest {
    fn bytes(&self) -> usize {
        FILE_BYTES * self.runs().map(|run| run.files.len()).sum::<usize>()
    }
}

/// The path of a version's manifest, if it has one.
pub fn manifest_path(state: &State) -> Option<String> {
    state.mark(Mark::Tombstones).filter(|&id| id != 0).map(path_of)
}

fn path_of(id: i64) -> String {
    format!("{FOLDER}/{id:016x}.manifest")
}

impl Manifest {
    pub async fn load(lake: &Lake, state: &State) -> Result<Arc<Self>> {
        let Some(path) = manifest_path(state) else { return Ok(Arc::default()) };
        let path: Arc<str> = path.into();
        let read = async {
            let bytes = lake.storage().get(&path).await?;
            let path = path.clone();
            tasks::cpu(bytes.len(), move || Ok(Arc::new(Self::decode(&bytes, &path)?))).await
        };
        lake.metadata_cache().get_or_load(&path, HEAD, read).await
    }

    fn decode(bytes: &[u8], path: &str) -> Result<Self> {
        serde_json::from_slice(FORMAT.open(bytes, path)?).map_err(|error| corrupt(path, error))
    }

    /// Stores the manifest, and returns the number that names it. An empty one needs no file.
    pub async fn store(self, lake: &Lake, written: &Written) -> Result<i64> {
        if self.shards.is_empty() {
            return Ok(0);
        }
        let (high, low) = lake.env().new_id().as_u64_pair();
        let id = ((high ^ low) as i64 & i64::MAX).max(1);
        let path = path_of(id);

        let json = serde_json::to_vec(&self).expect("it has only string keys");
        written.note(&path);
        lake.storage().put(&path, FORMAT.seal(&json).into()).await?;
        lake.metadata_cache().insert(&path.into(), HEAD, Arc::new(self));
        Ok(id)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.shards.values().flatten()
    }

    pub fn runs_of(&self, shard: &ShardId) -> &[Run] {
        self.shards.get(&shard.to_string()).map_or(&[], Vec::as_slice)
    }
}

/// The columns of one table's runs.
#[derive(Clone)]
pub struct RunLayout {
    pub config: Arc<TableConfig>,
}

impl RunLayout {
    /// `None` if the table has no sequence column.
    pub fn of(table: &TableConfig) -> Result<Option<Self>> {
        let Some(sequence_column) = table.sequence_column() else { return Ok(None) };
        let sequence = table.schema().field_with_name(sequence_column)?;

        // The key's columns are numbered, so that no name of the table's can clash with ours.
        let mut fields = Vec::new();
        for (number, field) in table.key_schema().fields().iter().enumerate() {
            fields.push(Field::new(format!("key{number}"), field.data_type().clone(), false));
        }
        let key = fields.iter().map(|field| field.name().clone()).collect();
        fields.push(Field::new(SEQUENCE_COLUMN, sequence.data_type().clone(), true));
        fields.push(Field::new(WRITTEN_AT_COLUMN, DataType::Int64, false));
        Ok(Some(Self { config: for_side_files(&Fields::from(fields), key)? }))
    }

    pub fn writer(&self, lake: &Lake, written: &Written) -> RollingWriter {
        RollingWriter::new(lake, &self.config, Destination::side_folder(FOLDER), written)
    }

    /// The files of these runs, in their order.
    pub fn files<'a>(&self, runs: impl IntoIterator<Item = &'a Run>) -> Result<Vec<Arc<DataFile>>> {
        let adds = runs.into_iter().flat_map(|run| &run.files);
        adds.map(|add| Ok(Arc::new(DataFile::new(add.clone(), &self.config)?))).collect()
    }
}

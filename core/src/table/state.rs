//! A table's committed state at one version.

use std::sync::Arc;

use freshlake_store_api::{Bucket, Offset, ShardId, TailId};
use imbl::OrdMap;

use crate::base::error::corrupt;
use crate::base::storage::Stamp;
use crate::base::{Result, Version};
use crate::table::TableConfig;
use crate::table::data_file::{DataFile, KEYING_TAG, Keying, decode_path};
use crate::table::log::action::{Actions, Txn};
use crate::table::log::commit::Commit;
use crate::table::log::listing::commit_path;

/// What the table keeps for its writers, each as a Delta `txn` action, which checkpoints keep.
#[derive(Clone, Copy)]
pub enum Mark<'a> {
    Watermark(&'a ShardId),
    /// The tail that last moved a shard's watermark.
    Tail(&'a ShardId),
    /// A writer's last committed prepared value.
    Writer(&'a str),
    Source(&'a str),
}

pub(crate) const WATERMARK_PREFIX: &str = "freshlake/watermark/";
pub(crate) const SOURCE_PREFIX: &str = "freshlake/source/";

impl Mark<'_> {
    pub fn app_id(self) -> String {
        match self {
            Self::Watermark(shard) => format!("{WATERMARK_PREFIX}{shard}"),
            Self::Tail(shard) => format!("freshlake/tail/{shard}"),
            Self::Writer(writer) => format!("freshlake/writer/{writer}"),
            Self::Source(name) => format!("{SOURCE_PREFIX}{name}"),
        }
    }
}

/// The newest log file that a state was read from. While it stands unchanged, no clean-up has
/// passed the state and the table has not been replaced.
#[derive(Clone, Debug)]
pub struct Anchor {
    pub path: String,
    pub stamp: Stamp,
}

/// A partition, a bucket and a path. A file with no bucket belongs to every one.
type Place = (Arc<str>, Option<Bucket>, Arc<str>);

/// The maps are persistent, so a new version costs only what its commit changed.
#[derive(Clone, Debug)]
pub struct State {
    version: Version,
    anchor: Anchor,
    config: Arc<TableConfig>,
    by_place: OrdMap<Place, Arc<DataFile>>,
    by_path: OrdMap<Arc<str>, Arc<DataFile>>,
    txns: OrdMap<String, Txn>,
    greatest_watermark: Offset,
}

impl State {
    pub fn new(version: Version, mut actions: Actions, anchor: Anchor) -> Result<Self> {
        let (Some(protocol), Some(metadata)) = (actions.protocol.take(), actions.metadata.take())
        else {
            return Err(corrupt(&anchor.path, "it lacks the table's protocol or metadata"));
        };
        let config = Arc::new(TableConfig::parse(protocol, metadata)?);
        let mut state = Self {
            version,
            anchor,
            config,
            by_place: OrdMap::new(),
            by_path: OrdMap::new(),
            txns: OrdMap::new(),
            greatest_watermark: Offset::ZERO,
        };
        state.apply(actions).map(|()| state)
    }

    pub fn advance(&mut self, commit: Commit) -> Result<()> {
        self.version = commit.version;
        self.anchor = Anchor { path: commit_path(commit.version), stamp: commit.stamp };
        self.apply(commit.actions)
    }

    fn apply(&mut self, actions: Actions) -> Result<()> {
        // A file is its path and its deletion vector, so removes go first whatever their order.
        for remove in &actions.removes {
            let path = decode_path(&remove.path);
            if self.file(&path).is_some_and(|file| file.has_dv(remove.deletion_vector.as_ref())) {
                self.forget(&path);
            }
        }
        if actions.protocol.is_some() || actions.metadata.is_some() {
            let old = self.config.clone();
            let protocol = actions.protocol.unwrap_or_else(|| old.internal.protocol.clone());
            self.config = Arc::new(TableConfig::parse(
                protocol,
                actions.metadata.unwrap_or_else(|| old.internal.metadata.clone()),
            )?);
            let old_keying = Keying::of(&old);
            for file in self.by_path.clone().values() {
                let mut add = file.add.clone();
                // A file that does not say which keying it was written for has the one that ends here.
                if old_keying != Keying::of(&self.config) {
                    add.tags.entry(KEYING_TAG.into()).or_insert_with(|| old_keying.to_tag());
                }
                self.insert(DataFile::new(add, &self.config)?);
            }
        }
        for add in actions.adds {
            self.insert(DataFile::new(add, &self.config)?);
        }
        for txn in actions.txns {
            if txn.app_id.starts_with(WATERMARK_PREFIX) {
                self.greatest_watermark = self.greatest_watermark.max(as_offset(txn.version));
            }
            self.txns.insert(txn.app_id.clone(), txn);
        }
        Ok(())
    }

    pub fn insert(&mut self, file: DataFile) {
        self.forget(&file.path);
        let file = Arc::new(file);
        self.by_place.insert(place(&file), file.clone());
        self.by_path.insert(file.path.clone(), file);
    }

    fn forget(&mut self, path: &str) {
        if let Some(file) = self.by_path.remove(path) {
            self.by_place.remove(&place(&file));
        }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    pub fn config(&self) -> &Arc<TableConfig> {
        &self.config
    }

    /// By partition, then bucket, then path.
    pub fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.by_place.values()
    }

    pub fn file_count(&self) -> usize {
        self.by_path.len()
    }

    pub fn file(&self, path: &str) -> Option<&Arc<DataFile>> {
        self.by_path.get(path)
    }

    /// The files that may hold a shard's rows.
    pub fn files_of(&self, shard: &ShardId) -> Vec<Arc<DataFile>> {
        let partition: Arc<str> = shard.partition().into();
        let in_bucket = |bucket| {
            let from = self.by_place.range((partition.clone(), bucket, Arc::from(""))..);
            from.take_while(move |(place, _)| *place.0 == *shard.partition() && place.1 == bucket)
                .map(|(_, file)| file.clone())
        };
        in_bucket(None).chain(in_bucket(Some(shard.bucket()))).collect()
    }

    /// The files that may hold rows of any of these shards, each once.
    pub fn files_of_any(&self, shards: &[ShardId]) -> Vec<Arc<DataFile>> {
        let mut files: Vec<_> = shards.iter().flat_map(|shard| self.files_of(shard)).collect();
        if shards.len() > 1 {
            files.sort_by(|a, b| a.path.cmp(&b.path));
            files.dedup_by(|a, b| a.path == b.path);
        }
        files
    }

    pub fn txns(&self) -> impl Iterator<Item = &Txn> {
        self.txns.values()
    }

    pub fn mark(&self, mark: Mark<'_>) -> Option<i64> {
        self.txns.get(&mark.app_id()).map(|txn| txn.version)
    }

    pub fn watermark(&self, shard: &ShardId) -> Offset {
        self.mark(Mark::Watermark(shard)).map_or(Offset::ZERO, as_offset)
    }

    pub fn greatest_watermark(&self) -> Offset {
        self.greatest_watermark
    }

    pub fn last_tail(&self, shard: &ShardId) -> Option<TailId> {
        self.mark(Mark::Tail(shard)).map(TailId::new)
    }

    /// The number of a writer's last committed value; 0 if there is none.
    pub fn committed_number(&self, writer: &str) -> u64 {
        self.mark(Mark::Writer(writer)).map_or(0, |number| number.max(0) as u64)
    }

    pub(crate) fn marks(&self, prefix: &'static str) -> impl Iterator<Item = (&str, i64)> {
        self.txns
            .range(prefix.to_owned()..)
            .map_while(move |(id, txn)| Some((id.strip_prefix(prefix)?, txn.version)))
    }
}

fn place(file: &DataFile) -> Place {
    (file.partition.clone(), file.bucket, file.path.clone())
}

pub(crate) fn as_offset(value: i64) -> Offset {
    Offset::new(value).unwrap_or_default()
}

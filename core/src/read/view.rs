//! A table as of one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::{Bucket, ShardId};

use super::get::get;
use super::shard_tail::ShardTail;
use crate::base::Result;
use crate::base::counters::{Counters, ScanStats};
use crate::read::scan::Scan;
use crate::table::Lake;
use crate::table::data_file::DataFile;
use crate::table::snapshot::Snapshot;
use crate::table::state::State;

/// One committed snapshot and, from a writer, the uncommitted rows on top of it.
///
/// A view never changes, whatever is written, committed or compacted later. It holds the tail's
/// rows until it is dropped. Clones are cheap.
#[derive(Clone)]
pub struct ReadView {
    lake: Lake,
    snapshot: Snapshot,
    tails: Arc<BTreeMap<ShardId, Arc<ShardTail>>>,
}

impl ReadView {
    /// The committed part.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The table's columns.
    pub fn schema(&self) -> &SchemaRef {
        self.snapshot.config().schema()
    }

    /// Starts a scan of every row and column.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// The rows that have these keys, in the order of the keys. A key that no row has yields none.
    /// `keys` holds the key's columns, by name; other columns are ignored.
    pub async fn get(&self, keys: &RecordBatch) -> Result<RecordBatch> {
        get(self, keys, Counters::default()).await
    }

    /// Like [`get`](Self::get), and also says what the lookup read and ruled out.
    pub async fn get_with_stats(&self, keys: &RecordBatch) -> Result<(RecordBatch, ScanStats)> {
        let counters = Counters::default();
        let rows = get(self, keys, counters.clone()).await?;
        Ok((rows, counters.stats()))
    }

    pub(crate) fn lake(&self) -> &Lake {
        &self.lake
    }

    pub(crate) fn state(&self) -> &State {
        &self.snapshot.internal
    }

    pub(crate) fn tail(&self, shard: &ShardId) -> Option<&Arc<ShardTail>> {
        self.tails.get(shard)
    }

    pub(crate) fn tails(&self) -> impl Iterator<Item = &Arc<ShardTail>> {
        self.tails.values()
    }

    /// The tails whose keys may replace rows of a file.
    pub(crate) fn tails_over(&self, file: &DataFile) -> Vec<Arc<ShardTail>> {
        if self.tails.is_empty() || !self.snapshot.config().internal.is_keyed() {
            return Vec::new();
        }
        let shard = |default| {
            ShardId::new(file.partition.clone(), file.bucket.unwrap_or(Bucket::new(default)))
        };
        self.tails.range(shard(0)..=shard(u32::MAX)).map(|(_, tail)| tail.clone()).collect()
    }
}

impl std::fmt::Debug for ReadView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReadView")
            .field("version", &self.snapshot.version())
            .field("tails", &self.tails.len())
            .finish()
    }
}

/// A view of committed rows alone.
pub fn committed(lake: &Lake, state: Arc<State>) -> ReadView {
    with_tails(lake, state, BTreeMap::new())
}

/// A view of `state` under some tails, each of which starts at its shard's watermark there.
pub fn with_tails(
    lake: &Lake,
    state: Arc<State>,
    tails: BTreeMap<ShardId, Arc<ShardTail>>,
) -> ReadView {
    ReadView { lake: lake.clone(), snapshot: state.into(), tails: Arc::new(tails) }
}

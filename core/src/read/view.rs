//! A table as of one moment.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::{Bucket, ShardId};

use super::get::get;
use super::scan::Scan;
use super::shard_tail::ShardTail;
use crate::base::Result;
use crate::base::counters::{Counters, ScanStats};
use crate::table::Lake;
use crate::table::data_file::DataFile;
use crate::table::snapshot::Snapshot;
use crate::table::state::State;

/// One committed snapshot and, from a writer, the uncommitted rows on top of it.
///
/// A view never changes, whatever is written, committed or compacted later. It keeps the
/// uncommitted rows in their stores until it is dropped, so do not hold one for longer than needed.
/// Clones are cheap.
#[derive(Clone)]
pub struct ReadView {
    lake: Lake,
    snapshot: Snapshot,
    tails: Arc<BTreeMap<ShardId, Arc<ShardTail>>>,
}

impl ReadView {
    /// The committed version that the view is based on. It does not include uncommitted rows.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The table's columns, as of the view's snapshot.
    pub fn schema(&self) -> &SchemaRef {
        self.snapshot.config().schema()
    }

    /// Starts a scan of every row and column.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// The rows that have these keys, in the order of the keys. A key that no row has yields none.
    /// `keys` holds the key's columns, by name; other columns are ignored.
    ///
    /// # Errors
    /// - [`InvalidArgument`](crate::Error::InvalidArgument) if the table has no key.
    /// - [`SchemaMismatch`](crate::Error::SchemaMismatch) if `keys` lacks a key column, or has one
    ///   that does not convert to the table's type.
    /// - [`InvalidRow`](crate::Error::InvalidRow) if a key has a null.
    /// - Any failure to read a file or a store.
    pub async fn get(&self, keys: &RecordBatch) -> Result<RecordBatch> {
        get(self, keys, Counters::default()).await
    }

    /// Like [`get`](Self::get), and also says what the lookup read and ruled out.
    ///
    /// # Errors
    /// As [`get`](Self::get).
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

        // A file with no bucket may hold keys of every bucket of its partition.
        let first_bucket = file.bucket.unwrap_or(Bucket::new(0));
        let last_bucket = file.bucket.unwrap_or(Bucket::new(u32::MAX));
        let partition = self.snapshot.config().internal.shard_partition(&file.partition);
        let first = ShardId::new(partition.clone(), first_bucket);
        let last = ShardId::new(partition, last_bucket);
        self.tails.range(first..=last).map(|(_, tail)| tail.clone()).collect()
    }
}

impl fmt::Debug for ReadView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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

/// A view of `state` with some tails on top. Each must start at its shard's watermark in `state`.
pub fn with_tails(
    lake: &Lake,
    state: Arc<State>,
    tails: BTreeMap<ShardId, Arc<ShardTail>>,
) -> ReadView {
    ReadView { lake: lake.clone(), snapshot: state.into(), tails: Arc::new(tails) }
}

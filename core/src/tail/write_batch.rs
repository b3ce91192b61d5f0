//! What a caller hands to a writer, and gets back.

use arrow::array::RecordBatch;
use freshlake_store_api::{Bucket, RowKind};

/// Rows to write, and what goes with them. A plain `RecordBatch` converts into one of inserts.
///
/// Columns are matched by name. One that the batch lacks is null in every row, so a delete needs
/// only its key, and an upsert always replaces the whole row.
#[derive(Clone, Debug)]
pub struct WriteBatch {
    pub(crate) rows: RecordBatch,
    pub(crate) kinds: Option<Vec<RowKind>>,
    pub(crate) offsets: Option<Vec<i64>>,
    pub(crate) buckets: Option<Vec<Bucket>>,
    pub(crate) positions: Vec<(String, i64)>,
    pub(crate) skips_replayed: bool,
}

impl WriteBatch {
    /// Inserts, which in a keyed table replace the rows with the same keys.
    pub fn new(rows: RecordBatch) -> Self {
        Self {
            rows,
            kinds: None,
            offsets: None,
            buckets: None,
            positions: Vec::new(),
            skips_replayed: false,
        }
    }

    /// Deletes of these keys.
    pub fn deletes(keys: RecordBatch) -> Self {
        let rows = keys.num_rows();
        Self::new(keys).kinds(vec![RowKind::Delete; rows])
    }

    /// What each row does.
    #[must_use]
    pub fn kinds(self, kinds: impl IntoIterator<Item = RowKind>) -> Self {
        Self { kinds: Some(kinds.into_iter().collect()), ..self }
    }

    /// Each row's offset, such as its Kafka offset. They must rise within each shard, and may have
    /// gaps. Without them the writer assigns offsets.
    #[must_use]
    pub fn offsets(self, offsets: impl IntoIterator<Item = i64>) -> Self {
        Self { offsets: Some(offsets.into_iter().collect()), ..self }
    }

    /// Each row's bucket, in a table with [caller routing](crate::Routing::Caller).
    #[must_use]
    pub fn buckets(self, buckets: impl IntoIterator<Item = Bucket>) -> Self {
        Self { buckets: Some(buckets.into_iter().collect()), ..self }
    }

    /// The bucket of all rows, in a table with [caller routing](crate::Routing::Caller).
    #[must_use]
    pub fn bucket(self, bucket: Bucket) -> Self {
        let rows = self.rows.num_rows();
        self.buckets(vec![bucket; rows])
    }

    /// Where a source resumes after these rows. It is committed atomically with them, and read
    /// back by [`Snapshot::source_position`](crate::Snapshot::source_position). A batch may carry
    /// several, and may have no rows.
    #[must_use]
    pub fn source_position(mut self, source: impl Into<String>, position: i64) -> Self {
        self.positions.push((source.into(), position));
        self
    }

    /// Drops and counts rows whose offset their shard has passed, instead of refusing the batch.
    /// It needs [`offsets`](Self::offsets).
    #[must_use]
    #[doc(hidden)]
    pub fn skip_replayed(self) -> Self {
        Self { skips_replayed: true, ..self }
    }

    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        freshlake_store_api::internal::batch_bytes(&self.rows) + 9 * self.rows.num_rows()
    }
}

impl From<RecordBatch> for WriteBatch {
    fn from(rows: RecordBatch) -> Self {
        Self::new(rows)
    }
}

/// What a write did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteReceipt {
    /// The rows taken. They are queryable now.
    pub rows: u64,
    /// The rows dropped as replayed.
    pub skipped: u64,
}

//! What a reader asks of a view.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::error::ArrowError;

use crate::batch::{SYSTEM_COLUMNS, offsets};
use crate::{OffsetRange, Predicate, Statistics};

/// An offset range, a projection and a predicate. Clones are cheap.
///
/// The range and the projection bind a store, and [`apply`](Self::apply) meets both. The
/// predicate is a hint: more rows may come, never fewer.
#[derive(Clone, Debug)]
pub struct ReadRequest {
    range: OffsetRange,
    columns: Option<Arc<[usize]>>,
    predicate: Option<Arc<Predicate>>,
    pruned: Arc<AtomicU64>,
}

impl ReadRequest {
    /// Every column of every row in `range`.
    pub fn new(range: OffsetRange) -> Self {
        Self { range, columns: None, predicate: None, pruned: Arc::default() }
    }

    /// Only these of the table's columns, by position. They come in table order.
    #[must_use]
    pub fn with_columns(mut self, mut columns: Vec<usize>) -> Self {
        columns.sort_unstable();
        columns.dedup();
        self.columns = Some(columns.into());
        self
    }

    /// Lets the store leave out rows that do not satisfy `predicate`.
    #[must_use]
    pub fn with_predicate(mut self, predicate: impl Into<Arc<Predicate>>) -> Self {
        self.predicate = Some(predicate.into());
        self
    }

    /// The offsets wanted.
    pub fn range(&self) -> OffsetRange {
        self.range
    }

    /// The positions of the table's columns that are wanted, ascending; `None` for all. The kind
    /// and the offset always come first, and a column that a batch was written without is left out.
    pub fn columns(&self) -> Option<&[usize]> {
        self.columns.as_deref()
    }

    /// The hint.
    pub fn predicate(&self) -> Option<&Predicate> {
        self.predicate.as_deref()
    }

    /// False if the predicate rules out a batch with these statistics, which is then counted.
    pub fn may_match(&self, statistics: &dyn Statistics) -> bool {
        let may_match = self.predicate().is_none_or(|predicate| predicate.may_match(statistics));
        self.pruned.fetch_add(u64::from(!may_match), Ordering::Relaxed);
        may_match
    }

    /// How many batches [`may_match`](Self::may_match) has ruled out, here and in clones.
    #[doc(hidden)]
    pub fn batches_pruned(&self) -> u64 {
        self.pruned.load(Ordering::Relaxed)
    }

    /// Cuts a stored batch down to the range and the projection. Rows keep their order.
    ///
    /// # Errors
    /// If the batch is not in the stored layout.
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let offsets = offsets(batch)?;
        let projected = match self.columns() {
            None => batch.clone(),
            Some(columns) => {
                let wanted = columns.iter().map(|column| column.saturating_add(SYSTEM_COLUMNS));
                let present =
                    (0..SYSTEM_COLUMNS).chain(wanted).filter(|&c| c < batch.num_columns());
                batch.project(&present.collect::<Vec<_>>())?
            }
        };
        if self.range == OffsetRange::ALL {
            return Ok(projected);
        }
        let inside =
            BooleanBuffer::collect_bool(offsets.len(), |row| self.range.contains(offsets[row]));
        filter_record_batch(&projected, &BooleanArray::new(inside, None))
    }

    /// The same request for a batch whose offsets all lie in `envelope`. If the range covers
    /// that, [`apply`](Self::apply) need not look at each row.
    #[doc(hidden)]
    #[must_use]
    pub fn within(&self, envelope: OffsetRange) -> Self {
        let covered = self.range.union(envelope) == self.range;
        Self { range: if covered { OffsetRange::ALL } else { self.range }, ..self.clone() }
    }
}

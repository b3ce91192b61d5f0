//! Runs: ordered batches in memory, and how small ones grow into large ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use freshlake_store_api::futures::{StreamExt, stream};
use freshlake_store_api::{
    BatchStatistics, BatchStream, Footprint, ReadRequest, RowOrder, StoreResult, StoredBatch,
};

/// How many runs of one generation are merged into one of the next.
const FAN_IN: usize = 8;
/// Larger runs gain nothing from merging: a read's cost per run is already small beside its rows.
const MAX_MERGED_BYTES: u64 = 8 << 20;

/// Counts the bytes of the [`Charge`]s that are alive.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<AtomicU64>);

impl Meter {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    pub fn charge(&self, bytes: u64) -> Charge {
        self.0.fetch_add(bytes, Ordering::AcqRel);
        Charge { meter: self.clone(), bytes }
    }
}

#[derive(Debug)]
pub struct Charge {
    meter: Meter,
    pub bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Ordering::AcqRel);
    }
}

#[derive(Debug)]
pub struct Run {
    pub batch: StoredBatch,
    statistics: BatchStatistics,
    /// How many merges its rows have been through.
    generation: u8,
    charge: Charge,
}

impl Run {
    pub fn new(batch: StoredBatch, generation: u8, meter: &Meter) -> Arc<Self> {
        let (statistics, charge) =
            (BatchStatistics::new(batch.rows().clone()), meter.charge(batch.bytes()));
        Arc::new(Self { batch, statistics, generation, charge })
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::in_memory(self.batch.rows().num_rows() as u64, self.charge.bytes)
    }

    pub fn reader(self: &Arc<Self>, request: &ReadRequest) -> Option<BatchStream> {
        let envelope = self.batch.envelope();
        (request.range().overlaps(envelope) && request.may_match(&self.statistics)).then(|| {
            let (run, request) = (self.clone(), request.within(envelope));
            stream::once(async move { Ok(request.apply(run.batch.rows())?) }).boxed()
        })
    }
}

/// The newest runs, if they are due to be merged. This keeps the number of runs logarithmic in
/// the number of small writes, and with it the cost of a view and of a lookup.
pub fn due_for_merge(runs: &[Arc<Run>]) -> Option<&[Arc<Run>]> {
    let newest = &runs[runs.len().checked_sub(FAN_IN)?..];
    let alike = |run: &Arc<Run>| {
        run.generation == newest[0].generation
            && run.batch.rows().schema_ref() == newest[0].batch.rows().schema_ref()
    };
    let bytes: u64 = newest.iter().map(|run| run.charge.bytes).sum();
    (bytes <= MAX_MERGED_BYTES && newest.iter().all(alike)).then_some(newest)
}

pub fn merge(runs: &[Arc<Run>], order: &RowOrder, meter: &Meter) -> StoreResult<Vec<Arc<Run>>> {
    let batches = runs.iter().map(|run| run.batch.rows().clone()).collect();
    let generation = runs[0].generation + 1;
    order
        .merge(batches, usize::MAX)?
        .map(|rows| Ok(Run::new(StoredBatch::try_new(rows?)?, generation, meter)))
        .collect()
}

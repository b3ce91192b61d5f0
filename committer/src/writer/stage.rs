//! Staging: from batches to files with no store, no ledger and no view.
//!
//! Batches are checked and routed as a writer's are, and wait in memory. Whenever the budget is
//! full, each shard's share is written as one more range. The commit applies the ranges in order,
//! so a key that comes again in a later one replaces its earlier row.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::budget::Account;
use freshlake_core::internal::config::with_marker;
use freshlake_core::internal::definition::redefined;
use freshlake_core::internal::error::{aborted, invalid_argument};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Masks, Strategy};
use freshlake_core::internal::tasks;
use freshlake_core::internal::write_batch::BatchParts;
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, Routing, TableConfig, TableDefinition, WriteBatch};
use freshlake_store_api::{Offset, OffsetRange, ShardId};

use futures::FutureExt;

use super::check::{check, check_table};
use super::files::{Audience, Job, ShardRows};
use super::route::{Part, Routed, ShardMasks};
use crate::prepared::{LayoutMark, Range};
use crate::staged::{Staged, StagedContents};

/// Under a shared budget that others have filled, fewer bytes than this are not worth a file.
const MIN_SHARED_BYTES: u64 = 1 << 20;

/// How rows are staged.
#[derive(Clone, Debug)]
#[must_use]
pub struct StageOptions {
    memory_budget_bytes: u64,
    definition: Option<TableDefinition>,
}

impl StageOptions {
    /// Stages rows for the table as it is.
    pub fn new() -> Self {
        Self { memory_budget_bytes: 128 << 20, definition: None }
    }

    /// Writes files whenever this many bytes are waiting: 128 MiB by default, and at most an
    /// eighth of a [shared budget](freshlake_core::MemoryBudget).
    pub fn memory_budget_bytes(self, bytes: u64) -> Self {
        Self { memory_budget_bytes: bytes, ..self }
    }

    /// Stages rows for the definition that their commit will [give](crate::CommitOptions::redefine)
    /// the table.
    pub fn definition(self, definition: TableDefinition) -> Self {
        Self { definition: Some(definition), ..self }
    }
}

impl Default for StageOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Turns any number of batches into files, in bounded memory. Nobody sees the rows until the value
/// that [`finish`](Self::finish) returns is committed.
///
/// It belongs to no writer and owns no shard, so any number can run beside each other and beside
/// writers. Dropping it leaves its files to vacuum.
#[must_use = "nothing is staged until it is finished"]
pub struct Staging {
    lake: Lake,
    config: Arc<TableConfig>,
    budget_bytes: u64,
    account: Option<Account>,
    written: Written,
    next_offset: Offset,
    waiting: BTreeMap<ShardId, Waiting>,
    waiting_bytes: u64,
    rows: u64,
    ranges: Vec<Range>,
    /// Set while files are being written, so it stays set if that fails or is cancelled.
    has_lost_rows: bool,
}

/// One shard's rows that are in no file yet.
struct Waiting {
    offsets: OffsetRange,
    batches: Vec<RecordBatch>,
    masks: Masks,
}

pub async fn stage(lake: &Lake, options: StageOptions) -> Result<Staging> {
    let state = lake.refresh().await?;
    let config = match &options.definition {
        Some(definition) => Arc::new(redefined(&state, definition, lake.env())?),
        None => state.config().clone(),
    };
    check_table(&config)?;
    // Nobody can make a staging write its files, so it must leave room for writers.
    let share_of_pool = lake.row_pool().map_or(u64::MAX, |pool| pool.limit() / 4);
    Ok(Staging {
        lake: lake.clone(),
        config,
        budget_bytes: options.memory_budget_bytes.min(share_of_pool),
        account: lake.row_pool().map(|pool| pool.open_account()),
        written: Written::default(),
        next_offset: state.next_offset(),
        waiting: BTreeMap::new(),
        waiting_bytes: 0,
        rows: 0,
        ranges: Vec::new(),
        has_lost_rows: false,
    })
}

impl Staging {
    /// Takes a batch of upserts and deletes, which apply in their order.
    ///
    /// # Errors
    /// A batch is refused as a writer would refuse it, and also if it has offsets or source
    /// positions. That changes nothing. After a failure of storage every later call fails, and the
    /// rows must be staged again from the start. A call that is cancelled has either that effect, or
    /// none.
    pub async fn write(&mut self, batch: impl Into<WriteBatch>) -> Result<()> {
        self.check_whole()?;
        let batch = BatchParts::of(batch.into());
        if batch.offsets.is_some() || !batch.positions.is_empty() {
            return Err(invalid_argument(
                "staged rows have no offsets, and their source positions go with their commit; leave both out of the batch",
            ));
        }

        if batch.is_partial() && self.config.internal.rules.marker_place.is_none() {
            // No store has these rows, so the table need not know of the marker. But the rows that
            // are written together must have the same columns.
            let marked = with_marker(&self.config)?;
            self.write_files().await?;
            self.config = marked;
        }

        let bytes = batch.bytes();
        let config = self.config.clone();
        let next_offset = self.next_offset;
        let route = move || Routed::new(check(batch, &config, next_offset)?, &config);
        let routed = tasks::cpu(bytes, route).await?;
        let masks_of = |shard: &ShardId| ShardMasks {
            sealed: Masks::default(),
            building: self.waiting.get(shard).map(|rows| rows.masks.clone()).unwrap_or_default(),
        };
        let parts = routed.into_parts(Strategy::of(&self.config), bytes, masks_of).await?;

        for part in parts {
            self.add(part);
        }
        self.set_waiting_bytes(self.waiting_bytes + bytes as u64);
        if self.is_full() {
            self.write_files().await?;
        }
        Ok(())
    }

    /// Writes the rows that are still waiting, and returns the value to commit.
    ///
    /// # Errors
    /// If storage fails, or an earlier call has lost rows. The files written so far are removed.
    pub async fn finish(mut self) -> Result<Staged> {
        let flushed = self.write_files().await;
        self.written.discard_on_error(&self.lake, flushed).await?;
        let contents = StagedContents {
            table: self.config.id().to_string(),
            layout: LayoutMark::of(&self.config),
            caller_routing: self.config.routing() == Routing::Caller,
            rows: self.rows,
            ranges: self.ranges,
        };
        Ok(Staged { contents: Arc::new(contents) })
    }

    /// Gives up, and removes the files written so far. Any that cannot be removed is left to vacuum.
    pub async fn abandon(self) {
        self.written.discard(&self.lake).await;
    }

    fn check_whole(&self) -> Result<()> {
        if self.has_lost_rows {
            return Err(aborted("an earlier write of files did not end; stage the rows again"));
        }
        Ok(())
    }

    fn add(&mut self, Part { shard, batch, masks }: Part) {
        let offsets = batch.envelope();
        self.next_offset = self.next_offset.max(offsets.end());
        self.rows += batch.rows().num_rows() as u64;

        let nothing = || Waiting { offsets, batches: Vec::new(), masks: Masks::default() };
        let waiting = self.waiting.entry(shard).or_insert_with(nothing);
        waiting.offsets = waiting.offsets.union(offsets);
        waiting.batches.push(batch.rows().clone());
        waiting.masks = masks;
    }

    fn set_waiting_bytes(&mut self, bytes: u64) {
        self.waiting_bytes = bytes;
        if let Some(account) = &self.account {
            account.set(bytes);
        }
    }

    fn is_full(&self) -> bool {
        let is_pool_full = self.account.as_ref().is_some_and(|account| account.pool().is_full());
        self.waiting_bytes >= self.budget_bytes
            || (is_pool_full && self.waiting_bytes >= MIN_SHARED_BYTES)
    }

    async fn write_files(&mut self) -> Result<()> {
        self.check_whole()?;
        self.has_lost_rows = true;
        let job = Job {
            lake: &self.lake,
            config: &self.config,
            written: &self.written,
            audience: Audience::Anyone,
            is_small: true,
        };
        let mut jobs = Vec::with_capacity(self.waiting.len());
        for (shard, Waiting { offsets, batches, masks }) in std::mem::take(&mut self.waiting) {
            // Each batch is sorted by itself, so each is a reader of its own.
            let readers = batches.into_iter().map(|batch| tasks::stream_of(vec![batch])).collect();
            jobs.push(
                job.write(ShardRows { shard, offsets, readers, masks, raw_count: None }).boxed(),
            );
        }
        let written = tasks::try_all(jobs).await?;

        self.ranges.extend(written.into_iter().map(|(range, _)| range));
        self.set_waiting_bytes(0);
        self.has_lost_rows = false;
        Ok(())
    }
}

impl std::fmt::Debug for Staging {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Staging").field("rows", &self.rows).finish_non_exhaustive()
    }
}

//! Folding writes at their commit, and keeping the result when the commit loses a race.
//!
//! Under merge rules, what a write does depends on the row before it. So a range arrives *unfolded*,
//! and each attempt must publish its fold over that attempt's own base. The fold of one range is a
//! [`Layer`]: data files and deleted keys, as a range without rules has, and a run of tombstones.
//! A range of [`candidates`] has its data files already, and its layer only says which rows lose.
//!
//! Folding takes long, and a commit that began anew after each lost race could be starved by a quick
//! stream. So a shard's layers are kept, and moved to the new base:
//!
//! 1. [`touched`] finds the keys whose rows or tombstones differ between the two bases. A compaction
//!    touches none.
//! 2. The writes of those keys are folded again, over the new base alone.
//! 3. The results go on top as further layers. These restate every key that they have, even where
//!    the writes now change nothing, and so hide all that earlier layers say of it.
//!
//! If that would not be much quicker, or fails, the shard is folded anew.

pub mod candidates;
mod layer;
mod touched;

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::Base;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks;
use freshlake_core::internal::tombstones::{Manifest, Run};
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::ShardId;
use freshlake_store_api::internal::Keys;

pub use self::layer::Layer;
use self::touched::touched_keys;
use crate::replace::Stack;
use crate::sequence::AdmittedRange;
use crate::tombstones::{self, RunMerge};

/// Finding a touched key costs far less than folding a write, but not nothing.
const MAX_TOUCHED_PER_WRITE: u64 = 8;
/// Finding this many touched keys is quicker than writing any file, and more are not held in memory.
const TOUCHED_LIMITS: std::ops::RangeInclusive<u64> = 4096..=4 << 20;

/// What one attempt stands on.
pub struct Attempt<'a> {
    pub lake: &'a Lake,
    pub base: &'a Arc<State>,
    /// What the table will have after the commit.
    pub config: &'a Arc<TableConfig>,
    /// If so, none of the base's rows and tombstones count.
    pub overwrites: bool,
}

impl<'a> Attempt<'a> {
    /// The committed files in which a shard's writes may replace rows.
    pub fn stack(&self, shard: &ShardId) -> Stack<'a> {
        let replaces_rows = self.config.internal.is_keyed() && !self.overwrites;
        let files = if replaces_rows { self.base.files_of(shard) } else { Vec::new() };
        Stack::new(self.lake, self.config, files)
    }

    async fn tombstones(&self) -> Result<Arc<Manifest>> {
        if self.overwrites {
            return Ok(Arc::default());
        }
        Manifest::load(self.lake, self.base).await
    }
}

/// The folds of one commit, through all its attempts.
#[derive(Default)]
pub struct Folds {
    shards: BTreeMap<ShardId, ShardFold>,
    /// The manifest of the last attempt.
    manifest: Written,
}

#[derive(Default)]
pub struct ShardFold {
    /// What the layers are the fold over. `None` until there are any.
    base: Option<Arc<State>>,
    /// How many ranges they are the fold of. A later attempt has fewer if others have committed some.
    range_count: usize,
    layers: Vec<Layer>,
    /// A key for each addition that has overflowed.
    overflows: Keys,
    run_merge: Option<RunMerge>,
    written: Written,
}

/// What of a shard must be folded again.
enum Stale {
    Nothing,
    Keys(Keys),
    Everything,
}

impl Folds {
    pub fn of(&self, shard: &ShardId) -> Option<&ShardFold> {
        self.shards.get(shard)
    }

    pub fn overflows(&self) -> u64 {
        self.shards.values().map(|fold| fold.overflows.len() as u64).sum()
    }

    /// Brings every shard that has an unfolded range up to this attempt's base.
    pub async fn update(
        &mut self,
        attempt: &Attempt<'_>,
        ranges_by_shard: &BTreeMap<&ShardId, Vec<&AdmittedRange<'_>>>,
    ) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.shards);
        for (&shard, ranges) in ranges_by_shard {
            if ranges.iter().any(|range| range.is_unfolded()) {
                self.shards.insert(shard.clone(), earlier.remove(shard).unwrap_or_default());
            }
        }
        for unneeded in earlier.into_values() {
            unneeded.written.discard(attempt.lake).await;
        }

        let mut jobs = Vec::with_capacity(self.shards.len());
        for (shard, fold) in &mut self.shards {
            jobs.push(fold.update(attempt, shard, &ranges_by_shard[shard]));
        }
        tasks::try_all(jobs).await?;
        Ok(())
    }

    /// Stores the manifest that the table will have, and returns its id. `None` if it stays the same.
    pub async fn store_tombstones(&mut self, attempt: &Attempt<'_>) -> Result<Option<i64>> {
        self.manifest.discard(attempt.lake).await;
        let before = attempt.tombstones().await?;
        let mut after = tombstones::without_expired(&before, attempt);
        let mut jobs = Vec::new();
        for (shard, fold) in &mut self.shards {
            let name = shard.to_string();
            let runs = after.shards.remove(&name).unwrap_or_default();
            jobs.push(async move { Ok((name, fold.add_runs_to(runs, attempt).await?)) });
        }
        after.shards.extend(tasks::try_all(jobs).await?);
        after.shards.retain(|_, runs| !runs.is_empty());

        let drops_all = attempt.overwrites && tombstones::has_any(attempt.base);
        if after == *before && !drops_all {
            return Ok(None);
        }
        Ok(Some(after.store(attempt.lake, &self.manifest).await?))
    }

    /// Removes every file. Call it only if no attempt can have landed.
    pub async fn discard(&mut self, lake: &Lake) {
        self.manifest.discard(lake).await;
        for fold in std::mem::take(&mut self.shards).into_values() {
            fold.written.discard(lake).await;
        }
    }
}

impl ShardFold {
    /// In the order in which they apply.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    async fn update(
        &mut self,
        attempt: &Attempt<'_>,
        shard: &ShardId,
        ranges: &[&AdmittedRange<'_>],
    ) -> Result<()> {
        match self.staleness(attempt, shard, ranges).await {
            Stale::Nothing => {}
            Stale::Keys(keys) => {
                self.add_layers(attempt, shard, ranges, Some(Arc::new(keys))).await?
            }
            Stale::Everything => {
                self.written.discard(attempt.lake).await;
                *self = Self { range_count: ranges.len(), ..Self::default() };
                self.add_layers(attempt, shard, ranges, None).await?;
            }
        }
        self.base = Some(attempt.base.clone());
        Ok(())
    }

    /// The shard's runs of tombstones after the commit, given those before it.
    async fn add_runs_to(&mut self, mut runs: Vec<Run>, attempt: &Attempt<'_>) -> Result<Vec<Run>> {
        let new_runs: Vec<Run> =
            self.layers.iter().filter_map(|layer| layer.tombstones.clone()).collect();
        if !new_runs.is_empty() {
            tombstones::merge_if_due(&mut runs, &mut self.run_merge, attempt, &self.written)
                .await?;
            runs.extend(new_runs);
        }
        Ok(runs)
    }

    async fn staleness(
        &self,
        attempt: &Attempt<'_>,
        shard: &ShardId,
        ranges: &[&AdmittedRange<'_>],
    ) -> Stale {
        let Some(earlier) = self.base.as_ref().filter(|_| self.range_count == ranges.len()) else {
            return Stale::Everything;
        };
        if attempt.overwrites {
            return Stale::Nothing;
        }

        let writes: u64 = ranges.iter().map(|range| layer::write_count(range)).sum();
        let limit =
            (MAX_TOUCHED_PER_WRITE * writes).clamp(*TOUCHED_LIMITS.start(), *TOUCHED_LIMITS.end());
        match touched_keys(attempt, earlier, shard, limit).await {
            Ok(Some(keys)) if keys.is_empty() => Stale::Nothing,
            // A range that came as data files has no writes to fold again.
            Ok(Some(keys)) if ranges.iter().all(|range| range.is_unfolded()) => Stale::Keys(keys),
            Ok(_) => Stale::Everything,
            Err(error) => {
                tracing::debug!(%error, "the commits that came first cannot be read; folding anew");
                Stale::Everything
            }
        }
    }

    /// Folds each range over the base and the ranges before it: all its writes, or `only` some keys'.
    async fn add_layers(
        &mut self,
        attempt: &Attempt<'_>,
        shard: &ShardId,
        ranges: &[&AdmittedRange<'_>],
        only: Option<Arc<Keys>>,
    ) -> Result<()> {
        if let Some(again) = &only {
            let stands = |&row: &u32| again.position(self.overflows.get(row as usize)).is_none();
            let standing: Vec<u32> = (0..self.overflows.len() as u32).filter(stands).collect();
            self.overflows = self.overflows.take(&standing);
        }

        let mut stack = attempt.stack(shard);
        let mut runs = attempt.tombstones().await?.runs_of(shard).to_vec();
        let mut rest = ranges;
        while !rest.is_empty() {
            let group;
            (group, rest) = rest.split_at(candidates::group_length(rest));
            let base = Base { files: stack.files().await?.to_vec(), tombstones: runs.clone() };
            let layer = Layer::fold(attempt, group, base, only.as_ref(), &self.written).await?;
            if !rest.is_empty() {
                stack.apply(&layer.range, &layer.held, &layer.losers).await?;
                runs.extend(layer.tombstones.clone());
            }
            self.overflows.extend_from(&layer.overflows, 0..layer.overflows.len());
            self.layers.push(layer);
        }
        Ok(())
    }
}

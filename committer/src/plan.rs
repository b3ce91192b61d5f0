//! What one attempt at a commit of ranges does to the table's files and tombstones.

use std::collections::BTreeMap;

use freshlake_core::Result;
use freshlake_core::internal::data_file::decode_path;
use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Txn;
use freshlake_core::internal::state::{Mark, State};
use freshlake_core::internal::tasks;
use freshlake_store_api::ShardId;

use crate::edits::{Edits, check_present};
use crate::folds::{Attempt, Folds, ShardFold};
use crate::prepared::Range;
use crate::replace::Stacked;
use crate::sequence::{Admitted, AdmittedRange, lasting_txn};

pub struct Plan {
    pub edits: Edits,
    /// The marks that follow from merge rules.
    pub txns: Vec<Txn>,
}

pub async fn plan(
    attempt: &Attempt<'_>,
    admitted: &Admitted<'_>,
    folds: &mut Folds,
) -> Result<Plan> {
    let mut ranges_by_shard = BTreeMap::<&ShardId, Vec<&AdmittedRange<'_>>>::new();
    for range in &admitted.ranges {
        ranges_by_shard.entry(&range.shard).or_default().push(range);
    }

    folds.update(attempt, &ranges_by_shard).await?;
    let mut jobs = Vec::with_capacity(ranges_by_shard.len());
    for (shard, ranges) in &ranges_by_shard {
        jobs.push(stack(attempt, shard, ranges, folds.of(shard)));
    }

    let mut edits = Edits::default();
    if attempt.overwrites {
        for file in attempt.base.files() {
            edits.drop_file(file);
        }
    }
    for stack in tasks::try_all(jobs).await? {
        for added in &stack.added {
            edits.add(added.file.clone());
        }
        for stacked in stack.committed.iter().chain(&stack.added) {
            edits.delete(&stacked.file, &stacked.replaced);
        }
    }

    let mut txns = Vec::new();
    if let Some(manifest) = folds.store_tombstones(attempt).await? {
        txns.push(lasting_txn(Mark::Tombstones.app_id(), manifest));
    }
    if folds.overflows() > 0 {
        let total = attempt.base.sum_overflows().saturating_add(folds.overflows());
        txns.push(lasting_txn(Mark::Overflows.app_id(), i64::try_from(total).unwrap_or(i64::MAX)));
    }
    Ok(Plan { edits, txns })
}

/// Applies each of a shard's ranges, or else the layers that they were folded into.
async fn stack(
    attempt: &Attempt<'_>,
    shard: &ShardId,
    ranges: &[&AdmittedRange<'_>],
    fold: Option<&ShardFold>,
) -> Result<Stacked> {
    let mut stack = attempt.stack(shard);
    match fold {
        Some(fold) => {
            for layer in fold.layers() {
                check_files(attempt.lake, attempt.base, vec![&layer.range]).await?;
                stack.apply(&layer.range, &layer.held, &layer.losers).await?;
            }
        }
        None => {
            for admitted in ranges {
                stack.apply(admitted.range, admitted.held, &[]).await?;
            }
        }
    }
    stack.finish().await
}

/// Fails unless the ranges' files are in storage, and not in the table.
pub async fn check_files(lake: &Lake, base: &State, ranges: Vec<&Range>) -> Result<()> {
    let mut checks = Vec::new();
    for range in ranges {
        for add in range.parquet_files() {
            let path = decode_path(&add.path);
            if base.file(&path).is_some() {
                return Err(invalid_argument(
                    "these rows are committed already; give the commit an epoch if it may be repeated",
                ));
            }
            checks.push(check_present(lake, path, Some(add.size)));
        }
        if let Some(path) = &range.deleted_keys {
            checks.push(check_present(lake, path.clone(), None));
        }
    }
    tasks::try_all_requests(checks).await?;
    Ok(())
}

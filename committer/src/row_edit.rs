//! Deleting and updating committed rows by a predicate.

use std::sync::Arc;

use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Add, DvDescriptor, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::read::matching_rows;
use freshlake_core::internal::read::plan::Plan;
use freshlake_core::internal::state::State;
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{deletion_vector, features, tasks};
use freshlake_core::{Error, Expr, Result, Version};
use roaring::RoaringBitmap;

use crate::composition::Positions;
use crate::edits::Edits;
use crate::rebase::{Attempt, Loser, MAX_REPLANS, live_file};
use crate::update::Assignments;
use crate::winner::{ConflictRules, Touch, Winner};

/// What a delete or an update did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EditReport {
    /// The rows deleted or updated.
    pub rows: u64,
    /// The version that it made; with no rows, the one that it read.
    pub version: Version,
    /// How often a conflict made it plan again.
    pub replans: u32,
}

/// A delete or an update that has found its rows, and is not yet committed.
#[must_use = "it changes nothing until it is committed"]
pub struct PendingEdit {
    lake: Lake,
    read: Arc<State>,
    operation: Operation,
    targets: Positions,
    added: Vec<Add>,
    written: Written,
}

/// Finds the rows of the latest version that pass `filter`. With `set`, it writes their new images.
#[tracing::instrument(skip_all)]
pub async fn plan_edit(
    lake: &Lake,
    filter: &Expr,
    set: Option<&[(String, Expr)]>,
) -> Result<PendingEdit> {
    let read = lake.refresh().await?;
    features::check_deletable(read.config())?;
    let assignments = set.map(|set| Assignments::bind(set, read.config())).transpose()?;
    let plan = Plan::new(lake, read.config(), Some(filter), Some(&[]), Counters::default())?;
    let files = plan.files(&read)?;
    let found = tasks::try_all(
        files.iter().map(|file| matching_rows(plan.clone(), file.clone())).collect(),
    )
    .await?;
    let found: Vec<(Arc<DataFile>, RoaringBitmap)> =
        files.into_iter().zip(found).filter(|(_, rows)| !rows.is_empty()).collect();
    let written = Written::default();
    let (operation, added) = match assignments {
        None => (Operation::Delete, Vec::new()),
        Some(assignments) => (
            Operation::Update,
            written.unless_failed(lake, assignments.write(lake, &found, &written).await).await?,
        ),
    };
    let targets = found.into_iter().map(|(file, rows)| (file.path.clone(), rows)).collect();
    Ok(PendingEdit { lake: lake.clone(), read, operation, targets, added, written })
}

/// Plans and commits, and plans again after a conflict.
pub async fn edit(
    lake: &Lake,
    filter: &Expr,
    set: Option<&[(String, Expr)]>,
) -> Result<EditReport> {
    let mut replans = 0;
    loop {
        match plan_edit(lake, filter, set).await?.commit(ConflictRules::new()).await {
            Err(Error::Conflict { .. }) if replans < MAX_REPLANS => replans += 1,
            report => return report.map(|report| EditReport { replans, ..report }),
        }
    }
}

impl PendingEdit {
    /// How many rows it has found.
    pub fn rows(&self) -> u64 {
        self.targets.values().map(RoaringBitmap::len).sum()
    }

    /// Commits it. Rows inserted since it was planned are not affected. If another commit has
    /// deleted or replaced one of its rows, it fails with [`Error::Conflict`] and changes nothing.
    #[tracing::instrument(name = "commit_edit", skip_all)]
    pub async fn commit(self, rules: ConflictRules) -> Result<EditReport> {
        let (rows, Self { lake, read, operation, targets, added, written }) = (self.rows(), self);
        if rows == 0 {
            return Ok(EditReport { rows, version: read.version(), replans: 0 });
        }
        let attempt =
            Attempt { lake: &lake, read: &read, operation, tags: Tags::new(), written: &written };
        Ok(EditReport {
            rows,
            version: attempt.commit(Deletions { targets, added, rules }).await?,
            replans: 0,
        })
    }
}

impl std::fmt::Debug for PendingEdit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingEdit").field("rows", &self.rows()).finish_non_exhaustive()
    }
}

struct Deletions {
    targets: Positions,
    added: Vec<Add>,
    rules: ConflictRules,
}

const SAME_ROW: &str = "it deleted or replaced one of the same rows";

async fn check_live(
    lake: &Lake,
    winner: &Winner,
    dv: Option<&DvDescriptor>,
    rows: &RoaringBitmap,
) -> Result<()> {
    if deletion_vector::load(lake, dv).await?.is_disjoint(rows) {
        Ok(())
    } else {
        Err(winner.conflict(SAME_ROW))
    }
}

impl Loser for Deletions {
    async fn yield_to(&mut self, lake: &Lake, winner: &Winner) -> Result<()> {
        let mut moved = Vec::new();
        for (path, rows) in &self.targets {
            match winner.touch(path) {
                None => {}
                Some(Touch::Kept(add)) => {
                    check_live(lake, winner, add.deletion_vector.as_ref(), rows).await?
                }
                Some(Touch::Deleted) => return Err(winner.conflict(SAME_ROW)),
                Some(Touch::Rewritten(_)) if !self.rules.remaps_edits => {
                    return Err(winner.conflict("it rewrote one of the same files"));
                }
                Some(Touch::Rewritten(remove)) => moved.push(
                    check_live(lake, winner, remove.deletion_vector.as_ref(), rows)
                        .await
                        .map(|()| path.clone())?,
                ),
            }
        }
        if moved.is_empty() {
            return Ok(());
        }
        let (composition, mut mapped) = (winner.composition(lake).await?, Positions::new());
        for path in moved {
            let rows = self.targets.remove(&path).unwrap_or_default();
            composition
                .map(&path, &rows, &mut mapped)
                .ok_or_else(|| winner.conflict("its composition does not cover a row"))?;
        }
        for (path, rows) in &mapped {
            let Some(Touch::Kept(output)) = winner.touch(path) else {
                return Err(winner.conflict(SAME_ROW));
            };
            check_live(lake, winner, output.deletion_vector.as_ref(), rows).await?;
        }
        self.targets.extend(mapped);
        Ok(())
    }

    fn edits(&self, base: &State) -> Result<Edits> {
        let mut edits = Edits::adding(&self.added, base)?;
        for (path, rows) in &self.targets {
            edits.delete(live_file(base, path)?, rows);
        }
        Ok(edits)
    }
}

//! Deleting and updating committed rows by a predicate.
//!
//! Planning finds the positions of the matching rows, the *targets*. An update also writes their
//! new images to new files. The commit deletes the targets and adds those files.
//!
//! It is [rebased](crate::rebase) over each commit that came first. What that commit did to a file
//! with targets decides how:
//!
//! | The other commit | The edit |
//! |---|---|
//! | Deleted or replaced only other rows | Goes on unchanged |
//! | Deleted or replaced a target | Has a conflict |
//! | Compacted the file | Moves its targets to the new files, by the compaction's composition |
//! | Rewrote the file without a composition | Has a conflict |

use std::sync::Arc;

use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Add, DvDescriptor, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::read::matching_rows;
use freshlake_core::internal::read::plan::Plan;
use freshlake_core::internal::state::State;
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{deletion_vector, features};
use freshlake_core::{Error, Expr, Result, Version};
use roaring::RoaringBitmap;

use crate::composition::Positions;
use crate::edits::Edits;
use crate::rebase::{MAX_REPLANS, Rebase, Transaction, live_file};
use crate::update::{Assignments, MatchedRows};
use crate::winner::{ConflictRules, FileChange, Winner};

const SAME_ROW: &str = "it deleted or replaced one of the same rows";

/// What a delete or an update did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EditReport {
    /// The rows deleted or updated.
    pub rows: u64,
    /// The version that it made. If no row matched, this is the version that it read.
    pub version: Version,
    /// How often a conflict made it plan again.
    pub replans: u32,
}

/// A delete or an update that has found its rows, and is not yet committed.
///
/// It holds no lock. If it is dropped, the files that an update has written are left for vacuum.
/// [`discard`](Self::discard) removes them at once.
#[must_use = "it changes nothing until it is committed"]
pub struct PendingEdit {
    lake: Lake,
    read: Arc<State>,
    operation: Operation,
    targets: Positions,
    /// The files with an update's new images.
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
    let matches = find_matches(lake, &read, filter).await?;

    let written = Written::default();
    let (operation, added) = match assignments {
        None => (Operation::Delete, Vec::new()),
        Some(assignments) => {
            let added = assignments.write(lake, &matches, &written).await;
            (Operation::Update, written.discard_on_error(lake, added).await?)
        }
    };

    let mut targets = Positions::new();
    for MatchedRows { file, positions } in matches {
        targets.insert(file.path.clone(), positions);
    }
    Ok(PendingEdit { lake: lake.clone(), read, operation, targets, added, written })
}

/// The live rows that pass `filter`, for each file that has any.
async fn find_matches(lake: &Lake, state: &Arc<State>, filter: &Expr) -> Result<Vec<MatchedRows>> {
    // Only positions are wanted, so the scan selects no columns.
    let scan = Plan::new(lake, state.config(), Some(filter), Some(&[]), Counters::default())?;
    let files = scan.files(state)?;
    let found = matching_rows(&scan, &files).await?;

    let mut matches = Vec::new();
    for (file, positions) in files.into_iter().zip(found) {
        if !positions.is_empty() {
            matches.push(MatchedRows { file, positions });
        }
    }
    Ok(matches)
}

/// Plans and commits, and plans again after a conflict.
pub async fn edit(
    lake: &Lake,
    filter: &Expr,
    set: Option<&[(String, Expr)]>,
) -> Result<EditReport> {
    let mut replans = 0;
    loop {
        let pending = plan_edit(lake, filter, set).await?;
        match pending.commit(ConflictRules::new()).await {
            Ok(report) => return Ok(EditReport { replans, ..report }),
            Err(Error::Conflict { .. }) if replans < MAX_REPLANS => replans += 1,
            Err(error) => return Err(error),
        }
    }
}

impl PendingEdit {
    /// How many rows it has found.
    pub fn rows(&self) -> u64 {
        self.targets.values().map(RoaringBitmap::len).sum()
    }

    /// Gives the edit up, and removes the files that an update has written. The table is unchanged.
    /// A file that storage fails to remove is left for vacuum.
    pub async fn discard(self) {
        self.written.discard(&self.lake).await;
    }

    /// Commits the edit as one version, or as none if it found no rows. Rows that were inserted
    /// since it was planned are not affected, even if they match.
    ///
    /// # Errors
    /// - [`Error::Conflict`] if another commit has deleted or replaced one of its rows, has moved
    ///   them in a way that it cannot follow, or has changed the table's layout. Nothing is
    ///   changed.
    /// - [`Error::MissingFile`] if a vacuum has removed the files that an update wrote.
    /// - [`Error::CommitUnknown`] if storage did not say whether the commit landed.
    #[tracing::instrument(name = "commit_edit", skip_all)]
    pub async fn commit(self, rules: ConflictRules) -> Result<EditReport> {
        let rows = self.rows();
        let Self { lake, read, operation, targets, added, written } = self;
        if rows == 0 {
            return Ok(EditReport { rows, version: read.version(), replans: 0 });
        }

        let transaction = Transaction {
            lake: &lake,
            read: &read,
            operation,
            tags: Tags::new(),
            written: &written,
            writer: None,
        };
        let version = transaction.commit(RowEdit { targets, added, rules }).await?;
        Ok(EditReport { rows, version, replans: 0 })
    }
}

impl std::fmt::Debug for PendingEdit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingEdit").field("rows", &self.rows()).finish_non_exhaustive()
    }
}

/// A delete or an update while it is being rebased.
struct RowEdit {
    /// The rows to delete, where the last winner left them.
    targets: Positions,
    added: Vec<Add>,
    rules: ConflictRules,
}

impl Rebase for RowEdit {
    async fn rebase_over(&mut self, lake: &Lake, winner: &Winner) -> Result<()> {
        let mut rewritten = Vec::new();
        for (path, rows) in &self.targets {
            match winner.change_to(path) {
                None => {}
                Some(FileChange::Kept(add)) => {
                    check_live(lake, winner, add.deletion_vector.as_ref(), rows).await?;
                }
                Some(FileChange::Deleted) => return Err(winner.conflict(SAME_ROW)),
                Some(FileChange::Rewritten(remove)) => {
                    if !self.rules.remaps_edits {
                        return Err(winner.conflict("it rewrote one of the same files"));
                    }
                    check_live(lake, winner, remove.deletion_vector.as_ref(), rows).await?;
                    rewritten.push(path.clone());
                }
            }
        }

        if rewritten.is_empty() {
            return Ok(());
        }
        self.remap_targets(lake, winner, rewritten).await
    }

    async fn edits(&mut self, _: &Lake, base: &State) -> Result<Edits> {
        let mut edits = Edits::adding(&self.added, base)?;
        for (path, rows) in &self.targets {
            edits.delete(live_file(base, path)?, rows);
        }
        Ok(edits)
    }
}

impl RowEdit {
    /// Moves the targets in the `rewritten` files to where a compaction has put them.
    async fn remap_targets(
        &mut self,
        lake: &Lake,
        winner: &Winner,
        rewritten: Vec<Arc<str>>,
    ) -> Result<()> {
        let composition = winner.composition(lake).await?;
        let mut mapped = Positions::new();
        for path in rewritten {
            let rows = self.targets.remove(&path).unwrap_or_default();
            if composition.map(&path, &rows, &mut mapped).is_none() {
                return Err(winner.conflict("its composition does not cover a row"));
            }
        }

        // The compaction may have been rebased too, and so have deleted rows of its own output.
        for (path, rows) in &mapped {
            let Some(FileChange::Kept(output)) = winner.change_to(path) else {
                return Err(winner.conflict(SAME_ROW));
            };
            check_live(lake, winner, output.deletion_vector.as_ref(), rows).await?;
        }
        self.targets.extend(mapped);
        Ok(())
    }
}

/// Fails with a conflict if a deletion vector that the winner names has any of `rows`.
async fn check_live(
    lake: &Lake,
    winner: &Winner,
    vector: Option<&DvDescriptor>,
    rows: &RoaringBitmap,
) -> Result<()> {
    let deleted = deletion_vector::load(lake, vector).await?;
    if deleted.is_disjoint(rows) { Ok(()) } else { Err(winner.conflict(SAME_ROW)) }
}

#[cfg(test)]
mod tests {
    use freshlake_core::internal::log::action::{Actions, Remove};

    use super::*;
    use crate::create::empty_table;

    fn removing(path: &str, data_change: bool) -> Actions {
        let remove = Remove { path: path.into(), data_change, ..Remove::default() };
        Actions { removes: vec![remove], ..Actions::default() }
    }

    fn deleting(path: &str) -> Actions {
        removing(path, true)
    }

    fn rewriting(path: &str) -> Actions {
        removing(path, false)
    }

    fn keeping(path: &str) -> Actions {
        let add = Add { path: path.into(), ..Add::default() };
        Actions { adds: vec![add], ..deleting(path) }
    }

    #[tokio::test]
    async fn an_edit_is_rebased_only_while_its_rows_can_be_found() {
        let remapping = ConflictRules::new();
        let strict = ConflictRules::new().remap_edits(false);
        // The edit deletes a row of the file `a`. Each case ends with the reason of its conflict.
        let cases = [
            (deleting("b"), strict, None),
            (rewriting("b"), strict, None),
            (keeping("a"), strict, None),
            (deleting("a"), remapping, Some(SAME_ROW)),
            (rewriting("a"), strict, Some("it rewrote one of the same files")),
            (
                rewriting("a"),
                remapping,
                Some("it rewrote a file without saying where its rows went"),
            ),
        ];

        let lake = empty_table().await;
        for (case, (actions, rules, expected)) in cases.into_iter().enumerate() {
            let targets = Positions::from([(Arc::from("a"), RoaringBitmap::from_iter([7u32]))]);
            let mut edit = RowEdit { targets, added: Vec::new(), rules };
            let winner = Winner::new(Version::new(1), actions);

            let reason = match edit.rebase_over(&lake, &winner).await {
                Ok(()) => None,
                Err(Error::Conflict { reason, .. }) => Some(reason),
                Err(error) => panic!("case {case}: {error}"),
            };
            assert_eq!(reason.as_deref(), expected, "case {case}");
        }
    }
}

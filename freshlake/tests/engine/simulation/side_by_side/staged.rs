//! The steps that stage rows, and commit them once or several times.

use freshlake::{CommitOptions, CommitOutcome, Error, StageOptions, Staged, Table};

use super::coverage::Case;
use super::history::{APPLICATION, CONTESTED, Load, SOURCES, position_after};
use super::world::World;
use crate::support::model::{Change, write_batch};
use crate::support::random::pick;

/// Under this budget, each batch is written as ranges of its own.
const TINY_BUDGET_BYTES: u64 = 1;

/// A commit of staged values, which is safe to repeat at any time.
pub struct StagedCommit {
    values: Vec<Staged>,
    guard: Guard,
    /// Its last attempt failed or was cancelled, and so may or may not have landed.
    is_unknown: bool,
}

/// What keeps a staged commit from going in twice.
#[derive(Clone, Copy)]
enum Guard {
    /// It has these writes of the contested source.
    Position { from: usize, to: usize },
    /// It has the load of this epoch. It is made through the writer with this index, if that is
    /// given and open, and otherwise through the table.
    Epoch { epoch: usize, writer: Option<usize> },
}

impl World {
    /// Stages and commits the next writes of the contested source, which writers may hold too.
    pub async fn stage_source(&mut self) {
        let from = self.history.position(CONTESTED);
        let to = from + self.rng.usize(1..4);
        self.grow_source(CONTESTED, to);

        let writes = self.history.sources[CONTESTED][from..to].to_vec();
        self.stage_and_commit(&writes, Guard::Position { from, to }).await;
    }

    /// Stages and commits a new load. One that has no rows and overwrites is a truncate.
    pub async fn stage_load(&mut self, index: usize) {
        let writer = self.rng.bool().then_some(index);
        if writer.is_some() {
            // This gives the writer a tail to commit first, or to drop.
            self.write(index).await;
        }

        let write_count = self.rng.usize(..4);
        let writes: Vec<Vec<Change>> = (0..write_count).map(|_| self.new_changes()).collect();
        let overwrites = self.rng.bool();
        self.history.loads.push(Load { changes: writes.concat(), overwrites });

        let epoch = self.history.loads.len();
        self.stage_and_commit(&writes, Guard::Epoch { epoch, writer }).await;
    }

    async fn stage_and_commit(&mut self, writes: &[Vec<Change>], guard: Guard) {
        let writes_per_value = self.rng.usize(1..4);
        let mut values = Vec::new();
        for part in writes.chunks(writes_per_value) {
            let budget = pick(&mut self.rng, &[TINY_BUDGET_BYTES, TINY_BUDGET_BYTES, 1 << 20]);
            let staged = Box::pin(stage(&self.maintainer, part, budget)).await;
            let Some(value) = self.accept(staged) else { return };
            values.push(value);

            let has_several_ranges = budget == TINY_BUDGET_BYTES && part.len() > 1;
            self.coverage.count_if(has_several_ranges, Case::SeveralRangesStaged);
        }

        let number = self.staged_commits.len();
        self.staged_commits.push(StagedCommit { values, guard, is_unknown: false });
        Box::pin(self.attempt_staged_commit(number)).await;
    }

    /// Repeats the newest commit whose outcome is unknown, or else any.
    pub async fn repeat_staged_commit(&mut self) {
        if self.staged_commits.is_empty() {
            return;
        }
        let any = self.rng.usize(..self.staged_commits.len());
        let unknown = self.staged_commits.iter().rposition(|commit| commit.is_unknown);
        Box::pin(self.attempt_staged_commit(unknown.unwrap_or(any))).await;
    }

    async fn attempt_staged_commit(&mut self, number: usize) {
        let commit = &mut self.staged_commits[number];
        let was_unknown = std::mem::replace(&mut commit.is_unknown, true);
        let values = commit.values.clone();
        let guard = commit.guard;

        let (has_made_version, repeated_case) = match guard {
            Guard::Position { from, to } => {
                (self.commit_source(&values, from, to).await, Case::MovedPositionRepeated)
            }
            Guard::Epoch { epoch, writer } => {
                (self.commit_load(&values, epoch, writer).await, Case::LandedEpochRepeated)
            }
        };
        self.staged_commits[number].is_unknown = has_made_version.is_none();
        self.coverage.count_if(was_unknown && has_made_version == Some(false), repeated_case);
    }

    /// Returns whether it has made a version, or `None` if that is unknown. It must be refused if
    /// and only if the position has moved.
    async fn commit_source(&mut self, values: &[Staged], from: usize, to: usize) -> Option<bool> {
        let has_moved = self.history.position(CONTESTED) != from;
        let options =
            CommitOptions::new().move_position(SOURCES[CONTESTED], position_after(from), to as i64);
        let result = self.maintainer.commit_staged(values, options).await;
        self.check_new_versions().await;
        if has_moved && matches!(result, Err(Error::PositionMoved { .. })) {
            return Some(false);
        }

        self.accept(result)?;
        assert!(!has_moved, "{}: a staged commit has passed a moved position", self.context);
        assert_eq!(self.history.position(CONTESTED), to, "{}", self.context);
        Some(true)
    }

    /// Returns whether it has made a version, or `None` if that is unknown. It must do so if and
    /// only if the table has no such epoch or later one.
    async fn commit_load(
        &mut self,
        values: &[Staged],
        epoch: usize,
        writer: Option<usize>,
    ) -> Option<bool> {
        let is_new = self.history.latest().marks.epoch < epoch;
        let overwrites = self.history.loads[epoch - 1].overwrites;
        let options = CommitOptions::new().epoch(APPLICATION, epoch as i64);
        let options = if overwrites { options.overwrite() } else { options };
        let writer = writer.filter(|&index| self.writers[index].is_some());
        let had_tail = writer.is_some_and(|index| self.has_tail(index));

        let outcome = if let Some(index) = writer {
            let open = self.writers[index].as_ref().unwrap();
            let result = open.writer.commit_staged(values, options).await;
            self.accept_from_writer(index, result).await?
        } else {
            let result = self.maintainer.commit_staged(values, options).await;
            self.check_new_versions().await;
            self.accept(result)?
        };
        let has_made_version = matches!(outcome, CommitOutcome::Committed(_));
        assert_eq!(has_made_version, is_new, "{}, epoch {epoch}", self.context);
        if !has_made_version {
            return Some(false);
        }

        assert_eq!(self.history.latest().marks.epoch, epoch, "{}", self.context);
        if let Some(index) = writer {
            self.confirm_tail(index);
        }
        self.coverage.count_if(overwrites && writer.is_none(), Case::OverwriteByTable);
        self.coverage.count_if(overwrites && had_tail, Case::OverwriteDroppedTail);
        self.coverage.count_if(overwrites && values.is_empty(), Case::Truncate);
        Some(true)
    }
}

/// Stages the writes as one value, and passes it through bytes as another process would get it.
async fn stage(table: &Table, writes: &[Vec<Change>], budget: u64) -> freshlake::Result<Staged> {
    let mut staging = table.stage(StageOptions::new().memory_budget_bytes(budget)).await?;
    for changes in writes {
        staging.write(write_batch(changes)).await?;
    }
    let value = staging.finish().await?;
    Staged::from_bytes(&value.to_bytes())
}

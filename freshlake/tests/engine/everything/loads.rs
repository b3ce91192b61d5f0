//! The steps that stage rows, and commit them once or several times.

use freshlake::{CommitOptions, Error, Result, StageOptions, Staged, Table};

use super::calls::{Call, Purpose};
use super::cases::Case;
use super::history::{LOADER, Mark, Offer, SOURCE};
use super::world::World;
use super::writers::position_after;
use crate::support::evolving::model::Batch;
use crate::support::random::pick;

/// Staged values, whose epoch makes their commit safe to repeat at any time.
pub struct Load {
    values: Vec<Staged>,
    options: CommitOptions,
    vacuums_before: usize,
}

impl World {
    /// Stages a load, and returns its commit. One that has no rows and overwrites is a truncate.
    pub async fn load(&mut self, seat: usize) -> Option<Call> {
        self.check_new_versions().await;
        // A new load would pass one that has waited through a change, which would then never be tried.
        let last = self.loads.len() as i64;
        if last > 0 && self.has_waited_through_change(last) && self.rng.bool() {
            return Some(self.commit_load(last, seat));
        }

        let batches: Vec<Batch> = (0..self.rng.u8(..4)).map(|_| self.random_batch()).collect();
        let mut values = Vec::new();
        for part in batches.chunks(self.rng.usize(1..3)) {
            // With no memory to wait in, each batch is written as ranges of its own.
            let budget_bytes = pick(&mut self.rng, &[1, 1 << 20]);
            match Box::pin(stage(&self.maintainer, part, budget_bytes)).await {
                Ok(value) => values.push(value),
                Err(error) if self.faults.explain(&error) => return None,
                Err(error) => panic!("{}: staging: {error}", self.context()),
            }
        }

        let epoch = self.loads.len() as i64 + 1;
        let mut options = CommitOptions::new().epoch(LOADER, epoch);
        let mut messages = 0..0;
        let mut overwrites = false;
        match self.rng.u8(..4) {
            0 => {
                let position = self.history.latest().position;
                messages = position..position + self.rng.i64(1..3);
                options = options.move_position(SOURCE, position_after(position), messages.end);
            }
            1 => {
                overwrites = true;
                options = options.overwrite();
            }
            _ => {}
        }

        self.history.offer(Mark::Epoch(epoch), batches, messages).overwrites = overwrites;
        self.loads.push(Load { values, options, vacuums_before: self.vacuums });
        // Some wait, so that the table changes under them.
        (self.rng.u8(..4) > 0).then(|| self.commit_load(epoch, seat))
    }

    /// Mostly the last one, since only that can still be new.
    pub fn repeat_load(&mut self, seat: usize) -> Option<Call> {
        let last = self.loads.len() as i64;
        let any = self.rng.choice(0..self.loads.len())? as i64 + 1;
        let epoch = pick(&mut self.rng, &[any, last, last]);
        self.meet_if(self.offer_of(epoch).committed_at.is_some(), Case::LoadRepeated);
        Some(self.commit_load(epoch, seat))
    }

    fn commit_load(&mut self, epoch: i64, seat: usize) -> Call {
        let Load { values, options, .. } = &self.loads[epoch as usize - 1];
        let values = values.clone();
        let options = options.clone();

        let may_use_writer = self.offer_of(epoch).messages.is_empty() && self.rng.bool();
        let Some(open) = self.writers[seat].as_ref().filter(|_| may_use_writer) else {
            let table = self.maintainer.clone();
            let commit = async move { table.commit_staged(&values, options).await };
            return Call::new(Purpose::Load { epoch, seat: None }, commit);
        };
        let writer = open.writer.clone();
        let commit = async move { writer.commit_staged(&values, options).await };
        Call::new(Purpose::Load { epoch, seat: Some(seat) }, commit)
    }

    fn has_waited_through_change(&self, epoch: i64) -> bool {
        let load = self.offer_of(epoch);
        load.committed_at.is_none() && self.history.is_redefined_since(load.made_at)
    }

    fn offer_of(&self, epoch: i64) -> &Offer {
        self.history.offers.iter().find(|offer| offer.mark == Mark::Epoch(epoch)).unwrap()
    }

    /// After its commit has succeeded, the table must have this load or a later one.
    pub fn check_load(&mut self, epoch: i64, seat: Option<usize>) {
        let last = self.loads.len() as i64;
        let is_passed = (epoch..=last).any(|epoch| self.offer_of(epoch).committed_at.is_some());
        assert!(is_passed, "{}: load {epoch} is lost", self.context());

        let load = self.offer_of(epoch);
        let is_dropped = |write: &Offer| {
            load.overwrites
                && write.committed_at.is_some()
                && write.committed_at == load.committed_at
        };
        let has_dropped_tail = seat.is_some_and(|seat| self.offers_of(seat).any(is_dropped));
        self.meet_if(has_dropped_tail, Case::OverwriteDroppedTail);
    }

    pub fn explains_refusal_of_load(&mut self, epoch: i64, error: &Error) -> bool {
        let load = self.offer_of(epoch);
        let is_redefined = self.history.is_redefined_since(load.made_at);
        match error {
            Error::PositionMoved { .. } => {
                !load.messages.is_empty() && self.history.latest().position != load.messages.start
            }
            Error::MissingFile { .. } => {
                self.vacuums > self.loads[epoch as usize - 1].vacuums_before
            }
            Error::Unsupported { .. } if is_redefined => {
                self.cases.insert(Case::LoadRefusedAfterChange);
                true
            }
            _ => false,
        }
    }
}

/// Stages the batches as one value, and passes it through bytes as another process would get it.
async fn stage(table: &Table, batches: &[Batch], budget_bytes: u64) -> Result<Staged> {
    let mut staging = table.stage(StageOptions::new().memory_budget_bytes(budget_bytes)).await?;
    for batch in batches {
        staging.write(batch.for_engine()).await?;
    }
    Staged::from_bytes(&staging.finish().await?.to_bytes())
}

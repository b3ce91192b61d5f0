//! Which values a commit takes, and the marks that it leaves. No I/O.
//!
//! This is what makes a commit exactly-once. The table keeps, as Delta `txn` actions, each writer's
//! last committed number, each shard's watermark and each source's position. Against those, a
//! writer's value is
//!
//! - *skipped* if its number is not above its writer's, since it is in the table already;
//! - *refused as missing one* if its number is more than one above;
//! - *fenced* if one of its ranges does not start at its shard's watermark, or a position that it
//!   moves is not where it expects;
//! - and otherwise *admitted*. The next value is then checked against the marks that it leaves.
//!
//! A writer's [`Role`] may waive the number or the watermarks. Staged values have neither, and come
//! after a writer's. They stand or fall together, by the epoch and positions of their commit.

use std::collections::BTreeMap;

use freshlake_core::internal::error::{
    corrupt, fenced, invalid_argument, missing_prepared, unsupported,
};
use freshlake_core::internal::log::action::Txn;
use freshlake_core::internal::state::{Mark, State};
use freshlake_core::internal::written::Written;
use freshlake_core::{Result, Routing, TableConfig};
use freshlake_store_api::{Offset, ShardId, TailId};

use crate::checkpoints::DeferredCheckpoint;
use crate::local_value::{Held, LocalValue};
use crate::positions::Positions;
use crate::prepared::Range;
use crate::staged::{ApplicationEpoch, CommitOptions, Staged};

/// What a writer's commits check and record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It moves watermarks, and the table records its number.
    #[default]
    Owner,
    /// It moves watermarks, and keeps track of its number itself.
    AnonymousOwner,
    /// It does neither.
    Shared,
}

impl Role {
    pub fn owns_shards(self) -> bool {
        matches!(self, Self::Owner | Self::AnonymousOwner)
    }

    pub fn is_anonymous(self) -> bool {
        matches!(self, Self::AnonymousOwner | Self::Shared)
    }
}

/// All that is asked of one commit.
#[derive(Default)]
pub struct Proposal<'a> {
    pub values: &'a [LocalValue],
    /// The role of the writers that made `values`.
    pub role: Role,
    pub staged: &'a [Staged],
    pub options: CommitOptions,
    pub replayable: Option<ReplayableMark>,
    /// The files of `values`, if they were started just now and may still be on their way to storage.
    pub on_their_way: Option<Written>,
    pub checkpoint: Option<&'a DeferredCheckpoint>,
}

#[derive(Clone, Copy)]
pub struct ReplayableMark {
    pub tail: TailId,
    pub is_replayable: bool,
}

/// What of a proposal is not yet in a table, in order.
pub struct Admitted<'a> {
    state: &'a State,
    pub ranges: Vec<AdmittedRange<'a>>,
    /// The marks that the commit sets, by their application ids.
    marks: BTreeMap<String, i64>,
    pub overwrites: bool,
}

pub struct AdmittedRange<'a> {
    pub shard: ShardId,
    pub range: &'a Range,
    pub held: &'a Held,
}

impl AdmittedRange<'_> {
    pub fn is_unfolded(&self) -> bool {
        matches!(self.held, Held::Writes(_)) || self.range.is_unfolded()
    }
}

impl<'a> Admitted<'a> {
    /// `config` is what the table will have after the commit. `own_number` is the number of an
    /// anonymous writer's last value that `state` has.
    pub fn check(
        state: &'a State,
        config: &TableConfig,
        proposal: &'a Proposal<'a>,
        own_number: u64,
    ) -> Result<Self> {
        let mut admitted =
            Self { state, ranges: Vec::new(), marks: BTreeMap::new(), overwrites: false };
        let options = &proposal.options;
        if let Some(ApplicationEpoch { application, epoch }) = &options.epoch {
            if admitted.get(Mark::Epoch(application)) >= Some(*epoch) {
                return Ok(admitted);
            }
            admitted.set(Mark::Epoch(application), *epoch);
        }
        admitted.overwrites = options.overwrites;

        for value in proposal.values {
            let is_new = if proposal.role.is_anonymous() {
                value.number() > own_number
            } else {
                admitted.take_number(value)?
            };
            if is_new {
                admitted.admit(value, proposal.role, config)?;
            }
        }
        admitted.move_positions(&Positions::fold(&options.positions)?)?;
        for value in proposal.staged {
            admitted.admit_staged(value, config)?;
        }

        if let Some(tail) = options.discarded_tail {
            admitted.set(Mark::Replayable(tail), 1);
        }
        if let Some(ReplayableMark { tail, is_replayable }) = proposal.replayable {
            admitted.set(Mark::Replayable(tail), is_replayable.into());
        }
        Ok(admitted)
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.marks.is_empty() && !self.overwrites
    }

    pub fn txns(&self) -> Vec<Txn> {
        self.marks.iter().map(|(app_id, &version)| lasting_txn(app_id.clone(), version)).collect()
    }

    /// Records a value's number. False if the table has it already.
    fn take_number(&mut self, value: &LocalValue) -> Result<bool> {
        let header = value.header();
        self.check_table(header.table)?;
        let committed = self.count(Mark::Writer(header.writer)) as u64;
        if value.number() <= committed {
            return Ok(false);
        }
        if value.number() > committed + 1 {
            return Err(missing_prepared(header.writer, committed + 1));
        }
        self.set(Mark::Writer(header.writer), value.number() as i64);
        Ok(true)
    }

    fn admit(&mut self, value: &'a LocalValue, role: Role, config: &TableConfig) -> Result<()> {
        let header = value.header();
        check_fit(header.layout.fits(config))?;
        for (range, held) in value.ranges() {
            let shard = shard_of(range)?;
            if role.owns_shards() {
                self.move_watermark(&shard, range, header.tail)?;
            } else {
                self.raise_next_offset(range);
            }
            self.ranges.push(AdmittedRange { shard, range, held });
        }

        self.move_positions(header.positions)
    }

    fn admit_staged(&mut self, value: &'a Staged, config: &TableConfig) -> Result<()> {
        self.check_table(&value.contents.table)?;
        let is_routed_alike =
            value.contents.caller_routing == (config.routing() == Routing::Caller);
        check_fit(is_routed_alike && value.contents.layout.fits(config))?;
        for range in &value.contents.ranges {
            self.raise_next_offset(range);
            self.ranges.push(AdmittedRange {
                shard: shard_of(range)?,
                range,
                held: &Held::Nothing,
            });
        }
        Ok(())
    }

    fn check_table(&self, table: &str) -> Result<()> {
        let ours = self.state.config().id();
        if table == ours.as_str() {
            return Ok(());
        }
        Err(invalid_argument(format!(
            "the value is of table {table}, not {ours}; commit it to the table that it was written for"
        )))
    }

    fn move_watermark(&mut self, shard: &ShardId, range: &Range, tail: i64) -> Result<()> {
        let watermark = self.count(Mark::Watermark(shard));
        if watermark != range.follows {
            let offset = |value| Offset::new(value).unwrap_or_default();
            return Err(fenced(shard.clone(), offset(range.follows), offset(watermark)));
        }
        self.set(Mark::Watermark(shard), range.end);
        // It seldom changes, so most commits can leave it out.
        if self.get(Mark::Tail(shard)) != Some(tail) {
            self.set(Mark::Tail(shard), tail);
        }
        Ok(())
    }

    fn raise_next_offset(&mut self, range: &Range) {
        if range.end > self.count(Mark::NextOffset) {
            self.set(Mark::NextOffset, range.end);
        }
    }

    fn move_positions(&mut self, positions: &Positions) -> Result<()> {
        positions.check(|source| self.get(Mark::Source(source)))?;
        for (source, &position) in &positions.values {
            self.set(Mark::Source(source), position);
        }
        Ok(())
    }

    /// A mark as the values admitted so far leave it.
    fn get(&self, mark: Mark<'_>) -> Option<i64> {
        self.marks.get(&mark.app_id()).copied().or_else(|| self.state.mark(mark))
    }

    /// The same, for a mark that counts up from zero.
    fn count(&self, mark: Mark<'_>) -> i64 {
        self.get(mark).unwrap_or(0).max(0)
    }

    fn set(&mut self, mark: Mark<'_>, value: i64) {
        self.marks.insert(mark.app_id(), value);
    }
}

/// It has no `lastUpdated`, so that no writer's retention expires it.
pub fn lasting_txn(app_id: String, version: i64) -> Txn {
    Txn { app_id, version, last_updated: None }
}

fn shard_of(range: &Range) -> Result<ShardId> {
    let rises = (0..range.end).contains(&range.follows);
    let shard = ShardId::parse(&range.shard).filter(|_| rises);
    shard.ok_or_else(|| corrupt("a prepared commit", "it has a range that no writer makes"))
}

fn check_fit(fits_table: bool) -> Result<()> {
    if fits_table {
        return Ok(());
    }
    let reason = "another writer changed its columns or settings after these rows were written; prepare or stage them again";
    Err(unsupported("commit to", "schema change", reason))
}

#[cfg(test)]
mod tests {
    use freshlake_core::Error;

    use super::*;
    use crate::create::empty_table;
    use crate::prepared::{Contents, LayoutMark};

    /// A value's writer and number, and the offsets that it covers in the only shard.
    type Value = (&'static str, u64, std::ops::Range<i64>);

    #[derive(Debug, PartialEq)]
    enum Outcome {
        Admitted { ranges: usize, watermark: i64 },
        Missing { number: u64 },
        Fenced,
        Corrupt,
    }

    fn local_value(state: &State, (writer, number, offsets): Value) -> LocalValue {
        let range = Range {
            shard: "bucket-0".into(),
            follows: offsets.start,
            end: offsets.end,
            files: Vec::new(),
            deleted_keys: None,
            writes: Vec::new(),
            candidates: Vec::new(),
        };
        let contents = Contents {
            table: state.config().id().as_str().into(),
            writer: writer.into(),
            number,
            tail: 1,
            layout: LayoutMark::of(state.config()),
            ranges: vec![range],
            positions: Positions::default(),
        };
        LocalValue::new(contents, vec![Held::Nothing])
    }

    fn outcome(state: &State, values: Vec<Value>) -> Outcome {
        let values: Vec<_> = values.into_iter().map(|value| local_value(state, value)).collect();
        let shard = ShardId::parse("bucket-0").unwrap();
        let proposal = Proposal { values: &values, ..Proposal::default() };
        match Admitted::check(state, state.config(), &proposal, 0) {
            Ok(admitted) => Outcome::Admitted {
                ranges: admitted.ranges.len(),
                watermark: admitted.count(Mark::Watermark(&shard)),
            },
            Err(Error::MissingPrepared { number, .. }) => Outcome::Missing { number },
            Err(Error::Fenced { .. }) => Outcome::Fenced,
            Err(Error::Corrupt { .. }) => Outcome::Corrupt,
            Err(error) => panic!("{error}"),
        }
    }

    #[tokio::test]
    async fn each_value_is_checked_against_the_marks_that_earlier_ones_leave() {
        let admitted = |ranges, watermark| Outcome::Admitted { ranges, watermark };
        let cases = [
            ("no values", vec![], admitted(0, 0)),
            ("in order", vec![("a", 1, 0..5), ("a", 2, 5..9)], admitted(2, 9)),
            ("repeated", vec![("a", 1, 0..5), ("a", 1, 0..5)], admitted(1, 5)),
            ("a later writer", vec![("a", 1, 0..5), ("b", 1, 5..9)], admitted(2, 9)),
            ("out of order", vec![("a", 2, 5..9), ("a", 1, 0..5)], Outcome::Missing { number: 1 }),
            ("one left out", vec![("a", 1, 0..5), ("a", 3, 7..9)], Outcome::Missing { number: 2 }),
            ("a rival writer", vec![("a", 1, 0..5), ("b", 1, 0..9)], Outcome::Fenced),
            ("above the watermark", vec![("a", 1, 3..5)], Outcome::Fenced),
            ("an empty range", vec![("a", 1, 0..0)], Outcome::Corrupt),
        ];

        let state = empty_table().await.current();
        for (name, values, expected) in cases {
            assert_eq!(outcome(&state, values), expected, "{name}");
        }
    }
}

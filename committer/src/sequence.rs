//! Which prepared values a commit takes, and the marks that it leaves. No I/O.
//!
//! This is what makes a commit exactly-once. The table keeps, as Delta `txn` actions, each writer's
//! last committed number and each shard's watermark. Against those, a value is
//!
//! - *skipped* if its number is not above its writer's, since it is in the table already;
//! - *refused as missing one* if its number is more than one above;
//! - *fenced* if one of its ranges does not start at its shard's watermark;
//! - and otherwise *admitted*. The next value is then checked against the marks that it leaves.

use std::collections::BTreeMap;

use freshlake_core::Result;
use freshlake_core::internal::error::{
    corrupt, fenced, invalid_argument, missing_prepared, unsupported,
};
use freshlake_core::internal::log::action::Txn;
use freshlake_core::internal::state::{Mark, State};
use freshlake_store_api::{Offset, ShardId};

use crate::local_value::{HeldKeys, LocalValue};
use crate::prepared::Range;

/// The values not yet in a table, in order.
pub struct Admitted<'a> {
    state: &'a State,
    pub ranges: Vec<AdmittedRange<'a>>,
    /// The marks that the commit sets, by their application ids.
    marks: BTreeMap<String, i64>,
}

pub struct AdmittedRange<'a> {
    pub shard: ShardId,
    pub range: &'a Range,
    pub keys: &'a HeldKeys,
}

impl<'a> Admitted<'a> {
    pub fn check(state: &'a State, values: &'a [LocalValue]) -> Result<Self> {
        let mut admitted = Self { state, ranges: Vec::new(), marks: BTreeMap::new() };
        for value in values {
            admitted.admit(value)?;
        }
        Ok(admitted)
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// They have no `lastUpdated`, so that no writer's retention expires them.
    pub fn txns(&self) -> Vec<Txn> {
        let txn = |(id, &version): (&String, &i64)| Txn {
            app_id: id.clone(),
            version,
            last_updated: None,
        };
        self.marks.iter().map(txn).collect()
    }

    fn admit(&mut self, value: &'a LocalValue) -> Result<()> {
        let header = value.header();
        let config = self.state.config();
        if header.table != config.id().as_str() {
            return Err(invalid_argument(format!(
                "the prepared value is of table {}, not {}; commit it to the table that it was written for",
                header.table,
                config.id()
            )));
        }

        let committed = self.count(Mark::Writer(header.writer)) as u64;
        if value.number() <= committed {
            return Ok(());
        }
        if value.number() > committed + 1 {
            return Err(missing_prepared(header.writer, committed + 1));
        }

        for (range, keys) in value.ranges() {
            let shard = self.move_watermark(range, header.tail)?;
            self.ranges.push(AdmittedRange { shard, range, keys });
        }
        if !header.layout.fits(config) {
            return Err(unsupported(
                "commit to",
                "schema change",
                "another writer changed its columns or settings after these rows were written",
            ));
        }
        for (source, &position) in header.positions {
            self.set(Mark::Source(source), position);
        }
        self.set(Mark::Writer(header.writer), value.number() as i64);
        Ok(())
    }

    fn move_watermark(&mut self, range: &Range, tail: i64) -> Result<ShardId> {
        let rises = (0..range.end).contains(&range.follows);
        let Some(shard) = ShardId::parse(&range.shard).filter(|_| rises) else {
            return Err(corrupt("a prepared commit", "it has a range that no writer makes"));
        };
        let watermark = self.count(Mark::Watermark(&shard));
        if watermark != range.follows {
            let offset = |value| Offset::new(value).unwrap_or_default();
            return Err(fenced(shard, offset(range.follows), offset(watermark)));
        }
        self.set(Mark::Watermark(&shard), range.end);
        // It seldom changes, so most commits can leave it out.
        if self.get(Mark::Tail(&shard)) != Some(tail) {
            self.set(Mark::Tail(&shard), tail);
        }
        Ok(shard)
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
        };
        let contents = Contents {
            table: state.config().id().as_str().into(),
            writer: writer.into(),
            number,
            tail: 1,
            layout: LayoutMark::of(state.config()),
            ranges: vec![range],
            positions: BTreeMap::new(),
        };
        LocalValue::new(contents, vec![HeldKeys::Nothing])
    }

    fn outcome(state: &State, values: Vec<Value>) -> Outcome {
        let values: Vec<_> = values.into_iter().map(|value| local_value(state, value)).collect();
        let shard = ShardId::parse("bucket-0").unwrap();
        match Admitted::check(state, &values) {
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

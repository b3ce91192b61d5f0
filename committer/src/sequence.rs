//! Which prepared values a commit takes, and the marks that it leaves. No I/O.

use std::collections::BTreeMap;

use freshlake_core::Result;
use freshlake_core::internal::error::{
    corrupt, fenced, invalid_argument, missing_prepared, unsupported,
};
use freshlake_core::internal::log::action::Txn;
use freshlake_core::internal::state::{Mark, State};
use freshlake_store_api::{Offset, ShardId};

use crate::prepared::{Contents, Prepared, Range};

/// The values not yet in a table, in order.
#[derive(Default)]
pub struct Admitted<'a> {
    pub ranges: Vec<(ShardId, &'a Range)>,
    marks: BTreeMap<String, i64>,
}

impl<'a> Admitted<'a> {
    pub fn check(state: &State, values: &'a [Prepared]) -> Result<Self> {
        let mut admitted = Self::default();
        values.iter().try_for_each(|value| admitted.admit(state, &value.0)).map(|()| admitted)
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// They have no `lastUpdated`, so that no writer's retention expires them.
    pub fn txns(&self) -> Vec<Txn> {
        self.marks
            .iter()
            .map(|(id, &version)| Txn { app_id: id.clone(), version, last_updated: None })
            .collect()
    }

    fn admit(&mut self, state: &State, value: &'a Contents) -> Result<()> {
        if value.table != state.config().id().as_str() {
            return Err(invalid_argument(format!(
                "the prepared value is of table {}, not {}; commit it to the table that it was written for",
                value.table,
                state.config().id()
            )));
        }
        let committed = self.get(state, Mark::Writer(&value.writer)) as u64;
        if value.number <= committed {
            return Ok(());
        }
        if value.number > committed + 1 {
            return Err(missing_prepared(value.writer.clone(), committed + 1));
        }
        for range in &value.ranges {
            let shard =
                ShardId::parse(&range.shard).filter(|_| (0..range.end).contains(&range.follows));
            let shard = shard.ok_or_else(|| {
                corrupt("a prepared commit", "it has a range that no writer makes")
            })?;
            let watermark = self.get(state, Mark::Watermark(&shard));
            if watermark != range.follows {
                let [expected, found] = [range.follows, watermark]
                    .map(|offset| Offset::new(offset).unwrap_or_default());
                return Err(fenced(shard, expected, found));
            }
            self.set(Mark::Watermark(&shard), range.end);
            if state.mark(Mark::Tail(&shard)) != Some(value.tail)
                || self.marks.contains_key(&Mark::Tail(&shard).app_id())
            {
                self.set(Mark::Tail(&shard), value.tail);
            }
            self.ranges.push((shard, range));
        }
        if !value.layout.fits(state.config()) {
            return Err(unsupported(
                "commit to",
                "schema change",
                "another writer changed its columns or settings after these rows were written",
            ));
        }
        value
            .positions
            .iter()
            .for_each(|(source, &position)| self.set(Mark::Source(source), position));
        self.set(Mark::Writer(&value.writer), value.number as i64);
        Ok(())
    }

    fn get(&self, state: &State, mark: Mark<'_>) -> i64 {
        self.marks.get(&mark.app_id()).copied().or_else(|| state.mark(mark)).unwrap_or(0).max(0)
    }

    fn set(&mut self, mark: Mark<'_>, value: i64) {
        self.marks.insert(mark.app_id(), value);
    }
}

//! A deduplicate table's index of its tail: each key's winning write, and the rows that lost.
//!
//! A row is *masked* once a later write has replaced or deleted it; a delete is masked from the
//! start. Readers drop the masked offsets from the stored batches, and so never have to merge.
//!
//! The index is a short list of immutable sorted runs, so a view pins it by cloning the list. Each
//! write adds a run, and merges the newest runs as a log-structured tree would. Runs never merge
//! across a seal, so a prepare sees the masks of its own segment and of no later write.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use freshlake_store_api::internal::{Key, Keys, offsets};
use roaring::RoaringTreemap;

use super::write::{Write, Writes};
use crate::base::Result;
use crate::base::kernels::keep;
use crate::files::index::HidingKeys;

/// The masks of some consecutive writes to one shard. Empty in the other modes.
#[derive(Clone, Default)]
pub struct Masks {
    /// Oldest first.
    runs: Vec<Arc<Run>>,
}

impl Masks {
    /// These masks once `batch`, which has these keys, is written to the building segment.
    ///
    /// `sealed` are the masks of the segments before it, whose rows the batch may replace too.
    pub fn after_write(mut self, sealed: &Self, keys: &Keys, batch: &RecordBatch) -> Result<Self> {
        let writes: Vec<Write> = Writes::of(batch)?.iter().collect();
        let deletes = writes.iter().filter(|write| !write.is_upsert());
        let mut run = Run::new(keys, &writes, deletes.map(|write| write.offset()).collect());

        // The runs that will be merged with this one are resolved by that merge.
        let merged_from = self.first_run_to_merge(run.len());
        let mut losers = Vec::new();
        for older in sealed.runs.iter().chain(&self.runs[..merged_from]) {
            let lose = |row| losers.push(older.winners[row]);
            older.keys().intersect(run.keys(), 0..run.len(), lose);
        }
        mask(&mut run.masked, losers);

        self.runs.push(Arc::new(run));
        if self.runs.len() > merged_from + 1 {
            let newest = Self { runs: self.runs.split_off(merged_from) };
            self.runs.push(Arc::new(newest.into_one_run()));
        }
        Ok(self)
    }

    /// How many keys a write of `added` rows will merge.
    pub fn merge_cost(&self, added: usize) -> usize {
        self.runs[self.first_run_to_merge(added)..].iter().map(|run| run.len()).sum()
    }

    /// Where the runs begin that a new run of `added` keys is merged with. Each run is then more
    /// than twice as long as all after it, so their number is logarithmic.
    fn first_run_to_merge(&self, added: usize) -> usize {
        let mut first = self.runs.len();
        let mut newer_keys = added;
        while first > 0 && self.runs[first - 1].len() <= 2 * newer_keys {
            first -= 1;
            newer_keys += self.runs[first].len();
        }
        first
    }

    fn into_one_run(self) -> Run {
        let mut keys = Keys::default();
        let mut writes = Vec::new();
        for run in &self.runs {
            keys.extend_from(run.keys(), 0..run.len());
            writes.extend_from_slice(&run.winners);
        }
        Run::new(&keys, &writes, self.masked().offsets)
    }

    /// Adds the masks of the writes that came next.
    pub fn extend(&mut self, later: &Self) {
        self.runs.extend(later.runs.iter().cloned());
    }

    /// Takes away the masks that these began with.
    pub fn remove_oldest(&mut self, oldest: &Self) {
        self.runs.drain(..oldest.runs.len());
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes() as u64).sum()
    }

    pub fn key_count(&self) -> usize {
        self.runs.iter().map(|run| run.len()).sum()
    }

    pub fn masked(&self) -> Masked {
        let mut offsets = RoaringTreemap::new();
        for run in &self.runs {
            offsets |= &run.masked;
        }
        Masked { offsets }
    }

    /// Every key that these writes upsert or delete, run by run.
    pub fn hiding_keys(&self) -> impl Iterator<Item = &Arc<HidingKeys>> {
        self.runs.iter().map(|run| &run.hiding)
    }

    /// `None` if the key is not written here.
    pub fn winner(&self, key: Key<'_>) -> Option<Write> {
        let in_run = |run: &Arc<Run>| Some(run.winners[run.keys().position(key)?]);
        self.runs.iter().rev().find_map(in_run)
    }

    /// The keys that any run ends by deleting, sorted. They apply only to earlier files, so it does
    /// no harm if a later run writes one again.
    pub fn deleted_keys(&self) -> Keys {
        let mut deleted = Keys::default();
        for run in &self.runs {
            for (row, winner) in run.winners.iter().enumerate() {
                if !winner.is_upsert() {
                    deleted.push(run.keys().get(row));
                }
            }
        }
        deleted.distinct()
    }
}

/// The offsets of the stored rows that do not stand.
pub struct Masked {
    offsets: RoaringTreemap,
}

impl Masked {
    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// The rows of a stored batch that stand.
    pub fn standing_rows(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if self.is_empty() {
            return Ok(batch.clone());
        }
        let offsets = offsets(batch)?;
        let stands = |row: usize| !self.offsets.contains(offsets[row] as u64);
        keep(batch, Some(BooleanBuffer::collect_bool(offsets.len(), stands)))
    }
}

/// The keys of some consecutive writes.
struct Run {
    /// Sorted and distinct.
    hiding: Arc<HidingKeys>,
    /// The winning write of each key.
    winners: Vec<Write>,
    /// The tail's rows that these writes replaced, and their own deletes.
    masked: RoaringTreemap,
}

impl Run {
    /// From writes and their keys. The writes that lose are added to `masked`.
    fn new(keys: &Keys, writes: &[Write], mut masked: RoaringTreemap) -> Self {
        let mut winning_rows = Vec::with_capacity(keys.len());
        let mut losers = Vec::new();
        let by_key = keys.sorted_rows();
        for rows in by_key.chunk_by(|&a, &b| keys.get(a as usize) == keys.get(b as usize)) {
            let mut winner = rows[0];
            for &row in &rows[1..] {
                if writes[row as usize].wins_over(writes[winner as usize]) {
                    losers.push(writes[winner as usize]);
                    winner = row;
                } else {
                    losers.push(writes[row as usize]);
                }
            }
            winning_rows.push(winner);
        }
        mask(&mut masked, losers);
        Self {
            hiding: Arc::new(HidingKeys::new(keys.take(&winning_rows))),
            winners: winning_rows.iter().map(|&row| writes[row as usize]).collect(),
            masked,
        }
    }

    fn keys(&self) -> &Keys {
        &self.hiding.keys
    }

    fn len(&self) -> usize {
        self.winners.len()
    }

    fn bytes(&self) -> usize {
        self.keys().bytes() + size_of_val(&self.winners[..]) + 2 * self.masked.len() as usize
    }
}

/// Adds the losers to `masked`, but for the deletes, which are there already.
fn mask(masked: &mut RoaringTreemap, mut losers: Vec<Write>) {
    // A bitmap takes rising values much faster.
    losers.sort_unstable_by_key(|write| write.offset());
    masked.extend(losers.into_iter().filter(|write| write.is_upsert()).map(Write::offset));
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int8Array, Int64Array};
    use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN, RowKind};

    use super::*;

    /// Writes batches of keys at offsets 0, 1, 2 and so on. A negative number deletes its key.
    fn masks_of(batches: &[&[i64]]) -> Masks {
        let mut masks = Masks::default();
        let mut next = 0;
        for batch in batches {
            let kind = |&key: &i64| if key < 0 { RowKind::Delete } else { RowKind::Insert } as i8;
            let kinds: ArrayRef = Arc::new(Int8Array::from_iter_values(batch.iter().map(kind)));
            let end = next + batch.len() as i64;
            let offsets: ArrayRef = Arc::new(Int64Array::from_iter_values(next..end));
            next = end;
            let ids: ArrayRef =
                Arc::new(Int64Array::from_iter_values(batch.iter().map(|key| key.abs())));
            let stored =
                RecordBatch::try_from_iter([(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets)]);
            let keys = Keys::encode([&ids]).unwrap();
            masks = masks.after_write(&Masks::default(), &keys, &stored.unwrap()).unwrap();
        }
        masks
    }

    #[test]
    fn all_but_the_last_upsert_of_each_key_are_masked() {
        let cases: [(&[&[i64]], &[u64]); 6] = [
            (&[&[1, 2, 3]], &[]),
            (&[&[1, 2, 1]], &[0]),
            (&[&[1, 2], &[2], &[2]], &[1, 2]),
            (&[&[1, 2], &[-1]], &[0, 2]),
            (&[&[-1], &[1]], &[0]),
            // The first run is too long to be merged with the second.
            (&[&[1, 2, 3, 4, 5], &[3]], &[2]),
        ];
        for (batches, expected) in cases {
            let masked: Vec<u64> = masks_of(batches).masked().offsets.iter().collect();
            assert_eq!(masked, expected, "{batches:?}");
        }
    }

    #[test]
    fn the_number_of_runs_is_logarithmic() {
        let keys: Vec<[i64; 1]> = (1..=1000).map(|key| [key]).collect();
        let batches: Vec<&[i64]> = keys.iter().map(|key| &key[..]).collect();
        let masks = masks_of(&batches);
        assert_eq!(masks.key_count(), 1000);
        assert!(masks.runs.len() <= 10);
    }
}

//! Folding one chunk, once its committed rows and tombstones have been read.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use freshlake_store_api::internal::Keys;

use super::base::Found;
use super::columns::{Entries, NewRows};
use super::decide::{Decider, Entry, RowParts, Sequence, Stored};
use super::writes::Piece;
use super::{Fold, Folded, Purpose};
use crate::base::Result;
use crate::base::kernels::batch_of;
use crate::files::tombstones::RunLayout;
use crate::merge::write::{Write, Writes};

pub struct Chunk<'a> {
    fold: &'a Fold,
    piece: &'a Piece,
    /// Indexes of the piece's keys.
    keys: Range<usize>,
    rows: Found,
    tombstones: Found,
}

/// A new entry for the shard's tombstones.
struct NewTombstone {
    /// Any write of its key.
    key_from: Entry,
    value_from: Option<Entry>,
}

impl<'a> Chunk<'a> {
    pub fn new(
        fold: &'a Fold,
        piece: &'a Piece,
        keys: Range<usize>,
        rows: Found,
        tombstones: Found,
    ) -> Self {
        Self { fold, piece, keys, rows, tombstones }
    }

    pub fn fold(self) -> Result<Folded> {
        let Fold { config, columns, purpose, .. } = self.fold;
        let writes = self.piece.writes_of(self.keys.clone());
        let entries = Entries::new(self.piece, writes.clone(), &self.rows, &self.tombstones);
        let sequence = match config.sequence_column() {
            Some(name) => Some(Sequence::new(
                entries.sequence_values(config.schema().field_with_name(name)?)?,
            )?),
            None => None,
        };
        let stored_by_key = self.stored_by_key(writes.len() as Entry, sequence.as_ref());
        let stored_writes = self.stored_writes(writes.clone())?;
        let is_upsert: Vec<bool> = stored_writes.iter().map(|write| write.is_upsert()).collect();

        let mut decider = Decider::new(&is_upsert, sequence.as_ref());
        let yields_every_key = *purpose == Purpose::Recommit;
        let mut changed = Keys::with_capacity(self.keys.len());
        let mut deleted = Keys::default();

        let mut rows: Vec<RowParts> = Vec::with_capacity(self.keys.len());
        let mut tombstones = Vec::new();
        for (key, stored) in self.keys.clone().zip(stored_by_key) {
            let own = self.piece.writes_of(key..key + 1);
            let own = (own.start - writes.start) as Entry..(own.end - writes.start) as Entry;
            let outcome = decider.decide(stored, own.clone());

            if yields_every_key || outcome.tombstone != stored.tombstone {
                tombstones
                    .push(NewTombstone { key_from: own.start, value_from: outcome.tombstone });
            }
            if !yields_every_key && !outcome.is_changed {
                continue;
            }
            changed.push(self.piece.keys.get(key));
            if outcome.row.is_empty() {
                deleted.push(self.piece.keys.get(key));
            } else {
                rows.push(outcome.row);
            }
        }

        let mut chosen = Vec::new();
        if *purpose == Purpose::Choose {
            let last_upserts =
                rows.iter().filter_map(|row| decider.upserts[row.upserts.clone()].last());
            chosen.extend(last_upserts.map(|&write| stored_writes[write as usize].offset()));
        }

        let new_rows = NewRows { entries: &entries, rows: &rows, decider: &decider };
        let (rows, overflowing_writes) = new_rows.build(columns, config)?;
        let key_of = |write: Entry| self.piece.key_of_write(writes.start + write as usize);
        let overflowing_keys: Vec<u32> = overflowing_writes.into_iter().map(key_of).collect();
        let tombstones = match &sequence {
            Some(sequence) if *purpose != Purpose::Read && !tombstones.is_empty() => {
                self.tombstone_batch(&tombstones, &entries, sequence)?
            }
            _ => None,
        };
        Ok(Folded {
            changed,
            rows,
            deleted,
            chosen,
            tombstones,
            overflows: self.piece.keys.take(&overflowing_keys),
        })
    }

    fn stored_writes(&self, writes: Range<usize>) -> Result<Vec<Write>> {
        let batches = self.piece.batches.iter().map(Writes::of).collect::<Result<Vec<_>>>()?;
        let picks = self.piece.picks[writes].iter();
        Ok(picks.map(|&(batch, row)| batches[batch as usize].get(row as usize)).collect())
    }

    fn stored_by_key(&self, first_entry: Entry, sequence: Option<&Sequence>) -> Vec<Stored> {
        let mut stored = vec![Stored::default(); self.keys.len()];
        let mut entries = first_entry..;

        // Another engine may have left a key twice. The newest row then stands for both.
        for (found, entry) in self.rows.rows.iter().zip(&mut entries) {
            let row = &mut stored[found.key as usize - self.keys.start].row;
            if sequence.is_none_or(|sequence| sequence.reaches(entry, *row)) {
                *row = Some(entry);
            }
        }
        // Runs come oldest first, and an entry with no value takes the tombstone away.
        for (found, entry) in self.tombstones.rows.iter().zip(entries) {
            let has_value = sequence.is_some_and(|sequence| sequence.has_value(entry));
            stored[found.key as usize - self.keys.start].tombstone = has_value.then_some(entry);
        }
        stored
    }

    fn tombstone_batch(
        &self,
        tombstones: &[NewTombstone],
        entries: &Entries<'_>,
        sequence: &Sequence,
    ) -> Result<Option<RecordBatch>> {
        let Some(layout) = RunLayout::of(&self.fold.config)? else { return Ok(None) };
        let mut columns: Vec<ArrayRef> = Vec::new();
        for field in self.fold.config.key_schema().fields() {
            columns.push(entries.cells(field, tombstones.iter().map(|new| Some(new.key_from)))?);
        }
        let values: UInt32Array = tombstones.iter().map(|new| new.value_from).collect();
        columns.push(take(&sequence.values, &values, None)?);
        columns.push(Arc::new(Int64Array::from_value(
            self.fold.lake.env().now_ms(),
            tombstones.len(),
        )));
        Ok(Some(batch_of(layout.config.schema().clone(), columns, tombstones.len())?))
    }
}

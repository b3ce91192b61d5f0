//! Merge on read: finding the winning writes in stored batches that are each sorted by key.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use freshlake_store_api::internal::{Gather, Keys};
use futures::{StreamExt, TryStreamExt};

use super::window::{Pick, Sorted, gather, gathered, leading_rows, merge};
use super::write::{Write, Writes};
use crate::base::Result;
use crate::base::tasks::{self, Stream};
use crate::table::TableConfig;

/// Encoding this many keys at once costs less than a search that encodes them one by one.
const MAX_UNSEARCHED_ROWS: usize = 2048;

/// The winning write of each key in a window.
pub struct Winners {
    /// The rows that stand, in key order.
    pub upserts: Gather,
    /// The keys that end up deleted.
    pub deleted: Keys,
}

/// A write, and where its row is.
#[derive(Clone, Copy)]
struct Candidate {
    write: Write,
    pick: Pick,
}

impl Candidate {
    #[inline]
    fn or_winning(self, other: Self) -> Self {
        if other.write.wins_over(self.write) { other } else { self }
    }
}

impl Winners {
    pub fn of(window: Sorted) -> Result<Self> {
        let writes = window.batches.iter().map(Writes::of).collect::<Result<Vec<_>>>()?;
        let candidate = |index: usize| {
            let pick @ (batch, row) = window.picks[index];
            Candidate { write: writes[batch as usize].get(row as usize), pick }
        };

        let mut upserts = Vec::with_capacity(window.picks.len());
        let mut deleted = Keys::default();
        let mut next = 0;
        while next < window.picks.len() {
            let key = window.keys.get(next);
            let mut winner = candidate(next);
            next += 1;
            while next < window.picks.len() && window.keys.get(next) == key {
                winner = winner.or_winning(candidate(next));
                next += 1;
            }
            if winner.write.is_upsert() {
                upserts.push(winner.pick);
            } else {
                deleted.push(key);
            }
        }
        Ok(Self { upserts: gather(window.batches, upserts), deleted })
    }
}

/// The rows that stand, in key order.
pub fn standing_rows(
    readers: Vec<Stream<RecordBatch>>,
    config: &Arc<TableConfig>,
) -> Stream<RecordBatch> {
    merge(readers, config, Winners::of)
        .map_ok(|winners| gathered(winners.upserts))
        .try_flatten()
        .boxed()
}

/// Every key that the readers write or delete: sorted, and each once.
pub async fn written_keys(
    readers: Vec<Stream<RecordBatch>>,
    config: &Arc<TableConfig>,
) -> Result<Keys> {
    let mut windows = merge(readers, config, |window| Ok(window.keys.distinct()));
    let mut keys = Keys::default();
    while let Some(more) = windows.try_next().await? {
        keys.extend_from(&more, 0..more.len());
    }
    Ok(keys)
}

/// What a tail says of some keys.
pub struct InTail {
    /// For each key, whether the tail writes it at all, and so hides its committed row.
    pub is_written: Vec<bool>,
    /// The stored rows of the keys whose winning write is an upsert.
    pub rows: Vec<RecordBatch>,
}

/// Searches the batches for some sorted, distinct keys.
pub async fn search(
    mut batches: Stream<RecordBatch>,
    keys: &Keys,
    config: &Arc<TableConfig>,
) -> Result<InTail> {
    let mut winners: Vec<Option<Candidate>> = vec![None; keys.len()];
    // Only the rows with a wanted key are kept, so that memory does not grow with the tail.
    let mut matches = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let batch = narrow_to_single_key(batch, keys, config)?;
        let stored_keys = encode_keys(&batch, config).await?;
        let writes = Writes::of(&batch)?;

        let mut matching_rows = Vec::new();
        stored_keys.intersect(keys, 0..keys.len(), |row| {
            let pick = (matches.len() as u32, matching_rows.len() as u32);
            let found = Candidate { write: writes.get(row), pick };
            let winner = &mut winners[keys.seek(0, stored_keys.get(row))];
            *winner = Some(winner.map_or(found, |winner| winner.or_winning(found)));
            matching_rows.push(row as u32);
        });
        if !matching_rows.is_empty() {
            matches.push(take_record_batch(&batch, &UInt32Array::from(matching_rows))?);
        }
    }

    let upserts = winners.iter().flatten().filter(|winner| winner.write.is_upsert());
    let picks = upserts.map(|winner| winner.pick).collect();
    Ok(InTail {
        is_written: winners.iter().map(Option::is_some).collect(),
        rows: gather(matches, picks).collect::<Result<_, _>>()?,
    })
}

/// The rows of a stream that have any of some sorted, distinct keys.
pub fn only_keys(
    batches: Stream<RecordBatch>,
    keys: &Arc<Keys>,
    config: &Arc<TableConfig>,
) -> Stream<RecordBatch> {
    let keys = keys.clone();
    let config = config.clone();
    let select = move |batch: RecordBatch| {
        let keys = keys.clone();
        let config = config.clone();
        async move {
            let batch = narrow_to_single_key(batch, &keys, &config)?;
            let mut rows = Vec::new();
            let stored_keys = encode_keys(&batch, &config).await?;
            stored_keys.intersect(&keys, 0..keys.len(), |row| rows.push(row as u32));
            Ok(take_record_batch(&batch, &UInt32Array::from(rows))?)
        }
    };
    batches.and_then(select).boxed()
}

async fn encode_keys(batch: &RecordBatch, config: &Arc<TableConfig>) -> Result<Keys> {
    let batch = batch.clone();
    let config = config.clone();
    tasks::cpu(8 * batch.num_rows(), move || config.internal.keys_of(&batch)).await
}

/// If one key is wanted from a large batch, just the rows that have it.
fn narrow_to_single_key(
    batch: RecordBatch,
    keys: &Keys,
    config: &TableConfig,
) -> Result<RecordBatch> {
    if keys.len() != 1 || batch.num_rows() <= MAX_UNSEARCHED_ROWS {
        return Ok(batch);
    }
    let wanted = keys.get(0);
    let begin = leading_rows(&batch, config, |key| key < wanted)?;
    let end = leading_rows(&batch, config, |key| key <= wanted)?;
    Ok(batch.slice(begin, end.saturating_sub(begin)))
}

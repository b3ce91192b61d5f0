//! Merging streams that are each sorted by key, a window at a time.
//!
//! A window holds every row below the least key that some stream has yet to pass. It is ordered by
//! one sort over its runs and copied by Arrow kernels, so no row goes through a heap.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_store_api::RowKind;
use freshlake_store_api::internal::{Gather, Key, Keys, kinds, offsets};
use futures::{StreamExt, TryStreamExt, stream};

use crate::limits::{BATCH_BYTES, BATCH_ROWS};
use crate::tasks::{self, Stream};
use crate::{Result, TableConfig};

/// Rows of several streams. All rows of a key are in one window.
#[derive(Default)]
pub struct Window {
    batches: Vec<RecordBatch>,
    streams: Vec<usize>,
    rows: usize,
}

/// A window's rows in key order. Rows with one key keep the order of their streams.
pub struct Sorted {
    pub batches: Vec<RecordBatch>,
    /// Which stream each batch is from.
    pub streams: Vec<usize>,
    /// A batch's index and a row of it.
    pub picks: Vec<(u32, u32)>,
    pub keys: Keys,
}

struct Cursor {
    stream: Option<Stream<RecordBatch>>,
    held: VecDeque<RecordBatch>,
}

struct Merge {
    cursors: Vec<Cursor>,
    config: Arc<TableConfig>,
}

/// Merges `streams`, whose batches have one schema, and runs `step` on each sorted window.
pub fn merge<T: Send + 'static>(
    streams: Vec<Stream<RecordBatch>>,
    config: &Arc<TableConfig>,
    step: impl Fn(Sorted) -> Result<T> + Send + Sync + 'static,
) -> Stream<T> {
    let cursors = streams
        .into_iter()
        .map(|stream| Cursor { stream: Some(stream), held: VecDeque::new() })
        .collect();
    let step = Arc::new(step);
    let next = move |mut merge: Merge| {
        let step = step.clone();
        async move {
            let Some(window) = merge.next_window().await? else { return Ok(None) };
            let config = merge.config.clone();
            Ok(Some((
                tasks::cpu(16 * window.rows, move || step(window.sort(&config)?)).await?,
                merge,
            )))
        }
    };
    stream::try_unfold(Merge { cursors, config: config.clone() }, next).boxed()
}

impl Merge {
    async fn next_window(&mut self) -> Result<Option<Window>> {
        loop {
            // Holding two batches shows which streams end with their first, as most of a tail's do.
            for cursor in &mut self.cursors {
                while cursor.held.len() < 2 && cursor.pull().await? {}
            }
            let mut least: Option<(Keys, usize)> = None;
            for (index, cursor) in
                self.cursors.iter().enumerate().filter(|(_, cursor)| cursor.stream.is_some())
            {
                let Some(batch) = cursor.held.back() else { continue };
                let last = key_at(batch, batch.num_rows() - 1, &self.config)?;
                if least.as_ref().is_none_or(|(least, _)| last.get(0) < least.get(0)) {
                    least = Some((last, index));
                }
            }
            let window = self.take_below(least.as_ref().map(|(key, _)| key))?;
            match least {
                _ if window.rows > 0 => return Ok(Some(window)),
                None => return Ok(None),
                // Its held rows all have one key, which may go on.
                Some((_, index)) => drop(self.cursors[index].pull().await?),
            }
        }
    }

    fn take_below(&mut self, bound: Option<&Keys>) -> Result<Window> {
        let mut window = Window::default();
        for index in 0..self.cursors.len() {
            while let Some(batch) = self.cursors[index].held.pop_front() {
                let rows = bound.map_or(Ok(batch.num_rows()), |bound| {
                    leading_rows(&batch, &self.config, |key| key < bound.get(0))
                })?;
                let rest =
                    (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
                if rows > 0 {
                    window.batches.push(if rest.is_some() { batch.slice(0, rows) } else { batch });
                    window.streams.push(index);
                    window.rows += rows;
                }
                if let Some(rest) = rest {
                    self.cursors[index].held.push_front(rest);
                    break;
                }
            }
        }
        Ok(window)
    }
}

fn key_at(batch: &RecordBatch, row: usize, config: &TableConfig) -> Result<Keys> {
    let column = |name: &String| Ok(batch.column(batch.schema_ref().index_of(name)?).slice(row, 1));
    Ok(Keys::encode(&config.key().iter().map(column).collect::<Result<Vec<_>>>()?)?)
}

/// How many rows at the start of a sorted batch pass the test. Only the keys looked at are encoded.
fn leading_rows(
    batch: &RecordBatch,
    config: &TableConfig,
    test: impl Fn(Key<'_>) -> bool,
) -> Result<usize> {
    let (mut low, mut high) = (0, batch.num_rows());
    while low < high {
        let middle = low + (high - low) / 2;
        if test(key_at(batch, middle, config)?.get(0)) { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}

/// The rows of a sorted batch that have the first of `keys`, and perhaps a few more.
pub fn rows_with_key(
    batch: &RecordBatch,
    keys: &Keys,
    config: &TableConfig,
) -> Result<RecordBatch> {
    /// Encoding this many keys at once costs less than a search that encodes them one by one.
    const MAX_UNSEARCHED_ROWS: usize = 2048;
    if batch.num_rows() <= MAX_UNSEARCHED_ROWS {
        return Ok(batch.clone());
    }
    let (begin, end) = (
        leading_rows(batch, config, |key| key < keys.get(0))?,
        leading_rows(batch, config, |key| key <= keys.get(0))?,
    );
    Ok(batch.slice(begin, end.saturating_sub(begin)))
}

impl Cursor {
    /// Reads on to the next batch that has rows. False at the end.
    async fn pull(&mut self) -> Result<bool> {
        while let Some(stream) = &mut self.stream {
            match stream.try_next().await? {
                None => self.stream = None,
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => {
                    self.held.push_back(batch);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

impl Window {
    fn sort(self, config: &TableConfig) -> Result<Sorted> {
        let (mut keys, mut picks) = (Keys::with_capacity(self.rows), Vec::with_capacity(self.rows));
        for (batch, index) in self.batches.iter().zip(0..) {
            keys.extend_from(&config.internal.keys_of(batch)?, 0..batch.num_rows());
            picks.extend((0..batch.num_rows() as u32).map(|row| (index, row)));
        }
        if !keys.is_sorted() {
            let order = keys.sorted_rows();
            (keys, picks) =
                (keys.take(&order), order.iter().map(|&row| picks[row as usize]).collect());
        }
        Ok(Sorted { batches: self.batches, streams: self.streams, picks, keys })
    }
}

/// The last write of each key in a window of stored batches.
pub struct Latest {
    /// The rows that stand, in key order.
    pub upserts: Gather,
    /// The keys whose last write deletes them.
    pub deleted: Keys,
}

impl Sorted {
    /// Merge on read: keeps the row with the greatest offset of each key.
    pub fn latest(self) -> Result<Latest> {
        let columns = self
            .batches
            .iter()
            .map(|batch| Ok((kinds(batch)?, offsets(batch)?)))
            .collect::<Result<Vec<_>>>()?;
        let offset = |&(batch, row): &(u32, u32)| columns[batch as usize].1[row as usize];
        let (mut upserts, mut deleted) = (Vec::with_capacity(self.picks.len()), Keys::default());
        let mut start = 0;
        while start < self.picks.len() {
            let (key, mut last) = (self.keys.get(start), self.picks[start]);
            start += 1;
            while start < self.picks.len() && self.keys.get(start) == key {
                last = std::cmp::max_by_key(last, self.picks[start], offset);
                start += 1;
            }
            if is_upsert(columns[last.0 as usize].0[last.1 as usize]) {
                upserts.push(last)
            } else {
                deleted.push(key)
            }
        }
        Ok(Latest { upserts: gather(self.batches, upserts), deleted })
    }
}

#[inline]
pub fn is_upsert(kind: i8) -> bool {
    kind == RowKind::Insert as i8 || kind == RowKind::UpdateAfter as i8
}

pub fn gather(batches: Vec<RecordBatch>, picks: Vec<(u32, u32)>) -> Gather {
    Gather::new(batches, picks, BATCH_ROWS, BATCH_BYTES)
}

/// The batches of a gather, each copied off the runtime.
pub fn gathered(rows: Gather) -> Stream<RecordBatch> {
    let next = |mut rows: Gather| {
        tasks::cpu(64 * rows.remaining(), move || {
            Ok(rows.next().transpose()?.map(|batch| (batch, rows)))
        })
    };
    stream::try_unfold(rows, next).boxed()
}

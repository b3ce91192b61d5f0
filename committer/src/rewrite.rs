//! Writing the rows of several files of one shard to new files, for a compaction or an update.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arrow::array::RecordBatch;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::merge::{Sorted, Strategy, gather, gathered, merge};
use freshlake_core::internal::parquet::shard_writer::ShardWriter;
use freshlake_core::internal::tasks::Stream;
use freshlake_core::{Result, TableConfig};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

/// The most files that are combined at once. A merge by key holds a row group of each in memory.
pub const MAX_SOURCES: usize = 64;

/// Whether a file is in key order, in a table that keeps its files so.
pub fn is_mergeable(config: &TableConfig, file: &DataFile) -> bool {
    Strategy::of(config).sorts_by_key() && file.is_sorted()
}

/// Writes the rows of all streams, merged by key or else one stream after another. Either way the
/// rows of one stream keep their order.
///
/// Returns, for each stream, the positions that its rows took in the output.
pub async fn combine(
    streams: Vec<Stream<RecordBatch>>,
    merges_by_key: bool,
    config: &Arc<TableConfig>,
    output: &mut ShardWriter,
) -> Result<Vec<RoaringBitmap>> {
    if merges_by_key && streams.len() != 1 {
        merge_by_key(streams, config, output).await
    } else {
        concatenate(streams, output).await
    }
}

async fn concatenate(
    streams: Vec<Stream<RecordBatch>>,
    output: &mut ShardWriter,
) -> Result<Vec<RoaringBitmap>> {
    let mut taken_by_stream = Vec::with_capacity(streams.len());
    let mut next_position = 0;
    for mut stream in streams {
        let mut taken = RoaringBitmap::new();
        while let Some(batch) = stream.try_next().await? {
            let end = next_position + batch.num_rows() as u32;
            taken.insert_range(next_position..end);
            next_position = end;
            output.write(batch).await?;
        }
        taken_by_stream.push(taken);
    }
    Ok(taken_by_stream)
}

async fn merge_by_key(
    streams: Vec<Stream<RecordBatch>>,
    config: &Arc<TableConfig>,
    output: &mut ShardWriter,
) -> Result<Vec<RoaringBitmap>> {
    let stream_count = streams.len();
    // Windows come one at a time and in order. This is atomic only because the step must be `Fn`.
    let next_position = AtomicU32::new(0);
    let mut windows = merge(streams, config, move |window: Sorted| {
        let first_position = next_position.fetch_add(window.picks.len() as u32, Ordering::Relaxed);
        let taken_in_window = positions_by_stream(&window, first_position, stream_count);
        let rows = gather(window.batches, window.picks);
        Ok((taken_in_window, rows))
    });

    let mut taken_by_stream = vec![RoaringBitmap::new(); stream_count];
    while let Some((taken_in_window, rows)) = windows.try_next().await? {
        for (taken, more) in taken_by_stream.iter_mut().zip(taken_in_window) {
            *taken |= more;
        }

        let mut batches = gathered(rows);
        while let Some(batch) = batches.try_next().await? {
            output.write(batch).await?;
        }
    }
    Ok(taken_by_stream)
}

/// The output positions of each stream's rows, in a window that starts at `first_position`.
fn positions_by_stream(
    window: &Sorted,
    first_position: u32,
    stream_count: usize,
) -> Vec<RoaringBitmap> {
    let mut positions: Vec<Vec<u32>> = vec![Vec::new(); stream_count];
    for (&(batch, _row), position) in window.picks.iter().zip(first_position..) {
        let stream = window.streams[batch as usize];
        positions[stream].push(position);
    }
    positions.into_iter().map(RoaringBitmap::from_iter).collect()
}

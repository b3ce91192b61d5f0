//! Writing the rows of several files of one shard anew.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::merge::{Sorted, Strategy, gather, gathered, merge};
use freshlake_core::internal::parquet::rolling::RollingWriter;
use freshlake_core::internal::tasks::Stream;
use freshlake_core::{Result, TableConfig};
use futures::TryStreamExt;
use roaring::RoaringBitmap;

/// A key merge holds a row group of each source at once.
pub const MAX_SOURCES: usize = 64;

/// Whether a file takes part in key merges.
pub fn is_mergeable(config: &TableConfig, file: &DataFile) -> bool {
    Strategy::of(config).sorts_by_key() && file.is_sorted()
}

/// Writes the streams merged by key, or else one after another. Either way each keeps its order,
/// and the output positions that each took are returned.
pub async fn combine(
    streams: Vec<Stream<RecordBatch>>,
    is_merged: bool,
    config: &Arc<TableConfig>,
    files: &mut RollingWriter,
) -> Result<Vec<RoaringBitmap>> {
    let (mut taken, mut next) = (vec![RoaringBitmap::new(); streams.len()], 0);
    if !is_merged || streams.len() == 1 {
        for (mut stream, taken) in streams.into_iter().zip(&mut taken) {
            while let Some(batch) = stream.try_next().await? {
                next += taken.insert_range(next..next + batch.num_rows() as u32) as u32;
                files.write(batch).await?;
            }
        }
        return Ok(taken);
    }
    let (count, first) = (streams.len(), std::sync::atomic::AtomicU32::new(0));
    let mut windows = merge(streams, config, move |window: Sorted| {
        let (mut taken, first) = (
            vec![Vec::new(); count],
            first.fetch_add(window.picks.len() as u32, std::sync::atomic::Ordering::Relaxed),
        );
        window.picks.iter().zip(first..).for_each(|(&(batch, _), position)| {
            taken[window.streams[batch as usize]].push(position)
        });
        Ok((
            taken.into_iter().map(RoaringBitmap::from_iter).collect::<Vec<_>>(),
            gather(window.batches, window.picks),
        ))
    });
    while let Some((more, rows)) = windows.try_next().await? {
        taken.iter_mut().zip(more).for_each(|(taken, more)| *taken |= more);
        let mut batches = gathered(rows);
        while let Some(batch) = batches.try_next().await? {
            files.write(batch).await?;
        }
    }
    Ok(taken)
}

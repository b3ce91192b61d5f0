//! Keeping a table's tombstones few, and in few runs. A commit of rows does both as it goes.
//!
//! An entry hides the older entries of its key, so it may go only together with them. Entries
//! therefore leave from the old end alone: a shard's oldest run is dropped once all of it has expired,
//! and a merge that takes in the oldest run leaves out what has. No entry outlasts twice the retention.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use freshlake_core::Result;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Sorted, gather, gathered, merge};
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::tombstones::{
    Manifest, Run, RunLayout, SEQUENCE_COLUMN, WRITTEN_AT_COLUMN, manifest_path,
};
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{checksum, stored};
use futures::TryStreamExt;

use crate::folds::Attempt;
use crate::rewrite::MAX_SOURCES;

/// Runs are merged once this many are of about one size.
const MIN_MERGED_RUNS: usize = 4;

/// A merge of consecutive runs, which later attempts of the same commit can use again.
pub struct RunMerge {
    inputs: Vec<Run>,
    /// `None` if no entry was left.
    output: Option<Run>,
}

pub fn has_any(state: &State) -> bool {
    manifest_path(state).is_some()
}

/// Entries that were written before this time have expired.
fn cutoff_ms(attempt: &Attempt<'_>) -> i64 {
    let retention_ms = attempt.config.internal.tombstone_retention.as_millis();
    attempt.lake.env().now_ms().saturating_sub(i64::try_from(retention_ms).unwrap_or(i64::MAX))
}

pub fn without_expired(manifest: &Manifest, attempt: &Attempt<'_>) -> Manifest {
    let mut kept = Manifest::default();
    for (shard, runs) in &manifest.shards {
        let cutoff_ms = cutoff_ms(attempt);
        if let Some(first) = runs.iter().position(|run| run.newest_ms >= cutoff_ms) {
            kept.shards.insert(shard.clone(), runs[first..].to_vec());
        }
    }
    kept
}

/// Merges the newest of a shard's runs if that is due, unless `done` has already merged some.
pub async fn merge_if_due(
    runs: &mut Vec<Run>,
    done: &mut Option<RunMerge>,
    attempt: &Attempt<'_>,
    written: &Written,
) -> Result<()> {
    if done.as_ref().is_some_and(|run_merge| run_merge.apply(runs)) {
        return Ok(());
    }
    let sizes: Vec<u64> = runs.iter().map(Run::entries).collect();
    let Some(first) = first_run_to_merge(&sizes) else { return Ok(()) };
    let Some(layout) = RunLayout::of(attempt.config)? else { return Ok(()) };

    let inputs: Vec<Run> = runs[first..].iter().take(MAX_SOURCES).cloned().collect();
    let cutoff_ms = (first == 0).then(|| cutoff_ms(attempt));
    let output = merge_runs(attempt.lake, &layout, &inputs, cutoff_ms, written).await?;
    done.insert(RunMerge { inputs, output }).apply(runs);
    Ok(())
}

impl RunMerge {
    /// False if the list no longer has the inputs.
    fn apply(&self, runs: &mut Vec<Run>) -> bool {
        let found = runs.windows(self.inputs.len()).position(|window| window == self.inputs);
        if let Some(first) = found {
            runs.splice(first..first + self.inputs.len(), self.output.clone());
        }
        found.is_some()
    }
}

/// The oldest run that is no larger than all those after it together, if there are enough of them.
/// Each merge then at least doubles the run that an entry is in, so runs and rewrites stay logarithmic.
fn first_run_to_merge(sizes: &[u64]) -> Option<usize> {
    let mut newer: u64 = sizes.iter().sum();
    let first = sizes.iter().position(|&size| {
        newer -= size;
        size <= newer
    })?;
    (sizes.len() - first >= MIN_MERGED_RUNS).then_some(first)
}

/// Keeps each key's newest entry. With a cutoff there is no older run, so only tombstones stay, and
/// only those that have not expired.
async fn merge_runs(
    lake: &Lake,
    layout: &RunLayout,
    runs: &[Run],
    cutoff_ms: Option<i64>,
    written: &Written,
) -> Result<Option<Run>> {
    let mut streams = Vec::with_capacity(runs.len());
    for run in runs {
        let open = |file| tasks::lazy(read_entries(lake.clone(), layout.clone(), file));
        streams.push(stored::concat(layout.files([run])?.into_iter().map(open).collect()));
    }
    let choose = move |window: Sorted| {
        let picks = surviving_entries(&window, cutoff_ms);
        Ok(gather(window.batches, picks))
    };

    let mut output = layout.writer(lake, written);
    let mut batches = merge(streams, &layout.config, choose).map_ok(gathered).try_flatten();
    while let Some(batch) = batches.try_next().await? {
        output.write(batch).await?;
    }
    let files = output.finish().await?;
    let newest_ms = runs.iter().map(|run| run.newest_ms).max().unwrap_or_default();
    Ok((!files.is_empty()).then_some(Run { files, newest_ms }))
}

async fn read_entries(
    lake: Lake,
    layout: RunLayout,
    file: Arc<DataFile>,
) -> Result<Stream<RecordBatch>> {
    checksum::check(&lake, &file).await?;
    let config = &layout.config;
    let reader =
        FileReader::open(&lake, config, &file, config.schema(), &Counters::default()).await?;
    Ok(reader.read_live(Arc::default()))
}

/// A window has the entries of one key in the order of their runs, so the last is the newest.
fn surviving_entries(window: &Sorted, cutoff_ms: Option<i64>) -> Vec<(u32, u32)> {
    let column =
        |name: &str| -> Vec<_> { window.batches.iter().map(|batch| batch[name].clone()).collect() };
    let values = column(SEQUENCE_COLUMN);
    let times = column(WRITTEN_AT_COLUMN);

    let mut picks = Vec::new();
    for (index, &(batch, row)) in window.picks.iter().enumerate() {
        let next = index + 1;
        let is_newest =
            next == window.picks.len() || window.keys.get(next) != window.keys.get(index);
        let values = &values[batch as usize];
        let times = times[batch as usize].as_primitive::<Int64Type>();
        let is_needed =
            |cutoff_ms| values.is_valid(row as usize) && times.value(row as usize) >= cutoff_ms;
        if is_newest && cutoff_ms.is_none_or(is_needed) {
            picks.push((batch, row));
        }
    }
    picks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_merged_once_enough_are_of_about_one_size() {
        let cases: [(&[u64], Option<usize>); 6] = [
            (&[], None),
            (&[1, 1, 1], None),
            (&[1, 1, 1, 1], Some(0)),
            (&[100, 1, 1, 1], None),
            (&[100, 1, 1, 1, 1], Some(1)),
            (&[100, 40, 30, 30], Some(0)),
        ];
        for (sizes, expected) in cases {
            assert_eq!(first_run_to_merge(sizes), expected, "{sizes:?}");
        }
    }

    #[test]
    fn a_long_stream_leaves_few_runs() {
        let mut sizes: Vec<u64> = Vec::new();
        for _ in 0..100_000 {
            if let Some(first) = first_run_to_merge(&sizes) {
                let merged = sizes.drain(first..).sum();
                sizes.push(merged);
            }
            sizes.push(1);
            assert!(sizes.len() <= 20, "{sizes:?}");
        }
    }
}

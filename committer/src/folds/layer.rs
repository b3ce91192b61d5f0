//! Folding one range, and writing the result.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_core::Result;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::file_stats;
use freshlake_core::internal::index::HidingKeys;
use freshlake_core::internal::merge::{Base, Fold, Purpose, only_keys};
use freshlake_core::internal::parquet::rolling::Destination;
use freshlake_core::internal::parquet::shard_writer::ShardWriter;

use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::tombstones::{Run, RunLayout};
use freshlake_core::internal::written::Written;
use freshlake_store_api::internal::Keys;
use futures::TryStreamExt;

use super::Attempt;
use crate::local_value::Held;
use crate::prepared::Range;
use crate::replace::search_ahead;
use crate::sequence::AdmittedRange;
use crate::side_files::{read_writes, store_deleted_keys};

/// What a range does to some base.
pub struct Layer {
    /// It has no unfolded writes.
    pub range: Range,
    pub held: Held,
    pub tombstones: Option<Run>,
    /// A key for each addition that overflowed.
    pub overflows: Keys,
}

impl Layer {
    /// With `only`, it folds the writes of just those keys, and restates each.
    pub async fn fold(
        attempt: &Attempt<'_>,
        source: &AdmittedRange<'_>,
        base: Base,
        only: Option<&Arc<Keys>>,
        written: &Written,
    ) -> Result<Self> {
        let Attempt { lake, config, .. } = *attempt;
        let mut layer = Self {
            range: Range { writes: Vec::new(), ..source.range.clone() },
            held: Held::Nothing,
            tombstones: None,
            overflows: Keys::default(),
        };
        if !source.is_unfolded() {
            layer.held = source.held.clone();
            return Ok(layer);
        }

        let earlier_files: Vec<_> = base.files.iter().map(|stacked| stacked.file.clone()).collect();
        let fold = Fold {
            lake: lake.clone(),
            config: config.clone(),
            base,
            columns: config.schema().clone(),
            purpose: if only.is_some() { Purpose::Recommit } else { Purpose::Commit },
            counters: Counters::default(),
        };
        let mut outcomes = fold.run(writes_of(attempt, source, only)?);

        let destination = Destination::of_shard(&source.shard, source.range.follows);
        let mut files = ShardWriter::new(lake, config, destination, written);
        let mut run = RunLayout::of(config)?.map(|layout| layout.writer(lake, written));
        // Writes that were too large to hold may have too many keys as well.
        let holds_keys = matches!(source.held, Held::Writes(_));
        let mut keys = Keys::default();
        while let Some(folded) = outcomes.try_next().await? {
            let more_keys = if holds_keys { &folded.changed } else { &folded.deleted };
            keys.extend_from(more_keys, 0..more_keys.len());
            layer.overflows.extend_from(&folded.overflows, 0..folded.overflows.len());
            files.write(folded.rows).await?;
            if let (Some(run), Some(entries)) = (&mut run, folded.tombstones) {
                run.write(entries).await?;
            }
        }

        if holds_keys {
            layer.held = Held::AllKeys(vec![Arc::new(HidingKeys::new(keys))]);
        } else {
            layer.range.deleted_keys = store_deleted_keys(lake, keys, written).await?;
        }
        files.encode().await?;
        let finish_run = async {
            let Some(run) = run else { return Ok(Vec::new()) };
            run.finish().await
        };
        let search = search_ahead(lake, config, &layer.held, || earlier_files);
        let (files, run_files, ()) = futures::join!(files.finish(), finish_run, search);

        layer.range.files = files?;
        let run = Run { files: run_files?, newest_ms: lake.env().now_ms() };
        layer.tombstones = (!run.files.is_empty()).then_some(run);
        Ok(layer)
    }
}

fn writes_of(
    attempt: &Attempt<'_>,
    source: &AdmittedRange<'_>,
    only: Option<&Arc<Keys>>,
) -> Result<Vec<Stream<RecordBatch>>> {
    let Held::Writes(lists) = source.held else {
        return Ok(vec![read_writes(attempt.lake, attempt.config, &source.range.writes, only)?]);
    };
    let read = |batches: &Vec<RecordBatch>| {
        let all = tasks::stream_of(batches.clone());
        match only {
            Some(keys) => only_keys(all, keys, attempt.config),
            None => all,
        }
    };
    Ok(lists.iter().map(read).collect())
}

/// How many unfolded writes a range has.
pub fn write_count(source: &AdmittedRange<'_>) -> u64 {
    match source.held {
        Held::Writes(lists) => lists.iter().flatten().map(|batch| batch.num_rows() as u64).sum(),
        _ => source
            .range
            .writes
            .iter()
            .filter_map(|add| file_stats::rows(add.stats.as_deref()?))
            .sum(),
    }
}

//! Folding one range, or a group of ranges of candidates, and writing the result.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use freshlake_core::Result;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::file_stats;
use freshlake_core::internal::index::HidingKeys;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::merge::{Base, Fold, Purpose, only_keys};
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::parquet::shard_writer::ShardWriter;
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::tombstones::{Run, RunLayout};
use freshlake_core::internal::written::Written;
use freshlake_store_api::internal::Keys;
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::Attempt;
use super::candidates::{Candidates, Place};
use crate::local_value::Held;
use crate::prepared::Range;
use crate::replace::search_ahead;
use crate::sequence::AdmittedRange;
use crate::side_files::{read_writes, store_deleted_keys};

/// What some ranges do to some base.
pub struct Layer {
    /// It has neither unfolded writes nor candidates.
    pub range: Range,
    pub held: Held,
    /// If its files are of candidates, the positions in each of those that do not apply.
    pub losers: Vec<RoaringBitmap>,
    pub tombstones: Option<Run>,
    /// A key for each addition that overflowed.
    pub overflows: Keys,
}

impl Layer {
    /// `sources` are one [group](super::candidates::group_length). With `only`, it folds the writes of
    /// just those keys, and restates each.
    pub async fn fold(
        attempt: &Attempt<'_>,
        sources: &[&AdmittedRange<'_>],
        base: Base,
        only: Option<&Arc<Keys>>,
        written: &Written,
    ) -> Result<Self> {
        let first = sources[0];
        let mut layer = Self {
            range: Range { writes: Vec::new(), candidates: Vec::new(), ..first.range.clone() },
            held: Held::Nothing,
            losers: Vec::new(),
            tombstones: None,
            overflows: Keys::default(),
        };

        if !first.is_unfolded() {
            layer.held = first.held.clone();
        } else if only.is_none() && !first.range.candidates.is_empty() {
            layer.choose(attempt, sources, base, written).await?;
        } else {
            layer.write_rows(attempt, sources, base, only, written).await?;
        }
        Ok(layer)
    }

    /// Takes over the files of candidates, and finds the rows in them that lose.
    async fn choose(
        &mut self,
        attempt: &Attempt<'_>,
        sources: &[&AdmittedRange<'_>],
        base: Base,
        written: &Written,
    ) -> Result<()> {
        let Attempt { lake, config, .. } = *attempt;
        let candidates = Candidates::of(attempt, sources)?;
        let fold = Fold {
            lake: lake.clone(),
            config: config.clone(),
            base,
            columns: Arc::new(Schema::empty()),
            purpose: Purpose::Choose,
            counters: Counters::default(),
        };
        let mut outcomes = fold.run(candidates.keys_and_sequence());

        let mut losers = candidates.all_positions().await?;
        let mut run = RunLayout::of(config)?.map(|layout| layout.writer(lake, written));
        while let Some(folded) = outcomes.try_next().await? {
            let spare_chosen = move || {
                for place in folded.chosen.into_iter().map(Place::of_offset) {
                    losers[place.file].remove(place.position);
                }
                Ok(losers)
            };
            losers = tasks::cpu(folded.changed.bytes(), spare_chosen).await?;
            if let (Some(run), Some(entries)) = (&mut run, folded.tombstones) {
                run.write(entries).await?;
            }
        }

        self.range.files =
            sources.iter().flat_map(|source| source.range.candidates.clone()).collect();
        self.losers = losers;
        self.tombstones = finish_run(lake, run).await?;
        Ok(())
    }

    /// Writes the resulting rows as new files.
    async fn write_rows(
        &mut self,
        attempt: &Attempt<'_>,
        sources: &[&AdmittedRange<'_>],
        base: Base,
        only: Option<&Arc<Keys>>,
        written: &Written,
    ) -> Result<()> {
        let Attempt { lake, config, .. } = *attempt;
        let first = sources[0];
        let earlier_files: Vec<_> = base.files.iter().map(|stacked| stacked.file.clone()).collect();
        let fold = Fold {
            lake: lake.clone(),
            config: config.clone(),
            base,
            columns: config.schema().clone(),
            purpose: if only.is_some() { Purpose::Recommit } else { Purpose::Commit },
            counters: Counters::default(),
        };
        let mut outcomes = fold.run(writes_of(attempt, sources, only)?);

        let destination = Destination::of_shard(&first.shard, first.range.follows);
        let mut files = ShardWriter::new(lake, config, destination, written);
        let mut run = RunLayout::of(config)?.map(|layout| layout.writer(lake, written));
        // Writes that were too large to hold may have too many keys as well.
        let holds_keys = matches!(first.held, Held::Writes(_));
        let mut keys = Keys::default();
        while let Some(folded) = outcomes.try_next().await? {
            let more_keys = if holds_keys { &folded.changed } else { &folded.deleted };
            keys.extend_from(more_keys, 0..more_keys.len());
            self.overflows.extend_from(&folded.overflows, 0..folded.overflows.len());
            files.write(folded.rows).await?;
            if let (Some(run), Some(entries)) = (&mut run, folded.tombstones) {
                run.write(entries).await?;
            }
        }

        if holds_keys {
            self.held = Held::AllKeys(vec![Arc::new(HidingKeys::new(keys))]);
        } else {
            self.range.deleted_keys = store_deleted_keys(lake, keys, written).await?;
        }
        files.encode().await?;
        let search = search_ahead(lake, config, &self.held, || earlier_files);
        let (files, run, ()) = futures::join!(files.finish(), finish_run(lake, run), search);

        self.range.files = files?;
        self.tombstones = run?;
        Ok(())
    }
}

/// `None` if it has no entries.
async fn finish_run(lake: &Lake, writer: Option<RollingWriter>) -> Result<Option<Run>> {
    let Some(writer) = writer else { return Ok(None) };
    let run = Run { files: writer.finish().await?, newest_ms: lake.env().now_ms() };
    Ok((!run.files.is_empty()).then_some(run))
}

fn writes_of(
    attempt: &Attempt<'_>,
    sources: &[&AdmittedRange<'_>],
    only: Option<&Arc<Keys>>,
) -> Result<Vec<Stream<RecordBatch>>> {
    let first = sources[0];
    if let Some(keys) = only
        && !first.range.candidates.is_empty()
    {
        return Ok(Candidates::of(attempt, sources)?.rows_of(keys));
    }
    let Held::Writes(lists) = first.held else {
        return Ok(vec![read_writes(attempt.lake, attempt.config, &first.range.writes, only)?]);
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

/// How many unfolded writes or candidates a range has.
pub fn write_count(source: &AdmittedRange<'_>) -> u64 {
    if let Held::Writes(lists) = source.held {
        return lists.iter().flatten().map(|batch| batch.num_rows() as u64).sum();
    }
    let files = source.range.writes.iter().chain(&source.range.candidates);
    files.filter_map(|add| file_stats::rows(add.stats.as_deref()?)).sum()
}

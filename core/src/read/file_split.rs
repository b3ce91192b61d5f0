//! Scanning a stretch of one data file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::plan::Plan;
use super::shard_tail::ShardTail;
use crate::base::Result;
use crate::base::tasks::Stream;
use crate::files::deletion_vector;
use crate::files::index::KeyIndex;
use crate::files::parquet::prune::Pruner;
use crate::files::parquet::read::FileReader;
use crate::files::parquet::rows::Rows;
use crate::table::data_file::DataFile;

/// The row groups of a file that begin in `starts`.
#[derive(Clone)]
pub struct FileSplit {
    pub file: Arc<DataFile>,
    pub starts: Range<u64>,
    pub tails: Vec<Arc<ShardTail>>,
}

impl FileSplit {
    /// Splits of about one of our row groups each. It needs no footer.
    pub fn cut(
        file: Arc<DataFile>,
        tails: Vec<Arc<ShardTail>>,
        rows_per_split: u64,
    ) -> impl Iterator<Item = Self> {
        let count =
            file.rows().map_or(1, |rows| rows.min(u32::MAX.into()).div_ceil(rows_per_split).max(1));
        (0..count).map(move |split| {
            let end = if split + 1 == count { u64::MAX } else { (split + 1) * rows_per_split };
            Self { file: file.clone(), starts: split * rows_per_split..end, tails: tails.clone() }
        })
    }

    pub async fn open(self, plan: Arc<Plan>) -> Result<Stream<RecordBatch>> {
        let reader = FileReader::open(
            &plan.lake,
            &plan.config,
            &self.file,
            &plan.read_schema,
            &plan.counters,
        )
        .await?;
        let rows = candidates(&plan, &reader, &self.file, self.starts.clone()).await?;
        if rows.is_empty() {
            return Ok(futures::stream::empty().boxed());
        }
        let dead = dead_rows(&plan, &self.file, &self.tails).await?;
        Ok(reader
            .read_coded(rows, move |batch, rows| plan.finish(&batch, rows.mask_without(&dead))))
    }
}

async fn candidates(
    plan: &Plan,
    reader: &FileReader,
    file: &DataFile,
    starts: Range<u64>,
) -> Result<Rows> {
    let (footer, mut rows) = (reader.footer(), Rows::default());
    for (group, span) in
        footer.row_groups.iter().enumerate().filter(|(_, span)| starts.contains(&span.start.into()))
    {
        let Some(predicate) = &plan.hint else {
            rows.push(span.clone());
            continue;
        };
        let pruner = Pruner {
            lake: &plan.lake,
            file,
            footer,
            schema: &plan.config.internal.full_schema,
            predicate,
            counters: &plan.counters,
        };
        pruner.rows_of(group).await?.ranges().for_each(|stretch| rows.push(stretch));
    }
    Ok(rows)
}

/// The positions that are deleted, or that the tail replaces, whether or not its rows pass the filter.
pub async fn dead_rows(
    plan: &Plan,
    file: &Arc<DataFile>,
    tails: &[Arc<ShardTail>],
) -> Result<Arc<RoaringBitmap>> {
    let mut dead = deletion_vector::load(&plan.lake, file.add.deletion_vector.as_ref()).await?;
    let index = KeyIndex::for_reads(&plan.lake, &plan.config);
    for tail in tails {
        for hiding in tail.hiding_keys(&plan.config).await? {
            let hidden = hiding.positions_in(file, &index).await?;
            if !hidden.is_empty() {
                *Arc::make_mut(&mut dead) |= &*hidden;
            }
        }
    }
    Ok(dead)
}

/// The positions of a file's live rows that pass a plan's filter.
pub async fn matching_rows(plan: Arc<Plan>, file: Arc<DataFile>) -> Result<RoaringBitmap> {
    let reader =
        FileReader::open(&plan.lake, &plan.config, &file, &plan.read_schema, &plan.counters)
            .await?;
    let (rows, dead) = (
        candidates(&plan, &reader, &file, 0..u64::MAX).await?,
        dead_rows(&plan, &file, &[]).await?,
    );
    let matching = reader.read_coded(rows, move |batch, rows| {
        Ok(match plan.matches(&batch, rows.mask_without(&dead))? {
            None => rows.positions().collect::<RoaringBitmap>(),
            Some(matches) => rows
                .positions()
                .zip(&matches)
                .filter(|(_, matches)| *matches)
                .map(|(position, _)| position)
                .collect(),
        })
    });
    matching.try_fold(RoaringBitmap::new(), |all, more| async move { Ok(all | more) }).await
}

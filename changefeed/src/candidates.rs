//! The rows of a partition that left the table or came into it. Some may prove unchanged.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::parquet::footer::row_count;
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::{deletion_vector, tasks};
use freshlake_core::{Result, TableConfig};
use roaring::RoaringBitmap;

use crate::touched::Touch;

pub struct Candidate {
    pub file: Arc<DataFile>,
    pub reader: Arc<FileReader>,
    pub is_before: bool,
    pub rows: RoaringBitmap,
}

/// A candidate's index, and a position in its file.
pub type RowId = (usize, u32);

/// Removed rows first, then added ones, each by path. Cursors count on that order.
pub async fn of(
    lake: &Lake,
    config: &TableConfig,
    schema: &SchemaRef,
    touches: Vec<Touch>,
) -> Result<Vec<Candidate>> {
    let found = tasks::try_all(
        touches.into_iter().map(|touch| of_file(lake, config, schema, touch)).collect(),
    )
    .await?;
    let mut candidates: Vec<_> = found.into_iter().flatten().collect();
    candidates.sort_by_key(|candidate| !candidate.is_before);
    Ok(candidates)
}

async fn of_file(
    lake: &Lake,
    config: &TableConfig,
    schema: &SchemaRef,
    touch: Touch,
) -> Result<Vec<Candidate>> {
    let Some(file) = touch.after.clone().or(touch.before.clone()) else { return Ok(Vec::new()) };
    let (dead_before, dead_after) =
        (dead(lake, &file, touch.before).await?, dead(lake, &file, touch.after).await?);
    let reader = FileReader::open(lake, config, &file, schema, &Counters::default()).await?;
    let sides = [(true, &*dead_after - &*dead_before), (false, &*dead_before - &*dead_after)]
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty());
    Ok(sides
        .map(|(is_before, rows)| Candidate {
            file: file.clone(),
            reader: reader.clone(),
            is_before,
            rows,
        })
        .collect())
}

/// The rows of a file that are not in a version: all of them, if the file is not.
async fn dead(
    lake: &Lake,
    file: &DataFile,
    in_version: Option<Arc<DataFile>>,
) -> Result<Arc<RoaringBitmap>> {
    if let Some(file) = in_version {
        return deletion_vector::load(lake, file.add.deletion_vector.as_ref()).await;
    }
    let mut all = RoaringBitmap::new();
    all.insert_range(0..row_count(lake, file).await? as u32);
    Ok(Arc::new(all))
}

//! A deduplicate table's index of its tail: each key's last offset, and the offsets replaced.
//!
//! It is a short list of immutable sorted runs, so a view pins it by cloning the list. Runs never
//! merge across a seal, so a prepare sees the masks of its own segment and of no later write.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use freshlake_store_api::internal::{Key, Keys, batch_bytes, kinds, offsets};
use freshlake_store_api::{Offset, OffsetRange, ReadRequest};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::plugin::View;
use super::stored::{self, Origin};
use crate::index::HidingKeys;
use crate::merge::is_upsert;
use crate::{Result, TableConfig, tasks};

/// Oldest first.
pub type Masks = Vec<Arc<MaskRun>>;

/// The keys of some consecutive writes.
pub struct MaskRun {
    pub hiding: Arc<HidingKeys>,
    /// Each key's last offset, or its complement if that write is a delete.
    lasts: Vec<i64>,
    /// The tail's rows that these writes replaced, and their own deletes.
    masked: RoaringTreemap,
}

impl MaskRun {
    pub fn bytes(&self) -> usize {
        self.hiding.keys.bytes() + 8 * self.lasts.len() + 2 * self.masked.len() as usize
    }

    fn len(&self) -> usize {
        self.lasts.len()
    }

    /// From keys in write order. All but the last of each key are masked.
    fn new(keys: &Keys, lasts: &[i64], mut masked: RoaringTreemap) -> Self {
        let (order, mut kept, mut replaced) =
            (keys.sorted_rows(), Vec::with_capacity(keys.len()), Vec::new());
        for versions in order.chunk_by(|&a, &b| keys.get(a as usize) == keys.get(b as usize)) {
            if let [earlier @ .., last] = versions {
                replaced.extend(earlier.iter().map(|&row| lasts[row as usize]));
                kept.push(*last);
            }
        }
        mask(&mut masked, replaced);
        Self {
            hiding: Arc::new(HidingKeys::new(keys.take(&kept))),
            lasts: kept.iter().map(|&row| lasts[row as usize]).collect(),
            masked,
        }
    }

    fn merge(runs: &[Arc<Self>]) -> Self {
        let (mut keys, mut lasts) = (Keys::default(), Vec::new());
        for run in runs {
            keys.extend_from(&run.hiding.keys, 0..run.len());
            lasts.extend_from_slice(&run.lasts);
        }
        Self::new(&keys, &lasts, masked(runs))
    }
}

/// Adds the offsets among `lasts` that are not deletes, which are masked from the start.
fn mask(masked: &mut RoaringTreemap, mut lasts: Vec<i64>) {
    lasts.sort_unstable();
    masked.extend(lasts.into_iter().filter_map(|last| u64::try_from(last).ok()));
}

/// Where the newest runs that a run of `added` keys is merged with begin. Each run is then more
/// than twice as long as all after it, so their number is logarithmic.
fn merge_start(building: &[Arc<MaskRun>], added: usize) -> usize {
    let mut newer = added;
    let is_too_short = |run: &&Arc<MaskRun>| {
        run.len() <= 2 * newer && {
            newer += run.len();
            true
        }
    };
    building.len() - building.iter().rev().take_while(is_too_short).count()
}

/// How many keys a write of `added` rows will merge.
pub fn merge_cost(building: &[Arc<MaskRun>], added: usize) -> usize {
    building[merge_start(building, added)..].iter().map(|run| run.len()).sum()
}

/// The building segment's masks once `batch`, which has these keys, is written.
pub fn after_write(
    sealed: &[Arc<MaskRun>],
    mut building: Masks,
    keys: &Keys,
    batch: &RecordBatch,
) -> Result<Masks> {
    let lasts: Vec<i64> = kinds(batch)?
        .iter()
        .zip(offsets(batch)?)
        .map(|(&kind, &offset)| if is_upsert(kind) { offset } else { !offset })
        .collect();
    let mut run = MaskRun::new(
        keys,
        &lasts,
        lasts.iter().filter(|&&last| last < 0).map(|&last| !last as u64).collect(),
    );
    let (start, mut replaced) = (merge_start(&building, run.len()), Vec::new());
    for older in sealed.iter().chain(&building[..start]) {
        older
            .hiding
            .keys
            .intersect(&run.hiding.keys, 0..run.len(), |row| replaced.push(older.lasts[row]));
    }
    mask(&mut run.masked, replaced);
    building.push(Arc::new(run));
    if building.len() > start + 1 {
        let merged = MaskRun::merge(&building.split_off(start));
        building.push(Arc::new(merged));
    }
    Ok(building)
}

/// The masks of the rows that a durable store has kept.
pub async fn rebuild(
    origin: &Origin,
    view: &View,
    watermark: Offset,
    config: &Arc<TableConfig>,
) -> Result<Masks> {
    let request = ReadRequest::new(OffsetRange::starting_at(watermark))
        .with_columns(config.internal.key_columns.clone());
    let (mut batches, mut masks) =
        (stored::concat(stored::read(origin, view, &request, config)?), Masks::new());
    while let Some(batch) = batches.try_next().await? {
        let config = config.clone();
        let work_bytes = batch_bytes(&batch) + 8 * merge_cost(&masks, batch.num_rows());
        masks = tasks::cpu(work_bytes, move || {
            after_write(&[], masks, &config.internal.keys_of(&batch)?, &batch)
        })
        .await?;
    }
    Ok(masks)
}

/// Every offset that these runs mask.
pub fn masked(runs: &[Arc<MaskRun>]) -> RoaringTreemap {
    runs.iter().fold(RoaringTreemap::new(), |all, run| all | &run.masked)
}

/// The rows of a stored batch that stand.
pub fn unmasked(batch: &RecordBatch, masked: &RoaringTreemap) -> Result<RecordBatch> {
    if masked.is_empty() {
        return Ok(batch.clone());
    }
    let offsets = offsets(batch)?;
    let stands =
        BooleanBuffer::collect_bool(offsets.len(), |row| !masked.contains(offsets[row] as u64));
    Ok(filter_record_batch(batch, &BooleanArray::new(stands, None))?)
}

/// What the tail's last write of a key did.
pub enum LastWrite {
    Upsert { offset: i64 },
    Delete,
}

pub fn last_write(runs: &[Arc<MaskRun>], key: Key<'_>) -> Option<LastWrite> {
    let in_run = |run: &Arc<MaskRun>| Some(run.lasts[run.hiding.keys.position(key)?]);
    runs.iter()
        .rev()
        .find_map(in_run)
        .map(|last| if last < 0 { LastWrite::Delete } else { LastWrite::Upsert { offset: last } })
}

/// The keys that any of these runs ends by deleting, sorted. They apply only to earlier files, so
/// it does no harm if a later run writes one again.
pub fn deleted_keys(runs: &[Arc<MaskRun>]) -> Keys {
    let mut deleted = Keys::default();
    for run in runs {
        let rows = (0..run.len()).filter(|&row| run.lasts[row] < 0);
        rows.for_each(|row| deleted.push(run.hiding.keys.get(row)));
    }
    deleted.distinct()
}

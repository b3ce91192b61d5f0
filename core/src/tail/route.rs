//! Routing: which shard each row belongs to. It is persisted, so it never changes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::row::{RowConverter, SortField};
use freshlake_store_api::internal::{Key, Keys, offsets, sort_by_key};
use freshlake_store_api::{Bucket, Offset, ShardId, StoredBatch};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::check::Checked;
use super::masks::{self, Masks};
use crate::{Error, Mode, Result, Routing, RowProblem, TableConfig, partition, tasks};

/// An append table's rows go to its buckets in turn, this many offsets at a time.
const OFFSETS_PER_TURN: i64 = 1024;

#[inline]
pub fn bucket_of_key(key: Key<'_>, buckets: u32) -> u32 {
    let head = xxh3_64(&key.head.to_be_bytes());
    let hash = if key.rest.is_empty() { head } else { xxh3_64_with_seed(key.rest, head) };
    (((hash >> 32) * u64::from(buckets)) >> 32) as u32
}

/// The rows of each partition that a batch has, by folder, in order of first appearance.
pub fn by_partition(rows: &RecordBatch, config: &TableConfig) -> Result<Vec<(String, Vec<u32>)>> {
    let fields = &config.internal.partition_fields;
    if fields.is_empty() {
        return Ok(vec![(String::new(), (0..rows.num_rows() as u32).collect())]);
    }
    let columns = fields
        .iter()
        .map(|field| Ok(rows.column(rows.schema_ref().index_of(field.name())?).clone()))
        .collect::<Result<Vec<ArrayRef>>>()?;
    let values = RowConverter::new(
        columns.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
    )?
    .convert_columns(&columns)?;
    let (mut partitions, mut known) = (Vec::new(), HashMap::new());
    for (row, value) in values.iter().enumerate() {
        let index = *known.entry(value).or_insert(partitions.len());
        if index == partitions.len() {
            partitions.push((partition::folder_of_row(fields, &columns, row)?, Vec::new()));
        }
        partitions[index].1.push(row as u32);
    }
    Ok(partitions)
}

/// The rows of each bucket that has any.
pub fn by_bucket(
    rows: Vec<u32>,
    buckets: u32,
    bucket_of: impl Fn(usize) -> u32,
) -> Vec<(Bucket, Vec<u32>)> {
    let mut groups = vec![Vec::new(); buckets as usize];
    if buckets == 1 {
        groups[0] = rows
    } else {
        rows.into_iter().for_each(|row| groups[bucket_of(row as usize) as usize].push(row))
    }
    (0..).map(Bucket::new).zip(groups).filter(|(_, rows)| !rows.is_empty()).collect()
}

/// A batch, and which of its rows each shard takes.
pub struct Routed {
    rows: RecordBatch,
    keys: Arc<Keys>,
    shards: Vec<(ShardId, Vec<u32>)>,
}

/// One shard's share of a write, and its building masks once that is written.
pub struct Part {
    pub shard: ShardId,
    pub batch: StoredBatch,
    pub masks: Masks,
}

pub fn route(Checked { rows, buckets }: Checked, config: &TableConfig) -> Result<Routed> {
    let (keys, offsets, count) =
        (config.internal.keys_of(&rows)?, offsets(&rows)?, config.buckets());
    let mut shards = Vec::new();
    for (folder, members) in by_partition(&rows, config)? {
        let groups = match (&buckets, config.routing()) {
            (Some(chosen), Routing::Caller) => by_bucket(members, count, |row| chosen[row].get()),
            _ if config.internal.is_keyed() => {
                by_bucket(members, count, |row| bucket_of_key(keys.get(row), count))
            }
            _ => by_bucket(members, count, |row| {
                (offsets[row] / OFFSETS_PER_TURN % i64::from(count)) as u32
            }),
        };
        let folder: Arc<str> = folder.into();
        shards.extend(
            groups
                .into_iter()
                .map(|(bucket, members)| (ShardId::new(folder.clone(), bucket), members)),
        );
    }
    Ok(Routed { rows, keys: Arc::new(keys), shards })
}

impl Routed {
    /// Refuses, or else drops and counts, the rows whose offset their shard has passed.
    pub fn admit(
        &mut self,
        skips_replayed: bool,
        next_of: impl Fn(&ShardId) -> Offset,
    ) -> Result<u64> {
        let (offsets, mut first_refused, mut skipped) = (offsets(&self.rows)?, None, 0);
        for (shard, members) in &mut self.shards {
            let mut next = next_of(shard).get();
            members.retain(|&row| {
                let offset = offsets[row as usize];
                if offset >= next {
                    next = offset + 1;
                    return true;
                }
                if !skips_replayed && first_refused.as_ref().is_none_or(|(first, _)| row < *first) {
                    first_refused = Some((
                        row,
                        RowProblem::BackwardOffset {
                            shard: shard.clone(),
                            offset,
                            next: Offset::new(next).unwrap_or_default(),
                        },
                    ));
                }
                skipped += 1;
                false
            });
        }
        self.shards.retain(|(_, members)| !members.is_empty());
        first_refused.map_or(Ok(skipped), |(row, problem)| {
            Err(Error::InvalidRow { row: row as usize, problem })
        })
    }

    /// Copies out each shard's rows in its order, on all cores.
    pub async fn into_parts(
        self,
        config: &TableConfig,
        bytes: usize,
        masks_of: impl Fn(&ShardId) -> (Masks, Masks),
    ) -> Result<Vec<Part>> {
        let (mode, total_rows) = (config.mode(), self.rows.num_rows());
        let job = |(shard, members): (ShardId, Vec<u32>)| {
            let (rows, keys, (sealed, building)) =
                (self.rows.clone(), self.keys.clone(), masks_of(&shard));
            let merged_keys = masks::merge_cost(&building, members.len());
            tasks::cpu(bytes / total_rows * members.len() + 8 * merged_keys, move || {
                let keys = if mode == Mode::Append { Keys::default() } else { keys.take(&members) };
                let members =
                    if mode == Mode::PrimaryKey { sort_by_key(&keys, &members) } else { members };
                let is_whole = members.len() == total_rows && members.is_sorted();
                let batch = StoredBatch::try_new(if is_whole {
                    rows
                } else {
                    take_record_batch(&rows, &UInt32Array::from(members))?
                })?;
                let masks = if mode == Mode::Deduplicate {
                    masks::after_write(&sealed, building, &keys, batch.rows())?
                } else {
                    building
                };
                Ok(Part { shard, batch, masks })
            })
        };
        tasks::try_all(self.shards.into_iter().map(job).collect()).await
    }
}

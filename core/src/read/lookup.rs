//! Finding rows by their keys.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use freshlake_store_api::internal::{Keys, batch_bytes, kinds, offsets};
use freshlake_store_api::{Bucket, OffsetRange, Predicate, ShardId, Value};
use futures::TryStreamExt;

use super::plan::Plan;
use super::shard_tail::ShardTail;
use crate::index::KeyIndex;
use crate::merge::is_upsert;
use crate::parquet::read::FileReader;
use crate::schema::conform::{Source, conform_batch};
use crate::tail::masks::{self, LastWrite};
use crate::tail::route::{bucket_of_key, by_bucket, by_partition};
use crate::tail::stored;
use crate::{Error, Mode, ReadView, Result, Routing, TableConfig, deletion_vector, tasks};

/// Past this many keys, pruning the tail by each of them costs more than it saves.
const MAX_HINTED_KEYS: usize = 32;

/// The rows with the keys of `wanted`, in the plan's read schema and in no order.
pub async fn find(view: &ReadView, plan: &Plan, wanted: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let (config, rows) = (plan.config.clone(), wanted.clone());
    let shards = tasks::cpu(8 * batch_bytes(wanted), move || by_shard(&config, &rows)).await?;
    let jobs = shards.into_iter().map(|(shard, keys)| find_in(view, plan, shard, wanted, keys));
    Ok(tasks::try_all(jobs.collect()).await?.into_iter().flatten().collect())
}

/// The sorted, distinct keys of each shard.
fn by_shard(config: &TableConfig, wanted: &RecordBatch) -> Result<Vec<(ShardId, Keys)>> {
    let keys = config.internal.keys_of(wanted)?;
    let mut shards = Vec::new();
    for (folder, rows) in partitions(config, wanted)? {
        let groups = match config.routing() {
            Routing::Hash => by_bucket(rows, config.buckets(), |row| {
                bucket_of_key(keys.get(row), config.buckets())
            }),
            Routing::Caller => vec![(Bucket::default(), rows)],
        };
        shards.extend(groups.into_iter().map(|(bucket, rows)| {
            (ShardId::new(folder.as_str(), bucket), keys.take(&rows).distinct())
        }));
    }
    Ok(shards)
}

/// A key whose value cannot name a partition is in none.
fn partitions(config: &TableConfig, wanted: &RecordBatch) -> Result<Vec<(String, Vec<u32>)>> {
    match by_partition(wanted, config) {
        Err(Error::InvalidRow { .. }) => {
            let alone = |row: usize| {
                Some((by_partition(&wanted.slice(row, 1), config).ok()?.pop()?.0, row as u32))
            };
            let mut grouped = std::collections::BTreeMap::<_, Vec<_>>::new();
            (0..wanted.num_rows())
                .filter_map(alone)
                .for_each(|(folder, row)| grouped.entry(folder).or_default().push(row));
            Ok(grouped.into_iter().collect())
        }
        other => other,
    }
}

/// Looks in `shard`, or under caller routing in every bucket of its partition.
async fn find_in(
    view: &ReadView,
    plan: &Plan,
    shard: ShardId,
    wanted: &RecordBatch,
    mut keys: Keys,
) -> Result<Vec<RecordBatch>> {
    let shards: Vec<_> = match plan.config.routing() {
        Routing::Hash => vec![shard],
        Routing::Caller => (0..plan.config.buckets())
            .map(|bucket| ShardId::new(shard.partition(), Bucket::new(bucket)))
            .collect(),
    };
    let mut found = Vec::new();
    for tail in shards.iter().filter_map(|shard| view.tail(shard)) {
        let lasts = if plan.config.mode() == Mode::PrimaryKey {
            search(tail, plan, &keys, hint(wanted)).await?
        } else {
            recall(tail, plan, &keys).await?
        };
        keys = keys.take(
            &(0..keys.len() as u32)
                .filter(|&key| !lasts.is_written[key as usize])
                .collect::<Vec<_>>(),
        );
        for batch in lasts.rows {
            found.push(conform_batch(&batch, &plan.read_schema, Source::Stored)?);
        }
    }
    if keys.is_empty() {
        return Ok(found);
    }
    let files = view.state().files_of_any(&shards);
    let (index, keys) = (KeyIndex::for_reads(&plan.lake, &plan.config), Arc::new(keys));
    let in_file = async |file| {
        let mut positions = index.locate(file, &keys).await?;
        if !positions.is_empty() {
            positions -=
                &*deletion_vector::load(&plan.lake, file.add.deletion_vector.as_ref()).await?;
        }
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let reader =
            FileReader::open(&plan.lake, &plan.config, file, &plan.read_schema, &plan.counters)
                .await?;
        reader.read(positions.iter().collect(), |batch, _| Ok(batch)).try_collect::<Vec<_>>().await
    };
    let mut jobs = Vec::with_capacity(files.len());
    for file in &files {
        jobs.push(in_file(file));
    }
    found.extend(tasks::try_all(jobs).await?.into_iter().flatten());
    Ok(found)
}

/// For each key, whether the tail writes it; and the stored rows of those that stand.
struct InTail {
    is_written: Vec<bool>,
    rows: Vec<RecordBatch>,
}

fn hint(wanted: &RecordBatch) -> Predicate {
    let column = |(field, column): (&arrow::datatypes::FieldRef, &arrow::array::ArrayRef)| {
        Predicate::In(
            field.name().clone(),
            (0..column.len()).filter_map(|row| Value::from_array(column, row)).collect(),
        )
    };
    if wanted.num_rows() > MAX_HINTED_KEYS {
        return Predicate::Unknown;
    }
    Predicate::And(wanted.schema_ref().fields().iter().zip(wanted.columns()).map(column).collect())
}

/// Searches a primary-key tail's sorted batches.
async fn search(tail: &ShardTail, plan: &Plan, keys: &Keys, hint: Predicate) -> Result<InTail> {
    let request = tail.request(plan, OffsetRange::ALL, true).with_predicate(hint);
    let mut batches = stored::concat(tail.readers(plan, &request)?);
    // For each key, its greatest offset, and where the row is if it stands.
    let (mut lasts, mut hits) = (vec![None::<(i64, Option<(u32, u32)>)>; keys.len()], Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let batch = if keys.len() == 1 {
            crate::merge::rows_with_key(&batch, keys, &plan.config)?
        } else {
            batch
        };
        let (config, stored, mut rows) = (plan.config.clone(), batch.clone(), Vec::new());
        let stored_keys =
            tasks::cpu(8 * batch.num_rows(), move || config.internal.keys_of(&stored)).await?;
        let (kinds, offsets) = (kinds(&batch)?, offsets(&batch)?);
        stored_keys.intersect(keys, 0..keys.len(), |row| {
            let place = is_upsert(kinds[row]).then_some((hits.len() as u32, rows.len() as u32));
            let last = &mut lasts[keys.seek(0, stored_keys.get(row))];
            *last = (*last).max(Some((offsets[row], place)));
            rows.push(row as u32);
        });
        if !rows.is_empty() {
            hits.push(take_record_batch(&batch, &UInt32Array::from(rows))?);
        }
    }
    let rows =
        crate::merge::gather(hits, lasts.iter().filter_map(|last| last.as_ref()?.1).collect())
            .collect::<Result<_, _>>()?;
    Ok(InTail { is_written: lasts.iter().map(Option::is_some).collect(), rows })
}

/// Asks a deduplicate tail's index for offsets, and its store for those.
async fn recall(tail: &ShardTail, plan: &Plan, keys: &Keys) -> Result<InTail> {
    let lasts: Vec<_> = keys.iter().map(|key| masks::last_write(&tail.masks, key)).collect();
    let mut wanted: Vec<i64> = lasts
        .iter()
        .filter_map(|last| {
            if let Some(LastWrite::Upsert { offset }) = last { Some(*offset) } else { None }
        })
        .collect();
    wanted.sort_unstable();
    let mut rows = Vec::new();
    if let Some(envelope) = wanted
        .first()
        .zip(wanted.last())
        .and_then(|(&least, &greatest)| OffsetRange::covering(least, greatest))
    {
        let mut batches = stored::concat(tail.readers(plan, &tail.request(plan, envelope, false))?);
        while let Some(batch) = batches.try_next().await? {
            let is_wanted = offsets(&batch)?
                .iter()
                .map(|offset| wanted.binary_search(offset).is_ok())
                .collect();
            rows.push(super::plan::keep(&batch, Some(is_wanted))?);
        }
    }
    Ok(InTail { is_written: lasts.iter().map(Option::is_some).collect(), rows })
}

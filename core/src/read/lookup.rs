//! Finding rows by their keys: in the tail first, and through the key index for the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use freshlake_store_api::internal::{Keys, batch_bytes};
use freshlake_store_api::{Bucket, Predicate, ShardId, Value};
use futures::TryStreamExt;

use super::plan::Plan;
use super::view::ReadView;
use crate::base::{Error, Result, tasks};
use crate::files::deletion_vector;
use crate::files::index::KeyIndex;
use crate::files::parquet::read::FileReader;
use crate::schema::conform::{Provenance, conform_batch};
use crate::table::data_file::DataFile;
use crate::table::routing::{bucket_of_key, by_bucket, by_shard_partition};
use crate::table::{Routing, TableConfig};

/// Past this many keys, pruning the tail by each of them costs more than it saves.
const MAX_HINTED_KEYS: usize = 32;

/// Some sorted, distinct keys, and the shards that may hold their rows.
struct Search {
    shards: Vec<ShardId>,
    keys: Keys,
}

/// The rows with the keys of `wanted`, in the plan's read schema and in no order.
pub async fn find(view: &ReadView, plan: &Plan, wanted: &RecordBatch) -> Result<Vec<RecordBatch>> {
    let config = plan.config.clone();
    let rows = wanted.clone();
    let searches = tasks::cpu(8 * batch_bytes(wanted), move || searches(&config, &rows)).await?;

    let jobs = searches.into_iter().map(|search| run(view, plan, search, wanted));
    Ok(tasks::try_all(jobs.collect()).await?.into_iter().flatten().collect())
}

fn searches(config: &TableConfig, wanted: &RecordBatch) -> Result<Vec<Search>> {
    let keys = config.internal.keys_of(wanted)?;
    let buckets = config.buckets();
    let mut searches = Vec::new();
    for (folder, rows) in partitions(config, wanted)? {
        let shard = |bucket| ShardId::new(folder.as_str(), bucket);
        match config.routing() {
            Routing::Hash => {
                let bucket_of = |row| bucket_of_key(keys.get(row), buckets);
                for (bucket, rows) in by_bucket(rows, buckets, bucket_of) {
                    let keys = keys.take(&rows).distinct();
                    searches.push(Search { shards: vec![shard(bucket)], keys });
                }
            }
            // Only the caller knows which bucket it chose for a key.
            Routing::Caller => {
                let shards = (0..buckets).map(Bucket::new).map(shard).collect();
                searches.push(Search { shards, keys: keys.take(&rows).distinct() });
            }
        }
    }
    Ok(searches)
}

/// The wanted rows by partition folder. A key whose value cannot name a partition is in none.
fn partitions(config: &TableConfig, wanted: &RecordBatch) -> Result<Vec<(String, Vec<u32>)>> {
    match by_shard_partition(wanted, config) {
        Err(Error::InvalidRow { .. }) => {}
        all_rows => return all_rows,
    }
    let mut folders = BTreeMap::<String, Vec<u32>>::new();
    for row in 0..wanted.num_rows() {
        for (folder, _) in by_shard_partition(&wanted.slice(row, 1), config).unwrap_or_default() {
            folders.entry(folder).or_default().push(row as u32);
        }
    }
    Ok(folders.into_iter().collect())
}

async fn run(
    view: &ReadView,
    plan: &Plan,
    Search { shards, mut keys }: Search,
    wanted: &RecordBatch,
) -> Result<Vec<RecordBatch>> {
    let mut found = Vec::new();
    for tail in shards.iter().filter_map(|shard| view.tail(shard)) {
        let in_tail = tail.find(plan, &keys, || hint(wanted)).await?;
        for batch in in_tail.rows {
            found.push(conform_batch(&batch, &plan.read_schema, Provenance::Stored)?);
        }
        let unwritten: Vec<u32> =
            (0..keys.len() as u32).filter(|&key| !in_tail.is_written[key as usize]).collect();
        keys = keys.take(&unwritten);
    }
    if keys.is_empty() {
        return Ok(found);
    }

    let files = view.state().files_of_any(&shards);
    let index = KeyIndex::for_reads(&plan.lake, &plan.config);
    let keys = Arc::new(keys);
    let mut jobs = Vec::with_capacity(files.len());
    for file in &files {
        jobs.push(find_in_file(plan, &index, file, &keys));
    }
    found.extend(tasks::try_all(jobs).await?.into_iter().flatten());
    Ok(found)
}

async fn find_in_file(
    plan: &Plan,
    index: &KeyIndex,
    file: &Arc<DataFile>,
    keys: &Arc<Keys>,
) -> Result<Vec<RecordBatch>> {
    let mut positions = index.locate(file, keys).await?;
    if !positions.is_empty() {
        let deleted = deletion_vector::load(&plan.lake, file.add.deletion_vector.as_ref()).await?;
        positions -= &*deleted;
    }
    if positions.is_empty() {
        return Ok(Vec::new());
    }
    let reader =
        FileReader::open(&plan.lake, &plan.config, file, &plan.read_schema, &plan.counters).await?;
    reader.read(positions.iter().collect(), |batch, _| Ok(batch)).try_collect().await
}

/// A predicate by which a store can skip the batches that have none of the wanted keys.
fn hint(wanted: &RecordBatch) -> Predicate {
    if wanted.num_rows() > MAX_HINTED_KEYS {
        return Predicate::Unknown;
    }
    let mut conditions = Vec::new();
    for (field, column) in wanted.schema_ref().fields().iter().zip(wanted.columns()) {
        let values = (0..column.len()).filter_map(|row| Value::from_array(column, row));
        conditions.push(Predicate::In(field.name().clone(), values.collect()));
    }
    Predicate::And(conditions)
}

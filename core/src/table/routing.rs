//! Which partition and bucket a row belongs to. Files are laid out by it, so it never changes.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use freshlake_store_api::Bucket;
use freshlake_store_api::internal::Key;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::base::Result;
use crate::table::{TableConfig, partition};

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

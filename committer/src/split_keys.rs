//! Counting the keys that several staged values write, and whose rows therefore depend on the values' order.
//!
//! It reads only keys, from the key index where a file has one, and holds those of one shard at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::index::KeyIndex;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::tasks;
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::Keys;

use crate::prepared::Range;
use crate::side_files::{read_deleted_keys, writes_config};
use crate::staged::Staged;

/// The ranges of one shard, by the number of their value.
type RangesByValue<'a> = BTreeMap<usize, Vec<&'a Range>>;

pub async fn count_split_keys(lake: &Lake, values: &[Staged]) -> Result<u64> {
    let config = lake.refresh().await?.config().clone();
    let mut shards = BTreeMap::<&str, RangesByValue<'_>>::new();
    for (number, Staged { contents }) in values.iter().enumerate() {
        if contents.table != config.id().to_string() || !contents.layout.fits(&config) {
            return Err(invalid_argument(
                "a value was staged for another table, or before this one was altered; stage its rows again",
            ));
        }
        for range in &contents.ranges {
            shards.entry(&range.shard).or_default().entry(number).or_default().push(range);
        }
    }
    if !config.internal.is_keyed() {
        return Ok(0);
    }

    let mut count = 0;
    for ranges_by_value in shards.values().filter(|ranges| ranges.len() > 1) {
        let mut keys = Keys::default();
        for ranges in ranges_by_value.values() {
            let of_value = distinct_keys(lake, &config, ranges).await?;
            keys.extend_from(&of_value, 0..of_value.len());
        }
        count += tasks::cpu(keys.bytes(), move || Ok(count_repeated(&keys))).await?;
    }
    Ok(count)
}

/// The keys that some ranges write or delete.
async fn distinct_keys(lake: &Lake, config: &Arc<TableConfig>, ranges: &[&Range]) -> Result<Keys> {
    let side_config = writes_config(config)?;
    let mut keys = Keys::default();
    for range in ranges {
        let deleted = read_deleted_keys(lake, range.deleted_keys.clone()).await?;
        keys.extend_from(&deleted, 0..deleted.len());

        let file_lists =
            [(&range.files, config), (&range.candidates, config), (&range.writes, &side_config)];
        for (files, config) in file_lists {
            for add in files {
                let file = Arc::new(DataFile::new(add.clone(), config)?);
                let written = KeyIndex::for_reads(lake, config).keys_of(&file).await?;
                keys.extend_from(&written, 0..written.len());
            }
        }
    }
    tasks::cpu(keys.bytes(), move || Ok(keys.distinct())).await
}

fn count_repeated(keys: &Keys) -> u64 {
    let rows = keys.sorted_rows();
    let runs = rows.chunk_by(|&row, &next| keys.get(row as usize) == keys.get(next as usize));
    runs.filter(|run| run.len() > 1).count() as u64
}

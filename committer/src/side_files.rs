//! The files in which a range keeps what its data files cannot hold, until its commit.
//!
//! They are the keys that it deletes and, under merge rules, its unfolded writes. No version needs
//! them, so vacuum removes them once they are older than the retention.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Fields};
use freshlake_core::internal::config::for_side_files;
use freshlake_core::internal::counters::Counters;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::index::KeyIndex;
use freshlake_core::internal::index::sidecar::{self, SortedKeys};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Add;
use freshlake_core::internal::merge::{Sorted, gather, gathered, merge};
use freshlake_core::internal::parquet::read::FileReader;
use freshlake_core::internal::parquet::rolling::{Destination, RollingWriter};
use freshlake_core::internal::tasks::{self, Stream};
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{checksum, marker, stored};
use freshlake_core::{Result, TableConfig};
use freshlake_store_api::internal::Keys;
use futures::TryStreamExt;

pub const DELETES_FOLDER: &str = "_freshlake/deletes";
pub const WRITES_FOLDER: &str = "_freshlake/writes";

/// Returns the file's path, or `None` if there are no keys.
pub async fn store_deleted_keys(
    lake: &Lake,
    keys: Keys,
    written: &Written,
) -> Result<Option<String>> {
    if keys.is_empty() {
        return Ok(None);
    }
    let path = format!("{DELETES_FOLDER}/{}.keys", lake.env().new_id().simple());
    let owner = path.clone();
    let work_bytes = keys.bytes();
    let encode = move || Ok(SortedKeys::sort(keys).into_list(&owner));
    let bytes = tasks::cpu(work_bytes, encode).await?;

    written.note(&path);
    lake.storage().put(&path, bytes).await?;
    Ok(Some(path))
}

pub async fn read_deleted_keys(lake: &Lake, path: Option<String>) -> Result<Keys> {
    let Some(path) = path else { return Ok(Keys::default()) };
    let bytes = lake.storage().get(&path).await?;
    tasks::cpu(bytes.len(), move || sidecar::decode_keys(&bytes, &path, &path)).await
}

/// Stores every row of some stored batches, in order of key and offset.
pub async fn store_writes(
    lake: &Lake,
    table: &Arc<TableConfig>,
    readers: Vec<Stream<RecordBatch>>,
    written: &Written,
) -> Result<Vec<Add>> {
    let destination = Destination::side_folder(WRITES_FOLDER);
    let mut files = RollingWriter::new(lake, &writes_config(table)?, destination, written);
    let order = |mut window: Sorted| {
        window.order_by_offset()?;
        Ok(gather(window.batches, window.picks))
    };
    let mut batches = merge(readers, table, order).map_ok(gathered).try_flatten();
    while let Some(batch) = batches.try_next().await? {
        files.write(batch).await?;
    }
    files.finish().await
}

/// Reads what [`store_writes`] stored: all of it, or `only` the writes of some sorted keys.
pub fn read_writes(
    lake: &Lake,
    table: &TableConfig,
    files: &[Add],
    only: Option<&Arc<Keys>>,
) -> Result<Stream<RecordBatch>> {
    let config = writes_config(table)?;
    let mut streams = Vec::with_capacity(files.len());
    for add in files {
        let file = Arc::new(DataFile::new(add.clone(), &config)?);
        streams.push(tasks::lazy(open_writes(lake.clone(), config.clone(), file, only.cloned())));
    }
    Ok(stored::concat(streams))
}

async fn open_writes(
    lake: Lake,
    config: Arc<TableConfig>,
    file: Arc<DataFile>,
    only: Option<Arc<Keys>>,
) -> Result<Stream<RecordBatch>> {
    checksum::check_once(&lake, &file).await?;
    let reader =
        FileReader::open(&lake, &config, &file, config.schema(), &Counters::default()).await?;
    let rows = match only {
        None => reader.all_rows(),
        Some(keys) => {
            KeyIndex::for_reads(&lake, &config).locate(&file, &keys).await?.iter().collect()
        }
    };
    Ok(reader.read(rows, |batch, _| Ok(batch)))
}

/// The stored columns. They always include the marker, which staged writes may have before the table.
pub fn writes_config(table: &TableConfig) -> Result<Arc<TableConfig>> {
    let mut fields: Vec<FieldRef> = table.internal.stored_schema.fields().to_vec();
    if table.internal.rules.marker_place.is_none() {
        fields.push(Arc::new(marker::field()));
    }
    for_side_files(&Fields::from(fields), table.key().to_vec())
}

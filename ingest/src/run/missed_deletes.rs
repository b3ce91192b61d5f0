//! Counting the Debezium deletes that find no row.
//!
//! A delete has true values only in the columns of its table's replica identity, and fillers in the
//! rest. Under a key with any other column it deletes nothing, and the table keeps a dead row.

use std::collections::HashMap;

use anyhow::Result;
use freshlake::arrow::array::BooleanArray;
use freshlake::arrow::compute::filter_record_batch;
use freshlake::{RowKind, Writer};

use super::shape::{Shaped, key_hashes};
use crate::output::counted;

/// How many of the deletes among rows that are about to be written have no row to delete.
pub async fn count(writer: &Writer, shaped: &Shaped) -> Result<u64> {
    let is_delete: BooleanArray =
        shaped.rows.iter().map(|row| Some(row.kind == RowKind::Delete)).collect();
    if is_delete.true_count() == 0 {
        return Ok(0);
    }
    let config = writer.table().config();
    let deletes = filter_record_batch(&shaped.batch, &is_delete)?;
    let found = match writer.view().await?.get(&deletes).await {
        // The write will name the row.
        Err(freshlake::Error::InvalidRow { .. }) => return Ok(0),
        found => found?,
    };

    let mut has_row: HashMap<_, _> =
        key_hashes(&found, &config)?.into_iter().map(|key| (key, true)).collect();
    let mut missed = 0;
    for (row, key) in shaped.rows.iter().zip(key_hashes(&shaped.batch, &config)?) {
        let had_row = has_row.insert(key, row.kind.is_upsert()) == Some(true);
        missed += u64::from(row.kind == RowKind::Delete && !had_row);
    }
    Ok(missed)
}

pub fn warning(missed: u64) -> String {
    format!(
        "warning: {} found no row. Either the row was never ingested, or the key has a column that the source's deletes lack: key the table by the source's primary key, or set REPLICA IDENTITY FULL on the source table",
        counted(missed, "delete")
    )
}

//! Applying Delta's change data feed, whose rows of one commit come in no order.
//!
//! An update is a preimage, which deletes its key, and a postimage, which writes one. Where the
//! postimage comes first, the preimage must not delete what that has just written. So the keys that
//! a *group* of rows has written are remembered, and the group's deletes of them are passed over.
//!
//! A group is one commit if the feed has its `_commit_version`. Otherwise it is a stretch of update
//! images that ends once it has as many of the one kind as of the other. Without versions,
//! values tell more: a preimage that differs from its key's last postimage must be older than that.

use std::collections::{HashMap, HashSet};
use std::iter::zip;

use anyhow::Result;
use freshlake::TableConfig;
use freshlake::arrow::array::AsArray;
use freshlake::arrow::compute::cast;
use freshlake::arrow::datatypes::{DataType, Int64Type};

use super::shape::{Shaped, key_hashes, row_hashes};
use crate::input::cells::{Problem, Row};

const VERSION_COLUMN: &str = "_commit_version";
const TIMESTAMP_COLUMN: &str = "_commit_timestamp";
/// About 64 MiB of memory for a group, and twice that for the postimages.
const MAX_REMEMBERED_KEYS: usize = 3_500_000;

#[derive(Default)]
pub struct UpdateImages {
    group: Group,
    /// For the keys whose last row is a postimage, a hash of its values.
    postimages: HashMap<u128, u64>,
}

#[derive(Default)]
struct Group {
    written: HashSet<u128>,
    has_forgotten: bool,
    /// The group's postimages, less its preimages.
    balance: i64,
    version: Option<i64>,
}

impl UpdateImages {
    pub fn check(&mut self, shaped: Shaped, config: &TableConfig) -> Result<Shaped> {
        let versions = shaped
            .batch
            .column_by_name(VERSION_COLUMN)
            .map(|versions| cast(versions, &DataType::Int64))
            .transpose()?;
        if versions.is_none()
            && self.postimages.is_empty()
            && !shaped.rows.iter().any(|row| row.is_update_image)
        {
            return Ok(shaped);
        }
        let mut versions =
            versions.iter().flat_map(|versions| versions.as_primitive::<Int64Type>());
        let mut outdated = Vec::new();
        let mut problems = Vec::new();
        let mut values = shaped.batch.clone();
        if let Ok(column) = values.schema_ref().index_of(TIMESTAMP_COLUMN) {
            values.remove_column(column);
        }
        let hashes = zip(key_hashes(&shaped.batch, config)?, row_hashes(&values)?);
        for (row, (key, values)) in zip(&shaped.rows, hashes) {
            let version = versions.next().flatten();
            let is_older = version.is_none() && self.is_older_than_postimage(row, key, values);
            match self.group.applies(row, key, version) {
                Ok(true) if !is_older => {}
                Ok(_) => outdated.push(row.record),
                Err(cause) => problems.push(Problem::new(row.record, None, cause).fatal()),
            }
        }
        shaped.without(outdated, problems)
    }

    fn is_older_than_postimage(&mut self, row: &Row, key: u128, values: u64) -> bool {
        let last = self.postimages.remove(&key);
        if !row.is_update_image {
            return false;
        }
        if !row.kind.is_upsert() {
            return last.is_some_and(|last| last != values);
        }
        // The images of one update are never this far apart unless they are in one group.
        if self.postimages.len() == MAX_REMEMBERED_KEYS {
            self.postimages.clear();
        }
        self.postimages.insert(key, values);
        false
    }
}

impl Group {
    fn applies(&mut self, row: &Row, key: u128, version: Option<i64>) -> Result<bool, String> {
        match (version, self.version) {
            (None, _) if !row.is_update_image => return Ok(true),
            (None, _) if self.balance == 0 => self.restart(),
            (Some(version), Some(last)) if version < last => {
                return Err(format!(
                    "`{VERSION_COLUMN}` falls from {last} to {version}, so an older change would replace a newer one; sort the input by that column"
                ));
            }
            (Some(_), last) if version != last => self.restart(),
            _ => {}
        }
        self.version = version;
        self.balance += if row.kind.is_upsert() { 1 } else { -1 };

        if row.kind.is_upsert() {
            if self.written.len() < MAX_REMEMBERED_KEYS {
                self.written.insert(key);
            } else {
                self.has_forgotten = true;
            }
            Ok(true)
        } else if self.written.contains(&key) {
            Ok(false)
        } else if self.has_forgotten {
            Err(format!(
                "this delete follows more than {MAX_REMEMBERED_KEYS} new rows of its commit; sort each commit's deletes and preimages before its other rows"
            ))
        } else {
            Ok(true)
        }
    }

    fn restart(&mut self) {
        *self = Self::default();
    }
}

//! Writing one shard's rows as data files, in whichever partitions they belong to.
//!
//! A shard is usually within one partition, and its rows go straight to one [`RollingWriter`]. If
//! keys cross partitions, rows wait until there are enough to give each partition a useful share, and
//! then go to that partition's writer. Either way a file has its rows in the order of their writing.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use freshlake_store_api::internal::batch_bytes;

use super::rolling::{Destination, RollingWriter};
use crate::base::{Result, tasks};
use crate::files::written::Written;
use crate::table::log::action::Add;
use crate::table::routing::by_partition;
use crate::table::{Lake, TableConfig};

/// How many bytes of rows are split among the partitions at once.
const SPLIT_BYTES: usize = 16 << 20;

/// An unfinished file is in memory. So once they hold this many bytes of rows, all are finished.
const MAX_OPEN_BYTES: usize = 256 << 20;

/// After an error, some rows may be lost, so the writer must not be used again.
pub enum ShardWriter {
    OnePartition(Box<RollingWriter>),
    AnyPartition(Splitter),
}

impl ShardWriter {
    /// If keys cross partitions, the destination's partition is ignored.
    pub fn new(
        lake: &Lake,
        config: &Arc<TableConfig>,
        destination: Destination,
        written: &Written,
    ) -> Self {
        if !config.internal.key_crosses_partitions {
            return RollingWriter::new(lake, config, destination, written).into();
        }
        Self::AnyPartition(Splitter {
            lake: lake.clone(),
            config: config.clone(),
            destination,
            written: written.clone(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            writers: BTreeMap::new(),
            open_bytes: 0,
            files: Vec::new(),
        })
    }

    /// Adds rows that have the table's columns by name. All batches must have one schema.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match self {
            Self::OnePartition(writer) => writer.write(batch).await,
            Self::AnyPartition(splitter) => splitter.write(batch).await,
        }
    }

    /// Does now what it can of [`finish`](Self::finish) without waiting for storage.
    pub async fn encode(&mut self) -> Result<()> {
        match self {
            Self::OnePartition(writer) => writer.encode().await,
            Self::AnyPartition(splitter) => splitter.split().await,
        }
    }

    /// Stores the last files, and returns the `add` actions of all.
    pub async fn finish(self) -> Result<Vec<Add>> {
        match self {
            Self::OnePartition(writer) => writer.finish().await,
            Self::AnyPartition(mut splitter) => {
                splitter.split().await?;
                splitter.finish_open_files().await?;
                Ok(splitter.files)
            }
        }
    }
}

impl From<RollingWriter> for ShardWriter {
    fn from(writer: RollingWriter) -> Self {
        Self::OnePartition(Box::new(writer))
    }
}

pub struct Splitter {
    lake: Lake,
    config: Arc<TableConfig>,
    destination: Destination,
    written: Written,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    /// By the partition's folder.
    writers: BTreeMap<String, RollingWriter>,
    open_bytes: usize,
    files: Vec<Add>,
}

impl Splitter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.waiting_bytes += batch_bytes(&batch);
        self.waiting.push(batch);
        if self.waiting_bytes >= SPLIT_BYTES {
            self.split().await?;
        }
        if self.open_bytes >= MAX_OPEN_BYTES {
            self.finish_open_files().await?;
        }
        Ok(())
    }

    async fn split(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        let bytes = std::mem::take(&mut self.waiting_bytes);
        let config = self.config.clone();
        let shares = tasks::cpu(bytes, move || split_by_partition(&batches, &config)).await?;

        self.open_bytes += bytes;
        for (folder, rows) in shares {
            let writer = self.writers.entry(folder).or_insert_with_key(|folder| {
                let destination =
                    Destination { partition: folder.as_str().into(), ..self.destination.clone() };
                RollingWriter::new(&self.lake, &self.config, destination, &self.written)
            });
            writer.write(rows).await?;
        }
        Ok(())
    }

    async fn finish_open_files(&mut self) -> Result<()> {
        self.open_bytes = 0;
        let writers = std::mem::take(&mut self.writers);
        let finishes: Vec<_> = writers.into_values().map(RollingWriter::finish).collect();
        self.files.extend(tasks::try_all(finishes).await?.into_iter().flatten());
        Ok(())
    }
}

fn split_by_partition(
    batches: &[RecordBatch],
    config: &TableConfig,
) -> Result<Vec<(String, RecordBatch)>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let rows = concat_batches(first.schema_ref(), batches)?;
    let mut shares = Vec::new();
    for (folder, members) in by_partition(&rows, config)? {
        shares.push((folder, take_record_batch(&rows, &UInt32Array::from(members))?));
    }
    Ok(shares)
}

//! What the table remembers of each file, so that a second run adds only what is missing.
//!
//! It is kept in source positions, which commit atomically with the rows. A durable store can also
//! hold rows past the committed position, and only some shards' share of the last write. So before
//! a file's first row goes to one, the table notes that the file is *open* on that tail. The next
//! run then gives the same rows the same offsets, and each shard skips those that it has.

use std::path::Path;

use anyhow::{Result, bail};
use freshlake::store::TailId;
use freshlake::{Snapshot, WriteBatch, Writer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::input::{Chunk, Input, fingerprint};

/// How far a file is ingested.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub records: i64,
    /// A hash of those records, if they are text.
    pub records_hash: i64,
    /// The offset of the next record's first row.
    pub next_offset: i64,
    /// The file's size and hash, where they matter: for a binary format, and while it is open.
    bytes: i64,
    bytes_hash: i64,
    /// The durable tail that it is open on, or 0.
    open_on: i64,
}

impl Position {
    fn parts(&mut self) -> [(&'static str, &mut i64); 6] {
        [
            ("records", &mut self.records),
            ("records-hash", &mut self.records_hash),
            ("next-offset", &mut self.next_offset),
            ("bytes", &mut self.bytes),
            ("bytes-hash", &mut self.bytes_hash),
            ("open-on", &mut self.open_on),
        ]
    }

    fn read(snapshot: &Snapshot, file: &str) -> Self {
        let mut position = Self::default();
        position.parts().into_iter().for_each(|(part, value)| {
            *value = snapshot.source_position(&source(part, file)).unwrap_or(0)
        });
        position
    }

    pub fn attach(&self, file: &str, batch: WriteBatch) -> WriteBatch {
        self.clone()
            .parts()
            .into_iter()
            .fold(batch, |batch, (part, value)| batch.source_position(source(part, file), *value))
    }

    /// Moves past some records of a chunk, each of which takes `stride` offsets.
    pub fn advance(&mut self, chunk: &Chunk, records: std::ops::Range<usize>, stride: i64) {
        if let Chunk::Text(syntax, all) = chunk {
            let start = if self.records == 0 {
                xxh3_64_with_seed(syntax.header().as_bytes(), 0)
            } else {
                self.records_hash as u64
            };
            self.records_hash = all[records.clone()]
                .iter()
                .fold(start, |hash, record| xxh3_64_with_seed(&record.raw, hash))
                as i64;
        }
        self.records += records.len() as i64;
        self.next_offset = self.next_offset.saturating_add(records.len() as i64 * stride);
    }

    /// Fails if another run has moved the file on since `self` was read.
    pub async fn check_unmoved(&self, writer: &Writer, file: &str) -> Result<()> {
        let now = Self::read(&writer.table().snapshot().await?, file);
        anyhow::ensure!(
            (now.records, now.records_hash) == (self.records, self.records_hash),
            "another run is ingesting {file}; run this again when it has ended"
        );
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.open_on != 0
    }

    pub fn close(&mut self) {
        self.open_on = 0;
    }

    /// Whether a file still starts with the bytes that it had.
    pub fn has_same_bytes(&self, input: &Input) -> Result<bool> {
        Ok(fingerprint(&input.path, self.bytes as u64)? == self.bytes_hash)
    }

    pub fn note_bytes(&mut self, input: &Input) -> Result<()> {
        self.bytes = input.bytes.unwrap_or(0) as i64;
        self.bytes_hash = fingerprint(&input.path, self.bytes as u64)?;
        Ok(())
    }
}

/// The format's version is part of every name.
const PREFIX: &str = "ingest/1/";

fn source(part: &str, file: &str) -> String {
    format!("{PREFIX}{part}/{file}")
}

/// The name that a file is known by.
pub fn identity(path: &Path) -> Result<String> {
    Ok(path.canonicalize()?.display().to_string())
}

pub fn other_contents(input: &Input) -> anyhow::Error {
    anyhow::anyhow!(
        "{} was ingested before, but no longer starts with the same rows; to add it as a new file, give --replaced",
        input.name()
    )
}

/// Where a run takes up a file.
pub struct Start {
    pub position: Position,
    /// Rows past the position may be in the table or the tail, so they must get the same offsets.
    pub is_replay: bool,
}

pub struct Journal {
    durable_tail: Option<TailId>,
    pub takes_replaced: bool,
}

impl Journal {
    pub fn new(durable_tail: Option<TailId>, takes_replaced: bool) -> Self {
        Self { durable_tail, takes_replaced }
    }

    pub fn is_durable(&self) -> bool {
        self.durable_tail.is_some()
    }

    pub fn open(&self, position: &mut Position) {
        position.open_on = self.durable_tail.map_or(0, TailId::get);
    }

    /// Settles any file that an interrupted run left open, and returns it if it has rows past its
    /// position. No other rows may be written until that one is taken up again.
    pub async fn interrupted(&self, writer: &Writer) -> Result<Option<String>> {
        // In this order, so that rows which a background commit moves meanwhile are seen in one place.
        let (has_tail_rows, snapshot) =
            (writer.metrics().tail.total().rows > 0, writer.table().snapshot().await?);
        let open = snapshot
            .source_positions()
            .filter(|(_, tail)| *tail != 0)
            .filter_map(|(name, _)| name.strip_prefix(&source("open-on", "")).map(str::to_owned));
        for file in open.collect::<Vec<_>>() {
            let mut position = Position::read(&snapshot, &file);
            let tail = Some(TailId::new(position.open_on));
            let passed = snapshot
                .watermarks()
                .filter(|(_, watermark)| watermark.get() > position.next_offset);
            let (ours, others): (Vec<_>, Vec<_>) =
                passed.partition(|(shard, _)| snapshot.internal.last_tail(shard) == tail);
            let is_in_tail = self.durable_tail == tail && has_tail_rows;
            match (is_in_tail || !ours.is_empty(), self.durable_tail == tail && others.is_empty()) {
                (true, true) => return Ok(Some(file)),
                (true, false) if ours.is_empty() => bail!(
                    "this store holds rows of an interrupted ingest of {file}, and the table has had other rows since; remove the store's folder, and ingest that file again"
                ),
                (true, false) if !self.takes_replaced => bail!(
                    "an interrupted ingest of {file} left rows past its recorded position; run it again with the --store that it had, or give --replaced to leave it as it is"
                ),
                // Only its own store can tell that nothing lies past its position.
                (false, _) if self.durable_tail != tail => {}
                _ => settle(writer, &file, &mut position).await?,
            }
        }
        Ok(None)
    }

    /// `interrupted` is what [`interrupted`](Self::interrupted) found; it is cleared once dealt with.
    pub async fn start(
        &self,
        writer: &Writer,
        file: Option<&str>,
        interrupted: &mut Option<String>,
    ) -> Result<Start> {
        let snapshot = writer.table().snapshot().await?;
        let position = file.map(|file| Position::read(&snapshot, file)).unwrap_or_default();
        Ok(Start {
            is_replay: interrupted.take_if(|open| Some(open.as_str()) == file).is_some(),
            position,
        })
    }

    /// Called before the first row of another input than the interrupted one.
    pub async fn pass_over(&self, writer: &Writer, interrupted: &str) -> Result<()> {
        if !self.takes_replaced {
            bail!(
                "an interrupted ingest of {interrupted} left rows in this store; ingest that file first, or give --replaced to leave it as it is"
            );
        }
        settle(
            writer,
            interrupted,
            &mut Position::read(&writer.table().snapshot().await?, interrupted),
        )
        .await
    }
}

async fn settle(writer: &Writer, file: &str, position: &mut Position) -> Result<()> {
    position.close();
    commit_position(writer, file, position).await
}

pub async fn commit_position(writer: &Writer, file: &str, position: &Position) -> Result<()> {
    writer
        .write(
            position.attach(
                file,
                freshlake::arrow::array::RecordBatch::new_empty(
                    writer.table().config().schema().clone(),
                )
                .into(),
            ),
        )
        .await?;
    writer.commit().await?;
    Ok(())
}

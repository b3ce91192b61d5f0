//! What the table remembers of each file, so that a second run adds only what is missing. It is kept
//! in source positions, which commit atomically with the rows.

use std::path::Path;

use anyhow::{Result, bail};
use freshlake::arrow::array::RecordBatch;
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
    pub open_on: i64,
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

    pub fn read(snapshot: &Snapshot, file: &str) -> Self {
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
                xxh3_64_with_seed(syntax.header(), 0)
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

    /// Commits it, with whatever rows the writer holds.
    pub async fn commit(&self, writer: &Writer, file: &str) -> Result<()> {
        let no_rows = RecordBatch::new_empty(writer.table().config().schema().clone());
        writer.write(self.attach(file, no_rows.into())).await?;
        writer.commit().await?;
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

/// Marks the table as fed by `--offset-column`.
pub fn mark_offset_column(batch: WriteBatch, column: &str) -> WriteBatch {
    batch.source_position(source("offset-column", column), 1)
}

/// The `--offset-column` that feeds the table, if one does.
pub fn offset_column(snapshot: &Snapshot) -> Option<&str> {
    let prefix = source("offset-column", "");
    snapshot.source_positions().find_map(|(name, _)| name.strip_prefix(&prefix))
}

/// Notes the offsets that the writer assigns to rows which have no file.
pub fn mark_assigned(batch: WriteBatch, next_offset: i64) -> WriteBatch {
    batch.source_position(source("next-offset", "-"), next_offset)
}

/// One past the last offset that a row was given because it came without one.
pub fn assigned_end(snapshot: &Snapshot) -> i64 {
    let prefix = source("next-offset", "");
    let ends = snapshot.source_positions().filter(|(name, _)| name.starts_with(&prefix));
    ends.map(|(_, end)| end).max().unwrap_or(0)
}

/// The files that are open on some durable tail.
pub fn open_files(snapshot: &Snapshot) -> Result<Vec<String>> {
    let is_newer = |name: &str| {
        let version = name.strip_prefix("ingest/").and_then(|rest| rest.split_once('/'));
        version.is_some_and(|(version, _)| version.parse().is_ok_and(|version: u32| version > 1))
    };
    // Without their positions, every file would be added again.
    if snapshot.source_positions().any(|(name, _)| is_newer(name)) {
        bail!("a later release has ingested into this table; upgrade Freshlake");
    }
    let open = snapshot.source_positions().filter(|(_, tail)| *tail != 0);
    Ok(open
        .filter_map(|(name, _)| Some(name.strip_prefix(&source("open-on", ""))?.into()))
        .collect())
}

/// Each ingested file with its number of records, and the positions that are not ingest's.
pub fn files_among(snapshot: &Snapshot) -> [Vec<(&str, i64)>; 2] {
    let (ours, others): (Vec<_>, _) =
        snapshot.source_positions().partition(|(name, _)| name.starts_with(PREFIX));
    let records = source("records", "");
    [
        ours.into_iter()
            .filter_map(|(name, count)| Some((name.strip_prefix(&records)?, count)))
            .collect(),
        others,
    ]
}

/// The name that a file is known by.
pub fn identity(path: &Path) -> Result<String> {
    Ok(path.canonicalize()?.display().to_string())
}

pub fn other_contents(input: &Input) -> anyhow::Error {
    anyhow::anyhow!(
        "{} was ingested before, but no longer starts with the same rows; if its last line was half written then, ingest its later rows from another file; to add all of it again, give --replaced",
        input.name()
    )
}

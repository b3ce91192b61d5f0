//! Taking up a file that a run with a durable store did not finish.
//!
//! Such a store can hold rows past the committed position, and only some shards' share of the last
//! write. So before a file's first row goes to one, the table notes that the file is *open* on that
//! tail. The next run then gives the same rows the same offsets, and each shard skips those it has.

use anyhow::{Result, bail};
use freshlake::store::TailId;
use freshlake::{Snapshot, Writer};

use super::position::{Position, open_files};

/// Where a run takes up a file.
pub struct Start {
    pub position: Position,
    /// Rows past the position may be in the table or the tail, so they must get the same offsets.
    pub is_replay: bool,
}

pub struct Journal {
    durable_tail: Option<TailId>,
    abandons_interrupted: bool,
}

impl Journal {
    pub fn new(durable_tail: Option<TailId>, abandons_interrupted: bool) -> Self {
        Self { durable_tail, abandons_interrupted }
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
        for file in open_files(&snapshot)? {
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
                (true, false) if !self.abandons_interrupted => bail!(
                    "an interrupted ingest of {file} left rows past its recorded position; run it again with the --store that it had, or give --abandon-interrupted to leave it as it is"
                ),
                // Only its own store can tell that nothing lies past its position.
                (false, _) if self.durable_tail != tail => {}
                _ => settle(writer, &file, &mut position).await?,
            }
        }
        Ok(None)
    }

    /// `interrupted` is what [`interrupted`](Self::interrupted) found; it is cleared once dealt with.
    pub fn start(
        &self,
        snapshot: &Snapshot,
        file: Option<&str>,
        interrupted: &mut Option<String>,
    ) -> Start {
        Start {
            position: file.map(|file| Position::read(snapshot, file)).unwrap_or_default(),
            is_replay: interrupted.take_if(|open| Some(open.as_str()) == file).is_some(),
        }
    }

    /// Called before the first row of another input than the interrupted one.
    pub async fn pass_over(&self, writer: &Writer, interrupted: &str) -> Result<()> {
        if !self.abandons_interrupted {
            bail!(
                "an interrupted ingest of {interrupted} left rows in this store; ingest that file first, or give --abandon-interrupted to leave it as it is"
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
    position.commit(writer, file).await
}

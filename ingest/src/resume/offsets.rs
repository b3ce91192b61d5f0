//! The positions in which a table remembers each partition of a topic.
//!
//! One is the offset to read next, which every write moves with a check. Two more are a *fingerprint* of
//! the last message. A topic that has been made again has the same name, and soon the same offsets too, so
//! only a message that differs gives it away.

use std::ops::Range;

use freshlake::{Snapshot, WriteBatch};

use super::stored;
use crate::decode::messages::Messages;

const LAST_OFFSET: &str = "last-offset";
const LAST_TIMESTAMP: &str = "last-timestamp";

/// What the table has of one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stored {
    /// `None` if the table has never had the partition.
    pub next_offset: Option<i64>,
    /// `None` if no message with a time has been taken.
    pub last: Option<Fingerprint>,
}

/// What tells the last message that the table has from another in its place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    /// Its place.
    pub offset: i64,
    /// The time that its producer or the broker gave it.
    pub timestamp_ms: i64,
}

impl Stored {
    /// The partition's positions in this version of the table.
    pub fn read(snapshot: &Snapshot, topic: &str, partition: i32) -> Self {
        let next_offset = snapshot.source_position(&position_name(topic, partition));
        let part = |part| snapshot.source_position(&part_name(part, topic, partition));
        let last = part(LAST_OFFSET).zip(part(LAST_TIMESTAMP));
        let last = last.map(|(offset, timestamp_ms)| Fingerprint { offset, timestamp_ms });
        // A position that was set back after a loss leaves the old topic's fingerprint ahead of it.
        Self { next_offset, last: last.filter(|last| Some(last.offset) < next_offset) }
    }
}

/// The format's version is part of it.
fn position_name(topic: &str, partition: i32) -> String {
    format!("kafka/1/{topic}/{partition}")
}

fn part_name(part: &str, topic: &str, partition: i32) -> String {
    stored::name(part, &format!("kafka/{topic}/{partition}"))
}

/// Makes a write or a commit move the position past these records, by calling its `move_position`.
pub fn attach<T>(
    carrier: T,
    move_position: fn(T, String, Option<i64>, i64) -> T,
    messages: &Messages,
    records: &Range<usize>,
) -> T {
    let (from, to) = messages.span(records);
    move_position(carrier, position_name(&messages.topic, messages.partition), from, to)
}

/// Makes a write move the position past these records, and leave the last one's fingerprint.
pub fn attach_to_write(
    batch: WriteBatch,
    messages: &Messages,
    records: &Range<usize>,
) -> WriteBatch {
    let batch = attach(batch, WriteBatch::move_position, messages, records);
    let last = if records.end == messages.envelopes.len() {
        messages.last
    } else {
        messages.envelopes[records.clone()].last().copied()
    };
    let Some(last) = last else { return batch };
    let Some(timestamp_ms) = last.timestamp_ms else { return batch };
    let name = |part| part_name(part, &messages.topic, messages.partition);
    batch
        .source_position(name(LAST_OFFSET), last.offset)
        .source_position(name(LAST_TIMESTAMP), timestamp_ms)
}

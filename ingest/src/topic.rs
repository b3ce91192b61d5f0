//! The contract between the run loop and the client of a message broker. It is for the crates of
//! Freshlake's own sources, and none of it is stable.
//!
//! A topic is read in *passes*. Each starts from the positions that the table has, and the writes of its
//! batches move them on. A pass ends when the run is fenced, or when the partitions are shared out anew. The
//! run then commits what it still can, and begins another.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use freshlake::Snapshot;
use freshlake::arrow::array::RecordBatch;

pub use crate::resume::offsets::{Fingerprint, Stored};

/// Its calls block.
pub trait Topic: Send {
    /// The topic's own name, by which the table knows it.
    fn name(&self) -> &str;

    /// Forgets all that it has read ahead. It sends no request yet.
    fn begin(&mut self, pass: Pass);

    /// A batch of at most `most` messages, if one comes in time.
    fn poll(&mut self, most: usize, wait: Duration) -> Result<Polled, Failure>;

    /// Is told now and then what the table has, and once more when a pass is over.
    fn committed(&mut self, snapshot: &Snapshot, is_pass_over: bool);
}

pub struct Pass {
    /// `None` asks for a sample from the start of every partition, in which the first key is decoded too.
    pub table: Option<Snapshot>,
    pub follows: bool,
    pub is_debezium: bool,
}

pub enum Polled {
    Batch(Batch),
    Nothing,
    /// The broker or the registry does not answer. The next poll tries again.
    Away(String),
    /// Messages are lost, and the caller has accepted that.
    Loss(String),
    /// The pass must end, since this process now has other partitions.
    Reassigned,
    /// It has given all that there was when the run began.
    End,
}

pub enum Failure {
    Unreadable(String),
    Loss(String),
}

/// Consecutive messages of one partition. It may have none, and only move the position.
pub struct Batch {
    pub partition: i32,
    /// The `to` of the partition's last batch in this pass, or else its position in the table.
    pub from: Option<i64>,
    pub to: i64,
    pub messages: Vec<TopicMessage>,
    /// Their keys and values.
    pub bytes: Bytes,
    pub values: Values,
}

#[derive(Clone)]
pub struct TopicMessage {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    /// As text. It may be left out if the message has a value.
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    /// The message before it has the same key.
    pub repeats_key: bool,
}

pub enum Values {
    Json,
    /// A row for each message that has a value.
    Rows(RecordBatch),
    /// Why the batch's only message cannot be decoded.
    Refused(String),
}

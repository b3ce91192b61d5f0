//! A *run*: consecutive messages of one partition, as they were received.

use std::ops::Range;

use freshlake_ingest::topic::{Batch, TopicMessage, Values};

pub struct Run {
    pub partition: i32,
    /// The positions before and after it.
    pub from: Option<i64>,
    pub to: i64,
    pub messages: Vec<TopicMessage>,
    pub bytes: Vec<u8>,
}

/// A message as the client lends it.
pub struct Received<'a> {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Run {
    pub fn new(partition: i32, from: Option<i64>, to: i64) -> Self {
        Self { partition, from, to, messages: Vec::new(), bytes: Vec::new() }
    }

    pub fn push(&mut self, received: Received<'_>) {
        let Received { offset, timestamp_ms, key, value } = received;
        let previous_key =
            || self.messages.last().and_then(|previous| self.bytes_of(&previous.key));
        let repeats_key = value.is_none() && key.is_some() && key == previous_key();

        let key = key.map(|bytes| append(&mut self.bytes, bytes));
        let value = value.map(|bytes| append(&mut self.bytes, bytes));
        self.messages.push(TopicMessage { offset, timestamp_ms, key, value, repeats_key });
        self.to = offset.saturating_add(1);
    }

    pub fn bytes_of(&self, range: &Option<Range<usize>>) -> Option<&[u8]> {
        range.clone().map(|range| &self.bytes[range])
    }

    /// A batch that stands for some of the messages, and has none yet.
    pub fn empty_batch(&self, part: &Range<usize>) -> Batch {
        let before = |index: usize| self.messages.get(index).map_or(self.to, |next| next.offset);
        Batch {
            partition: self.partition,
            from: if part.start == 0 { self.from } else { Some(before(part.start)) },
            to: before(part.end),
            messages: Vec::new(),
            bytes: Default::default(),
            values: Values::Json,
        }
    }

    /// For messages that are JSON.
    pub fn into_batch(self) -> Batch {
        let Self { partition, from, to, messages, bytes } = self;
        Batch { partition, from, to, messages, bytes: bytes.into(), values: Values::Json }
    }
}

/// Returns where the bytes now are.
pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    buffer.extend_from_slice(bytes);
    buffer.len() - bytes.len()..buffer.len()
}

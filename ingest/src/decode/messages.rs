//! What a chunk's records have besides their values, if they are messages of a topic.

use std::ops::Range;
use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int64Array, StructArray, TimestampMicrosecondArray};
use freshlake::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use freshlake::arrow::error::ArrowError;
use freshlake::types::timestamp;

use super::cells::Row;
use super::record::Records;
use crate::message::Message;
use crate::topic::TopicMessage;

/// The name under which expressions see a message's metadata.
pub const KAFKA: &str = "kafka";

/// Consecutive messages of one partition.
pub struct Messages {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The partition's position before them, as the table and the earlier writes have it.
    pub from: Option<i64>,
    /// Its position after them, which may be well past the last.
    pub to: i64,
    /// One for each record.
    pub envelopes: Vec<Envelope>,
    /// The last of them, which may be no record.
    pub last: Option<Envelope>,
    /// How many messages among them are no record, since they rightly change nothing.
    pub skipped: u64,
    /// If the chunk is columnar and has tombstones: a JSON object for each row, with a tombstone's key.
    pub keys: Option<Records>,
    /// Why the chunk's only record could not be decoded.
    pub refusal: Option<Message>,
}

#[derive(Clone, Copy)]
pub struct Envelope {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    /// The message has no value. Its record has its key.
    pub is_tombstone: bool,
}

impl Envelope {
    pub fn of(message: &TopicMessage) -> Self {
        Self {
            offset: message.offset,
            timestamp_ms: message.timestamp_ms,
            is_tombstone: message.value.is_none(),
        }
    }
}

fn members() -> Fields {
    Fields::from(vec![
        Field::new("partition", DataType::Int64, true),
        Field::new("offset", DataType::Int64, true),
        Field::new("timestamp", timestamp(true), true),
    ])
}

pub fn kafka_field() -> FieldRef {
    Arc::new(Field::new_struct(KAFKA, members(), true))
}

impl Messages {
    /// The positions before and after some of the records.
    pub fn span(&self, records: &Range<usize>) -> (Option<i64>, i64) {
        let before = |record: usize| self.envelopes.get(record).map_or(self.to, |next| next.offset);
        let from = if records.start == 0 { self.from } else { Some(before(records.start)) };
        (from, before(records.end))
    }

    pub fn is_tombstone(&self, record: usize) -> bool {
        self.envelopes[record].is_tombstone
    }

    /// The value of [`kafka_field`] for each row.
    pub fn metadata_of(&self, rows: &[Row]) -> Result<ArrayRef, ArrowError> {
        let envelopes = rows.iter().map(|row| self.envelopes[row.record]);
        let times = envelopes.clone().map(|envelope| envelope.timestamp_ms?.checked_mul(1000));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_value(self.partition.into(), rows.len())),
            Arc::new(Int64Array::from_iter_values(envelopes.map(|envelope| envelope.offset))),
            Arc::new(times.collect::<TimestampMicrosecondArray>().with_data_type(timestamp(true))),
        ];
        Ok(Arc::new(StructArray::try_new(members(), columns, None)?))
    }
}

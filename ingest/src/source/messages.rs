//! From a topic's batch to a chunk of records. No I/O.

use std::ops::Range;
use std::sync::Arc;

use freshlake::TableConfig;
use freshlake::arrow::array::{RecordBatch, UInt32Array};
use freshlake::arrow::compute::take;
use freshlake::arrow::error::ArrowError;

use super::SourceChunk;
use crate::decode::messages::{Envelope, Messages};
use crate::decode::record::{Chunk, Records, Span, Syntax};
use crate::decode::shaped::all_nullable;
use crate::decode::tombstones::{Key, is_delete_event};
use crate::message::Message;
use crate::topic::{Batch, Values};

/// The record of a tombstone whose key names no row, which the table then refuses for its null key.
const NO_KEY: &str = "{}";

pub struct Chunker<'a> {
    pub topic: &'a Arc<str>,
    pub syntax: &'a Arc<Syntax>,
    /// `None` if there is no table yet.
    pub config: Option<&'a TableConfig>,
    /// What a tombstone's key must have.
    pub key_inputs: Option<&'a [String]>,
    pub records_before: u64,
}

impl Chunker<'_> {
    pub fn chunk(&self, batch: Batch) -> Result<SourceChunk, ArrowError> {
        let mut envelopes = Vec::with_capacity(batch.messages.len());
        let mut spans = Vec::with_capacity(batch.messages.len());
        // The tombstones' records, which follow the batch's bytes.
        let mut added = String::new();
        for (index, message) in batch.messages.iter().enumerate() {
            let bytes = match (&message.value, &batch.values) {
                (Some(value), _) => value.clone(),
                (None, Values::Refused(_)) if self.keyed_config().is_some() => {
                    message.key.clone().unwrap_or_default()
                }
                (None, _) => {
                    let Some(record) = self.record_of_tombstone(&batch, index) else { continue };
                    let start = batch.bytes.len() + added.len();
                    added += &record;
                    start..start + record.len()
                }
            };
            envelopes.push(Envelope::of(message));
            spans.push(Span::new(self.records_before + envelopes.len() as u64, bytes));
        }

        let mut messages = Messages {
            topic: self.topic.clone(),
            partition: batch.partition,
            from: batch.from,
            to: batch.to,
            skipped: (batch.messages.len() - envelopes.len()) as u64,
            envelopes,
            last: batch.messages.last().map(Envelope::of),
            keys: None,
            refusal: None,
        };
        let text = || {
            if added.is_empty() {
                batch.bytes.clone()
            } else {
                [&batch.bytes, added.as_bytes()].concat().into()
            }
        };
        let chunk = match &batch.values {
            Values::Json => Chunk::Text(self.syntax.clone(), Records::new(text(), spans)),
            Values::Refused(reason) => {
                messages.refusal = Some(Message::new(reason));
                Chunk::Text(self.syntax.clone(), Records::new(text(), spans))
            }
            Values::Rows(rows) if added.is_empty() => Chunk::Columnar(rows.clone()),
            Values::Rows(rows) => {
                messages.keys = Some(keys_of(&messages.envelopes, spans, added, batch.bytes.len()));
                Chunk::Columnar(with_null_rows(rows, &messages.envelopes)?)
            }
        };
        Ok(SourceChunk {
            chunk,
            records_before: self.records_before,
            bytes_read: 0,
            messages: Some(Arc::new(messages)),
        })
    }

    /// Only a keyed table has a use for tombstones.
    fn keyed_config(&self) -> Option<&TableConfig> {
        self.config.filter(|config| !config.key().is_empty())
    }

    /// `None` if it changes nothing.
    fn record_of_tombstone(&self, batch: &Batch, index: usize) -> Option<String> {
        let config = self.keyed_config()?;
        let bytes_of =
            |range: &Option<Range<usize>>| range.clone().map(|range| &batch.bytes[range]);
        let message = &batch.messages[index];
        let Syntax::Debezium(tables) = &**self.syntax else {
            let row = bytes_of(&message.key)
                .and_then(|key| Key::of(key, false)?.as_row(config, self.key_inputs?));
            return Some(row.unwrap_or_else(|| NO_KEY.into()));
        };

        let previous = batch.messages[..index].last().filter(|_| message.repeats_key);
        let follows_delete =
            previous.and_then(|previous| bytes_of(&previous.value)).is_some_and(is_delete_event);
        // A key does not say which table it is of.
        if follows_delete || tables.has_pattern() {
            return None;
        }
        Key::of(bytes_of(&message.key)?, true)?.as_event(config, self.key_inputs?)
    }
}

/// The tombstones' records, with an empty object for each other message.
fn keys_of(
    envelopes: &[Envelope],
    mut spans: Vec<Span>,
    mut added: String,
    start: usize,
) -> Records {
    let empty = added.len()..added.len() + NO_KEY.len();
    added += NO_KEY;
    for (Span { bytes, .. }, envelope) in spans.iter_mut().zip(envelopes) {
        *bytes = if envelope.is_tombstone {
            bytes.start - start..bytes.end - start
        } else {
            empty.clone()
        };
    }
    Records::new(added.into(), spans)
}

/// The rows, with one of nulls in the place of each tombstone.
fn with_null_rows(rows: &RecordBatch, envelopes: &[Envelope]) -> Result<RecordBatch, ArrowError> {
    let mut numbers = 0..;
    let indexes: UInt32Array = envelopes
        .iter()
        .map(|envelope| if envelope.is_tombstone { None } else { numbers.next() })
        .collect();
    let columns = rows.columns().iter().map(|column| take(column, &indexes, None));
    RecordBatch::try_new(all_nullable(rows.schema_ref()), columns.collect::<Result<_, _>>()?)
}

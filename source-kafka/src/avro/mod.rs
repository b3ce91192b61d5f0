//! Avro messages in Confluent's wire format: a zero byte, the id of a schema in four, and the datum.
//!
//! A run is cut wherever the schema changes. Plain messages become rows. Debezium's events become the JSON
//! that its other converter would have sent, so that one decoder gives both their meaning. A key is decoded
//! only if its message has no value, and becomes JSON too.

mod connect;
mod datums;
mod json;
mod limits;
mod registry;

use std::collections::HashMap;
use std::ops::Range;

use freshlake::arrow::array::StructArray;
use freshlake_ingest::topic::{Batch, TopicMessage, Values};

use self::datums::Schema;
use self::json::{Dialect, Json};
use self::registry::Registry;
use crate::client::Setback;
use crate::options::InvalidOptions;
use crate::run::{Run, append};

/// Messages with made-up ids must not fill memory.
const MAX_SCHEMAS: usize = 1000;

pub struct AvroDecoder {
    registry: Registry,
    /// `None` for an id that the registry does not know.
    schemas: HashMap<u32, Option<Schema>>,
}

#[derive(Clone, Copy)]
struct Framed<'a> {
    schema_id: u32,
    datum: &'a [u8],
}

fn unframe(bytes: &[u8]) -> Option<Framed<'_>> {
    let (id, datum) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some(Framed { schema_id: u32::from_be_bytes(*id), datum })
}

impl AvroDecoder {
    pub fn new(url: &str, login: Option<&str>) -> Result<Self, InvalidOptions> {
        Ok(Self { registry: Registry::new(url, login)?, schemas: HashMap::new() })
    }

    /// It fails only if a schema cannot be had. A message that cannot be decoded is a batch of its own.
    pub fn decode(
        &mut self,
        run: &Run,
        is_debezium: bool,
        is_sample: bool,
    ) -> Result<Vec<Batch>, Setback> {
        // A registry that lags behind its peers may have them by now.
        self.schemas.retain(|_, schema| schema.is_some());
        if self.schemas.len() > MAX_SCHEMAS {
            self.schemas.clear();
        }
        let first_key = run.messages.iter().position(|message| message.key.is_some());
        let sampled_key = first_key.filter(|_| is_sample && is_debezium);
        for (index, message) in run.messages.iter().enumerate() {
            let has_key_to_decode = message.value.is_none() || sampled_key == Some(index);
            let key = run.bytes_of(&message.key).filter(|_| has_key_to_decode);
            for framed in run.bytes_of(&message.value).into_iter().chain(key).filter_map(unframe) {
                self.fetch(framed.schema_id)?;
            }
        }

        let dialect = if is_debezium { Dialect::Connect } else { Dialect::Plain };
        let mut job =
            Job { schemas: &mut self.schemas, run, dialect, sampled_key, batches: Vec::new() };
        for part in parts_by_schema(run) {
            job.decode_or_halve(part);
        }
        Ok(job.batches)
    }

    fn fetch(&mut self, id: u32) -> Result<(), Setback> {
        if !self.schemas.contains_key(&id) {
            let unusable = |cause| {
                Setback::unreadable(format!("the Avro schema {id} cannot be used: {cause}"))
            };
            let schema =
                self.registry.schema(id)?.map(|text| Schema::parse(&text).map_err(unusable));
            self.schemas.insert(id, schema.transpose()?);
        }
        Ok(())
    }
}

/// Stretches of messages whose values have one schema. There is always at least one.
fn parts_by_schema(run: &Run) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut current = None;
    for (index, message) in run.messages.iter().enumerate() {
        let Some(value) = run.bytes_of(&message.value) else { continue };
        let id = unframe(value).map(|framed| framed.schema_id);
        if current.replace(id).is_some_and(|earlier| earlier != id) {
            parts.push(start..index);
            start = index;
        }
    }
    parts.push(start..run.messages.len());
    parts
}

struct Job<'a> {
    schemas: &'a mut HashMap<u32, Option<Schema>>,
    run: &'a Run,
    dialect: Dialect,
    /// The message whose key is wanted though it may have a value.
    sampled_key: Option<usize>,
    batches: Vec<Batch>,
}

impl Job<'_> {
    /// A bad message spoils the whole batch, which is halved until the bad ones stand alone.
    fn decode_or_halve(&mut self, part: Range<usize>) {
        match self.decode(&part) {
            Ok(batch) => self.batches.push(batch),
            Err(reason) if part.len() == 1 => self.refuse(part.start, reason),
            Err(_) => {
                let middle = part.start.midpoint(part.end);
                self.decode_or_halve(part.start..middle);
                self.decode_or_halve(middle..part.end);
            }
        }
    }

    fn refuse(&mut self, index: usize, reason: String) {
        let run = self.run;
        let original = &run.messages[index];
        let mut bytes = Vec::new();
        let mut copy = |range| run.bytes_of(range).map(|part| append(&mut bytes, part));
        let message = TopicMessage {
            key: copy(&original.key),
            value: copy(&original.value),
            ..original.clone()
        };
        self.batches.push(Batch {
            messages: vec![message],
            bytes: bytes.into(),
            values: Values::Refused(reason),
            ..run.empty_batch(&(index..index + 1))
        });
    }

    fn schema(&mut self, id: u32) -> Result<&mut Schema, String> {
        let schema = self.schemas.get_mut(&id).and_then(Option::as_mut);
        schema.ok_or_else(|| format!("the registry has no schema {id}"))
    }

    fn decode(&mut self, part: &Range<usize>) -> Result<Batch, String> {
        let run = self.run;
        let mut batch = run.empty_batch(part);
        batch.messages = run.messages[part.clone()].to_vec();
        let values = batch.messages.iter().filter_map(|message| run.bytes_of(&message.value));
        let framed: Option<Vec<Framed<'_>>> = values.map(unframe).collect();
        let framed = framed.ok_or(
            "the message is not Avro: it does not start with a zero byte and a schema's id",
        )?;

        let mut bytes = Vec::new();
        if let Some(first) = framed.first() {
            let dialect = self.dialect;
            let schema = self.schema(first.schema_id)?;
            if !schema.is_record {
                return Err("the message's Avro schema is not a record".into());
            }
            let rows = schema.decode(framed.iter().map(|framed| framed.datum))?;
            let valued = batch.messages.iter_mut().filter_map(|message| message.value.as_mut());
            if dialect == Dialect::Plain {
                for value in valued {
                    *value = 0..0;
                }
                batch.values = Values::Rows(rows);
            } else {
                let rows = StructArray::from(rows);
                for (row, value) in valued.enumerate() {
                    *value = Json { out: &mut bytes, dialect }.datum(
                        &rows,
                        row,
                        &schema.connect_schema,
                    )?;
                }
            }
        }

        for (message, index) in batch.messages.iter_mut().zip(part.clone()) {
            let is_wanted = message.value.is_none() || self.sampled_key == Some(index);
            let key = run.bytes_of(&message.key).filter(|_| is_wanted);
            message.key = key.map(|key| self.decode_key(key, &mut bytes)).transpose()?;
        }
        Ok(Batch { bytes: bytes.into(), ..batch })
    }

    /// Many producers send Avro values under keys of plain text.
    fn decode_key(&mut self, key: &[u8], out: &mut Vec<u8>) -> Result<Range<usize>, String> {
        let Some(framed) = unframe(key) else { return Ok(append(out, key)) };
        let dialect = self.dialect;
        let of_key = |reason| format!("its key: {reason}");
        let schema = self.schema(framed.schema_id).map_err(of_key)?;
        let row = schema.decode([framed.datum]).map_err(of_key)?;
        if schema.is_record {
            Json { out, dialect }.datum(&StructArray::from(row), 0, &schema.connect_schema)
        } else {
            Json { out, dialect: Dialect::Plain }.datum(row.column(0), 0, "")
        }
    }
}

//! Decoding the datums of one schema.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, SchemaStore};
use freshlake::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use serde_json::{Value, json};
use uuid::Uuid;

use super::connect::connect_schema;
use super::limits;

pub struct Schema {
    /// Any other is decoded as a record of one field, which has the same bytes.
    pub is_record: bool,
    /// The JSON of its equal in Kafka Connect.
    pub connect_schema: String,
    store: SchemaStore,
    /// `None` after a failure, which leaves a part of a row in it.
    decoder: Option<Decoder>,
}

impl Schema {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut avro: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let is_record = avro["type"] == "record";
        if !is_record {
            avro =
                json!({"type": "record", "name": "Key", "fields": [{"name": "key", "type": avro}]});
        }

        limits::check(&avro)?;
        keep_uuids_as_sent(&mut avro);

        let mut store = SchemaStore::new();
        store.register(AvroSchema::new(avro.to_string())).map_err(|error| error.to_string())?;
        let decoder = Some(new_decoder(&store)?);
        Ok(Self { is_record, connect_schema: connect_schema(&avro).to_string(), store, decoder })
    }

    /// A row for each datum, unless any of them is bad.
    pub fn decode<'a>(
        &mut self,
        datums: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<RecordBatch, String> {
        let mut decoder = self.decoder.take().map_or_else(|| new_decoder(&self.store), Ok)?;
        let decoded = catch_unwind(AssertUnwindSafe(|| decode_all(&mut decoder, datums)));
        let rows = decoded.unwrap_or_else(|_| Err("it is malformed".into()));
        let rows =
            rows.map_err(|cause| format!("the Avro message does not fit its schema: {cause}"))?;
        self.decoder = Some(decoder);
        with_uuids_as_text(rows)
    }
}

/// Takes the logical type from UUIDs that are sent as text, which the decoder would make bytes of.
fn keep_uuids_as_sent(schema: &mut Value) {
    let is_uuid = schema["type"] == "string" && schema["logicalType"] == "uuid";
    match schema {
        Value::Object(members) if is_uuid => drop(members.remove("logicalType")),
        Value::Object(members) => members.values_mut().for_each(keep_uuids_as_sent),
        Value::Array(items) => items.iter_mut().for_each(keep_uuids_as_sent),
        _ => {}
    }
}

fn new_decoder(store: &SchemaStore) -> Result<Decoder, String> {
    let builder = ReaderBuilder::new()
        .with_writer_schema_store(store.clone())
        .with_decoder_mode(DecoderMode::UnframedDatum)
        .with_batch_size(usize::MAX);
    builder.build_decoder().map_err(|error| error.to_string())
}

fn decode_all<'a>(
    decoder: &mut Decoder,
    datums: impl IntoIterator<Item = &'a [u8]>,
) -> Result<RecordBatch, String> {
    for datum in datums {
        if decoder.decode(datum).map_err(|error| error.to_string())? != datum.len() {
            return Err("it goes on past its last field".into());
        }
    }
    decoder.flush().map_err(|error| error.to_string())?.ok_or_else(|| "it has no field".into())
}

/// A column of UUIDs is text, even if they are sent as 16 bytes.
fn with_uuids_as_text(rows: RecordBatch) -> Result<RecordBatch, String> {
    let mut columns = Vec::with_capacity(rows.num_columns());
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let is_uuid = field.metadata().get("logicalType").is_some_and(|name| name == "uuid");
        let column = match column.as_fixed_size_binary_opt().filter(|_| is_uuid) {
            Some(ids) => {
                let texts = ids.iter().map(|id| Some(Uuid::from_slice(id?).ok()?.to_string()));
                Arc::new(texts.collect::<StringArray>()) as ArrayRef
            }
            None => column.clone(),
        };
        columns.push((field.name(), column, true));
    }
    RecordBatch::try_from_iter_with_nullable(columns).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_datum_is_refused_and_spoils_no_later_one() {
        let fields = json!([{"name": "id", "type": "long"}, {"name": "text", "type": "string"}]);
        let mut schema =
            Schema::parse(&json!({"type": "record", "name": "R", "fields": fields}).to_string())
                .unwrap();
        let good: &[u8] = b"\x02\x04ab";
        let bad: [&[u8]; 5] = [b"", b"\x02", b"\x02\x04a", b"\x02\x04abc", b"\x02\x04\xFF\xFF"];
        for datum in bad {
            assert!(schema.decode([good, datum, good]).is_err(), "{datum:?}");
            let rows = schema.decode([good]).unwrap();
            assert_eq!(rows["text"].as_string::<i32>(), &StringArray::from(vec!["ab"]));
        }
    }
}

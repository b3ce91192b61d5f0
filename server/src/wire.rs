//! From batches to Flight's messages, and back. Every message that the server encodes or decodes passes here.

use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::compute::concat_batches;
use freshlake::arrow::datatypes::{Schema, SchemaRef};
use freshlake::arrow::error::ArrowError;
use freshlake::arrow::ipc::writer::IpcWriteOptions;
use futures::future::ready;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tonic::Status;

use crate::counters::Tally;
use crate::executor::Messages;
use crate::sizes::{check_decoded_size, check_expanded_size};
use crate::status::{Reply, status_of};

#[derive(Clone)]
pub struct Codec {
    pub tally: Tally,
    pub max_message_bytes: u64,
}

/// What a client sends: a schema, and batches of it.
pub struct Rows {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Reply<RecordBatch>>,
}

impl Codec {
    pub fn encode(
        &self,
        schema: SchemaRef,
        batches: impl Stream<Item = Reply<RecordBatch>> + Send + 'static,
    ) -> Messages {
        let tally = self.tally.clone();
        // Dictionaries stay, so that the stream has the very schema that its `FlightInfo` announced.
        let encoder = FlightDataEncoderBuilder::new()
            .with_dictionary_handling(DictionaryHandling::Resend)
            .with_schema(schema)
            .build(batches.err_into());
        encoder
            .inspect_ok(move |_| tally.count(|counters| counters.messages_encoded += 1))
            .err_into()
            .boxed()
    }

    pub fn encode_batch(&self, batch: RecordBatch) -> Messages {
        self.encode(batch.schema(), stream::iter([Ok(batch)]))
    }

    /// Reads as far as the schema. It returns `None` if the messages have none.
    pub async fn decode(
        &self,
        messages: impl Stream<Item = Reply<FlightData>> + Send + 'static,
    ) -> Reply<Option<Rows>> {
        let Self { tally, max_message_bytes } = self.clone();
        // A message with no header only carries the call's command.
        let checked = messages.try_filter(|message| ready(!message.data_header.is_empty())).map(
            move |message| {
                let message = message?;
                check_decoded_size(&message, max_message_bytes)?;
                tally.count(|counters| counters.messages_decoded += 1);
                Ok::<_, FlightError>(message)
            },
        );
        let mut payloads =
            FlightDataDecoder::new(checked).map_ok(|decoded| decoded.payload).map_err(undecodable);

        let schema = match payloads.try_next().await? {
            None => return Ok(None),
            Some(DecodedPayload::Schema(schema)) => schema,
            Some(_) => {
                return Err(Status::invalid_argument("the rows must start with their schema"));
            }
        };
        let batches = payloads.try_filter_map(move |payload| {
            ready(match payload {
                DecodedPayload::RecordBatch(batch) => {
                    check_expanded_size(&batch, max_message_bytes).map(|()| Some(batch))
                }
                DecodedPayload::None => Ok(None),
                DecodedPayload::Schema(_) => {
                    Err(Status::invalid_argument("the rows must have only one schema"))
                }
            })
        });
        Ok(Some(Rows { schema, batches: batches.boxed() }))
    }

    /// The values of a statement's parameters, or `None` if the messages have no columns.
    pub async fn decode_parameters(&self, messages: Vec<FlightData>) -> Reply<Option<RecordBatch>> {
        let rows = self.decode(stream::iter(messages).map(Ok)).await?;
        let Some(Rows { schema, mut batches }) =
            rows.filter(|rows| !rows.schema.fields().is_empty())
        else {
            return Ok(None);
        };

        let mut held = Vec::new();
        let mut held_bytes = 0;
        while let Some(batch) = batches.try_next().await? {
            for column in batch.columns() {
                // A column of nulls has no bytes, however long it is.
                held_bytes +=
                    column.to_data().get_slice_memory_size().map_err(status_of)?.max(column.len());
            }
            self.check_parameter_bytes(held_bytes)?;
            held.push(batch);
        }
        concat_batches(&schema, &held).map(Some).map_err(status_of)
    }

    pub fn check_parameter_bytes(&self, bytes: usize) -> Reply<()> {
        let limit = self.max_message_bytes;
        if bytes as u64 > limit {
            return Err(Status::resource_exhausted(format!(
                "the parameters are past the server's limit of {limit} bytes; send fewer at a time, or use bulk ingest"
            )));
        }
        Ok(())
    }
}

pub fn schema_bytes(schema: &Schema) -> Reply<Bytes> {
    let IpcMessage(bytes) = SchemaAsIpc::new(schema, &IpcWriteOptions::default())
        .try_into()
        .map_err(|error: ArrowError| status_of(error))?;
    Ok(bytes)
}

fn undecodable(error: FlightError) -> Status {
    match error {
        FlightError::Tonic(status) => *status,
        other => {
            Status::invalid_argument(format!("the rows are not a valid Arrow stream: {other}"))
        }
    }
}

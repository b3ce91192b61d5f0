//! Turning batches into frames.

use bytes::Bytes;
use freshlake_store_api::arrow::datatypes::SchemaRef;
use freshlake_store_api::arrow::ipc::MetadataVersion;
use freshlake_store_api::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use freshlake_store_api::{StoreError, StoreResult, StoredBatch};

use crate::format::{FrameHeader, HEADER_BYTES};

/// The alignment of the buffers within a message. Decimals, the widest values, need 16 bytes.
const BUFFER_ALIGNMENT: usize = 16;

/// Encodes the batches of one schema, as one Arrow IPC stream that is taken apart by message.
pub struct Encoder {
    pub schema: SchemaRef,
    /// The stream's first message, which each segment stores after its header.
    pub schema_message: Bytes,
    writer: StreamWriter<Vec<u8>>,
}

pub struct EncodedFrame {
    pub header: FrameHeader,
    /// The encoded header, followed by the message.
    pub bytes: Bytes,
}

impl Encoder {
    pub fn new(schema: &SchemaRef) -> StoreResult<Self> {
        let legacy_format = false;
        let options =
            IpcWriteOptions::try_new(BUFFER_ALIGNMENT, legacy_format, MetadataVersion::V5)?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), schema, options)?;
        let schema_message = Bytes::from(std::mem::take(writer.get_mut()));
        Ok(Self { schema: schema.clone(), schema_message, writer })
    }

    pub fn encode(&mut self, batch: &StoredBatch) -> StoreResult<EncodedFrame> {
        let rows = batch.rows();

        // Reserve room for each column's metadata, padding and validity bitmap, so that the buffer
        // seldom has to grow. Two more such shares cover the header and the message's own metadata.
        let column_overhead = 128 + rows.num_rows() / 8;
        let capacity = batch.bytes() as usize + column_overhead * (rows.num_columns() + 2);
        let mut frame = Vec::<u8>::with_capacity(capacity);

        // The header depends on the message, so its place is left blank and filled in last.
        frame.resize(HEADER_BYTES, 0);
        *self.writer.get_mut() = frame;
        self.writer.write(rows)?;
        let mut frame = std::mem::take(self.writer.get_mut());

        let message = &frame[HEADER_BYTES..];
        let length = u32::try_from(message.len()).map_err(|_| {
            StoreError::other("one shard's share of a write is over 4 GiB; write smaller batches")
        })?;
        let header = FrameHeader {
            envelope: batch.envelope(),
            rows: rows.num_rows() as u32,
            length,
            checksum: crc32fast::hash(message),
        };
        frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        Ok(EncodedFrame { header, bytes: frame.into() })
    }
}

//! Encoding one data file in memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use object_store::PutPayload;
use parquet::errors::ParquetError;

use super::footer::Footer;
use super::log_stats::log_stats;
use super::properties::writer_properties;
use super::row_groups::RowGroupWriter;
use crate::base::{Error, Result};
use crate::files::index::sidecar::SidecarBuilder;
use crate::schema::conform::{Provenance, conform_batch};
use crate::table::TableConfig;

/// Bounds the keys that are sorted in memory for one sidecar.
const MAX_FILE_ROWS: usize = 4 << 20;

/// Turns batches into the bytes of one file. It does no I/O.
pub struct FileEncoder {
    config: Arc<TableConfig>,
    /// The table's columns without the partition columns, whose values only the log has.
    schema: SchemaRef,
    row_groups: RowGroupWriter,
    rows: usize,
    /// `None` if the table has no key.
    keys: Option<SidecarBuilder>,
}

/// A file that is ready to be stored.
pub struct EncodedFile {
    pub bytes: PutPayload,
    pub footer: Footer,
    /// Its statistics for the log, as JSON.
    pub stats: String,
    /// `None` if the table has no key.
    pub keys: Option<SidecarBuilder>,
}

impl FileEncoder {
    /// Starts a file, with encodings that suit the rows of `sample`. Those rows are not written.
    pub fn new(config: Arc<TableConfig>, sample: &RecordBatch) -> Result<Self> {
        let layout = &config.internal;
        let all_fields = layout.full_schema.fields().iter();
        let stored_fields = all_fields.filter(|field| !layout.partition_fields.contains(field));
        let schema = Arc::new(Schema::new(stored_fields.cloned().collect::<Vec<_>>()));

        // Shredding changes the types of variant columns. An empty batch shows what they become.
        let empty = RecordBatch::new_empty(schema.clone());
        let shredded_schema = layout.shredding.apply(&empty)?.schema();

        let properties = writer_properties(&config, sample);
        let row_groups =
            RowGroupWriter::new(shredded_schema, properties).map_err(encoding_failed)?;
        let keys = layout.is_keyed().then(SidecarBuilder::default);
        Ok(Self { config, schema, row_groups, rows: 0, keys })
    }

    /// Adds rows that have the table's columns by name.
    pub fn write(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let layout = &self.config.internal;
        let mut shredded = Vec::with_capacity(batches.len());
        for batch in batches {
            if let Some(keys) = &mut self.keys {
                keys.push(&layout.keys_of(batch)?);
            }
            self.rows += batch.num_rows();
            let stored = conform_batch(batch, &self.schema, Provenance::Stored)?;
            shredded.push(layout.shredding.apply(&stored)?);
        }
        self.row_groups.write(&shredded, layout.row_group_rows as usize).map_err(encoding_failed)
    }

    /// Whether further rows should go into another file.
    pub fn is_full(&self) -> bool {
        // A rebuild of the sidecar holds all keys decoded, so those may take twice the file's target.
        let bytes = self.row_groups.encoded_bytes().max(self.key_bytes() / 2) as u64;
        bytes >= self.config.internal.target_file_bytes || self.rows >= MAX_FILE_ROWS
    }

    /// About how many bytes [`finish`](Self::finish) has to work through.
    pub fn pending_bytes(&self) -> usize {
        self.row_groups.pending_bytes() + self.key_bytes()
    }

    fn key_bytes(&self) -> usize {
        self.keys.as_ref().map_or(0, SidecarBuilder::decoded_bytes)
    }

    /// Ends the file.
    pub fn finish(self) -> Result<EncodedFile> {
        let (bytes, metadata) = self.row_groups.finish().map_err(encoding_failed)?;
        let footer = Footer::new(metadata).map_err(encoding_failed)?;
        let stats = log_stats(&footer, &self.schema, &self.config).map_err(encoding_failed)?;
        Ok(EncodedFile { bytes, footer, stats, keys: self.keys })
    }
}

fn encoding_failed(error: ParquetError) -> Error {
    Error::Arrow(error.into())
}

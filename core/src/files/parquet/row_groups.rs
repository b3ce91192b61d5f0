//! Cutting a file's rows into row groups.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::internal::batch_bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

/// Bounds what a reader decodes at once, however well the rows compress.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;

pub struct RowGroups {
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// The open row group: its leaves, rows and decoded bytes.
    leaves: Vec<ArrowColumnWriter>,
    rows: usize,
    bytes: usize,
}

impl RowGroups {
    pub fn new(schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let (file, factory) = ArrowWriter::try_new_with_options(Vec::new(), schema, options)?
            .into_serialized_writer()?;
        Ok(Self { file, factory, leaves: Vec::new(), rows: 0, bytes: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch, max_rows: usize) -> Result<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let part = batch.slice(start, (max_rows - self.rows).min(batch.num_rows() - start));
            if self.rows == 0 {
                self.leaves =
                    self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            }
            let mut writers = self.leaves.iter_mut();
            for (field, column) in part.schema_ref().fields().iter().zip(part.columns()) {
                compute_leaves(field, column)?
                    .iter()
                    .zip(&mut writers)
                    .try_for_each(|(leaf, writer)| writer.write(leaf))?;
            }
            (start, self.rows, self.bytes) = (
                start + part.num_rows(),
                self.rows + part.num_rows(),
                self.bytes + batch_bytes(&part),
            );
            if self.rows == max_rows || self.bytes >= MAX_ROW_GROUP_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for leaf in self.leaves.drain(..) {
            let mut chunk = leaf.close()?;
            let closed = chunk.close_mut();
            // Bounds leave NaN out, and other readers trust them without looking at the NaN count.
            if closed
                .metadata
                .statistics()
                .and_then(|statistics| statistics.nan_count_opt())
                .is_some_and(|nans| nans > 0)
            {
                (closed.metadata, closed.column_index) =
                    (closed.metadata.clone().into_builder().clear_statistics().build()?, None);
            }
            chunk.append_to_row_group(&mut group)?;
        }
        (self.rows, self.bytes) = (0, 0);
        group.close().map(drop)
    }

    pub fn pending_bytes(&self) -> usize {
        self.bytes
    }

    pub fn encoded_bytes(&self) -> usize {
        self.file.bytes_written()
            + self.leaves.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>()
    }

    pub fn finish(mut self) -> Result<(Vec<u8>, ParquetMetaData)> {
        if self.rows > 0 {
            self.flush()?;
        }
        let metadata = self.file.finish()?;
        let mut bytes = std::mem::take(self.file.inner_mut());
        declare_type_defined_order(
            &mut bytes,
            metadata.file_metadata().schema_descr().num_columns(),
        );
        Ok((bytes, metadata))
    }
}

/// Makes a finished file's footer declare the classic order for float columns.
///
/// The `parquet` crate always declares `IEEE_754_TOTAL_ORDER`, for which older readers refuse the
/// file. The two orders agree on our bounds, since a chunk that holds NaN has none.
///
/// The orders are the footer's last field: for each column, a Thrift union of three bytes. A footer
/// that ends in any other way is left as it is.
fn declare_type_defined_order(file: &mut [u8], columns: usize) {
    const TYPE_DEFINED_ORDER: [u8; 3] = [0x1C, 0, 0];
    const IEEE_754_TOTAL_ORDER: [u8; 3] = [0x2C, 0, 0];
    /// The footer's stop byte, its length, and the magic.
    const TRAILER_BYTES: usize = 1 + 4 + 4;

    let end = file.len() - TRAILER_BYTES;
    let (orders, _) = file[end - 3 * columns..end].as_chunks_mut();
    if orders.iter().all(|order| [TYPE_DEFINED_ORDER, IEEE_754_TOTAL_ORDER].contains(order)) {
        orders.fill(TYPE_DEFINED_ORDER);
    }
}

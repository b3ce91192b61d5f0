//! Reading a whole Parquet file of any writer, to put its rows into a table.

use std::fs::File;
use std::iter::zip;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchReader, make_array};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType, TimestampNanosecondType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::legacy::Calendar;
use crate::base::error::invalid_argument;
use crate::base::int96::{int96_leaves, with_int96_in_micros};
use crate::base::tasks::decoding;
use crate::base::{Error, Result};

const BATCH_BYTES: i64 = 16 << 20;
const BATCH_ROWS: i64 = 64 << 10;

/// What the file is called in messages about its metadata, and in those about its rows.
const FILE: &str = "the Parquet file";
const ROWS: &str = "the input";

/// Opens a Parquet file of any writer, for rows that go into a table.
///
/// A plain decoder gives wrong rows for some files without an error. This one reads INT96
/// timestamps of any year, and refuses the rest. It blocks, and so does the iterator.
///
/// # Errors
/// If the file is damaged, if its footer disagrees with its row groups on the number of rows, or
/// if it has INT96 timestamps finer than microseconds. The iterator fails on damaged pages, and on
/// dates that Spark wrote in its legacy calendar and that would shift.
pub fn read_parquet(file: File) -> Result<ParquetBatches> {
    let in_nanos = decoding(FILE, || ArrowReaderMetadata::load(&file, Default::default()))?;
    check_row_count(in_nanos.metadata())?;
    let in_micros = decoding(FILE, || with_int96_in_micros(in_nanos.clone()))?;
    if in_micros.schema() != in_nanos.schema() {
        check_int96_digits(&file, in_nanos, in_micros.clone())?;
    }

    let calendar = Calendar::of(in_micros.metadata());
    let widest_row = in_micros.metadata().row_groups().iter().map(row_bytes).fold(1, i64::max);
    let batch_rows = (BATCH_BYTES / widest_row).clamp(1, BATCH_ROWS) as usize;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, in_micros);
    let reader = decoding(FILE, || builder.with_batch_size(batch_rows).build())?;
    Ok(ParquetBatches { reader, calendar })
}

/// The rows of a file that [`read_parquet`] has opened, in batches of up to about 16 MiB.
pub struct ParquetBatches {
    reader: ParquetRecordBatchReader,
    calendar: Calendar,
}

impl ParquetBatches {
    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }
}

impl Iterator for ParquetBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = next_batch(&mut self.reader).transpose()?;
        Some(batch.and_then(|batch| {
            self.calendar.check(&batch, "the file")?;
            Ok(batch)
        }))
    }
}

impl std::fmt::Debug for ParquetBatches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ParquetBatches").field("schema", &self.schema()).finish_non_exhaustive()
    }
}

fn next_batch(reader: &mut ParquetRecordBatchReader) -> Result<Option<RecordBatch>> {
    decoding(ROWS, || reader.next().transpose())
}

/// The mean size of a row group's rows, once they are decoded.
fn row_bytes(group: &RowGroupMetaData) -> i64 {
    let chunk_bytes = group.columns().iter().map(|chunk| {
        chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size())
    });
    chunk_bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
}

/// The decoder believes a footer that claims too few rows, and stops there.
fn check_row_count(metadata: &ParquetMetaData) -> Result<()> {
    let claimed = metadata.file_metadata().num_rows();
    let group_rows = metadata.row_groups().iter().map(RowGroupMetaData::num_rows);
    let in_groups = group_rows.fold(0, i64::saturating_add);
    if claimed != in_groups {
        return Err(invalid_argument(format!(
            "its footer says that it has {claimed} rows, but its row groups have {in_groups}; write the file again with another Parquet library"
        )));
    }
    Ok(())
}

/// INT96 has nanoseconds, which a column would drop. Decoding both ways shows whether any is set.
fn check_int96_digits(
    file: &File,
    in_nanos: ArrowReaderMetadata,
    in_micros: ArrowReaderMetadata,
) -> Result<()> {
    let mut nanos = decoding(FILE, || read_int96_columns(file, in_nanos))?;
    let mut micros = decoding(FILE, || read_int96_columns(file, in_micros))?;
    while let Some((nanos, micros)) = next_batch(&mut nanos)?.zip(next_batch(&mut micros)?) {
        for (column, field) in nanos.schema_ref().fields().iter().enumerate() {
            if !are_same_instants(nanos.column(column), micros.column(column)) {
                return Err(Error::SchemaMismatch {
                    column: field.name().clone(),
                    reason:
                        "has times finer than the microseconds that Delta keeps; round them first"
                            .into(),
                });
            }
        }
    }
    Ok(())
}

fn read_int96_columns(
    file: &File,
    metadata: ArrowReaderMetadata,
) -> Result<ParquetRecordBatchReader, ParquetError> {
    let schema = metadata.parquet_schema();
    let leaves = int96_leaves(metadata.metadata()).enumerate().filter(|&(_, is_int96)| is_int96);
    let columns = leaves.map(|(leaf, _)| schema.get_column_root_idx(leaf));
    let projection = ProjectionMask::roots(schema, columns);
    ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata)
        .with_projection(projection)
        .build()
}

fn are_same_instants(nanos: &dyn Array, micros: &dyn Array) -> bool {
    let nano_counts = nanos.as_primitive_opt::<TimestampNanosecondType>();
    let micro_counts = micros.as_primitive_opt::<TimestampMicrosecondType>();
    if let Some((nanos, micros)) = nano_counts.zip(micro_counts) {
        // Outside the years 1677 to 2262 the nanoseconds have wrapped around, as this product does.
        let as_nanos = |micros: i64| micros.wrapping_mul(1000);
        return zip(nanos, micros).all(|(nanos, micros)| nanos == micros.map(as_nanos));
    }
    let nanos = nanos.to_data();
    let micros = micros.to_data();
    zip(nanos.child_data(), micros.child_data()).all(|(nanos, micros)| {
        are_same_instants(&make_array(nanos.clone()), &make_array(micros.clone()))
    })
}

//! Parquet and Arrow IPC input.

use std::fs::File;
use std::io::Seek;
use std::iter::zip;
use std::path::Path;

use anyhow::{Result, ensure};
use freshlake::arrow::array::{
    Array, AsArray, RecordBatch, RecordBatchIterator, RecordBatchReader, make_array,
};
use freshlake::arrow::datatypes::{TimestampMicrosecondType, TimestampNanosecondType};
use freshlake::arrow::error::ArrowError;
use freshlake::arrow::ipc::reader::{FileReader, StreamReader};
use freshlake::internal::parquet::legacy::{Calendar, with_int96_in_micros};
use freshlake::internal::tasks::decoding;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::ParquetMetaData;

use super::Format;
use super::bytes::Bytes;

const BATCH_BYTES: i64 = 16 << 20;
const BATCH_ROWS: i64 = 64 << 10;
const PARQUET: &str = "the Parquet file";
const ARROW_FILE_MAGIC: &[u8] = b"ARROW1";

pub type Batches = Box<dyn RecordBatchReader + Send>;

pub fn sniff(bytes: &mut Bytes) -> Result<Option<Format>> {
    let start = bytes.fill_buf()?;
    let is_arrow = start.starts_with(ARROW_FILE_MAGIC) || start.starts_with(&[0xFF; 4]);
    Ok(start.starts_with(b"PAR1").then_some(Format::Parquet).or(is_arrow.then_some(Format::Arrow)))
}

/// `file` is where `bytes` can be read as they are, with seeks.
pub fn open(format: Format, mut bytes: Bytes, file: Option<&Path>) -> Result<Batches> {
    if format == Format::Arrow && !bytes.fill_buf()?.starts_with(ARROW_FILE_MAGIC) {
        return Ok(Box::new(decoding("the Arrow stream", || StreamReader::try_new(bytes, None))?));
    }
    let file = file.map_or_else(|| spool(bytes), File::open)?;
    if format == Format::Arrow {
        return Ok(Box::new(decoding("the Arrow file", || {
            FileReader::try_new_buffered(file, None)
        })?));
    }
    let plain = decoding(PARQUET, || ArrowReaderMetadata::load(&file, Default::default()))?;
    check_row_count(plain.metadata())?;
    let metadata = decoding(PARQUET, || with_int96_in_micros(plain.clone()))?;
    if metadata.schema() != plain.schema() {
        check_int96_digits(&file, plain, metadata.clone())?;
    }
    let calendar = Calendar::of(metadata.metadata());
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let row_bytes = |group: &parquet::file::metadata::RowGroupMetaData| {
        let bytes = group.columns().iter().map(|chunk| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size())
        });
        bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
    };
    let widest = builder.metadata().row_groups().iter().map(row_bytes).fold(1, i64::max);
    let batches =
        builder.with_batch_size((BATCH_BYTES / widest).clamp(1, BATCH_ROWS) as usize).build()?;
    let schema = batches.schema();
    let checked = batches.map(move |batch| {
        let batch = batch?;
        calendar
            .check(&batch, "the file")
            .map_err(|error| ArrowError::ExternalError(error.into()))?;
        Ok(batch)
    });
    Ok(Box::new(RecordBatchIterator::new(checked, schema)))
}

/// The decoder believes a footer that claims too few rows, and stops there.
fn check_row_count(metadata: &ParquetMetaData) -> Result<()> {
    let claimed = metadata.file_metadata().num_rows();
    let in_groups =
        metadata.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    ensure!(
        claimed == in_groups,
        "its footer says that it has {claimed} rows, but its row groups have {in_groups}; write the file again with another Parquet library"
    );
    Ok(())
}

/// INT96 has nanoseconds, which a column would drop. Decoding both ways shows whether any is set.
fn check_int96_digits(
    file: &File,
    in_nanos: ArrowReaderMetadata,
    in_micros: ArrowReaderMetadata,
) -> Result<()> {
    let read = |metadata: ArrowReaderMetadata| -> Result<Batches> {
        let schema = metadata.parquet_schema();
        let leaves = (0..schema.num_columns())
            .filter(|&leaf| schema.column(leaf).physical_type() == PhysicalType::INT96);
        let roots: Vec<_> = leaves.map(|leaf| schema.get_column_root_idx(leaf)).collect();
        let mask = ProjectionMask::roots(schema, roots);
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata);
        Ok(Box::new(builder.with_projection(mask).build()?))
    };
    let mut nanos = read(in_nanos)?;
    let mut micros = read(in_micros)?;
    while let Some((nanos, micros)) = next(&mut nanos)?.zip(next(&mut micros)?) {
        for (field, (nanos, micros)) in
            zip(nanos.schema_ref().fields(), zip(nanos.columns(), micros.columns()))
        {
            ensure!(
                are_same_instants(nanos, micros),
                "column `{}` has times finer than the microseconds that Delta keeps; round them first",
                field.name()
            );
        }
    }
    Ok(())
}

fn are_same_instants(nanos: &dyn Array, micros: &dyn Array) -> bool {
    let nano_counts = nanos.as_primitive_opt::<TimestampNanosecondType>();
    let micro_counts = micros.as_primitive_opt::<TimestampMicrosecondType>();
    match nano_counts.zip(micro_counts) {
        // Outside the years 1677 to 2262 the nanoseconds have wrapped around, as this product does.
        Some((nanos, micros)) => zip(nanos, micros)
            .all(|(nanos, micros)| nanos == micros.map(|micros| micros.wrapping_mul(1000))),
        None => zip(nanos.to_data().child_data(), micros.to_data().child_data()).all(
            |(nanos, micros)| {
                are_same_instants(&make_array(nanos.clone()), &make_array(micros.clone()))
            },
        ),
    }
}

pub fn next(batches: &mut Batches) -> Result<Option<RecordBatch>> {
    Ok(decoding("the input", || batches.next().transpose())?)
}

/// These formats keep their index at the end, so a pipe must be read whole first.
fn spool(mut bytes: Bytes) -> std::io::Result<File> {
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut bytes, &mut file)?;
    file.rewind().map(|()| file)
}

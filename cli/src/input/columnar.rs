//! Parquet and Arrow IPC input.

use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::Result;
use freshlake::arrow::array::{RecordBatch, RecordBatchReader};
use freshlake::arrow::ipc::reader::{FileReader, StreamReader};
use freshlake::internal::tasks::decoding;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Format;
use super::bytes::Bytes;

const BATCH_BYTES: i64 = 16 << 20;
const BATCH_ROWS: i64 = 64 << 10;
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
    let builder = decoding("the Parquet file", || ParquetRecordBatchReaderBuilder::try_new(file))?;
    let row_bytes = |group: &parquet::file::metadata::RowGroupMetaData| {
        let bytes = group.columns().iter().map(|chunk| {
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size())
        });
        bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
    };
    let widest = builder.metadata().row_groups().iter().map(row_bytes).fold(1, i64::max);
    Ok(Box::new(
        builder.with_batch_size((BATCH_BYTES / widest).clamp(1, BATCH_ROWS) as usize).build()?,
    ))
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

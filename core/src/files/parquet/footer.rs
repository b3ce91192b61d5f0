//! A data file's Parquet metadata, with its page index.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};

use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use super::dictionary;
use super::legacy::Calendar;
use crate::base::cache::{Cached, HEAD};
use crate::base::error::corrupt;
use crate::base::int96::with_int96_in_micros;
use crate::base::{Result, tasks};
use crate::table::Lake;
use crate::table::data_file::DataFile;

/// Enough for most footers with their page index, so that one request usually does.
const FIRST_READ_BYTES: u64 = 128 << 10;

pub struct Footer {
    pub arrow: ArrowReaderMetadata,
    /// The positions of each row group's rows.
    pub row_groups: Vec<Range<u32>>,
    pub calendar: Calendar,
    coded: OnceLock<Option<ArrowReaderMetadata>>,
}

impl Cached for Footer {
    fn bytes(&self) -> usize {
        self.parquet().memory_size()
    }
}

impl Footer {
    pub fn new(metadata: ParquetMetaData) -> Result<Self, ParquetError> {
        let mut end = 0u32;
        let rows = |group: &parquet::file::metadata::RowGroupMetaData| {
            let begin = end;
            end = u32::try_from(group.num_rows()).ok().and_then(|rows| begin.checked_add(rows))?;
            Some(begin..end)
        };
        let row_groups = metadata.row_groups().iter().map(rows).collect::<Option<_>>();
        let row_groups = row_groups
            .ok_or_else(|| ParquetError::General("it claims 2^32 rows or more".into()))?;
        Ok(Self {
            calendar: Calendar::of(&metadata),
            arrow: arrow_metadata(Arc::new(metadata))?,
            row_groups,
            coded: OnceLock::new(),
        })
    }

    /// Like `arrow`, but text that is stored in dictionaries stays in them.
    pub fn coded(&self) -> &ArrowReaderMetadata {
        self.coded.get_or_init(|| dictionary::coded_metadata(self)).as_ref().unwrap_or(&self.arrow)
    }

    pub fn parquet(&self) -> &ParquetMetaData {
        self.arrow.metadata()
    }

    pub fn rows(&self) -> u32 {
        self.row_groups.last().map_or(0, |rows| rows.end)
    }

    /// The leaf that holds a top-level scalar column.
    pub fn leaf(&self, column: &str) -> Option<usize> {
        self.arrow
            .parquet_schema()
            .columns()
            .iter()
            .position(|leaf| leaf.path().parts() == [column])
    }

    pub async fn load(lake: &Lake, file: &DataFile) -> Result<Arc<Self>> {
        lake.metadata_cache()
            .get_or_load(&file.path, HEAD, async {
                let footer = read(lake, file).await?;
                match file.rows() {
                    Some(rows) if rows != u64::from(footer.rows()) => Err(corrupt(
                        &file.path,
                        format!("it has {} rows, but the log says {rows}", footer.rows()),
                    )),
                    _ => Ok(Arc::new(footer)),
                }
            })
            .await
    }
}

/// A file's physical rows: from the log if it says, otherwise from the footer.
pub async fn row_count(lake: &Lake, file: &DataFile) -> Result<u64> {
    match file.rows() {
        Some(rows) => Ok(rows),
        None => Ok(Footer::load(lake, file).await?.rows().into()),
    }
}

async fn read(lake: &Lake, file: &DataFile) -> Result<Footer> {
    let (path, size) = (&file.path, file.add.size);
    let mut decoder = tasks::decoding(path, || ParquetMetaDataPushDecoder::try_new(size))?
        .with_page_index_policy(PageIndexPolicy::Optional);
    let mut ranges = Vec::from_iter(Some(size.saturating_sub(FIRST_READ_BYTES)..size));
    loop {
        let parts = fetch(lake, file, &ranges).await?;
        let (work_bytes, path) = (parts.iter().map(|part| part.len()).sum(), path.clone());
        let step;
        (step, decoder) = tasks::cpu(work_bytes, move || {
            let step = tasks::decoding(&path, || {
                decoder.push_ranges(ranges, parts)?;
                decoder.try_decode()
            });
            Ok((step?, decoder))
        })
        .await?;
        let path = &file.path;
        match step {
            DecodeResult::NeedsData(more) => ranges = more,
            DecodeResult::Data(metadata) => return tasks::decoding(path, || Footer::new(metadata)),
            DecodeResult::Finished => return Err(corrupt(path, "it has no footer")),
        }
    }
}

/// Ranges that the file's own metadata names, which may be damaged.
pub async fn fetch(
    lake: &Lake,
    file: &DataFile,
    ranges: &[Range<u64>],
) -> Result<Vec<bytes::Bytes>> {
    if ranges.iter().any(|range| range.start > range.end || range.end > file.add.size) {
        return Err(corrupt(&file.path, "its metadata points outside it"));
    }
    lake.storage().get_ranges(&file.path, ranges).await
}

/// The Parquet schema alone decides types.
fn arrow_metadata(metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    with_int96_in_micros(ArrowReaderMetadata::try_new(metadata, options)?)
}

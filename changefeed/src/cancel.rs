//! Cancels the rows of an append table that a difference both removes and adds.
//!
//! When a file is rewritten, its rows leave the table and come back in another file. An append
//! table has no key to pair them by, so whole rows are compared, and equal ones cancel one for one.
//! The rows may not fit in memory, so the work has two passes:
//!
//! 1. Every candidate row is encoded and written to the spill file that its hash selects. Equal
//!    rows therefore end up in the same file.
//! 2. Each spill file is read back and sorted. In each group of equal rows, the earliest removed
//!    rows are paired with the earliest added ones.
//!
//! Because the earliest rows cancel, the result does not depend on the number of spill files. A feed
//! that resumes from a cursor, perhaps with another budget, is left with the same rows.

use std::io::{self, BufWriter, Read, Seek, Write};

use freshlake_core::internal::bytes_reader::{BytesReader, put_sized};
use freshlake_core::internal::tasks;
use freshlake_core::{Error, Result};
use freshlake_store_api::StoreError;
use futures::TryStreamExt;
use tempfile::SpooledTempFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::candidates::{Candidate, Side};
use crate::row_encoder::RowEncoder;

const MAX_SPILL_FILES: usize = 256;
/// About how much memory a record takes besides its row.
const RECORD_OVERHEAD_BYTES: usize = 48;

/// A file that stays in memory until it outgrows its share of the budget.
type SpillFile = BufWriter<SpooledTempFile>;

/// Where a spilled row came from. It is half the size of a `RowId`, since every row needs one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    candidate: u32,
    position: u32,
}

/// One row of a spill file. Records sort by their contents, and then by their origin.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Record<'a> {
    encoded_row: &'a [u8],
    origin: Origin,
}

impl<'a> Record<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_sized(out, self.encoded_row);
        out.extend(self.origin.candidate.to_le_bytes());
        out.extend(self.origin.position.to_le_bytes());
    }

    /// Returns `None` at the end of the bytes.
    fn decode(reader: &mut BytesReader<'a>) -> Option<Self> {
        let encoded_row = reader.sized()?;
        let candidate = reader.u32()?;
        let position = reader.u32()?;
        Some(Self { encoded_row, origin: Origin { candidate, position } })
    }
}

/// Takes the rows that cancel out of the candidates, using spill files of about `budget_bytes` each.
pub async fn cancel_equal_rows(
    candidates: &mut [Candidate],
    encoder: &RowEncoder,
    budget_bytes: usize,
    rows_examined: &mut u64,
) -> Result<()> {
    let total_bytes: usize = candidates.iter().map(estimated_bytes).sum();
    let file_count = total_bytes.div_ceil(budget_bytes).clamp(1, MAX_SPILL_FILES);
    let mut files: Vec<SpillFile> = (0..file_count)
        .map(|_| BufWriter::new(SpooledTempFile::new(budget_bytes / file_count)))
        .collect();

    // With several files any write may go to disk, so the work must leave the async runtime.
    let work_bytes = if file_count > 1 { usize::MAX } else { total_bytes };

    for (index, candidate) in candidates.iter().enumerate() {
        *rows_examined += candidate.rows.len();
        files = spill_candidate(files, candidate, index as u32, encoder, work_bytes).await?;
    }

    let first_added = candidates.partition_point(|candidate| candidate.side == Side::Removed);
    for file in files {
        let find_cancelled = move || -> Result<Vec<Origin>> {
            let records = read_back(file).map_err(spill_failed)?;
            Ok(cancelled_rows(&records, first_added as u32))
        };
        let cancelled = tasks::cpu(work_bytes, find_cancelled).await?;
        for origin in cancelled {
            candidates[origin.candidate as usize].rows.remove(origin.position);
        }
    }
    Ok(())
}

fn estimated_bytes(candidate: &Candidate) -> usize {
    let record_bytes = candidate.reader.row_bytes_at(0) + RECORD_OVERHEAD_BYTES;
    candidate.rows.len() as usize * record_bytes
}

/// Writes a candidate's rows to the spill files. The files are passed by value and handed back,
/// because the writing may happen on another thread.
async fn spill_candidate(
    mut files: Vec<SpillFile>,
    candidate: &Candidate,
    index: u32,
    encoder: &RowEncoder,
    work_bytes: usize,
) -> Result<Vec<SpillFile>> {
    let encoder = encoder.clone();
    let wanted = candidate.rows.iter().collect();
    let mut batches = candidate.reader.read(wanted, move |batch, positions| {
        let rows = encoder.encode(&batch)?;
        Ok((rows, positions))
    });

    while let Some((rows, positions)) = batches.try_next().await? {
        let spill_batch = move || -> Result<Vec<SpillFile>> {
            let mut buffer = Vec::new();
            for (row, position) in rows.iter().zip(positions.positions()) {
                let origin = Origin { candidate: index, position };
                let record = Record { encoded_row: row.data(), origin };
                buffer.clear();
                record.encode(&mut buffer);

                let file = xxh3_64(record.encoded_row) % files.len() as u64;
                files[file as usize].write_all(&buffer).map_err(spill_failed)?;
            }
            Ok(files)
        };
        files = tasks::cpu(work_bytes, spill_batch).await?;
    }
    Ok(files)
}

fn read_back(file: SpillFile) -> io::Result<Vec<u8>> {
    let mut file = file.into_inner()?;
    file.rewind()?;

    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The rows of one spill file that cancel. Candidates below `first_added` hold removed rows.
fn cancelled_rows(spilled: &[u8], first_added: u32) -> Vec<Origin> {
    let mut reader = BytesReader::new(spilled);
    let mut records = Vec::new();
    while let Some(record) = Record::decode(&mut reader) {
        records.push(record);
    }
    records.sort_unstable();

    let mut cancelled = Vec::new();
    for equal in records.chunk_by(|a, b| a.encoded_row == b.encoded_row) {
        let removed_count = equal.partition_point(|record| record.origin.candidate < first_added);
        let (removed, added) = equal.split_at(removed_count);
        for (removed, added) in removed.iter().zip(added) {
            cancelled.push(removed.origin);
            cancelled.push(added.origin);
        }
    }
    cancelled
}

fn spill_failed(error: io::Error) -> Error {
    StoreError::io(std::env::temp_dir())(error).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spills a file of removed rows and a file of added rows, in which each letter is a row.
    /// Returns the files with a dash in place of each row that cancels.
    fn cancel_letters(files: [&str; 2]) -> [String; 2] {
        let mut spilled = Vec::new();
        for (candidate, file) in files.iter().enumerate() {
            // The rows are spilled backwards, to show that their order does not matter.
            for (position, encoded_row) in file.as_bytes().chunks(1).enumerate().rev() {
                let origin = Origin { candidate: candidate as u32, position: position as u32 };
                Record { encoded_row, origin }.encode(&mut spilled);
            }
        }

        let mut files = files.map(String::from);
        for origin in cancelled_rows(&spilled, 1) {
            let position = origin.position as usize;
            files[origin.candidate as usize].replace_range(position..=position, "-");
        }
        files
    }

    #[test]
    fn equal_rows_cancel_one_for_one_and_the_earliest_first() {
        let cases = [
            (["", ""], ["", ""]),
            (["ab", "cd"], ["ab", "cd"]),
            (["abc", "cba"], ["---", "---"]),
            (["aaa", "a"], ["-aa", "-"]),
            (["ab", "bcb"], ["a-", "-cb"]),
            (["aa", "bb"], ["aa", "bb"]),
        ];
        for (files, expected) in cases {
            assert_eq!(cancel_letters(files), expected, "{files:?}");
        }
    }
}

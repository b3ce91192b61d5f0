//! In an append table, equal rows that a difference both removes and adds cancel as a multiset.

use std::io::{BufWriter, Read, Seek, Write};

use freshlake_core::internal::bytes_reader::{BytesReader, put_sized};
use freshlake_core::internal::tasks;
use freshlake_core::{Error, Result};
use freshlake_store_api::StoreError;
use futures::TryStreamExt;
use tempfile::SpooledTempFile;

use crate::candidates::Candidate;
use crate::window::Comparer;

const MAX_SPILL_FILES: usize = 256;

/// Takes the rows that cancel out of the candidates: the earliest on each side, so that every
/// handle finds the same. Rows are spread by hash over files of about `budget_bytes`.
pub async fn cancel(
    candidates: &mut [Candidate],
    comparer: &Comparer,
    budget_bytes: usize,
    examined: &mut u64,
) -> Result<()> {
    let bytes: usize = candidates
        .iter()
        .map(|candidate| candidate.rows.len() as usize * (candidate.reader.row_bytes_at(0) + 48))
        .sum();
    let count = bytes.div_ceil(budget_bytes).clamp(1, MAX_SPILL_FILES);
    let mut shares: Vec<_> =
        (0..count).map(|_| BufWriter::new(SpooledTempFile::new(budget_bytes / count))).collect();
    // With several shares, any write may go to disk.
    let work_bytes = if count > 1 { usize::MAX } else { bytes };
    for (index, candidate) in candidates.iter().enumerate() {
        *examined += candidate.rows.len();
        let comparer = comparer.clone();
        let mut batches =
            candidate.reader.read(candidate.rows.iter().collect(), move |batch, positions| {
                Ok((comparer.encode(&batch)?, positions))
            });
        while let Some((rows, positions)) = batches.try_next().await? {
            shares = tasks::cpu(work_bytes, move || {
                let mut record = Vec::new();
                for (row, position) in rows.iter().zip(positions.positions()) {
                    record.clear();
                    put_sized(&mut record, row.as_ref());
                    record.extend([index as u32, position].map(u32::to_le_bytes).as_flattened());
                    shares[(xxhash_rust::xxh3::xxh3_64(row.as_ref()) % count as u64) as usize]
                        .write_all(&record)
                        .map_err(spill_failed)?;
                }
                Ok(shares)
            })
            .await?;
        }
    }
    let first_added = candidates.partition_point(|candidate| candidate.is_before) as u32;
    for share in shares {
        for (index, position) in
            tasks::cpu(work_bytes, move || cancelled(share, first_added).map_err(spill_failed))
                .await?
        {
            candidates[index as usize].rows.remove(position);
        }
    }
    Ok(())
}

fn cancelled(
    share: BufWriter<SpooledTempFile>,
    first_added: u32,
) -> std::io::Result<Vec<(u32, u32)>> {
    let (mut file, mut bytes) = (share.into_inner()?, Vec::new());
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    let mut reader = BytesReader::new(&bytes);
    let mut records: Vec<_> =
        std::iter::from_fn(|| Some((reader.sized()?, (reader.u32()?, reader.u32()?)))).collect();
    records.sort_unstable();
    let pairs = records.chunk_by(|a, b| a.0 == b.0).flat_map(|equal| {
        let (removed, added) =
            equal.split_at(equal.partition_point(|(_, (index, _))| *index < first_added));
        removed.iter().zip(added)
    });
    Ok(pairs.flat_map(|(removed, added)| [removed.1, added.1]).collect())
}

fn spill_failed(error: std::io::Error) -> Error {
    StoreError::io(std::env::temp_dir())(error).into()
}

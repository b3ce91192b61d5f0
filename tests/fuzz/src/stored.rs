//! Our binary formats. `docs/formats` gives the places of their checksums.

use anyhow::{Context, Result};
use freshlake::internal::bytes_reader::BytesReader;
use freshlake::internal::index::sidecar::{self, Directory};
use freshlake::internal::{Composition, deletion_vector};
use freshlake::store::log::LogReader;
use freshlake::{Bucket, Offset, ShardId};

use crate::fixtures::{body, having, scratch, sealed};

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// Writes the checksum of `length` bytes from `start` at `at`.
fn mend(bytes: &mut [u8], at: usize, start: usize, length: usize) -> Option<()> {
    let sum = crc32fast::hash(bytes.get(start..start + length)?);
    bytes.get_mut(at..at + 4).map(|place| place.copy_from_slice(&sum.to_le_bytes()))
}

pub fn vector_seeds() -> Vec<Vec<u8>> {
    let first = |file: &[u8]| {
        let size = u32::from_be_bytes([file[1], file[2], file[3], file[4]]);
        file[5..][..size as usize].to_vec()
    };
    having("deletion_vector_").map(first).collect()
}

pub fn vector(bytes: &[u8]) -> Result<()> {
    let positions = deletion_vector::decode(bytes).context("no vector")?;
    let first: Vec<_> = positions.iter().take(1000).collect();
    assert!(first.is_sorted_by(|a, b| a < b));
    assert_eq!(first.len() as u64, positions.len().min(1000));
    assert_eq!(first.last().map_or(0, |&last| positions.rank(last)), first.len() as u64);
    Ok(())
}

pub fn sidecar_seeds() -> Vec<Vec<u8>> {
    having(".keys").map(Into::into).collect()
}

/// Returns the owner.
fn mend_sidecar(bytes: &mut [u8]) -> Option<String> {
    let front = bytes.get(16..16 + number(bytes, 8)?)?.to_vec();
    let mut reader = BytesReader::new(&front);
    let owner = String::from_utf8(reader.sized()?.into()).ok()?;
    let (mut entry, mut block) = (16 + 4 + owner.len() + 5, 16 + front.len());
    while entry < 16 + front.len() {
        let length = number(bytes, entry)?;
        mend(bytes, entry + 4, block, length)?;
        (entry, block) = (entry + 8, block + length);
        for _first_and_last in 0..2 {
            entry += 12 + number(bytes, entry + 8)?;
        }
    }
    mend(bytes, 12, 16, front.len()).map(|()| owner)
}

pub fn sidecar(bytes: &[u8]) -> Result<()> {
    let mut bytes = bytes.to_vec();
    let owner = mend_sidecar(&mut bytes).unwrap_or_default();
    let keys = sidecar::decode_keys(&bytes, "it", &owner)?.distinct();
    let directory = Directory::decode(&bytes, "it", &owner)?;
    for (index, rows) in directory.blocks_for(&keys) {
        let place = directory.place(index);
        let block = directory.decode_block(
            index,
            &bytes[place.start as usize..place.end as usize],
            "it",
        )?;
        block.keys.intersect(&keys, rows, |row| _ = block.position(row));
    }
    Ok(())
}

pub fn composition_seeds() -> Vec<Vec<u8>> {
    having("compositions/").map(body).collect()
}

pub fn composition(bytes: &[u8]) -> Result<()> {
    let composition = Composition::from_bytes(&sealed(b"FLCO", bytes), "it")?;
    composition.explains(&[], &[]);
    for source in composition.groups.iter().flat_map(|group| &group.sources) {
        let live = (0..64).chain([u32::MAX]).filter(|&row| !source.skipped.contains(row));
        composition.map(&source.path, &live.collect(), &mut Default::default());
    }
    Ok(())
}

pub fn segment_seeds() -> Vec<Vec<u8>> {
    having("/log/p=log/bucket-0/0").map(Into::into).collect()
}

/// A segment's header and a frame's have their length and checksums in the same places.
fn mend_segment(bytes: &mut [u8]) -> Option<()> {
    let mut header = 0;
    loop {
        let length = number(bytes, header + 20)?;
        mend(bytes, header + 24, header + 32, length);
        mend(bytes, header + 28, header, 28)?;
        header += 32 + length;
    }
}

pub fn segment(bytes: &[u8]) -> Result<()> {
    let (folder, shard, mut bytes) = (scratch(), ShardId::new("", Bucket::new(0)), bytes.to_vec());
    // The length's lowest bit leaves half of the inputs torn.
    if bytes.len().is_multiple_of(2) {
        mend_segment(&mut bytes);
    }
    if std::fs::create_dir(folder.join("bucket-0")).is_ok() {
        std::fs::write(folder.join("identity"), having("/log/identity").next().context("no log")?)?;
    }
    std::fs::write(folder.join("bucket-0/00000000000000000000.log"), bytes)?;
    let log = LogReader::open(folder)?.shard(&shard)?;
    let mut next = log.first_offset();
    while let Some(run) = log.read_raw(next, Offset::MAX, 700)? {
        assert!(run.envelope().end() > next);
        next = run.envelope().end();
        run.decode()?;
    }
    Ok(())
}

//! Whole sidecars, written and read back.

use std::collections::BTreeMap;

use bytes::Bytes;
use freshlake_store_api::internal::Key;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::*;
use crate::base::cache::Cached;

type OwnedKey = (u64, Vec<u8>);
/// Makes a key of a random number.
type Shape = fn(u64) -> OwnedKey;

fn random(seed: u64, index: usize) -> u64 {
    xxh3_64_with_seed(&(index as u64).to_le_bytes(), seed)
}

fn text(number: u64) -> OwnedKey {
    (number, format!("{:030x}", (u128::from(number) * 0x1234_5678_9ABC_DEF1) >> 5).into_bytes())
}

fn keys_of<'a>(owned: impl IntoIterator<Item = &'a OwnedKey>) -> Keys {
    let mut keys = Keys::default();
    for (head, rest) in owned {
        keys.push(Key { head: *head, rest });
    }
    keys
}

fn sorted_keys(shape: Shape, rows: usize) -> SortedKeys {
    let mut owned: Vec<_> = (0..rows).map(|row| shape(random(0, row))).collect();
    owned.sort();
    SortedKeys::sort(keys_of(&owned))
}

fn part(bytes: &[u8], range: std::ops::Range<u64>) -> &[u8] {
    &bytes[range.start as usize..range.end as usize]
}

/// The positions of some sorted, distinct keys, found with every filter that there is.
fn search(bytes: &[u8], keys: &Keys) -> Vec<u32> {
    let directory = Directory::decode(bytes, "path", "owner").unwrap();
    let mut positions = Vec::new();
    for (number, sought) in directory.blocks_for(keys) {
        if directory.has_filters() {
            let stored = part(bytes, directory.filter_place(number));
            let filter = directory.decode_filter(number, stored, "path").unwrap();
            if !filter.may_hold_any(keys, sought.clone()) {
                continue;
            }
        }
        let stored = part(bytes, directory.place(number));
        let block = directory.decode_block(number, stored, "path").unwrap();
        block.keys.intersect(keys, sought, |row| positions.push(block.position(row)));
    }
    positions
}

#[test]
fn searches_of_both_formats_agree_with_a_map() {
    let shapes: [Shape; 7] = [
        |number| (number, Vec::new()),
        |number| (number % 3000, Vec::new()),
        text,
        // Each key is repeated over several blocks.
        |number| text(number % 3),
        |number| (7, format!("{}{}", "alike ".repeat(50), number % 4000).into_bytes()),
        // Some keys are the start of others, and some have no rest.
        |number| (number % 2, vec![0; (number >> 8) as usize % 400]),
        |number| (u64::MAX - number % 2, number.to_le_bytes().repeat(number as usize % 9)),
    ];
    for (seed, rows) in (0..).zip([0, 1, 4096, 4097, 5120, 9000]) {
        for shape in shapes {
            let mut owned: Vec<_> = (0..rows).map(|row| shape(random(seed, row))).collect();
            if seed % 2 == 0 {
                owned.sort();
            }
            let others: Vec<_> = (0..300).map(|row| shape(random(seed + 100, row))).collect();
            check_searches(&owned, &others);
        }
    }
}

fn check_searches(owned: &[OwnedKey], others: &[OwnedKey]) {
    let mut model: BTreeMap<&OwnedKey, Vec<u32>> = BTreeMap::new();
    for (position, key) in (0..).zip(owned) {
        model.entry(key).or_default().push(position);
    }
    for key in others {
        model.entry(key).or_default();
    }

    let sidecar = Bytes::from(SortedKeys::sort(keys_of(owned)).into_sidecar("owner").bytes);
    let list = SortedKeys::sort(keys_of(owned)).into_list("owner");
    for step in [1, 2, 97] {
        let keys = keys_of(model.keys().copied().step_by(step));
        let expected: Vec<u32> = model.values().step_by(step).flatten().copied().collect();
        assert_eq!(search(&sidecar, &keys), expected);
        assert_eq!(search(&list, &keys), expected);
    }
}

#[test]
fn blocks_and_filters_suit_the_keys() {
    let cases: [(Shape, usize, usize, bool); 4] = [
        (|number| (number % 20_000, Vec::new()), 20_000, 4096, false),
        (|number| (number, Vec::new()), 20_000, 1024, true),
        (text, 20_000, 128, true),
        (text, 4096, 4096, false),
    ];
    for (shape, rows, block_keys, has_filters) in cases {
        let directory = sorted_keys(shape, rows).into_sidecar("owner").directory;
        assert_eq!((directory.block_keys, directory.has_filters()), (block_keys, has_filters));
    }
}

#[test]
fn keys_that_come_in_parts_give_the_same_bytes_as_all_at_once() {
    let shapes: [Shape; 3] =
        [|number| (number, Vec::new()), |number| (number % 9, Vec::new()), text];
    for shape in shapes {
        // The number of rows, and how many of the first are in order.
        for (rows, ordered) in
            [(0, 0), (4096, 4096), (8192, 8192), (9001, 9001), (9001, 8192), (9001, 7)]
        {
            let mut owned: Vec<_> = (0..rows).map(|row| shape(random(1, row))).collect();
            owned[..ordered].sort();
            let expected =
                Bytes::from(SortedKeys::sort(keys_of(&owned)).into_sidecar("owner").bytes);

            for part_rows in [1, 1000, 4096, 10_000] {
                let mut builder = SidecarBuilder::default();
                for part in owned.chunks(part_rows) {
                    builder.push(&keys_of(part));
                }
                let built = Bytes::from(builder.finish("owner").bytes);
                assert!(
                    built == expected,
                    "{rows} rows, {ordered} in order, {part_rows} at a time"
                );
            }
        }
    }
}

#[test]
fn keys_in_order_are_not_all_held_decoded() {
    let mut builder = SidecarBuilder::default();
    for part in 0..40 {
        let owned: Vec<_> = (0..2000).map(|row| (part * 2000 + row, vec![1; 250])).collect();
        builder.push(&keys_of(&owned));
    }
    assert!(builder.decoded_bytes() >= 80_000 * 250);

    let sidecar = builder.finish("owner");
    assert!((1..sidecar.directory.blocks()).contains(&sidecar.blocks.len()));
}

#[test]
fn blocks_have_no_spare_capacity() {
    let sidecar = sorted_keys(text, 5000).into_sidecar("owner");
    let bytes = Bytes::from(sidecar.bytes);
    let stored = part(&bytes, sidecar.directory.place(0));
    let decoded = sidecar.directory.decode_block(0, stored, "path").unwrap();

    let expected = size_of::<Block>() + 128 * (8 + 8 + 30);
    assert_eq!(sidecar.blocks[0].bytes(), expected);
    assert_eq!(decoded.bytes(), expected);
}

fn small() -> SortedKeys {
    SortedKeys::sort(Keys::from_heads(vec![12, 16, 10]))
}

#[test]
fn keys_are_sorted_and_keep_their_positions() {
    let sidecar = small().into_sidecar("owner");
    let keys = decode_keys(&Bytes::from(sidecar.bytes), "path", "owner").unwrap();
    assert_eq!(keys.heads(), [10, 12, 16]);
    assert_eq!([0, 1, 2].map(|row| sidecar.blocks[0].position(row)), [2, 0, 1]);
    assert!(!sidecar.directory.is_file_sorted);
}

#[test]
fn a_sidecar_is_refused_for_another_owner() {
    for bytes in [small().into_sidecar("owner").bytes.into(), small().into_list("owner")] {
        assert!(decode_keys(&bytes, "path", "other").is_err());
    }
}

#[test]
fn damage_to_any_byte_is_found() {
    for bytes in [small().into_sidecar("owner").bytes.into(), small().into_list("owner")] {
        for offset in 0..bytes.len() {
            for flipped_bits in [1, 3] {
                let mut damaged = bytes.to_vec();
                damaged[offset] ^= flipped_bits;
                assert!(decode_keys(&damaged, "path", "owner").is_err(), "flipped at {offset}");
            }
            assert!(decode_keys(&bytes[..offset], "path", "owner").is_err(), "cut at {offset}");
        }
    }
}

#[test]
fn damage_to_any_byte_of_a_filter_is_found() {
    let sidecar = sorted_keys(text, 4097).into_sidecar("owner");
    let bytes = Bytes::from(sidecar.bytes);
    let directory = sidecar.directory;
    assert_eq!(directory.filter_place(0).start as usize, directory_end(&bytes, "path").unwrap());
    assert_eq!(directory.filter_place(directory.blocks() - 1).end, directory.place(0).start);

    for number in 0..directory.blocks() {
        let sound = part(&bytes, directory.filter_place(number));
        for offset in 0..sound.len() {
            let mut damaged = sound.to_vec();
            damaged[offset] ^= 1;
            assert!(directory.decode_filter(number, &damaged, "path").is_err());
            assert!(directory.decode_filter(number, &sound[..offset], "path").is_err());
        }
    }
}

#[test]
fn a_later_version_is_told_from_damage() {
    let error = directory_end(b"FLKX\x03\0\0\0", "path").unwrap_err();
    assert!(matches!(error, Error::NewerFormat { found: 3, .. }));
}

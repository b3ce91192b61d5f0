//! Keys as bytes that compare like their values.
//!
//! The encoding is persisted, in routing and in sidecars, so it never changes. Integers, dates,
//! timestamps and decimals are big-endian with the sign bit flipped, a boolean is one byte, and
//! in a string or binary `00` becomes `00 FF` and `00 00` ends it. No key is a prefix of another.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;

use crate::search::{gallop, intersect_numbers, leapfrog};

const HEAD_BYTES: usize = 8;

/// One encoded key. Most comparisons end at `head`, and an integer key has no `rest`.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Key<'a> {
    /// The first eight bytes, big-endian, padded with zeros.
    pub head: u64,
    /// The bytes after those.
    pub rest: &'a [u8],
}

impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        // Skipping the `memcmp` call for keys with no rest is worth the branch.
        self.head.cmp(&other.head).then_with(|| match (self.rest, other.rest) {
            ([], []) => std::cmp::Ordering::Equal,
            (ours, theirs) => ours.cmp(theirs),
        })
    }
}

impl PartialOrd for Key<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

/// A column of encoded keys.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    heads: Vec<u64>,
    /// Where each key's rest ends. Empty while no key has one.
    ends: Vec<usize>,
    rests: Vec<u8>,
}

/// Whether a column of this type can be part of a key.
pub fn is_key_type(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Boolean
            | Int8
            | Int16
            | Int32
            | Int64
            | Date32
            | Utf8
            | Binary
            | Decimal128(..)
            | Timestamp(TimeUnit::Microsecond, _)
    )
}

impl Keys {
    /// Encodes each row of `columns`, which have one length. A null encodes as its slot's bytes.
    pub fn encode<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self, ArrowError> {
        let mut rows = 0;
        let columns = columns
            .into_iter()
            .inspect(|column| rows = column.len())
            .map(KeyColumn::new)
            .collect::<Result<Vec<_>, _>>()?;
        if let [KeyColumn::Int64(values)] = columns[..] {
            return Ok(Self::from_heads(
                values.iter().map(|&value| value as u64 ^ 1 << 63).collect(),
            ));
        }
        let (mut keys, mut bytes) = (Self::with_capacity(rows), Vec::new());
        for row in 0..rows {
            bytes.clear();
            columns.iter().for_each(|column| column.append(row, &mut bytes));
            bytes.resize(bytes.len().max(HEAD_BYTES), 0);
            if let Some((head, rest)) = bytes.split_first_chunk() {
                keys.push(Key { head: u64::from_be_bytes(*head), rest });
            }
        }
        Ok(keys)
    }

    /// Keys of at most eight bytes.
    pub fn from_heads(heads: Vec<u64>) -> Self {
        Self { heads, ..Self::default() }
    }

    /// No keys, with room for `rows`.
    pub fn with_capacity(rows: usize) -> Self {
        Self::from_heads(Vec::with_capacity(rows))
    }

    /// Adds a key at the end.
    #[inline]
    pub fn push(&mut self, key: Key<'_>) {
        if !key.rest.is_empty() || !self.ends.is_empty() {
            self.ends.resize(self.heads.len(), 0);
            self.rests.extend_from_slice(key.rest);
            self.ends.push(self.rests.len());
        }
        self.heads.push(key.head);
    }

    /// Adds these rows of `other` at the end.
    pub fn extend_from(&mut self, other: &Self, rows: Range<usize>) {
        if self.is_short() && other.is_short() {
            self.heads.extend_from_slice(&other.heads[rows]);
        } else {
            rows.for_each(|row| self.push(other.get(row)));
        }
    }

    /// The key of a row.
    #[inline]
    pub fn get(&self, row: usize) -> Key<'_> {
        let rest = match self.ends.get(row) {
            Some(&end) => {
                &self.rests[row.checked_sub(1).map_or(0, |before| self.ends[before])..end]
            }
            None => &[],
        };
        Key { head: self.heads[row], rest }
    }

    /// The last key.
    pub fn last(&self) -> Option<Key<'_>> {
        self.len().checked_sub(1).map(|row| self.get(row))
    }

    /// Each key in turn.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// The first eight bytes of each key.
    pub fn heads(&self) -> &[u64] {
        &self.heads
    }

    /// Whether the heads are the whole keys.
    pub fn is_short(&self) -> bool {
        self.ends.is_empty()
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The memory held.
    pub fn bytes(&self) -> usize {
        8 * (self.heads.capacity() + self.ends.capacity()) + self.rests.capacity()
    }

    /// The keys of these rows.
    #[must_use]
    pub fn take(&self, rows: &[u32]) -> Self {
        if self.is_short() {
            return Self::from_heads(rows.iter().map(|&row| self.heads[row as usize]).collect());
        }
        let mut taken = Self::with_capacity(rows.len());
        rows.iter().for_each(|&row| taken.push(self.get(row as usize)));
        taken
    }

    /// Whether no key is less than the one before it.
    pub fn is_sorted(&self) -> bool {
        if self.is_short() { self.heads.is_sorted() } else { self.iter().is_sorted() }
    }

    /// The rows in key order. Equal keys keep their order.
    pub fn sorted_rows(&self) -> Vec<u32> {
        let mut order: Vec<(u64, u32)> = self.heads.iter().copied().zip(0..).collect();
        // The stable sort finds sorted runs and merges them, so a merge costs no full sort.
        if self.is_short() {
            order.sort_by_key(|&(head, _)| head);
        } else {
            let rest = |row: u32| self.get(row as usize).rest;
            order.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| rest(a.1).cmp(rest(b.1))));
        }
        order.into_iter().map(|(_, row)| row).collect()
    }

    /// In sorted keys, the first row at or after `from` whose key is not below `key`.
    #[inline]
    pub fn seek(&self, from: usize, key: Key<'_>) -> usize {
        gallop(from, self.len(), |row| self.get(row) < key)
    }

    /// In sorted keys, the first row that has `key`.
    #[inline]
    pub fn position(&self, key: Key<'_>) -> Option<usize> {
        Some(self.seek(0, key)).filter(|&row| row < self.len() && self.get(row) == key)
    }

    /// The keys in order, each once.
    #[must_use]
    pub fn distinct(&self) -> Self {
        if self.is_short() {
            let mut heads = self.heads.clone();
            heads.sort_unstable();
            heads.dedup();
            return Self::from_heads(heads);
        }
        let mut rows = self.sorted_rows();
        rows.dedup_by(|a, b| self.get(*a as usize) == self.get(*b as usize));
        self.take(&rows)
    }

    /// Calls `found` with each of our rows whose key is among `rows` of `wanted`. Both are sorted.
    pub fn intersect(&self, wanted: &Self, rows: Range<usize>, found: impl FnMut(usize)) {
        if self.is_short() && wanted.is_short() {
            intersect_numbers(&self.heads, &wanted.heads[rows], found)
        } else {
            leapfrog(self.len(), rows, |row| self.get(row), |row| wanted.get(row), found)
        }
    }
}

enum KeyColumn<'a> {
    Boolean(&'a arrow::buffer::BooleanBuffer),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Int128(&'a [i128]),
    Bytes(&'a [i32], &'a [u8]),
}

impl<'a> KeyColumn<'a> {
    fn new(column: &'a ArrayRef) -> Result<Self, ArrowError> {
        Ok(match column.data_type() {
            DataType::Boolean => Self::Boolean(column.as_boolean().values()),
            DataType::Int8 => Self::Int8(column.as_primitive::<Int8Type>().values()),
            DataType::Int16 => Self::Int16(column.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Self::Int32(column.as_primitive::<Int32Type>().values()),
            DataType::Date32 => Self::Int32(column.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Self::Int64(column.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Int64(column.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Decimal128(..) => {
                Self::Int128(column.as_primitive::<Decimal128Type>().values())
            }
            DataType::Utf8 => {
                let strings = column.as_string::<i32>();
                Self::Bytes(strings.value_offsets(), strings.value_data())
            }
            DataType::Binary => {
                let binaries = column.as_binary::<i32>();
                Self::Bytes(binaries.value_offsets(), binaries.value_data())
            }
            other => {
                return Err(ArrowError::SchemaError(format!("{other} cannot be part of a key")));
            }
        })
    }

    fn append(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Boolean(values) => out.push(values.value(row).into()),
            Self::Int8(values) => out.extend((values[row] ^ i8::MIN).to_be_bytes()),
            Self::Int16(values) => out.extend((values[row] ^ i16::MIN).to_be_bytes()),
            Self::Int32(values) => out.extend((values[row] ^ i32::MIN).to_be_bytes()),
            Self::Int64(values) => out.extend((values[row] ^ i64::MIN).to_be_bytes()),
            Self::Int128(values) => out.extend((values[row] ^ i128::MIN).to_be_bytes()),
            Self::Bytes(offsets, data) => {
                let value = &data[offsets[row] as usize..offsets[row + 1] as usize];
                for piece in value.split_inclusive(|&byte| byte == 0) {
                    out.extend_from_slice(piece);
                    if piece.ends_with(&[0]) {
                        out.push(0xFF);
                    }
                }
                out.extend([0, 0]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_agree_with_a_linear_scan() {
        for (count, step, rest) in (0..70)
            .chain([400])
            .flat_map(|count| [(count, 1, &[][..]), (count, 29, &[]), (count, 3, &[1])])
        {
            let (mut ours, mut wanted) = (Keys::default(), Keys::default());
            (0..count).for_each(|row| ours.push(Key { head: row / 2 * 3, rest }));
            (0..700).step_by(step).for_each(|head| wanted.push(Key { head, rest }));
            wanted.iter().for_each(|key| {
                assert_eq!(ours.seek(0, key), ours.iter().take_while(|have| *have < key).count())
            });
            let mut found = Vec::new();
            ours.intersect(&wanted, 1..wanted.len(), |row| found.push(row));
            assert_eq!(
                found,
                Vec::from_iter(
                    (0..ours.len())
                        .filter(|&row| wanted.iter().skip(1).any(|key| key == ours.get(row)))
                )
            );
        }
    }
}

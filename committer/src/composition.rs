//! Where a compaction put each row. `docs/formats/composition.md` specifies the bytes.
//!
//! A compaction keeps the order of each source file's live rows. Two bitmaps for each source
//! therefore say where all of them went: `skipped` has the positions that were left out, and
//! `taken` the output positions of the rest. The k-th live row is at the k-th member of `taken`.
//!
//! ```text
//! position in the source   0   1   2   3
//! skipped                      x
//! taken                    0       3   4
//! ```

use std::collections::{BTreeMap, HashSet};
use std::iter::zip;
use std::sync::Arc;

use bytes::BufMut;
use freshlake_core::Result;
use freshlake_core::internal::bytes_reader::{BytesReader, put_sized};
use freshlake_core::internal::envelope::Format;
use freshlake_core::internal::error::corrupt;
use roaring::RoaringBitmap;

/// Where compositions lie, under the table.
pub const FOLDER: &str = "_freshlake/compositions";
/// The commit's tag that names its composition.
pub const TAG: &str = "freshlake.composition";
const FORMAT: Format = Format { name: "a composition", magic: *b"FLCO", version: 1 };

/// The positions of some rows, by the paths of their files.
pub type Positions = BTreeMap<Arc<str>, RoaringBitmap>;

#[derive(Clone, Debug, Default)]
pub struct Composition {
    pub groups: Vec<Group>,
}

/// Some files that were rewritten together, and the files that their live rows went to.
#[derive(Clone, Debug)]
pub struct Group {
    pub sources: Vec<SourceFile>,
    /// Each file's path and row count. Output positions run on through them in this order.
    pub outputs: Vec<(Arc<str>, u32)>,
}

#[derive(Clone, Debug)]
pub struct SourceFile {
    pub path: Arc<str>,
    /// The deletion vector that the compaction read.
    pub skipped: RoaringBitmap,
    /// The output positions that its live rows took, in their order.
    pub taken: RoaringBitmap,
}

impl Composition {
    /// Adds to `mapped` where these rows of a source file are now.
    ///
    /// Returns `None` if any of them is not in the output.
    pub fn map(&self, path: &str, positions: &RoaringBitmap, mapped: &mut Positions) -> Option<()> {
        let (group, source) = self.find_source(path)?;
        if !positions.is_disjoint(&source.skipped) {
            return None;
        }

        // Positions ascend, so one pass over each bitmap serves them all.
        let mut taken = source.taken.iter();
        let mut skipped = source.skipped.iter().peekable();
        let mut next_position = 0;
        let mut rows_by_output = vec![Vec::new(); group.outputs.len()];
        for position in positions {
            let mut live_rows_between = position - next_position;
            while skipped.next_if(|&dead| dead < position).is_some() {
                live_rows_between -= 1;
            }
            next_position = position.saturating_add(1);
            // `nth` would count the rest of a container at every call.
            for _ in 0..live_rows_between {
                taken.next()?;
            }
            let output_position = taken.next()?;

            let (output, row) = group.locate(output_position)?;
            rows_by_output[output].push(row);
        }

        for ((output, _), rows) in zip(&group.outputs, rows_by_output) {
            if !rows.is_empty() {
                *mapped.entry(output.clone()).or_default() |=
                    RoaringBitmap::from_sorted_iter(rows).ok()?;
            }
        }
        Some(())
    }

    fn find_source(&self, path: &str) -> Option<(&Group, &SourceFile)> {
        for group in &self.groups {
            if let Some(source) = group.sources.iter().find(|source| &*source.path == path) {
                return Some((group, source));
            }
        }
        None
    }

    /// Whether it accounts for every file that a commit removes and adds, and for every output row.
    pub fn explains(&self, removed: &[String], added: &[String]) -> bool {
        let mut sources: HashSet<&str> = HashSet::new();
        let mut outputs: HashSet<&str> = HashSet::new();
        for group in &self.groups {
            sources.extend(group.sources.iter().map(|source| &*source.path));
            outputs.extend(group.outputs.iter().map(|(path, _)| &**path));
        }

        removed.iter().all(|path| sources.contains(path.as_str()))
            && added.iter().all(|path| outputs.contains(path.as_str()))
            && self.groups.iter().all(Group::takes_each_position_once)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut body = Vec::new();
        for group in &self.groups {
            group.write(&mut body);
        }
        FORMAT.seal(&body)
    }

    /// `path` says in errors where the bytes are from.
    pub fn from_bytes(bytes: &[u8], path: &str) -> Result<Self> {
        let mut reader = BytesReader::new(FORMAT.open(bytes, path)?);
        let mut groups = Vec::new();
        while !reader.is_empty() {
            let Some(group) = Group::read(&mut reader) else {
                return Err(corrupt(path, "it is not a composition"));
            };
            groups.push(group);
        }
        Ok(Self { groups })
    }
}

impl Group {
    /// The index of the file that holds an output position, and the row's position in that file.
    fn locate(&self, mut position: u32) -> Option<(usize, u32)> {
        for (output, (_, rows)) in self.outputs.iter().enumerate() {
            if position < *rows {
                return Some((output, position));
            }
            position -= rows;
        }
        None
    }

    fn takes_each_position_once(&self) -> bool {
        let output_rows: u64 = self.outputs.iter().map(|(_, rows)| u64::from(*rows)).sum();

        let mut distinct = RoaringBitmap::new();
        let mut taken_count = 0;
        for source in &self.sources {
            distinct |= &source.taken;
            taken_count += source.taken.len();
        }

        let is_within_outputs = distinct.max().is_none_or(|last| u64::from(last) < output_rows);
        is_within_outputs && distinct.len() == output_rows && taken_count == output_rows
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.sources.len() as u32);
        out.put_u32_le(self.outputs.len() as u32);

        for source in &self.sources {
            put_sized(out, source.path.as_bytes());
            put_bitmap(out, &source.skipped);
            put_bitmap(out, &source.taken);
        }
        for (path, rows) in &self.outputs {
            put_sized(out, path.as_bytes());
            out.put_u32_le(*rows);
        }
    }

    fn read(reader: &mut BytesReader<'_>) -> Option<Self> {
        // The counts are not trusted, so no memory is reserved by them.
        let source_count = reader.u32()?;
        let output_count = reader.u32()?;

        let mut sources = Vec::new();
        for _ in 0..source_count {
            let path = read_path(reader)?;
            let skipped = read_bitmap(reader)?;
            let taken = read_bitmap(reader)?;
            sources.push(SourceFile { path, skipped, taken });
        }

        let mut outputs = Vec::new();
        for _ in 0..output_count {
            let path = read_path(reader)?;
            let rows = reader.u32()?;
            outputs.push((path, rows));
        }
        Some(Self { sources, outputs })
    }
}

fn put_bitmap(out: &mut Vec<u8>, bitmap: &RoaringBitmap) {
    out.put_u32_le(bitmap.serialized_size() as u32);
    bitmap.serialize_into(out).expect("writing to memory succeeds");
}

fn read_bitmap(reader: &mut BytesReader<'_>) -> Option<RoaringBitmap> {
    RoaringBitmap::deserialize_from(reader.sized()?).ok()
}

fn read_path(reader: &mut BytesReader<'_>) -> Option<Arc<str>> {
    let path = str::from_utf8(reader.sized()?).ok()?;
    Some(Arc::from(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bitmap(positions: &[u32]) -> RoaringBitmap {
        positions.iter().copied().collect()
    }

    /// Sources `a`, whose row 1 is deleted, and `b` become `x`, of three rows, and `y`, of two.
    fn composition(taken_by_a: &[u32], taken_by_b: &[u32]) -> Composition {
        let sources = vec![
            SourceFile { path: "a".into(), skipped: bitmap(&[1]), taken: bitmap(taken_by_a) },
            SourceFile { path: "b".into(), skipped: bitmap(&[]), taken: bitmap(taken_by_b) },
        ];
        let outputs = vec![("x".into(), 3), ("y".into(), 2)];
        Composition { groups: vec![Group { sources, outputs }] }
    }

    fn sound() -> Composition {
        composition(&[0, 3, 4], &[1, 2])
    }

    /// Where the rows went, such as `x:0 y:1`.
    fn places(composition: &Composition, path: &str, positions: &[u32]) -> Option<String> {
        let mut mapped = Positions::new();
        composition.map(path, &bitmap(positions), &mut mapped)?;

        let mut places = Vec::new();
        for (output, rows) in &mapped {
            places.extend(rows.iter().map(|row| format!("{output}:{row}")));
        }
        Some(places.join(" "))
    }

    #[test]
    fn rows_are_mapped_to_their_output_files() {
        let cases = [
            ("a", vec![0], Some("x:0")),
            ("a", vec![2], Some("y:0")),
            ("a", vec![0, 3], Some("x:0 y:1")),
            ("b", vec![0, 1], Some("x:1 x:2")),
            ("b", vec![], Some("")),
            // A row that was left out, one past the end, and one of no source.
            ("a", vec![0, 1], None),
            ("a", vec![4], None),
            ("c", vec![0], None),
        ];
        let decoded = Composition::from_bytes(&sound().to_bytes(), "test").unwrap();
        for (path, positions, expected) in cases {
            assert_eq!(
                places(&sound(), path, &positions).as_deref(),
                expected,
                "{path} {positions:?}"
            );
            assert_eq!(
                places(&decoded, path, &positions).as_deref(),
                expected,
                "{path} {positions:?}"
            );
        }
    }

    #[test]
    fn it_must_account_for_every_file_and_row() {
        let paths = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        let cases = [
            ("sound", sound(), "a b", "x y", true),
            ("an output with no live row is not added", sound(), "a b", "x", true),
            ("another file is removed", sound(), "a b c", "x y", false),
            ("another file is added", sound(), "a b", "x y z", false),
            ("a position is not taken", composition(&[0, 3, 4], &[1]), "a b", "x y", false),
            ("a position is taken twice", composition(&[0, 3, 4], &[1, 2, 3]), "a b", "x y", false),
            ("a position is past the end", composition(&[0, 3, 5], &[1, 2]), "a b", "x y", false),
        ];
        for (name, composition, removed, added, expected) in cases {
            assert_eq!(composition.explains(&paths(removed), &paths(added)), expected, "{name}");
        }
    }

    #[test]
    fn a_group_that_is_cut_short_is_refused() {
        let mut body = Vec::new();
        sound().groups[0].write(&mut body);
        for length in 1..body.len() {
            let bytes = FORMAT.seal(&body[..length]);
            assert!(Composition::from_bytes(&bytes, "test").is_err(), "{length}");
        }
    }
}

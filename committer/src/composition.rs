//! Where a compaction put each row. `docs/formats/composition.md` specifies the bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::Result;
use freshlake_core::internal::bytes_reader::{BytesReader, put_sized};
use freshlake_core::internal::envelope::Format;
use freshlake_core::internal::error::corrupt;
use roaring::RoaringBitmap;

pub const FOLDER: &str = "_freshlake/compositions";
/// The commit's tag that names its composition.
pub const TAG: &str = "freshlake.composition";
const FORMAT: Format = Format { name: "a composition", magic: *b"FLCO", version: 1 };

/// Positions in files, by path.
pub type Positions = BTreeMap<Arc<str>, RoaringBitmap>;

#[derive(Clone, Debug, Default)]
pub struct Composition {
    pub groups: Vec<Group>,
}

/// Some sources, and the files that their live rows went to.
#[derive(Clone, Debug)]
pub struct Group {
    pub sources: Vec<Source>,
    /// Each path and its rows. Output positions count through them in this order.
    pub outputs: Vec<(Arc<str>, u32)>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub path: Arc<str>,
    /// The deletion vector that the compaction read.
    pub skipped: RoaringBitmap,
    /// The output positions that its live rows took, in their order.
    pub taken: RoaringBitmap,
}

impl Composition {
    /// Adds to `mapped` where these rows of a source are now. `None` if it does not cover them all.
    pub fn map(&self, path: &str, positions: &RoaringBitmap, mapped: &mut Positions) -> Option<()> {
        let (group, source) = self.groups.iter().find_map(|group| {
            Some((group, group.sources.iter().find(|source| &*source.path == path)?))
        })?;
        if !positions.is_disjoint(&source.skipped) {
            return None;
        }
        let (mut taken, mut passed) = (source.taken.iter(), 0);
        for position in positions {
            let live_number = u64::from(position) - source.skipped.rank(position);
            let (output, row) = group.locate(taken.nth((live_number - passed) as usize)?)?;
            passed = live_number + 1;
            mapped.entry(output.clone()).or_default().insert(row);
        }
        Some(())
    }

    /// Whether it accounts for every file that a commit removes and adds, and for every output row.
    pub fn explains(&self, removed: &[String], added: &[String]) -> bool {
        let sources: std::collections::HashSet<&str> = self
            .groups
            .iter()
            .flat_map(|group| &group.sources)
            .map(|source| &*source.path)
            .collect();
        let outputs: std::collections::HashSet<&str> =
            self.groups.iter().flat_map(|group| &group.outputs).map(|(path, _)| &**path).collect();
        removed.iter().all(|path| sources.contains(path.as_str()))
            && added.iter().all(|path| outputs.contains(path.as_str()))
            && self.groups.iter().all(Group::is_whole)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let bitmap = |body: &mut Vec<u8>, bitmap: &RoaringBitmap| {
            body.extend((bitmap.serialized_size() as u32).to_le_bytes());
            bitmap.serialize_into(body).expect("writing to memory succeeds");
        };
        for group in &self.groups {
            body.extend(
                [group.sources.len() as u32, group.outputs.len() as u32]
                    .map(u32::to_le_bytes)
                    .concat(),
            );
            for source in &group.sources {
                put_sized(&mut body, source.path.as_bytes());
                bitmap(&mut body, &source.skipped);
                bitmap(&mut body, &source.taken);
            }
            for (path, rows) in &group.outputs {
                put_sized(&mut body, path.as_bytes());
                body.extend(rows.to_le_bytes());
            }
        }
        FORMAT.seal(&body)
    }

    pub fn from_bytes(bytes: &[u8], path: &str) -> Result<Self> {
        let (mut reader, mut groups) = (BytesReader::new(FORMAT.open(bytes, path)?), Vec::new());
        while !reader.is_empty() {
            groups.push(
                Group::read(&mut reader).ok_or_else(|| corrupt(path, "it is not a composition"))?,
            );
        }
        Ok(Self { groups })
    }
}

impl Group {
    fn locate(&self, mut position: u32) -> Option<(&Arc<str>, u32)> {
        self.outputs.iter().find_map(|(path, rows)| {
            if position < *rows {
                Some((path, position))
            } else {
                position -= rows;
                None
            }
        })
    }

    /// Whether the sources take each output position exactly once.
    fn is_whole(&self) -> bool {
        let rows: u64 = self.outputs.iter().map(|(_, rows)| u64::from(*rows)).sum();
        let all = self.sources.iter().fold(RoaringBitmap::new(), |all, source| all | &source.taken);
        all.len() == rows
            && self.sources.iter().map(|source| source.taken.len()).sum::<u64>() == rows
            && all.max().is_none_or(|last| u64::from(last) < rows)
    }

    fn read(reader: &mut BytesReader<'_>) -> Option<Self> {
        let path =
            |reader: &mut BytesReader<'_>| Some(Arc::from(str::from_utf8(reader.sized()?).ok()?));
        let bitmap =
            |reader: &mut BytesReader<'_>| RoaringBitmap::deserialize_from(reader.sized()?).ok();
        let (sources, outputs) = (reader.u32()?, reader.u32()?);
        let sources = (0..sources)
            .map(|_| {
                Some(Source {
                    path: path(reader)?,
                    skipped: bitmap(reader)?,
                    taken: bitmap(reader)?,
                })
            })
            .collect::<Option<_>>()?;
        Some(Self {
            sources,
            outputs: (0..outputs).map(|_| path(reader).zip(reader.u32())).collect::<Option<_>>()?,
        })
    }
}

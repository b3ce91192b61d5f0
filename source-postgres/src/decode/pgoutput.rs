//! The messages of `pgoutput`, version 1, that stand between a transaction's begin and its commit.
//!
//! ```text
//! R  relation   u32 oid, schema, name, u8 replica identity, i16 columns,
//!               then for each: u8 flags, name, u32 type, i32 modifier
//! I  insert     u32 oid, 'N' tuple
//! U  update     u32 oid, perhaps 'K' or 'O' tuple, 'N' tuple
//! D  delete     u32 oid, 'K' or 'O' tuple
//! T  truncate   u32 count, u8 options, that many u32 oids
//! tuple         i16 cells, then for each: 'n' null, 'u' unchanged, or 't', u32 length, text
//! ```
//!
//! `K` marks an old row that has only the cells of the replica identity, and `O` a whole one. A
//! relation is described before its first change, and again when it may have been altered.

use super::Undecodable;
use super::reader::Reader;

const FULL_IDENTITY: u8 = b'f';
const IN_IDENTITY: u8 = 1;

pub enum Message<'a> {
    Relation(Relation),
    Change {
        table: u32,
        change: Change<'a>,
    },
    Truncate {
        tables: Vec<u32>,
    },
    /// The name of a type, or the origin of a transaction.
    Other,
}

/// A table's columns at this point of the stream.
#[derive(Debug, PartialEq)]
pub struct Relation {
    pub oid: u32,
    /// Whether old rows are sent whole.
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
    pub is_in_identity: bool,
}

#[derive(Debug, PartialEq)]
pub enum Change<'a> {
    Insert { new: Vec<Cell<'a>> },
    Update { old: Option<Vec<Cell<'a>>>, new: Vec<Cell<'a>> },
    Delete { old: Vec<Cell<'a>> },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A value that is stored out of line, and that the update did not touch. It is never null.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Undecodable> {
        let mut reader = Reader::new(bytes);
        let message = match reader.u8()? {
            b'R' => Self::Relation(relation(&mut reader)?),
            kind @ (b'I' | b'U' | b'D') => {
                Self::Change { table: reader.u32()?, change: change(kind, &mut reader)? }
            }
            b'T' => Self::Truncate { tables: truncated(&mut reader)? },
            b'Y' | b'O' => return Ok(Self::Other),
            _ => return Err(Undecodable::Malformed("it is of an unknown kind")),
        };
        reader.finish()?;
        Ok(message)
    }
}

fn relation(reader: &mut Reader<'_>) -> Result<Relation, Undecodable> {
    let oid = reader.u32()?;
    let _schema = reader.name()?;
    let _name = reader.name()?;
    let has_full_identity = reader.u8()? == FULL_IDENTITY;

    let mut columns = Vec::new();
    for _ in 0..reader.i16()? {
        columns.push(RelationColumn {
            is_in_identity: reader.u8()? & IN_IDENTITY != 0,
            name: reader.name()?.into(),
            type_oid: reader.u32()?,
            type_modifier: reader.i32()?,
        });
    }
    Ok(Relation { oid, has_full_identity, columns })
}

fn change<'a>(kind: u8, reader: &mut Reader<'a>) -> Result<Change<'a>, Undecodable> {
    let mark = reader.u8()?;
    let first = tuple(reader)?;
    match (kind, mark) {
        (b'I', b'N') => Ok(Change::Insert { new: first }),
        (b'U', b'N') => Ok(Change::Update { old: None, new: first }),
        (b'U', b'K' | b'O') if reader.u8()? == b'N' => {
            Ok(Change::Update { old: Some(first), new: tuple(reader)? })
        }
        (b'D', b'K' | b'O') => Ok(Change::Delete { old: first }),
        _ => Err(Undecodable::Malformed("a change has the wrong kind of row")),
    }
}

fn tuple<'a>(reader: &mut Reader<'a>) -> Result<Vec<Cell<'a>>, Undecodable> {
    let count = reader.i16()?.max(0) as usize;
    let mut cells = Vec::with_capacity(count);
    for _ in 0..count {
        cells.push(match reader.u8()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = reader.u32()?;
                Cell::Text(reader.take(length as usize)?)
            }
            _ => return Err(Undecodable::Malformed("a cell is of an unknown kind")),
        });
    }
    Ok(cells)
}

fn truncated(reader: &mut Reader<'_>) -> Result<Vec<u32>, Undecodable> {
    let count = reader.u32()?;
    let _options = reader.u8()?;
    (0..count).map(|_| reader.u32()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELATION: &[u8] = b"R\0\0\0\x09public\0t\0d\0\x01\x01id\0\0\0\0\x17\xFF\xFF\xFF\xFF";
    const UPDATE: &[u8] = b"U\0\0\0\x09K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u";
    const TRUNCATE: &[u8] = b"T\0\0\0\x02\0\0\0\0\x09\0\0\0\x0A";

    #[test]
    fn each_kind_of_message_is_parsed() {
        let Ok(Message::Relation(relation)) = Message::parse(RELATION) else { panic!() };
        let id = RelationColumn {
            name: "id".into(),
            type_oid: 23,
            type_modifier: -1,
            is_in_identity: true,
        };
        assert_eq!(relation, Relation { oid: 9, has_full_identity: false, columns: vec![id] });

        let Ok(Message::Change { table: 9, change }) = Message::parse(UPDATE) else { panic!() };
        let old = Some(vec![Cell::Text(b"1"), Cell::Null]);
        assert_eq!(change, Change::Update { old, new: vec![Cell::Text(b"2"), Cell::Unchanged] });

        let Ok(Message::Truncate { tables }) = Message::parse(TRUNCATE) else { panic!() };
        assert_eq!(tables, [9, 10]);
    }

    #[test]
    fn a_message_that_is_too_short_or_too_long_is_refused() {
        for bytes in [RELATION, UPDATE, TRUNCATE] {
            for length in 0..bytes.len() {
                assert!(Message::parse(&bytes[..length]).is_err(), "cut at {length}");
            }
            assert!(Message::parse(&[bytes, b"n"].concat()).is_err());
        }
    }
}

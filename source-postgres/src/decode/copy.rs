//! The output of `COPY … TO STDOUT (FORMAT binary)`.
//!
//! ```text
//! header    the signature, u32 flags, u32 length of an extension, the extension
//! row       i16 number of fields, then for each: i32 length or -1 for null, the bytes
//! trailer   i16 -1
//! ```
//!
//! The protocol never splits a row between two messages.

use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::SchemaRef;

use super::Undecodable;
use super::column::ColumnBuilder;
use super::reader::Reader;
use super::types::{Column, schema_of};

const SIGNATURE: &[u8] = b"PGCOPY\n\xFF\r\n\0";
/// A reader that does not know one of these flags must stop.
const CRITICAL_FLAGS: u32 = 0xFFFF_0000;

#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    Header,
    Rows,
    Nothing,
}

pub struct CopyDecoder {
    schema: SchemaRef,
    columns: Vec<ColumnBuilder>,
    expecting: Expecting,
    rows: usize,
}

impl CopyDecoder {
    pub fn new(columns: &[Column]) -> Self {
        Self {
            schema: schema_of(columns),
            columns: columns.iter().map(ColumnBuilder::new).collect(),
            expecting: Expecting::Header,
            rows: 0,
        }
    }

    /// Decodes one `CopyData` message.
    pub fn push(&mut self, message: &[u8]) -> Result<(), Undecodable> {
        let mut reader = Reader::new(message);
        if self.expecting == Expecting::Header {
            read_header(&mut reader)?;
            self.expecting = Expecting::Rows;
        }
        while self.expecting == Expecting::Rows && !reader.is_empty() {
            match reader.i16()? {
                -1 => self.expecting = Expecting::Nothing,
                fields if fields as usize == self.columns.len() => self.push_row(&mut reader)?,
                _ => return Err(Undecodable::Malformed("a row has another number of columns")),
            }
        }
        reader.finish()
    }

    fn push_row(&mut self, reader: &mut Reader<'_>) -> Result<(), Undecodable> {
        for column in &mut self.columns {
            match reader.i32()? {
                -1 => column.push_null(),
                length => column.push_copied(reader.take(length as usize)?)?,
            }
        }
        self.rows += 1;
        Ok(())
    }

    /// The rows since the last call.
    pub fn take(&mut self) -> Result<RecordBatch, Undecodable> {
        let rows = std::mem::take(&mut self.rows);
        let columns = self.columns.iter_mut().map(|column| column.finish(rows));
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }

    /// The last rows. It fails unless the trailer has come.
    pub fn finish(mut self) -> Result<RecordBatch, Undecodable> {
        if self.expecting != Expecting::Nothing {
            return Err(Undecodable::Malformed("the copy has no trailer"));
        }
        self.take()
    }
}

fn read_header(reader: &mut Reader<'_>) -> Result<(), Undecodable> {
    if reader.take(SIGNATURE.len())? != SIGNATURE || reader.u32()? & CRITICAL_FLAGS != 0 {
        return Err(Undecodable::Malformed("the copy has an unknown header"));
    }
    let extension_bytes = reader.u32()?;
    reader.take(extension_bytes as usize)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use freshlake::arrow::array::{AsArray, Int16Array};

    use super::super::types::{Mapping, Scalar, test_columns};
    use super::*;

    fn decode(bytes: &[u8]) -> Result<RecordBatch, Undecodable> {
        let mut decoder = CopyDecoder::new(&test_columns(&[Mapping::Scalar(Scalar::Short)]));
        decoder.push(bytes)?;
        decoder.finish()
    }

    #[test]
    fn a_copy_is_decoded_whole_or_refused() {
        let seven: &[u8] = &[0, 1, 0, 0, 0, 2, 0, 7];
        let null: &[u8] = &[0, 1, 0xFF, 0xFF, 0xFF, 0xFF];
        let bytes = [SIGNATURE, &[0; 8], seven, null, &[0xFF, 0xFF]].concat();

        let rows = decode(&bytes).unwrap();
        assert_eq!(rows.column(0).as_primitive(), &Int16Array::from(vec![Some(7), None]));
        for length in 0..bytes.len() {
            assert!(decode(&bytes[..length]).is_err(), "cut at {length}");
        }
        assert!(decode(&[&bytes, seven].concat()).is_err());
    }
}

//! Reading the fields of a message. All numbers are big-endian.

use super::Undecodable;

const CUT_SHORT: Undecodable = Undecodable::Malformed("it is cut short");

pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Undecodable> {
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Undecodable> {
        let (first, rest) = self.rest.split_first_chunk().ok_or(CUT_SHORT)?;
        self.rest = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8, Undecodable> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, Undecodable> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Undecodable> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Undecodable> {
        self.array().map(u32::from_be_bytes)
    }

    /// Text that a zero byte ends.
    pub fn name(&mut self) -> Result<&'a str, Undecodable> {
        let length = self.rest.iter().position(|&byte| byte == 0).ok_or(CUT_SHORT)?;
        let bytes = self.take(length + 1)?;
        str::from_utf8(&bytes[..length]).map_err(|_| Undecodable::Malformed("a name is not UTF-8"))
    }

    /// Fails unless all has been read.
    pub fn finish(self) -> Result<(), Undecodable> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(Undecodable::Malformed("it goes on past its end"))
        }
    }
}

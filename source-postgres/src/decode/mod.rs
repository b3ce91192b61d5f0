//! From PostgreSQL's bytes to Arrow columns. No I/O.
//!
//! A value reaches the mirror in two forms, which must give the same result. A copy sends the types
//! that Delta has in [`binary`], and has the server print all others. The stream sends everything as
//! [`text`], because its binary option would also apply to the types that only the server can print.

mod array;
mod binary;
pub mod changes;
mod column;
pub mod copy;
pub mod pgoutput;
mod reader;
mod text;
pub mod types;

use freshlake::arrow::error::ArrowError;

/// Why a value cannot be stored, as in "is NaN, which a decimal cannot hold".
type Refusal = &'static str;

const MALFORMED_VALUE: Refusal = "is not in the form that its type should have";

/// Why a row was not decoded.
#[derive(Debug, PartialEq)]
pub enum Undecodable {
    /// The bytes break the protocol.
    Malformed(&'static str),
    /// A value has no equal in its column's Delta type.
    Refused { column: String, reason: Refusal },
}

/// Arrow refuses only columns that do not fit each other, which no message should bring about.
impl From<ArrowError> for Undecodable {
    fn from(_: ArrowError) -> Self {
        Self::Malformed("its rows do not fit the table's columns")
    }
}

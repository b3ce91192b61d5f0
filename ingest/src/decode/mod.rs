//! Decoders, which turn records into columns and do no I/O.
//!
//! Text goes through three steps:
//!
//! 1. [`csv`], [`json`] or [`debezium`] splits a chunk of [records](record) into untyped [`cells`],
//!    by column.
//! 2. [`convert`] makes an array of each column's cells. It reads numbers and dates as the column's
//!    [`conventions`] say, with the parsers of [`text`].
//! 3. [`shape`] assembles the arrays into rows of the table, and lists the records that are bad.
//!    Parquet and Arrow chunks join at this step.
//!
//! [`infer`] chooses types from the same cells with the same parsers, so a type that it chooses
//! holds every value that it has seen.

pub mod cells;
pub mod conventions;
pub mod convert;
pub mod csv;
pub mod debezium;
pub mod hashes;
pub mod infer;
mod json;
mod json_object;
mod left_out;
pub mod names;
mod odd_values;
mod operations;
pub mod record;
mod scalars;
pub mod shape;
mod text;

//! Decoders, which turn records into columns and do no I/O.
//!
//! Text goes through three steps:
//!
//! 1. [`csv`], [`json`] or [`debezium`] splits a chunk of [records](record) into untyped [`cells`],
//!    by column.
//! 2. [`convert`] makes an array of each column's cells. It reads numbers and dates as the column's
//!    [`conventions`] say, with the parsers of [`plain`] and [`text`].
//! 3. [`shape`] assembles the arrays into rows of the table, and lists the records that are bad.
//!    Parquet and Arrow chunks join at this step.
//!
//! [`infer`] chooses types from the same cells with the same parsers, so a type that it chooses
//! holds every value that it has seen.
//!
//! Chunks are decoded [`ahead`] on all cores. [`turn`] explains why that changes no result.

pub mod ahead;
pub mod cells;
mod columnar;
pub mod compute;
pub mod conventions;
pub mod convert;
pub mod csv;
pub mod debezium;
pub mod hashes;
pub mod infer;
mod json;
mod json_object;
mod json_value;
mod left_out;
pub mod messages;
pub mod misfits;
pub mod names;
mod odd_values;
pub mod operations;
mod plain;
pub mod record;
mod scalar_column;
mod scalars;
pub mod search;
pub mod shape;
pub mod shaped;
mod source_members;
mod text;
pub mod tombstones;
pub mod turn;
pub mod widen;

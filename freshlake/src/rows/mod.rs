//! Rows as Rust types, through `serde`. This module needs the `serde` feature.
//!
//! ```
//! use freshlake::{Table, TableDefinition, WriteBatch, WriterOptions, parse_schema, rows};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Debug, PartialEq, Serialize, Deserialize)]
//! struct Order {
//!     id: i64,
//!     price: String,
//! }
//!
//! #[derive(Serialize)]
//! struct Key {
//!     id: i64,
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let definition = TableDefinition::new(parse_schema("id long, price decimal(9,2)")?).key(["id"]);
//! let table = Table::create(folder.path(), definition).await?;
//! let writer = table.writer(WriterOptions::new()).await?;
//!
//! let orders = [Order { id: 1, price: "19.99".into() }, Order { id: 2, price: "5.00".into() }];
//! writer.write_rows(&orders).await?;
//!
//! // A batch of keys serves for lookups and for deletes.
//! let keys = rows::to_batch(&table.config(), &[Key { id: 1 }])?;
//! let found = writer.view().await?.get(&keys).await?;
//! assert_eq!(rows::from_batch::<Order>(&found)?, orders[..1]);
//! writer.write(WriteBatch::deletes(keys)).await?;
//!
//! let left: Vec<Order> = rows::collect(&writer.view().await?.scan()).await?;
//! assert_eq!(left, orders[1..]);
//! # writer.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Types
//!
//! A row is a struct, or a map with string keys. Its fields are matched to columns by name. A value
//! is converted exactly or refused, in both directions.
//!
//! | Column | Rust | Refused |
//! |---|---|---|
//! | `boolean` | `bool` | |
//! | `byte`, `short`, `integer`, `long` | Any integer | A value out of range |
//! | `float`, `double` | `f32`, `f64`; integers can be written | Lost digits: `0.1` fits a `float`, and `0.1234567891` does not |
//! | `decimal` | A string such as `"19.99"`; numbers can be written | More digits than the precision or scale allows; an exponent |
//! | `string` | `String`, `char`, an enum without data | |
//! | `binary` | `Vec<u8>`, `[u8; N]`, serde's bytes | |
//! | `date` | `chrono::NaiveDate`, or its text | A number |
//! | `timestamp` | `chrono::DateTime`, or its text | Nanoseconds; a leap second; no zone; a number |
//! | `timestamp_ntz` | `chrono::NaiveDateTime`, or its text | Nanoseconds; a leap second; a zone; a number |
//! | `array`, `map`, `struct` | A sequence, a map, a struct | Writing a field that the table lacks |
//! | `variant` | A `String` of JSON text, not a `serde_json::Value` | Text that is not JSON |
//!
//! A null is `None`, and can be read only into an `Option`.
//!
//! Serde itself converts the values that it reads under `#[serde(flatten)]` or into an untagged or
//! internally tagged enum, and there it may round a number to a float field. Give such a field the
//! column's own type.

// `serde_arrow` builds and walks the arrays, but it rounds numbers, cuts times and decimals, skips
// unknown fields and reads a null list as an empty one. So `write` and `read` stand between it and
// the caller's type, and pass on only what it handles exactly.
mod exact;
mod place;
mod read;
mod variants;
mod write;

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Fields, Schema};
use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::kernels::batch_of;
use futures::TryStreamExt;
use serde::Serialize;
use serde::de::{DeserializeOwned, DeserializeSeed};

use self::place::{Failure, Place};
use crate::types::conform_batch;
use crate::{Error, Result, Scan, TableConfig, WriteReceipt, Writer};

/// Converts rows to a batch with all of the table's columns. A column that a row lacks is null, so
/// a struct of only the key's fields makes a batch for [`ReadView::get`](crate::ReadView::get) or
/// [`WriteBatch::deletes`](crate::WriteBatch::deletes).
///
/// # Errors
/// - [`SchemaMismatch`](Error::SchemaMismatch) if a row has a field that the table lacks, or a
///   value that its column cannot hold exactly.
/// - [`InvalidArgument`](Error::InvalidArgument) if a row is neither a struct nor a map.
pub fn to_batch<T: Serialize>(table: &TableConfig, rows: &[T]) -> Result<RecordBatch> {
    // A delete may leave out a `not null` column, so it is for the writer to refuse nulls.
    let nullable = |field: &FieldRef| field.as_ref().clone().with_nullable(true);
    let columns: Fields = table.schema().fields().iter().map(nullable).collect();
    let with_texts = variants::fields_as_text(&columns);
    let row_field = Field::new_struct("", with_texts.clone(), false);

    let mut builder = serde_arrow::ArrayBuilder::from_arrow(&with_texts).map_err(cannot_convert)?;
    for (position, value) in rows.iter().enumerate() {
        let failure = Failure::default();
        let row = write::Checked { value, place: Place::new(&row_field, &failure) };
        builder.push(row).map_err(|error| {
            failure.to_error(&format!("cannot be written from row {position}"), &error)
        })?;
    }

    let arrays = builder.into_arrow().map_err(cannot_convert)?;
    let fields = with_texts.iter().zip(&arrays);
    let fields = fields.map(|(field, array)| variants::field_of(field, array)).collect::<Fields>();
    let batch = batch_of(Arc::new(Schema::new(fields)), arrays, rows.len())?;
    conform_batch(&batch, &Arc::new(Schema::new(columns)))
}

/// Converts a batch, such as one of a scan, a lookup or the change feed, to rows. Columns that `T`
/// has no field for are skipped.
///
/// # Errors
/// - [`SchemaMismatch`](Error::SchemaMismatch) if a field cannot hold its value exactly, or needs a
///   column that the batch lacks.
/// - [`InvalidArgument`](Error::InvalidArgument) if `T` is neither a struct nor a map, or the batch
///   has no columns or one of an unsupported Arrow type.
pub fn from_batch<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    if batch.num_columns() == 0 {
        return Err(invalid_argument("a batch without columns cannot be read as rows"));
    }
    let (fields, arrays) = variants::columns_as_text(batch.schema_ref().fields(), batch.columns())?;
    let source = serde_arrow::Deserializer::from_arrow(&fields, &arrays).map_err(cannot_convert)?;
    let row_field = Field::new_struct("", fields.clone(), false);

    let mut rows = Vec::with_capacity(batch.num_rows());
    for row in source.iter() {
        let failure = Failure::default();
        let place = Place::new(&row_field, &failure);
        let seed = read::Checked { seed: PhantomData::<T>, place };
        let row = seed.deserialize(row);
        rows.push(row.map_err(|error| failure.to_error("cannot be read", &error))?);
    }
    Ok(rows)
}

/// Runs a scan, and reads its whole result into memory as rows.
///
/// It converts each batch on the caller's task, which does nothing else meanwhile. To convert
/// elsewhere, pass the batches of [`Scan::stream`] to [`from_batch`] on a blocking thread.
///
/// # Errors
/// Those of [`Scan::collect`] and of [`from_batch`].
pub async fn collect<T: DeserializeOwned>(scan: &Scan) -> Result<Vec<T>> {
    let mut batches = scan.stream()?;
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        rows.extend(from_batch::<T>(&batch)?);
    }
    Ok(rows)
}

impl Writer {
    /// Converts rows with [`to_batch`] and [writes](Self::write) them, all or none. It needs the
    /// `serde` feature.
    ///
    /// It converts on the caller's task, which does nothing else meanwhile. For a large slice, call
    /// [`to_batch`] on a blocking thread and write the batch.
    ///
    /// # Errors
    /// Those of [`to_batch`] and of [`write`](Self::write).
    pub async fn write_rows<T: Serialize>(&self, rows: &[T]) -> Result<WriteReceipt> {
        let batch = to_batch(&self.table().config(), rows)?;
        self.write(batch).await
    }
}

fn cannot_convert(error: serde_arrow::Error) -> Error {
    invalid_argument(format!("cannot convert between rows and a batch: {error}"))
}

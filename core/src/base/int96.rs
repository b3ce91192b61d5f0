//! Parquet's old INT96 timestamps, which Spark still writes in data files and checkpoints.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

/// The same metadata, under which INT96 timestamps at any depth decode as microseconds.
///
/// They decode as nanoseconds otherwise, which hold only the years 1677 to 2262 and wrap around.
pub fn with_int96_in_micros(
    plain: ArrowReaderMetadata,
) -> Result<ArrowReaderMetadata, ParquetError> {
    if !int96_leaves(plain.metadata()).any(|is_int96| is_int96) {
        return Ok(plain);
    }

    let mut leaves = int96_leaves(plain.metadata());
    let fields: Vec<_> =
        plain.schema().fields().iter().map(|field| in_micros(field, &mut leaves)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
}

/// For each leaf, in the schema's depth-first order, whether it is INT96.
pub fn int96_leaves(metadata: &ParquetMetaData) -> impl Iterator<Item = bool> {
    let leaves = metadata.file_metadata().schema_descr().columns().iter();
    leaves.map(|leaf| leaf.physical_type() == PhysicalType::INT96)
}

/// The same field with its INT96 leaves in microseconds. It takes one flag from `is_int96` for each
/// of its leaves, so fields must be passed in the schema's order.
fn in_micros(field: &FieldRef, is_int96: &mut impl Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| in_micros(field, is_int96)).collect())
        }
        DataType::List(element) => DataType::List(in_micros(element, is_int96)),
        DataType::LargeList(element) => DataType::LargeList(in_micros(element, is_int96)),
        DataType::FixedSizeList(element, length) => {
            DataType::FixedSizeList(in_micros(element, is_int96), *length)
        }
        DataType::Map(entry, is_sorted) => DataType::Map(in_micros(entry, is_int96), *is_sorted),
        leaf => {
            let is_int96_leaf = is_int96.next().unwrap_or(false);
            match leaf {
                DataType::Timestamp(_, zone) if is_int96_leaf => {
                    DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
                }
                _ => leaf.clone(),
            }
        }
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

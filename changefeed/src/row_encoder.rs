//! Encodes whole rows as bytes, so that they can be compared and hashed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, Rows, SortField};
use freshlake_core::Result;

/// Turns rows into bytes that are equal exactly when the rows are. Floats are compared by their bits.
///
/// The encoding is Arrow's row format, which may change between releases, so it is never persisted.
#[derive(Clone)]
pub struct RowEncoder {
    converter: Arc<RowConverter>,
}

impl RowEncoder {
    pub fn new(schema: &Schema) -> Result<Self> {
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self { converter: Arc::new(converter) })
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(batch.columns())?)
    }
}

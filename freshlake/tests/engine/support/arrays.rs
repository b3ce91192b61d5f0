//! Short ways to make and gather Arrow data of any schema.

use std::sync::Arc;

use freshlake::ReadView;
use freshlake::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use freshlake::arrow::compute::concat_batches;
use freshlake::arrow::datatypes::SchemaRef;
use freshlake::arrow::json::ReaderBuilder;

pub fn columns(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn texts(values: &[Option<&str>]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

pub fn longs(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

/// One row for each JSON object in the text, up to 1,024.
pub fn from_json(schema: SchemaRef, json: &str) -> RecordBatch {
    let mut reader = ReaderBuilder::new(schema).build(json.as_bytes()).unwrap();
    reader.next().unwrap().unwrap()
}

/// All rows of a view in one batch, in the order in which a scan gives them.
pub async fn scan_to_batch(view: &ReadView) -> RecordBatch {
    let batches = view.scan().collect().await.unwrap();
    concat_batches(view.schema(), &batches).unwrap()
}

//! Refusing a small message that stands for very much, before anything is allocated for it.

use arrow_flight::FlightData;
use freshlake::arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use freshlake::arrow::datatypes::DataType;
use freshlake::arrow::ipc;
use tonic::Status;

use crate::status::Reply;

/// Refuses a small message that claims to hold very much. Arrow would allocate whatever it claims.
pub fn check_decoded_size(message: &FlightData, limit: u64) -> Reply<()> {
    let header = ipc::root_as_message(&message.data_header).map_err(|_| {
        Status::invalid_argument("the rows are not a valid Arrow stream: a message has no header")
    })?;
    let dictionary = header.header_as_dictionary_batch().and_then(|dictionary| dictionary.data());
    let Some(batch) = header.header_as_record_batch().or(dictionary) else { return Ok(()) };

    let mut bytes: u64 = 0;
    if batch.compression().is_some() {
        for buffer in batch.buffers().iter().flatten().filter(|buffer| buffer.length() > 0) {
            // A compressed buffer starts with its full length, which is negative if it was left as it is.
            let rest = usize::try_from(buffer.offset())
                .ok()
                .and_then(|start| message.data_body.get(start..));
            let full_length =
                rest.and_then(<[u8]>::first_chunk).map_or(0, |prefix| i64::from_le_bytes(*prefix));
            bytes = bytes.saturating_add(u64::try_from(full_length).unwrap_or(0));
        }
    }
    let lengths = batch.nodes().into_iter().flatten().map(|node| node.length());
    let values = lengths
        .fold(batch.length().cast_unsigned(), |most, length| most.max(length.cast_unsigned()));

    check(bytes.max(values), limit)
}

/// Refuses a batch whose rows share their values, if it would be too large with a copy for each row, as a
/// table stores them.
pub fn check_expanded_size(batch: &RecordBatch, limit: u64) -> Reply<()> {
    check(batch.columns().iter().map(shared_bytes).fold(0, u64::saturating_add), limit)
}

/// How many bytes the shared values in an array take, once each use of them is a copy.
fn shared_bytes(array: &ArrayRef) -> u64 {
    let of_views = |views: &[u128]| views.iter().map(|&view| u64::from(view as u32)).sum();
    let data = array.to_data();
    match array.data_type() {
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let values = dictionary.values();
            if values.is_empty() {
                return 0;
            }
            let sizes: Vec<u64> =
                (0..values.len()).map(|row| whole_bytes(&values.slice(row, 1))).collect();
            let used = dictionary
                .normalized_keys()
                .into_iter()
                .enumerate()
                .filter(|&(row, _)| array.is_valid(row));
            used.map(|(_, key)| sizes[key]).fold(0, u64::saturating_add)
        }
        // No table takes these, so a rough bound will do.
        DataType::RunEndEncoded(..) | DataType::ListView(_) | DataType::LargeListView(_) => {
            let values = data
                .child_data()
                .last()
                .map_or(0, |values| whole_bytes(&make_array(values.clone())));
            values.saturating_mul(array.len() as u64)
        }
        _ => {
            let of_child = |child: &ArrayData| shared_bytes(&make_array(child.clone()));
            data.child_data().iter().map(of_child).fold(0, u64::saturating_add)
        }
    }
}

fn whole_bytes(array: &ArrayRef) -> u64 {
    match array.data_type() {
        // The buffers behind a view are those of all rows.
        DataType::Utf8View | DataType::BinaryView => shared_bytes(array),
        _ => {
            let own = array.to_data().get_slice_memory_size().unwrap_or(usize::MAX);
            (own as u64).saturating_add(shared_bytes(array))
        }
    }
}

fn check(bytes: u64, limit: u64) -> Reply<()> {
    if bytes > limit {
        return Err(Status::resource_exhausted(format!(
            "a batch would be past the server's limit of {limit} bytes once it is decoded; send smaller batches"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use freshlake::arrow::array::{
        DictionaryArray, Int32Array, StringArray, StringViewArray, StructArray,
    };
    use freshlake::arrow::compute::take;

    use super::*;

    #[test]
    fn a_shared_value_counts_for_each_row_that_uses_it() {
        let large = "x".repeat(1000);
        let zeros = Int32Array::from_value(0, 100);
        let values = Arc::new(StringArray::from(vec![large.as_str(), "y"]));
        let dictionary: ArrayRef = Arc::new(DictionaryArray::new(zeros.clone(), values.clone()));
        let nested = StructArray::try_from(vec![("a", dictionary.clone())]).unwrap();
        let cases: [(ArrayRef, bool); 5] = [
            (dictionary, false),
            (Arc::new(nested), false),
            (take(&StringViewArray::from(vec![large.as_str()]), &zeros, None).unwrap(), false),
            (Arc::new(DictionaryArray::new(Int32Array::from_value(1, 100), values.clone())), true),
            (values, true),
        ];
        for (column, is_taken) in cases {
            let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
            assert_eq!(check_expanded_size(&batch, 50_000).is_ok(), is_taken, "{}", batch.schema());
        }
    }
}

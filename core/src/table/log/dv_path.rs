//! Where the descriptor of a deletion vector says that it is.

use uuid::Uuid;

use super::action::DvDescriptor;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::table::data_file::decode_path;

/// The length of a UUID in the Z85 encoding.
const ENCODED_ID_BYTES: usize = 20;

/// The path of the file that holds a vector, or `None` if the vector is inline.
pub fn file_of(dv: &DvDescriptor) -> Result<Option<String>> {
    let text = &dv.path_or_inline_dv;
    match dv.storage_type.as_str() {
        "i" => Ok(None),
        "p" => Ok(Some(decode_path(text))),
        "u" if let Some(path) = relative_path(text) => Ok(Some(path)),
        _ => Err(corrupt("the log", format!("`{text}` names no deletion vector"))),
    }
}

/// Decodes an optional folder followed by an encoded UUID into a path under the table.
fn relative_path(text: &str) -> Option<String> {
    let folder_bytes = text.len().checked_sub(ENCODED_ID_BYTES)?;
    let (folder, encoded_id) = text.split_at_checked(folder_bytes)?;
    let id = Uuid::from_slice(&from_z85(encoded_id)?).ok()?;

    let name = file_name(id);
    Some(if folder.is_empty() { name } else { format!("{folder}/{name}") })
}

/// The name of the deletion vector file with this id.
pub fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

/// Decodes Z85, or returns `None` if the text is malformed, even if the decoder panics on it.
pub fn from_z85(text: &str) -> Option<Vec<u8>> {
    tasks::decoding("", || z85::decode(text)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descriptor(storage_type: &str, text: &str) -> DvDescriptor {
        DvDescriptor {
            storage_type: storage_type.into(),
            path_or_inline_dv: text.into(),
            offset: None,
            size_in_bytes: 0,
            cardinality: 0,
        }
    }

    #[test]
    fn finds_the_file_of_each_storage_type() {
        // Twenty zeros are the nil UUID in Z85.
        let name = "deletion_vector_00000000-0000-0000-0000-000000000000.bin";
        let cases = [
            ("i", "anything", None),
            ("p", "file:///a%20b/dv.bin", Some("file:///a b/dv.bin".to_owned())),
            ("u", "00000000000000000000", Some(name.to_owned())),
            ("u", "ab00000000000000000000", Some(format!("ab/{name}"))),
        ];
        for (storage_type, text, path) in cases {
            assert_eq!(file_of(&descriptor(storage_type, text)).unwrap(), path, "{text}");
        }
    }

    #[test]
    fn refuses_a_descriptor_that_names_no_file() {
        for (storage_type, text) in [("u", "short"), ("x", "00000000000000000000")] {
            assert!(file_of(&descriptor(storage_type, text)).is_err(), "{text}");
        }
    }
}

//! Where the descriptor of a deletion vector says that it is.

use uuid::Uuid;

use super::action::DvDescriptor;
use crate::base::error::corrupt;
use crate::base::{Result, tasks};
use crate::table::data_file::decode_path;

const ENCODED_ID_BYTES: usize = 20;

/// The file that holds a vector, or `None` if it is inline.
pub fn file_of(dv: &DvDescriptor) -> Result<Option<String>> {
    let text = &dv.path_or_inline_dv;
    let relative = || {
        let (folder, id) = text.split_at_checked(text.len().checked_sub(ENCODED_ID_BYTES)?)?;
        let name = file_name(Uuid::from_slice(&from_z85(id)?).ok()?);
        Some(if folder.is_empty() { name } else { format!("{folder}/{name}") })
    };
    match dv.storage_type.as_str() {
        "i" => Ok(None),
        "p" => Ok(Some(decode_path(text))),
        "u" if let Some(path) = relative() => Ok(Some(path)),
        _ => Err(corrupt("the log", format!("`{text}` names no deletion vector"))),
    }
}

pub fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

pub fn from_z85(text: &str) -> Option<Vec<u8>> {
    tasks::decoding("", || z85::decode(text)).ok()
}

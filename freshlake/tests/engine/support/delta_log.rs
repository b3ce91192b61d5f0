//! The entries of a table's Delta log as text, for tests that inspect, forge or damage them.

use crate::support::faulty_store::FaultyStore;

/// The path of a version's entry, relative to the table.
pub fn entry_path(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

pub async fn read_entry(store: &FaultyStore, version: u64) -> String {
    let bytes = store.read(&entry_path(version)).await;
    String::from_utf8(bytes).unwrap()
}

pub async fn write_entry(store: &FaultyStore, version: u64, text: &str) {
    store.write(&entry_path(version), text).await;
}

/// Replaces every `from` in an entry, if it has any.
pub async fn replace_in_entry(store: &FaultyStore, version: u64, from: &str, to: &str) {
    let text = read_entry(store, version).await;
    write_entry(store, version, &text.replace(from, to)).await;
}

/// Whether a storage call is the put of a log entry, which is what commits a version.
pub fn is_entry_put(verb: &str, path: &str) -> bool {
    verb == "put" && path.ends_with(".json")
}

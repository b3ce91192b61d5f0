//! The entries of a table's Delta log as text, for tests that inspect, forge or damage them.

use std::collections::BTreeSet;

use crate::support::faulty_store::{Fault, FaultyStore};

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
    verb == "put" && path.contains("_delta_log/") && path.ends_with(".json")
}

/// Gives every put of a log entry this fault, until the store is healed.
pub fn fail_entry_puts(store: &FaultyStore, fault: Fault) {
    store.fail(move |verb, path| is_entry_put(verb, path).then_some(fault));
}

/// The `appId` of every `txn` action in the entries up to `last_version`.
pub async fn txn_ids(store: &FaultyStore, last_version: u64) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    for version in 0..=last_version {
        for line in read_entry(store, version).await.lines() {
            let action: serde_json::Value = serde_json::from_str(line).unwrap();
            ids.extend(action["txn"]["appId"].as_str().map(String::from));
        }
    }
    ids
}

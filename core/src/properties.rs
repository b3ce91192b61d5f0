//! The names of table properties, and how their values are read.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::Result;
use crate::error::invalid_definition;

pub type Properties = BTreeMap<String, String>;

pub const FORMAT_VERSION: &str = "freshlake.formatVersion";
pub const MODE: &str = "freshlake.mode";
pub const KEY: &str = "freshlake.key";
pub const BUCKETS: &str = "freshlake.buckets";
pub const ROUTING: &str = "freshlake.routing";
pub const TARGET_FILE_BYTES: &str = "freshlake.targetFileBytes";
pub const ROW_GROUP_ROWS: &str = "freshlake.rowGroupRows";
pub const PAGE_ROWS: &str = "freshlake.pageRows";
pub const BLOOM_FILTER_COLUMNS: &str = "freshlake.bloomFilterColumns";
pub const SHREDDING: &str = "freshlake.shredding";
pub const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub const APPEND_ONLY: &str = "delta.appendOnly";
pub const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
pub const LOG_RETENTION: &str = "delta.logRetentionDuration";
pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";

const KNOWN: &[&str] = &[
    FORMAT_VERSION,
    MODE,
    KEY,
    BUCKETS,
    ROUTING,
    TARGET_FILE_BYTES,
    ROW_GROUP_ROWS,
    PAGE_ROWS,
    BLOOM_FILTER_COLUMNS,
    SHREDDING,
    DELETION_VECTORS,
    APPEND_ONLY,
    CHECKPOINT_INTERVAL,
    LOG_RETENTION,
    FILE_RETENTION,
];

/// Refuses a misspelt setting, and a Delta one that we would not honour.
pub fn check_known(key: &str) -> Result<()> {
    let is_setting =
        ["freshlake.", "delta."].iter().any(|prefix| key.to_lowercase().starts_with(prefix));
    if is_setting && !KNOWN.contains(&key) {
        return Err(invalid_definition(
            key,
            format!("Freshlake has no such setting; it has {}", KNOWN.join(", ")),
        ));
    }
    Ok(())
}

pub fn flag(properties: &Properties, key: &str) -> Result<bool> {
    let parse = |text: &String| {
        text.to_lowercase().parse().map_err(|_| invalid_definition(key, "it must be true or false"))
    };
    properties.get(key).map_or(Ok(false), parse)
}

/// A whole number of at least 1.
pub fn count<T: FromStr + PartialOrd + From<u8>>(
    properties: &Properties,
    key: &str,
    default: T,
) -> Result<T> {
    let Some(text) = properties.get(key) else { return Ok(default) };
    let count = text.trim().parse().ok().filter(|count| *count >= T::from(1));
    count.ok_or_else(|| {
        invalid_definition(key, format!("`{text}` is not a whole number of at least 1"))
    })
}

/// Names with commas between them, or a JSON array for names that have commas themselves.
pub fn names(properties: &Properties, key: &str) -> Result<Vec<String>> {
    match properties.get(key).map(|text| text.trim()) {
        None | Some("") => Ok(Vec::new()),
        Some(json) if json.starts_with('[') => {
            serde_json::from_str(json).map_err(|error| invalid_definition(key, error))
        }
        Some(list) => Ok(list.split(',').map(|name| name.trim().into()).collect()),
    }
}

pub fn join_names(names: Vec<String>) -> String {
    let is_plain =
        |name: &String| !name.is_empty() && name.trim() == name && !name.contains([',', '[']);
    if names.iter().all(is_plain) {
        names.join(",")
    } else {
        serde_json::Value::from(names).to_string()
    }
}

/// A Delta interval, such as `interval 7 days`.
pub fn interval(properties: &Properties, key: &str, default: Duration) -> Result<Duration> {
    let Some(text) = properties.get(key) else { return Ok(default) };
    humantime::parse_duration(
        text.to_lowercase()
            .trim()
            .trim_start_matches("interval")
            .replace("millisecond", "msec")
            .replace("msecs", "msec")
            .trim(),
    )
    .map_err(|_| {
        invalid_definition(key, format!("`{text}` is not an interval such as `interval 7 days`"))
    })
}

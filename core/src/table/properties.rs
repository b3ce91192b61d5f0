//! The names of table properties, and how their values are read.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::base::error::invalid_definition;
use crate::base::{Error, Result};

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

pub const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
pub const TRANSACTION_RETENTION: &str = "delta.setTransactionRetentionDuration";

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
    LOG_CLEANUP,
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

/// Whether a property has our prefix but is none of ours: a misspelling, or a later release's.
pub fn is_unknown_own(key: &str) -> bool {
    key.to_lowercase().starts_with("freshlake.") && !KNOWN.contains(&key)
}

/// A tuning property whose value does not parse.
#[derive(Debug)]
pub struct BadSetting {
    pub name: &'static str,
    pub reason: String,
}

/// Reads the properties that only tune how a table is written and cleaned up.
///
/// A read needs none of them, so one that does not parse takes its default here, and is noted for
/// writers to refuse.
pub struct Tuning<'a> {
    properties: &'a Properties,
    pub first_bad: Option<BadSetting>,
}

impl<'a> Tuning<'a> {
    pub fn new(properties: &'a Properties) -> Self {
        Self { properties, first_bad: None }
    }

    /// The value of a property, or `default` if it is absent or does not parse.
    pub fn get<T>(
        &mut self,
        name: &'static str,
        default: T,
        parse: impl FnOnce(&Properties, &str) -> Result<T>,
    ) -> T {
        if !self.properties.contains_key(name) {
            return default;
        }
        parse(self.properties, name).unwrap_or_else(|error| {
            let reason = match error {
                Error::InvalidDefinition { reason, .. } => reason,
                other => other.to_string(),
            };
            self.first_bad.get_or_insert(BadSetting { name, reason });
            default
        })
    }
}

pub fn flag(properties: &Properties, key: &str) -> Result<bool> {
    let parse = |text: &String| {
        text.to_lowercase().parse().map_err(|_| invalid_definition(key, "it must be true or false"))
    };
    properties.get(key).map_or(Ok(false), parse)
}

/// A whole number of at least 1, which is also the default.
pub fn count<T: FromStr + PartialOrd + From<u8>>(properties: &Properties, key: &str) -> Result<T> {
    let Some(text) = properties.get(key) else { return Ok(T::from(1)) };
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
pub fn interval(properties: &Properties, key: &str) -> Result<Duration> {
    let text = properties.get(key).map_or("", String::as_str);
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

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
pub const SEQUENCE_COLUMN: &str = "freshlake.sequenceColumn";
pub const AGGREGATE: &str = "freshlake.aggregate";
pub const TOMBSTONE_RETENTION: &str = "freshlake.tombstoneRetention";
pub const PARTIAL_MARKER: &str = "freshlake.partialMarker";
pub const GENERATION: &str = "freshlake.generation";
pub const TARGET_FILE_BYTES: &str = "freshlake.targetFileBytes";
pub const ROW_GROUP_ROWS: &str = "freshlake.rowGroupRows";
pub const PAGE_ROWS: &str = "freshlake.pageRows";
pub const BLOOM_FILTER_COLUMNS: &str = "freshlake.bloomFilterColumns";
pub const SHREDDING: &str = "freshlake.shredding";
pub const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub const VARIANT_SHREDDING: &str = "delta.enableVariantShredding";
pub const APPEND_ONLY: &str = "delta.appendOnly";
pub const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
pub const LOG_RETENTION: &str = "delta.logRetentionDuration";
pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
pub const TRANSACTION_RETENTION: &str = "delta.setTransactionRetentionDuration";

/// The properties whose values name columns.
pub const NAMING_COLUMNS: [&str; 5] =
    [KEY, SEQUENCE_COLUMN, AGGREGATE, BLOOM_FILTER_COLUMNS, SHREDDING];

/// The properties that a new table may have. An error message lists them in this order, but for the two
/// that Freshlake sets itself, which are taken only so that another table's properties can be copied.
const KNOWN: &[&str] = &[
    FORMAT_VERSION,
    MODE,
    KEY,
    BUCKETS,
    ROUTING,
    SEQUENCE_COLUMN,
    AGGREGATE,
    TOMBSTONE_RETENTION,
    PARTIAL_MARKER,
    GENERATION,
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
    let lowercase = key.to_lowercase();
    let is_setting = lowercase.starts_with("freshlake.") || lowercase.starts_with("delta.");
    if is_setting && !KNOWN.contains(&key) {
        let mut settings = KNOWN.to_vec();
        settings.retain(|name| ![PARTIAL_MARKER, GENERATION].contains(name));
        let reason = format!("Freshlake has no such setting; it has {}", settings.join(", "));
        return Err(invalid_definition(key, reason));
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

/// Reads the properties that only say how a table is written and cleaned up.
///
/// A read needs none of them, so one that does not parse takes its default here, and is recorded
/// so that writers can refuse the table.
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
        let reason = match parse(self.properties, name) {
            Ok(value) => return value,
            Err(Error::InvalidDefinition { reason, .. }) => reason,
            Err(other) => other.to_string(),
        };
        if self.first_bad.is_none() {
            self.first_bad = Some(BadSetting { name, reason });
        }
        default
    }
}

/// `true` or `false`, in any case. An absent property is false.
pub fn flag(properties: &Properties, key: &str) -> Result<bool> {
    let Some(text) = properties.get(key) else { return Ok(false) };
    text.to_lowercase().parse().map_err(|_| invalid_definition(key, "it must be true or false"))
}

/// A whole number of at least 1. An absent property is 1.
pub fn count<T: FromStr + PartialOrd + From<u8>>(properties: &Properties, key: &str) -> Result<T> {
    let Some(text) = properties.get(key) else { return Ok(T::from(1)) };
    match text.trim().parse::<T>() {
        Ok(count) if count >= T::from(1) => Ok(count),
        _ => Err(invalid_definition(key, format!("`{text}` is not a whole number of at least 1"))),
    }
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

/// The text that [`names`] reads back as these names.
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

    // `humantime` reads Delta's syntax, apart from the keyword and the name for milliseconds.
    let duration = text
        .to_lowercase()
        .trim()
        .trim_start_matches("interval")
        .replace("millisecond", "msec")
        .replace("msecs", "msec");
    humantime::parse_duration(duration.trim()).map_err(|_| {
        invalid_definition(key, format!("`{text}` is not an interval such as `interval 7 days`"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses a property that has this text. `None` means that it is refused.
    fn read<T>(parse: fn(&Properties, &str) -> Result<T>, text: &str) -> Option<T> {
        let properties = Properties::from([("name".to_owned(), text.to_owned())]);
        parse(&properties, "name").ok()
    }

    #[test]
    fn reads_flags_and_counts() {
        for (text, expected) in [("true", Some(true)), ("FALSE", Some(false)), ("yes", None)] {
            assert_eq!(read(flag, text), expected, "{text}");
        }
        for (text, expected) in [("1", Some(1)), (" 12 ", Some(12)), ("0", None), ("many", None)] {
            assert_eq!(read(count::<u32>, text), expected, "{text}");
        }
    }

    #[test]
    fn reads_intervals() {
        let cases = [
            ("interval 7 days", Some(Duration::from_secs(7 * 24 * 3600))),
            ("INTERVAL 1 HOUR", Some(Duration::from_secs(3600))),
            ("2 seconds", Some(Duration::from_secs(2))),
            ("interval 5 milliseconds", Some(Duration::from_millis(5))),
            ("soon", None),
        ];
        for (text, expected) in cases {
            assert_eq!(read(interval, text), expected, "{text}");
        }
    }

    #[test]
    fn names_survive_their_text() {
        let cases: [(&[&str], &str); 4] =
            [(&[], ""), (&["a", "b c"], "a,b c"), (&["a,b"], r#"["a,b"]"#), (&[" a"], r#"[" a"]"#)];
        for (list, text) in cases {
            let list: Vec<String> = list.iter().copied().map(String::from).collect();
            assert_eq!(join_names(list.clone()), text);
            assert_eq!(read(names, text), Some(list));
        }
    }

    #[test]
    fn refuses_only_unknown_settings() {
        let cases = [
            ("freshlake.buckets", true),
            ("owner", true),
            ("freshlake.bucket", false),
            ("Freshlake.buckets", false),
            ("delta.enableChangeDataFeed", false),
        ];
        for (key, is_accepted) in cases {
            assert_eq!(check_known(key).is_ok(), is_accepted, "{key}");
        }
    }
}

//! The names of the source positions in which ingest keeps its state.

use freshlake::Snapshot;

use crate::error::{Error, Result};
use crate::message::Message;

/// The format's version is part of every name.
const PREFIX: &str = "ingest/1/";

/// The name under which one part of a subject's state is stored. The subject is mostly a file.
pub fn name(part: &str, subject: &str) -> String {
    format!("{PREFIX}{part}/{subject}")
}

/// Every subject that has this part, with its value.
pub fn subjects<'a>(snapshot: &'a Snapshot, part: &str) -> Vec<(&'a str, i64)> {
    let prefix = name(part, "");
    snapshot
        .source_positions()
        .filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?, value)))
        .collect()
}

/// Whether one of a snapshot's [source positions](Snapshot::source_positions) is ingest's own
/// bookkeeping, which a listing for people may leave out.
pub fn is_ingest_position(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Refuses a table that has positions in a later format, since every file would be added again.
pub fn check_format(snapshot: &Snapshot) -> Result<()> {
    if snapshot.source_positions().any(|(name, _)| is_of_later_format(name)) {
        return Err(Error::CannotResume(Message::new(
            "a later release has ingested into this table; upgrade Freshlake",
        )));
    }
    Ok(())
}

fn is_of_later_format(name: &str) -> bool {
    // A program's own position may well be `kafka/TOPIC/PARTITION`, which has one part fewer than ours.
    let of_kafka = || name.strip_prefix("kafka/").filter(|rest| rest.matches('/').count() >= 2);
    let Some(rest) = name.strip_prefix("ingest/").or_else(of_kafka) else { return false };
    let Some((version, _)) = rest.split_once('/') else { return false };
    version.parse::<u32>().is_ok_and(|version| version > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_higher_number_is_a_later_format() {
        let cases = [
            ("ingest/1/records//a.csv", false),
            ("ingest/2/records//a.csv", true),
            ("ingest/orders/7", false),
            ("ingest/2", false),
            ("kafka/2/0", false),
            ("kafka/1/orders/0", false),
            ("kafka/2/orders/0", true),
        ];
        for (name, expected) in cases {
            assert_eq!(is_of_later_format(name), expected, "{name}");
        }
    }
}

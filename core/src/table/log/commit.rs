//! One entry of the log, and the `commitInfo` by which we recognise our own.

use serde_json::json;

use super::action::{Actions, Tags};
use super::listing::commit_path;
use crate::base::env::Env;
use crate::base::error::corrupt;
use crate::base::storage::{Stamp, Storage};
use crate::base::{Result, Version, tasks};

/// The tag that names the operation of one of our commits.
const OPERATION_TAG: &str = "freshlake.operation";
/// An entry that is cut at the end of a line is still valid JSON, so ours say how long they are.
const COUNT_TAG: &str = "freshlake.actions";

/// What one of our commits does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    AddColumns,
    SetProperties,
    Stream,
    Delete,
    Update,
    Compact,
    Overwrite,
    Alter,
    Restore,
}

impl Operation {
    const ALL: [Self; 10] = [
        Self::Create,
        Self::AddColumns,
        Self::SetProperties,
        Self::Stream,
        Self::Delete,
        Self::Update,
        Self::Compact,
        Self::Overwrite,
        Self::Alter,
        Self::Restore,
    ];

    /// The name that Delta tools know it by.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE TABLE",
            Self::AddColumns => "ADD COLUMNS",
            Self::SetProperties => "SET TBLPROPERTIES",
            Self::Stream => "STREAMING UPDATE",
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Compact => "OPTIMIZE",
            Self::Overwrite => "WRITE",
            Self::Alter => "ALTER TABLE",
            Self::Restore => "RESTORE",
        }
    }

    /// The operation of one of our commits, or `None` for another writer's.
    ///
    /// An entry that has our tags but not the number of actions that they declare is not as we
    /// wrote it, so it counts as another writer's.
    pub fn of(actions: &Actions) -> Option<Self> {
        let name = actions.tag(OPERATION_TAG)?;
        if declared_count(actions) != Some(actions.count()) {
            return None;
        }
        Self::ALL.into_iter().find(|operation| operation.name() == name)
    }
}

/// Gives finished actions their `commitInfo`. Returns its `txnId`, which no other attempt has.
///
/// A *blind append* adds rows without having read the table. Other engines let their own
/// transactions pass over one.
pub fn describe(
    actions: &mut Actions,
    operation: Operation,
    is_blind_append: bool,
    mut tags: Tags,
    env: &dyn Env,
) -> String {
    tags.insert(OPERATION_TAG.into(), operation.name().into());
    tags.insert(COUNT_TAG.into(), actions.count().to_string());
    let timestamp = env.now_ms();
    let txn_id = env.new_id().to_string();
    actions.info = Some(json!({
        "timestamp": timestamp,
        "operation": operation.name(),
        "operationParameters": {},
        "isolationLevel": "WriteSerializable",
        "isBlindAppend": is_blind_append,
        "engineInfo": concat!("Freshlake/", env!("CARGO_PKG_VERSION")),
        "txnId": txn_id,
        "tags": tags,
    }));
    txn_id
}

/// How many actions the entry says that it has, if it is one of ours.
fn declared_count(actions: &Actions) -> Option<usize> {
    actions.tag(COUNT_TAG)?.parse().ok()
}

/// One entry of the log, parsed.
#[derive(Clone, Debug)]
pub struct Commit {
    pub version: Version,
    pub actions: Actions,
    /// Tells the file that was read from another that later takes its path.
    pub stamp: Stamp,
}

impl Commit {
    /// The id that its writer gave this attempt at a commit.
    pub fn txn_id(&self) -> Option<&str> {
        self.actions.info.as_ref()?["txnId"].as_str()
    }

    /// Reads the entry of a version, or returns `None` if the log has none.
    pub async fn read(storage: &Storage, version: Version) -> Result<Option<Self>> {
        let path = commit_path(version);
        let Some((bytes, stamp)) = storage.try_get(&path).await? else { return Ok(None) };
        let actions = tasks::cpu(bytes.len(), move || parse(&path, &bytes)).await?;
        Ok(Some(Self { version, actions, stamp }))
    }

    /// When its writer says it was made.
    pub fn timestamp_ms(&self) -> Option<i64> {
        self.actions.info.as_ref()?["timestamp"].as_i64()
    }
}

/// Parses the bytes of an entry. Fails with `Corrupt`, naming `path`, if they are not JSON actions
/// or are cut short.
pub fn parse(path: &str, bytes: &[u8]) -> Result<Actions> {
    let mut actions = Actions::default();
    actions.read_json(bytes).map_err(|error| corrupt(path, error))?;

    let is_empty = bytes.trim_ascii().is_empty();
    let lacks_actions = declared_count(&actions).is_some_and(|declared| actions.count() < declared);
    if is_empty || lacks_actions {
        return Err(corrupt(path, "it is cut short"));
    }
    Ok(actions)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TXN: &str = r#"{"txn":{"appId":"a","version":1}}"#;

    /// An entry of ours that declares one action, and has `actions` of them.
    fn entry(actions: usize) -> String {
        let tags = r#"{"freshlake.operation":"DELETE","freshlake.actions":"1"}"#;
        format!(r#"{{"commitInfo":{{"tags":{tags}}}}}{}"#, TXN.repeat(actions))
    }

    #[test]
    fn refuses_an_entry_that_is_cut_short() {
        let too_few_actions = entry(0);
        for text in ["", " \n", r#"{"txn":{"appId""#, too_few_actions.as_str()] {
            assert!(parse("entry", text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn recognises_only_an_unchanged_entry_as_ours() {
        let cases = [(entry(1), Some(Operation::Delete)), (entry(2), None), (TXN.to_owned(), None)];
        for (text, operation) in cases {
            let actions = parse("entry", text.as_bytes()).unwrap();
            assert_eq!(Operation::of(&actions), operation, "{text}");
        }
    }
}

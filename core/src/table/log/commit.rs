//! One entry of the log.

use serde_json::json;

use super::action::{Actions, Tags};
use super::listing::commit_path;
use crate::base::env::Env;
use crate::base::error::corrupt;
use crate::base::storage::{Stamp, Storage};
use crate::base::{Result, Version, tasks};

const OPERATION_TAG: &str = "freshlake.operation";
/// An entry that is cut at the end of a line is still valid JSON, so ours say how long they are.
const COUNT_TAG: &str = "freshlake.actions";

/// What one of our commits does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    AddColumns,
    Stream,
    Delete,
    Update,
    Compact,
}

impl Operation {
    const ALL: [Self; 6] =
        [Self::Create, Self::AddColumns, Self::Stream, Self::Delete, Self::Update, Self::Compact];

    /// The name that Delta tools know it by.
    fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE TABLE",
            Self::AddColumns => "ADD COLUMNS",
            Self::Stream => "STREAMING UPDATE",
            Self::Delete => "DELETE",
            Self::Update => "UPDATE",
            Self::Compact => "OPTIMIZE",
        }
    }

    /// `None` for another writer's commit.
    pub fn of(actions: &Actions) -> Option<Self> {
        let name = actions
            .tag(OPERATION_TAG)
            .filter(|_| declared_count(actions) == Some(actions.count()))?;
        Self::ALL.into_iter().find(|operation| operation.name() == name)
    }
}

/// Gives finished actions their `commitInfo`, with an id that no other attempt has.
///
/// A *blind append* adds rows without having read the table. Other engines let their own
/// transactions pass over one.
pub fn describe(
    actions: &mut Actions,
    operation: Operation,
    is_blind_append: bool,
    mut tags: Tags,
    env: &dyn Env,
) {
    tags.insert(OPERATION_TAG.into(), operation.name().into());
    tags.insert(COUNT_TAG.into(), actions.count().to_string());
    actions.info = Some(json!({
        "timestamp": env.now_ms(),
        "operation": operation.name(),
        "operationParameters": {},
        "isolationLevel": "WriteSerializable",
        "isBlindAppend": is_blind_append,
        "engineInfo": concat!("Freshlake/", env!("CARGO_PKG_VERSION")),
        "txnId": env.new_id().to_string(),
        "tags": tags,
    }));
}

fn declared_count(actions: &Actions) -> Option<usize> {
    actions.tag(COUNT_TAG)?.parse().ok()
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub version: Version,
    pub actions: Actions,
    pub stamp: Stamp,
}

impl Commit {
    /// `None` if the log has no such entry.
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

pub fn parse(path: &str, bytes: &[u8]) -> Result<Actions> {
    let mut actions = Actions::default();
    actions.read_json(bytes).map_err(|error| corrupt(path, error))?;
    if bytes.trim_ascii().is_empty()
        || declared_count(&actions).is_some_and(|declared| actions.count() < declared)
    {
        return Err(corrupt(path, "it is cut short"));
    }
    Ok(actions)
}

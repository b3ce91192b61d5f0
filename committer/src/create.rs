//! Creating a table.

use freshlake_core::internal::definition::creation_actions;
use freshlake_core::internal::error::already_exists;
use freshlake_core::internal::lake::{Lake, connect};
use freshlake_core::internal::log::action::{Actions, Tags};
use freshlake_core::internal::log::commit::{Operation, describe};
use freshlake_core::internal::log::listing::LOG_FOLDER;
use freshlake_core::{Location, Result, TableDefinition, Version};
use futures::TryStreamExt;

use crate::publish::put_entry;

/// Writes version 0 of a new table, and opens it.
pub async fn create(location: &Location, definition: &TableDefinition) -> Result<Lake> {
    let (storage, env) = connect(location).await?;
    let (protocol, metadata) = creation_actions(definition, env.as_ref())?;

    // Any file in the log means that there is a table, whose version 0 may have been cleaned up.
    let has_log = storage.list(LOG_FOLDER, None)?.try_next().await?.is_some();
    if has_log {
        return Err(already_exists(storage.name()));
    }
    storage.check_put_if_absent().await?;

    let mut actions =
        Actions { protocol: Some(protocol), metadata: Some(metadata), ..Actions::default() };
    let is_blind_append = false;
    describe(&mut actions, Operation::Create, is_blind_append, Tags::new(), env.as_ref());

    let stamp = put_entry(&storage, Version::new(0), actions.to_json().into()).await?;
    if stamp.is_none() {
        return Err(already_exists(storage.name()));
    }
    Lake::open(location).await
}

/// An empty append table in memory.
#[cfg(test)]
pub async fn empty_table() -> Lake {
    let store = std::sync::Arc::new(object_store::memory::InMemory::new());
    let schema = freshlake_core::parse_schema("id long").unwrap();
    create(&Location::in_store(store, "table"), &TableDefinition::new(schema)).await.unwrap()
}

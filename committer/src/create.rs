//! Creating a table.

use freshlake_core::internal::definition::first_actions;
use freshlake_core::internal::error::already_exists;
use freshlake_core::internal::lake::{Lake, connect};
use freshlake_core::internal::log::action::{Actions, Tags};
use freshlake_core::internal::log::commit::{Operation, describe};
use freshlake_core::internal::log::listing::LOG_FOLDER;
use freshlake_core::{Location, Result, TableDefinition, Version};
use futures::TryStreamExt;

use crate::publish::put_entry;

pub async fn create(location: &Location, definition: &TableDefinition) -> Result<Lake> {
    let (storage, env) = connect(location).await?;
    let (protocol, metadata) = first_actions(definition, env.as_ref())?;
    let exists = || already_exists(storage.name());
    // Version 0 alone would not tell: it may be cleaned up.
    if storage.list(LOG_FOLDER, None)?.try_next().await?.is_some() {
        return Err(exists());
    }
    storage.check_put_if_absent().await?;
    let mut actions =
        Actions { protocol: Some(protocol), metadata: Some(metadata), ..Actions::default() };
    describe(&mut actions, Operation::Create, false, Tags::new(), env.as_ref());
    put_entry(&storage, Version::new(0), actions.to_json().into()).await?.ok_or_else(exists)?;
    Lake::open(location).await
}

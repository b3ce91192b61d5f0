//! Putting back an earlier version's rows, tombstones and columns, as a new version.
//!
//! It writes no data file: the old ones are added again, with the deletion vectors that they had.
//! Watermarks, positions and epochs stay, so that no source is read again by itself.

use std::sync::Arc;

use freshlake_core::internal::data_file::{DataFile, decode_path};
use freshlake_core::internal::error::{unsupported, version_unavailable};
use freshlake_core::internal::generation::{Successor, column_ids, key_ids};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Add, Metadata};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::log::removed::files_of;
use freshlake_core::internal::properties::NAMING_COLUMNS;
use freshlake_core::internal::state::{Mark, State};
use freshlake_core::internal::tombstones::Manifest;
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{features, tasks};
use freshlake_core::{Error, Result, TableConfig, Version};
use futures::FutureExt;

use super::{definition_actions, next_config, store_ended_generation};
use crate::edits::check_present;
use crate::publish::{Entry, Races, publish};
use crate::sequence::lasting_txn;

/// Returns the new version, or the latest if that is the same already.
#[tracing::instrument(skip_all)]
pub async fn restore(lake: &Lake, version: Version) -> Result<Version> {
    lake.refresh().await?;
    let old = lake.state_at(version).await?;
    features::check_writable(old.config())?;
    check_files(lake, &old).boxed().await.map_err(|error| match error {
        Error::MissingFile { path, .. } => {
            version_unavailable(version, format!("vacuum has removed {path}"))
        }
        other => other,
    })?;

    let mut races = Races::default();
    loop {
        let base = lake.refresh().await?;
        features::check_overwritable(base.config())?;
        check_same_routing(old.config(), base.config())?;
        let config = next_config(lake, &base, restored(old.config(), base.config()))?;

        let mut actions = definition_actions(base.config(), &config);
        add_differences(&old, &base, lake.env().now_ms(), &mut actions);
        if actions.count() == 0 {
            return Ok(base.version());
        }

        let written = Written::default();
        store_ended_generation(lake, base.config(), &config, &written).await?;
        let entry = Entry::new(Operation::Restore, actions);
        if let Some(state) = publish(lake, &base, entry).boxed().await? {
            return Ok(state.version());
        }
        written.discard(lake).await;
        races.lost(lake, &base).await?;
    }
}

/// Fails unless storage has every file that a version needs.
async fn check_files(lake: &Lake, state: &State) -> Result<()> {
    let mut paths = Vec::new();
    for file in state.files() {
        paths.extend(files_of(&file.to_remove(0, false))?);
    }
    // The manifest may be cached though it is gone.
    let manifest = Manifest::load(&lake.uncached(), state).await?;
    paths.extend(manifest.runs().flat_map(|run| &run.files).map(|add| decode_path(&add.path)));
    paths.sort();
    paths.dedup();

    let checks: Vec<_> = paths.into_iter().map(|path| check_present(lake, path, None)).collect();
    tasks::try_all_requests(checks).await?;
    Ok(())
}

/// The watermarks stay, and they mean something only under the routing that made them.
fn check_same_routing(old: &TableConfig, now: &TableConfig) -> Result<()> {
    let aspects = [
        ("key", key_ids(old) == key_ids(now)),
        ("mode", old.mode() == now.mode()),
        ("partition columns", old.partition_by() == now.partition_by()),
        ("buckets", old.buckets() == now.buckets() && old.routing() == now.routing()),
    ];
    match aspects.into_iter().find(|&(_, is_same)| !is_same) {
        Some((aspect, _)) => {
            let reason = "that has changed since that version; choose a later one, or read its rows and overwrite the table with them";
            Err(unsupported("restore", aspect, reason))
        }
        None => Ok(()),
    }
}

/// The old columns, with the properties that name them, and the present tuning.
fn restored(old: &TableConfig, now: &TableConfig) -> Successor {
    let mut configuration = now.properties().clone();
    for name in NAMING_COLUMNS {
        configuration.remove(name);
        configuration
            .extend(old.properties().get(name).map(|value| (name.to_owned(), value.clone())));
    }
    let schema_string = old.internal.metadata.schema_string.clone();
    Successor {
        protocol: now.internal.protocol.clone(),
        metadata: Metadata { schema_string, configuration, ..now.internal.metadata.clone() },
        column_ids: column_ids(old),
    }
}

/// Adds the actions that give `base` the files and the tombstones of `old`.
fn add_differences(old: &State, base: &State, now_ms: i64, actions: &mut Actions) {
    let has = |state: &State, file: &Arc<DataFile>| {
        state.file(&file.path).is_some_and(|there| there.has_dv(file.add.deletion_vector.as_ref()))
    };
    for file in base.files().filter(|file| !has(old, file)) {
        actions.removes.push(file.to_remove(now_ms, true));
    }
    for file in old.files().filter(|file| !has(base, file)) {
        actions.adds.push(Add { data_change: true, ..file.add.clone() });
    }

    let manifest = old.mark(Mark::Tombstones).unwrap_or(0);
    if manifest != base.mark(Mark::Tombstones).unwrap_or(0) {
        actions.txns.push(lasting_txn(Mark::Tombstones.app_id(), manifest));
    }
}

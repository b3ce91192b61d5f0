//! Putting one entry into the log, and finding out whether it landed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use freshlake_core::internal::error::{commit_unknown, conflict};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Actions, Tags};
use freshlake_core::internal::log::checkpoint;
use freshlake_core::internal::log::commit::{Commit, Operation, describe};
use freshlake_core::internal::log::listing::commit_path;
use freshlake_core::internal::state::State;
use freshlake_core::internal::storage::{Stamp, Storage};
use freshlake_core::{Error, ErrorKind, Result, Version};

const MAX_SENDS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Each lost race means that another commit won, so only a starved writer gets this far.
const MAX_RACES: u32 = 1000;

/// Makes `actions` the version after `base`. Returns the new state, or `None` if the log has
/// moved on and they are surely not in it. After an error they may be, so nothing may be deleted.
#[tracing::instrument(skip_all, fields(version = base.version().next().get()))]
pub async fn publish(
    lake: &Lake,
    base: &State,
    mut actions: Actions,
    operation: Operation,
    tags: Tags,
) -> Result<Option<Arc<State>>> {
    let (storage, version) = (lake.storage(), base.version().next());
    storage.check_put_if_absent().await?;
    // A keyed insert has searched the table for its keys, even if it found none.
    let is_blind_append = operation == Operation::Stream && !base.config().internal.is_keyed();
    describe(&mut actions, operation, is_blind_append, tags, lake.env());
    // After a clean-up or a re-creation, the next version's name is free but no longer next.
    if !lake.is_anchored(base).await? {
        return Ok(None);
    }
    let Some(stamp) = put_entry(storage, version, actions.to_json().into()).await? else {
        return Ok(None);
    };
    match lake.is_anchored(base).await {
        Ok(true) => {}
        Ok(false) => {
            return Err(commit_unknown(version, "the log was cleaned up or replaced meanwhile"));
        }
        Err(error) => return Err(commit_unknown(version, error)),
    }
    let state = lake.committed(base, Commit { version, actions, stamp }).await?;
    if version.get().is_multiple_of(state.config().internal.checkpoint_interval)
        && let Err(error) = checkpoint::write(storage, &state, lake.env().now_ms()).await
    {
        tracing::warn!(%error, "a checkpoint was not written; the commit stands");
    }
    Ok(Some(state))
}

/// `None` if another commit has the version.
///
/// After a failed put the same bytes go to the same version again. Finding no entry would prove
/// nothing, since the first put may still be on its way; only an entry settles the matter.
pub async fn put_entry(storage: &Storage, version: Version, entry: Bytes) -> Result<Option<Stamp>> {
    let (path, mut cause) = (commit_path(version), String::new());
    for send in 0..MAX_SENDS {
        if send > 0 {
            tokio::time::sleep(FIRST_PAUSE * 4u32.pow(send - 1)).await;
        }
        cause = match storage.put_if_absent(&path, entry.clone()).await {
            Ok(Some(stamp)) => return Ok(Some(stamp)),
            // Even a first put can meet its own bytes: HTTP clients resend.
            Ok(None) => match storage.try_get(&path).await {
                Ok(Some((found, stamp))) => return Ok((found == entry).then_some(stamp)),
                Ok(None) => "the store refused the entry, but has none".into(),
                Err(error) => error.to_string(),
            },
            Err(error @ Error::Unsupported { .. }) => return Err(error),
            // The store has refused the first put outright, so none can be on its way.
            Err(error) if send == 0 && error.kind() == ErrorKind::Input => return Err(error),
            Err(error) => error.to_string(),
        };
    }
    Err(commit_unknown(version, cause))
}

/// Counts an operation's lost races for a version.
#[derive(Default)]
pub struct Races(u32);

impl Races {
    /// Pauses for a random moment, so that rivals fall out of step.
    pub async fn lost(&mut self, lake: &Lake, base: &State) -> Result<()> {
        self.0 += 1;
        if self.0 == MAX_RACES {
            return Err(conflict(
                base.version().next(),
                format!("other writers took the next version {MAX_RACES} times in a row"),
            ));
        }
        if self.0 > 1 {
            tokio::time::sleep(Duration::from_millis(
                (lake.env().new_id().as_u128() % u128::from(2 * self.0.min(25))) as u64,
            ))
            .await;
        }
        Ok(())
    }
}

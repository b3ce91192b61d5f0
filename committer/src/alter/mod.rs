//! Changing a table's definition, as one version.
//!
//! Each attempt starts from the latest state:
//!
//! 1. It works out the new definition. A change that stores cannot follow starts a
//!    [generation](freshlake_core::internal::generation).
//! 2. If the table gains a key, [`unique`] checks the rows.
//! 3. [`rewrite`] writes anew the files that the change would alter. It keeps its output from one
//!    attempt to the next, so a later one has only the files to do that were added meanwhile.
//! 4. One log entry swaps the definition and the files, and gives new buckets their parents'
//!    watermarks and tombstones.
//!
//! Until then nothing has changed, and other commits go on. Their writers then
//! [convert](crate::writer) the rows that they still hold.

mod buckets;
mod restore;
mod rewrite;
mod unique;

use std::sync::Arc;

use freshlake_core::internal::alteration::altered;
use freshlake_core::internal::config::check_changed;
use freshlake_core::internal::error::unsupported;
use freshlake_core::internal::features;
use freshlake_core::internal::generation::{self, Successor};
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Actions;
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::state::State;
use freshlake_core::internal::written::Written;
use freshlake_core::{Alteration, Result, Snapshot, TableConfig, Version};
use futures::FutureExt;

pub use self::restore::restore;
use self::rewrite::Rewrite;
use self::unique::UniqueKeys;
use crate::edits::Edits;
use crate::publish::{Entry, Races};

/// What an alteration did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlterReport {
    /// The version that it made. If there was nothing to change, this is the version that it read.
    pub version: Version,
    /// The files that it rewrote, including any that other commits then made needless.
    pub files_rewritten: u64,
    /// The live rows of those files.
    pub rows_rewritten: u64,
    /// The total size of the files that they became.
    pub bytes_written: u64,
}

#[tracing::instrument(skip_all)]
pub async fn alter(lake: &Lake, alteration: &Alteration) -> Result<AlterReport> {
    let mut job = Job {
        lake,
        alteration,
        rewrite: Rewrite::new(lake, alteration),
        unique_keys: UniqueKeys::default(),
        written: Written::default(),
    };
    let mut races = Races::default();
    loop {
        let base = lake.refresh().await?;
        let (edits, actions) = match job.draft(&base).boxed().await {
            Ok(Some(draft)) => draft,
            Ok(None) => {
                job.discard().await;
                return Ok(AlterReport { version: base.version(), ..AlterReport::default() });
            }
            Err(error) => {
                job.discard().await;
                return Err(error);
            }
        };

        let entry = Entry::new(Operation::Alter, actions);
        if let Some(state) = edits.publish(lake, &base, entry).boxed().await? {
            return Ok(job.rewrite.report(state.version()));
        }
        job.written.discard(lake).await;
        races.lost(lake, &base).await?;
    }
}

/// An alteration, through all its attempts.
struct Job<'a> {
    lake: &'a Lake,
    alteration: &'a Alteration,
    rewrite: Rewrite<'a>,
    unique_keys: UniqueKeys,
    /// The small files that serve only one attempt.
    written: Written,
}

impl Job<'_> {
    /// What to publish on top of `base`, or `None` if the alteration changes nothing.
    async fn draft(&mut self, base: &Arc<State>) -> Result<Option<(Edits, Actions)>> {
        let lake = self.lake;
        let config = next_config(lake, base, altered(base.config(), self.alteration)?)?;
        let mut actions = definition_actions(base.config(), &config);
        if actions.count() == 0 {
            return Ok(None);
        }

        if config.mode() != base.config().mode() {
            check_may_gain_key(base, &config)?;
            self.unique_keys.check(lake, base, &config).await?;
        }
        let edits = self.rewrite.catch_up(base, &config).await?;
        if config.buckets() != base.config().buckets() {
            actions.txns = buckets::inherited_marks(lake, base, &config, &self.written).await?;
        }
        store_ended_generation(lake, base.config(), &config, &self.written).await?;
        Ok(Some((edits, actions)))
    }

    async fn discard(&mut self) {
        self.rewrite.discard().await;
        self.written.discard(self.lake).await;
    }
}

/// The checked configuration of the version after `base`.
fn next_config(lake: &Lake, base: &State, successor: Successor) -> Result<Arc<TableConfig>> {
    let file_id = lake.env().new_id().simple().to_string();
    let config = successor.follow(base.config(), base.version().next(), Some(file_id))?;
    check_changed(&config)?;
    Ok(Arc::new(config))
}

/// The protocol and the metadata of `next`, where they differ from the current ones.
fn definition_actions(current: &TableConfig, next: &TableConfig) -> Actions {
    let current = &current.internal;
    let next = &next.internal;
    Actions {
        protocol: (next.protocol != current.protocol).then(|| next.protocol.clone()),
        metadata: (next.metadata != current.metadata).then(|| next.metadata.clone()),
        ..Actions::default()
    }
}

async fn store_ended_generation(
    lake: &Lake,
    current: &TableConfig,
    next: &TableConfig,
    written: &Written,
) -> Result<()> {
    let generation = &next.internal.generation;
    if generation.number != current.internal.generation.number
        && let Some(path) = generation.previous_path()
    {
        written.note(&path);
        generation::store(lake, current, &path).await?;
    }
    Ok(())
}

fn check_may_gain_key(base: &Arc<State>, config: &TableConfig) -> Result<()> {
    if Snapshot::from(base.clone()).watermarks().next().is_some() {
        let reason =
            "a key would send replayed offsets to other shards; copy the rows to a new table";
        return Err(unsupported("give a key to", "watermarks", reason));
    }
    features::check_deletable(config)
}

//! An open table: its storage, its caches, and the newest state that this handle has seen.
//!
//! A refresh does not list the log. It asks for the next version by name until there is none, so
//! its cost follows the number of new commits and not the size of the table. That alone would miss
//! two things: a clean-up that has removed the next entry, and a table that was deleted and created
//! again. So each state has an *anchor*, the newest log file that it was read from, and a refresh
//! ends by checking that this file is unchanged. If it is not, the log is replayed in full.
//!
//! The only lock guards the current state, and is never held across I/O. Refreshes and commits may
//! race to replace that state, but its version never goes down.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::data_file::decode_path;
use super::log::commit::Commit;
use super::log::corrections::Corrections;
use super::log::dv_path;
use super::log::replay::{self, replay};
use super::state::State;
use crate::base::budget::Pool;
use crate::base::cache::Cache;
use crate::base::env::Env;
use crate::base::location::Location;
use crate::base::storage::Storage;
use crate::base::{Error, Result, Version, tasks};

/// A handle on an open table. Clones share its state and its caches.
#[derive(Clone)]
pub struct Lake {
    shared: Arc<Shared>,
}

struct Shared {
    storage: Storage,
    env: Arc<dyn Env>,
    metadata_cache: Arc<Cache>,
    index_cache: Arc<Cache>,
    row_pool: Option<Arc<Pool>>,
    current: Mutex<Arc<State>>,
}

/// Opens a location's storage, which need not hold a table.
pub async fn connect(location: &Location) -> Result<(Storage, Arc<dyn Env>)> {
    let env = location.env.clone();
    let location = location.clone();

    // Connecting resolves local paths and reads credential files, so it needs a blocking thread
    // unless the location was given its object store.
    let work_bytes = if location.is_connected() { 0 } else { usize::MAX };
    let storage = tasks::cpu(work_bytes, move || location.connect()).await?;
    Ok((storage, env))
}

impl Lake {
    /// Opens the table at its latest version.
    pub async fn open(location: &Location) -> Result<Self> {
        let (storage, env) = connect(location).await?;
        let state: State = replay(&storage, None).await?;
        let budget = location.memory_budget.as_ref();
        let metadata_cache = match budget {
            Some(budget) => budget.metadata_cache.new_scope(),
            None => Cache::new(location.metadata_budget_bytes),
        };
        let index_cache = match budget {
            Some(budget) => budget.index_cache.new_scope(),
            None => Cache::new(location.index_budget_bytes),
        };
        let shared = Shared {
            storage,
            env,
            metadata_cache: Arc::new(metadata_cache),
            index_cache: Arc::new(index_cache),
            row_pool: budget.map(|budget| budget.rows.clone()),
            current: Mutex::new(Arc::new(state)),
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// A handle on the same state that has cached nothing.
    #[must_use]
    pub fn uncached(&self) -> Self {
        let metadata_cache = Arc::new(Cache::new(16 << 20));
        let index_cache = Arc::new(Cache::new(0));
        self.with_caches(metadata_cache, index_cache)
    }

    /// A handle with the same caches, whose state is not moved when another handle refreshes.
    #[must_use]
    pub fn detached(&self) -> Self {
        self.with_caches(self.shared.metadata_cache.clone(), self.shared.index_cache.clone())
    }

    fn with_caches(&self, metadata_cache: Arc<Cache>, index_cache: Arc<Cache>) -> Self {
        let shared = Shared {
            storage: self.shared.storage.clone(),
            env: self.shared.env.clone(),
            metadata_cache,
            index_cache,
            row_pool: self.shared.row_pool.clone(),
            current: Mutex::new(self.current()),
        };
        Self { shared: Arc::new(shared) }
    }

    pub fn storage(&self) -> &Storage {
        &self.shared.storage
    }

    pub fn env(&self) -> &dyn Env {
        self.shared.env.as_ref()
    }

    /// Where uncommitted rows are counted, if the table shares a memory budget.
    pub fn row_pool(&self) -> Option<&Arc<Pool>> {
        self.shared.row_pool.as_ref()
    }

    pub fn metadata_cache(&self) -> &Cache {
        &self.shared.metadata_cache
    }

    pub fn index_cache(&self) -> &Cache {
        &self.shared.index_cache
    }

    /// The newest state that this handle has seen. It does no I/O.
    pub fn current(&self) -> Arc<State> {
        self.shared.current.lock().clone()
    }

    /// Reads the latest state. It costs one request for each new commit, and two more.
    pub async fn refresh(&self) -> Result<Arc<State>> {
        let base = self.current();
        let newer = self.read_newer(&base).await;

        // The anchor is checked after the reads: if it is still there, they were all of the same
        // table. If it is not, their result means nothing, even if it is an error.
        if !self.is_anchored(&base).await? {
            return self.reload().await;
        }
        match newer? {
            Some(state) => Ok(self.install(state)),
            None => Ok(base),
        }
    }

    /// The state after all the commits that follow `base`, or `None` if there are none.
    async fn read_newer(&self, base: &State) -> Result<Option<State>> {
        let mut next = base.version().next();
        let mut newer: Option<State> = None;
        // This copies the table's definition, so it is made only once there is a commit.
        let mut corrections: Option<Corrections> = None;

        while let Some(commit) = Commit::read(self.storage(), next).await? {
            next = next.next();
            let corrections = corrections.get_or_insert_with(|| Corrections::after(base.config()));
            for commit in corrections.push(commit) {
                let previous = newer.unwrap_or_else(|| base.clone());
                newer = Some(self.apply(previous, commit).await?);
            }
        }

        if let Some(corrections) = corrections {
            corrections.finish()?;
        }
        Ok(newer)
    }

    /// Applies a commit, and frees what is cached of the files and vectors that it removes.
    async fn apply(&self, state: State, commit: Commit) -> Result<State> {
        let mut removed = Vec::new();
        for remove in &commit.actions.removes {
            if let Some(file) = state.file(&decode_path(&remove.path)) {
                removed.push(file.clone());
            }
        }

        let state = replay::apply(state, commit).await?;

        for file in removed {
            if let Some(dv) = &file.add.deletion_vector
                && let Ok(Some(path)) = dv_path::file_of(dv)
            {
                self.metadata_cache().remove(&path.into(), dv.offset.unwrap_or(1).into());
            }
            // A file that only got a new deletion vector is still in the table.
            if state.file(&file.path).is_none() {
                self.forget(&file.path);
            }
        }
        Ok(state)
    }

    /// Frees whatever is cached of a file that is no longer in the table.
    pub fn forget(&self, path: &Arc<str>) {
        self.metadata_cache().forget(path);
        self.index_cache().forget(path);
    }

    /// Whether the log still continues from `state`, which it does if its anchor is unchanged.
    pub async fn is_anchored(&self, state: &State) -> Result<bool> {
        let anchor = state.anchor();
        let stamp = self.storage().stamp(&anchor.path).await?;
        Ok(stamp.is_some_and(|stamp| stamp.matches(&anchor.stamp)))
    }

    /// Replays the log in full. A log that has lost versions counts as a replaced table.
    async fn reload(&self) -> Result<Arc<State>> {
        let known_version = self.current().version();
        let state = self.replay_same_table(None).await?;
        if state.version() < known_version {
            return Err(self.replaced());
        }
        Ok(self.install(state))
    }

    /// Replays to `version` or the latest, and fails if the log is now another table's or is gone.
    async fn replay_same_table(&self, version: Option<Version>) -> Result<State> {
        match replay::<State>(self.storage(), version).await {
            Ok(state) if state.config().id() == self.current().config().id() => Ok(state),
            Ok(_) | Err(Error::NotATable { .. }) => Err(self.replaced()),
            Err(error) => Err(error),
        }
    }

    /// The error that says that this table was deleted or replaced.
    pub fn replaced(&self) -> Error {
        Error::TableReplaced { location: self.storage().name().into() }
    }

    /// The state at some version. It does not become the current one.
    pub async fn state_at(&self, version: Version) -> Result<Arc<State>> {
        let current = self.current();
        if current.version() == version {
            return Ok(current);
        }
        let state = self.replay_same_table(Some(version)).await?;
        Ok(Arc::new(state))
    }

    /// Applies the commit that this handle made on top of `base`, and returns the state that it led
    /// to, even if a refresh has already gone further.
    pub async fn committed(&self, base: &State, commit: Commit) -> Result<Arc<State>> {
        let state = self.apply(base.clone(), commit).await?;
        self.install(state.clone());
        Ok(Arc::new(state))
    }

    /// Makes a state the current one, unless that is newer. Returns whichever is then current.
    fn install(&self, state: State) -> Arc<State> {
        let mut current = self.shared.current.lock();
        if state.version() >= current.version() {
            *current = Arc::new(state);
        }
        current.clone()
    }
}

impl fmt::Debug for Lake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lake").field(&self.storage().name()).finish()
    }
}

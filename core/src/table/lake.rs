//! An open table: its storage, its caches, and the newest state that this handle has seen.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::cache::Cache;
use crate::base::env::Env;
use crate::base::location::Location;
use crate::base::storage::Storage;
use crate::base::{Error, Result, Version, tasks};
use crate::table::log::commit::Commit;
use crate::table::log::corrections::Corrections;
use crate::table::log::dv_path;
use crate::table::log::replay::{self, replay};
use crate::table::state::State;

/// Clones share everything.
#[derive(Clone)]
pub struct Lake(Arc<Shared>);

struct Shared {
    storage: Storage,
    env: Arc<dyn Env>,
    metadata_cache: Arc<Cache>,
    index_cache: Arc<Cache>,
    current: Mutex<Arc<State>>,
}

pub async fn connect(location: &Location) -> Result<(Storage, Arc<dyn Env>)> {
    let (env, location) = (location.env.clone(), location.clone());
    // It resolves local paths and reads credential files, unless it was handed its store.
    let work_bytes = if location.is_connected() { 0 } else { usize::MAX };
    Ok((tasks::cpu(work_bytes, move || location.connect()).await?, env))
}

impl Lake {
    pub async fn open(location: &Location) -> Result<Self> {
        let (storage, env) = connect(location).await?;
        let current = Mutex::new(Arc::new(replay(&storage, None).await?));
        let (metadata_cache, index_cache) = (
            Cache::new(location.metadata_budget_bytes).into(),
            Cache::new(location.index_budget_bytes).into(),
        );
        Ok(Self(Arc::new(Shared { storage, env, metadata_cache, index_cache, current })))
    }

    /// A handle on the same state that has cached nothing.
    #[must_use]
    pub fn uncached(&self) -> Self {
        self.with_caches(Cache::new(16 << 20).into(), Cache::new(0).into())
    }

    /// A handle with the same caches, whose state no other handle's refresh moves.
    #[must_use]
    pub fn detached(&self) -> Self {
        self.with_caches(self.0.metadata_cache.clone(), self.0.index_cache.clone())
    }

    fn with_caches(&self, metadata_cache: Arc<Cache>, index_cache: Arc<Cache>) -> Self {
        let (storage, env, current) =
            (self.0.storage.clone(), self.0.env.clone(), Mutex::new(self.current()));
        Self(Arc::new(Shared { storage, env, metadata_cache, index_cache, current }))
    }

    pub fn storage(&self) -> &Storage {
        &self.0.storage
    }

    pub fn env(&self) -> &dyn Env {
        self.0.env.as_ref()
    }

    pub fn metadata_cache(&self) -> &Cache {
        &self.0.metadata_cache
    }

    pub fn index_cache(&self) -> &Cache {
        &self.0.index_cache
    }

    /// The newest state seen, with no I/O.
    pub fn current(&self) -> Arc<State> {
        self.0.current.lock().clone()
    }

    /// The latest state. It costs the new commits and two more requests.
    pub async fn refresh(&self) -> Result<Arc<State>> {
        let base = self.current();
        let newer = self.read_newer(&base).await;
        // Checked last: if the anchor stands now, all that was read before belongs to its table.
        if !self.is_anchored(&base).await? {
            return self.reload().await;
        }
        Ok(newer?.map_or(base, |state| self.show(state)))
    }

    async fn read_newer(&self, base: &State) -> Result<Option<State>> {
        let mut next = base.version().next();
        let mut newer: Option<State> = None;
        let mut corrections = None;
        while let Some(commit) = Commit::read(self.storage(), next).await? {
            next = next.next();
            let corrections = corrections.get_or_insert_with(|| Corrections::after(base.config()));
            for commit in corrections.push(commit) {
                newer = Some(self.apply(newer.unwrap_or_else(|| base.clone()), commit).await?);
            }
        }
        corrections.map_or(Ok(()), Corrections::finish)?;
        Ok(newer)
    }

    async fn apply(&self, state: State, commit: Commit) -> Result<State> {
        let removes = commit.actions.removes.iter();
        let removed: Vec<_> = removes
            .filter_map(|remove| {
                state.file(&crate::table::data_file::decode_path(&remove.path)).cloned()
            })
            .collect();
        let state = replay::apply(state, commit).await?;
        for file in removed {
            if let Some(dv) = &file.add.deletion_vector
                && let Ok(Some(path)) = dv_path::file_of(dv)
            {
                self.metadata_cache().remove(&path.into(), dv.offset.unwrap_or(1).into());
            }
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

    /// Whether the log still continues from `state`.
    pub async fn is_anchored(&self, state: &State) -> Result<bool> {
        Ok(self
            .storage()
            .stamp(&state.anchor().path)
            .await?
            .is_some_and(|stamp| stamp.matches(&state.anchor().stamp)))
    }

    async fn reload(&self) -> Result<Arc<State>> {
        let known = self.current().version();
        match self.replay_ours(None).await? {
            state if state.version() >= known => Ok(self.show(state)),
            _ => Err(self.replaced()),
        }
    }

    async fn replay_ours(&self, version: Option<Version>) -> Result<State> {
        match replay::<State>(self.storage(), version).await {
            Ok(state) if state.config().id() == self.current().config().id() => Ok(state),
            Ok(_) | Err(Error::NotATable { .. }) => Err(self.replaced()),
            Err(error) => Err(error),
        }
    }

    pub fn replaced(&self) -> Error {
        Error::TableReplaced { location: self.storage().name().into() }
    }

    pub async fn state_at(&self, version: Version) -> Result<Arc<State>> {
        let current = self.current();
        if current.version() == version {
            Ok(current)
        } else {
            Ok(Arc::new(self.replay_ours(Some(version)).await?))
        }
    }

    /// Takes in the commit that this handle made on top of `base`.
    pub async fn committed(&self, base: &State, commit: Commit) -> Result<Arc<State>> {
        let state = self.apply(base.clone(), commit).await?;
        self.show(state.clone());
        Ok(Arc::new(state))
    }

    /// Shows a state to readers, unless they have a newer one. Returns the one that they have.
    fn show(&self, state: State) -> Arc<State> {
        let mut current = self.0.current.lock();
        if state.version() >= current.version() {
            *current = Arc::new(state);
        }
        current.clone()
    }
}

impl std::fmt::Debug for Lake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lake").field(&self.storage().name()).finish()
    }
}

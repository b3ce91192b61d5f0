//! The tail: a writer's uncommitted rows, in one store for each shard.
//!
//! The tail writes, seals and frees the stores' rows, and keeps the [`Ledger`] in step with them. It adds
//! what no single store can give: that a write to several shards is seen whole.
//!
//! **Writes and seals** take turns under the *boundary* lock, so a seal finds all stores between the
//! same two writes. Prepares, commits and reclamation touch only sealed rows, and run beside writes.
//!
//! **A view** waits for neither, and so for no fsync. The ledger learns of a write only once every
//! store has its part. A view copies each shard's offsets from the ledger, with the snapshot that
//! they belong to, and only then pins the stores. Those may have newer rows by then, which the view
//! leaves out by their offsets. They must not have lost older ones, so nothing is freed or closed
//! while a view is between those two steps: that is the *pinning* lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::limits::{self, MAX_OPEN_SHARDS};
use freshlake_core::internal::log::commit::Commit;
use freshlake_core::internal::merge::Masks;
use freshlake_core::internal::plugin::{Factory, Store};
use freshlake_core::internal::read::{ShardTail, view};
use freshlake_core::internal::state::{Mark, State};
use freshlake_core::internal::stored::Origin;
use freshlake_core::internal::tasks;
use freshlake_core::{Error, ReadView, Result, TableConfig};
use freshlake_store_api::{Offset, OffsetRange, ShardId, TailId, Usage};
use parking_lot::Mutex;

use super::admit::Queue;
use super::convert::Conversion;
use super::health::Health;
use super::ledger::{Ending, Epoch, Ledger, Shard};
use super::recover::open_shard;
use super::route::Part;
use crate::positions::Positions;
use crate::publish::Witness;
use crate::sequence::Role;

/// Past this many open shards, those with no uncommitted row are closed.
const MAX_IDLE_SHARDS: usize = 256;

pub struct Tail {
    lake: Lake,
    factory: Factory,
    /// New for each instance, unlike the tail's id, which lasts as long as a durable store's rows.
    writer_id: String,
    role: Role,
    pub health: Health,
    pub queue: Queue,
    pub boundary: tokio::sync::Mutex<()>,
    pinning: tokio::sync::RwLock<()>,
    ledger: Mutex<Ledger>,
}

/// What a tail holds.
#[derive(Clone, Copy, Default)]
pub struct TailUsage {
    pub stores: Usage,
    pub mask_bytes: u64,
}

impl TailUsage {
    /// What counts against the writer's budget.
    pub fn memory_bytes(&self) -> u64 {
        self.stores.total().memory_bytes.saturating_add(self.mask_bytes)
    }
}

/// What a view will show of a shard, before its store is pinned.
struct Unpinned {
    origin: Origin,
    store: Store,
    offsets: OffsetRange,
    masks: Masks,
}

impl Tail {
    /// A tail with no shard open yet.
    pub fn new(lake: &Lake, factory: Factory, role: Role) -> Self {
        let writer_id = lake.env().new_id().simple().to_string();
        let health = Health::default();
        Self {
            lake: lake.clone(),
            factory,
            ledger: Mutex::new(Ledger::new(writer_id.clone(), role, health.clone())),
            writer_id,
            role,
            health,
            queue: Queue::default(),
            boundary: Default::default(),
            pinning: Default::default(),
        }
    }

    pub fn lake(&self) -> &Lake {
        &self.lake
    }

    pub fn factory(&self) -> &Factory {
        &self.factory
    }

    pub fn id(&self) -> TailId {
        self.factory.tail_id
    }

    pub fn writer_id(&self) -> &str {
        &self.writer_id
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// Has the ledger take in the newest state that it can, and returns that state. This is what
    /// moves watermarks. It does no I/O, and fails if the writer has ended.
    pub fn catch_up(&self) -> Result<Arc<State>> {
        // The state is read under the lock, so that the ledger never sees versions go back.
        let mut ledger = self.ledger.lock();
        ledger.catch_up(self.lake.current())
    }

    /// Like [`catch_up`](Self::catch_up), but returns the state that a write is checked and routed by.
    /// Once the table is altered, that is an older one until the writer has [switched](Self::switch_layout).
    pub fn state_for_writes(&self) -> Result<Arc<State>> {
        let mut ledger = self.ledger.lock();
        let newest = ledger.catch_up(self.lake.current())?;
        Ok(ledger.state_for_writes().cloned().unwrap_or(newest))
    }

    /// The definition that files are written for, and how the stored rows become its rows if it has
    /// been altered since.
    pub fn target(&self) -> Result<(Arc<TableConfig>, Option<Conversion>)> {
        let mut ledger = self.ledger.lock();
        let config = ledger.catch_up(self.lake.current())?.config().clone();
        Ok((config, ledger.conversion().cloned()))
    }

    pub fn is_outdated(&self) -> Result<bool> {
        Ok(self.target()?.1.is_some())
    }

    /// Says under which definition the shards about to be recovered were written.
    pub fn expect_rows_of(&self, config: &Arc<TableConfig>, state: &Arc<State>) {
        self.ledger.lock().expect_rows_of(config, state);
    }

    /// Closes the shards of an earlier definition, unless some write is still uncommitted.
    pub async fn switch_layout(self: &Arc<Self>) -> Result<()> {
        let tail = self.clone();
        tasks::uncancellable(async move {
            let _boundary = tail.boundary.lock().await;
            if tail.has_uncommitted() {
                return Ok(());
            }
            tail.wait_for_views().await;
            let closed = tail.close_shards(|_| true).await;
            tail.ledger.lock().forget_layout();
            closed
        })
        .await
    }

    pub fn check_open(&self) -> Result<()> {
        self.ledger.lock().check_open()
    }

    pub fn stop(&self, cause: String) {
        self.ledger.lock().stop(cause);
    }

    /// The offset that the writer would assign next: above every offset in the table and the tail.
    pub fn next_offset(&self) -> Offset {
        let in_tail = self.ledger.lock().next_offset();
        in_tail.max(self.lake.current().next_offset())
    }

    pub fn last_write_number(&self) -> u64 {
        self.ledger.lock().last_write_number()
    }

    /// Where a source stands after every write so far.
    pub fn position(&self, source: &str) -> Option<i64> {
        // Under the lock, so that a position cannot pass from the tail to the table unseen.
        let ledger = self.ledger.lock();
        ledger.position(source).or_else(|| self.lake.current().mark(Mark::Source(source)))
    }

    pub fn with_shard<T>(&self, id: &ShardId, read: impl FnOnce(&Shard) -> T) -> Option<T> {
        self.ledger.lock().shards().get(id).map(read)
    }

    /// Opens those of the shards that are not open yet, for a write.
    pub async fn open_shards(
        &self,
        mut ids: Vec<&ShardId>,
        watermark_of: impl Fn(&ShardId) -> Offset,
        config: &Arc<TableConfig>,
    ) -> Result<()> {
        let open = {
            let ledger = self.ledger.lock();
            ids.retain(|id| !ledger.shards().contains_key(id));
            ledger.shards().len()
        };
        limits::check(
            "the number of shards with uncommitted rows",
            open + ids.len(),
            MAX_OPEN_SHARDS,
        )?;

        let mut jobs = Vec::with_capacity(ids.len());
        for id in ids {
            let origin = Origin { shard: id.clone(), min_columns: 0 };
            jobs.push(self.open_shard(origin, watermark_of(id), config));
        }
        tasks::try_all(jobs).await?;
        Ok(())
    }

    pub async fn open_shard(
        &self,
        origin: Origin,
        watermark: Offset,
        config: &Arc<TableConfig>,
    ) -> Result<()> {
        let shard = open_shard(&self.factory, &origin, watermark, config).await?;
        self.ledger.lock().add_shard(origin.shard, shard);
        Ok(())
    }

    /// Stores the parts of `count` writes, in all shards at once so that durable stores sync
    /// concurrently. The caller holds the boundary.
    pub async fn store(&self, count: u64, parts: Vec<Part>, positions: &Positions) -> Result<()> {
        let mut writes = Vec::with_capacity(parts.len());
        for part in &parts {
            if let Some(store) = self.with_shard(&part.shard, |shard| shard.store.clone()) {
                writes.push(async move { store.write(part.batch.clone()).await });
            }
        }
        for written in futures::future::join_all(writes).await {
            if let Err(error) = written {
                self.stop(format!("a store failed during a write ({error})"));
                return Err(error.into());
            }
        }
        self.ledger.lock().record(count, parts, positions);
        Ok(())
    }

    /// Seals every shard. Returns the next epoch, which has all that is sealed and not yet issued.
    pub async fn seal(self: &Arc<Self>) -> Result<Epoch> {
        let tail = self.clone();
        tasks::uncancellable(async move { tail.seal_at_boundary().await }).await
    }

    async fn seal_at_boundary(&self) -> Result<Epoch> {
        let _boundary = self.boundary.lock().await;
        self.catch_up()?;

        let mut segments = Vec::new();
        for (id, store) in self.building_stores() {
            match store.seal_for_commit().await {
                Ok(Some(segment)) => segments.push((id, segment)),
                Ok(None) => {
                    self.stop(format!("the store of {id} sealed nothing though it had rows"));
                    self.check_open()?;
                }
                Err(error) => {
                    self.stop(format!("a store failed to seal ({error})"));
                    return Err(error.into());
                }
            }
        }
        let mut ledger = self.ledger.lock();
        ledger.seal(segments);
        Ok(ledger.next_epoch())
    }

    fn building_stores(&self) -> Vec<(ShardId, Store)> {
        let ledger = self.ledger.lock();
        let building = ledger.shards().iter().filter(|(_, shard)| shard.is_building());
        building.map(|(id, shard)| (id.clone(), shard.store.clone())).collect()
    }

    /// Call it once an epoch's files are written, and before its value can be committed.
    pub fn issue(&self, epoch: &Epoch) {
        self.ledger.lock().issue(epoch);
    }

    /// The epochs that are issued and, as far as this writer has seen, not committed.
    pub fn issued(&self) -> Vec<Epoch> {
        self.ledger.lock().issued().cloned().collect()
    }

    /// It does no I/O of its own. `None` if the rows are of an earlier definition than the table has.
    pub async fn view(&self) -> Result<Option<ReadView>> {
        let _pinning = self.pinning.read().await;
        let Some((state, shards)) = self.uncommitted_shards()? else { return Ok(None) };

        let mut tails = BTreeMap::new();
        for Unpinned { origin, store, offsets, masks } in shards {
            let view = store.acquire_read_view().await?;
            let id = origin.shard.clone();
            tails.insert(id, Arc::new(ShardTail::new(origin, view, offsets, masks, state.clone())));
        }
        Ok(Some(view::with_tails(&self.lake, state, tails)))
    }

    /// A state, and the rows that it lacks, as of one moment.
    fn uncommitted_shards(&self) -> Result<Option<(Arc<State>, Vec<Unpinned>)>> {
        let mut ledger = self.ledger.lock();
        let state = ledger.catch_up(self.lake.current())?;
        let mut shards = Vec::new();
        for (id, shard) in ledger.shards().iter().filter(|(_, shard)| shard.has_uncommitted_rows())
        {
            let mut masks = shard.masks().sealed.clone();
            masks.extend(&shard.masks().building);
            let offsets = OffsetRange::new(shard.watermark(), shard.next());
            shards.push(Unpinned {
                origin: shard.origin(id),
                store: shard.store.clone(),
                offsets,
                masks,
            });
        }
        let is_readable = shards.is_empty() || ledger.conversion().is_none();
        Ok(is_readable.then_some((state, shards)))
    }

    /// Returns once every view that has read the ledger by now has pinned its stores.
    async fn wait_for_views(&self) {
        drop(self.pinning.write().await);
    }

    /// Tells the stores what is committed. New views already get the snapshot that has those rows.
    pub async fn reclaim(&self) -> Result<()> {
        // Even a fenced writer frees what it did commit.
        let caught_up = self.catch_up();
        let reclaimable = self.ledger.lock().reclaimable();
        self.wait_for_views().await;
        for due in reclaimable {
            due.store.advance_committed_offset(due.watermark).await?;
            self.ledger.lock().note_reclaimed(&due.shard, due.watermark);
        }
        if self.ledger.lock().shards().len() > MAX_IDLE_SHARDS {
            let _boundary = self.boundary.lock().await;
            // An outdated shard could not be opened again, since its watermark has passed to its children.
            if self.ledger.lock().conversion().is_none() {
                self.close_shards(Shard::is_idle).await?;
            }
        }
        caught_up?;
        Ok(())
    }

    pub fn usage(&self) -> Result<TailUsage> {
        let mut total = TailUsage::default();
        for shard in self.ledger.lock().shards().values().filter(|shard| !shard.is_idle()) {
            let usage = shard.store.usage()?;
            total.stores.building = total.stores.building + usage.building;
            total.stores.sealed = total.stores.sealed + usage.sealed;
            total.mask_bytes += shard.masks().sealed.bytes() + shard.masks().building.bytes();
        }
        Ok(total)
    }

    /// Whether a commit would have anything to publish.
    pub fn has_uncommitted(&self) -> bool {
        self.ledger.lock().has_uncommitted()
    }

    pub async fn close(self: &Arc<Self>) -> Result<()> {
        let tail = self.clone();
        tasks::uncancellable(async move {
            let _boundary = tail.boundary.lock().await;
            tail.ledger.lock().end(Ending::Closed);
            tail.wait_for_views().await;
            let shards_closed = tail.close_shards(|_| true).await;
            let factory_closed = tail.factory.close().await.map_err(Error::from);
            shards_closed.and(factory_closed)
        })
        .await
    }

    /// Closes them all, even if some fail, and returns the first failure.
    async fn close_shards(&self, is_closed: impl Fn(&Shard) -> bool) -> Result<()> {
        let stores = self.ledger.lock().remove_shards(is_closed);
        let mut result = Ok(());
        for store in stores {
            result = result.and(store.close().await);
        }
        Ok(result?)
    }

    /// The number of an anonymous writer's last epoch that is known to be committed.
    pub fn committed_number(&self) -> u64 {
        self.ledger.lock().attempts.committed_number()
    }

    /// Reads the entry that an unsettled attempt was for, if the table has that version by now.
    pub async fn settle(&self) -> Result<()> {
        let base = self.ledger.lock().attempts.overtaken_base(&self.lake.current()).cloned();
        let Some(base) = base else { return Ok(()) };
        let version = base.version().next();
        let entry = Commit::read(self.lake.storage(), version).await?;
        // After a clean-up, an entry under that name may be a late put that no reader will see.
        let is_anchored = self.lake.is_anchored(&base).await?;

        let mut ledger = self.ledger.lock();
        match entry {
            Some(entry) if is_anchored => ledger.attempts.settle(version, entry.txn_id()),
            // The attempt's own reply may have settled it meanwhile.
            _ if ledger.attempts.is_unsettled(version) => ledger.end(Ending::Unknown { version }),
            _ => {}
        }
        ledger.check_open()
    }
}

/// Has the ledger note the puts of a commit whose last epoch has this number.
pub struct PutWitness<'a> {
    pub tail: &'a Tail,
    pub last_number: u64,
}

impl Witness for PutWitness<'_> {
    fn before_put(&self, base: &Arc<State>, txn_id: &str) -> bool {
        let mut ledger = self.tail.ledger.lock();
        // A view may have a newer state already, and views must not go back. The put would fail.
        let is_latest = self.tail.lake.current().version() == base.version();
        if is_latest {
            ledger.attempts.note(base, txn_id, self.last_number);
        }
        is_latest
    }

    fn after_put(&self, base: &State, txn_id: &str, has_landed: bool) {
        let attempts = &mut self.tail.ledger.lock().attempts;
        if has_landed {
            attempts.settle(base.version().next(), Some(txn_id));
        } else {
            attempts.withdraw(txn_id);
        }
    }
}

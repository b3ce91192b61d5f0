//! The tail: a writer's uncommitted rows, in one store for each shard.
//!
//! The tail writes, seals and frees the stores' rows, and keeps the [`Ledger`] in step with them. It adds
//! what no single store can give: that a write to several shards is seen whole.
//!
//! For that it has the *boundary* lock. A write holds it from its first check until the ledger has
//! it. A seal or a view holds it while it visits the stores, and so finds them all between the same
//! two writes. Prepares, commits and reclamation touch only sealed rows, and run beside writes.
//!
//! All that can refuse a write happens before any store sees it. If a store fails after that, some
//! shards may have their part and others not, so the writer is stopped. For the same reason a
//! write, a seal and a close run to their end even if their caller stops waiting.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::limits::{self, MAX_OPEN_SHARDS};
use freshlake_core::internal::merge::Strategy;
use freshlake_core::internal::plugin::{Factory, Store};
use freshlake_core::internal::read::{ShardTail, view};
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks;
use freshlake_core::internal::write_batch::{BatchParts, receipt};
use freshlake_core::{Error, ReadView, Result, WriteReceipt};
use freshlake_store_api::{Offset, OffsetRange, ShardId, TailId, Usage};
use parking_lot::Mutex;

use super::check::check;
use super::ledger::{Epoch, Ledger, Shard};
use super::recover::open_shard;
use super::route::{Part, Routed};

/// Past this many open shards, those with no uncommitted row are closed.
const MAX_IDLE_SHARDS: usize = 256;

pub struct Tail {
    lake: Lake,
    factory: Factory,
    /// New for each instance, unlike the tail's id, which lasts as long as a durable store's rows.
    writer_id: String,
    skips_replayed: bool,
    boundary: tokio::sync::Mutex<()>,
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

impl Tail {
    /// A tail with no shard open yet.
    pub fn new(lake: &Lake, factory: Factory, skips_replayed: bool) -> Self {
        Self {
            lake: lake.clone(),
            factory,
            writer_id: lake.env().new_id().simple().to_string(),
            skips_replayed,
            boundary: Default::default(),
            ledger: Mutex::new(Ledger::new()),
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

    /// Has the ledger take in the newest state that the table's handle has seen, and returns that
    /// state. This is what moves watermarks. It does no I/O, and fails if the writer has ended.
    pub fn catch_up(&self) -> Result<Arc<State>> {
        // The state is read under the lock, so that the ledger never sees versions go back.
        let mut ledger = self.ledger.lock();
        let state = self.lake.current();
        ledger.catch_up(&state, &self.writer_id)?;
        Ok(state)
    }

    /// The offset that the writer would assign next: above every offset in the table and the tail.
    pub fn next_offset(&self) -> Offset {
        let in_tail = self.ledger.lock().next_offset();
        in_tail.max(self.lake.current().greatest_watermark())
    }

    pub async fn write(self: &Arc<Self>, batch: BatchParts) -> Result<WriteReceipt> {
        let tail = self.clone();
        tasks::uncancellable(async move { tail.write_at_boundary(batch).await }).await
    }

    async fn write_at_boundary(&self, mut batch: BatchParts) -> Result<WriteReceipt> {
        let _boundary = self.boundary.lock().await;
        let state = self.catch_up()?;

        batch.skips_replayed |= self.skips_replayed;
        let skips_replayed = batch.skips_replayed;
        let positions = std::mem::take(&mut batch.positions);
        let bytes = batch.bytes();
        let first_offset = self.next_offset();
        let config = state.config().clone();
        let route = move || Routed::new(check(batch, &config, first_offset)?, &config);
        let mut routed = tasks::cpu(bytes, route).await?;

        let skipped = routed.drop_replayed(skips_replayed, |id| {
            self.with_shard(id, Shard::next).unwrap_or_else(|| state.watermark(id))
        })?;
        let masks_of =
            |id: &ShardId| self.with_shard(id, |shard| shard.masks().clone()).unwrap_or_default();
        let parts = routed.into_parts(Strategy::of(state.config()), bytes, masks_of).await?;
        self.open_shards_of(&parts, &state).await?;

        // From here on, a failure may leave some stores with their part.
        if let Err(error) = self.store(&parts).await {
            self.ledger.lock().stop(format!("a store failed during a write ({error})"));
            return Err(error);
        }
        let rows = parts.iter().map(|part| part.batch.rows().num_rows() as u64).sum();
        self.ledger.lock().record(parts, positions);
        Ok(receipt(rows, skipped))
    }

    fn with_shard<T>(&self, id: &ShardId, read: impl FnOnce(&Shard) -> T) -> Option<T> {
        self.ledger.lock().shards().get(id).map(read)
    }

    async fn open_shards_of(&self, parts: &[Part], state: &State) -> Result<()> {
        let mut closed = Vec::new();
        {
            let ledger = self.ledger.lock();
            let shards = parts.iter().map(|part| &part.shard);
            closed.extend(shards.filter(|id| !ledger.shards().contains_key(id)));
            let open = ledger.shards().len() + closed.len();
            limits::check("the number of shards with uncommitted rows", open, MAX_OPEN_SHARDS)?;
        }
        tasks::try_all(closed.into_iter().map(|id| self.open_shard(id, state, 0)).collect())
            .await?;
        Ok(())
    }

    /// `min_columns` is how many of the table's columns the rows that it recovers must have.
    pub async fn open_shard(&self, id: &ShardId, state: &State, min_columns: usize) -> Result<()> {
        let shard = open_shard(&self.factory, id, state, min_columns).await?;
        self.ledger.lock().add_shard(id.clone(), shard);
        Ok(())
    }

    /// Writes to all shards at once, so that durable stores sync concurrently.
    async fn store(&self, parts: &[Part]) -> Result<()> {
        let write = async |part: &Part| {
            let store = self.with_shard(&part.shard, |shard| shard.store.clone());
            match store {
                Some(store) => store.write(part.batch.clone()).await,
                None => Ok(()),
            }
        };
        let mut writes = Vec::with_capacity(parts.len());
        for part in parts {
            writes.push(write(part));
        }
        for written in futures::future::join_all(writes).await {
            written?;
        }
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
        for (id, store) in self.stores_where(Shard::is_building) {
            match store.seal_for_commit().await {
                Ok(Some(segment)) => segments.push((id, segment)),
                Ok(None) => {
                    let mut ledger = self.ledger.lock();
                    ledger.stop(format!("the store of {id} sealed nothing though it had rows"));
                    ledger.check_open()?;
                }
                Err(error) => {
                    self.ledger.lock().stop(format!("a store failed to seal ({error})"));
                    return Err(error.into());
                }
            }
        }
        let mut ledger = self.ledger.lock();
        ledger.seal(segments);
        Ok(ledger.next_epoch())
    }

    fn stores_where(&self, is_wanted: impl Fn(&Shard) -> bool) -> Vec<(ShardId, Store)> {
        let ledger = self.ledger.lock();
        let wanted = ledger.shards().iter().filter(|(_, shard)| is_wanted(shard));
        wanted.map(|(id, shard)| (id.clone(), shard.store.clone())).collect()
    }

    /// Call it once an epoch's files are written, and before its value can be committed.
    pub fn issue(&self, epoch: &Epoch) {
        self.ledger.lock().issue(epoch);
    }

    /// The epochs that are issued and, as far as this writer has seen, not committed.
    pub fn issued(&self) -> Vec<Epoch> {
        self.ledger.lock().issued().cloned().collect()
    }

    /// Pins the stores, and then takes the snapshot. In the other order a commit could fall between
    /// the two, and free rows that the older snapshot lacks. It does no I/O of its own.
    pub async fn view(&self) -> Result<ReadView> {
        let _boundary = self.boundary.lock().await;
        let mut pinned = Vec::new();
        for (id, store) in self.stores_where(Shard::has_uncommitted_rows) {
            pinned.push((id, store.acquire_read_view().await?));
        }

        let mut ledger = self.ledger.lock();
        let state = self.lake.current();
        ledger.catch_up(&state, &self.writer_id)?;
        let mut tails = BTreeMap::new();
        for (id, view) in pinned {
            let shard = ledger.shards().get(&id);
            let Some(shard) = shard.filter(|shard| shard.has_uncommitted_rows()) else { continue };
            let mut masks = shard.masks().sealed.clone();
            masks.extend(&shard.masks().building);
            let uncommitted = OffsetRange::starting_at(shard.watermark());
            let tail = ShardTail::new(shard.origin(&id), view, uncommitted, masks);
            tails.insert(id, Arc::new(tail));
        }
        Ok(view::with_tails(&self.lake, state, tails))
    }

    /// Tells the stores what is committed. New views already get the snapshot that has those rows.
    pub async fn reclaim(&self) -> Result<()> {
        // Even a fenced writer frees what it did commit.
        let caught_up = self.catch_up();
        let reclaimable = self.ledger.lock().reclaimable();
        for due in reclaimable {
            due.store.advance_committed_offset(due.watermark).await?;
            self.ledger.lock().note_reclaimed(&due.shard, due.watermark);
        }
        if self.ledger.lock().shards().len() > MAX_IDLE_SHARDS {
            let _boundary = self.boundary.lock().await;
            self.close_shards(Shard::is_idle).await?;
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
            tail.ledger.lock().stop("it is closed".into());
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
}

//! The tail: a writer's uncommitted rows, in one store per shard.

pub mod check;
pub mod lease;
mod ledger;
pub mod masks;
pub mod plugin;
pub mod route;
pub mod stored;
pub mod write_batch;

use std::collections::BTreeMap;
use std::sync::Arc;

use freshlake_store_api::{KIND_COLUMN, OFFSET_COLUMN, Offset, ShardId, ShardSpec, TailId, Usage};
use parking_lot::Mutex;

pub use self::ledger::{Epoch, SealedRange};
use self::ledger::{Ledger, Shard};
use self::plugin::{Factory, Store};
use self::route::Part;
use self::stored::Origin;
use self::write_batch::{WriteBatch, WriteReceipt};
use crate::config::row_order;
use crate::error::unsupported;
use crate::limits::{self, MAX_OPEN_SHARDS};
use crate::log::commit::Commit;
use crate::read::shard_tail::ShardTail;
use crate::state::State;
use crate::{Error, Lake, Mode, ReadView, Result, TableConfig, Version, partition, tasks};

/// Past this many open shards, those with no uncommitted row are closed.
const MAX_IDLE_SHARDS: usize = 256;

pub struct Tail {
    lake: Lake,
    factory: Factory,
    /// Unique to this instance.
    writer_id: String,
    skips_replayed: bool,
    /// Held by whatever must see all shards at one write boundary: a write, a seal or a view.
    boundary: tokio::sync::Mutex<()>,
    ledger: Mutex<Ledger>,
}

impl Tail {
    /// Opens a tail, with whatever rows a durable factory still holds.
    pub async fn open(lake: &Lake, factory: Factory, skips_replayed: bool) -> Result<Arc<Self>> {
        check_names(lake.current().config())?;
        let writer_id = lake.env().new_id().simple().to_string();
        let tail = Arc::new(Self {
            lake: lake.clone(),
            factory,
            writer_id,
            skips_replayed,
            boundary: Default::default(),
            ledger: Mutex::default(),
        });
        let stored = tail.factory.list_shards(lake.current().config().id()).await?;
        let recovered = tail.recover(stored).await;
        if recovered.is_err() {
            drop(tail.close().await);
        }
        recovered.map(|()| tail)
    }

    async fn recover(&self, stored: Vec<freshlake_store_api::StoredShard>) -> Result<()> {
        let state = self.lake.refresh().await?;
        self.checked_state()?;
        for stored in &stored {
            let (fields, folder) =
                (&state.config().internal.partition_fields, stored.shard.partition());
            if !partition::folder_of_values(fields, &partition::values_of_folder(fields, folder))
                .is_ok_and(|again| again == folder)
            {
                let reason =
                    "the store holds rows for other partitions; remove it, and replay its source";
                return Err(unsupported("write", "schema change", reason));
            }
            let (first, watermark) = (stored.unreclaimed.begin(), state.watermark(&stored.shard));
            if first < watermark
                && !self.skips_replayed
                && state.last_tail(&stored.shard) != Some(self.id())
            {
                return Err(Error::StaleTail { shard: stored.shard.clone(), first, watermark });
            }
        }
        let least_columns = if stored.is_empty() { 0 } else { self.columns_at_creation().await };
        for stored in stored {
            self.open_shard(&stored.shard, &state, least_columns).await?;
        }
        Ok(())
    }

    /// Recovered rows may be of any age, but none has fewer columns than the table began with.
    /// Zero if the log no longer tells.
    async fn columns_at_creation(&self) -> usize {
        let columns = |first: Commit| {
            let config =
                TableConfig::parse(first.actions.protocol?, first.actions.metadata?).ok()?;
            Some(config.schema().fields().len())
        };
        let first = Commit::read(self.lake.storage(), Version::new(0)).await;
        first.ok().flatten().and_then(columns).unwrap_or(0)
    }

    /// `least_columns` is how many of the table's columns the rows that it recovers must have.
    async fn open_shard(&self, id: &ShardId, state: &State, least_columns: usize) -> Result<()> {
        let (config, watermark) = (state.config(), state.watermark(id));
        let store = self
            .factory
            .open_shard(ShardSpec::new(
                config.id().clone(),
                id.clone(),
                row_order(config),
                watermark,
            ))
            .await?;
        let mut shard = Shard::new(store.clone(), watermark, least_columns);
        let recovered = async {
            store.advance_committed_offset(watermark).await?;
            let view = store.acquire_read_view().await?;
            shard.next =
                view.envelope()?.map_or(watermark, |envelope| envelope.end().max(watermark));
            if shard.next > watermark && config.mode() == Mode::Deduplicate {
                shard.building_masks = masks::rebuild(
                    &Origin { shard: id.clone(), least_columns },
                    &view,
                    watermark,
                    config,
                )
                .await?;
            }
            Ok(())
        };
        match recovered.await {
            Ok(()) => self.ledger.lock().insert(id.clone(), shard),
            Err(error) => return store.close().await.map_err(Error::from).and(Err(error)),
        }
        Ok(())
    }

    pub fn lake(&self) -> &Lake {
        &self.lake
    }

    pub fn id(&self) -> TailId {
        self.factory.tail_id
    }

    pub fn writer_id(&self) -> &str {
        &self.writer_id
    }

    /// The newest state, once the ledger has taken it in. Fails if the writer is fenced or stopped.
    pub fn checked_state(&self) -> Result<Arc<State>> {
        let mut ledger = self.ledger.lock();
        let state = self.lake.current();
        ledger.observe(&state, &self.writer_id).map(|()| state)
    }

    /// The offset that the writer would assign next: above every offset in the table and the tail.
    pub fn next_offset(&self) -> Offset {
        self.ledger.lock().next_offset.max(self.lake.current().greatest_watermark())
    }

    /// A write that its caller stops waiting for still ends whole.
    pub async fn write(self: &Arc<Self>, batch: WriteBatch) -> Result<WriteReceipt> {
        let tail = self.clone();
        tasks::uncancellable(async move { tail.write_whole(batch).await }).await
    }

    async fn write_whole(&self, mut batch: WriteBatch) -> Result<WriteReceipt> {
        let _boundary = self.boundary.lock().await;
        let state = self.checked_state()?;
        let (config, first_offset) = (state.config().clone(), self.next_offset());
        let (positions, skips_replayed) =
            (std::mem::take(&mut batch.positions), self.skips_replayed || batch.skips_replayed);
        let bytes = batch.bytes();
        let mut routed = tasks::cpu(bytes, move || {
            route::route(check::check(batch, &config, first_offset, skips_replayed)?, &config)
        })
        .await?;
        let skipped = routed.admit(skips_replayed, |shard| {
            self.ledger
                .lock()
                .shards
                .get(shard)
                .map_or_else(|| state.watermark(shard), |open| open.next)
        })?;
        let parts = routed
            .into_parts(state.config(), bytes, |shard| {
                self.ledger.lock().shards.get(shard).map(Shard::masks).unwrap_or_default()
            })
            .await?;

        let closed: Vec<_> = parts
            .iter()
            .map(|part| &part.shard)
            .filter(|shard| !self.ledger.lock().shards.contains_key(shard))
            .collect();
        limits::check(
            "the number of shards with uncommitted rows",
            self.ledger.lock().shards.len() + closed.len(),
            MAX_OPEN_SHARDS,
        )?;
        tasks::try_all(closed.into_iter().map(|shard| self.open_shard(shard, &state, 0)).collect())
            .await?;

        let written = self.store(&parts).await;
        let mut ledger = self.ledger.lock();
        if let Err(error) = &written {
            ledger.stop(format!("a store failed during a write ({error})"));
        }
        written?;
        let rows = parts.iter().map(|part| part.batch.rows().num_rows() as u64).sum();
        ledger.record(parts, positions);
        Ok(WriteReceipt { rows, skipped })
    }

    /// All shards at once, so that durable stores sync concurrently.
    async fn store(&self, parts: &[Part]) -> Result<()> {
        let stores: Vec<_> = parts
            .iter()
            .filter_map(|part| {
                Some((self.ledger.lock().shards.get(&part.shard)?.store.clone(), part))
            })
            .collect();
        let writes: Vec<_> =
            stores.iter().map(|(store, part)| store.write(part.batch.clone())).collect();
        Ok(futures::future::join_all(writes).await.into_iter().collect::<Result<(), _>>()?)
    }

    /// Seals every shard at one write boundary. Returns all that is sealed and not yet issued.
    pub async fn seal(self: &Arc<Self>) -> Result<Epoch> {
        let tail = self.clone();
        tasks::uncancellable(async move {
            let _boundary = tail.boundary.lock().await;
            tail.checked_state()?;
            let (building, mut sealed) = (tail.stores(Shard::is_building), Vec::new());
            for (id, store) in building {
                let segment = store.seal_for_commit().await.inspect_err(|error| {
                    tail.ledger.lock().stop(format!("a store failed to seal ({error})"))
                })?;
                sealed.push((id, segment));
            }
            tail.ledger.lock().seal(sealed)
        })
        .await
    }

    fn stores(&self, is_wanted: impl Fn(&Shard) -> bool) -> Vec<(ShardId, Store)> {
        self.ledger
            .lock()
            .shards
            .iter()
            .filter(|(_, shard)| is_wanted(shard))
            .map(|(id, shard)| (id.clone(), shard.store.clone()))
            .collect()
    }

    /// Fixes what an epoch's number stands for. Call it before its prepared value leaves the writer.
    pub fn issue(&self, epoch: &Epoch) {
        self.ledger.lock().issue(epoch);
    }

    /// The epochs that are issued and, as far as this writer has seen, not committed.
    pub fn issued(&self) -> Vec<Epoch> {
        self.ledger.lock().issued.iter().cloned().collect()
    }

    /// Pins all stores at one write boundary, then a snapshot. It does no I/O of its own.
    pub async fn view(&self) -> Result<ReadView> {
        let _boundary = self.boundary.lock().await;
        let mut views = Vec::new();
        for (id, store) in self.stores(Shard::has_rows) {
            views.push((id, store.acquire_read_view().await?));
        }
        let mut ledger = self.ledger.lock();
        let state = self.lake.current();
        ledger.observe(&state, &self.writer_id)?;
        let pinned = views.into_iter().filter_map(|(id, view)| {
            let shard = ledger.shards.get(&id).filter(|shard| shard.has_rows())?;
            Some((
                id.clone(),
                Arc::new(ShardTail::new(
                    Origin { shard: id, least_columns: shard.least_columns },
                    view,
                    shard.watermark,
                    shard.masks(),
                )),
            ))
        });
        Ok(ReadView::new(&self.lake, state.clone(), pinned.collect::<BTreeMap<_, _>>()))
    }

    /// Frees the rows of this writer's committed values. Readers already have the snapshot.
    pub async fn reclaim(&self) -> Result<()> {
        let fenced = self.checked_state();
        let due = self.ledger.lock().due_for_reclamation();
        for (id, store, watermark) in due {
            store.advance_committed_offset(watermark).await?;
            self.ledger
                .lock()
                .shards
                .entry(id)
                .and_modify(|shard| shard.reclaimed = watermark.max(shard.reclaimed));
        }
        if self.ledger.lock().shards.len() > MAX_IDLE_SHARDS {
            let _boundary = self.boundary.lock().await;
            self.close_shards(|shard| shard.reclaimed == shard.next).await?;
        }
        fenced.map(drop)
    }

    /// What the stores hold, and the memory of the masks.
    pub fn usage(&self) -> Result<(Usage, u64)> {
        let ledger = self.ledger.lock();
        let mut total = Usage::default();
        let mut mask_bytes = 0;
        for shard in ledger.shards.values().filter(|shard| shard.reclaimed < shard.next) {
            let usage = shard.store.usage()?;
            total = Usage::new(total.building + usage.building, total.sealed + usage.sealed);
            mask_bytes += shard.mask_bytes();
        }
        Ok((total, mask_bytes))
    }

    /// Whether a commit would have anything to publish.
    pub fn has_uncommitted(&self) -> bool {
        self.ledger.lock().has_uncommitted()
    }

    /// A close that its caller stops waiting for still releases everything.
    pub async fn close(self: &Arc<Self>) -> Result<()> {
        let tail = self.clone();
        tasks::uncancellable(async move {
            let _boundary = tail.boundary.lock().await;
            tail.ledger.lock().stop("it is closed".into());
            let closed = tail.close_shards(|_| true).await;
            closed.and(tail.factory.close().await.map_err(Error::from))
        })
        .await
    }

    async fn close_shards(&self, is_closed: impl Fn(&Shard) -> bool) -> Result<()> {
        let closing: Vec<_> = self
            .ledger
            .lock()
            .shards
            .extract_if(.., |_, shard| is_closed(shard))
            .map(|(_, shard)| shard.store)
            .collect();
        let mut result = Ok(());
        for store in closing {
            result = result.and(store.close().await);
        }
        Ok(result?)
    }
}

/// A table made elsewhere may have a column that stored batches could not tell from their own.
fn check_names(config: &TableConfig) -> Result<()> {
    let is_taken = |name: &&str| config.schema().fields().find(name).is_some();
    let taken = [KIND_COLUMN, OFFSET_COLUMN].into_iter().find(is_taken);
    taken.map_or(Ok(()), |name| Err(unsupported("write", name, "the column's name is reserved")))
}

//! Taking writes in, a group at a time.
//!
//! A durable store syncs once for each batch that it is given. So writes wait in a queue, and
//! whoever finds no *leader* there leads: it takes all that are waiting as one group, gives each
//! store one batch for the whole group, and replies to every write. Those that came meanwhile are
//! the next group. A lone write is a group of one, and waits for nothing.
//!
//! Each write of a group is checked by itself, as if those before it were already stored, and one
//! that is refused costs the others nothing. All that can refuse a write happens before any store
//! sees it. If a store fails after that, some shards may have their part and others not, so the
//! writer is stopped. For the same reason a group runs to its end even if its callers stop waiting.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use freshlake_core::internal::error::{aborted, invalid_argument};
use freshlake_core::internal::merge::Strategy;
use freshlake_core::internal::state::State;
use freshlake_core::internal::tasks;
use freshlake_core::internal::write_batch::{BatchParts, receipt};
use freshlake_core::{Result, WriteReceipt};
use freshlake_store_api::{Offset, ShardId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::check::check;
use super::ledger::Shard;
use super::route::Routed;
use super::tail::Tail;
use crate::positions::Positions;

/// A group takes no more writes once it has this many bytes, since they are copied into one batch.
const MAX_GROUP_BYTES: usize = 4 << 20;

/// How often a leader lets other tasks run before a group, while more writes keep coming.
const MAX_YIELDS: usize = 4;

type Reply = oneshot::Sender<Result<WriteReceipt>>;

#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<Waiting>,
    has_leader: bool,
}

struct Waiting {
    batch: BatchParts,
    bytes: usize,
    reply: Reply,
}

/// Writes a batch whole. `bytes` is its size.
pub async fn write(tail: &Arc<Tail>, batch: BatchParts, bytes: usize) -> Result<WriteReceipt> {
    let (reply, replied) = oneshot::channel();
    let has_leader = {
        let mut queue = tail.queue.state.lock();
        queue.waiting.push_back(Waiting { batch, bytes, reply });
        std::mem::replace(&mut queue.has_leader, true)
    };
    if !has_leader {
        let mut leader = Leader { tail: tail.clone(), has_resigned: false };
        tasks::uncancellable(async move {
            leader.write_group().await;
            if !leader.resigns() {
                // This caller's own write is done, so it must not be kept for those of others.
                tokio::spawn(leader.lead_on());
            }
            Ok(())
        })
        .await?;
    }
    replied.await.map_err(|_| aborted("the runtime of another write in its group has ended"))?
}

/// The duty to empty the queue.
struct Leader {
    tail: Arc<Tail>,
    has_resigned: bool,
}

impl Leader {
    async fn lead_on(mut self) {
        self.let_writers_return().await;
        // It waits before it resigns too, or the first writer to return would sync alone.
        while !self.resigns() {
            self.write_group().await;
            self.let_writers_return().await;
        }
    }

    /// The callers that have just had their replies mostly write again at once. Without a moment to
    /// do so they would miss the next group, and each sync would serve only half of the writers.
    async fn let_writers_return(&self) {
        let waiting = || self.tail.queue.state.lock().waiting.len();
        for _ in 0..MAX_YIELDS {
            let before = waiting();
            tokio::task::yield_now().await;
            if waiting() == before {
                return;
            }
        }
    }

    /// Gives up the lead if nothing is waiting.
    fn resigns(&mut self) -> bool {
        let mut queue = self.tail.queue.state.lock();
        self.has_resigned = queue.waiting.is_empty();
        queue.has_leader = !self.has_resigned;
        self.has_resigned
    }

    fn take_group(&self) -> Vec<Waiting> {
        let mut queue = self.tail.queue.state.lock();
        let mut group = Vec::from_iter(queue.waiting.pop_front());
        let mut bytes: usize = group.iter().map(|write| write.bytes).sum();
        while let Some(next) =
            queue.waiting.pop_front_if(|next| bytes + next.bytes <= MAX_GROUP_BYTES)
        {
            bytes += next.bytes;
            group.push(next);
        }
        group
    }

    async fn write_group(&self) {
        let _boundary = self.tail.boundary.lock().await;
        let writes = self.take_group();
        let state = match self.tail.state_for_writes() {
            Ok(state) => state,
            Err(error) => {
                return fail(&self.tail, error, writes.into_iter().map(|write| write.reply));
            }
        };
        let mut group = Group::new(&self.tail, state);
        for write in writes {
            group.admit(write).await;
        }
        group.store().await;
    }
}

impl Drop for Leader {
    /// A leader is dropped in office only by a panic or the end of its runtime, perhaps in the
    /// middle of a group.
    fn drop(&mut self) {
        if !self.has_resigned {
            self.tail.stop("a write was cut off".into());
            *self.tail.queue.state.lock() = QueueState::default();
        }
    }
}

/// Gives the first caller the error, and the others the reason why the writer has ended.
fn fail(tail: &Tail, error: freshlake_core::Error, replies: impl Iterator<Item = Reply>) {
    let cause = error.to_string();
    let mut first = Some(error);
    for reply in replies {
        let error = first.take().or_else(|| tail.check_open().err());
        let _ = reply.send(Err(error.unwrap_or_else(|| aborted(&cause))));
    }
}

/// The writes that have passed their checks, and the tail as it will be after them.
struct Group<'a> {
    tail: &'a Tail,
    state: Arc<State>,
    /// The first offset that was free before the group.
    first_offset: Offset,
    next_offset: Offset,
    /// The next offset of each shard that the group writes to.
    next_offsets: BTreeMap<ShardId, Offset>,
    positions: Positions,
    bytes: usize,
    rows: Vec<Routed>,
    /// How many of the writes change anything. Only those get a number of their own.
    changes: u64,
    replies: Vec<(Reply, WriteReceipt)>,
}

impl<'a> Group<'a> {
    fn new(tail: &'a Tail, state: Arc<State>) -> Self {
        let first_offset = tail.next_offset();
        Self {
            tail,
            state,
            first_offset,
            next_offset: first_offset,
            next_offsets: BTreeMap::new(),
            positions: Positions::default(),
            bytes: 0,
            rows: Vec::new(),
            changes: 0,
            replies: Vec::new(),
        }
    }

    async fn admit(&mut self, Waiting { batch, bytes, reply }: Waiting) {
        match self.check_and_add(batch, bytes).await {
            Ok(receipt) => self.replies.push((reply, receipt)),
            Err(error) => {
                let _ = reply.send(Err(error));
            }
        }
    }

    async fn check_and_add(&mut self, batch: BatchParts, bytes: usize) -> Result<WriteReceipt> {
        if batch.offsets.is_some() && !self.tail.role().owns_shards() {
            return Err(invalid_argument(
                "a shared writer assigns its own offsets; leave them out, or use a writer that owns its shards",
            ));
        }
        let positions = Positions::fold(&batch.positions)?;
        positions.check(|source| self.position(source))?;

        let skips_replayed = batch.skips_replayed;
        let next_offset = self.next_offset;
        let config = self.state.config().clone();
        let route = move || Routed::new(check(batch, &config, next_offset)?, &config);
        let mut routed = tasks::cpu(bytes, route).await?;
        let skipped = routed.drop_replayed(skips_replayed, |id| self.next_offset_of(id))?;
        let ends = routed.ends()?;
        let ids: Vec<&ShardId> = ends.iter().map(|(id, _)| id).collect();
        self.tail.open_shards(ids, |id| self.start_of(id), self.state.config()).await?;

        // Nothing can refuse it any more.
        for (id, end) in ends {
            self.next_offset = self.next_offset.max(end);
            self.next_offsets.insert(id, end);
        }
        let rows = routed.row_count();
        if rows > 0 {
            self.bytes += bytes;
            self.rows.push(routed);
        }
        self.changes += u64::from(rows > 0 || !positions.is_empty());
        self.positions.extend(&positions);
        Ok(receipt(rows, skipped, self.tail.last_write_number() + self.changes))
    }

    fn position(&self, source: &str) -> Option<i64> {
        let in_group = self.positions.values.get(source).copied();
        in_group.or_else(|| self.tail.position(source))
    }

    fn next_offset_of(&self, id: &ShardId) -> Offset {
        let in_group = self.next_offsets.get(id).copied();
        in_group
            .or_else(|| self.tail.with_shard(id, Shard::next))
            .unwrap_or_else(|| self.start_of(id))
    }

    /// The watermark that a shard is opened at. A shared writer's is its own affair.
    fn start_of(&self, id: &ShardId) -> Offset {
        if self.tail.role().owns_shards() { self.state.watermark(id) } else { self.first_offset }
    }

    async fn store(mut self) {
        match self.write_to_stores().await {
            Ok(()) => {
                for (reply, receipt) in self.replies {
                    let _ = reply.send(Ok(receipt));
                }
            }
            Err(error) => fail(self.tail, error, self.replies.into_iter().map(|(reply, _)| reply)),
        }
    }

    async fn write_to_stores(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let copied_bytes = if rows.len() > 1 { self.bytes } else { 0 };
        let parts = match tasks::cpu(copied_bytes, move || Routed::concat(rows)).await? {
            None => Vec::new(),
            Some(routed) => {
                let masks_of = |id: &ShardId| {
                    self.tail.with_shard(id, |shard| shard.masks().clone()).unwrap_or_default()
                };
                routed.into_parts(Strategy::of(self.state.config()), self.bytes, masks_of).await?
            }
        };
        self.tail.store(self.changes, parts, &self.positions).await
    }
}

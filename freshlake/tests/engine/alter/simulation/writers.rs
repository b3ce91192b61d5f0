//! The steps that write, replay, commit, kill and reopen.
//!
//! A writer is *behind* if a generation has started that it has not seen. It then goes on taking
//! rows for its old columns. Each step that lets it see the change also empties its tail.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use freshlake::{Error, Prepared, WriteBatch, Writer, WriterOptions};

use super::cases::{Case, Gap, Way};
use super::world::{Cause, World};
use crate::assert_error;
use crate::support::evolving::columns::Column;
use crate::support::evolving::model::Batch;
use crate::support::evolving::setup::Kind;

/// No run lasts this long, so a writer that commits by itself does so only because of a change.
const COMMIT_INTERVAL: Duration = Duration::from_secs(100 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Owner,
    Shared,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Owner, Self::Shared];
}

/// A writer, and what it has taken but not committed.
#[derive(Default)]
pub struct Stream {
    /// `None` while it is dead. The tail is then what its store has kept.
    writer: Option<Arc<Writer>>,
    is_manual: bool,
    pub tail: Vec<Batch>,
    /// The values that it has prepared, and that no coordinator has committed.
    pub prepared: Vec<Prepared>,
    /// The version whose columns it writes.
    version: usize,
}

impl Stream {
    pub fn is_running(&self) -> bool {
        self.writer.is_some()
    }

    pub fn writer(&self) -> Arc<Writer> {
        self.writer.clone().expect("the writer is running")
    }

    pub fn note_version(&mut self) {
        self.version = self.writer().table().last_snapshot().version().get() as usize;
    }
}

/// What the owner has been given, and has not lost.
#[derive(Default)]
pub struct Source {
    deliveries: Vec<Delivery>,
    next_offset: i64,
}

struct Delivery {
    batch: Batch,
    offsets: Vec<i64>,
    version: usize,
}

impl Source {
    /// Takes back the last batches, so that their offsets are given again.
    fn rewind(&mut self, batches: usize) {
        let lost = self.deliveries.split_off(self.deliveries.len() - batches);
        if let Some(first) = lost.first() {
            self.next_offset = first.offsets[0];
        }
    }
}

impl World {
    pub fn stream(&self, role: Role) -> &Stream {
        match role {
            Role::Owner => &self.owner,
            Role::Shared => &self.shared,
        }
    }

    pub fn stream_mut(&mut self, role: Role) -> &mut Stream {
        match role {
            Role::Owner => &mut self.owner,
            Role::Shared => &mut self.shared,
        }
    }

    pub fn is_behind(&self, role: Role) -> bool {
        self.generations_since(self.stream(role).version) > 0
    }

    /// Opens a writer. Rows that the owner's store has kept from before a change are committed.
    pub async fn open(&mut self, role: Role) {
        let by_itself = WriterOptions::new().commit_interval(COMMIT_INTERVAL).compaction(None);
        let is_manual = role == Role::Owner && self.rng.bool();
        let options = match role {
            Role::Shared => by_itself.shared(),
            Role::Owner => {
                let options = if is_manual { by_itself.manual_commits() } else { by_itself };
                self.store.add_to(options.skip_replayed(), self.folder.path()).await
            }
        };
        let writer = self.rig.open().await.writer(options).await.unwrap();

        let stream = self.stream_mut(role);
        stream.writer = Some(Arc::new(writer));
        stream.is_manual = is_manual;
        if self.is_behind(role) {
            self.record_tail(role, Way::Recovery).await;
        } else {
            self.record_no_change().await;
        }
        self.stream_mut(role).note_version();
    }

    /// Stops a writer that has just been given rows.
    pub async fn kill(&mut self, role: Role) {
        self.write(role).await;
        self.stop(role).await;
    }

    /// Ends a writer without a commit. The owner stays dead, and the shared writer is replaced.
    pub async fn stop(&mut self, role: Role) {
        // A view pins its writer's store, and would not outlast a real crash either.
        Box::pin(self.release_views(0)).await;
        let stream = self.stream_mut(role);
        stream.writer.take().unwrap().abandon().await.unwrap();
        stream.prepared.clear();

        if role == Role::Shared {
            self.shared.tail.clear();
            Box::pin(self.open(role)).await;
        } else if !self.store.is_durable() {
            let lost = take(&mut self.owner.tail);
            self.source.rewind(lost.len());
        }
    }

    /// Sequence values rise with the steps, so that late writes and new ones both stay common.
    fn earliest_sequence(&self) -> i64 {
        self.steps_begun / 3
    }

    fn random_batch(&mut self, version: usize, is_partial: bool) -> Batch {
        let earliest = self.earliest_sequence();
        let columns = &self.versions[version].state.columns;
        Batch::random(&mut self.rng, self.setup, columns, is_partial, earliest)
    }

    fn next_batch(&mut self, role: Role) -> Batch {
        // A writer's first partial write reads the table, and so would end its being behind.
        let config = self.stream(role).writer().table().config();
        let has_marker = config.properties().contains_key("freshlake.partialMarker");
        let may_be_partial =
            self.setup.kind == Kind::PartialWrites && (has_marker || !self.is_behind(role));
        let is_partial = may_be_partial && self.rng.bool();

        let version = self.stream(role).version;
        self.random_batch(version, is_partial)
    }

    pub async fn write(&mut self, role: Role) {
        let mut batch = self.next_batch(role);
        let mut missed = self.versions[self.stream(role).version..].windows(2);
        if !missed.all(|pair| batch.survives(&pair[0].state, &pair[1].state)) {
            Box::pin(self.catch_up(role)).await;
            batch = self.next_batch(role);
        }

        self.send(role, &batch).await;
        self.stream_mut(role).tail.push(batch);
        // The first partial write makes a version.
        self.record_no_change().await;
    }

    async fn send(&mut self, role: Role, batch: &Batch) {
        let write = match role {
            Role::Owner => self.deliver(batch),
            Role::Shared => batch.for_engine(),
        };
        let receipt = self.stream(role).writer().write(write).await.unwrap();
        assert_eq!(receipt.skipped, 0, "{}: new rows were taken for replays", self.context());
    }

    /// The gaps between offsets spread an append table's rows over its buckets.
    fn deliver(&mut self, batch: &Batch) -> WriteBatch {
        let mut offsets = Vec::new();
        for _ in &batch.writes {
            offsets.push(self.source.next_offset);
            self.source.next_offset += self.rng.i64(1..700);
        }
        let write = batch.for_engine().offsets(offsets.clone());

        let version = self.latest_version();
        self.source.deliveries.push(Delivery { batch: batch.clone(), offsets, version });
        write
    }

    /// Gives the owner the offsets of its last batch and of any other again. It must take no row.
    pub async fn replay(&mut self) {
        let Some(last) = self.source.deliveries.len().checked_sub(1) else { return };
        let earliest = self.earliest_sequence();

        for index in [self.rng.usize(..=last), last] {
            let delivery = &self.source.deliveries[index];
            let columns = &self.versions[self.owner.version].state.columns;
            let batch = delivery.batch.disguised(&mut self.rng, columns, earliest);
            let write = batch.for_engine().offsets(delivery.offsets.clone());

            let receipt = self.owner.writer().write(write).await.unwrap();
            assert_eq!(receipt.skipped, batch.writes.len() as u64, "{}: a replay", self.context());
            if self.generations_since(delivery.version) > 0 && !self.is_behind(Role::Owner) {
                self.cases.insert(Case::ReplayedAfterChange);
            }
        }
    }

    pub async fn commit(&mut self, role: Role) {
        self.stream(role).writer().commit().await.unwrap();
        self.record_tail(role, Way::Commit).await;
        self.refresh(role).await;
    }

    pub async fn commit_in_any_way(&mut self, role: Role) {
        if !self.stream(role).is_manual || self.rng.u8(..3) == 0 {
            return Box::pin(self.commit(role)).await;
        }
        Box::pin(self.prepare(role)).await;
        let values = self.stream(role).prepared.clone();
        Box::pin(self.coordinate(role, &values)).await;

        // A writer that dies now leaves committed rows in its store, which must not apply again.
        if self.rng.u8(..3) == 0 {
            Box::pin(self.stop(role)).await;
        } else {
            self.refresh(role).await;
        }
    }

    /// Writes a batch. A manual writer then prepares a value, which passes through its bytes.
    pub async fn prepare(&mut self, role: Role) {
        Box::pin(self.catch_up(role)).await;
        Box::pin(self.write(role)).await;
        let stream = self.stream_mut(role);
        if stream.is_manual {
            let value = stream.writer().prepare().await.unwrap().expect("a batch is new");
            stream.prepared.push(Prepared::from_bytes(&value.to_bytes()).unwrap());
        }
    }

    /// Commits values that cover a writer's whole tail.
    async fn coordinate(&mut self, role: Role, values: &[Prepared]) {
        let table = self.rig.open().await;
        // A coordinator that is unsure repeats itself, which must not apply any write twice.
        for _ in 0..2 {
            table.commit(values).await.unwrap();
        }
        self.record_tail(role, Way::Coordinator).await;
    }

    /// Shows a writer the latest version, and sees its tail through a change that it has missed.
    pub async fn catch_up(&mut self, role: Role) {
        let stream = self.stream(role);
        if !self.is_behind(role) || stream.tail.is_empty() {
            return self.refresh(role).await;
        }
        if stream.is_manual {
            Box::pin(self.convert_by_hand(role)).await;
        } else {
            Box::pin(self.go_on(role)).await;
        }
    }

    /// The writer must have nothing to convert.
    pub async fn refresh(&mut self, role: Role) {
        self.stream(role).writer().refresh().await.unwrap();
        self.record_no_change().await;
        self.stream_mut(role).note_version();
    }

    /// The writer's handle sees the change, and its next call commits the tail.
    async fn go_on(&mut self, role: Role) {
        let writer = self.stream(role).writer();
        writer.table().snapshot().await.unwrap();

        let mut new_tail = Vec::new();
        if self.rng.bool() {
            let batch = self.random_batch(self.latest_version(), false);
            self.send(role, &batch).await;
            new_tail.push(batch);
        } else {
            writer.view().await.unwrap();
        }

        self.record_tail(role, Way::WentOn).await;
        let stream = self.stream_mut(role);
        stream.tail = new_tail;
        stream.note_version();
    }

    async fn convert_by_hand(&mut self, role: Role) {
        let writer = self.stream(role).writer();
        writer.refresh().await.unwrap();
        assert_error!(writer.view().await, Error::Conflict { .. });

        let old_values = take(&mut self.stream_mut(role).prepared);
        if !old_values.is_empty() {
            assert_error!(self.rig.table.commit(&old_values).await, Error::Unsupported { .. });
            self.cases.insert(Case::OldValueRefused);
        }

        if self.rng.u8(..3) == 0 {
            return Box::pin(self.commit(role)).await;
        }
        let mut values = writer.prepare_again().await.unwrap();
        values.extend(writer.prepare().await.unwrap());
        Box::pin(self.coordinate(role, &values)).await;
        self.refresh(role).await;
    }

    /// Says that a writer's tail is in the table now, once.
    pub async fn record_tail(&mut self, role: Role, way: Way) {
        let version = self.version_in_storage().await;
        self.record_tail_at(version, role, way).await;
    }

    pub async fn record_tail_at(&mut self, version: usize, role: Role, way: Way) {
        self.count_conversion(role, way);
        let stream = self.stream_mut(role);
        stream.prepared.clear();
        let tail = take(&mut stream.tail);

        let state = self.latest().with(self.setup, &tail);
        Box::pin(self.record_up_to(version, state, Cause::Other)).await;
    }

    fn count_conversion(&mut self, role: Role, way: Way) {
        if !self.is_behind(role) || self.stream(role).tail.is_empty() {
            return;
        }
        let gaps = self.gaps(self.stream(role)).into_iter();
        self.cases.insert(Case::Converted(way));

        if way == Way::Recovery {
            self.cases.extend(gaps.map(Case::Recovered));
            self.cases.insert(Case::RecoveredInTable(self.setup.kind));
            let missed = self.generations_since(self.owner.version);
            if missed > self.generations_since(self.oldest_readable) {
                self.cases.insert(Case::RecoveredAfterVacuum);
            }
        } else {
            self.cases.extend(gaps.map(Case::ConvertedWhileRunning));
            self.cases.insert(Case::ConvertedInTable(self.setup.kind));
        }
    }

    fn gaps(&self, stream: &Stream) -> Vec<Gap> {
        let latest = self.latest();
        let has_lost_name = |old: &Column| {
            latest.columns.iter().any(|new| new.name == old.name && new.identity != old.identity)
        };

        let mut gaps = match self.generations_since(stream.version) {
            1 => vec![Gap::OneGeneration],
            _ => vec![Gap::SeveralGenerations],
        };
        if stream.tail.iter().flat_map(|batch| &batch.columns).any(has_lost_name) {
            gaps.push(Gap::NameReused);
        }
        if self.versions[stream.version].state.buckets != latest.buckets {
            gaps.push(Gap::BucketsRaised);
        }
        let mut later = self.versions[stream.version + 1..].iter();
        if later.any(|version| version.cause == Cause::Restore) {
            gaps.push(Gap::Restore);
        }
        gaps
    }
}

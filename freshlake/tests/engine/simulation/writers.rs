//! The sources of rows, their writers, and the steps that write, commit and crash.
//!
//! A source remembers every write that it has made, as a message queue would. Its position in the
//! table is the number of its writes that are committed, so a new writer replays those after it.
//!
//! To add a kind of writer, give it a variant of [`WriterKind`] and draw it in
//! [`WriterKind::random`]. The compiler then asks for its options and its ways to commit.

use fastrand::Rng;
use freshlake::{CompactOptions, Error, ReadView, Table, Writer, WriterOptions};

use super::faults::Excuses;
use super::steps::SETTLING_TIME;
use super::world::World;
use crate::support::clock::HOUR;
use crate::support::fixture::manual;
use crate::support::model::{Change, write_batch};
use crate::support::random::{pick, random_changes};
use crate::support::stores::StoreKind;

/// There is one source for each of these, because a shard may have only one writer.
pub const PARTITIONS: [&str; 2] = ["a", "b/c"];

#[derive(Clone, Copy)]
enum WriterKind {
    /// It commits only when it is told to.
    Manual,
    /// Its background tasks compact, and commit every hour.
    Background,
}

impl WriterKind {
    fn random(rng: &mut Rng) -> Self {
        if rng.bool() { Self::Background } else { Self::Manual }
    }

    fn options(self) -> WriterOptions {
        match self {
            Self::Manual => manual(),
            Self::Background => {
                WriterOptions::new().commit_interval(HOUR).compaction(Some(CompactOptions::new()))
            }
        }
    }

    fn random_commit_method(self, rng: &mut Rng) -> CommitMethod {
        match (self, rng.u8(..4)) {
            (Self::Manual, 0) => CommitMethod::PrepareOnly,
            (Self::Manual, 1) => CommitMethod::ThroughAnotherHandle,
            (Self::Background, 0..=2) => CommitMethod::WaitForInterval,
            (Self::Manual | Self::Background, _) => CommitMethod::Direct,
        }
    }
}

/// A way to move a writer's rows towards the table.
#[derive(Clone, Copy)]
enum CommitMethod {
    /// Call `Writer::commit`.
    Direct,
    /// Let the writer's commit interval pass.
    WaitForInterval,
    /// Prepare a value, and lose it.
    PrepareOnly,
    /// Make all outstanding values again, and commit them as a coordinator would.
    ThroughAnotherHandle,
}

impl CommitMethod {
    /// Whether every write must be in the table once this has succeeded.
    fn commits_every_write(self) -> bool {
        match self {
            Self::Direct | Self::WaitForInterval => true,
            Self::PrepareOnly | Self::ThroughAnotherHandle => false,
        }
    }
}

/// A replayable source, and the writer that owns its partition.
pub struct Source {
    name: String,
    /// Every write so far, whether or not it is committed.
    pub writes: Vec<Vec<Change>>,
    /// `None` from a crash until the source is next drawn.
    pub writer: Option<Writer>,
    store_kind: StoreKind,
    /// Where the store keeps the tail. It outlasts the writers.
    folder: tempfile::TempDir,
    writer_kind: WriterKind,
    pub excuses: Excuses,
    /// The writer has issued a value that it never handed out, so it refuses to prepare another.
    has_failed_commit: bool,
}

impl Source {
    pub fn new(index: usize, rng: &mut Rng, store_kinds: &[StoreKind]) -> Self {
        let store_kind = pick(rng, store_kinds);
        let writer_kind = WriterKind::random(rng);
        Self {
            name: format!("source {index}"),
            writes: Vec::new(),
            writer: None,
            store_kind,
            folder: tempfile::tempdir().unwrap(),
            writer_kind,
            excuses: Excuses::default(),
            has_failed_commit: false,
        }
    }

    /// How many of this source's writes are in the view's snapshot.
    pub fn committed_writes(&self, view: &ReadView) -> usize {
        view.snapshot().source_position(&self.name).unwrap_or(0) as usize
    }
}

impl World {
    /// Opens a writer if the source has none, and replays from the committed position.
    pub async fn ensure_writer(&mut self, source_index: usize) {
        if self.sources[source_index].writer.is_some() {
            return;
        }

        let table = Table::open(self.location()).await.unwrap();
        let source = &mut self.sources[source_index];
        source.excuses = Excuses { has_rival: self.store.has_late_calls(), ..Excuses::default() };
        source.has_failed_commit = false;

        let factory = source.store_kind.open(source.folder.path()).await;
        let options = source.writer_kind.options().skip_replayed().shared_store(factory);
        source.writer = Some(table.writer(options).await.unwrap());

        let position = table.snapshot().await.unwrap().source_position(&source.name);
        let uncommitted = position.unwrap_or(0) as usize..source.writes.len();
        for write_index in uncommitted {
            self.send(source_index, write_index).await;
        }
    }

    /// Makes up a new write, and sends it.
    pub async fn write(&mut self, source_index: usize) {
        if self.sources[source_index].writer.is_none() {
            return;
        }

        let write_index = self.sources[source_index].writes.len();
        let mut changes = random_changes(&mut self.rng, self.versions[0].is_keyed);
        changes.truncate(6);
        for (row_index, change) in changes.iter_mut().enumerate() {
            change.row.p = PARTITIONS[source_index].into();
            // With few keys, writes and edits often meet in a row.
            change.row.id %= 6;
            // No two rows are ever equal, so a row's values tell which write made it.
            change.row.s = Some(format!("{}{write_index}.{row_index}", self.rng.alphabetic()));
        }

        self.sources[source_index].writes.push(changes);
        self.send(source_index, write_index).await;
    }

    /// Gives one of the source's writes to its writer, with the same offsets each time.
    async fn send(&mut self, source_index: usize, write_index: usize) {
        let source = &self.sources[source_index];
        let changes = &source.writes[write_index];
        let offsets = (0..changes.len()).map(|row| (write_index * 10_000 + row * 300) as i64);
        let position = write_index as i64 + 1;
        let batch = write_batch(changes).offsets(offsets).source_position(&source.name, position);

        let written = source.writer.as_ref().unwrap().write(batch).await;
        self.accept_from_writer(source_index, written).await;
    }

    /// Commits in one of the ways that the source's kind of writer has.
    pub async fn commit(&mut self, source_index: usize) {
        let source = &mut self.sources[source_index];
        let Some(writer) = &source.writer else { return };

        let method = source.writer_kind.random_commit_method(&mut self.rng);
        let result = match method {
            CommitMethod::Direct => {
                let committed = writer.commit().await;
                source.has_failed_commit = committed.is_err();
                committed.map(drop)
            }
            CommitMethod::WaitForInterval => {
                tokio::time::sleep(HOUR + SETTLING_TIME).await;
                // A failure in the background is reported by the writer's next call.
                writer.view().await.map(drop)
            }
            CommitMethod::PrepareOnly => match writer.prepare().await {
                Err(Error::InvalidArgument { .. }) if source.has_failed_commit => Ok(()),
                prepared => prepared.map(drop),
            },
            CommitMethod::ThroughAnotherHandle => match writer.prepare_again().await {
                Ok(values) => {
                    source.has_failed_commit = false;
                    self.maintainer.commit(&values).await.map(drop)
                }
                Err(error) => Err(error),
            },
        };

        let has_succeeded = self.accept_from_writer(source_index, result).await.is_some();
        if has_succeeded && method.commits_every_write() {
            let source = &mut self.sources[source_index];
            // The writer has no uncommitted file left that an earlier vacuum could have removed.
            source.excuses.has_slept_through_vacuum = false;

            let position = self.observer.snapshot().await.unwrap().source_position(&source.name);
            assert_eq!(position, Some(source.writes.len() as i64), "{}", self.context);
        }
    }

    /// Stops the source's writer without a commit.
    pub async fn crash(&mut self, source_index: usize) {
        // A view pins its writer's store, and would not outlast a real crash either.
        self.views.clear();
        if let Some(writer) = self.sources[source_index].writer.take() {
            writer.abandon().await.unwrap();
        }
    }

    /// Closes the source's writer. That takes several attempts if an earlier fault or vacuum
    /// makes it fail.
    pub async fn close_writer(&mut self, source_index: usize) {
        for _attempt in 0..4 {
            self.ensure_writer(source_index).await;
            let Some(writer) = &self.sources[source_index].writer else { continue };

            let closed = writer.close().await;
            if self.accept_from_writer(source_index, closed).await.is_some() {
                return;
            }
        }
        panic!("{}: the writer cannot close", self.context);
    }

    /// Like [`World::accept`], with the writer's excuses. A writer that a late commit of its
    /// predecessor has fenced is stopped, so that a later step replaces it.
    pub async fn accept_from_writer<T>(
        &mut self,
        source_index: usize,
        result: freshlake::Result<T>,
    ) -> Option<T> {
        let is_fenced = matches!(result, Err(Error::Fenced { .. }));
        let value = self.accept(result, self.sources[source_index].excuses);
        if is_fenced {
            self.crash(source_index).await;
        }
        value
    }
}

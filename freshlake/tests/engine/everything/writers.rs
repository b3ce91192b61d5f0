//! The steps that open writers, write, commit, crash and check views, and which of their errors are right.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use freshlake::{CompactOptions, Error, Prepared, Result, Table, Writer, WriterOptions};

use super::calls::{Call, Purpose};
use super::cases::Case;
use super::faults::is_of_storage;
use super::history::{Mark, Offer, SOURCE, WriterId, counter_of};
use super::world::World;
use crate::support::evolving::model::Batch;
use crate::support::kept_store::KeptStore;
use crate::support::random::pick;

/// A *seat* has one writer after another. All but the owner's are for shared ones.
pub const SEATS: usize = 3;
pub const OWNER: usize = 0;

pub const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// What outlasts the writers in the owner's seat.
pub struct Owner {
    pub store: KeptStore,
    gives_offsets: bool,
    is_anonymous: bool,
    /// The notes that were written with offsets of its own.
    sent: Vec<Sent>,
    next_offset: i64,
}

struct Sent {
    batch: Batch,
    offsets: Vec<i64>,
}

impl Owner {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            store: KeptStore::default(),
            gives_offsets: rng.u8(..3) == 0,
            is_anonymous: rng.u8(..3) == 0,
            sent: Vec::new(),
            next_offset: 0,
        }
    }
}

pub struct OpenWriter {
    pub writer: Arc<Writer>,
    id: WriterId,
    is_manual: bool,
    writes: i64,
    /// The position from which its next write of the source moves it.
    next_message: i64,
    opened: Circumstances,
}

/// How things stood when a writer was opened. What has happened since may rightly make it fail.
#[derive(Clone, Copy)]
struct Circumstances {
    version: usize,
    strikes: usize,
    store_failures: u64,
    vacuums: usize,
    /// A predecessor's commit may have been on its way.
    has_rival: bool,
}

/// The position that a table has once this many messages are committed.
pub fn position_after(messages: i64) -> Option<i64> {
    (messages > 0).then_some(messages)
}

impl World {
    pub async fn open_writer(&mut self, seat: usize) {
        let opened = Circumstances {
            version: self.history.latest_version(),
            strikes: self.faults.mark(),
            store_failures: self.owner.store.failures(),
            vacuums: self.vacuums,
            has_rival: self.storage.has_late_calls(),
        };
        let is_manual = self.rng.bool();
        let options = self.writer_options(seat, is_manual);
        let outcome = async { Table::open(self.location()).await?.writer(options).await }.await;
        let has_committed = self.check_new_versions().await;
        self.trace(format_args!("  open, manual {is_manual}: {:?}", outcome.as_ref().err()));

        let writer = match outcome {
            Ok(writer) => Arc::new(writer),
            Err(error) => {
                let has_store_failed = self.owner.store.failures() > opened.store_failures;
                let is_explained =
                    self.faults.explain(&error) || (has_store_failed && is_of_store(&error));
                return assert!(is_explained, "{}: opening: {error}", self.context());
            }
        };
        let id = self.writers_opened;
        self.writers_opened += 1;
        let next_message = self.history.latest().position;
        self.writers[seat] =
            Some(OpenWriter { writer, id, is_manual, writes: 0, next_message, opened });

        self.meet_if(!self.tail_of(seat).is_empty(), Case::NotesRecovered);
        let is_unchanged =
            self.history.latest().state == self.history.versions[opened.version].state;
        self.meet_if(has_committed && is_unchanged, Case::SourceRowsDropped);
    }

    fn writer_options(&mut self, seat: usize, is_manual: bool) -> WriterOptions {
        let mut options = WriterOptions::new()
            .commit_interval(COMMIT_INTERVAL)
            .commit_rows(pick(&mut self.rng, &[8, 1000]))
            .compaction(Some(CompactOptions::new().min_files(2)));
        if is_manual {
            options = options.manual_commits();
        }
        if seat != OWNER {
            return options.shared();
        }

        if self.owner.gives_offsets {
            options = options.skip_replayed();
        }
        if self.owner.is_anonymous {
            options = options.anonymous();
        }
        options.store(self.owner.store.clone())
    }

    /// Stops a writer without a commit.
    pub async fn crash(&mut self, seat: usize) {
        let Some(open) = self.writers[seat].take() else { return };
        self.meet_if(open.writer.metrics().files_compacted > 0, Case::CompactedInBackground);
        open.writer.abandon().await.unwrap();
        self.check_new_versions().await;
    }

    /// The writer, once it has seen the latest columns. Its tail may still have older ones.
    async fn informed_writer(&mut self, seat: usize) -> Option<Arc<Writer>> {
        let writer = self.writers[seat].as_ref()?.writer.clone();
        self.check_new_versions().await;
        let known = writer.table().last_snapshot().version().get() as usize;
        if self.history.versions[known].state.columns != self.history.latest().state.columns {
            let outcome = writer.refresh().await;
            self.accept(seat, outcome).await?;
        }
        Some(writer)
    }

    pub async fn write(&mut self, seat: usize) {
        // A restore that may still land was chosen to fit only the rows that were waiting then.
        if self.is_intended(Purpose::Restore) {
            return;
        }
        let Some(writer) = self.informed_writer(seat).await else { return };
        let batch = self.random_batch();
        let reads_source = self.rng.bool() && !(seat == OWNER && self.owner.gives_offsets);
        if seat == OWNER && !reads_source {
            return self.write_note(&writer, batch).await;
        }

        let open = self.writers[seat].as_mut().unwrap();
        let number = open.writes + 1;
        let messages = open.next_message..open.next_message + i64::from(reads_source);
        let mut write = batch.for_engine().source_position(counter_of(open.id), number);
        if reads_source {
            write = write.move_position(SOURCE, position_after(messages.start), messages.end);
        }

        let outcome = writer.write(write).await;
        if outcome.is_ok() {
            open.writes = number;
            open.next_message = messages.end;
            self.history.offer(Mark::Count { writer: open.id, number }, vec![batch], messages);
        }
        self.accept(seat, outcome).await;
    }

    /// Once the owner has taken a note, the note must last.
    async fn write_note(&mut self, writer: &Writer, batch: Batch) {
        let mut write = batch.for_engine();
        let mut offsets = Vec::new();
        if self.owner.gives_offsets {
            // The gaps spread an append table's rows over its buckets.
            for _ in &batch.writes {
                offsets.push(self.owner.next_offset);
                self.owner.next_offset += self.rng.i64(1..700);
            }
            write = write.offsets(offsets.clone());
        }

        let outcome = writer.write(write).await;
        if let Ok(receipt) = &outcome {
            assert_eq!(receipt.skipped, 0, "{}: new rows were taken for replays", self.context());
            let end = offsets.last().map_or(writer.next_offset().get(), |last| last + 1);
            self.history.offer(Mark::Watermark(end), vec![batch.clone()], 0..0);
            if self.owner.gives_offsets {
                self.owner.sent.push(Sent { batch, offsets });
            }
        }
        self.accept(OWNER, outcome).await;
    }

    /// Gives the owner the offsets of an earlier note again, with other values. It must take no row.
    pub async fn replay(&mut self) {
        let Some(writer) = self.informed_writer(OWNER).await else { return };
        let earliest = self.earliest_sequence();
        let Some(sent) = self.rng.choice(&self.owner.sent) else { return };
        let batch =
            sent.batch.disguised(&mut self.rng, &self.history.latest().state.columns, earliest);
        let write = batch.for_engine().offsets(sent.offsets.clone());

        let outcome = writer.write(write).await;
        if let Some(receipt) = self.accept(OWNER, outcome).await {
            assert_eq!(receipt.skipped, batch.writes.len() as u64, "{}: a replay", self.context());
            self.cases.insert(Case::OffsetsReplayed);
        }
    }

    pub fn commit(&self, seat: usize) -> Option<Call> {
        let writer = self.writers[seat].as_ref()?.writer.clone();
        Some(Call::new(Purpose::Commit { seat }, async move { writer.commit().await }))
    }

    /// Commits the owner's values through another handle, twice, as a coordinator that is unsure would.
    pub fn coordinate(&self) -> Option<Call> {
        let open = self.writers[OWNER].as_ref()?;
        if !open.is_manual || self.owner.is_anonymous {
            return self.commit(OWNER);
        }
        let writer = open.writer.clone();
        let table = self.maintainer.clone();
        Some(Call::new(Purpose::Coordinate, async move {
            let mut prepared = writer.prepare_again().await?;
            prepared.extend(writer.prepare().await?);
            let through_bytes = |value: &Prepared| Prepared::from_bytes(&value.to_bytes());
            let values = prepared.iter().map(through_bytes).collect::<Result<Vec<_>>>()?;
            table.commit(&values).await?;
            table.commit(&values).await
        }))
    }

    /// What the writer in a seat has taken or recovered, oldest first.
    pub fn offers_of(&self, seat: usize) -> impl Iterator<Item = &Offer> {
        let id = self.writers[seat].as_ref().map(|open| open.id);
        self.history.offers.iter().filter(move |offer| match offer.mark {
            Mark::Count { writer, .. } => Some(writer) == id,
            Mark::Watermark(_) => seat == OWNER,
            Mark::Epoch(_) => false,
        })
    }

    /// Those of them that are not committed.
    pub fn tail_of(&self, seat: usize) -> Vec<&Offer> {
        self.offers_of(seat).filter(|offer| offer.committed_at.is_none()).collect()
    }

    /// A writer's view must be its version, with those of its writes that the version lacks.
    pub async fn check_writers_view(&mut self, seat: usize) {
        let Some(open) = &self.writers[seat] else { return };
        // This moves the handle past any lost commit, and does not tell the writer of it.
        if self.rng.bool() {
            open.writer.table().snapshot().await.unwrap();
        }
        let outcome = open.writer.view().await;
        let Some(view) = self.accept(seat, outcome).await else { return };

        let version = view.snapshot().version().get() as usize;
        // A writer that has not looked at the table since a vacuum may name files that are gone.
        if version < self.oldest_readable {
            return;
        }
        let tail = self.offers_of(seat).filter(|offer| offer.is_missing_from(version));
        let batches = tail.flat_map(|offer| &offer.batches);
        let expected = self.history.versions[version].state.with(self.setup, batches);
        self.check_view(&view, &expected, &format!("seat {seat}'s view of version {version}"))
            .await;
    }

    /// Gives the value, or `None` for an error that is explained. Any other fails the run.
    async fn accept<T>(&mut self, seat: usize, outcome: Result<T>) -> Option<T> {
        self.check_new_versions().await;
        if let Err(error) = &outcome {
            self.trace(format_args!("  seat {seat}: {error}"));
            self.accept_writers_error(seat, error).await;
        }
        outcome.ok()
    }

    /// A writer that cannot go on is dropped, so that a later step replaces it.
    pub async fn accept_writers_error(&mut self, seat: usize, error: &Error) {
        let open = self.writers[seat].as_ref().expect("it has just been called");
        assert!(self.explains(seat, open, error), "{}: seat {seat}: {error}", self.context());

        let has_lost_source = matches!(error, Error::PositionMoved { .. });
        let has_ended = has_lost_source || !open.writer.status().is_open;
        self.meet_if(has_lost_source, Case::SourceLostToRival);
        self.meet_if(is_of_store(error), Case::StoreFailed);
        if has_ended {
            self.crash(seat).await;
        }
    }

    fn explains(&self, seat: usize, open: &OpenWriter, error: &Error) -> bool {
        let opened = open.opened;
        let has_struck = self.faults.strikes() > opened.strikes;
        let has_store_failed = seat == OWNER && self.owner.store.failures() > opened.store_failures;
        let has_slept_through_vacuum = self.vacuums > opened.vacuums;
        let is_redefined = self.history.is_redefined_since(opened.version);
        match error {
            Error::Background(cause) => {
                (has_struck && is_of_storage(cause)) || self.explains(seat, open, cause)
            }
            // An anonymous writer cannot learn an outcome once the log entry is cleaned up.
            Error::CommitUnknown { .. } if has_struck && has_slept_through_vacuum => true,
            Error::PositionMoved { .. } => self.has_rival_for_source(open),
            Error::Fenced { .. } => seat == OWNER && opened.has_rival,
            Error::Conflict { .. } | Error::Unsupported { .. } => open.is_manual && is_redefined,
            Error::MissingFile { .. } => has_slept_through_vacuum,
            _ if is_of_store(error) => has_store_failed,
            _ => self.faults.explain(error),
        }
    }

    /// Whether anyone else has committed a message since the writer was opened.
    fn has_rival_for_source(&self, open: &OpenWriter) -> bool {
        self.history.offers.iter().any(|offer| {
            let is_own = matches!(offer.mark, Mark::Count { writer, .. } if writer == open.id);
            !is_own && !offer.messages.is_empty() && offer.committed_at > Some(open.opened.version)
        })
    }
}

fn is_of_store(error: &Error) -> bool {
    matches!(error, Error::Store(_) | Error::WriterStopped { .. })
}

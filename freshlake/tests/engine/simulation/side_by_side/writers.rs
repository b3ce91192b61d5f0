//! The steps that open writers, write, commit, crash and check views.

use freshlake::futures::FutureExt;
use freshlake::futures::future::join_all;
use freshlake::{CommitOutcome, Error, Table, Writer, WriterOptions};

use super::coverage::Case;
use super::history::{CONTESTED, ExpectedVersion, Note, PRIVATE, SOURCES, position_after};
use super::world::World;
use crate::support::fixture::manual;
use crate::support::model::write_batch;
use crate::support::stores::StoreKind;

/// All writers but the owner are shared.
pub const WRITER_COUNT: usize = 4;
pub const OWNER: usize = 0;
/// It has its source to itself, so only its own predecessor may ever move its position.
pub const PRIVATE_WRITER: usize = 3;

/// The index of the source that a writer reads.
pub fn source_of(index: usize) -> usize {
    if index == PRIVATE_WRITER { PRIVATE } else { CONTESTED }
}

pub struct OpenWriter {
    pub writer: Writer,
    /// The position that its next write moves the source from.
    next: usize,
    /// The last position that it has seen the table to have.
    confirmed: usize,
    /// A predecessor's commit may have been on its way when it opened.
    has_late_rival: bool,
}

impl World {
    /// Opens a writer with a handle of its own, which resumes from the table's position.
    pub async fn open_writer(&mut self, index: usize) {
        let has_late_rival = self.store.has_late_calls();
        let table = Table::open(self.location.clone()).await.unwrap();
        let options = self.writer_options(index).await;
        let opened = table.writer(options).await;
        let has_committed = self.check_new_versions().await;
        let Some(writer) = self.accept(opened) else { return };

        self.coverage.count_if(has_committed, Case::ReplayableRowsDropped);
        let has_notes = index == OWNER && self.history.has_uncommitted_notes();
        self.coverage.count_if(has_notes, Case::NotesRecovered);

        let next = self.history.position(source_of(index));
        self.writers[index] = Some(OpenWriter { writer, next, confirmed: next, has_late_rival });
    }

    async fn writer_options(&self, index: usize) -> WriterOptions {
        if index != OWNER {
            return manual().shared();
        }
        let options = StoreKind::Log.manual_options(self.owner_folder.path()).await;
        if self.is_owner_anonymous { options.anonymous() } else { options }
    }

    /// Gives a writer the next write of its source.
    pub async fn write(&mut self, index: usize) {
        let Some(next) = self.writers[index].as_ref().map(|open| open.next) else { return };
        let source = source_of(index);
        self.grow_source(source, next + 1);
        let batch = write_batch(&self.history.sources[source][next]);
        let batch = batch.move_position(SOURCES[source], position_after(next), next as i64 + 1);

        let open = self.writers[index].as_mut().unwrap();
        let written = open.writer.write(batch).await;
        if written.is_ok() {
            open.next += 1;
        }
        self.accept_from_writer(index, written).await;
    }

    /// Gives the owner rows that no source can give again. Once it has taken them, they must last.
    pub async fn write_note(&mut self) {
        let changes = self.new_changes();
        let Some(open) = &self.writers[OWNER] else { return };

        let written = open.writer.write(write_batch(&changes)).await;
        if written.is_ok() {
            let end = open.writer.next_offset().get();
            self.history.notes.push(Note { changes, end });
        }
        self.accept_from_writer(OWNER, written).await;
    }

    pub async fn commit(&mut self, index: usize) {
        let Some(open) = &self.writers[index] else { return };
        let result = open.writer.commit().await;
        self.check_commit(index, result).await;
    }

    /// Has all open writers commit, taking turns at every storage call.
    pub async fn commit_all_at_once(&mut self) {
        self.store.pause(|_, _| Some(tokio::task::yield_now().boxed()));
        let mut indexes = Vec::new();
        let mut commits = Vec::new();
        for (index, open) in self.writers.iter().enumerate() {
            let Some(open) = open else { continue };
            indexes.push(index);
            commits.push(open.writer.commit());
        }

        let results = join_all(commits).await;
        for (index, result) in indexes.into_iter().zip(results) {
            self.check_commit(index, result).await;
        }
    }

    async fn check_commit(&mut self, index: usize, result: freshlake::Result<CommitOutcome>) {
        let has_lost = matches!(result, Err(Error::PositionMoved { .. }));
        self.coverage.count_if(has_lost && !self.is_keyed(), Case::CommitLostToRival);
        if self.accept_from_writer(index, result).await.is_some() {
            self.confirm_tail(index);
        }
    }

    /// Whether a writer has taken writes that the latest version has not passed.
    pub fn has_tail(&self, index: usize) -> bool {
        let Some(open) = &self.writers[index] else { return false };
        open.next > self.history.position(source_of(index))
            || (index == OWNER && self.history.has_uncommitted_notes())
    }

    /// Call it when a writer has said that it has committed, or dropped, all of its writes.
    pub fn confirm_tail(&mut self, index: usize) {
        assert!(!self.has_tail(index), "{}: writer {index} has kept rows", self.context);
        let open = self.writers[index].as_mut().unwrap();
        open.confirmed = open.next;
    }

    /// Stops a writer without a commit.
    pub async fn crash(&mut self, index: usize) {
        if let Some(open) = self.writers[index].take() {
            open.writer.abandon().await.unwrap();
        }
    }

    /// A writer's view must be its snapshot, with those of its writes that the snapshot lacks.
    pub async fn check_view(&mut self, index: usize) {
        let Some(open) = &self.writers[index] else { return };
        let refreshed = match self.rng.u8(..6) {
            0 => Ok(()),
            1 => open.writer.refresh().await.map(drop),
            // This moves the handle past any lost commit, and does not tell the writer of it.
            _ => open.writer.table().snapshot().await.map(drop),
        };
        let result = match refreshed {
            Ok(()) => open.writer.view().await,
            Err(error) => Err(error),
        };
        let Some(view) = self.accept_from_writer(index, result).await else { return };

        let version = view.snapshot().version().get() as usize;
        let ExpectedVersion { marks, mut model } = self.history.versions[version].clone();
        if index == OWNER {
            for note in self.history.notes_after(marks) {
                model.apply(&note.changes);
            }
        }
        let source = source_of(index);
        let next = self.writers[index].as_ref().unwrap().next;
        let first_uncommitted = marks.positions[source].min(next);
        model.apply(&self.history.sources[source][first_uncommitted..next].concat());

        let context = format!("{}, writer {index}'s view of version {version}", self.context);
        model.check(&view, &mut self.rng, &context).await;
        self.count_view(index, version);
    }

    /// Counts a view that would have had rows twice, had it used its handle's newest version.
    fn count_view(&self, index: usize, version: usize) {
        let open = self.writers[index].as_ref().unwrap();
        let newest = open.writer.table().last_snapshot().version().get() as usize;
        let position_at = |at: usize| self.history.versions[at].marks.positions[source_of(index)];
        let is_below = position_at(version) < position_at(newest).min(open.next);

        self.coverage.count_if(is_below && !self.is_keyed(), Case::ViewBelowItsRows);
        self.coverage.count_if(is_below && !self.may_have_rival(index), Case::ViewBelowOwnCommit);
    }

    fn may_have_rival(&self, index: usize) -> bool {
        source_of(index) == CONTESTED || self.writers[index].as_ref().unwrap().has_late_rival
    }

    /// Like [`World::accept`], but it also accepts that a rival has fenced the writer. That writer
    /// is dropped, so that a later step replaces it.
    pub async fn accept_from_writer<T>(
        &mut self,
        index: usize,
        result: freshlake::Result<T>,
    ) -> Option<T> {
        self.check_new_versions().await;
        let open = self.writers[index].as_ref().unwrap();
        let has_moved = self.history.position(source_of(index)) > open.confirmed;
        let is_rightly_fenced = match &result {
            Err(Error::PositionMoved { .. }) => has_moved && self.may_have_rival(index),
            Err(Error::Fenced { .. }) => index == OWNER && open.has_late_rival,
            _ => false,
        };
        if is_rightly_fenced {
            self.crash(index).await;
            return None;
        }
        self.accept(result)
    }
}

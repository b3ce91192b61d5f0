//! Which sources a run takes, and when.
//!
//! A *round* lists the inputs, and gives the [job](super::job) each source that may have new records.
//! A run is one round, or one after another if it follows. A round that cannot read an input ends
//! there, so that files keep their order, and the next one tries again.
//!
//! Files share commits, so the table's positions trail those that the writer has been given. The
//! rounds therefore remember each file's until the table has it. All of that belongs to one writer,
//! and is dropped with its uncommitted rows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshlake::Snapshot;
use freshlake::arrow::datatypes::SchemaRef;

use super::feed::{Ending, Feed};
use super::history::History;
use super::job::{Job, Progress};
use super::outages::Party;
use super::setbacks::{HalfWritten, Setback};
use super::update_images::is_change_feed;
use super::{is_overtaken, summed_columns};
use crate::error::{Error, Result};
use crate::event::{Event, NoticeKind};
use crate::input::UnendedLine;
use crate::message::{Message, Remedy};
use crate::options::IngestOptions;
use crate::resume::{Position, Recorded, marks};
use crate::source::{Entry, Inputs, ListedFile, Resume, Source};

/// How many growing files stay open between rounds.
const MAX_KEPT_FILES: usize = 64;

/// The pause between rounds is at least so many times as long as listing takes, up to a limit.
const PAUSES_PER_LISTING: u32 = 4;
const MAX_LISTING_PAUSE: Duration = Duration::from_secs(10);

pub struct Rounds<'a> {
    pub job: Job<'a>,
    inputs: &'a mut Inputs,
    options: Arc<IngestOptions>,
    first_schema: SchemaRef,
    /// What the sources so far pass on to the next. The feed has it while a source is read.
    history: Option<History>,
    /// The table has given the offsets below this to rows that came without their own.
    assigned_end: i64,
    /// By their identities, as are the next.
    taken: HashMap<String, Taken>,
    kept: HashMap<String, Box<dyn Source>>,
    half_written: HalfWritten,
    pause: Duration,
    /// Some round has gone through all the inputs.
    pub has_caught_up: bool,
    /// The history knows the files that the next round would pass over.
    has_recalled: bool,
    /// The report has the records of the files that were known at the start.
    has_counted: bool,
}

/// A file that the writer has been given some of.
struct Taken {
    progress: Progress,
    /// The stamp that it had when it was last read to its end.
    stamp: Option<i64>,
    /// As in [`Ending`]. The line is taken out once the user has been told of it.
    held_line: Option<UnendedLine>,
    holds_rows: bool,
}

impl<'a> Rounds<'a> {
    pub fn new(job: Job<'a>, inputs: &'a mut Inputs, first_schema: SchemaRef) -> Self {
        Self {
            options: Arc::new(job.setup.options.clone()),
            job,
            inputs,
            first_schema,
            history: None,
            assigned_end: 0,
            taken: HashMap::new(),
            kept: HashMap::new(),
            half_written: HalfWritten::default(),
            pause: Duration::ZERO,
            has_caught_up: false,
            has_recalled: false,
            has_counted: false,
        }
    }

    /// Takes the inputs, and commits what was written, however that ended.
    pub async fn run(&mut self) -> Result<()> {
        let taken = match self.inputs.topic.clone() {
            Some(topic) => self.take_topic(&topic).await,
            None => self.take_rounds().await,
        };
        match self.job.commit().await {
            // The rows before any other error are then not in the table, and must be read again.
            Err(error) if is_overtaken(&error) => Err(error),
            committed => taken.and(committed),
        }
    }

    async fn take_rounds(&mut self) -> Result<()> {
        loop {
            match self.take_round().await {
                Ok(()) => {
                    self.job.outages.note_recovery(Party::Source);
                    self.has_caught_up = true;
                    self.has_recalled = true;
                    if !self.options.follows {
                        return Ok(());
                    }
                }
                Err(Setback::Passing) => {}
                Err(Setback::Final(Error::Stopped)) if self.options.follows => return Ok(()),
                Err(Setback::Final(error)) => return Err(error),
            }

            if tokio::time::timeout(self.pause, self.job.setup.stop.stopped()).await.is_ok() {
                return if self.options.follows { Ok(()) } else { Err(Error::Stopped) };
            }
            // With no rows to write, nothing else would bring a failing writer's error to light.
            if self.job.writer.status().failure.is_some() {
                self.job.commit().await?;
            }
        }
    }

    async fn take_round(&mut self) -> Result<(), Setback> {
        let started = Instant::now();
        self.pause = self.options.poll_interval;
        let observer = self.job.setup.observer.clone();
        let listed = self.inputs.list(&observer).await;
        let mut entries = listed.map_err(|error| Setback::of_storage(error, self.job.outages))?;
        self.pause = self.pause.max(MAX_LISTING_PAUSE.min(PAUSES_PER_LISTING * started.elapsed()));
        self.put_interrupted_first(&mut entries);

        let snapshot = self.job.writer.table().last_snapshot();
        self.check_offsets(&snapshot)?;
        let due = self.due(&entries, &snapshot);
        for (index, entry) in entries.iter().enumerate().filter(|&(index, _)| due[index]) {
            let is_last = index + 1 == entries.len();
            match entry {
                Entry::Pipe(pipe) => self.take_pipe(*pipe).await?,
                Entry::File(file) => self.take_file(file, is_last).await?,
            }
            // A pipe has no end to wait for, so a stop is the normal way to leave the last one.
            let is_last_pipe = is_last && matches!(entry, Entry::Pipe(_));
            if self.job.setup.stop.is_stopped() && !is_last_pipe {
                return Err(Error::Stopped.into());
            }
        }
        Ok(())
    }

    /// The interrupted file's rows have the next offsets, so it goes first. A change feed keeps its
    /// order, since the files before that one decide what its rows do.
    fn put_interrupted_first(&self, entries: &mut [Entry]) {
        if let Some(interrupted) = self.job.journal.interrupted()
            && self.options.offset_column.is_none()
            && !is_change_feed(&self.options)
        {
            // The sort is stable.
            entries.sort_by_key(|entry| entry.identity() != Some(interrupted));
        }
    }

    fn check_offsets(&mut self, snapshot: &Snapshot) -> Result<()> {
        let offset_column = self.options.offset_column.as_deref();
        if self.job.setup.moves_watermarks() {
            marks::check(snapshot, offset_column)?;
        }
        if let Some(column) = offset_column {
            self.job.must_mark_offset_column = !marks::is_marked(snapshot, column);
            self.assigned_end = marks::assigned_end(snapshot);
        }
        Ok(())
    }

    /// For each entry, whether this round must open it.
    fn due(&mut self, entries: &[Entry], snapshot: &Snapshot) -> Vec<bool> {
        // The records of the files that the table's stamps vouch for.
        let mut known_records = vec![0; entries.len()];
        let mut due = vec![true; entries.len()];
        for (index, entry) in entries.iter().enumerate() {
            let Entry::File(file) = entry else { continue };
            if let Some(records) = self.records_if_stamped(file, snapshot) {
                self.taken.remove(&file.found.identity);
                known_records[index] = records;
                due[index] = false;
            } else {
                due[index] = !self.is_taken(file, index + 1 == entries.len());
            }
        }

        // The rows of an update may be in two files, and those of a change feed's commit in many.
        if !self.has_recalled && self.options.op_column.is_some() {
            for index in 0..due.len() {
                due[index] |= is_change_feed(&self.options) || due.get(index + 1) == Some(&true);
            }
        }
        if !self.has_counted {
            self.has_counted = true;
            let passed = known_records.iter().zip(&due).filter(|&(_, &is_due)| !is_due);
            self.job.count_skipped(passed.map(|(&records, _)| records as u64).sum());
        }
        due
    }

    fn records_if_stamped(&self, file: &ListedFile, snapshot: &Snapshot) -> Option<i64> {
        let found = &file.found;
        // A stamp of the table's is outdated if the writer has been given the file under another.
        let is_outdated = |taken: &Taken| taken.stamp != Some(found.stamp);
        if !self.uses_stamp(file) || self.taken.get(&found.identity).is_some_and(is_outdated) {
            return None;
        }
        Position::records_if_stamped(snapshot, &found.identity, found.stamp)
    }

    /// A file that was named by itself is always opened, and compared by its contents.
    fn uses_stamp(&self, file: &ListedFile) -> bool {
        !file.is_named && self.options.offset_column.is_none()
    }

    /// Whether the writer has been given all that can be taken of the file as it is now.
    fn is_taken(&mut self, file: &ListedFile, is_last: bool) -> bool {
        let Some(taken) = self.taken.get_mut(&file.found.identity) else { return false };
        if taken.stamp != Some(file.found.stamp) {
            return false;
        }
        let is_taken = is_last || !taken.holds_rows;
        // The line has not grown for a whole round, so its writer may think that it is done.
        if let Some(line) = taken.held_line.take() {
            self.remark_on_held_line(&file.found.name, line);
        }
        is_taken
    }

    async fn take_pipe(&mut self, index: usize) -> Result<()> {
        if self.inputs.pipe(index).is_none() {
            return Ok(());
        }
        // A pipe's rows cannot be read again, so they must not share a commit that another run can
        // make fail.
        self.job.commit().await?;
        let Some(pipe) = self.inputs.pipe(index).take() else { return Ok(()) };
        let mut progress = Progress { name: pipe.name(), ..Progress::default() };
        let ending = self.take(pipe, Resume::default(), false, &mut progress).await?;
        if let Some(line) = ending.and_then(|ending| ending.held_line) {
            self.remark_on_held_line(&progress.name, line);
        }
        self.job.commit().await
    }

    async fn take_file(&mut self, file: &ListedFile, is_last: bool) -> Result<(), Setback> {
        let found = &file.found;
        let snapshot = self.job.writer.table().last_snapshot();
        let mut progress = self.progress_of(file, &snapshot)?;
        let has_sum = !summed_columns(snapshot.config().aggregates()).is_empty();
        let remedy = if has_sum { Remedy::TakeOnlyNewRows } else { Remedy::TakeReplaced };
        let resume = Resume {
            from: progress.position.clone(),
            file: Some(found.clone()),
            is_recorded: progress.recorded.is_some(),
            is_replay: progress.is_replay,
            if_replaced: (progress.recorded.is_some() && !self.options.takes_replaced)
                .then_some(remedy),
            recalls_all: self.options.op_column.is_some(),
        };
        let source = self.kept.remove(&found.identity);
        let source = source.unwrap_or_else(|| file.source(&column_names(&snapshot)));
        let is_open_ended = is_last && self.options.follows && !found.is_remote();

        let ended = self.take(source, resume, is_open_ended, &mut progress).await;
        if progress.is_replay {
            let closed = self.job.end_replay(&progress).await;
            ended?;
            return Ok(closed?);
        }
        let mut taken = Taken { progress, stamp: None, held_line: None, holds_rows: false };
        let outcome = match ended {
            Ok(Some(ending)) => {
                self.end_file(file, ending, &mut taken).await.map_err(Setback::Final)
            }
            Ok(None) => Ok(()),
            Err(error) => Err(self.setback_in_file(error, file)),
        };
        self.taken.insert(found.identity.clone(), taken);
        outcome
    }

    /// Where the writer has a file, or else the table.
    fn progress_of(&mut self, file: &ListedFile, snapshot: &Snapshot) -> Result<Progress> {
        let identity = &file.found.identity;
        if let Some(taken) = self.taken.remove(identity) {
            // A file that is named twice is skipped the second time.
            let is_new_to_run = !self.options.follows && taken.stamp.is_some();
            return Ok(Progress { is_new_to_run, ..taken.progress });
        }
        let name = file.found.name.clone();
        let mut progress =
            Progress { name, is_new_to_run: !self.has_caught_up, ..Progress::default() };
        if self.options.offset_column.is_none() {
            let recorded = Recorded::read(snapshot, identity);
            progress.is_replay = self.job.journal.begin(snapshot, identity)?;
            progress.position = recorded.position();
            progress.recorded = Some(recorded);
        }
        Ok(progress)
    }

    async fn end_file(
        &mut self,
        file: &ListedFile,
        ending: Ending,
        taken: &mut Taken,
    ) -> Result<()> {
        let found = &file.found;
        taken.stamp = Some(found.stamp);
        taken.holds_rows = ending.holds_rows;
        match ending.held_line {
            Some(line) if !self.options.follows => self.remark_on_held_line(&found.name, line),
            line => taken.held_line = line,
        }
        if let Some(source) = ending.kept {
            if self.kept.len() >= MAX_KEPT_FILES {
                // Those that still grow are soon kept again.
                self.kept.clear();
            }
            self.kept.insert(found.identity.clone(), source);
        }
        if self.uses_stamp(file) && ending.held_line.is_none() && !ending.holds_rows {
            self.job.stamp(&mut taken.progress, found.stamp).await?;
        }
        Ok(())
    }

    /// Writes a source's rows. It gives `None` if the run is stopped before their end.
    pub(super) async fn take(
        &mut self,
        mut source: Box<dyn Source>,
        resume: Resume,
        is_open_ended: bool,
        progress: &mut Progress,
    ) -> Result<Option<Ending>> {
        let table = self.job.writer.table();
        let observer = self.job.setup.observer.clone();
        let columns = self.options.input.columns.clone();
        source
            .expect_columns(columns.unwrap_or_else(|| column_names(&table.last_snapshot())).into());
        let bytes = resume.file.as_ref().map(|file| file.size);
        let feed = Feed {
            table: table.clone(),
            first_schema: self.first_schema.clone(),
            options: self.options.clone(),
            resume,
            is_open_ended,
            history: History::new(self.history.take(), self.assigned_end, observer.clone()),
            outages: self.job.outages.clone(),
            observer: observer.clone(),
        };

        observer.tell(Event::InputStarted { input: progress.name.clone(), bytes });
        let taken = self.job.take_events(feed.spawn(source), progress).await;
        observer.tell(Event::InputEnded);
        let (ending, history) = taken?.unzip();
        self.history = history;
        Ok(ending)
    }

    fn setback_in_file(&mut self, error: Error, file: &ListedFile) -> Setback {
        // The history has gone with the feed.
        self.has_recalled = false;
        if file.found.is_remote() || !self.options.follows || !error.may_be_half_written() {
            return Setback::of_storage(error, self.job.outages);
        }
        self.half_written.setback(error, file.found.stamp, self.options.retry_for, self.job.outages)
    }

    fn remark_on_held_line(&self, name: &str, line: UnendedLine) {
        let UnendedLine { number, cause, .. } = line;
        let text = format!("{name}, line {number}: {cause}, so it is held back");
        self.job.setup.observer.notice(NoticeKind::LineHeldBack, Message::new(text));
    }
}

pub fn column_names(snapshot: &Snapshot) -> Vec<String> {
    snapshot.config().schema().fields().iter().map(|field| field.name().clone()).collect()
}

//! Keeping one table, the *target*, equal to another, the *source*.
//!
//! # The protocol
//!
//! The target stores a [position](position): the version of the source whose rows it has. A run
//! repeats these steps.
//!
//! 1. It reads the target's position, and then the source's latest version.
//! 2. It alters the target to have the source's latest [columns].
//! 3. It [stages](stager) the changes of one or more whole versions after the position. With no
//!    position it stages a *baseline*, which is all rows of the latest version.
//! 4. It commits those files together with a checked move of the position, from the value that it
//!    read to the last version that it staged.
//!
//! # Why each change is applied exactly once
//!
//! - Rows and position are one commit, and a commit never holds part of a version. So whenever a run
//!   is killed, the target has exactly the rows of the version that its position names.
//! - A commit lands only if the position is still the one from which its rows were read. Of two runs
//!   that race, one loses, drops its rows and starts again at step 1. Nothing else moves the position,
//!   so it never goes back.
//! - For the same reason a commit whose outcome is unknown can be sent again: if it did land, the
//!   repeat loses to it.
//! - Steps 1 to 3 change no row, so after an outage they start over. Files that are never committed
//!   are left to vacuum.
//!
//! Versions that change no row, such as compactions, are remembered only in memory at first. The
//! position passes them with the next rows, at the end of the run, or after [`LONGEST_QUIET`].

mod column_ids;
mod column_mapping;
mod columns;
mod position;
mod reader;
mod rows;
mod stager;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use freshlake::arrow::datatypes::Schema;
use freshlake::{CompactOptions, ErrorKind, Table, Version};
use tokio::sync::mpsc;

use self::reader::{Quiet, Reader, Request, Step};
use crate::error::{Error, OptionsError, Result};
use crate::event::{Event, NoticeKind, Observer, Report};
use crate::message::{Message, Remedy};
use crate::monitor::{Monitor, log_commit};
use crate::options::IngestOptions;
use crate::run::outages::Outages;
use crate::run::upkeep::vacuum_regularly;
use crate::run::{Setup, StopHandle, summed_columns};

/// What events and errors call the input.
const SOURCE: &str = "the source table";

/// How long the position may stay behind versions that change no row. This is well below an hour, the
/// shortest retention that the source's vacuum takes without being forced.
const LONGEST_QUIET: Duration = Duration::from_secs(600);

/// How long a run that is asked to stop may take to reach the end of a version, and so commit it.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// A new baseline could lose for ever to a run that follows the source, so it is tried only so often.
const MOST_OVERWRITE_ATTEMPTS: u32 = 3;

/// The columns for a new target.
pub fn schema(source: &Table) -> Schema {
    source.config().schema().as_ref().clone()
}

pub async fn run(source: &Table, target: &Table, setup: Setup) -> Result<Report> {
    check_options(&setup)?;
    check_target(source, target)?;
    let outages = Outages::new(source.is_remote() || target.is_remote(), &setup);
    let Setup { options, observer, stop, monitor, .. } = setup;
    let context = Context { source, target, options, observer, stop, monitor };
    let observer = &context.observer;
    observer.tell(Event::Started);
    observer.tell(Event::InputStarted { input: SOURCE.into(), bytes: None });

    let (compaction_due, compactions) = mpsc::channel(1);
    let job = Job {
        context: &context,
        outages,
        compaction_due,
        report: Report::default(),
        request: Request { overwrites: context.options.reads_again, quiet: None, rows_before: 0 },
        lost_overwrites: 0,
        is_behind: false,
    };
    let work = async { tokio::join!(job.run(), compact_when_due(&context, compactions)) };
    let (Ended { outcome, mut report }, ()) = tokio::select! {
        ended = work => ended,
        never = vacuum_regularly(target, context.options.vacuum_every, observer) => match never {},
    };

    report.version = target.last_snapshot().version();
    observer.tell(Event::Finished(report));
    outcome.map(|()| report)
}

pub fn check_options(setup: &Setup) -> Result<(), OptionsError> {
    let options = &setup.options;
    let unfit = [
        ("store", setup.store.is_some()),
        ("rejects", setup.rejects.is_some()),
        ("op_column", options.op_column.is_some()),
        ("offset_column", options.offset_column.is_some()),
        ("partial", options.is_partial),
        ("take_replaced", options.takes_replaced),
        ("abandon_interrupted", options.abandons_interrupted),
        ("format", options.input.format.is_some()),
        ("decimal_mark", options.input.decimal_mark.is_some()),
        ("date_order", options.input.date_order.is_some()),
        ("round", options.input.rounds_times),
    ];
    match unfit.into_iter().chain(options.input.of_text_files()).find(|&(_, is_set)| is_set) {
        Some((option, _)) => Err(OptionsError::NotWithTable { option }),
        None => Ok(()),
    }
}

fn check_target(source: &Table, target: &Table) -> Result<()> {
    let config = target.config();
    if config.id() == source.config().id() {
        let text =
            "it is the target itself, or a copy of its folder; name a new table as the target";
        return Err(Error::unreadable(SOURCE, Message::new(text)));
    }
    if let Some(column) = summed_columns(config.aggregates()).first() {
        let text = format!(
            "the target sums `{column}`, so it would not equal its source; use a target without a sum"
        );
        return Err(Error::columns(SOURCE, Message::new(text)));
    }
    Ok(())
}

/// An error after which only a new baseline makes the target equal its source.
fn needs_baseline(text: impl Into<String>) -> Error {
    Error::CannotResume(Message::with_remedy(text, Remedy::CopyAgain))
}

/// What stays the same throughout a run.
struct Context<'a> {
    source: &'a Table,
    target: &'a Table,
    options: IngestOptions,
    observer: Observer,
    stop: StopHandle,
    monitor: Monitor,
}

/// The loop of steps.
struct Job<'a> {
    context: &'a Context<'a>,
    outages: Outages,
    compaction_due: mpsc::Sender<()>,
    report: Report,
    /// What the next step is to read.
    request: Request,
    lost_overwrites: u32,
    /// The monitor's lag is running.
    is_behind: bool,
}

struct Ended {
    outcome: Result<()>,
    report: Report,
}

impl Job<'_> {
    async fn run(mut self) -> Ended {
        let outcome = self.copy().await;
        self.context.observer.tell(Event::InputEnded);
        Ended { outcome, report: self.report }
    }

    async fn copy(&mut self) -> Result<()> {
        let Context { options, stop, .. } = self.context;
        // A run that does not follow ends at the version that was the latest when it began.
        let mut end = None;
        loop {
            self.set_behind(true);
            let Some(step) = self.read_unless_stopped().await? else { break };
            let end = *end.get_or_insert(step.latest);
            let is_stopped = stop.is_stopped();
            let is_settled = self.settle(&step, is_stopped || !options.follows).await?;
            self.context.monitor.update(|status| status.lag_rows = 0);

            let is_caught_up = is_settled && step.through == step.latest;
            self.set_behind(!is_caught_up);
            if is_settled && !options.follows && step.through >= end {
                return Ok(());
            }
            if is_stopped {
                break;
            }
            if is_caught_up {
                // A stop ends the wait. One more step follows, which moves the position up to date.
                let _ = tokio::time::timeout(options.poll_interval, stop.stopped()).await;
            }
        }
        if options.follows { Ok(()) } else { Err(Error::Stopped) }
    }

    /// The run counts as behind while it does not know better, so the lag also rises in an outage.
    fn set_behind(&mut self, is_behind: bool) {
        if is_behind != self.is_behind {
            self.is_behind = is_behind;
            self.context.monitor.behind_since(is_behind.then(Instant::now));
        }
    }

    async fn read_unless_stopped(&self) -> Result<Option<Step>> {
        let reader = Reader { context: self.context, request: self.request };
        let reader = &reader;
        // Only the failures of a table can be outlasted, so all others pass as results.
        let read = self.outages.outlast(move || async move {
            match reader.read().await {
                Err(Error::Table(error)) => Err(error),
                other => Ok(other),
            }
        });
        let grace = async {
            self.context.stop.stopped().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        tokio::select! {
            step = read => Ok(Some(step??)),
            () = grace => Ok(None),
        }
    }

    /// Commits a step, unless it changes nothing and can wait. False if it must be read again.
    async fn settle(&mut self, step: &Step, is_last: bool) -> Result<bool> {
        if !step.must_commit {
            if step.position.version() == Some(step.through) {
                self.request.quiet = None;
                return Ok(true);
            }
            let since = self.request.quiet.map_or_else(Instant::now, |quiet| quiet.since);
            if !is_last && since.elapsed() < LONGEST_QUIET {
                self.request.quiet = Some(Quiet { through: step.through, since });
                return Ok(true);
            }
        }

        let started = Instant::now();
        let Some(version) = self.commit(step).await? else {
            self.note_loss()?;
            return Ok(false);
        };
        log_commit(version, step.rows, started.elapsed());
        self.note_commit(version, step.rows);
        Ok(true)
    }

    /// Gives a version that has the step's rows, or `None` if another run has overtaken this one.
    async fn commit(&self, step: &Step) -> Result<Option<Version>> {
        let Context { target, monitor, .. } = self.context;
        let options = &step.position.move_to(step.through, self.request.overwrites);
        let may_have_landed = &AtomicBool::new(false);
        let committed = self.outages.outlast(move || async move {
            let committed = target.commit_staged(&step.values, options.clone()).await;
            if let Err(error) = &committed
                && !is_overtaken(error, step, target)
            {
                may_have_landed.fetch_or(error.kind() == ErrorKind::Unknown, Ordering::Relaxed);
                monitor.update(|status| status.failed_commits += 1);
            }
            committed
        });

        match committed.await {
            Ok(outcome) => Ok(Some(outcome.version())),
            Err(error) if is_overtaken(&error, step, target) => {
                // If it was another run that reached the same version, only the counts are off. An
                // overwrite would then be missing, so that is always made again.
                let snapshot = target.last_snapshot();
                let has_landed = may_have_landed.load(Ordering::Relaxed)
                    && !self.request.overwrites
                    && step.position.has_moved_to(step.through, &snapshot);
                Ok(has_landed.then(|| snapshot.version()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn note_commit(&mut self, version: Version, rows: u64) {
        self.report.rows += rows;
        self.report.commits += 1;
        self.request = Request { overwrites: false, quiet: None, rows_before: self.report.rows };
        self.context.monitor.update(|status| {
            status.rows += rows;
            status.commits += 1;
            status.version = Some(version);
        });
        if rows > 0 && !self.context.options.skips_compaction {
            // If the channel is full, a compaction is due already.
            let _ = self.compaction_due.try_send(());
        }
    }

    fn note_loss(&mut self) -> Result<()> {
        self.lost_overwrites += u32::from(self.request.overwrites);
        if self.lost_overwrites < MOST_OVERWRITE_ATTEMPTS {
            return Ok(());
        }
        Err(Error::CannotResume(Message::new(
            "another run keeps copying into this table, so its rows cannot be replaced; stop that run first",
        )))
    }
}

/// Whether another run has moved the position, or has altered the target under the staged rows.
fn is_overtaken(error: &freshlake::Error, step: &Step, target: &Table) -> bool {
    match error {
        freshlake::Error::PositionMoved { .. } => true,
        freshlake::Error::Unsupported { .. } => {
            !columns::is_same_definition(&target.config(), &step.target)
        }
        _ => false,
    }
}

/// Compacts the target beside the job. It ends when the job has ended and nothing is due, so that
/// short runs compact too, or at once on a stop.
async fn compact_when_due(context: &Context<'_>, mut due: mpsc::Receiver<()>) {
    let compact = async {
        let mut has_warned = false;
        while due.recv().await.is_some() {
            match context.target.compact(CompactOptions::incremental()).await {
                // After a conflict, someone else has rewritten the same files.
                Ok(_) | Err(freshlake::Error::Conflict { .. }) => {}
                Err(_) if has_warned => {}
                Err(_) => {
                    has_warned = true;
                    let text = "background compaction failed, which loses no row";
                    let message = Message::with_remedy(text, Remedy::Compact);
                    context.observer.notice(NoticeKind::CompactionFailed, message);
                }
            }
        }
    };
    tokio::select! {
        () = compact => {}
        () = context.stop.stopped() => {}
    }
}

#[cfg(test)]
mod tests;

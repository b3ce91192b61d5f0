//! The run loop, which joins sources to one writer.
//!
//! A run opens the writer, lets the journal recover what a killed run left, takes its sources one
//! after another, and closes the writer. Two parties work on each source:
//!
//! - The [`feed`] is a blocking thread. It resumes the source, decodes each chunk of records into
//!   rows and problems, and applies the rules that depend on earlier rows. It changes the table
//!   only to add columns, and runs a few chunks ahead.
//! - The [`job`] is the caller's task. It writes each chunk's rows in order, deals with the bad
//!   rows among them, and commits at the source's end.
//!
//! # Why no row is lost or doubled
//!
//! [`crate::resume`] explains how a run starts from a file's position. The job keeps that position
//! true in these ways:
//!
//! - Rows and the position after them go into the same write, so they commit together or not at
//!   all, whenever the commit falls. The job's own position moves only once the write is accepted.
//! - A write never passes a bad row silently. Either the row has been handed to the caller's
//!   rejects first, or the write ends just before it and the run fails. The next run then starts
//!   at that row.
//! - The writer refuses a batch whole, naming one row. The job takes that as a bad row and writes
//!   the records before it, so a refusal never leaves part of a batch behind.
//! - What the feed has read ahead is in no position. Dropping it loses nothing of a file.
//!
//! # How a run ends
//!
//! At the end of its input, on an error, or on a request to [`stop`], a run commits what it has
//! written and closes the writer. The one exception is a refusal by the journal at the start, which
//! must leave the store's rows uncommitted. While object storage is away, calls are tried again as
//! [`outages`] describes.

mod feed;
mod history;
mod job;
mod missed_deletes;
mod offsets;
mod outages;
mod rejects;
mod stop;
mod update_images;

use std::sync::Arc;

use freshlake::store::StoreFactory;
use freshlake::{Table, Writer, WriterOptions};

use self::job::Job;
use self::outages::Outages;
pub use self::rejects::Rejects;
pub use self::stop::StopHandle;
use crate::error::{Error, Result};
use crate::event::{Event, NoticeKind, Observer, Report};
use crate::message::{Message, Remedy};
use crate::options::IngestOptions;
use crate::resume::journal::Journal;
use crate::source::Source;

/// All that the caller gives a run, apart from its table and its sources.
#[derive(Default)]
pub struct Setup {
    pub options: IngestOptions,
    pub durable_store: Option<Arc<dyn StoreFactory>>,
    pub rejects: Option<Rejects>,
    pub observer: Observer,
    pub stop: StopHandle,
}

pub async fn run(table: &Table, mut sources: Vec<Box<dyn Source>>, setup: Setup) -> Result<Report> {
    let writer = open_writer(table, &setup).await?;
    let durable_tail = setup.durable_store.as_ref().map(|store| store.tail_id());

    // A refusal here must leave the store's rows uncommitted, so it does not close the writer.
    let journal =
        Journal::recover(&writer, durable_tail, setup.options.abandons_interrupted).await?;

    // The interrupted file's rows have the next offsets, so it goes first. The sort is stable.
    // A change feed keeps its order, since the files before that one decide what its rows do.
    if let Some(interrupted) = journal.interrupted()
        && setup.options.offset_column.is_none()
        && !update_images::is_change_feed(&setup.options)
    {
        sources.sort_by_cached_key(|source| {
            source.identity().ok().flatten().as_deref() != Some(interrupted)
        });
    }

    let observer = setup.observer.clone();
    let outages = Arc::new(Outages::new(table.is_remote(), observer.clone()));
    let mut job = Job::new(&writer, setup, journal, outages.clone());
    observer.tell(Event::Started);

    let run_and_close = async {
        let outcome = job.run(sources).await;
        // Whatever ended the run, the rows before it are good.
        let closed = outages.outlast(|| writer.close()).await;
        (outcome, closed)
    };
    let (outcome, closed) = tokio::select! {
        ended = run_and_close => ended,
        never = outages.watch(&writer) => match never {},
    };

    if job.missed_deletes > 0 {
        observer.notice(NoticeKind::MissedDeletes, missed_deletes::warning(job.missed_deletes));
    }
    let metrics = writer.metrics();
    if metrics.failed_compactions > 0 {
        let text = "background compaction failed, which loses no row";
        observer.notice(NoticeKind::CompactionFailed, Message::with_remedy(text, Remedy::Compact));
    }

    let version = match closed {
        Ok(version) => version,
        // If the run failed too, its error is the first cause.
        Err(error) => return outcome.and(Err(error.into())),
    };
    let report = Report { version, commits: metrics.commits, ..job.report };
    observer.tell(Event::Finished(report));
    outcome.map(|()| report)
}

async fn open_writer(table: &Table, setup: &Setup) -> Result<Writer> {
    let mut options = WriterOptions::new();
    if let Some(store) = &setup.durable_store {
        options = options.shared_store(store.clone());
    }
    if let Some(interval) = setup.options.commit_interval {
        options = options.commit_interval(interval);
    }
    if setup.options.commit_rows.is_some() {
        // The job counts the rows and commits by itself.
        options = options.commit_rows(u64::MAX);
    }
    if setup.options.offset_column.is_some() {
        options = options.skip_replayed();
    }
    if setup.options.skips_compaction {
        options = options.compaction(None);
    }

    table.writer(options).await.map_err(|error| match error {
        // The writer's own message names an option that ingest does not have.
        freshlake::Error::StaleTail { shard, first, watermark, .. } => {
            let text = format!(
                "the store holds rows of {shard} from offset {first}, but another store moved that watermark to {watermark}, so they may be different rows"
            );
            Error::CannotResume(Message::with_remedy(text, Remedy::IdentifyStoredRows))
        }
        other => other.into(),
    })
}

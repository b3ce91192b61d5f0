//! The run loop, which joins sources to one writer.
//!
//! A run opens a writer, takes its sources one after another, and closes the writer. The writer is a
//! shared one, which runs beside any other, unless an offset column or a durable store needs
//! watermarks. Its [`rounds`] choose the sources, and two parties work on each:
//!
//! - The [`feed`] is a blocking thread. It resumes the source, has each chunk of records decoded into
//!   rows and problems, and applies the rules that depend on earlier rows. It changes the table
//!   only to [`evolve`] its columns, and runs a few chunks ahead.
//! - The [`job`] is the caller's task. It writes each chunk's rows in order, and deals with the bad
//!   rows among them. The writer commits them by itself, and the [`backlog`] watches that.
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
//! - A truncate and the position after it are one commit.
//! - What the feed has read ahead is in no position. Dropping it loses nothing of a file.
//!
//! # When the table is altered
//!
//! The feed shapes each chunk to the columns that the table was last seen with. The job refits one
//! that was shaped before a change, and ends the run if the input has a column that is gone.
//!
//! # How a run ends
//!
//! At the end of its input, on an error, or on a request to [`stop`], a run commits what it has
//! written and closes the writer. If another run has moved a file's position meanwhile, a shared
//! writer's rows are dropped, and a new one goes on from that position. While object storage is
//! away, calls are tried again as [`outages`] describes.

mod backlog;
mod evolve;
mod feed;
mod fit;
mod history;
mod job;
mod listed_store;
mod missed_deletes;
mod offsets;
mod old_rows;
mod open;
pub mod outages;
mod overflows;
mod rehearsal;
mod rejects;
mod rounds;
mod setbacks;
mod stop;
mod topic;
mod update_images;
pub mod upkeep;

use std::sync::Arc;

use freshlake::arrow::datatypes::{Field, Schema};
use freshlake::store::{Durability, StoreFactory, TailId};
use freshlake::types::type_name;
use freshlake::{Mode, Table, TableConfig, Writer};

use self::backlog::Backlog;
use self::job::{Job, Tally};
use self::open::open_writer;
use self::outages::Outages;
use self::overflows::Overflows;
pub use self::overflows::summed_columns;
pub use self::rehearsal::rehearse;
pub use self::rejects::Rejects;
use self::rounds::Rounds;
pub use self::stop::StopHandle;
use self::upkeep::vacuum_regularly;
use crate::decode::compute::{self, Computed, Metadata};
use crate::decode::names::find_column;
use crate::error::{Error, OptionsError, Result};
use crate::event::{Event, NoticeKind, Observer, Report};
use crate::message::{Message, Remedy, quoted};
use crate::monitor::Monitor;
use crate::options::{Format, IngestOptions};
use crate::resume::again;
use crate::resume::journal::{Journal, Run};
use crate::source::{Entry, Inputs};

/// All that the caller gives a run, apart from its table and its sources.
#[derive(Default)]
pub struct Setup {
    pub options: IngestOptions,
    pub store: Option<Arc<dyn StoreFactory>>,
    pub rejects: Option<Rejects>,
    pub observer: Observer,
    pub stop: StopHandle,
    pub monitor: Monitor,
    pub writer_observer: Option<Box<WriterObserver>>,
}

type WriterObserver = dyn Fn(&Arc<Writer>) + Send + Sync;

impl Setup {
    /// Fails unless a table of these columns has the offset column, as an integer.
    pub fn check_offset_column(&self, schema: &Schema) -> Result<()> {
        let Some(column) = self.options.offset_column.clone() else { return Ok(()) };
        let Some(index) = find_column(schema.fields(), &column) else {
            return Err(OptionsError::UnknownOffsetColumn { column }.into());
        };
        let field = schema.field(index);
        if !field.data_type().is_integer() {
            let type_name = type_name(field);
            return Err(OptionsError::OffsetColumnType { column, type_name }.into());
        }
        Ok(())
    }

    /// The computed columns that a table of these columns lacks.
    pub fn missing_computed_columns(&self, schema: &Schema) -> Result<Vec<Field>> {
        let fields = compute::fields(&self.options.computed, schema, Metadata::of(&self.options));
        fields.map_err(|error| self.with_way_out(error))
    }

    /// Says why a run that adds the input's columns still has none of this name for an expression.
    fn with_way_out(&self, mut error: OptionsError) -> Error {
        if self.options.evolves
            && let OptionsError::Compute { reason, .. } = &mut error
            && reason.starts_with("there is no column")
        {
            reason.push_str(
                ". Expressions are checked before the input's new columns are added, so if it is one of those, add it to the table first",
            );
        }
        error.into()
    }

    /// Fails unless the options fit a table, apart from any computed columns that it lacks.
    pub fn check_table(&self, config: &TableConfig) -> Result<()> {
        self.check_offset_column(config.schema())?;
        let mode = config.mode();
        if self.options.is_partial && mode != Mode::PrimaryKey {
            return Err(OptionsError::PartialWithoutPrimaryKey { mode }.into());
        }
        let is_debezium = self.options.input.format == Some(Format::Debezium);
        if is_debezium && let Some(column) = summed_columns(config.aggregates()).into_iter().next()
        {
            return Err(OptionsError::DebeziumWithSum { column }.into());
        }
        if self.missing_computed_columns(config.schema())?.is_empty() {
            let computed = Computed::bind(
                &self.options.computed,
                config.schema(),
                Metadata::of(&self.options),
            )
            .map_err(|error| self.with_way_out(error))?;
            computed.check_key(config.key())?;
            config.sequence_column().map_or(Ok(()), |column| computed.check_sequence(column))?;
        }
        Ok(())
    }

    /// The id of the store's tail, unless its rows are known to end with the process.
    fn durable_tail(&self) -> Option<TailId> {
        let store = self.store.as_ref()?;
        (store.durability() != Durability::Volatile).then(|| store.tail_id())
    }

    /// Whether the run's writer owns its shards.
    fn moves_watermarks(&self) -> bool {
        self.options.offset_column.is_some() || self.durable_tail().is_some()
    }
}

pub async fn run(table: &Table, mut inputs: Inputs, mut setup: Setup) -> Result<Report> {
    setup.check_table(&table.config())?;
    let entries = inputs.list(&setup.observer).await?;
    let files: Vec<String> = entries.iter().filter_map(Entry::identity).map(Into::into).collect();
    inputs.put_back(entries);
    add_computed_columns(table, &setup).await?;

    let run = Run {
        tail: setup.durable_tail(),
        moves_watermarks: setup.moves_watermarks(),
        abandons_interrupted: setup.options.abandons_interrupted,
    };

    let mut journal = Journal::recover(table, run, &files).await?;

    let observer = setup.observer.clone();
    let outages = Arc::new(Outages::new(table.is_remote(), &setup));
    // Opening a writer may commit a store's rows, whose overflows count too.
    let overflows = Overflows::watch(table).await?;
    let mut writer = open_writer(table, &setup).await?;
    if setup.options.reads_again {
        // This waits until the writer is open, so that a run that is refused sets no file back.
        again::begin(table, &files).await?;
        writer.refresh().await?;
    }
    observer.tell(Event::Started);

    let first_schema = table.config().schema().clone();
    let vacuum_every = setup.options.vacuum_every;
    let mut totals = Totals::default();
    let (outcome, closed) = loop {
        let backlog = Backlog::new(&writer, &outages, setup.monitor.clone());
        let job = Job {
            writer: &writer,
            setup: &mut setup,
            journal: &mut journal,
            outages: &outages,
            backlog: &backlog,
            tally: Tally::default(),
            must_mark_offset_column: false,
        };
        let mut rounds = Rounds::new(job, &mut inputs, first_schema.clone());
        let run_and_close = async {
            let outcome = rounds.run().await;
            // Whatever ended the run, the rows before it are good.
            let closed = outages.outlast(|| writer.close()).await;
            (outcome, closed)
        };
        let (outcome, closed) = tokio::select! {
            ended = run_and_close => ended,
            never = backlog.watch() => match never {},
            never = vacuum_regularly(table, vacuum_every, &observer) => match never {},
        };
        backlog.look();
        totals.add(&rounds, &writer);
        if run.moves_watermarks || !outcome.as_ref().is_err_and(is_overtaken) {
            break (outcome, closed);
        }

        // A new writer's rounds start again, from where the table has each file.
        totals.report.rows = totals.report.rows.saturating_sub(backlog.rows());
        drop(rounds);
        writer = open_writer(table, &setup).await?;
    };
    totals.remark(&observer);
    let outcome = outcome.map_err(|error| if is_overtaken(&error) { overtaken() } else { error });
    let version = match closed {
        Ok(version) => version,
        Err(error) => {
            overflows.warn(writer.table(), &observer);
            // If the run failed too, its error is the first cause.
            return outcome.and(Err(error.into()));
        }
    };
    if outcome.is_err() {
        overflows.warn(writer.table(), &observer);
    }
    let report = Report { version, ..totals.report };
    observer.tell(Event::Finished(report));
    outcome?;
    // A run with an offset column has moved no file's position, so it has finished none.
    if setup.options.offset_column.is_none() && totals.has_caught_up {
        again::finish(table, &files).await?;
    }
    overflows.check(writer.table())?;
    Ok(report)
}

async fn add_computed_columns(table: &Table, setup: &Setup) -> Result<()> {
    let missing = setup.missing_computed_columns(table.config().schema())?;
    let Some(first) = missing.first() else { return Ok(()) };
    if !setup.options.evolves {
        let text =
            format!("the computed column {} is not a column of the table", quoted(first.name()));
        let message = Message::with_remedy(text, Remedy::AddComputedColumn);
        return Err(Error::Columns { input: first.name().clone(), message });
    }
    let added = Schema::new(missing);
    table.add_columns(added.fields().clone()).await?;
    setup.observer.tell(Event::ColumnsAdded { columns: added });
    setup.check_table(&table.config())
}

/// Whether another run has taken the same records.
fn is_overtaken(error: &Error) -> bool {
    let Error::Table(error) = error else { return false };
    let cause = match error {
        freshlake::Error::Background(cause) => cause,
        other => other,
    };
    matches!(cause, freshlake::Error::PositionMoved { .. })
}

fn overtaken() -> Error {
    Error::CannotResume(Message::new(
        "another run is ingesting the same file, so this one is fenced; run it again when that one has ended",
    ))
}

/// What a run has done, with all its writers.
#[derive(Default)]
struct Totals {
    report: Report,
    missed_deletes: u64,
    failed_compactions: u64,
    /// The run has been through all its inputs.
    has_caught_up: bool,
}

impl Totals {
    fn add(&mut self, rounds: &Rounds<'_>, writer: &Writer) {
        let job = &rounds.job.tally;
        self.has_caught_up |= rounds.has_caught_up;
        let metrics = writer.metrics();
        // A job skips what the earlier ones wrote, which is no skip for the run as a whole.
        self.report.skipped = job.report.skipped.saturating_sub(self.report.rows);
        self.report.rows += job.report.rows;
        self.report.rejected += job.report.rejected;
        self.report.commits += metrics.commits;
        self.missed_deletes += job.missed_deletes;
        self.failed_compactions += metrics.failed_compactions;
    }

    fn remark(&self, observer: &Observer) {
        if self.missed_deletes > 0 {
            observer
                .notice(NoticeKind::MissedDeletes, missed_deletes::warning(self.missed_deletes));
        }
        if self.failed_compactions > 0 {
            let text = "background compaction failed, which loses no row";
            observer
                .notice(NoticeKind::CompactionFailed, Message::with_remedy(text, Remedy::Compact));
        }
    }
}

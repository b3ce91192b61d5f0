//! What a session does besides applying changes: watching its writers and the catalog, and confirming.

use std::time::Duration;

use freshlake::{Table, VacuumOptions};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::table::TableStream;
use super::{Ending, Halt, Session};
use crate::attach::TABLES_AT_ONCE;
use crate::context::Observer;
use crate::definition::TableName;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::reconcile::why_lake_may_differ;
use crate::server::slot::Slot;
use crate::server::wal;

/// How often the writers are asked for their commits and failures.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The catalog is read and the slot confirmed once for each commit interval, within these bounds.
const MIN_ROUND_INTERVAL: Duration = Duration::from_millis(200);
const MAX_ROUND_INTERVAL: Duration = Duration::from_secs(5);
/// A server that takes longer to read its catalog counts as gone.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(60);

/// The pause after a write is this many times its length, within the bounds below. A lone transaction is
/// thus in views at once, while those of a busy source share their writes.
const WRITE_PAUSE_FACTOR: u32 = 8;
const MIN_WRITE_PAUSE: Duration = Duration::from_millis(10);
const MAX_WRITE_PAUSE: Duration = Duration::from_millis(100);

pub struct Schedule {
    pub next_write: Instant,
    pub next_look: Instant,
    next_round: Instant,
    round_interval: Duration,
    /// At most one task. It ends with the session.
    vacuums: JoinSet<()>,
}

impl Schedule {
    pub fn new(commit_interval: Duration) -> Self {
        let now = Instant::now();
        let round_interval = commit_interval.clamp(MIN_ROUND_INTERVAL, MAX_ROUND_INTERVAL);
        Self {
            next_write: now,
            next_look: now,
            next_round: now + round_interval,
            round_interval,
            vacuums: JoinSet::new(),
        }
    }

    pub fn note_write(&mut self, started: Instant) {
        let pause =
            (WRITE_PAUSE_FACTOR * started.elapsed()).clamp(MIN_WRITE_PAUSE, MAX_WRITE_PAUSE);
        self.next_write = Instant::now() + pause;
    }
}

impl Session<'_> {
    pub(super) async fn do_chores(&mut self) -> Result<(), Halt> {
        self.look_at_writers();
        self.tables.iter().try_for_each(TableStream::check_writer)?;

        if Instant::now() >= self.schedule.next_round {
            self.confirm().await?;
            if !self.attached.stale.is_empty() {
                return Err(Halt::Ended(Ending::Outdated));
            }
            self.check_catalog().await?;
            self.start_vacuum_if_due();
            self.schedule.next_round = Instant::now() + self.schedule.round_interval;
        }
        self.schedule.next_look = Instant::now() + LOOK_INTERVAL;
        Ok(())
    }

    fn look_at_writers(&mut self) {
        for table in &mut self.tables {
            table.note_commits();
        }
        let monitor = &self.run.setup.monitor;
        let lag_rows = self.tables.iter().map(TableStream::uncommitted_rows).sum();
        monitor.update(|status| status.lag_rows = lag_rows);
        monitor.behind_since(self.tables.iter().filter_map(TableStream::oldest_uncommitted).min());
    }

    /// Ends the session unless the same tables are chosen, and the stream can go on with each as it is.
    pub(super) async fn check_catalog(&mut self) -> Result<(), Halt> {
        let source = &self.attached.source;
        let read = async {
            let position = wal::flushed(&source.control).await?;
            Ok::<_, Error>((position, source.chooser(self.run.setup).choose().await?))
        };
        let read = tokio::time::timeout(CATALOG_TIMEOUT, read).await;
        let (position, choice) =
            read.map_err(|_| Error::connection("the server does not answer"))??;

        self.run.show_slot_lag(position, self.attached.record.confirmed());
        for warning in choice.warnings {
            self.run.warn_once(warning);
        }

        let outdated = || Halt::Ended(Ending::Outdated);
        if choice.tables.len() != self.tables.len() {
            return Err(outdated());
        }
        for chosen in choice.tables {
            let now = chosen.definition;
            let index = *self.by_oid.get(&now.oid).ok_or_else(outdated)?;
            let recorded = &mut self.attached.record.tables[index].source;
            if !now.is_like(recorded) {
                return Err(outdated());
            }
            *recorded = now;
        }
        self.checked_at = position;
        Ok(())
    }

    /// Saves how far all tables are complete, and then tells the server. Stale tables are left out.
    async fn confirm(&mut self) -> Result<()> {
        // A table's version must have all that is counted here, so it is read afterwards.
        let is_live = |table: &&TableStream<'_>| !self.attached.stale.contains_key(table.name());
        let incomplete_from =
            self.tables.iter().filter(is_live).filter_map(TableStream::incomplete_from).min();
        let complete = incomplete_from.unwrap_or(self.reached).min(self.reached);
        self.note_versions().await?;

        let attached = &mut *self.attached;
        let has_advanced = Some(complete) > attached.record.confirmed();
        if has_advanced || !attached.stale.is_empty() {
            let mut record = attached.record.clone();
            record.tables.retain(|entry| !attached.stale.contains_key(&entry.source.name));
            if has_advanced {
                record.set_confirmed(complete);
            }
            attached.records.save(&record).await?;
        }
        if has_advanced {
            attached.record.set_confirmed(complete);
            self.stream.confirm(complete);
        }
        if has_advanced || incomplete_from.is_none() {
            self.run.note_progress();
        }
        Ok(())
    }

    /// Moves each entry to its table's latest version, unless that has been restored.
    async fn note_versions(&mut self) -> Result<()> {
        let mut checks = Vec::new();
        for entry in &mut self.attached.record.tables {
            let table = &self.attached.tables[&entry.source.name];
            let check = async move {
                let name = entry.source.name.clone();
                let version = table.last_snapshot().version();
                let reason = why_lake_may_differ(table, entry)
                    .await
                    .map_err(|error| Error::in_table(&name, error))?;
                if reason.is_none() {
                    entry.version = version.get();
                }
                Ok::<_, Error>(reason.map(|reason| (name, reason.to_owned())))
            };
            checks.push(check.boxed());
        }
        let stale: Vec<_> =
            stream::iter(checks).buffer_unordered(TABLES_AT_ONCE).try_collect().await?;
        self.attached.stale.extend(stale.into_iter().flatten());
        Ok(())
    }

    fn start_vacuum_if_due(&mut self) {
        let vacuums = &mut self.schedule.vacuums;
        vacuums.try_join_next();
        if vacuums.is_empty() && self.run.take_due_vacuum() {
            let tables = self.attached.tables.clone().into_iter().collect();
            vacuums.spawn(vacuum_each(tables, self.run.setup.observer.clone()));
        }
    }

    /// Commits the whole transactions that have been received, and confirms what it can. A run's last
    /// session waits until the server has heard.
    pub(super) async fn close(mut self, is_last: bool) -> Result<()> {
        let closes: Vec<_> = self.tables.iter_mut().map(|table| table.close().boxed()).collect();
        let outcomes: Vec<_> =
            stream::iter(closes).buffer_unordered(TABLES_AT_ONCE).collect().await;
        let mut closed = Ok(());
        for halt in outcomes.into_iter().filter_map(Result::err) {
            match halt {
                Halt::Stale { table, reason } => drop(self.attached.stale.insert(table, reason)),
                Halt::Failed(error) => closed = Err(error),
                Halt::Ended(_) => {}
            }
        }
        self.look_at_writers();

        let confirmed = self.confirm().await;
        let attached = &mut *self.attached;
        attached.record.tables.retain(|entry| !attached.stale.contains_key(&entry.source.name));
        closed.and(confirmed)?;

        // If the confirmation does not arrive, the server only keeps its log for longer.
        if is_last {
            let is_told = |slot: &Slot| Some(slot.confirmed()) >= attached.record.confirmed();
            Slot::wait_until(&attached.source.control, &attached.source.slot, is_told).await.ok();
        }
        Ok(())
    }
}

async fn vacuum_each(tables: Vec<(TableName, Table)>, observer: Observer) {
    for (name, table) in tables {
        match table.vacuum(VacuumOptions::new()).await {
            Ok(report) => {
                let table = name.to_string();
                let data_files = report.data_files;
                tracing::info!(target: "freshlake_ingest", table, data_files, bytes = report.bytes, "vacuumed");
            }
            Err(error) => {
                let message = format!("a vacuum of {name} failed, which loses no row: {error}");
                observer(Event::Warning { message });
            }
        }
    }
}

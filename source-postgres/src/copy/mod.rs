//! Copying tables from one snapshot.
//!
//! Each table is cut into [ranges](range) of pages, which several connections stage side by side. One commit
//! then replaces the table's rows with them, and sets its position to the snapshot's. A run that is killed
//! before that leaves the table as it was.
//!
//! A snapshot does not hold against `TRUNCATE`, or an `ALTER TABLE` that rewrites. But each definition was
//! read before the snapshot was taken. If the table still has the same files once a range is read, and no
//! column was altered, nothing of that kind has happened. Otherwise the rows are thrown away, and the next
//! round copies the table again.

mod pause;
mod progress;
mod range;

use std::sync::Arc;
use std::time::Duration;

use freshlake::{CommitOptions, StageOptions, Staged, Table};
use futures::{FutureExt, StreamExt, stream};
use pgwire_replication::Lsn;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::progress::Progress;
use self::range::{Connections, RangeCopy};
use crate::attach::{Attached, Source};
use crate::context::{Run, Setup};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::lake::record::Entry;
use crate::lake::{self, POSITION, as_position};
use crate::server::catalog::{Size, size_of};
use crate::server::replication::{Replication, Snapshot};
use crate::server::slot;

/// A table that is copied and not yet in the record is copied again after a kill.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

struct Copier<'a> {
    run: &'a Run<'a>,
    source: &'a Source,
    position: Lsn,
    connections: Arc<Connections>,
    progress: Arc<Progress>,
}

struct Copied {
    entry: Entry,
    table: Table,
}

/// Copies the tables, and adds them to the record. Returns false if any changed meanwhile and was left out.
pub async fn copy_tables(
    run: &Run<'_>,
    attached: &mut Attached,
    tables: Vec<Definition>,
) -> Result<bool> {
    let setup = run.setup;
    let Attached { source, record, records, tables: handles, .. } = attached;
    run.tell(Event::CopyStarted { tables: tables.len() as u64 });
    let progress = Arc::new(Progress::new(setup.observer.clone()));

    setup.monitor.behind_since(Some(std::time::Instant::now()));
    let confirmed = record.confirmed();
    let snapshot = tokio::select! {
        snapshot = take_snapshot(setup, source, confirmed.is_some()) => snapshot?,
        never = pause::watch(run, source, confirmed) => match never {},
        never = pause::warn_of_writer(run, source) => match never {},
    };
    if confirmed.is_none() {
        let mut with_slot = record.clone();
        with_slot.set_confirmed(snapshot.position);
        records.save(&with_slot).await?;
        *record = with_slot;
    }

    let connections = Arc::new(Connections::new(setup, &snapshot.name));
    let copier = Copier { run, source, position: snapshot.position, connections, progress };
    let mut copies = Vec::with_capacity(tables.len());
    for definition in tables {
        let parts: Vec<u32> = definition.parts.iter().map(|part| part.oid).collect();
        let size = size_of(&source.control, &parts).await?;
        copier.progress.expect(size.bytes);
        copies.push(copier.copy_unless_changed(Arc::new(definition), size).boxed());
    }

    // While one table is committed, the connections go on with the next.
    let copies = stream::iter(copies).buffer_unordered(2 * setup.options.copy_connections);
    let mut copies = copies.take_until(pause::watch(run, source, record.confirmed()).boxed());
    let mut is_complete = true;
    let mut last_save = Instant::now();
    let mut outcome = Ok(());
    while outcome.is_ok()
        && let Some(copied) = copies.next().await
    {
        match copied {
            Ok(Some(Copied { entry, table })) => {
                handles.insert(entry.source.name.clone(), table);
                record.tables.push(entry);
            }
            Ok(None) => is_complete = false,
            Err(error) => outcome = Err(error),
        }
        if last_save.elapsed() >= SAVE_INTERVAL {
            records.save(record).await?;
            run.note_progress();
            last_save = Instant::now();
        }
    }
    drop(copies);

    let saved = records.save(record).await;
    outcome.and(saved).map(|()| is_complete)
}

async fn take_snapshot(setup: &Setup, source: &Source, has_slot: bool) -> Result<Snapshot> {
    let replication = Replication::open(&setup.address).await?;
    if !has_slot {
        return replication.create_slot(&source.slot).await;
    }
    slot::end_leftovers(&source.control, &source.slot).await?;
    replication.create_temporary_slot(&source.slot).await
}

impl Copier<'_> {
    async fn copy_unless_changed(
        &self,
        definition: Arc<Definition>,
        size: Size,
    ) -> Result<Option<Copied>> {
        let setup = self.run.setup;
        let name = &definition.name;
        let in_table = |error| Error::in_table(name, error);

        let buckets = lake::buckets_for(&definition, size.bytes);
        let table = match lake::open(&setup.lake, name).await? {
            Some(table) => table,
            None => {
                let location = lake::location_of(&setup.lake, name);
                Table::create(location, lake::table_definition(&definition, buckets))
                    .await
                    .map_err(in_table)?
            }
        };

        let from = table.last_snapshot().source_position(POSITION);
        let mut staging = StageOptions::new();
        let mut commit = CommitOptions::new().overwrite().move_position(
            POSITION,
            from,
            as_position(self.position),
        );
        if let Some(redefinition) = lake::redefinition(&table.config(), &definition, buckets) {
            staging = staging.definition(redefinition.clone());
            commit = commit.redefine(redefinition);
        }

        // A change of the table also explains a copy that has failed.
        let staged = self.stage(&table, &staging, &definition, size).await;
        let staged =
            if self.source.chooser(setup).is_current(&definition).await? { staged? } else { None };
        let Some(staged) = staged else {
            self.run.warn_once(format!(
                "{name} was altered or truncated as it was being copied; trying again"
            ));
            return Ok(None);
        };

        let started = Instant::now();
        let version = table.commit_staged(&staged, commit).await.map_err(in_table)?.version();
        let rows = staged.iter().map(Staged::rows).sum();
        self.run.count_rows(rows);
        self.run.count(|report| report.copies += 1);
        self.run.log_commit(name, version, rows, started.elapsed());
        self.run.tell(Event::TableCopied { table: name.to_string(), rows });

        let table_id = table.config().id().to_string();
        let entry = Entry {
            source: Arc::unwrap_or_clone(definition),
            table_id,
            version: version.get(),
            empty_partitions: Vec::new(),
        };
        Ok(Some(Copied { entry, table }))
    }

    /// The values are in the order of their pages. `None` if the table has got other files.
    async fn stage(
        &self,
        table: &Table,
        options: &StageOptions,
        definition: &Arc<Definition>,
        size: Size,
    ) -> Result<Option<Vec<Staged>>> {
        let mut tasks = JoinSet::new();
        let ranges = range::cut(size, self.run.setup.options.copy_connections as u64);
        for (number, range) in ranges.into_iter().enumerate() {
            let copy = RangeCopy {
                range,
                definition: definition.clone(),
                table: table.clone(),
                options: options.clone(),
                connections: self.connections.clone(),
                progress: self.progress.clone(),
            };
            tasks.spawn(async move { copy.run().await.map(|staged| (number, staged)) });
        }

        let mut values = Vec::with_capacity(tasks.len());
        while let Some(joined) = tasks.join_next().await {
            let (number, Some(staged)) = joined.map_err(|_| Error::Stopped)?? else {
                return Ok(None);
            };
            values.push((number, staged));
        }
        values.sort_unstable_by_key(|(number, _)| *number);
        Ok(Some(values.into_iter().map(|(_, staged)| staged).collect()))
    }
}

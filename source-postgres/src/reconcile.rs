//! Bringing the publications, the lake's tables and the record into line with the catalog.
//!
//! The stream is not running meanwhile, so nothing is confirmed.

use freshlake::{Table, Version};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use pgwire_replication::Lsn;

use crate::attach::{Attached, TABLES_AT_ONCE};
use crate::choice::Chosen;
use crate::context::Run;
use crate::copy::copy_tables;
use crate::definition::{Definition, Difference};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::lake;
use crate::lake::record::{EmptyPartition, Entry};
use crate::server::{catalog, publication, wal};

pub struct Reconciled {
    /// The record's definitions show every change of the catalog that was committed before this.
    pub checked_at: Lsn,
    /// False if a table changed meanwhile, and needs another round.
    pub is_complete: bool,
}

enum Verdict {
    Keep {
        entry: Box<Entry>,
        table: Table,
    },
    /// With the reason, unless the table is new.
    Copy(Option<String>),
}

impl Verdict {
    fn copy(reason: &str) -> Self {
        Self::Copy(Some(reason.into()))
    }
}

pub async fn reconcile(run: &Run<'_>, attached: &mut Attached) -> Result<Reconciled> {
    let checked_at = wal::flushed(&attached.source.control).await?;
    let mut chosen = publish(run, attached).await?;
    let mut is_complete = chosen.iter().all(|table| table.definition.membership.is_some());
    chosen.retain(|table| table.definition.membership.is_some());

    for entry in &attached.record.tables {
        let name = &entry.source.name;
        if chosen.iter().all(|table| table.definition.name != *name) {
            let message = format!("{name} is no longer mirrored, and stays in the lake as it is");
            run.tell(Event::Warning { message });
        }
    }

    let judgements: Vec<_> =
        chosen.iter().map(|table| judge(run, attached, table).boxed()).collect();
    let verdicts: Vec<Verdict> =
        stream::iter(judgements).buffered(TABLES_AT_ONCE).try_collect().await?;

    let mut to_copy = Vec::new();
    attached.record.tables.clear();
    attached.tables.clear();
    attached.stale.clear();
    for (Chosen { definition, .. }, verdict) in chosen.into_iter().zip(verdicts) {
        match verdict {
            Verdict::Keep { entry, table } => {
                attached.record.tables.push(*entry);
                attached.tables.insert(definition.name, table);
            }
            Verdict::Copy(reason) => {
                if let Some(reason) = reason {
                    run.tell(Event::CopyingAgain { table: definition.name.to_string(), reason });
                }
                to_copy.push(definition);
            }
        }
    }

    // A table leaves the record before its copy begins, so the record never describes it wrongly.
    attached.records.save(&attached.record).await?;
    if !to_copy.is_empty() || attached.record.confirmed().is_none() {
        is_complete &= copy_tables(run, attached, to_copy).boxed().await?;
    }
    run.count(|report| report.tables = attached.record.tables.len() as u64);
    Ok(Reconciled { checked_at, is_complete })
}

/// Makes the publications hold the chosen tables, and returns those as they are afterwards.
async fn publish(run: &Run<'_>, attached: &Attached) -> Result<Vec<Chosen>> {
    let source = &attached.source;
    source.check_publications(&attached.record).await?;
    let mut choice = source.chooser(run.setup).choose().await?;
    let definitions: Vec<&Definition> =
        choice.tables.iter().map(|table| &table.definition).collect();
    if publication::set_tables(&source.control, &source.slot, &definitions).await? {
        choice = source.chooser(run.setup).choose().await?;
    }
    for warning in choice.warnings {
        run.warn_once(warning);
    }
    Ok(choice.tables)
}

/// Decides whether the stream can go on with a table, and adds the columns that it then needs.
async fn judge(run: &Run<'_>, attached: &Attached, chosen: &Chosen) -> Result<Verdict> {
    let source = &chosen.definition;
    let name = &source.name;
    let in_table = |error| Error::in_table(name, error);
    let Some(entry) = attached.record.tables.iter().find(|entry| entry.source.name == *name) else {
        return Ok(Verdict::Copy(attached.stale.get(name).cloned()));
    };
    if let Some(reason) = why_rows_may_differ(attached, chosen, &entry.source).await? {
        return Ok(Verdict::copy(reason));
    }

    let table = match attached.tables.get(name) {
        Some(table) => table.clone(),
        None => match lake::open(&run.setup.lake, name).await? {
            Some(table) => table,
            None => return Ok(Verdict::copy("it is gone from the lake")),
        },
    };
    let mut version = table.snapshot().await.map_err(in_table)?.version();
    if let Some(reason) = why_lake_may_differ(&table, entry).await.map_err(in_table)? {
        return Ok(Verdict::copy(reason));
    }

    // A run may have been killed between adding the columns and saving the record.
    if !lake::has_definition(&table.config(), source) {
        if !lake::has_definition(&table.config(), &entry.source) {
            return Ok(Verdict::copy("its columns were changed in the lake"));
        }
        let added = source.fields()[entry.source.columns.len()..].to_vec();
        let columns = added.iter().map(|field| field.name().clone()).collect();
        version = table.add_columns(added).await.map_err(in_table)?;
        run.tell(Event::ColumnsAdded { table: name.to_string(), columns });
    }

    let empty_partitions = empty_partitions(attached, entry, source).await?;
    let entry = Entry {
        source: source.clone(),
        table_id: entry.table_id.clone(),
        version: version.get(),
        empty_partitions,
    };
    Ok(Verdict::Keep { entry: Box::new(entry), table })
}

/// Those that the stream has yet to get to, with the ones that have just been found empty.
async fn empty_partitions(
    attached: &Attached,
    entry: &Entry,
    source: &Definition,
) -> Result<Vec<EmptyPartition>> {
    let mut partitions = entry.empty_partitions.clone();
    partitions.retain(|partition| Some(Lsn(partition.seen_at)) > attached.record.confirmed());
    if let Difference::Grown { partitions: added, .. } = source.difference_from(&entry.source) {
        let seen_at = wal::flushed(&attached.source.control).await?.0;
        partitions.extend(added.into_iter().map(|oid| EmptyPartition { oid, seen_at }));
    }
    Ok(partitions)
}

/// Why the source's rows may have changed in a way that the stream does not show.
async fn why_rows_may_differ(
    attached: &Attached,
    chosen: &Chosen,
    recorded: &Definition,
) -> Result<Option<&'static str>> {
    let (columns, partitions) = match chosen.definition.difference_from(recorded) {
        Difference::None => return Ok(None),
        Difference::Other(reason) => return Ok(Some(reason)),
        Difference::Grown { columns, partitions } => (columns, partitions),
    };
    if columns.iter().any(|column| chosen.columns_with_defaults.contains(&column.number)) {
        return Ok(Some("it has a new column with a default"));
    }
    let has_rows = catalog::size_of(&attached.source.control, &partitions).await?.pages > 0;
    Ok(has_rows.then_some("it has a new partition, which may have come with rows"))
}

/// Why the lake's table, as its handle last saw it, may not have what the record says.
pub async fn why_lake_may_differ(
    table: &Table,
    entry: &Entry,
) -> freshlake::Result<Option<&'static str>> {
    let snapshot = table.last_snapshot();
    let recorded = Version::new(entry.version);
    let is_same_table = snapshot.config().id().as_str() == entry.table_id;
    Ok(
        if !is_same_table || snapshot.version() < recorded || lake::position_of(&snapshot).is_none()
        {
            Some("the lake has another table or an old copy in its place")
        } else if table.may_be_restored_since(recorded).await? {
            Some("it was restored in the lake")
        } else {
            None
        },
    )
}

//! Taking hold of a mirror: connecting, locking it, and checking that the lake and the slot still fit.
//!
//! A mirror is made in the order record, publications, slot, and removed in the opposite one. So whatever
//! a killed run leaves on the server is known to the lake, and the publications show whose the slot is.

use std::collections::HashMap;
use std::time::Duration;

use freshlake::Table;
use futures::{StreamExt, TryStreamExt, stream};

use crate::choice::{Choice, Chooser};
use crate::context::Setup;
use crate::definition::TableName;
use crate::error::{Error, Result};
use crate::lake;
use crate::lake::record::{Record, RecordStore};
use crate::server::checks::ServerFacts;
use crate::server::connect::Connection;
use crate::server::publication::{self, Found};
use crate::server::replication::{Replication, ServerId};
use crate::server::slot::{self, Slot};
use crate::server::wal;

const DEFAULT_SLOT: &str = "freshlake";
/// The control connection may be waiting for a lock, or be cut off.
const TIDY_UP_TIME: Duration = Duration::from_secs(5);
/// How many of the lake's tables are opened, checked or closed at once.
pub const TABLES_AT_ONCE: usize = 16;

/// The server, for as long as this process has the mirror's lock.
pub struct Source {
    pub control: Connection,
    pub facts: ServerFacts,
    pub slot: String,
    id: ServerId,
}

pub struct Attached {
    pub source: Source,
    pub record: Record,
    pub records: RecordStore,
    /// The handles of the tables that the record covers.
    pub tables: HashMap<TableName, Table>,
    /// Why the stream took tables out of the record.
    pub stale: HashMap<TableName, String>,
}

/// What [removing](crate::Mirror::remove) a mirror found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removal {
    /// The name of its slot.
    pub slot: String,
    /// Whether the server had that slot. If the lake was another server's, the slot may still be there.
    pub had_slot: bool,
    /// Whether the lake had a mirror.
    pub had_record: bool,
}

impl Source {
    async fn lock(
        setup: &Setup,
        recorded: Option<&Record>,
        check: fn(&ServerFacts) -> Result<()>,
    ) -> Result<Self> {
        let slot = match (recorded, &setup.options.slot) {
            (Some(record), Some(named)) if record.slot != *named => {
                return Err(Error::OtherSlot { slot: record.slot.clone() });
            }
            (Some(record), _) => record.slot.clone(),
            (None, named) => named.as_deref().unwrap_or(DEFAULT_SLOT).into(),
        };

        let control = Connection::open(&setup.address).await?;
        let facts = ServerFacts::read(&control).await?;
        check(&facts)?;
        let replication = Replication::open(&setup.address).await;
        let id = replication
            .map_err(|error| facts.explain_replication_failure(error))?
            .identify()
            .await?;
        slot::lock(&control, &slot).await?;
        Ok(Self { control, facts, slot, id })
    }

    pub fn chooser<'a>(&'a self, setup: &'a Setup) -> Chooser<'a> {
        Chooser {
            control: &self.control,
            facts: &self.facts,
            wishes: &setup.wishes,
            slot: &self.slot,
        }
    }

    /// Fails unless the slot still has every change that the lake lacks.
    async fn check_resumable(&self, record: &Record) -> Result<()> {
        let name = &self.slot;
        let refuse = |reason: String| Err(Error::cannot_resume(reason));
        let Some(slot) = Slot::find_idle(&self.control, name).await? else {
            return refuse(format!("its slot `{name}` has been dropped"));
        };
        if slot.is_lost {
            return refuse(format!(
                "the server has removed log that the slot `{name}` needed, as max_slot_wal_keep_size or idle_replication_slot_timeout allows"
            ));
        }
        if Some(slot.confirmed()) > record.confirmed() {
            return refuse(format!(
                "the slot `{name}` is past what the lake has: it was made anew or read by another program, or the lake is an old copy"
            ));
        }
        if Some(wal::flushed(&self.control).await?) < record.confirmed() {
            return refuse(
                "the server's log ends before what the lake has, so the server is an old copy"
                    .into(),
            );
        }
        self.check_publications(record).await
    }

    pub async fn check_publications(&self, record: &Record) -> Result<()> {
        if publication::find(&self.control, &self.slot, &record.id).await? == Found::Ours {
            return Ok(());
        }
        let names = publication::names(&self.slot).join("` and `");
        Err(Error::cannot_resume(format!(
            "its publications `{names}` have been dropped or altered"
        )))
    }

    /// Fails unless a new mirror can have the name. An unfinished one's slot and publications are dropped.
    async fn clear_name(&self, unfinished: Option<&Record>) -> Result<()> {
        let id = unfinished.map_or("", |record| &record.id);
        match publication::find(&self.control, &self.slot, id).await? {
            Found::Ours | Found::Damaged => self.drop_all().await.map(drop),
            Found::Nothing if Slot::find(&self.control, &self.slot).await?.is_none() => Ok(()),
            _ => Err(Error::SlotTaken { slot: self.slot.clone() }),
        }
    }

    /// Returns whether there was a slot.
    async fn drop_all(&self) -> Result<bool> {
        let had_slot = slot::drop_slot(&self.control, &self.slot).await?;
        publication::drop_both(&self.control, &self.slot).await?;
        Ok(had_slot)
    }
}

/// A run's first attachment fails if no table is chosen, which would otherwise unpublish them all.
pub async fn attach(setup: &Setup, is_first: bool) -> Result<Attached> {
    let mut records = RecordStore::open(&setup.lake).await?;
    let source = Source::lock(setup, records.load().await?.as_ref(), ServerFacts::check).await?;

    // Another process may have saved the record until the lock was free.
    let record = records.load().await?;
    if let Some(record) = &record {
        if record.slot != source.slot {
            return Err(Error::OtherSlot { slot: record.slot.clone() });
        }
        check_same_server(&record.server, &source.id)?;
    }
    let choice = source.chooser(setup).choose().await?;
    let names: Vec<TableName> =
        choice.tables.iter().map(|chosen| chosen.definition.name.clone()).collect();
    if is_first {
        let is_new = record.as_ref().is_none_or(|record| record.confirmed().is_none());
        if !is_new && choice.wanted > 0 && names.is_empty() {
            // The run ends here, and a table that has lost its key must not stay published.
            publication::set_tables(&source.control, &source.slot, &[]).await?;
        }
        check_choice(setup, choice, is_new)?;
    }

    let record = match record {
        Some(record) if record.confirmed().is_some() => {
            source.check_resumable(&record).await?;
            record
        }
        unfinished => begin_mirror(setup, &source, &mut records, unfinished, &names).await?,
    };
    Ok(Attached { source, record, records, tables: HashMap::new(), stale: HashMap::new() })
}

fn check_same_server(recorded: &ServerId, found: &ServerId) -> Result<()> {
    let reason = if recorded.system_id != found.system_id {
        "the lake mirrors another server".into()
    } else if recorded.database != found.database {
        format!("the lake mirrors the database {}", recorded.database)
    } else if recorded.timeline != found.timeline {
        "the server has been promoted or recovered from a backup".into()
    } else {
        return Ok(());
    };
    Err(Error::CannotResume { reason })
}

/// Only a new mirror fails for a table that it has no right to. One that has a slot must go on reading it.
fn check_choice(setup: &Setup, choice: Choice, is_new: bool) -> Result<()> {
    if is_new && let Some(missing) = choice.missing_rights.into_iter().next() {
        return Err(missing);
    }
    if choice.tables.is_empty() {
        for message in choice.warnings {
            (setup.observer)(crate::Event::Warning { message });
        }
        return Err(Error::NoTables);
    }
    Ok(())
}

/// Makes the record and the publications. The slot comes with the first copy.
async fn begin_mirror(
    setup: &Setup,
    source: &Source,
    records: &mut RecordStore,
    unfinished: Option<Record>,
    tables: &[TableName],
) -> Result<Record> {
    source.clear_name(unfinished.as_ref()).await?;
    source.facts.check_for_new_mirror()?;
    let opens: Vec<_> = tables.iter().map(|name| lake::open(&setup.lake, name)).collect();
    stream::iter(opens).buffer_unordered(TABLES_AT_ONCE).try_for_each(|_| async { Ok(()) }).await?;

    let record = Record::new(source.id.clone(), &source.slot);
    records.save(&record).await?;
    let sends_generated_columns = source.facts.sends_generated_columns();
    publication::create(&source.control, &source.slot, &record.id, sends_generated_columns).await?;
    Ok(record)
}

impl Attached {
    /// Ends the making of a slot, and takes back a mirror that has got none. What cannot be removed now is
    /// by the next run.
    pub async fn tidy_up(mut self) {
        let work = async {
            if self.record.confirmed().is_some() {
                return slot::end_leftovers(&self.source.control, &self.source.slot).await;
            }
            self.source.drop_all().await?;
            self.records.remove().await
        };
        tokio::time::timeout(TIDY_UP_TIME, work).await.ok();
    }
}

pub async fn remove(setup: &Setup) -> Result<Removal> {
    let mut records = RecordStore::open(&setup.lake).await?;
    let is_named = setup.options.slot.is_some();
    let (record, had_record) = match records.load().await {
        Err(Error::Record { .. }) if is_named => (None, true),
        loaded => loaded.map(|record| (record.clone(), record.is_some()))?,
    };
    if !had_record && !is_named {
        let reason =
            "the lake has no mirror; to remove the slot of one whose lake is gone, name that slot";
        return Err(Error::InvalidOption { reason: reason.into() });
    }

    let source = Source::lock(setup, record.as_ref(), |_| Ok(())).await?;
    let id = record.as_ref().map_or("", |record| &record.id);
    let is_ours = match (publication::find(&source.control, &source.slot, id).await?, &record) {
        (Found::Ours | Found::Damaged, _) | (Found::OtherMirror, None) => true,
        (Found::Nothing, Some(record)) => {
            // With no publication to vouch for it, a slot that is past the record may be another program's.
            let slot = Slot::find(&source.control, &source.slot).await?;
            record.server.system_id == source.id.system_id
                && record.server.database == source.id.database
                && slot.is_some_and(|slot| Some(slot.confirmed()) <= record.confirmed())
        }
        _ => false,
    };
    let had_slot = is_ours && source.drop_all().await?;
    records.remove().await?;
    Ok(Removal { slot: source.slot, had_slot, had_record })
}

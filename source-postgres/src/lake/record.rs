//! The mirror's record: its server, its slot, and the tables that have all changes up to one position.
//! `docs/formats/mirror.md` specifies it.
//!
//! A table's own position stands still while nothing changes in it. Only the record can say that such a
//! table has missed nothing, so it is saved before each confirmation.
//!
//! Each save puts a file with the next number, if that is absent, and then removes the older ones. Of two
//! processes that save, at most one therefore goes on.

use std::sync::Arc;

use freshlake::Location;
use freshlake::object_store::path::Path;
use freshlake::object_store::{self, ObjectStore, ObjectStoreExt, PutMode};
use futures::TryStreamExt;
use pgwire_replication::Lsn;
use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::options::is_slot_name;
use crate::server::replication::ServerId;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format_version: u32,
    /// Tells this mirror's publications from those of another that has the same names.
    pub id: String,
    pub server: ServerId,
    pub slot: String,
    /// Every table here has all transactions that commit before this. `None` until the slot is made.
    confirmed: Option<u64>,
    pub tables: Vec<Entry>,
}

/// A table that the record covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub source: Definition,
    /// The id of the lake's table.
    pub table_id: String,
    /// A version of that table which has what the record says.
    pub version: u64,
    pub empty_partitions: Vec<EmptyPartition>,
}

/// A new partition that called for no copy. Any rows that the stream gives it earlier have gone unseen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EmptyPartition {
    pub oid: u32,
    /// A position at which it was empty.
    pub seen_at: u64,
}

impl Record {
    pub fn new(server: ServerId, slot: &str) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            id: uuid::Uuid::new_v4().to_string(),
            server,
            slot: slot.into(),
            confirmed: None,
            tables: Vec::new(),
        }
    }

    pub fn confirmed(&self) -> Option<Lsn> {
        self.confirmed.map(Lsn)
    }

    pub fn set_confirmed(&mut self, position: Lsn) {
        self.confirmed = Some(position.0);
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned {
            format_version: u32,
        }

        let damaged = |cause: &dyn std::fmt::Display| {
            format!(
                "it is damaged ({cause}); remove the mirror, naming its slot, and start it again"
            )
        };
        let Versioned { format_version } =
            serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        if format_version > FORMAT_VERSION {
            return Err(format!("it is in format {format_version}; use a later release"));
        }
        let record: Self = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        if !is_slot_name(&record.slot) {
            return Err(damaged(&"its slot has no valid name"));
        }
        Ok(record)
    }
}

/// The folder that holds the record.
pub struct RecordStore {
    store: Arc<dyn ObjectStore>,
    folder: Path,
    /// The number of the file that was last loaded or saved, or 0.
    number: u64,
}

impl RecordStore {
    pub async fn open(lake: &Location) -> Result<Self> {
        let location = lake.join("_freshlake").join("mirror");
        let connected = tokio::task::spawn_blocking(move || location.object_store()).await;
        let (store, folder) = connected.map_err(|_| Error::Stopped)??;
        Ok(Self { store, folder, number: 0 })
    }

    pub async fn load(&mut self) -> Result<Option<Record>> {
        loop {
            self.number = self.numbers().await?.into_iter().max().unwrap_or(0);
            if self.number == 0 {
                return Ok(None);
            }
            let path = self.path_of(self.number);
            let bytes = match async { self.store.get(&path).await?.bytes().await }.await {
                // A mirror that is running has just replaced it.
                Err(object_store::Error::NotFound { .. }) => continue,
                read => read.map_err(storage_failed)?,
            };
            let record = Record::parse(&bytes);
            return record
                .map(Some)
                .map_err(|reason| Error::Record { path: path.to_string(), reason });
        }
    }

    pub async fn save(&mut self, record: &Record) -> Result<()> {
        let overtaken = || Error::AlreadyRunning { slot: record.slot.clone() };
        let number = self.number.saturating_add(1);
        let bytes = serde_json::to_vec(record).expect("it has only string keys");
        match self.store.put_opts(&self.path_of(number), bytes.into(), PutMode::Create.into()).await
        {
            Err(object_store::Error::AlreadyExists { .. }) => return Err(overtaken()),
            put => put.map_err(storage_failed)?,
        };

        // The name may have been free only because another process has gone past it.
        let numbers = self.numbers().await?;
        if numbers.iter().any(|&other| other > number) {
            return Err(overtaken());
        }
        self.number = number;
        self.delete(numbers.into_iter().filter(|&other| other < number)).await
    }

    /// The newest file goes last, so that no older one is ever taken for it.
    pub async fn remove(&mut self) -> Result<()> {
        let mut numbers = self.numbers().await?;
        numbers.sort_unstable();
        self.number = 0;
        self.delete(numbers).await
    }

    async fn delete(&self, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
        for number in numbers {
            match self.store.delete(&self.path_of(number)).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(storage_failed(error)),
            }
        }
        Ok(())
    }

    async fn numbers(&self) -> Result<Vec<u64>> {
        let files: Vec<_> =
            self.store.list(Some(&self.folder)).try_collect().await.map_err(storage_failed)?;
        let number_of = |path: &Path| {
            let number = path.filename()?.strip_suffix(".json")?.parse().ok()?;
            (self.path_of(number) == *path).then_some(number)
        };
        Ok(files.iter().filter_map(|file| number_of(&file.location)).collect())
    }

    fn path_of(&self, number: u64) -> Path {
        self.folder.clone().join(format!("{number:020}.json"))
    }
}

fn storage_failed(error: object_store::Error) -> Error {
    Error::Table(error.into())
}

#[cfg(test)]
mod tests {
    use freshlake::object_store::memory::InMemory;

    use super::*;

    fn record(slot: &str) -> Record {
        Record::new(ServerId { system_id: "1".into(), timeline: 1, database: "d".into() }, slot)
    }

    #[tokio::test]
    async fn a_process_that_has_been_overtaken_cannot_save() {
        for saves in 1..=2 {
            let lake = Location::in_store(Arc::new(InMemory::new()), "lake");
            let mut winner = RecordStore::open(&lake).await.unwrap();
            let mut loser = RecordStore::open(&lake).await.unwrap();
            for _ in 0..saves {
                winner.save(&record("winner")).await.unwrap();
            }

            assert!(matches!(
                loser.save(&record("loser")).await,
                Err(Error::AlreadyRunning { .. })
            ));
            assert_eq!(loser.load().await.unwrap().unwrap().slot, "winner");
            winner.save(&record("winner")).await.unwrap();
            assert_eq!(winner.numbers().await.unwrap(), [saves + 1]);
        }
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        let sound = serde_json::to_vec(&record("s")).unwrap();
        assert!(Record::parse(&sound).is_ok());
        assert!(Record::parse(&sound[1..]).unwrap_err().contains("damaged"));
        assert!(
            Record::parse(&serde_json::to_vec(&record("s'")).unwrap())
                .unwrap_err()
                .contains("damaged")
        );
        assert!(Record::parse(br#"{"formatVersion":2}"#).unwrap_err().contains("later release"));
    }
}

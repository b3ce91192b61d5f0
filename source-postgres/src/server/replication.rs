//! A connection that speaks the replication protocol.

use std::time::Duration;

use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig, ReplicationEvent};
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::connect::{APPLICATION_NAME, LIFT_TIMEOUTS, startup_options, within_timeout};
use super::errors::from_replication;
use super::publication;
use super::slot::temporary_name;
use crate::error::{Error, Result};

/// How soon the server hears of a confirmation.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// How many messages are read ahead. Each is one row, of any size.
const BUFFERED_MESSAGES: usize = 128;

/// Which database's log the positions count in. It is part of the lake's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerId {
    pub system_id: String,
    /// It changes when a standby is promoted or a backup is recovered, and the log may then have forked.
    pub timeline: u32,
    pub database: String,
}

/// The database at the point where a new slot starts.
pub struct Snapshot {
    pub name: String,
    /// It has every transaction whose commit is before this, and the stream has all others.
    pub position: Lsn,
    /// The snapshot can be imported for as long as this stays open and idle.
    _exporter: Replication,
}

/// Dropping it closes the socket, which ends a temporary slot and frees a lasting one.
pub struct Replication {
    client: ReplicationClient,
}

impl Replication {
    /// A connection for commands.
    pub async fn open(address: &Address) -> Result<Self> {
        Self::connect(address, config_of(address)).await
    }

    /// Streams the transactions that commit at or after `start`. Nothing past `confirmed` is confirmed
    /// until the caller says so.
    pub async fn stream(address: &Address, slot: &str, start: Lsn, confirmed: Lsn) -> Result<Self> {
        let mut config = config_of(address).with_start_lsn(start).with_ack_lsn(confirmed);
        config.slot = slot.into();
        config.publication = publication::names(slot).into();

        let mut stream = Self::connect(address, config).await?;
        stream.client.start().await.map_err(from_replication)?;
        stream.client.wait_started().await.map_err(from_replication)?;
        Ok(stream)
    }

    async fn connect(address: &Address, config: ReplicationConfig) -> Result<Self> {
        within_timeout(address, async {
            let client =
                ReplicationClient::connect_gated(config).await.map_err(from_replication)?;
            let mut connection = Self { client };
            connection.client.simple_query(LIFT_TIMEOUTS).await.map_err(from_replication)?;
            Ok(connection)
        })
        .await
    }

    pub async fn identify(&mut self) -> Result<ServerId> {
        let system = self.client.identify_system().await.map_err(from_replication)?;
        Ok(ServerId {
            system_id: system.system_id,
            timeline: system.timeline,
            database: system.dbname.unwrap_or_default(),
        })
    }

    /// Makes the mirror's slot. The server first waits for the transactions that are writing now.
    pub async fn create_slot(self, slot: &str) -> Result<Snapshot> {
        self.export_snapshot(slot).await
    }

    /// Makes a slot only for its snapshot, beside the mirror's.
    pub async fn create_temporary_slot(self, slot: &str) -> Result<Snapshot> {
        self.export_snapshot(&format!("{} TEMPORARY", temporary_name(slot))).await
    }

    async fn export_snapshot(mut self, slot_clause: &str) -> Result<Snapshot> {
        let command =
            format!("CREATE_REPLICATION_SLOT {slot_clause} LOGICAL pgoutput EXPORT_SNAPSHOT");
        let rows = self.client.simple_query(&command).await.map_err(from_replication)?;
        let Some([_, Some(position), Some(name), ..]) = rows.first().map(Vec::as_slice) else {
            return Err(Error::protocol("a new slot has no snapshot"));
        };
        Ok(Snapshot {
            name: String::from_utf8_lossy(name).into_owned(),
            position: Lsn::parse(&String::from_utf8_lossy(position)).map_err(Error::protocol)?,
            _exporter: self,
        })
    }

    /// The next event of a stream. Nothing is lost if the caller stops waiting.
    pub async fn next(&mut self) -> Result<ReplicationEvent> {
        let event = self.client.recv().await.map_err(from_replication)?;
        event.ok_or_else(|| Error::connection("the server has ended the stream"))
    }

    /// Lets the server forget all before this position. It is sent in the background.
    pub fn confirm(&self, position: Lsn) {
        self.client.update_applied_lsn(position);
    }
}

impl Drop for Replication {
    fn drop(&mut self) {
        self.client.abort();
    }
}

fn config_of(address: &Address) -> ReplicationConfig {
    let password = address.password.as_deref().unwrap_or_default();
    // SCRAM hashes a password in its normal form, if it has one. This client leaves that to its caller.
    let password = stringprep::saslprep(password).unwrap_or(password.into());
    ReplicationConfig::new(&address.host, &address.user, password, &address.database, "", "")
        .with_port(address.port)
        .with_tls(address.tls.clone())
        .with_application_name(APPLICATION_NAME)
        .with_options(startup_options())
        .with_status_interval(STATUS_INTERVAL)
        .with_buffer_size(BUFFERED_MESSAGES)
}

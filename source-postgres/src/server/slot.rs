//! The mirror's slot, and the lock that keeps a second mirror away from it.

use std::time::Duration;

use pgwire_replication::Lsn;
use serde::Deserialize;
use tokio::time::Instant;

use super::connect::Connection;
use crate::error::{Error, Result};

/// How long the server is given to notice that a process has gone, or to take a confirmation.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
pub struct Slot {
    pub is_active: bool,
    /// Slots are the whole server's, and one of another database is another mirror's.
    pub is_of_this_database: bool,
    /// The server has removed log that the slot needed.
    pub is_lost: bool,
    confirmed: u64,
}

impl Slot {
    pub async fn find(control: &Connection, name: &str) -> Result<Option<Self>> {
        let query = "
            SELECT active AS is_active,
                   database IS NOT DISTINCT FROM current_database() AS is_of_this_database,
                   wal_status IS NOT DISTINCT FROM 'lost' AS is_lost,
                   coalesce(confirmed_flush_lsn - '0/0', 0) AS confirmed
            FROM pg_replication_slots
            WHERE slot_name = $1";
        Ok(control.records(query, &[&name]).await?.pop())
    }

    /// Like [`find`](Self::find), but fails if the slot stays in use.
    pub async fn find_idle(control: &Connection, name: &str) -> Result<Option<Self>> {
        match Self::wait_until(control, name, |slot| !slot.is_active).await? {
            Some(slot) if slot.is_active => Err(Error::AlreadyRunning { slot: name.into() }),
            found => Ok(found),
        }
    }

    /// The slot once it passes the test, or else after a few seconds.
    pub async fn wait_until(
        control: &Connection,
        name: &str,
        test: impl Fn(&Self) -> bool,
    ) -> Result<Option<Self>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let found = Self::find(control, name).await?;
            if found.as_ref().is_none_or(&test) || Instant::now() >= deadline {
                return Ok(found);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The server sends no transaction that commits before this.
    pub fn confirmed(&self) -> Lsn {
        Lsn(self.confirmed)
    }
}

pub fn temporary_name(slot: &str) -> String {
    format!("{slot}_copy")
}

/// Ends the server's processes that are still making one of the mirror's slots, or hold its temporary one.
/// One that waits for a transaction does not notice that its client has gone. The caller has the lock.
pub async fn end_leftovers(control: &Connection, name: &str) -> Result<()> {
    let query = "
        SELECT pg_terminate_backend(active_pid, 3000)
        FROM pg_replication_slots
        WHERE database = current_database() AND active
          AND ((slot_name = $1 AND confirmed_flush_lsn IS NULL) OR (slot_name = $2 AND temporary))";
    control.rows(query, &[&name, &temporary_name(name)]).await?;
    Ok(())
}

/// The process of the oldest transaction that a new slot must wait for. A prepared one has none.
pub async fn oldest_writer(control: &Connection) -> Result<Option<i32>> {
    let query = "SELECT (SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL ORDER BY age(backend_xid) DESC LIMIT 1)";
    control.value(query, &[]).await
}

/// Drops a slot of this database. Returns whether there was one.
pub async fn drop_slot(control: &Connection, name: &str) -> Result<bool> {
    end_leftovers(control, name).await?;
    if !Slot::find(control, name).await?.is_some_and(|slot| slot.is_of_this_database) {
        return Ok(false);
    }
    Slot::find_idle(control, name).await?;
    control.rows("SELECT pg_drop_replication_slot($1)", &[&name]).await?;
    Ok(true)
}

/// Takes an advisory lock for as long as the connection lasts. The slot would not do, since it is idle
/// during a copy. The lock's number is a hash, so that it is none that an application would choose.
pub async fn lock(control: &Connection, name: &str) -> Result<()> {
    let try_lock = "SELECT pg_try_advisory_lock(hashtextextended('freshlake mirror ' || $1, 0))";
    let deadline = Instant::now() + PATIENCE;
    while !control.value::<bool>(try_lock, &[&name]).await? {
        if Instant::now() >= deadline {
            return Err(Error::AlreadyRunning { slot: name.into() });
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

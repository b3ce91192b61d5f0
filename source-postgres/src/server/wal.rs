//! Where the server's log ends.

use std::time::Duration;

use pgwire_replication::Lsn;
use tokio::time::Instant;
use tokio_postgres::types::PgLsn;

use super::connect::Connection;
use crate::error::Result;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The end of what is on disk. A stream goes no further.
pub async fn flushed(control: &Connection) -> Result<Lsn> {
    position(control, "SELECT pg_current_wal_flush_lsn()").await
}

/// A position past every transaction that has committed by now.
///
/// One with `synchronous_commit` off reaches the disk within three rounds of the log's writer. Other
/// records may wait much longer, so the end of what is in memory would not do.
pub async fn end_of_commits(control: &Connection) -> Result<Lsn> {
    let in_memory = position(control, "SELECT pg_current_wal_insert_lsn()").await?;
    let round_ms: i32 = control
        .value("SELECT setting::int FROM pg_settings WHERE name = 'wal_writer_delay'", &[])
        .await?;
    let deadline = Instant::now() + 3 * Duration::from_millis(round_ms.unsigned_abs().into());
    loop {
        let is_last_look = Instant::now() >= deadline;
        let on_disk = flushed(control).await?;
        if on_disk >= in_memory || is_last_look {
            return Ok(on_disk.min(in_memory));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn position(control: &Connection, query: &str) -> Result<Lsn> {
    Ok(Lsn(control.value::<PgLsn>(query, &[]).await?.into()))
}

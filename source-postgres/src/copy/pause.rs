//! Showing what a copy costs: the stream stands still meanwhile, and the slot keeps the log.

use std::convert::Infallible;
use std::time::Duration;

use pgwire_replication::Lsn;

use crate::attach::Source;
use crate::context::Run;
use crate::event::Event;
use crate::server::{slot, wal};

const LAG_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Keeps the slot's lag up to date. A failure is left for the copy to find.
pub async fn watch(run: &Run<'_>, source: &Source, confirmed: Option<Lsn>) -> Infallible {
    loop {
        tokio::time::sleep(LAG_INTERVAL).await;
        if let Ok(end_of_log) = wal::flushed(&source.control).await {
            run.show_slot_lag(end_of_log, confirmed);
        }
    }
}

/// Says again and again whom a new slot is waiting for.
pub async fn warn_of_writer(run: &Run<'_>, source: &Source) -> Infallible {
    tokio::time::sleep(FIRST_WARNING_AFTER).await;
    loop {
        let whose = match slot::oldest_writer(&source.control).await {
            Ok(Some(process)) => format!("the oldest is that of the process {process}"),
            _ => "see pg_stat_activity and pg_prepared_xacts".into(),
        };
        let message = format!(
            "the copy and all tables are waiting for the server's open transactions to end; {whose}"
        );
        run.tell(Event::Warning { message });
        tokio::time::sleep(WARNING_INTERVAL).await;
    }
}

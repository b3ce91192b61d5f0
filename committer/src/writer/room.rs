//! Making a write wait until its rows fit in memory.

use std::time::Duration;

use freshlake_core::Result;
use freshlake_core::internal::budget::Account;
use freshlake_core::internal::error::budget_full;
use tokio::time::Instant;

use super::{Writer, background};

/// How often a waiting write looks again: a spill frees memory without telling anyone.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How often a waiting write of a manual writer looks for its coordinator's commit.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

enum Room {
    /// With the batch's reservation in a shared budget, if the table has one.
    Enough(Option<Account>),
    OwnBudgetFull,
    SharedBudgetFull {
        limit: u64,
    },
}

impl Writer {
    /// Returns what the caller must hold until the rows are counted as the tail's.
    pub(super) async fn wait_for_room(&self, bytes: u64) -> Result<Option<Account>> {
        let mut room = self.room_for(bytes)?;
        if let Room::Enough(reservation) = room {
            return Ok(reservation);
        }
        background::require_timers()?;
        let progress = &self.pipeline.progress;
        progress.note_delayed_write();

        let started = Instant::now();
        let mut last_refresh: Option<Instant> = None;
        loop {
            let limit = match room {
                Room::Enough(reservation) => return Ok(reservation),
                Room::OwnBudgetFull => self.settings.memory_budget_bytes,
                Room::SharedBudgetFull { limit } => limit,
            };
            self.check_health()?;
            if started.elapsed() >= self.settings.max_wait {
                return Err(budget_full(limit));
            }

            // A store can spill only sealed rows.
            self.tail().seal().await?;
            match (&room, &self.pipeline.account) {
                (Room::SharedBudgetFull { .. }, Some(account)) => account.pool().ask_for_room(),
                _ => progress.commit_due.notify_one(),
            }
            let is_refresh_due = last_refresh.is_none_or(|at| at.elapsed() >= REFRESH_INTERVAL);
            if self.settings.is_manual && is_refresh_due {
                self.refresh().await?;
                last_refresh = Some(Instant::now());
            }

            let _ = tokio::time::timeout(POLL_INTERVAL, progress.memory_freed.notified()).await;
            room = self.room_for(bytes)?;
        }
    }

    /// A batch larger than a budget goes in alone.
    fn room_for(&self, bytes: u64) -> Result<Room> {
        let held = self.usage()?.memory_bytes();
        if held > 0 && held.saturating_add(bytes) > self.settings.memory_budget_bytes {
            return Ok(Room::OwnBudgetFull);
        }
        let Some(account) = &self.pipeline.account else { return Ok(Room::Enough(None)) };
        Ok(match account.pool().try_reserve(bytes) {
            Some(reservation) => Room::Enough(Some(reservation)),
            None => Room::SharedBudgetFull { limit: account.pool().limit() },
        })
    }
}

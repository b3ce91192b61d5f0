//! Applying the slot's changes, until the run ends or a table needs more than the stream can give.
//!
//! The server sends whole transactions, in the order of their commits. Their rows wait in a
//! [buffer for each table](table), which is written only between transactions, so a write has whole
//! transactions and moves the table's position to the end of its last. Each table's writer then commits by
//! itself. A transaction that outgrows its share of memory, or truncates, is staged and is one commit.
//!
//! Three positions say how far things are, and each is at most the one before:
//!
//! - *Reached:* every transaction that commits before it has been received. It also moves while no mirrored
//!   table changes, since the server says how far it has read.
//! - *Complete:* every table has committed all such transactions of its own.
//! - *Confirmed:* the record says so, and only then is the server told.
//!
//! However a session ends, it drops the open transaction, commits the rest, and confirms that.

mod chores;
mod moved;
mod pace;
mod table;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use pgwire_replication::{Lsn, ReplicationEvent};
use tokio::time::{Instant, timeout_at};

use self::chores::Schedule;
use self::pace::{NAP, Pace};
use self::table::{Span, TableStream};
use crate::attach::Attached;
use crate::context::Run;
use crate::decode::pgoutput::{Message, Relation};
use crate::definition::TableName;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::server::replication::Replication;
use crate::server::slot::Slot;

/// Whole transactions are written once they take this much, or sooner if a transaction's share is less.
const MAX_BUFFERED_BYTES: u64 = 4 << 20;
/// A transaction's share of the memory budget. Staging its rows copies them once.
const TRANSACTION_SHARE: u64 = 16;
/// It keeps a column far from the 2 GiB at which Arrow's offsets end.
const MAX_TRANSACTION_BYTES: u64 = 256 << 20;
/// How long to wait for a message before looking at the clock and the stop handle.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// How a session has ended, if not in an error.
#[derive(PartialEq)]
pub enum Ending {
    CaughtUp,
    Stopped,
    /// The catalog or the lake has changed.
    Outdated,
}

/// Why the stream is left.
enum Halt {
    Ended(Ending),
    /// The stream cannot keep this table equal to its source.
    Stale {
        table: TableName,
        reason: String,
    },
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Session<'a> {
    run: &'a Run<'a>,
    attached: &'a mut Attached,
    stream: Replication,
    /// In the order of the record's entries.
    tables: Vec<TableStream<'a>>,
    by_oid: HashMap<u32, usize>,
    open: Option<Transaction>,
    /// The tables that the open transaction has changed.
    touched: Vec<usize>,
    /// The table that the last message described. That of the partition to be changed comes next.
    just_described: Option<usize>,
    reached: Lsn,
    /// Where a run that does not follow ends.
    end: Option<Lsn>,
    /// The definitions show every change of the catalog that was committed before this.
    checked_at: Lsn,
    /// The size of the whole transactions that are not yet written.
    buffered_bytes: u64,
    max_transaction_bytes: u64,
    schedule: Schedule,
}

#[derive(Clone, Copy)]
struct Transaction {
    commit: Lsn,
    /// The size of its rows that are in memory.
    bytes: u64,
}

pub async fn apply_changes(
    run: &Run<'_>,
    attached: &mut Attached,
    checked_at: Lsn,
    end: Option<Lsn>,
) -> Result<Ending> {
    let mut session = Session::open(run, attached, checked_at, end).await?;
    run.setup.monitor.update(|status| status.fault = None);
    run.tell(Event::Streaming);

    let Err(halt) = session.follow().await;
    let ending = match halt {
        Halt::Ended(ending) => Ok(ending),
        Halt::Stale { table, reason } => {
            session.attached.stale.insert(table, reason);
            Ok(Ending::Outdated)
        }
        // The server names no table, and would fail at the same change again. Copies get past it.
        Halt::Failed(error) if error.is_of_encoding() => {
            for table in &session.tables {
                let reason = "a change of some table has text that cannot be converted to UTF-8";
                session.attached.stale.insert(table.name().clone(), reason.into());
            }
            Ok(Ending::Outdated)
        }
        Halt::Failed(error) => Err(error),
    };
    let closed = session.close(matches!(ending, Ok(Ending::CaughtUp | Ending::Stopped))).await;
    let ending = ending?;
    closed?;
    Ok(if attached.stale.is_empty() || ending == Ending::Stopped {
        ending
    } else {
        Ending::Outdated
    })
}

impl<'a> Session<'a> {
    async fn open(
        run: &'a Run<'a>,
        attached: &'a mut Attached,
        checked_at: Lsn,
        end: Option<Lsn>,
    ) -> Result<Self> {
        let setup = run.setup;
        let mut tables = Vec::new();
        let mut by_oid = HashMap::new();
        for entry in &attached.record.tables {
            by_oid.insert(entry.source.oid, tables.len());
            tables.push(TableStream::open(run, entry, &attached.tables[&entry.source.name]).await?);
        }

        let confirmed = attached.record.confirmed().unwrap_or_default();
        let least_position = tables.iter().map(TableStream::position).min();
        let start = confirmed.max(least_position.unwrap_or_default());
        let slot = &attached.source.slot;
        Slot::find_idle(&attached.source.control, slot).await?;
        let stream = Replication::stream(&setup.address, slot, start, confirmed).await?;

        // The server would silently start later if another program had read the slot during a copy.
        let found = Slot::find(&attached.source.control, slot).await?;
        if found.is_none_or(|slot| slot.confirmed() > confirmed) {
            return Err(Error::cannot_resume(format!(
                "another program has read the slot `{slot}`"
            )));
        }

        Ok(Self {
            run,
            attached,
            stream,
            tables,
            by_oid,
            open: None,
            touched: Vec::new(),
            just_described: None,
            reached: start,
            end,
            checked_at,
            buffered_bytes: 0,
            max_transaction_bytes: MAX_TRANSACTION_BYTES
                .min(setup.options.memory_budget_bytes / TRANSACTION_SHARE),
            schedule: Schedule::new(setup.options.commit_interval),
        })
    }

    async fn follow(&mut self) -> Result<Infallible, Halt> {
        let mut pace = Pace::default();
        loop {
            if self.open.is_none() {
                self.between_transactions().await?;
            }
            if self.run.setup.stop.is_stopped() {
                return Err(Halt::Ended(Ending::Stopped));
            }

            // A server that shuts down closes this connection first, and then waits for the stream to end.
            if self.attached.source.control.is_closed() {
                return Err(Error::connection("the server has closed the connection").into());
            }

            // A timer for each message would cost more than its decoding.
            let event = match self.stream.next().now_or_never() {
                Some(event) => event,
                None => {
                    if pace.wants_nap(self.open.is_some()) {
                        tokio::time::sleep(NAP).await;
                    }
                    match timeout_at(self.wake_time(), self.stream.next()).await {
                        Ok(event) => event,
                        Err(_) => continue,
                    }
                }
            };
            pace.note_message();
            self.receive(event?).await?;
        }
    }

    fn wake_time(&self) -> Instant {
        let has_rows_to_write = self.open.is_none() && self.buffered_bytes > 0;
        if has_rows_to_write { self.schedule.next_write } else { Instant::now() + MAX_WAIT }
    }

    async fn between_transactions(&mut self) -> Result<(), Halt> {
        if self.end.is_some_and(|end| self.reached >= end) {
            return Err(Halt::Ended(Ending::CaughtUp));
        }
        let now = Instant::now();
        let is_full = self.buffered_bytes >= MAX_BUFFERED_BYTES.min(self.max_transaction_bytes);
        if is_full || (self.buffered_bytes > 0 && now >= self.schedule.next_write) {
            self.write_buffers().boxed().await?;
        }
        if now >= self.schedule.next_look {
            self.do_chores().boxed().await?;
        }
        Ok(())
    }

    async fn write_buffers(&mut self) -> Result<(), Halt> {
        let started = Instant::now();
        for table in &mut self.tables {
            table.write_whole().await?;
        }
        self.buffered_bytes = 0;
        self.schedule.note_write(started);
        Ok(())
    }

    async fn receive(&mut self, event: ReplicationEvent) -> Result<(), Halt> {
        match (event, self.open) {
            (ReplicationEvent::XLogData { data, .. }, Some(open)) => {
                self.apply(&data, open).await?
            }
            (ReplicationEvent::Begin { final_lsn, .. }, None) => {
                // Transactions come in the order of their commits, so all earlier ones are in.
                self.reached = self.reached.max(final_lsn);
                if self.end.is_some_and(|end| final_lsn >= end) {
                    return Err(Halt::Ended(Ending::CaughtUp));
                }
                self.open = Some(Transaction { commit: final_lsn, bytes: 0 });
            }
            (ReplicationEvent::Commit { end_lsn, .. }, Some(open)) => {
                for table in self.touched.drain(..) {
                    self.tables[table]
                        .end_transaction(Span { start: open.commit, end: end_lsn })
                        .await?;
                }
                self.buffered_bytes += open.bytes;
                self.reached = self.reached.max(end_lsn);
                self.open = None;
            }
            (ReplicationEvent::KeepAlive { wal_end, .. }, None) => {
                self.reached = self.reached.max(wal_end)
            }
            (ReplicationEvent::KeepAlive { .. } | ReplicationEvent::Message { .. }, _) => {}
            _ => return Err(Error::protocol("it is out of place in its transaction").into()),
        }
        Ok(())
    }

    async fn apply(&mut self, bytes: &[u8], mut open: Transaction) -> Result<(), Halt> {
        match Message::parse(bytes).map_err(|problem| Error::undecodable("", problem))? {
            Message::Change { table, change } => {
                self.just_described = None;
                let Some(table) = self.touch(table, open) else { return Ok(()) };
                open.bytes += self.tables[table].push(change, bytes.len())?;
                if open.bytes >= self.max_transaction_bytes {
                    for &table in &self.touched {
                        self.tables[table].stage_open().boxed().await?;
                    }
                    open.bytes = 0;
                }
                self.open = Some(open);
            }
            Message::Relation(relation) => self.describe(&relation, open).boxed().await?,
            Message::Truncate { tables } => {
                self.just_described = None;
                for oid in tables {
                    if let Some(table) = self.touch(oid, open) {
                        self.tables[table].truncate().boxed().await?;
                    }
                }
            }
            Message::Other => {}
        }
        Ok(())
    }

    async fn describe(&mut self, relation: &Relation, open: Transaction) -> Result<(), Halt> {
        let previous = self.just_described.take();
        let Some(&table) = self.by_oid.get(&relation.oid) else {
            return previous.map_or(Ok(()), |table| {
                self.tables[table].check_partition(relation.oid, open.commit)
            });
        };

        // The table may have been altered, and the message shows only some ways in which it can be.
        if open.commit >= self.checked_at {
            self.check_catalog().await?;
        }
        self.tables[table].describe(relation);
        self.just_described = Some(table);
        Ok(())
    }

    /// The table that a change is for, unless that is not mirrored or has the transaction already.
    fn touch(&mut self, oid: u32, open: Transaction) -> Option<usize> {
        let index = *self.by_oid.get(&oid)?;
        let table = &mut self.tables[index];
        if open.commit < table.position() {
            return None;
        }
        if !std::mem::replace(&mut table.is_touched, true) {
            self.touched.push(index);
        }
        Some(index)
    }
}

//! What to mirror, and how.

use std::time::Duration;

use glob::Pattern;

use crate::error::{Error, Result};

/// PostgreSQL's names have 63 bytes, and the second publication's adds eight to the slot's.
const MAX_SLOT_NAME_BYTES: usize = 55;
const MIN_MEMORY_BYTES: u64 = 1 << 20;

/// Which tables a [`Mirror`](crate::Mirror) takes, and how it runs.
///
/// A *pattern* is matched against `schema.table`, with `*`, `?` and `[…]` as in file names. One without
/// a dot matches a table of any schema. Names match exactly as the catalog has them, without quotes.
///
/// The methods check nothing. [`Mirror::new`](crate::Mirror::new) checks the options as a whole.
#[derive(Clone, Debug)]
#[must_use]
pub struct MirrorOptions {
    pub(crate) tables: Vec<String>,
    pub(crate) append_only: Vec<String>,
    pub(crate) as_text: Vec<String>,
    pub(crate) slot: Option<String>,
    pub(crate) follows: bool,
    pub(crate) commit_interval: Duration,
    pub(crate) memory_budget_bytes: u64,
    pub(crate) copy_connections: usize,
    pub(crate) retry_for: Duration,
    pub(crate) vacuum_every: Option<Duration>,
}

impl MirrorOptions {
    /// Mirrors every table that has a key, up to the moment at which the run starts.
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            tables: Vec::new(),
            append_only: Vec::new(),
            as_text: Vec::new(),
            slot: None,
            follows: false,
            commit_interval: Duration::from_secs(5),
            memory_budget_bytes: 512 << 20,
            copy_connections: cores.clamp(2, 4),
            retry_for: Duration::from_secs(600),
            vacuum_every: None,
        }
    }

    /// Takes only the tables that match this pattern, or that of another call. A table that an earlier
    /// run took and this one does not stays in the lake as it is.
    pub fn tables(mut self, pattern: impl Into<String>) -> Self {
        self.tables.push(pattern.into());
        self
    }

    /// Also takes the tables that match this pattern, with or without a key, and only their inserts.
    pub fn append_only(mut self, pattern: impl Into<String>) -> Self {
        self.append_only.push(pattern.into());
        self
    }

    /// Stores the columns that match this pattern as the server prints them, for values that their own
    /// Delta type cannot hold. It is matched against `schema.table.column`, and may leave out the schema.
    pub fn as_text(mut self, pattern: impl Into<String>) -> Self {
        self.as_text.push(pattern.into());
        self
    }

    /// Names the slot and the publications of a new mirror: `freshlake` by default. The lake remembers
    /// it. Each lake that one server feeds needs a name of its own.
    pub fn slot(self, name: impl Into<String>) -> Self {
        Self { slot: Some(name.into()), ..self }
    }

    /// Goes on with new changes and tables until the run is [stopped](crate::Mirror::stop_handle).
    pub fn follow(self, follows: bool) -> Self {
        Self { follows, ..self }
    }

    /// Commits each table that has changes at least this often: every 5 s by default.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: interval, ..self }
    }

    /// Sets the [memory that all tables share](freshlake::MemoryBudget): 512 MiB by default. A
    /// transaction that outgrows a sixteenth of it goes to files before it ends.
    pub fn memory_budget_bytes(self, bytes: u64) -> Self {
        Self { memory_budget_bytes: bytes, ..self }
    }

    /// Sets how many connections copy at once. By default there is one for each core, from two to four.
    pub fn copy_connections(self, connections: usize) -> Self {
        Self { copy_connections: connections, ..self }
    }

    /// Sets how long to wait for a server or storage that stops answering: 10 minutes by default. A run's
    /// first connection is not waited for.
    pub fn retry_for(self, patience: Duration) -> Self {
        Self { retry_for: patience, ..self }
    }

    /// Vacuums every table this often, each with its own retention.
    pub fn vacuum_every(self, interval: Duration) -> Self {
        Self { vacuum_every: Some(interval), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let rules = [
            (
                self.slot.as_deref().is_none_or(is_slot_name),
                "a slot's name must be 1 to 55 lowercase letters, digits and underscores, and not start with a digit",
            ),
            (!self.commit_interval.is_zero(), "the commit interval must be more than zero"),
            (
                self.vacuum_every != Some(Duration::ZERO),
                "the time between vacuums must be more than zero",
            ),
            (
                self.memory_budget_bytes >= MIN_MEMORY_BYTES,
                "the memory budget must be at least 1 MiB",
            ),
            ((1..=64).contains(&self.copy_connections), "a copy must have 1 to 64 connections"),
        ];
        match rules.into_iter().find(|(is_kept, _)| !is_kept) {
            Some((_, reason)) => Err(Error::InvalidOption { reason: reason.into() }),
            None => Ok(()),
        }
    }
}

impl Default for MirrorOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Such a name is safe in any statement, and so is one that was read back from the lake.
pub(crate) fn is_slot_name(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.len() <= MAX_SLOT_NAME_BYTES
        && name.bytes().all(is_allowed)
}

pub(crate) fn patterns(texts: &[String]) -> Result<Vec<Pattern>> {
    let parse = |text: &String| {
        Pattern::new(text).map_err(|error| Error::InvalidOption {
            reason: format!("`{text}` is no pattern: {}", error.msg),
        })
    };
    texts.iter().map(parse).collect()
}

//! When a writer commits, and how much it holds.

use std::time::Duration;

use freshlake_core::Result;
use freshlake_core::internal::error::invalid_definition;

use crate::CompactOptions;
use crate::sequence::Role;

/// `freshlake::WriterOptions` builds these, and documents each.
#[derive(Clone)]
pub struct Settings {
    pub commit_rows: u64,
    pub commit_bytes: u64,
    pub commit_interval: Duration,
    pub is_manual: bool,
    pub compaction: Option<CompactOptions>,
    pub memory_budget_bytes: u64,
    pub max_wait: Duration,
    pub skips_replayed: bool,
    pub role: Role,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            commit_rows: 1_000_000,
            commit_bytes: 64 << 20,
            commit_interval: Duration::from_secs(5),
            is_manual: false,
            compaction: Some(CompactOptions::incremental()),
            memory_budget_bytes: 256 << 20,
            max_wait: Duration::from_secs(120),
            skips_replayed: false,
            role: Role::Owner,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        let must_be_positive = [
            ("commit_rows", self.commit_rows > 0),
            ("commit_bytes", self.commit_bytes > 0),
            ("commit_interval", !self.commit_interval.is_zero()),
            ("memory_budget_bytes", self.memory_budget_bytes > 0),
        ];
        for (name, is_positive) in must_be_positive {
            if !is_positive {
                return Err(invalid_definition(name, "it must be more than zero"));
            }
        }
        if self.skips_replayed && !self.role.owns_shards() {
            let reason =
                "it needs watermarks, which a shared writer does not keep; use checked positions";
            return Err(invalid_definition("skip_replayed", reason));
        }
        Ok(())
    }
}

//! Everything that makes a version of a Freshlake table.
//!
//! Depend on the `freshlake` crate, which re-exports what is public here.
//!
//! ```
//! use freshlake_committer::Prepared;
//!
//! // A coordinator reads what its workers sent, and refuses damaged bytes.
//! assert!(Prepared::from_bytes(b"not a prepared commit").is_err());
//! ```
//!
//! # How the crate is laid out
//!
//! Every operation first writes its files, which changes nothing that a reader sees. It then
//! describes its change as `edits`, and `publish` puts those into the log as one entry. Operations
//! differ in what they do when another commit has come first:
//!
//! | Operation | Modules | When another commit has come first |
//! |---|---|---|
//! | Committing a writer's rows | `writer`, `prepared`, `sequence`, `stream` | It searches for its keys again, and `folds` again those that have changed |
//! | Deleting and updating | `row_edit`, `update` | It is rebased, or has a conflict |
//! | Compacting | `compact`, `composition` | It is rebased, or has a conflict |
//! | Altering and restoring | `alter` | It keeps its rewritten files, and rewrites the new ones |
//! | Adding columns | `columns` | It checks the columns again |
//!
//! `rebase` and `winner` hold the steps of rebasing. `vacuum` removes files, and makes no version.
//!
//! Some futures are boxed only to hide their types. A caller that spawns a write would otherwise pass
//! the compiler's recursion limit in proving it `Send`.

#![allow(missing_docs, reason = "most is internal; `cargo xtask lint` checks the rest")]

mod alter;
mod checkpoints;
mod columns;
mod compact;
mod composition;
mod create;
mod edits;
mod folds;
mod local_value;
mod plan;
mod positions;
mod prepared;
mod publish;
mod rebase;
mod replace;
mod rewrite;
mod row_edit;
mod sequence;
mod side_files;
mod split_keys;
mod staged;
mod stream;
mod tombstones;
mod update;
mod vacuum;
mod winner;
mod writer;

pub use alter::AlterReport;
pub use compact::{CompactOptions, CompactionPlan, CompactionReport, PendingCompaction};
pub use prepared::Prepared;
pub use row_edit::{EditReport, PendingEdit};
pub use staged::{CommitOptions, Staged};
pub use stream::CommitOutcome;
pub use vacuum::{VacuumOptions, VacuumReport};
pub use winner::ConflictRules;
pub use writer::{LastCommit, StageOptions, Staging, WriterFailure, WriterStatus};

/// What only Freshlake's own crates need. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::alter::{alter, restore};
    pub use crate::columns::add_columns;
    pub use crate::compact::{compact, plan as plan_compaction};
    pub use crate::composition::Composition;
    pub use crate::create::create;
    pub use crate::row_edit::{edit, plan_edit};
    pub use crate::sequence::Role;
    pub use crate::split_keys::count_split_keys;
    pub use crate::stream::{commit, commit_staged};
    pub use crate::vacuum::vacuum;
    pub use crate::writer::{Settings, TailUsage, Totals, Writer, stage, view_with_tail};
}

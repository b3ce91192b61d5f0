//! What a mirror tells its observer, and its caller at the end.

use std::sync::Arc;

use freshlake::Writer;

/// Something that a mirror reports to its [observer](crate::Mirror::on_event). Tables are named as
/// `schema.table`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something is left out, or has failed and will be tried again. The mirror goes on.
    #[non_exhaustive]
    Warning {
        /// What to tell the user.
        message: String,
    },
    /// Tables are about to be copied. The copy begins once the transactions that are open now have ended.
    #[non_exhaustive]
    CopyStarted {
        /// How many.
        tables: u64,
    },
    /// A table that the lake has already is among them.
    #[non_exhaustive]
    CopyingAgain {
        /// The table.
        table: String,
        /// Why, as in "its key has changed".
        reason: String,
    },
    /// More rows are copied. They need not be committed yet.
    #[non_exhaustive]
    CopyProgress {
        /// An estimate of how much of `total_bytes` is done.
        done_bytes: u64,
        /// The size of the tables at the source.
        total_bytes: u64,
        /// The rows so far, of all tables.
        rows: u64,
    },
    /// A table's copy is committed.
    #[non_exhaustive]
    TableCopied {
        /// The table.
        table: String,
        /// How many rows it has.
        rows: u64,
    },
    /// The copy has ended, for whatever reason.
    CopyEnded,
    /// A table has gained columns, without a copy.
    #[non_exhaustive]
    ColumnsAdded {
        /// The table.
        table: String,
        /// Their names.
        columns: Vec<String>,
    },
    /// The mirror is reading changes from its slot. This comes again after each pause.
    Streaming,
}

/// What a run did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many tables it kept equal to their sources at its end.
    pub tables: u64,
    /// How many copies of tables it made.
    pub copies: u64,
    /// The rows that it wrote, copied ones and deletes included.
    pub rows: u64,
    /// How many commits of rows it made, in all tables.
    pub commits: u64,
}

/// A writer that a mirror has opened, as [`on_writer`](crate::Mirror::on_writer) shows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OpenedWriter<'a> {
    /// The name of its schema's folder in the lake.
    pub schema: &'a str,
    /// The name of its table's folder in that one.
    pub table: &'a str,
    /// Keep only a weak reference, and do not write through it.
    pub writer: &'a Arc<Writer>,
}

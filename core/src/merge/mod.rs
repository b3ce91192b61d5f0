//! Which write of a key wins. No other module knows.
//!
//! **The rule:** of all the writes of a key, the one with the greatest offset wins. If that is an
//! upsert its row stands, and if it is a delete the key has no row. Any write in the tail also
//! hides the committed row with its key. [`Write`](write::Write) states the rule, and everything else here
//! applies it, for scans, lookups and prepares alike.
//!
//! A table with *merge rules* has a wider law in its place, under which a write may be ignored, or
//! combined with the row before it. That is [`fold`].
//!
//! A table's mode decides *when* the rule is applied, which is its [`Strategy`]:
//!
//! | Strategy | A write | A read or a prepare |
//! |---|---|---|
//! | [`KeepAll`](Strategy::KeepAll) | Stores its rows | Takes every row |
//! | [`MergeOnRead`](Strategy::MergeOnRead) | Sorts its rows by key | Merges the sorted batches: [`on_read`] |
//! | [`Fold`](Strategy::Fold) | The same | Merges them, and [`fold`]s them over the committed rows |
//! | [`Mask`](Strategy::Mask) | Notes which earlier rows lose: [`masks`] | Filters those out |

pub mod fold;
pub mod masks;
pub mod on_read;
pub mod window;
mod write;

use freshlake_store_api::RowOrder;

pub use self::write::is_upsert;
use crate::table::{Mode, TableConfig};

/// How a table finds the winning writes in its tail.
///
/// Match on this, and not on [`Mode`]: it is exhaustive, so a new strategy cannot be overlooked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Rows have no key, so none replaces another.
    KeepAll,
    /// Each batch is stored in key order, and readers merge the batches.
    MergeOnRead,
    /// The same, but a write may depend on the committed row, so no write is dropped before the commit.
    Fold,
    /// Batches are stored in write order, and the writer keeps an index of the rows that lost.
    Mask,
}

impl Strategy {
    pub fn of(config: &TableConfig) -> Self {
        match config.mode() {
            Mode::Append => Self::KeepAll,
            Mode::PrimaryKey if config.internal.rules.is_empty() => Self::MergeOnRead,
            Mode::PrimaryKey => Self::Fold,
            Mode::Deduplicate => Self::Mask,
        }
    }

    /// Whether stored batches and data files have their rows in key order.
    pub fn sorts_by_key(self) -> bool {
        match self {
            Self::MergeOnRead | Self::Fold => true,
            Self::KeepAll | Self::Mask => false,
        }
    }
}

/// The order that a table's stores keep their rows in.
pub fn row_order(config: &TableConfig) -> RowOrder {
    if Strategy::of(config).sorts_by_key() {
        RowOrder::ByKey(config.internal.key_columns.clone())
    } else {
        RowOrder::ByOffset
    }
}

//! Paged row changes between the versions of a Freshlake table.
//!
//! Depend on the `freshlake` crate, which re-exports what is public here.
//!
//! ```
//! use freshlake_changefeed::{ChangeKind, FeedOptions};
//!
//! let deletes = FeedOptions::new().start_at(7).kinds([ChangeKind::Delete]).max_changes(500);
//! ```

mod cancel;
mod candidates;
mod cursor;
mod diff;
mod feed;
mod key_order;
mod options;
mod stats;
mod touched;
mod window;

pub use cursor::Cursor;
pub use feed::{ChangeFeed, Page};
pub use options::{ChangeKind, FeedOptions};
pub use stats::{FeedPath, FeedStats};

/// What only Freshlake's own crates need. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::feed::{baseline, open};
}

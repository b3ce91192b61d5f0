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

#![allow(missing_docs, reason = "most of it is internal; `cargo xtask lint` checks what is public")]

mod columns;
mod create;
mod edits;
mod prepare;
mod prepared;
mod publish;
mod sequence;
mod stream;

pub use prepared::Prepared;
pub use stream::CommitOutcome;

/// What only Freshlake's own crates need. None of it is stable.
#[doc(hidden)]
pub mod internal {
    pub use crate::columns::add_columns;
    pub use crate::create::create;
    pub use crate::prepare::{Audience, prepare};
    pub use crate::stream::commit;
}

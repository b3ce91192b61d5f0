//! Freshlake's table format and read path: the Delta log, data files, the key index, the tail and
//! scans over them.
//!
//! Depend on the `freshlake` crate, which re-exports what is public here.
//!
//! ```
//! use freshlake_core::{TableDefinition, parse_schema};
//!
//! let orders = TableDefinition::new(parse_schema("id long, amount decimal(9,2)")?).key(["id"]);
//! # Ok::<(), freshlake_core::Error>(())
//! ```

#![allow(missing_docs, reason = "most is internal; `cargo xtask lint` checks the rest")]

mod bytes_reader;
mod cache;
mod checksum;
mod config;
mod data_file;
mod definition;
mod deletion_vector;
mod env;
mod envelope;
mod error;
mod expr;
mod features;
mod file_stats;
mod history;
mod index;
mod lake;
mod limits;
mod location;
mod log;
mod merge;
mod parquet;
mod partition;
mod properties;
mod read;
mod schema;
mod snapshot;
mod state;
mod storage;
mod tail;
mod tasks;
mod variant;
mod verify;
mod version;
mod written;

pub use config::TableConfig;
pub use definition::{Mode, Routing, TableDefinition};
pub use error::{Error, ErrorKind, Result, RowProblem};
pub use expr::{Expr, col, lit};
pub use history::CommitInfo;
pub use location::Location;
pub use read::counters::ScanStats;
pub use read::scan::{RowStream, Scan, Split};
pub use read::view::ReadView;
pub use schema::ddl::parse_schema;
pub use schema::variant_field;
pub use snapshot::{FileInfo, Snapshot};
pub use tail::write_batch::{WriteBatch, WriteReceipt};
pub use verify::VerifyReport;
pub use version::Version;

use lake::Lake;

/// What only Freshlake's own crates need. None of it is stable.
#[doc(hidden)]
pub mod internal {
    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }

    expose!(
        bytes_reader,
        checksum,
        config,
        data_file,
        definition,
        deletion_vector,
        env,
        envelope,
        error,
        expr,
        features,
        file_stats,
        history,
        index,
        lake,
        limits,
        log,
        merge,
        parquet,
        partition,
        properties,
        read,
        schema,
        state,
        storage,
        tail,
        tasks,
        variant,
        verify,
        written
    );
}

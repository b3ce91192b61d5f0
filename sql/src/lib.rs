//! SQL over Freshlake tables with DataFusion.
//!
//! Register a [`FreshlakeProvider`] with a DataFusion session, and query it like any other table. A
//! provider that is made from a writer also sees the rows that are not yet committed.
//!
//! ```
//! use std::sync::Arc;
//! use freshlake_sql::FreshlakeProvider;
//! use freshlake_sql::datafusion::prelude::SessionContext;
//!
//! async fn totals(writer: Arc<freshlake::Writer>) -> Result<(), Box<dyn std::error::Error>> {
//!     let session = SessionContext::new();
//!     session.register_table("orders", Arc::new(FreshlakeProvider::from_writer(writer)))?;
//!     session.sql("SELECT status, sum(amount) FROM orders GROUP BY status").await?.show().await?;
//!     Ok(())
//! }
//! ```

mod filter;
mod provider;
mod sink;
mod source;
mod statistics;

use datafusion::error::DataFusionError;

pub use datafusion;
pub use provider::FreshlakeProvider;

/// Wraps an error so that the caller of a query can downcast it to [`freshlake::Error`] again.
fn to_datafusion_error(error: freshlake::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The manual's examples run as this crate's doctests, since it sits above the libraries that they
/// use. The plugin guide also builds the command, so `cli` runs that one.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident = $path:literal,)*) => {
            $(
                #[doc = include_str!(concat!("../../", $path))]
                mod $name {}
            )*
        };
    }

    pages! {
        readme = "README.md",
        alter = "docs/alter.md",
        changes = "docs/changes.md",
        exactly_once = "docs/exactly-once.md",
        maintenance = "docs/maintenance.md",
        merge_rules = "docs/merge-rules.md",
        modes = "docs/modes.md",
        queries = "docs/queries.md",
        stores = "docs/stores.md",
        writers = "docs/writers.md",
    }
}

//! SQL over Freshlake tables with DataFusion.
//!
//! A [`Catalog`] names the tables in a folder, and a [`Session`] runs statements over them:
//!
//! ```
//! use freshlake_sql::{Catalog, Session, Statement};
//!
//! async fn close_orders() -> freshlake_sql::Result<u64> {
//!     let session = Session::new(Catalog::new("lake"));
//!     let update = Statement::parse("UPDATE orders SET status = 'closed' WHERE amount = 0")?;
//!     session.write(&update).await
//! }
//! ```
//!
//! Or register a [`FreshlakeProvider`] with a DataFusion session of your own, and query it like any other
//! table. A provider that is made from a writer also sees the rows that are not yet committed.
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

mod cast;
mod catalog;
mod error;
mod filter;
mod interrupt;
mod lake;
mod name;
mod numbers;
mod provider;
mod query;
mod session;
mod sink;
mod source;
mod statement;
mod statistics;
mod write;

use datafusion::error::DataFusionError;

pub use catalog::Catalog;
pub use datafusion;
pub use error::{Error, Result};
pub use name::TableName;
pub use provider::FreshlakeProvider;
pub use session::Session;
pub use statement::Statement;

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
        sql = "docs/sql.md",
        stores = "docs/stores.md",
        writers = "docs/writers.md",
    }
}

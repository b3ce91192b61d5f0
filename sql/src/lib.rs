//! SQL over Freshlake tables with DataFusion. Over a writer, each query sees the uncommitted rows.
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

pub use datafusion;
pub use provider::FreshlakeProvider;

fn external(error: freshlake::Error) -> datafusion::error::DataFusionError {
    datafusion::error::DataFusionError::External(Box::new(error))
}

/// The manual's examples run as this crate's doctests, since it sits above every other library.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident = $path:literal,)*) => { $(#[doc = include_str!(concat!("../../", $path))] mod $name {})* };
    }

    pages! {
        readme = "README.md",
        changes = "docs/changes.md",
        exactly_once = "docs/exactly-once.md",
        maintenance = "docs/maintenance.md",
        modes = "docs/modes.md",
        plugins = "docs/plugins.md",
        queries = "docs/queries.md",
        stores = "docs/stores.md",
    }
}

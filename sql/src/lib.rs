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

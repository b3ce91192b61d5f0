//! Keeping a store's file and CPU work off the async runtime.

use crate::{StoreError, StoreResult};

/// Runs work that may block on a thread of its own. Call it within a Tokio runtime, as every
/// method of a store is.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::other)?
}

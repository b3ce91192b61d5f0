//! Keeping a store's file and CPU work off the async runtime.

use crate::{StoreError, StoreResult};

/// Runs work that may block on one of Tokio's blocking threads, and waits for its result.
///
/// Work that has started runs to its end even if the returned future is dropped.
///
/// # Errors
/// The work's own error, or [`StoreError::Other`] if it panics or the runtime shuts down first.
///
/// # Panics
/// If it is polled outside a Tokio runtime. The engine polls a store's futures and streams inside
/// one.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    let task = tokio::task::spawn_blocking(work);
    task.await.map_err(StoreError::other)?
}

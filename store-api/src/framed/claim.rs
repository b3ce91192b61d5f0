//! A durable factory's exclusive hold on its folder.
//!
//! Two writers that shared a folder would commit each other's rows. There are two ways in which
//! that could happen, and a guard for each:
//!
//! - A second factory opens the folder. The store's own file lock refuses it, and
//!   [`open_when_free`] retries for a moment in case the first is about to let go.
//! - A second writer is given the same factory, which already has the file lock.
//!   [`Claim::take_first`] refuses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{StoreError, StoreResult, blocking};

/// How long to wait for a folder that is in use.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Opens a store's folder on a blocking thread, and retries for a moment if it is in use.
///
/// A writer that was just dropped holds the folder until its runtime has ended its tasks. `open`
/// must take the store's lock without waiting, and return [`StoreError::InUse`] if it is held.
///
/// # Errors
/// [`StoreError::InUse`] if the folder is still in use after two seconds. Any other error of
/// `open` is returned at once.
pub async fn open_when_free<T: Send + 'static>(
    open: impl Fn() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    blocking(move || {
        let deadline = Instant::now() + OPEN_TIMEOUT;
        loop {
            match open() {
                Err(StoreError::InUse { .. }) if Instant::now() < deadline => {
                    std::thread::sleep(RETRY_INTERVAL);
                }
                result => return result,
            }
        }
    })
    .await
}

/// A locked resource, such as a folder or a database, that one writer may use until it closes.
///
/// A durable factory keeps one. It calls [`take_first`](Self::take_first) in `list_shards`,
/// [`get`](Self::get) in `open_shard`, and [`release`](Self::release) in `close`.
#[derive(Debug)]
pub struct Claim<T> {
    /// Where the resource is, for error messages.
    location: String,
    /// `None` once the claim is released.
    resource: Mutex<Option<Arc<T>>>,
    has_writer: AtomicBool,
}

impl<T: Send + Sync + 'static> Claim<T> {
    /// Holds a resource that the caller has locked, and that unlocks itself when it is dropped.
    ///
    /// `location` names the resource in error messages.
    pub fn new(location: String, resource: T) -> Self {
        let resource = Mutex::new(Some(Arc::new(resource)));
        Self { location, resource, has_writer: AtomicBool::new(false) }
    }

    /// A handle to the resource.
    ///
    /// # Errors
    /// If the claim has been released.
    pub fn get(&self) -> StoreResult<Arc<T>> {
        let resource = self.resource.lock().clone();
        resource.ok_or_else(|| {
            StoreError::other(format!("the store in {} is closed; open it again", self.location))
        })
    }

    /// Like [`get`](Self::get), but succeeds only once.
    ///
    /// A factory uses this in `list_shards`, which each writer calls once and before anything else.
    ///
    /// # Errors
    /// If the claim has been released, or [`StoreError::InUse`] if a writer has taken it before.
    pub fn take_first(&self) -> StoreResult<Arc<T>> {
        let resource = self.get()?;
        let had_writer = self.has_writer.swap(true, Ordering::AcqRel);
        if had_writer {
            return Err(StoreError::InUse { location: self.location.clone() });
        }
        Ok(resource)
    }

    /// Gives up the claim. The resource is dropped with the last handle to it.
    ///
    /// # Errors
    /// If dropping the resource panics, or the runtime is shutting down.
    pub async fn release(&self) -> StoreResult<()> {
        let resource = self.resource.lock().take();

        // Dropping the resource closes its files, which may block.
        blocking(move || {
            drop(resource);
            Ok(())
        })
        .await
    }
}

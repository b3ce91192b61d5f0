//! A durable factory's hold on its folder.

#![allow(missing_docs, reason = "internal")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{StoreError, StoreResult, blocking};

/// Opens a store's folder on a blocking thread, and waits a moment if it is in use.
///
/// A writer that was just dropped holds the folder until its runtime has ended its tasks.
pub async fn open_when_free<T: Send + 'static>(
    open: impl Fn() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    const PATIENCE: Duration = Duration::from_secs(2);
    const PAUSE: Duration = Duration::from_millis(5);
    blocking(move || {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match open() {
                Err(StoreError::InUse { .. }) if Instant::now() < deadline => {
                    std::thread::sleep(PAUSE)
                }
                opened => return opened,
            }
        }
    })
    .await
}

/// Something locked, which one writer may use until it closes.
#[derive(Debug)]
pub struct Claim<T> {
    location: String,
    held: Mutex<Option<Arc<T>>>,
    is_taken: AtomicBool,
}

impl<T: Send + Sync + 'static> Claim<T> {
    pub fn new(location: String, held: T) -> Self {
        Self { location, held: Mutex::new(Some(Arc::new(held))), is_taken: AtomicBool::new(false) }
    }

    pub fn get(&self) -> StoreResult<Arc<T>> {
        self.held.lock().clone().ok_or_else(|| {
            StoreError::other(format!("the store in {} is closed; open it again", self.location))
        })
    }

    /// For a writer's first call. A file lock would not keep out a second writer with this very factory.
    pub fn take_first(&self) -> StoreResult<Arc<T>> {
        let held = self.get()?;
        if self.is_taken.swap(true, Ordering::AcqRel) {
            Err(StoreError::InUse { location: self.location.clone() })
        } else {
            Ok(held)
        }
    }

    pub async fn release(&self) -> StoreResult<()> {
        let held = self.held.lock().take();
        blocking(move || {
            drop(held);
            Ok(())
        })
        .await
    }
}

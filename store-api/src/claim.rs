//! A durable factory's hold on its folder.

#![allow(missing_docs, reason = "internal")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::{StoreError, StoreResult, blocking};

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

//! Counting bytes for as long as anything holds them, be it a store or a view.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Sums the bytes of the [`Charge`]s that are alive. Clones share the sum.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    total: Arc<AtomicU64>,
}

impl Meter {
    pub fn bytes(&self) -> u64 {
        self.total.load(Ordering::Acquire)
    }

    pub fn charge(&self, bytes: u64) -> Charge {
        self.total.fetch_add(bytes, Ordering::AcqRel);
        Charge { meter: self.clone(), bytes }
    }
}

/// Bytes that count toward a [`Meter`] until this is dropped.
#[derive(Debug)]
pub struct Charge {
    meter: Meter,
    pub bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.total.fetch_sub(self.bytes, Ordering::AcqRel);
    }
}

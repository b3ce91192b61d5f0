//! How far a copy has come.

use std::sync::{Mutex, PoisonError};

use crate::context::Observer;
use crate::event::Event;

/// It tells the observer of each step, and of the copy's end when it is dropped.
pub struct Progress {
    observer: Observer,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    done_bytes: u64,
    total_bytes: u64,
    rows: u64,
}

impl Progress {
    pub fn new(observer: Observer) -> Self {
        Self { observer, counts: Mutex::default() }
    }

    pub fn expect(&self, bytes: u64) {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner).total_bytes += bytes;
    }

    pub fn advance(&self, bytes: u64, rows: u64) {
        // The lock is held throughout, so that the observer never sees the counts fall.
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        counts.done_bytes += bytes;
        counts.rows += rows;
        let Counts { done_bytes, total_bytes, rows } = *counts;
        (self.observer)(Event::CopyProgress { done_bytes, total_bytes, rows });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        (self.observer)(Event::CopyEnded);
    }
}

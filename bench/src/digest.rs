//! Checks the benchmark's answers without having to sort them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use freshlake::arrow::array::{AsArray, RecordBatch};
use freshlake::arrow::datatypes::{Date32Type, Float64Type, Int32Type, TimestampMicrosecondType};

use crate::workload::longs;

/// A summary of some of the workload's rows that does not depend on their order.
#[derive(Default, PartialEq, Eq)]
pub struct Digest {
    rows: usize,
    /// Each row is hashed as a whole, so values that end up in the wrong row change the sum.
    sum_of_hashes: u64,
}

impl Digest {
    pub fn of(batches: &[RecordBatch]) -> Self {
        Self::of_matching(batches, |_, _| true)
    }

    /// The digest of the rows for which `is_match(batch, row)` holds.
    pub fn of_matching(
        batches: &[RecordBatch],
        is_match: impl Fn(&RecordBatch, usize) -> bool,
    ) -> Self {
        let mut digest = Self::default();
        for batch in batches {
            digest.add_matching(batch, |row| is_match(batch, row));
        }
        digest
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        self.add_matching(batch, |_| true);
    }

    fn add_matching(&mut self, batch: &RecordBatch, is_match: impl Fn(usize) -> bool) {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let ids = longs(batch, "id");
        let offsets = longs(batch, "offset");
        let amounts = batch["amount"].as_primitive::<Float64Type>();
        let customers = customers_as_longs(batch);
        let times = batch["updated"].as_primitive::<TimestampMicrosecondType>();
        let statuses = batch["status"].as_string::<i32>();
        let notes = batch["note"].as_string::<i32>();
        // Only the workload of keys across partitions has this column.
        let days = batch.column_by_name("day").map(|days| days.as_primitive::<Date32Type>());

        for row in (0..batch.num_rows()).filter(|&row| is_match(row)) {
            let hash = hasher.hash_one((
                ids[row],
                offsets[row],
                amounts.value(row).to_bits(),
                customers[row],
                times.value(row),
                statuses.value(row),
                notes.value(row),
                days.map(|days| days.value(row)),
            ));
            self.rows += 1;
            self.sum_of_hashes = self.sum_of_hashes.wrapping_add(hash);
        }
    }
}

/// The `alter` extra widens this column, and the rows must have the same digest afterwards.
fn customers_as_longs(batch: &RecordBatch) -> Vec<i64> {
    match batch["customer"].as_primitive_opt::<Int32Type>() {
        Some(customers) => customers.values().iter().copied().map(i64::from).collect(),
        None => longs(batch, "customer").to_vec(),
    }
}

//! `ReadView::get`: the rows of some keys, in the order of those keys.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::internal::{Gather, Keys, batch_bytes};

use super::lookup;
use super::plan::Plan;
use super::view::ReadView;
use crate::base::counters::Counters;
use crate::base::error::invalid_argument;
use crate::base::{Error, Result, RowProblem, tasks};
use crate::schema::conform::{Provenance, conform_batch};

pub async fn get(view: &ReadView, keys: &RecordBatch, counters: Counters) -> Result<RecordBatch> {
    let config = view.snapshot().config();
    let wanted = key_columns(keys, &config.internal.key_schema)?;
    let plan = Plan::new(view.lake(), config, None, None, counters)?;

    let mut found = lookup::find(view, &plan, &wanted).await?;
    found.retain(|batch| batch.num_rows() > 0);

    // The result for a single key needs no ordering.
    if let [only] = &found[..]
        && wanted.num_rows() == 1
    {
        return Ok(only.clone());
    }
    let work_bytes = found.iter().chain([&wanted]).map(batch_bytes).sum();
    tasks::cpu(work_bytes, move || in_order_of(&wanted, found, &plan)).await
}

/// Gathers into one batch, for each key of `wanted` in turn, the rows of `found` that have it.
fn in_order_of(wanted: &RecordBatch, found: Vec<RecordBatch>, plan: &Plan) -> Result<RecordBatch> {
    let layout = &plan.config.internal;

    // The key of each found row, and where the row is: its batch, and its row in that batch.
    let mut found_keys = Keys::default();
    let mut places: Vec<(u32, u32)> = Vec::new();
    for (batch, batch_index) in found.iter().zip(0..) {
        found_keys.extend_from(&layout.keys_of(batch)?, 0..batch.num_rows());
        places.extend((0..batch.num_rows() as u32).map(|row| (batch_index, row)));
    }
    let order = found_keys.sorted_rows();
    let sorted_keys = found_keys.take(&order);

    // A key can have several rows, for instance if another engine appended to the table.
    let wanted_keys = layout.keys_of(wanted)?;
    let mut picks = Vec::new();
    for key in wanted_keys.iter() {
        let mut rank = sorted_keys.seek(0, key);
        while rank < sorted_keys.len() && sorted_keys.get(rank) == key {
            picks.push(places[order[rank] as usize]);
            rank += 1;
        }
    }

    // With no limit on rows or bytes, the first batch holds every pick.
    match Gather::new(found, picks, usize::MAX, usize::MAX).next() {
        Some(batch) => Ok(batch?),
        None => Ok(RecordBatch::new_empty(plan.schema.clone())),
    }
}

/// The key's columns of a caller's batch, in key order and with the table's types.
fn key_columns(keys: &RecordBatch, key_schema: &SchemaRef) -> Result<RecordBatch> {
    if key_schema.fields().is_empty() {
        return Err(invalid_argument(
            "an append table has no key to look up; scan it with a filter",
        ));
    }

    let mut positions = Vec::new();
    for field in key_schema.fields() {
        let Some((position, _)) = keys.schema_ref().fields().find(field.name()) else {
            return Err(Error::SchemaMismatch {
                column: field.name().clone(),
                reason: "is part of the key, but is not among the columns given".into(),
            });
        };
        if let Some(nulls) = keys.column(position).logical_nulls()
            && let Some(row) = nulls.iter().position(|is_valid| !is_valid)
        {
            let problem = RowProblem::NullKey { column: field.name().clone() };
            return Err(Error::InvalidRow { row, problem });
        }
        positions.push(position);
    }
    conform_batch(&keys.project(&positions)?, key_schema, Provenance::Caller)
}

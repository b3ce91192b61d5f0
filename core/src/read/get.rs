//! `ReadView::get`: the rows of some keys, in the order of those keys.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use freshlake_store_api::internal::{Gather, Keys, batch_bytes};

use super::lookup;
use super::plan::Plan;
use crate::base::counters::Counters;
use crate::base::error::invalid_argument;
use crate::base::{Error, Result, RowProblem, tasks};
use crate::read::view::ReadView;
use crate::schema::conform::{Source, conform_batch};

pub async fn get(view: &ReadView, keys: &RecordBatch, counters: Counters) -> Result<RecordBatch> {
    let config = view.snapshot().config();
    let (wanted, plan) = (
        key_columns(keys, &config.internal.key_schema)?,
        Plan::new(view.lake(), config, None, None, counters)?,
    );
    let mut found = lookup::find(view, &plan, &wanted).await?;
    found.retain(|batch| batch.num_rows() > 0);
    if let [only] = &found[..]
        && wanted.num_rows() == 1
    {
        return Ok(only.clone());
    }
    let work_bytes = found.iter().chain([&wanted]).map(batch_bytes).sum();
    tasks::cpu(work_bytes, move || in_order_of(&wanted, found, &plan)).await
}

fn in_order_of(wanted: &RecordBatch, found: Vec<RecordBatch>, plan: &Plan) -> Result<RecordBatch> {
    let config = &plan.config;
    let (mut found_keys, mut places) = (Keys::default(), Vec::new());
    for (batch, index) in found.iter().zip(0..) {
        found_keys.extend_from(&config.internal.keys_of(batch)?, 0..batch.num_rows());
        places.extend((0..batch.num_rows() as u32).map(|row| (index, row)));
    }
    let order = found_keys.sorted_rows();
    let (sorted, mut picks) = (found_keys.take(&order), Vec::new());
    for key in config.internal.keys_of(wanted)?.iter() {
        picks.extend(
            (sorted.seek(0, key)..sorted.len())
                .take_while(|&row| sorted.get(row) == key)
                .map(|row| places[order[row] as usize]),
        );
    }
    Ok(Gather::new(found, picks, usize::MAX, usize::MAX)
        .next()
        .unwrap_or_else(|| Ok(RecordBatch::new_empty(plan.schema.clone())))?)
}

fn key_columns(keys: &RecordBatch, key_schema: &SchemaRef) -> Result<RecordBatch> {
    if key_schema.fields().is_empty() {
        return Err(invalid_argument(
            "an append table has no key to look up; scan it with a filter",
        ));
    }
    let position =
        |field: &arrow::datatypes::FieldRef| match keys.schema_ref().fields().find(field.name()) {
            None => Err(Error::SchemaMismatch {
                column: field.name().clone(),
                reason: "is part of the key, but is not among the columns given".into(),
            }),
            Some((index, _)) => match keys
                .column(index)
                .logical_nulls()
                .and_then(|nulls| nulls.iter().position(|is_valid| !is_valid))
            {
                Some(row) => Err(Error::InvalidRow {
                    row,
                    problem: RowProblem::NullKey { column: field.name().clone() },
                }),
                None => Ok(index),
            },
        };
    conform_batch(
        &keys.project(&key_schema.fields().iter().map(position).collect::<Result<Vec<_>>>()?)?,
        key_schema,
        Source::Caller,
    )
}

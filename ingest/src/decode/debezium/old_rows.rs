//! Which columns count in an event's old row, and what becomes of that row once they are computed.
//!
//! An old row needs only its key and its sequence value. Where those are computed, it keeps the
//! columns that they are computed from. Whether an update changes a computed key shows only after
//! the expressions have run. So the decoder gives an old row whenever an input of the key changes,
//! and [`OldColumns::settle`] takes it out again if the key is the same. Until then, the problems
//! that come only of having an old row are kept apart from the others.

use std::collections::HashSet;

use freshlake::TableConfig;
use freshlake::arrow::array::{Array, BooleanArray, RecordBatch};
use freshlake::arrow::compute::nullif;
use freshlake::arrow::error::ArrowError;

use super::fillers::refuse_filled_inputs;
use crate::decode::cells::Problem;
use crate::decode::compute::{Computed, Failure, Lineage};
use crate::decode::hashes::key_hashes;
use crate::decode::shaped::Shaped;

/// Where the key and the sequence value of an old row come from.
pub struct OldColumns {
    pub(super) key: Lineage,
    pub(super) sequence: Lineage,
}

impl OldColumns {
    pub fn new(key: &[String], sequence_column: Option<&str>, computed: &Computed) -> Self {
        let sequence: Vec<String> = sequence_column.into_iter().map(str::to_owned).collect();
        Self { key: computed.lineage(key), sequence: computed.lineage(&sequence) }
    }

    /// Finishes the old rows of a batch whose columns have just been computed from `inputs`, and
    /// adds the problems that count. Those in `if_moved` count if their update changes its key.
    pub fn settle(
        &self,
        shaped: &mut Shaped,
        inputs: &RecordBatch,
        failures: Vec<Failure>,
        if_moved: Vec<Problem>,
        config: &TableConfig,
    ) -> freshlake::Result<()> {
        let mut of_old_rows = if_moved;
        if let Some(column) = config.sequence_column()
            && self.sequence.is_computed()
        {
            let inputs = self.sequence_inputs(inputs)?;
            of_old_rows.extend(refuse_filled_inputs(&inputs, &shaped.rows)?);
            if inputs.num_columns() > 0 && !self.sequence.reads_metadata() {
                clear_unknown_values(shaped, column, &inputs)?;
            }
        }

        for Failure { row, column, message } in failures {
            let row = shaped.rows[row];
            let problem = Problem::new(row.record, Some(&column), message);
            if row.kind.is_upsert() {
                shaped.problems.push(problem);
            } else if self.key.computes(&column) || self.sequence.computes(&column) {
                of_old_rows.push(problem);
            }
        }

        if self.key.is_computed() {
            let unmoved = unmoved_records(shaped, config)?;
            of_old_rows.retain(|problem| !unmoved.contains(&problem.record));
            shaped.retain_rows(|row| row.kind.is_upsert() || !unmoved.contains(&row.record))?;
        }
        shaped.problems.extend(of_old_rows);
        Ok(())
    }

    /// The inputs of the sequence column that the source may not have logged. It logs the key's.
    fn sequence_inputs(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let mut positions = Vec::new();
        for name in &self.sequence.inputs {
            if !self.key.inputs.contains(name) {
                positions.push(batch.schema_ref().index_of(name)?);
            }
        }
        batch.project(&positions)
    }
}

/// Gives null to the old rows that have none of a column's inputs. A value that an expression makes
/// up for them, as `coalesce` does, would have their deletes dropped as late.
fn clear_unknown_values(
    shaped: &mut Shaped,
    column: &str,
    inputs: &RecordBatch,
) -> Result<(), ArrowError> {
    let lacks_inputs = |row: usize| inputs.columns().iter().all(|values| values.is_null(row));
    let numbered = shaped.rows.iter().enumerate();
    let is_unknown: BooleanArray =
        numbered.map(|(index, row)| Some(!row.kind.is_upsert() && lacks_inputs(index))).collect();

    let position = shaped.batch.schema_ref().index_of(column)?;
    let mut columns = shaped.batch.columns().to_vec();
    columns[position] = nullif(&columns[position], &is_unknown)?;
    shaped.batch = RecordBatch::try_new(shaped.batch.schema(), columns)?;
    Ok(())
}

/// The updates whose old row has nothing to delete, since it has the new row's key or no whole key.
fn unmoved_records(shaped: &Shaped, config: &TableConfig) -> freshlake::Result<HashSet<usize>> {
    let Shaped { batch, rows, .. } = shaped;
    // Only an update gives two rows.
    let old_rows: Vec<usize> = (0..rows.len().saturating_sub(1))
        .filter(|&row| rows[row].record == rows[row + 1].record)
        .collect();
    if old_rows.is_empty() {
        return Ok(HashSet::new());
    }

    let keys = key_hashes(batch, config)?;
    let key_columns: Vec<_> =
        config.key().iter().filter_map(|name| batch.column_by_name(name)).collect();
    let mut unmoved = HashSet::new();
    for row in old_rows {
        if keys[row] == keys[row + 1] || key_columns.iter().any(|values| values.is_null(row)) {
            unmoved.insert(rows[row].record);
        }
    }
    Ok(unmoved)
}

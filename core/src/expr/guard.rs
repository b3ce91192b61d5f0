//! Short-circuit evaluation, for `CASE`, `coalesce`, `AND` and `OR`.
//!
//! In `kind = 'number' AND CAST(text AS long) > 0`, the cast must not fail on the rows that the
//! first term has ruled out. Kernels run over whole columns, so the arguments are evaluated in
//! order, while noting the rows whose result is still undecided. An argument that can fail is
//! evaluated on only those rows, and is null in the others.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{is_not_null, take};

use super::bind::Bound;
use super::kernels::Operand;
use super::{Op, is_case_condition};
use crate::base::Result;
use crate::base::kernels::keep;

/// The rows in which a condition has this value, rather than the other or null.
pub fn rows_that_are(wanted: bool, condition: &ArrayRef) -> BooleanBuffer {
    let values = condition.as_boolean().values();
    let matching = if wanted { values.clone() } else { !values };
    match condition.nulls() {
        Some(validity) => &matching & validity.inner(),
        None => matching,
    }
}

impl Bound {
    /// The values of the arguments. One that can fail is null in the rows where it does not count.
    pub(super) fn guarded_operands(&self, batch: &RecordBatch) -> Result<Vec<Operand>> {
        let mut undecided = BooleanBuffer::new_set(batch.num_rows());
        // After a condition of a `CASE`, these are the rows that take the result which follows it.
        let mut branch_rows: Option<BooleanBuffer> = None;
        let mut operands = Vec::new();

        for (index, arg) in self.args.iter().enumerate() {
            let values = match branch_rows.take() {
                Some(rows) => arg.evaluate_in(batch, &rows)?,
                None => arg.evaluate_in(batch, &undecided)?,
            };

            let decided = match self.op {
                Op::And => Some(rows_that_are(false, &values)),
                Op::Or => Some(rows_that_are(true, &values)),
                Op::Coalesce => Some(is_not_null(&values)?.values().clone()),
                Op::Case if is_case_condition(index, self.args.len()) => {
                    let rows = &undecided & &rows_that_are(true, &values);
                    branch_rows = Some(rows.clone());
                    Some(rows)
                }
                _ => None,
            };
            if let Some(decided) = decided {
                let not_decided = !&decided;
                undecided = &undecided & &not_decided;
            }

            operands.push(Operand::column(values));
        }
        Ok(operands)
    }

    /// A value for each row of the batch, of which only those in `rows` count or can fail.
    fn evaluate_in(&self, batch: &RecordBatch, rows: &BooleanBuffer) -> Result<ArrayRef> {
        if !self.can_fail() || rows.count_set_bits() == rows.len() {
            return self.evaluate(batch);
        }

        let selected = keep(batch, Some(rows.clone()))?;
        let values = self.evaluate(&selected)?;

        // Spread the values back over the batch, with null in the other rows.
        let mut value_positions = 0u32..;
        let positions: UInt32Array = rows
            .iter()
            .map(|is_selected| if is_selected { value_positions.next() } else { None })
            .collect();
        Ok(take(&values, &positions, None)?)
    }
}

//! `CASE`, `coalesce`, `AND` and `OR` keep a later argument from failing on a row already decided.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{is_not_null, take};

use super::Op;
use super::bind::Bound;
use super::eval::Operand;
use crate::base::Result;
use crate::base::kernels::keep;

/// The rows in which a condition has this value, rather than the other or null.
pub fn rows_that_are(wanted: bool, condition: &ArrayRef) -> BooleanBuffer {
    let values = condition.as_boolean().values();
    let values = if wanted { values.clone() } else { !values };
    condition.nulls().map_or_else(|| values.clone(), |valid| &values & valid.inner())
}

impl Bound {
    /// The arguments. One that can fail is null in the rows where it does not count.
    pub(super) fn guarded_operands(&self, batch: &RecordBatch) -> Result<Vec<Operand>> {
        let all = BooleanBuffer::new_set(batch.num_rows());
        let (mut open, mut chosen, mut operands) = (all, None, Vec::new());
        for (index, arg) in self.args.iter().enumerate() {
            let values = arg.evaluate_in(batch, chosen.take().as_ref().unwrap_or(&open))?;
            let decided = match self.op {
                Op::And => Some(rows_that_are(false, &values)),
                Op::Or => Some(rows_that_are(true, &values)),
                Op::Coalesce => Some(is_not_null(&values)?.values().clone()),
                _ if index % 2 == 0 && index + 1 < self.args.len() => {
                    Some(chosen.insert(&open & &rows_that_are(true, &values)).clone())
                }
                _ => None,
            };
            open = decided.into_iter().fold(open, |open, decided| &open & &!&decided);
            operands.push(Operand::column(values));
        }
        Ok(operands)
    }

    fn evaluate_in(&self, batch: &RecordBatch, rows: &BooleanBuffer) -> Result<ArrayRef> {
        if !self.can_fail() || rows.count_set_bits() == rows.len() {
            return self.evaluate(batch);
        }
        let (values, mut ranks) = (self.evaluate(&keep(batch, Some(rows.clone()))?)?, 0..);
        let places: UInt32Array = rows.iter().map(|is_in| is_in.then(|| ranks.next())?).collect();
        Ok(take(&values, &places, None)?)
    }
}

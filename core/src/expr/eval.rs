//! Evaluating bound expressions, a column at a time.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;

use super::Op;
use super::bind::Bound;
use super::guard::rows_that_are;
use super::kernels::{Operand, apply, run_kernel};
use crate::base::Result;
use crate::base::dictionary::decode_dictionary;

impl Bound {
    /// The value of the expression in each row. Columns are found in the batch by name.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let result = self.operand(batch)?;
        Ok(result.to_array(batch.num_rows())?)
    }

    /// The rows in which a condition is true, rather than false or null.
    pub fn holds(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        Ok(rows_that_are(true, &self.evaluate(batch)?))
    }

    /// Like [`evaluate`](Self::evaluate), but a constant is not repeated for each row.
    fn operand(&self, batch: &RecordBatch) -> Result<Operand> {
        match &self.op {
            Op::Literal(value) => Ok(Operand::constant(value.clone())),
            Op::Column(name) => {
                let position = batch.schema_ref().index_of(name)?;
                Ok(Operand::column(decode_dictionary(batch.column(position))?))
            }
            _ if let Some(results) = self.evaluate_on_dictionary(batch) => {
                Ok(Operand::column(results))
            }
            op => {
                let operands = self.operands(batch)?;
                apply(op, &operands, batch.num_rows()).map(Operand::column)
            }
        }
    }

    /// The values of the arguments, of which at least one has a value for each row.
    fn operands(&self, batch: &RecordBatch) -> Result<Vec<Operand>> {
        let is_conditional = matches!(self.op, Op::And | Op::Or | Op::Case | Op::Coalesce);
        let mut operands: Vec<Operand> = if is_conditional && self.can_fail() {
            self.guarded_operands(batch)?
        } else {
            self.args.iter().map(|arg| arg.operand(batch)).collect::<Result<_>>()?
        };

        // Given only constants, a kernel would return one value, whatever the size of the batch.
        if operands.iter().all(|operand| operand.is_constant)
            && let Some(first) = operands.first_mut()
        {
            *first = Operand::column(first.to_array(batch.num_rows())?);
        }
        Ok(operands)
    }

    /// Tests a dictionary column against constants once for each distinct value, not for each row.
    ///
    /// It returns `None` where that does not apply or fails, and the caller takes the usual path.
    fn evaluate_on_dictionary(&self, batch: &RecordBatch) -> Option<ArrayRef> {
        if !matches!(self.op, Op::Compare(_) | Op::In | Op::Like { .. }) {
            return None;
        }
        let (column, constants) = self.args.split_first()?;
        // An empty `IN` is false for a null row, but looking up a null key would give null.
        if constants.is_empty() {
            return None;
        }

        let dictionary = batch.column_by_name(column.as_column()?)?.as_any_dictionary_opt()?;
        let values = dictionary.values();
        if values.len() > batch.num_rows() {
            return None;
        }

        let mut operands = Vec::with_capacity(self.args.len());
        operands.push(Operand::column(values.clone()));
        for arg in constants {
            let operand = arg.operand(batch).ok()?;
            if !operand.is_constant {
                return None;
            }
            operands.push(operand);
        }

        let result_of_each_value = run_kernel(&self.op, &operands, values.len()).ok()?;
        take(&result_of_each_value, dictionary.keys(), None).ok()
    }
}

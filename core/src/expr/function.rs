//! Expressions that a caller's own code evaluates.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::kernels::Operand;
use super::{Expr, Op};

type Kernel = dyn Fn(&[ArrayRef]) -> Result<ArrayRef, String> + Send + Sync;

#[derive(Clone)]
pub struct Function {
    result_type: DataType,
    kernel: Arc<Kernel>,
}

impl Expr {
    /// An expression that your own code computes from the values of `args`, a batch at a time.
    ///
    /// `function` gets one array for each argument, and must return a value of `result_type` for each
    /// row. It is also called on no rows, when the expression is checked, and only once if every
    /// argument is a constant. Its error becomes an
    /// [`InvalidExpression`](crate::Error::InvalidExpression).
    ///
    /// A scan skips no file for such a filter, so join it by [`and`](Self::and) with what can be said
    /// plainly.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use arrow::array::{AsArray, BooleanArray};
    /// # use arrow::datatypes::DataType;
    /// # use freshlake_core::{Expr, col};
    /// let is_ascii = Expr::from_fn([col("name")], DataType::Boolean, |columns| {
    ///     let names = columns[0].as_string_opt::<i32>().ok_or("the name must be a string")?;
    ///     Ok(Arc::new(BooleanArray::from_unary(names, str::is_ascii)))
    /// });
    /// ```
    pub fn from_fn(
        args: impl IntoIterator<Item = Self>,
        result_type: DataType,
        function: impl Fn(&[ArrayRef]) -> Result<ArrayRef, String> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Op::Function(Function { result_type, kernel: Arc::new(function) }), args)
    }
}

impl Function {
    pub(super) fn call(&self, args: &[Operand], rows: usize) -> Result<ArrayRef, ArrowError> {
        // The number of rows is known to the function only from its arguments.
        if args.is_empty() {
            return Err(ArrowError::InvalidArgumentError("a function needs an argument".into()));
        }
        let columns = args.iter().map(|arg| arg.to_array(rows)).collect::<Result<Vec<_>, _>>()?;
        let result = (self.kernel)(&columns).map_err(ArrowError::InvalidArgumentError)?;

        if result.len() != rows || *result.data_type() != self.result_type {
            return Err(ArrowError::InvalidArgumentError(format!(
                "a function must return {rows} values of type {}, but returned {} of type {}",
                self.result_type,
                result.len(),
                result.data_type()
            )));
        }
        Ok(result)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("result_type", &self.result_type).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Int64Array, RecordBatch};

    use super::*;
    use crate::expr::bind::Bound;
    use crate::expr::col;

    fn evaluate(expr: &Expr) -> crate::base::Result<ArrayRef> {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
        let batch = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
        Bound::new(expr, batch.schema_ref())?.evaluate(&batch)
    }

    #[test]
    fn a_function_sees_only_the_rows_that_earlier_terms_leave_open() {
        let at_most_one_row =
            Expr::from_fn([col("n")], DataType::Boolean, |columns| match columns[0].len() {
                rows @ (0 | 1) => Ok(Arc::new(BooleanArray::from(vec![true; rows]))),
                _ => Err("too many rows".into()),
            });

        let guarded = evaluate(&col("n").eq(2).and(at_most_one_row.clone())).unwrap();
        assert_eq!(&*guarded, &BooleanArray::from(vec![false, true, false]) as &dyn Array);
        assert!(evaluate(&at_most_one_row).unwrap_err().to_string().contains("too many rows"));
    }

    #[test]
    fn a_result_of_another_type_or_length_is_refused() {
        let other_type =
            Expr::from_fn([col("n")], DataType::Boolean, |columns| Ok(columns[0].clone()));
        let other_length =
            Expr::from_fn([col("n")], DataType::Int64, |columns| Ok(columns[0].slice(0, 0)));

        for expr in [other_type, other_length] {
            assert!(evaluate(&expr).unwrap_err().to_string().contains("a function must return"));
        }
    }
}

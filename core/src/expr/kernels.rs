//! Each operation of an expression, on Arrow arrays.
//!
//! Binding has already given the operands the types that each operation takes.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, Int64Array, StringArray, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::{boolean, cmp, comparison, concat_elements, numeric, zip};
use arrow::compute::{concat, is_not_null, is_null, nullif};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;
use freshlake_store_api::Comparison;
use freshlake_store_api::internal::{Keys, is_key_type};

use super::{Arithmetic, Op, epoch, nested, quotient};
use crate::base::Result;
use crate::base::error::invalid_expression;
use crate::base::kernels::{checked_cast, repeat};
use crate::schema::{exact, variant};

/// Past this many values, searching a sorted `IN` list beats comparing with each.
const MAX_COMPARED_VALUES: usize = 16;

/// The input of a kernel: a value for each row, or one value for all of them.
#[derive(Clone)]
pub struct Operand {
    pub array: ArrayRef,
    pub is_constant: bool,
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.is_constant)
    }
}

impl Operand {
    pub fn column(array: ArrayRef) -> Self {
        Self { array, is_constant: false }
    }

    pub fn constant(value: ArrayRef) -> Self {
        Self { array: value, is_constant: true }
    }

    /// A value for each of `rows` rows, for which a constant is repeated.
    pub fn to_array(&self, rows: usize) -> Result<ArrayRef, ArrowError> {
        if self.is_constant { repeat(&self.array, rows) } else { Ok(self.array.clone()) }
    }

    /// The same values with only one zero and one NaN, so that Arrow's total order on floats is
    /// SQL's order. Adding `0.0` turns `-0.0` into `0.0`, and changes no other number.
    pub fn comparable(&self) -> Self {
        let array: ArrayRef = match self.array.data_type() {
            DataType::Float32 => {
                let normalize = |x: f32| if x.is_nan() { f32::NAN.abs() } else { x + 0.0 };
                let floats = self.array.as_primitive::<Float32Type>();
                Arc::new(floats.unary::<_, Float32Type>(normalize))
            }
            DataType::Float64 => {
                let normalize = |x: f64| if x.is_nan() { f64::NAN.abs() } else { x + 0.0 };
                let doubles = self.array.as_primitive::<Float64Type>();
                Arc::new(doubles.unary::<_, Float64Type>(normalize))
            }
            _ => self.array.clone(),
        };
        Self { array, is_constant: self.is_constant }
    }
}

/// Runs an operation on `rows` rows, and reports a failure as a fault of the expression.
pub(super) fn apply(op: &Op, args: &[Operand], rows: usize) -> Result<ArrayRef> {
    run_kernel(op, args, rows).map_err(|error| match error {
        // These reasons read well without the prefix that Arrow would print before them.
        ArrowError::CastError(reason)
        | ArrowError::InvalidArgumentError(reason)
        | ArrowError::ParseError(reason) => invalid_expression(reason),
        other => invalid_expression(other),
    })
}

/// Runs an operation on `rows` rows. At least one of its operands must not be a constant.
pub(super) fn run_kernel(op: &Op, args: &[Operand], rows: usize) -> Result<ArrayRef, ArrowError> {
    match (op, args) {
        (Op::Compare(comparison), [left, right]) => {
            compare(*comparison, &left.comparable(), &right.comparable()).map(into_ref)
        }
        (Op::IsDistinct, [left, right]) => {
            cmp::distinct(&left.comparable(), &right.comparable()).map(into_ref)
        }
        (Op::In, [value, list @ ..]) => {
            let values = Operand::column(value.to_array(rows)?);
            is_in(&values.comparable(), list).map(into_ref)
        }
        (Op::IsNull, [value]) => is_null(&value.array).map(into_ref),
        (Op::Like { ignore_case: false }, [text, pattern]) => {
            comparison::like(text, pattern).map(into_ref)
        }
        (Op::Like { ignore_case: true }, [text, pattern]) => {
            comparison::ilike(text, pattern).map(into_ref)
        }

        (Op::Not, [condition]) => boolean::not(condition.array.as_boolean()).map(into_ref),
        (Op::And, [first, rest @ ..]) => fold(first, rest, rows, |left, right| {
            boolean::and_kleene(left.as_boolean(), right.as_boolean()).map(into_ref)
        }),
        (Op::Or, [first, rest @ ..]) => fold(first, rest, rows, |left, right| {
            boolean::or_kleene(left.as_boolean(), right.as_boolean()).map(into_ref)
        }),
        (Op::Case, [branches @ .., otherwise]) => case(branches, otherwise, rows),
        (Op::Coalesce, [first, rest @ ..]) => {
            fold(first, rest, rows, |left, right| zip::zip(&is_not_null(left)?, left, right))
        }

        (Op::Arithmetic(arithmetic), [left, right]) => calculate(*arithmetic, left, right),
        (Op::Negate, [value]) => numeric::neg(&value.array),

        (Op::Cast(to), [value]) if value.array.data_type().is_null() => {
            Ok(new_null_array(to, rows))
        }
        (Op::Cast(to), [value]) => checked_cast(&value.array, to),
        (Op::ExactCast(to), [value]) => exact::cast(&value.array, to),
        (Op::SinceEpoch(unit), [counts]) => epoch::instants(&counts.array, *unit),

        (Op::Concat, [first, rest @ ..]) => {
            fold(first, rest, rows, |left, right| concat_elements::concat_elements_dyn(left, right))
        }
        (Op::Lower, [text]) => Ok(map_text(text, str::to_lowercase)),
        (Op::Upper, [text]) => Ok(map_text(text, str::to_uppercase)),
        (Op::Length, [text]) => Ok(count_characters(text)),

        (Op::Element, [parent, selector]) => nested::element(&parent.array, selector),
        (Op::PickKeys, [map, keys @ ..]) => nested::pick_keys(map.array.as_map(), keys),
        (Op::VariantGet { path, to, is_lenient }, [variants]) => {
            variant::get(&variants.array, path, to, *is_lenient)
        }

        (Op::Function(function), args) => function.call(args, rows),

        _ => {
            let reason = format!("{op:?} does not take {} arguments", args.len());
            Err(ArrowError::InvalidArgumentError(reason))
        }
    }
}

fn into_ref(booleans: BooleanArray) -> ArrayRef {
    Arc::new(booleans)
}

/// Combines any number of operands from left to right, with a kernel that takes two.
fn fold(
    first: &Operand,
    rest: &[Operand],
    rows: usize,
    combine: impl Fn(&ArrayRef, &ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<ArrayRef, ArrowError> {
    let mut combined = first.to_array(rows)?;
    for next in rest {
        combined = combine(&combined, &next.to_array(rows)?)?;
    }
    Ok(combined)
}

/// `branches` has conditions and results in turn.
fn case(branches: &[Operand], otherwise: &Operand, rows: usize) -> Result<ArrayRef, ArrowError> {
    // The first branch that holds must win, so it is applied last.
    let mut chosen = otherwise.to_array(rows)?;
    for branch in branches.rchunks_exact(2) {
        let condition = branch[0].to_array(rows)?;
        let result = &branch[1];
        chosen = zip::zip(condition.as_boolean(), result, &chosen)?;
    }
    Ok(chosen)
}

fn compare(
    comparison: Comparison,
    left: &Operand,
    right: &Operand,
) -> Result<BooleanArray, ArrowError> {
    // `Comparison` is non-exhaustive, so the kernel is chosen by the orderings that it accepts.
    let accepts_less = comparison.accepts(Ordering::Less);
    let accepts_equal = comparison.accepts(Ordering::Equal);
    let accepts_greater = comparison.accepts(Ordering::Greater);

    if accepts_less == accepts_greater {
        if accepts_equal { cmp::eq(left, right) } else { cmp::neq(left, right) }
    } else if accepts_less {
        if accepts_equal { cmp::lt_eq(left, right) } else { cmp::lt(left, right) }
    } else if accepts_equal {
        cmp::gt_eq(left, right)
    } else {
        cmp::gt(left, right)
    }
}

/// SQL's `IN`. `values` must have a value for each row, and be [comparable](Operand::comparable).
pub fn is_in(values: &Operand, list: &[Operand]) -> Result<BooleanArray, ArrowError> {
    let is_non_null_constant = |item: &Operand| item.is_constant && item.array.null_count() == 0;
    if list.len() > MAX_COMPARED_VALUES
        && is_key_type(values.array.data_type())
        && list.iter().all(is_non_null_constant)
    {
        return search_list(&values.array, list);
    }

    let mut is_found = BooleanArray::new(BooleanBuffer::new_unset(values.array.len()), None);
    for item in list {
        let is_equal = cmp::eq(values, &item.comparable())?;
        is_found = boolean::or_kleene(&is_found, &is_equal)?;
    }
    Ok(is_found)
}

/// `IN` by binary search, for a list of constants that can be encoded as keys.
fn search_list(values: &ArrayRef, list: &[Operand]) -> Result<BooleanArray, ArrowError> {
    let items: Vec<_> = list.iter().map(|item| item.array.as_ref()).collect();
    let listed = Keys::encode([&concat(&items)?])?;
    let sorted = listed.take(&listed.sorted_rows());

    let keys = Keys::encode([values])?;
    let is_found = keys.iter().map(|key| sorted.position(key).is_some());
    Ok(BooleanArray::new(is_found.collect(), values.nulls().cloned()))
}

fn calculate(
    arithmetic: Arithmetic,
    left: &Operand,
    right: &Operand,
) -> Result<ArrayRef, ArrowError> {
    match arithmetic {
        Arithmetic::Add => numeric::add(left, right),
        Arithmetic::Subtract => numeric::sub(left, right),
        Arithmetic::Multiply => numeric::mul(left, right),
        Arithmetic::Divide => numeric::div(left, &null_if_zero(right)?),
        Arithmetic::ExactDivide => {
            let quotient = numeric::div(left, &null_if_zero(right)?)?;
            let dividend = left.to_array(quotient.len())?;
            let divisor = right.to_array(quotient.len())?;
            quotient::check_quotient(&quotient, &dividend, &divisor)?;
            Ok(quotient)
        }
        Arithmetic::Remainder => numeric::rem(left, &null_if_zero(right)?),
    }
}

/// Dividing by zero gives null, so that `b <> 0 AND a / b > 1` does not fail on the rows it skips.
fn null_if_zero(divisor: &Operand) -> Result<Operand, ArrowError> {
    let zero = checked_cast(&Int64Array::from(vec![0]), divisor.array.data_type())?;
    let is_zero = cmp::eq(&divisor.comparable().array, &Operand::constant(zero))?;
    let array = nullif(&divisor.array, &is_zero)?;
    Ok(Operand { array, is_constant: divisor.is_constant })
}

fn map_text(texts: &Operand, change: fn(&str) -> String) -> ArrayRef {
    let texts = texts.array.as_string::<i32>();
    let changed: StringArray = texts.iter().map(|text| text.map(change)).collect();
    Arc::new(changed)
}

fn count_characters(texts: &Operand) -> ArrayRef {
    let texts = texts.array.as_string::<i32>();
    let counts: Int64Array = texts.iter().map(|text| Some(text?.chars().count() as i64)).collect();
    Arc::new(counts)
}

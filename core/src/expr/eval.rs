//! Evaluating bound expressions, a column at a time.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, Int64Array, MapArray, RecordBatch, StringArray,
    UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::kernels::{boolean, cmp, comparison, concat_elements, numeric, zip};
use arrow::compute::{concat, is_not_null, is_null, nullif, take};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use arrow::error::ArrowError;
use freshlake_store_api::Comparison;
use freshlake_store_api::internal::{Keys, is_key_type};

use super::bind::Bound;
use super::{Arithmetic, Op, exact};
use crate::base::Result;
use crate::base::dictionary::decode_dictionary;
use crate::base::error::invalid_expression;
use crate::base::kernels::{exact_cast, repeat};

type Kernel<T = ArrayRef> = Result<T, ArrowError>;

/// Past this many values, searching a sorted `IN` list beats comparing with each.
const MAX_COMPARED_VALUES: usize = 16;

/// A value for each row, or one for all.
#[derive(Clone)]
pub struct Operand {
    array: ArrayRef,
    is_constant: bool,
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

    fn rows(&self, rows: usize) -> Kernel {
        if self.is_constant { repeat(&self.array, rows) } else { Ok(self.array.clone()) }
    }

    /// With one zero and one NaN, Arrow's total order on floats is SQL's.
    fn comparable(&self) -> Self {
        let array: ArrayRef = match self.array.data_type() {
            DataType::Float32 => Arc::new(
                self.array
                    .as_primitive::<Float32Type>()
                    .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN.abs() } else { x + 0.0 }),
            ),
            DataType::Float64 => Arc::new(
                self.array
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN.abs() } else { x + 0.0 }),
            ),
            _ => self.array.clone(),
        };
        Self { array, ..*self }
    }
}

impl Bound {
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        Ok(self.operand(batch)?.rows(batch.num_rows())?)
    }

    /// The rows in which a condition is true, rather than false or null.
    pub fn holds(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        Ok(super::guard::rows_that_are(true, &self.evaluate(batch)?))
    }

    /// Tests each value of a dictionary once, where a test of a column against constants allows.
    fn by_codes(&self, batch: &RecordBatch) -> Option<ArrayRef> {
        let (Op::Compare(_) | Op::In | Op::Like { .. }, [first, rest @ ..]) =
            (&self.op, &self.args[..])
        else {
            return None;
        };
        // With no constant, as in an empty `IN`, a null row would not give null.
        let (Op::Column(name), [_, ..]) = (&first.op, rest) else { return None };
        let coded = batch.column_by_name(name)?.as_any_dictionary_opt()?;
        let values = Some(coded.values()).filter(|values| values.len() <= batch.num_rows())?;
        let constant = |arg: &Self| arg.operand(batch).ok().filter(|arg| arg.is_constant);
        let args =
            [Some(Operand::column(values.clone()))].into_iter().chain(rest.iter().map(constant));
        let outcomes = kernel(&self.op, &args.collect::<Option<Vec<_>>>()?, values.len()).ok()?;
        take(&outcomes, coded.keys(), None).ok()
    }

    fn operand(&self, batch: &RecordBatch) -> Result<Operand> {
        match &self.op {
            Op::Literal(value) => Ok(Operand { array: value.clone(), is_constant: true }),
            Op::Column(name) => Ok(Operand::column(decode_dictionary(
                batch.column(batch.schema_ref().index_of(name)?),
            )?)),
            _ if let Some(outcomes) = self.by_codes(batch) => Ok(Operand::column(outcomes)),
            op => {
                let mut args = match op {
                    Op::And | Op::Or | Op::Case | Op::Coalesce if self.can_fail() => {
                        self.guarded_operands(batch)?
                    }
                    _ => self.args.iter().map(|arg| arg.operand(batch)).collect::<Result<_>>()?,
                };
                if args.iter().all(|arg| arg.is_constant)
                    && let Some(first) = args.first_mut()
                {
                    *first = Operand::column(first.rows(batch.num_rows())?);
                }
                apply(op, &args, batch.num_rows()).map(Operand::column)
            }
        }
    }
}

pub fn apply(op: &Op, args: &[Operand], rows: usize) -> Result<ArrayRef> {
    kernel(op, args, rows).map_err(|error| match error {
        ArrowError::CastError(reason)
        | ArrowError::InvalidArgumentError(reason)
        | ArrowError::ParseError(reason) => invalid_expression(reason),
        other => invalid_expression(other),
    })
}

fn kernel(op: &Op, args: &[Operand], rows: usize) -> Kernel {
    let truth = |result: Kernel<BooleanArray>| Ok(Arc::new(result?) as ArrayRef);
    let fold =
        |first: &Operand, rest: &[Operand], step: &dyn Fn(&ArrayRef, &ArrayRef) -> Kernel| {
            rest.iter().try_fold(first.rows(rows)?, |so_far, next| step(&so_far, &next.rows(rows)?))
        };
    let map_text = |text: &Operand, change: fn(&str) -> String| {
        Ok(Arc::new(
            text.array
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(change))
                .collect::<StringArray>(),
        ) as ArrayRef)
    };
    match (op, args) {
        (Op::Compare(comparison), [a, b]) => {
            truth(compare(*comparison, &a.comparable(), &b.comparable()))
        }
        (Op::IsDistinct, [a, b]) => truth(cmp::distinct(&a.comparable(), &b.comparable())),
        (Op::In, [value, list @ ..]) => {
            truth(is_in(&Operand::column(value.rows(rows)?).comparable(), list))
        }
        (Op::IsNull, [a]) => truth(is_null(&a.array)),
        (Op::Not, [a]) => truth(boolean::not(a.array.as_boolean())),
        (Op::And, [first, rest @ ..]) => {
            fold(first, rest, &|a, b| truth(boolean::and_kleene(a.as_boolean(), b.as_boolean())))
        }
        (Op::Or, [first, rest @ ..]) => {
            fold(first, rest, &|a, b| truth(boolean::or_kleene(a.as_boolean(), b.as_boolean())))
        }
        (Op::Like { ignore_case: false }, [text, pattern]) => {
            truth(comparison::like(text, pattern))
        }
        (Op::Like { ignore_case: true }, [text, pattern]) => {
            truth(comparison::ilike(text, pattern))
        }
        (Op::Arithmetic(arithmetic), [a, b]) => calculate(*arithmetic, a, b),
        (Op::Negate, [a]) => numeric::neg(&a.array),
        (Op::Cast(to), [a]) if a.array.data_type().is_null() => Ok(new_null_array(to, rows)),
        (Op::Cast(to), [a]) => exact_cast(&a.array, to),
        (Op::ExactCast(to), [a]) => exact::cast(&a.array, to),
        (Op::Case, [branches @ .., otherwise]) => {
            branches.rchunks_exact(2).try_fold(otherwise.rows(rows)?, |later, branch| {
                zip::zip(branch[0].rows(rows)?.as_boolean(), &branch[1], &later)
            })
        }
        (Op::Coalesce, [first, rest @ ..]) => {
            fold(first, rest, &|a, b| zip::zip(&is_not_null(a)?, a, b))
        }
        (Op::Concat, [first, rest @ ..]) => {
            fold(first, rest, &|a, b| concat_elements::concat_elements_dyn(a, b))
        }
        (Op::Lower, [text]) => map_text(text, str::to_lowercase),
        (Op::Upper, [text]) => map_text(text, str::to_uppercase),
        (Op::Length, [text]) => Ok(Arc::new(
            text.array
                .as_string::<i32>()
                .iter()
                .map(|text| Some(text?.chars().count() as i64))
                .collect::<Int64Array>(),
        )),
        (Op::PickKeys, [map, keys @ ..]) => pick_keys(map.array.as_map(), keys),
        (Op::VariantGet { path, to, is_lenient }, [variant]) => {
            crate::schema::variant::get(&variant.array, path, to, *is_lenient)
        }
        (Op::Element, [parent, selector]) => element(&parent.array, selector),
        _ => Err(ArrowError::InvalidArgumentError(format!(
            "{op:?} does not take {} arguments",
            args.len()
        ))),
    }
}

fn compare(comparison: Comparison, a: &Operand, b: &Operand) -> Kernel<BooleanArray> {
    use std::cmp::Ordering::{Equal, Greater, Less};
    match [Less, Equal, Greater].map(|ordering| comparison.accepts(ordering)) {
        [true, false, false] => cmp::lt(a, b),
        [true, true, false] => cmp::lt_eq(a, b),
        [false, false, true] => cmp::gt(a, b),
        [false, true, true] => cmp::gt_eq(a, b),
        [_, true, _] => cmp::eq(a, b),
        [_, false, _] => cmp::neq(a, b),
    }
}

fn is_in(value: &Operand, list: &[Operand]) -> Kernel<BooleanArray> {
    let is_plain = |item: &Operand| item.is_constant && item.array.null_count() == 0;
    if list.len() > MAX_COMPARED_VALUES
        && is_key_type(value.array.data_type())
        && list.iter().all(is_plain)
    {
        let listed = Keys::encode([&concat(
            &list.iter().map(|item| item.array.as_ref()).collect::<Vec<_>>(),
        )?])?;
        let (listed, keys) = (listed.take(&listed.sorted_rows()), Keys::encode([&value.array])?);
        let is_listed = |key| listed.position(key).is_some();
        return Ok(BooleanArray::new(
            keys.iter().map(is_listed).collect(),
            value.array.nulls().cloned(),
        ));
    }
    let none = BooleanArray::new(BooleanBuffer::new_unset(value.array.len()), None);
    list.iter().try_fold(none, |found, item| {
        boolean::or_kleene(&found, &cmp::eq(value, &item.comparable())?)
    })
}

fn calculate(arithmetic: Arithmetic, a: &Operand, b: &Operand) -> Kernel {
    // Null for a zero divisor, so that `b <> 0 AND a / b > 1` does not fail on the rows it skips.
    let divisor = || {
        let zero = Operand {
            array: exact_cast(&Int64Array::from(vec![0]), b.array.data_type())?,
            is_constant: true,
        };
        Kernel::Ok(Operand {
            array: nullif(&b.array, &cmp::eq(&b.comparable().array, &zero)?)?,
            ..*b
        })
    };
    match arithmetic {
        Arithmetic::Add => numeric::add(a, b),
        Arithmetic::Subtract => numeric::sub(a, b),
        Arithmetic::Multiply => numeric::mul(a, b),
        Arithmetic::Divide => numeric::div(a, &divisor()?),
        Arithmetic::ExactDivide => {
            let quotient = numeric::div(a, &divisor()?)?;
            exact::check_quotient(&quotient, &a.rows(quotient.len())?, &b.rows(quotient.len())?)?;
            Ok(quotient)
        }
        Arithmetic::Remainder => numeric::rem(a, &divisor()?),
    }
}

fn pick_keys(map: &MapArray, keys: &[Operand]) -> Kernel {
    let (is_wanted, mut kept) =
        (is_in(&Operand::column(map.keys().clone()).comparable(), keys)?, Vec::new());
    let lengths: Vec<_> = map
        .value_offsets()
        .windows(2)
        .map(|entries| {
            let before = kept.len();
            kept.extend((entries[0] as u32..entries[1] as u32).filter(|&entry| {
                is_wanted.is_valid(entry as usize) && is_wanted.value(entry as usize)
            }));
            kept.len() - before
        })
        .collect();
    let (entry, _, entries, nulls, is_sorted) = map.clone().into_parts();
    let entries = take(&entries, &UInt32Array::from(kept), None)?.as_struct().clone();
    Ok(Arc::new(MapArray::try_new(
        entry,
        OffsetBuffer::from_lengths(lengths),
        entries,
        nulls,
        is_sorted,
    )?))
}

fn element(parent: &ArrayRef, selector: &Operand) -> Kernel {
    let pick = |offsets: &[i32],
                values: &ArrayRef,
                choose: &dyn Fn(std::ops::Range<usize>) -> Option<usize>| {
        let chosen = |row: usize| {
            choose(offsets[row] as usize..offsets[row + 1] as usize)
                .filter(|_| parent.is_valid(row))
                .map(|at| at as u32)
        };
        take(values, &(0..parent.len()).map(chosen).collect::<UInt32Array>(), None)
    };
    if let Some(map) = parent.as_map_opt() {
        let is_key = cmp::not_distinct(map.keys(), selector)?;
        return pick(map.value_offsets(), map.values(), &|mut entries| {
            entries.rfind(|&entry| is_key.value(entry))
        });
    }
    if let Some(list) = parent.as_list_opt::<i32>() {
        let index = selector
            .array
            .as_primitive::<Int64Type>()
            .iter()
            .next()
            .flatten()
            .and_then(|index| usize::try_from(index).ok());
        return pick(list.value_offsets(), list.values(), &|mut elements| elements.nth(index?));
    }
    let name = selector.array.as_string::<i32>().value(0);
    let field = parent
        .as_struct()
        .column_by_name(name)
        .ok_or_else(|| ArrowError::SchemaError(format!("no field `{name}`")))?;
    if parent.null_count() == 0 { Ok(field.clone()) } else { nullif(field, &is_null(parent)?) }
}

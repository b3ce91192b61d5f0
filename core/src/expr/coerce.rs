//! Which type values of different types meet in.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNanoType};

use super::Op;
use super::bind::{Bound, Rounding};
use crate::base::Result;
use crate::base::error::invalid_expression;
use crate::base::kernels::exact_cast;
use crate::schema::{canonical_scalar, data_type_name, timestamp};

/// A caller's constant, in its canonical type if that holds it exactly.
pub fn constant(value: &ArrayRef) -> Result<Bound> {
    let canonical = canonical_scalar(value.data_type()).and_then(|to| lossless(value, &to));
    Ok(Bound::literal(canonical.unwrap_or_else(|| value.clone())))
}

pub fn cast_to(arg: Bound, to: &DataType) -> Result<Bound> {
    if arg.data_type() == to { Ok(arg) } else { Bound::node(Op::Cast(to.clone()), vec![arg]) }
}

/// Like [`cast_to`], but refuses to cut the fraction off a constant.
pub fn exactly(arg: Bound, to: &DataType) -> Result<Bound> {
    if arg.as_literal().is_some_and(|value| !takes_on(value, to)) {
        return Err(invalid_expression(format!(
            "the constant is not a {}; use CAST to round it",
            data_type_name(to)
        )));
    }
    cast_to(arg, to)
}

fn lossless(value: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    exact_cast(value, to)
        .ok()
        .filter(|cast| exact_cast(cast, value.data_type()).is_ok_and(|back| &back == value))
}

/// Whether a constant becomes a value of this type, so that a column needs no cast and can prune.
fn takes_on(value: &ArrayRef, to: &DataType) -> bool {
    let from = value.data_type();
    let is_kin = (from.is_numeric() && to.is_numeric()) || (from.is_temporal() && to.is_temporal());
    let is_rounded_by_nature = to.is_floating() && !from.is_floating();
    from == to
        || from.is_null()
        || (*from == DataType::Utf8 && finer_than(value, to).is_none())
        || (is_kin && (is_rounded_by_nature || lossless(value, to).is_some()))
}

/// What a text constant says, if that is finer than this type: a time of day, or more places.
fn finer_than(text: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let finest = match (text.data_type(), to) {
        (DataType::Utf8, DataType::Date32) => timestamp(true),
        (DataType::Utf8, DataType::Decimal128(..)) => DataType::Decimal256(76, 38),
        _ => return None,
    };
    exact_cast(text, &finest).ok().filter(|value| lossless(value, to).is_none())
}

/// The arguments, cast to one type.
pub fn unify(mut args: Vec<Bound>) -> Result<Vec<Bound>> {
    let is_constant = args.iter().all(|arg| arg.as_literal().is_some());
    let mut variable = args
        .iter()
        .filter(|arg| arg.as_literal().is_none() || is_constant && arg.as_text().is_none());
    let mut common =
        variable.try_fold(DataType::Null, |common, arg| meet(&common, arg.data_type()))?;
    for arg in &mut args {
        if let Some(finer) = arg.as_literal().and_then(|text| finer_than(text, &common)) {
            *arg = Bound::literal(finer);
        }
    }
    for value in args.iter().filter_map(Bound::as_literal) {
        if common.is_null() || !takes_on(value, &common) {
            common = meet(&common, value.data_type())?;
        }
    }
    let common = if common.is_null() { DataType::Boolean } else { common };
    args.into_iter().map(|arg| cast_to(arg, &common)).collect()
}

/// Like [`cast_to`], but fails on a value that the cast would round.
pub fn cast_exactly(arg: Bound, to: &DataType) -> Result<Bound> {
    if arg.data_type() == to || arg.data_type().is_null() || arg.as_text().is_some() {
        return cast_to(arg, to);
    }
    Bound::node(Op::ExactCast(to.clone()), vec![arg])
}

/// The operands of arithmetic: longs, doubles, decimals, or a time and an interval.
///
/// Integers are divided as doubles, or as decimals where the quotient must be exact.
pub fn operands(args: Vec<Bound>, is_division: bool, rounding: Rounding) -> Result<Vec<Bound>> {
    let any = |test: fn(&DataType) -> bool| args.iter().any(|arg| test(arg.data_type()));
    let (has_float, has_decimal) = (
        any(DataType::is_floating),
        any(|found| matches!(found, DataType::Decimal128(..) | DataType::Decimal256(..))),
    );
    let spans = args
        .iter()
        .filter_map(|arg| arg.as_literal()?.as_primitive_opt::<IntervalMonthDayNanoType>());
    let has_hours = spans.flatten().flatten().any(|span| span.nanoseconds != 0);
    let operand = |arg: Bound| match arg.data_type() {
        DataType::Date32 if has_hours => cast_to(arg, &timestamp(true)),
        found if found.is_temporal() => Ok(arg),
        found if !found.is_numeric() && !found.is_null() => Err(invalid_expression(format!(
            "arithmetic needs numbers, not a {}",
            data_type_name(found)
        ))),
        _ if has_float => cast_to(arg, &DataType::Float64),
        _ if is_division && !has_decimal && rounding == Rounding::Allowed => {
            cast_to(arg, &DataType::Float64)
        }
        DataType::Decimal128(..) => Ok(arg),
        &DataType::Decimal256(_, scale) => cast_to(arg, &DataType::Decimal128(38, scale)),
        _ => cast_to(
            arg,
            if has_decimal || is_division {
                &DataType::Decimal128(19, 0)
            } else {
                &DataType::Int64
            },
        ),
    };
    args.into_iter().map(operand).collect()
}

fn meet(a: &DataType, b: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match (a, b) {
        (Null, other) | (other, Null) => other.clone(),
        _ if a == b => a.clone(),
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if let Some(((whole_a, scale_a), (whole_b, scale_b))) = digits(a).zip(digits(b)) => {
            let scale = scale_a.max(scale_b);
            let precision = whole_a.max(whole_b).saturating_add(scale) as u8;
            if precision <= 38 {
                Decimal128(precision, scale)
            } else {
                Decimal256(precision, scale)
            }
        }
        _ if a.is_numeric() && b.is_numeric() => Float64,
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => timestamp(true),
        (Utf8 | Binary, Utf8 | Binary) => Binary,
        _ => {
            return Err(invalid_expression(format!(
                "a {} does not compare with a {}; use CAST, or quotes around text",
                data_type_name(a),
                data_type_name(b)
            )));
        }
    })
}

/// The digits before and after the point of an exact number.
fn digits(data_type: &DataType) -> Option<(i8, i8)> {
    match *data_type {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            Some(((precision as i8).saturating_sub(scale), scale))
        }
        _ => data_type.is_integer().then_some((19, 0)),
    }
}

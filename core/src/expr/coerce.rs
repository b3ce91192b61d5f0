//! Type coercion: the casts that give an operation arguments of the types it takes.
//!
//! Where a column is compared with a constant, the constant takes the column's type if its value
//! fits. The column then needs no cast, and only a bare column can be tested against statistics.
//! Otherwise both are cast to a type that holds them both: `n = 1.5` compares decimals, and does
//! not turn into `n = 1`.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNanoType};

use super::bind::Bound;
use super::epoch::Unit;
use super::{Arithmetic, Op, is_case_condition};
use crate::base::Result;
use crate::base::error::invalid_expression;
use crate::base::kernels::checked_cast;
use crate::schema::{
    canonical_scalar, children, data_type_name, is_variant, timestamp, with_article,
};

/// The digits of the largest long.
const LONG_DIGITS: u8 = 19;
/// The most digits that a `Decimal128` has.
const DECIMAL128_DIGITS: u8 = 38;

/// How a division of integers or decimals treats a quotient that it cannot hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// Integers are divided as doubles.
    Allowed,
    /// The result may be rounded, but an integer that a double would round cannot be an operand.
    OfResult,
    /// Integers are divided as decimals, so that a long keeps every digit. The fraction may be cut,
    /// because the user has cast the result to an integer.
    UnderCast,
    /// Integers are divided as decimals, and a fraction that would be cut is an error.
    Refused,
}

impl Rounding {
    /// The rule for the arguments of an operation that is itself bound under this one.
    pub(super) fn for_arguments_of(self, op: &Op) -> Self {
        match op {
            Op::Cast(to) if to.is_integer() && self != Self::Allowed => Self::UnderCast,
            // Another cast asks for its result to be rounded, and for nothing more.
            Op::Cast(_) if self != Self::Allowed => Self::OfResult,
            // The operands of a test are never stored.
            Op::Compare(_) | Op::IsDistinct | Op::In | Op::IsNull => Self::Allowed,
            _ => self,
        }
    }
}

/// The arguments of an operation, cast to the types that it takes.
pub(super) fn arguments(op: &Op, args: Vec<Bound>, rounding: Rounding) -> Result<Vec<Bound>> {
    match op {
        Op::Compare(_) | Op::IsDistinct | Op::Coalesce => unify(args),
        Op::In => unify(without_unequal_floats(args)),
        Op::Not | Op::And | Op::Or => require_all(args, &DataType::Boolean),
        Op::Like { .. } | Op::Lower | Op::Upper | Op::Length => require_all(args, &DataType::Utf8),
        Op::Concat => args.into_iter().map(|arg| cast_to(arg, &DataType::Utf8)).collect(),
        Op::Arithmetic(arithmetic) => arithmetic_arguments(*arithmetic, args, rounding),
        Op::SinceEpoch(unit) => args.into_iter().map(|arg| epoch_count(arg, *unit)).collect(),
        Op::VariantGet { .. } if args.iter().all(|arg| is_variant(&arg.field)) => Ok(args),
        Op::VariantGet { .. } => Err(invalid_expression("variant_get needs a variant column")),
        Op::PickKeys => pick_keys_arguments(&args),
        Op::Case => case_arguments(args),
        Op::Column(_)
        | Op::Literal(_)
        | Op::Element
        | Op::IsNull
        | Op::Negate
        | Op::Cast(_)
        | Op::ExactCast(_)
        | Op::Function(_) => Ok(args),
    }
}

/// A count since 1970 as a long. As in Spark, only seconds may have a fraction.
fn epoch_count(arg: Bound, unit: Unit) -> Result<Bound> {
    let takes_fractions = unit == Unit::Seconds;
    match arg.data_type() {
        found if found.is_integer() || found.is_null() => cast_to(arg, &DataType::Int64),
        found if takes_fractions && found.is_floating() => cast_to(arg, &DataType::Float64),
        found if takes_fractions && found.is_numeric() => Ok(arg),
        found => Err(invalid_expression(format!(
            "{} needs {}, not {}; use CAST",
            unit.function(),
            if takes_fractions { "a number" } else { "an integer" },
            with_article(data_type_name(found))
        ))),
    }
}

/// The map, and the keys in the type of the map's keys.
fn pick_keys_arguments(args: &[Bound]) -> Result<Vec<Bound>> {
    if let [map, keys @ ..] = args
        && matches!(map.data_type(), DataType::Map(..))
        && let [key_field, _] = children(map.data_type())
        && keys.iter().all(Bound::is_literal)
    {
        let mut coerced = vec![map.clone()];
        for key in keys {
            coerced.push(cast_constant_exactly(key.clone(), key_field.data_type())?);
        }
        return Ok(coerced);
    }
    Err(invalid_expression("map_pick needs a map and constant keys"))
}

/// The conditions as booleans and the results in one type, in their original order.
fn case_arguments(args: Vec<Bound>) -> Result<Vec<Bound>> {
    let arg_count = args.len();
    let mut conditions = Vec::new();
    let mut results = Vec::new();
    for (index, arg) in args.into_iter().enumerate() {
        if is_case_condition(index, arg_count) {
            conditions.push(require(arg, &DataType::Boolean)?);
        } else {
            results.push(arg);
        }
    }

    let mut conditions = conditions.into_iter();
    let mut coerced = Vec::with_capacity(arg_count);
    for result in unify(results)? {
        // The last result is that of `ELSE`, and has no condition.
        coerced.extend(conditions.next());
        coerced.push(result);
    }
    Ok(coerced)
}

/// The operands of arithmetic: longs, doubles, decimals, or a time and an interval.
///
/// Integers are divided as doubles, or as decimals where the quotient must be exact.
fn arithmetic_arguments(
    arithmetic: Arithmetic,
    args: Vec<Bound>,
    rounding: Rounding,
) -> Result<Vec<Bound>> {
    let is_division = arithmetic == Arithmetic::Divide;
    let has_float = args.iter().any(|arg| arg.data_type().is_floating());
    let has_decimal = args
        .iter()
        .any(|arg| matches!(arg.data_type(), DataType::Decimal128(..) | DataType::Decimal256(..)));
    let has_time_of_day = args.iter().any(is_interval_with_time_of_day);
    let may_round = matches!(rounding, Rounding::Allowed | Rounding::OfResult);
    let uses_doubles = has_float || (is_division && !has_decimal && may_round);

    let coerce = |arg: Bound| match arg.data_type() {
        // A date would drop the hours that are added to it.
        DataType::Date32 if has_time_of_day => cast_to(arg, &timestamp(true)),
        found if found.is_temporal() => Ok(arg),
        found if !found.is_numeric() && !found.is_null() => {
            let found = with_article(data_type_name(found));
            Err(invalid_expression(format!("arithmetic needs numbers, not {found}")))
        }
        found if uses_doubles && found.is_integer() && rounding != Rounding::Allowed => {
            cast_exactly(arg, &DataType::Float64)
        }
        _ if uses_doubles => cast_to(arg, &DataType::Float64),
        DataType::Decimal128(..) => Ok(arg),
        &DataType::Decimal256(_, scale) => {
            cast_to(arg, &DataType::Decimal128(DECIMAL128_DIGITS, scale))
        }
        _ if has_decimal || is_division => cast_to(arg, &DataType::Decimal128(LONG_DIGITS, 0)),
        _ => cast_to(arg, &DataType::Int64),
    };
    args.into_iter().map(coerce).collect()
}

/// Whether an argument is a constant interval with a part that is smaller than a day.
fn is_interval_with_time_of_day(arg: &Bound) -> bool {
    let Some(value) = arg.as_literal() else { return false };
    let Some(intervals) = value.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        return false;
    };
    intervals.iter().flatten().any(|interval| interval.nanoseconds != 0)
}

/// The arguments of `IN`, less the float constants that no value of an exact type can equal. One such
/// constant would make all the others compare as doubles, which cannot tell large longs apart.
fn without_unequal_floats(args: Vec<Bound>) -> Vec<Bound> {
    let Some(tested) = args.first().map(Bound::data_type) else { return args };
    if Digits::of(tested).is_none() {
        return args;
    }
    let is_unequal =
        |value: &ArrayRef| value.data_type().is_floating() && !constant_fits(value, tested);
    let may_be_equal = |arg: &&Bound| !arg.as_literal().is_some_and(is_unequal);
    let kept: Vec<Bound> = args.iter().filter(may_be_equal).cloned().collect();
    // The list cannot be empty.
    if kept.len() > 1 { kept } else { args }
}

/// The arguments, cast to one type.
fn unify(mut args: Vec<Bound>) -> Result<Vec<Bound>> {
    // Start from the arguments that are not constants. If there are none, start from the constants
    // other than text, since text can be read as almost any type.
    let are_all_constant = args.iter().all(Bound::is_literal);
    let mut common = DataType::Null;
    for arg in &args {
        if !arg.is_literal() || (are_all_constant && arg.as_text().is_none()) {
            common = common_type(&common, arg.data_type())?;
        }
    }

    // Text that says more than this type holds is read as a finer type, so that nothing is lost.
    for arg in &mut args {
        if let Some(finer) = arg.as_literal().and_then(|text| parse_if_finer(text, &common)) {
            *arg = Bound::literal(finer);
        }
    }

    // Widen the type for each constant that does not fit it.
    for value in args.iter().filter_map(Bound::as_literal) {
        if common.is_null() || !constant_fits(value, &common) {
            common = common_type(&common, value.data_type())?;
        }
    }

    // If every argument is null, any type that the kernels take will do.
    if common.is_null() {
        common = DataType::Boolean;
    }
    args.into_iter().map(|arg| cast_to(arg, &common)).collect()
}

/// The type in which values of two types are compared.
fn common_type(left: &DataType, right: &DataType) -> Result<DataType> {
    use DataType::{Binary, Date32, Float64, Int64, Null, Timestamp, Utf8};

    match (left, right) {
        (Null, other) | (other, Null) => Ok(other.clone()),
        _ if left == right => Ok(left.clone()),
        _ if left.is_integer() && right.is_integer() => Ok(Int64),
        _ if let Some(decimal) = common_decimal(left, right) => Ok(decimal),
        _ if left.is_numeric() && right.is_numeric() => Ok(Float64),
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => Ok(timestamp(true)),
        (Utf8 | Binary, Utf8 | Binary) => Ok(Binary),
        _ => Err(invalid_expression(format!(
            "{} does not compare with {}; use CAST, or quotes around text",
            with_article(data_type_name(left)),
            with_article(data_type_name(right))
        ))),
    }
}

/// The decimal that holds every value of both types, if both are integers or decimals.
fn common_decimal(left: &DataType, right: &DataType) -> Option<DataType> {
    let left = Digits::of(left)?;
    let right = Digits::of(right)?;

    let scale = left.after_point.max(right.after_point);
    let before_point = left.before_point.max(right.before_point);
    let precision = before_point.saturating_add(scale) as u8;
    if precision <= DECIMAL128_DIGITS {
        Some(DataType::Decimal128(precision, scale))
    } else {
        Some(DataType::Decimal256(precision, scale))
    }
}

/// How many digits an integer or a decimal type has on each side of the point.
struct Digits {
    before_point: i8,
    after_point: i8,
}

impl Digits {
    fn of(data_type: &DataType) -> Option<Self> {
        let (precision, scale) = match *data_type {
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                (precision, scale)
            }
            _ if data_type.is_integer() => (LONG_DIGITS, 0),
            _ => return None,
        };
        Some(Self { before_point: (precision as i8).saturating_sub(scale), after_point: scale })
    }
}

/// Whether both types are numbers, or both are dates or times.
pub fn is_same_family(left: &DataType, right: &DataType) -> bool {
    (left.is_numeric() && right.is_numeric()) || (left.is_temporal() && right.is_temporal())
}

/// Whether a constant may take this type and still mean what the user wrote.
fn constant_fits(value: &ArrayRef, to: &DataType) -> bool {
    let from = value.data_type();
    if from == to || from.is_null() {
        return true;
    }
    if *from == DataType::Utf8 {
        return parse_if_finer(value, to).is_none();
    }

    // `0.1` has no exact float, but beside a float column it means the nearest one.
    let means_nearest_float = to.is_floating() && !from.is_floating();
    is_same_family(from, to) && (means_nearest_float || lossless_cast(value, to).is_some())
}

/// The value of a text constant, if it is finer than `to` can hold: a time of day for a date, or
/// more decimal places than a decimal has.
fn parse_if_finer(text: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let finest = match (text.data_type(), to) {
        (DataType::Utf8, DataType::Date32) => timestamp(true),
        (DataType::Utf8, DataType::Decimal128(..)) => DataType::Decimal256(76, 38),
        _ => return None,
    };
    let value = checked_cast(text, &finest).ok()?;
    lossless_cast(&value, to).is_none().then_some(value)
}

/// The value in another type, if casting it back gives the original.
pub(super) fn lossless_cast(value: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let cast = checked_cast(value, to).ok()?;
    let round_trip = checked_cast(&cast, value.data_type()).ok()?;
    (&round_trip == value).then_some(cast)
}

/// A caller's constant, in its canonical type if that holds it exactly.
pub fn canonical_constant(value: &ArrayRef) -> Bound {
    let canonical = canonical_scalar(value.data_type()).and_then(|to| lossless_cast(value, &to));
    Bound::literal(canonical.unwrap_or_else(|| value.clone()))
}

/// Refuses an argument of another type than `wanted`. An untyped null is given that type.
pub fn require(arg: Bound, wanted: &DataType) -> Result<Bound> {
    if arg.data_type() == wanted || arg.data_type().is_null() {
        return cast_to(arg, wanted);
    }
    Err(invalid_expression(format!(
        "{} is needed where there is {}",
        with_article(data_type_name(wanted)),
        with_article(data_type_name(arg.data_type()))
    )))
}

fn require_all(args: Vec<Bound>, wanted: &DataType) -> Result<Vec<Bound>> {
    args.into_iter().map(|arg| require(arg, wanted)).collect()
}

/// Wraps an argument in SQL's `CAST`, unless it already has the type.
fn cast_to(arg: Bound, to: &DataType) -> Result<Bound> {
    if arg.data_type() == to {
        return Ok(arg);
    }
    Bound::operation(Op::Cast(to.clone()), vec![arg])
}

/// Like [`cast_to`], but refuses a constant that does not fit the type.
pub fn cast_constant_exactly(arg: Bound, to: &DataType) -> Result<Bound> {
    let is_cut = arg.as_text().is_some_and(|text| has_nanoseconds(text, to));
    if is_cut || arg.as_literal().is_some_and(|value| !constant_fits(value, to)) {
        let to = with_article(data_type_name(to));
        return Err(invalid_expression(format!("the constant is not {to}; use CAST to round it")));
    }
    cast_to(arg, to)
}

/// Whether text for a timestamp has digits below the microseconds that one holds.
fn has_nanoseconds(text: &str, to: &DataType) -> bool {
    let (DataType::Timestamp(..), Some((_, fraction))) = (to, text.split_once('.')) else {
        return false;
    };
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

/// Like [`cast_to`], but evaluation fails on a value that the cast would round.
pub fn cast_exactly(arg: Bound, to: &DataType) -> Result<Bound> {
    if arg.data_type() == to || arg.data_type().is_null() || arg.as_text().is_some() {
        return cast_to(arg, to);
    }
    Bound::operation(Op::ExactCast(to.clone()), vec![arg])
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::{
        Binary, Boolean, Date32, Decimal128, Decimal256, Float32, Float64, Int8, Int32, Int64,
        Null, Utf8,
    };

    use super::*;
    use crate::expr::Expr;
    use crate::schema::ddl::parse_schema;

    fn bind(sql: &str) -> Result<Bound> {
        let columns = "n int, big long, ratio float, price decimal(9,2), born date, note string";
        Bound::new(&Expr::parse(sql)?, &parse_schema(columns)?)
    }

    #[test]
    fn two_types_have_the_same_common_type_in_either_order() {
        let cases = [
            (Null, Utf8, Some(Utf8)),
            (Int8, Int8, Some(Int8)),
            (Int8, Int32, Some(Int64)),
            (Int32, Decimal128(9, 2), Some(Decimal128(21, 2))),
            (Decimal128(9, 2), Decimal128(5, 4), Some(Decimal128(11, 4))),
            (Decimal128(38, 0), Decimal128(5, 4), Some(Decimal256(42, 4))),
            (Int64, Float32, Some(Float64)),
            (Decimal128(9, 2), Float32, Some(Float64)),
            (Date32, timestamp(false), Some(timestamp(true))),
            (Utf8, Binary, Some(Binary)),
            (Utf8, Int32, None),
            (Boolean, Int32, None),
            (Date32, Int32, None),
        ];
        for (left, right, expected) in cases {
            assert_eq!(common_type(&left, &right).ok(), expected, "{left} and {right}");
            assert_eq!(common_type(&right, &left).ok(), expected, "{right} and {left}");
        }
    }

    #[test]
    fn a_column_is_cast_only_if_the_other_side_needs_it() {
        let cases = [
            ("n = 1", Int32),
            ("n = NULL", Int32),
            ("n = 5000000000", Int64),
            ("n = 1.5", Decimal128(20, 1)),
            ("n = big", Int64),
            ("n IN (1, 5000000000)", Int64),
            ("big IN (1152921504606846976, 5e-1)", Int64),
            ("big IN (5e-1)", Float64),
            ("ratio = 0.1", Float32),
            ("price = '1.25'", Decimal128(9, 2)),
            ("born = '2024-01-02'", Date32),
            ("born = '2024-01-02 03:00:00'", timestamp(true)),
            ("n + 1", Int64),
            ("n / 2", Float64),
            ("n * ratio", Float64),
            ("n + price", Decimal128(19, 0)),
        ];
        for (sql, expected) in cases {
            let bound = bind(sql).unwrap();
            assert_eq!(bound.args[0].data_type(), &expected, "{sql}");
        }
    }

    #[test]
    fn arguments_of_the_wrong_type_are_refused() {
        let cases = [
            ("note = big", "a string does not compare with a long"),
            ("note + 1", "arithmetic needs numbers, not a string"),
            ("NOT big", "a boolean is needed where there is a long"),
            ("CASE WHEN big THEN 1 END", "a boolean is needed where there is a long"),
            ("lower(big)", "a string is needed where there is a long"),
            ("timestamp_millis(price)", "timestamp_millis needs an integer, not a decimal(9,2)"),
            ("timestamp_seconds(note)", "timestamp_seconds needs a number, not a string"),
            ("map_pick(note, 'a')", "map_pick needs a map and constant keys"),
            ("variant_get(note, '$.a')", "variant_get needs a variant column"),
        ];
        for (sql, expected) in cases {
            let message = bind(sql).unwrap_err().to_string();
            assert!(message.contains(expected), "{sql}: {message}");
        }
    }
}

//! SQL expressions, for filters, projections and updates.

pub mod bind;
mod coerce;
mod eval;
mod exact;
mod guard;
mod hint;
mod parse;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float32Array, Float64Array, Int64Array, NullArray,
    StringArray,
};
use arrow::datatypes::{DataType, FieldRef};
use freshlake_store_api::Comparison;

use crate::base::Result;
use crate::schema::variant::path::VariantPath;

pub use parse::parse_columns;

/// A SQL expression over a table's columns. Clones are cheap.
///
/// Build one from [`col`] and [`lit`], or [parse](Expr::parse) it. Logic is three-valued. `-0.0`
/// equals `0.0`, and NaN equals itself and is greater than every number.
///
/// ```
/// # use freshlake_core::{Expr, col};
/// let built = col("status").eq("paid").and(col("amount").gt(900.0));
/// let parsed = Expr::parse("status = 'paid' AND amount > 900")?;
/// # Ok::<(), freshlake_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Expr(Arc<Node>);

#[derive(Debug)]
struct Node {
    op: Op,
    args: Vec<Expr>,
    depth: usize,
    /// Its nodes, counting a shared one each time that it is used.
    size: usize,
}

#[derive(Clone, Debug)]
enum Op {
    Column(String),
    /// An array of one value.
    Literal(ArrayRef),
    /// A struct's field, a map's value or a list's element, by name, key or index.
    Element,
    Compare(Comparison),
    IsDistinct,
    /// The first argument equals one of the others.
    In,
    IsNull,
    Not,
    And,
    Or,
    Like {
        ignore_case: bool,
    },
    Arithmetic(Arithmetic),
    Negate,
    Cast(DataType),
    /// A cast that fails on a value which it would round.
    ExactCast(DataType),
    /// Conditions and results in turn, then the result if none holds.
    Case,
    Coalesce,
    Concat,
    Lower,
    Upper,
    Length,
    /// A map with only the keys that the other arguments name.
    PickKeys,
    /// The part of a variant at a path, as the type of `to`. A value of another type is an error, or null.
    VariantGet {
        path: VariantPath,
        to: FieldRef,
        is_lenient: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// A division of decimals that fails where it would round.
    ExactDivide,
    Remainder,
}

/// The column with this name.
pub fn col(name: impl Into<String>) -> Expr {
    Expr::new(Op::Column(name.into()), [])
}

/// A constant. A string also stands for a date, a timestamp or a decimal that it is compared with.
pub fn lit(value: impl Into<Expr>) -> Expr {
    value.into()
}

impl Expr {
    fn new(op: Op, args: impl IntoIterator<Item = Self>) -> Self {
        let mut args: Vec<Self> = args.into_iter().collect();
        let depth = 1 + args.iter().map(|arg| arg.0.depth).max().unwrap_or(0);
        // Binding refuses it by its depth; without its arguments it is also safe to drop.
        if depth > crate::base::limits::MAX_EXPRESSION_DEPTH {
            args.clear();
        }
        let size = args.iter().fold(1usize, |size, arg| size.saturating_add(arg.0.size));
        Self(Arc::new(Node { op, args, depth, size }))
    }

    /// Parses SQL, such as `status = 'paid' AND amount BETWEEN 10 AND 20`.
    pub fn parse(sql: &str) -> Result<Self> {
        parse::parse(sql)
    }

    /// Parses SQL assignments, such as `status = 'paid', tries = tries + 1`, into the columns and
    /// values that an update takes.
    pub fn parse_assignments(sql: &str) -> Result<Vec<(String, Self)>> {
        parse::parse_assignments(sql)
    }

    /// The constant in the first row of an Arrow array of any type; null if it has no row.
    pub fn scalar(array: &ArrayRef) -> Self {
        if array.is_empty() { Self::null() } else { Self::new(Op::Literal(array.slice(0, 1)), []) }
    }

    /// The null constant.
    pub fn null() -> Self {
        Self::new(Op::Literal(Arc::new(NullArray::new(1))), [])
    }

    fn compare(self, comparison: Comparison, other: impl Into<Self>) -> Self {
        Self::new(Op::Compare(comparison), [self, other.into()])
    }

    /// `self = other`
    #[must_use]
    pub fn eq(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::Equal, other)
    }

    /// `self <> other`
    #[must_use]
    pub fn not_eq(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::NotEqual, other)
    }

    /// `self < other`
    #[must_use]
    pub fn lt(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::Less, other)
    }

    /// `self <= other`
    #[must_use]
    pub fn lt_eq(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::LessOrEqual, other)
    }

    /// `self > other`
    #[must_use]
    pub fn gt(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::Greater, other)
    }

    /// `self >= other`
    #[must_use]
    pub fn gt_eq(self, other: impl Into<Self>) -> Self {
        self.compare(Comparison::GreaterOrEqual, other)
    }

    /// `self IN (values)`
    #[must_use]
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::new(Op::In, [self].into_iter().chain(values.into_iter().map(Into::into)))
    }

    /// `self IS NULL`
    #[must_use]
    pub fn is_null(self) -> Self {
        Self::new(Op::IsNull, [self])
    }

    /// `self IS NOT NULL`
    #[must_use]
    pub fn is_not_null(self) -> Self {
        !self.is_null()
    }

    /// `self AND other`
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        self.chain(Op::And, other)
    }

    /// `self OR other`
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        self.chain(Op::Or, other)
    }

    /// A struct's field, a map's value for a key, or a list's element counted from 0.
    #[must_use]
    pub fn get(self, element: impl Into<Self>) -> Self {
        Self::new(Op::Element, [self, element.into()])
    }

    /// A map with only these of its keys: SQL's `map_pick(self, keys...)`.
    #[must_use]
    pub fn pick_keys(self, keys: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::new(Op::PickKeys, [self].into_iter().chain(keys.into_iter().map(Into::into)))
    }

    /// The part of a variant at a path such as `$.a.b[0]`, as a type such as `long` or `variant`.
    /// It is null where the path leads nowhere. A value that is not of the type fails the read.
    pub fn variant_get(self, path: &str, type_name: &str) -> Result<Self> {
        self.variant_part(path, type_name, false)
    }

    /// Like [`variant_get`](Self::variant_get), but a value that is not of the type gives null.
    pub fn try_variant_get(self, path: &str, type_name: &str) -> Result<Self> {
        self.variant_part(path, type_name, true)
    }

    fn variant_part(self, path: &str, type_name: &str, is_lenient: bool) -> Result<Self> {
        let to = crate::schema::ddl::parse_type(type_name)
            .map_err(crate::base::error::invalid_expression)?
            .into();
        Ok(Self::new(Op::VariantGet { path: VariantPath::parse(path)?, to, is_lenient }, [self]))
    }

    /// Keeps a long chain of one operator flat, so that it does not count as deep.
    fn chain(self, op: Op, other: Self) -> Self {
        let is_same = std::mem::discriminant(&self.0.op) == std::mem::discriminant(&op)
            && !self.0.args.is_empty();
        let earlier = if is_same { self.0.args.clone() } else { vec![self] };
        Self::new(op, earlier.into_iter().chain([other]))
    }
}

impl std::ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(Op::Not, [self])
    }
}

impl std::str::FromStr for Expr {
    type Err = crate::base::Error;

    fn from_str(sql: &str) -> Result<Self> {
        Self::parse(sql)
    }
}

macro_rules! constants {
    ($($rust:ty => $array:ty as $item:ty),*) => {$(
        impl From<$rust> for Expr {
            fn from(value: $rust) -> Self {
                Self::new(Op::Literal(Arc::new(<$array>::from(vec![<$item>::from(value)]))), [])
            }
        }
    )*};
}

constants!(
    bool => BooleanArray as bool,
    i32 => Int64Array as i64,
    u32 => Int64Array as i64,
    i64 => Int64Array as i64,
    f32 => Float32Array as f32,
    f64 => Float64Array as f64,
    &str => StringArray as &str,
    &String => StringArray as String,
    String => StringArray as String,
    &[u8] => BinaryArray as &[u8]
);

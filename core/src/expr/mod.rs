//! SQL expressions, for filters, projections and updates.
//!
//! An expression goes through three stages:
//!
//! 1. It is built as an [`Expr`], which knows no schema: by the methods here, or from SQL text by
//!    `parse` and `convert`.
//! 2. `bind` checks it against a schema and gives a `Bound`, in which every part has a type.
//!    `coerce` chooses the casts that make the types of the operands agree.
//! 3. `eval` runs the `Bound` over batches, with one function of `kernels` for each operation.
//!
//! `analysis`, `hint` and `pinned` tell a scan what it can skip, without evaluating anything.

mod analysis;
pub mod bind;
mod coerce;
mod computed;
mod convert;
mod epoch;
mod eval;
mod function;
mod guard;
mod hint;
mod kernels;
mod nested;
mod parse;
mod pinned;
mod quotient;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float32Array, Float64Array, Int64Array, NullArray,
    StringArray,
};
use arrow::datatypes::{DataType, FieldRef};
use freshlake_store_api::Comparison;

pub use self::computed::BoundExpr;
pub use self::parse::parse_columns;
use crate::base::error::invalid_expression;
use crate::base::limits::MAX_EXPRESSION_DEPTH;
use crate::base::{Error, Result};
use crate::schema::ddl::parse_type;
use crate::schema::variant::path::VariantPath;

/// A SQL expression over a table's columns. Clones are cheap.
///
/// Build one from [`col`] and [`lit`], or [parse](Expr::parse) it. Logic is three-valued. `-0.0`
/// equals `0.0`, and NaN equals itself and is greater than every number.
///
/// Names and types are not checked until the expression is used on a table.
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
    /// The number of nodes on the longest path from this one to a leaf.
    depth: usize,
    /// The number of nodes in the tree, counting a shared one each time that it is used.
    size: usize,
}

/// What a node does with its arguments.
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
    /// The arguments are conditions and results in turn, and last the result if none holds.
    Case,
    Coalesce,
    Concat,
    Lower,
    Upper,
    Length,
    /// The timestamp that lies so many units after the start of 1970 in UTC.
    SinceEpoch(epoch::Unit),
    /// A caller's own code.
    Function(function::Function),
    /// A map with only the keys that the other arguments name.
    PickKeys,
    /// The part of a variant at a path, as the type of `to`. A value of another type gives null if
    /// `is_lenient`, and is an error otherwise.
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

/// Whether the argument at `index` of an [`Op::Case`] is a condition, rather than a result.
fn is_case_condition(index: usize, arg_count: usize) -> bool {
    index.is_multiple_of(2) && index + 1 < arg_count
}

/// The column with this name. If no column has exactly this name, ASCII case is ignored.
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
        let deepest_arg = args.iter().map(|arg| arg.root().depth).max();
        let depth = 1 + deepest_arg.unwrap_or(0);

        // A tree is dropped recursively, so a very deep one would overflow the stack. Binding
        // refuses this node by its depth alone, so its arguments are not needed.
        if depth > MAX_EXPRESSION_DEPTH {
            args.clear();
        }

        let size = args.iter().fold(1usize, |size, arg| size.saturating_add(arg.root().size));
        Self(Arc::new(Node { op, args, depth, size }))
    }

    fn root(&self) -> &Node {
        &self.0
    }

    /// Parses SQL, such as `status = 'paid' AND amount BETWEEN 10 AND 20`.
    ///
    /// # Errors
    /// [`Error::InvalidExpression`] if the text is not one expression, or uses SQL that Freshlake
    /// lacks. [`Error::LimitExceeded`] if it is too deep or has too many operators.
    pub fn parse(sql: &str) -> Result<Self> {
        parse::parse(sql)
    }

    /// Parses SQL assignments, such as `status = 'paid', tries = tries + 1`, into the columns and
    /// values that an update takes.
    ///
    /// # Errors
    /// As [`parse`](Self::parse), and if an item is not of the form `column = value`.
    pub fn parse_assignments(sql: &str) -> Result<Vec<(String, Self)>> {
        parse::parse_assignments(sql)
    }

    /// The constant in the first row of an Arrow array of any type, or null if the array is empty.
    pub fn scalar(array: &ArrayRef) -> Self {
        if array.is_empty() {
            return Self::null();
        }
        Self::new(Op::Literal(array.slice(0, 1)), [])
    }

    /// The null constant, which takes the type of whatever it is used with.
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
        let values = values.into_iter().map(Into::into);
        Self::new(Op::In, [self].into_iter().chain(values))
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
    ///
    /// The name, key or index must be a constant. A key or an index that is absent gives null.
    #[must_use]
    pub fn get(self, element: impl Into<Self>) -> Self {
        Self::new(Op::Element, [self, element.into()])
    }

    /// A map with only these of its keys: SQL's `map_pick(self, keys...)`.
    #[must_use]
    pub fn pick_keys(self, keys: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let keys = keys.into_iter().map(Into::into);
        Self::new(Op::PickKeys, [self].into_iter().chain(keys))
    }

    /// The part of a variant at a path such as `$.a.b[0]`, as a type such as `long` or `variant`.
    /// It is null where the path leads nowhere. A value that is not of the type fails the read.
    ///
    /// # Errors
    /// [`Error::InvalidExpression`] if the path or the type does not parse, and
    /// [`Error::LimitExceeded`] if the path has too many steps.
    pub fn variant_get(self, path: &str, type_name: &str) -> Result<Self> {
        self.variant_part(path, type_name, false)
    }

    /// Like [`variant_get`](Self::variant_get), but a value that is not of the type gives null.
    ///
    /// # Errors
    /// As [`variant_get`](Self::variant_get).
    pub fn try_variant_get(self, path: &str, type_name: &str) -> Result<Self> {
        self.variant_part(path, type_name, true)
    }

    fn variant_part(self, path: &str, type_name: &str, is_lenient: bool) -> Result<Self> {
        let to = Arc::new(parse_type(type_name).map_err(invalid_expression)?);
        let path = VariantPath::parse(path)?;
        Ok(Self::new(Op::VariantGet { path, to, is_lenient }, [self]))
    }

    /// Appends a term to a chain of `AND`s or `OR`s. The chain stays one node, so that a long one
    /// does not count as deep.
    fn chain(self, op: Op, other: Self) -> Self {
        let root = self.root();
        let is_same_op = std::mem::discriminant(&root.op) == std::mem::discriminant(&op);
        // A node that is too deep has lost its arguments. It is kept whole, to be refused later.
        let extends_chain = is_same_op && !root.args.is_empty();

        let earlier_terms = if extends_chain { root.args.clone() } else { vec![self] };
        Self::new(op, earlier_terms.into_iter().chain([other]))
    }
}

impl std::ops::Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(Op::Not, [self])
    }
}

impl std::str::FromStr for Expr {
    type Err = Error;

    fn from_str(sql: &str) -> Result<Self> {
        Self::parse(sql)
    }
}

/// Lets Rust values stand for constants. Each becomes an array that holds it as an `$item`.
macro_rules! constants {
    ($($rust:ty => $array:ty as $item:ty),*) => {$(
        impl From<$rust> for Expr {
            fn from(value: $rust) -> Self {
                let array = <$array>::from(vec![<$item>::from(value)]);
                Self::new(Op::Literal(Arc::new(array)), [])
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

//! Checking an expression against a schema, and giving each part its type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use super::coerce::{cast_to, unify};
use super::eval::{Operand, apply};
use super::{Arithmetic, Expr, Op};
use crate::base::Result;
use crate::base::error::invalid_expression;
use crate::base::kernels::batch_of;
use crate::base::limits::{self, MAX_EXPRESSION_DEPTH};
use crate::schema::variant::path::VariantPath;
use crate::schema::{children, column_names, data_type_name, is_variant};

/// An expression whose casts are explicit and whose constant parts are folded.
#[derive(Clone, Debug)]
pub struct Bound {
    pub(super) op: Op,
    pub(super) args: Vec<Bound>,
    pub(super) field: FieldRef,
}

/// How a division of integers or decimals treats a quotient that it cannot hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// Integers are divided as doubles.
    Allowed,
    /// Integers are divided as decimals, so that a long keeps every digit. The fraction may be cut.
    UnderCast,
    /// Integers are divided as decimals, and a fraction that would be cut is an error.
    Refused,
}

impl Bound {
    pub fn new(expr: &Expr, schema: &Schema) -> Result<Self> {
        Self::with_rounding(expr, schema, Rounding::Allowed)
    }

    /// Binds the new value of a column. It is stored exactly, or evaluating it fails.
    pub fn assignment(expr: &Expr, schema: &Schema, column: &Field) -> Result<Self> {
        let is_exact = column.data_type().is_numeric() && !column.data_type().is_floating();
        let rounding = if is_exact { Rounding::Refused } else { Rounding::Allowed };
        Self::with_rounding(expr, schema, rounding)?.assigned_to(column)
    }

    fn with_rounding(expr: &Expr, schema: &Schema, rounding: Rounding) -> Result<Self> {
        limits::check("the depth of an expression", expr.0.depth, MAX_EXPRESSION_DEPTH)?;
        limits::check(
            "the number of terms in an expression",
            expr.0.size,
            limits::MAX_EXPRESSION_TERMS,
        )?;
        let inner_rounding = match &expr.0.op {
            Op::Cast(to) if to.is_integer() && rounding != Rounding::Allowed => Rounding::UnderCast,
            Op::Cast(_) | Op::Compare(_) | Op::IsDistinct | Op::In | Op::IsNull => {
                Rounding::Allowed
            }
            _ => rounding,
        };
        let args = expr
            .0
            .args
            .iter()
            .map(|arg| Self::with_rounding(arg, schema, inner_rounding))
            .collect::<Result<Vec<_>>>()?;
        match &expr.0.op {
            Op::Column(name) => Ok(Self::column(find_column(schema, name)?)),
            Op::Literal(value) => super::coerce::constant(value),
            Op::Element => Self::element(args),
            op => {
                let args = typed_args(op, args, rounding)?;
                let must_be_exact = rounding == Rounding::Refused
                    && matches!(op, Op::Arithmetic(Arithmetic::Divide))
                    && args.iter().all(|arg| matches!(arg.data_type(), DataType::Decimal128(..)));
                let op = if must_be_exact {
                    Op::Arithmetic(Arithmetic::ExactDivide)
                } else {
                    op.clone()
                };
                Self::node(op, args)
            }
        }
    }

    /// Binds an expression that must be a boolean.
    pub fn condition(expr: &Expr, schema: &Schema) -> Result<Self> {
        require(Self::new(expr, schema)?, &DataType::Boolean)
    }

    pub fn column(field: &FieldRef) -> Self {
        Self { op: Op::Column(field.name().clone()), args: Vec::new(), field: field.clone() }
    }

    pub(super) fn literal(value: ArrayRef) -> Self {
        Self {
            field: Arc::new(Field::new("", value.data_type().clone(), true)),
            op: Op::Literal(value),
            args: Vec::new(),
        }
    }

    pub(super) fn node(op: Op, args: Vec<Self>) -> Result<Self> {
        // The kernels know best which types they take and give, so they are asked with no rows.
        let empty: Vec<_> =
            args.iter().map(|arg| Operand::column(new_empty_array(arg.data_type()))).collect();
        let data_type = apply(&op, &empty, 0)?.data_type().clone();
        let field = if let Op::VariantGet { to, .. } = &op {
            to.clone()
        } else {
            Arc::new(Field::new("", data_type, true))
        };
        let node = Self { op, args, field };
        if node.args.iter().any(|arg| arg.as_literal().is_none()) {
            return Ok(node);
        }
        Ok(Self::literal(node.evaluate(&batch_of(Arc::new(Schema::empty()), Vec::new(), 1)?)?))
    }

    fn element(mut args: Vec<Self>) -> Result<Self> {
        let (Some(selector), Some(parent)) =
            (args.pop().filter(|arg| arg.as_literal().is_some()), args.pop())
        else {
            return Err(invalid_expression("a field, key or index must be a constant"));
        };
        let (field, selector) = match (parent.data_type(), children(parent.data_type())) {
            (DataType::Struct(fields), _)
                if !is_variant(&parent.field)
                    && let Some(name) = selector.as_text() =>
            {
                let field = find(fields, name).ok_or_else(|| {
                    invalid_expression(format!("`{}` has no field `{name}`", parent.field.name()))
                })?;
                (field, Self::new(&field.name().as_str().into(), &Schema::empty())?)
            }
            (DataType::Map(..), [key, value]) => {
                (value, super::coerce::exactly(selector, key.data_type())?)
            }
            (DataType::List(_), [element]) => (element, require(selector, &DataType::Int64)?),
            _ => {
                return Err(invalid_expression(format!(
                    "`{}` is a {}, which has no such part",
                    parent.field.name(),
                    crate::schema::type_name(&parent.field)
                )));
            }
        };
        let field = Arc::new(field.as_ref().clone().with_nullable(true));
        Ok(Self { op: Op::Element, args: vec![parent, selector], field })
    }

    /// The same value as a column of this type, as SQL assigns it.
    fn assigned_to(self, column: &Field) -> Result<Self> {
        if is_variant(column)
            && let Some(json) = self.as_literal()
        {
            return Ok(Self::literal(crate::schema::conform::conform(
                json,
                column,
                crate::schema::conform::Source::Caller,
            )?));
        }
        let (from, to) = (self.data_type(), column.data_type());
        let is_parsed = self.as_text().is_some() && !to.is_nested();
        if from == to
            || from.is_null()
            || is_parsed
            || (from.is_numeric() && to.is_numeric())
            || (from.is_temporal() && to.is_temporal())
        {
            return match self.as_literal() {
                Some(value) if !value.data_type().is_integer() => super::coerce::exactly(self, to),
                _ => super::coerce::cast_exactly(self, to),
            };
        }
        Err(invalid_expression(format!(
            "column `{}` is a {}, not a {}; use CAST",
            column.name(),
            data_type_name(to),
            data_type_name(from)
        )))
    }

    pub fn field(&self) -> &FieldRef {
        &self.field
    }

    pub(super) fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    pub(super) fn as_literal(&self) -> Option<&ArrayRef> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        self.as_literal()?.as_string_opt::<i32>()?.iter().next()?
    }

    pub fn as_column(&self) -> Option<&str> {
        if let Op::Column(name) = &self.op { Some(name) } else { None }
    }

    /// Calls `visit` with each column that it reads, the struct fields that it goes down by, and
    /// the path that it takes from there into a variant.
    pub fn visit_paths<'a>(
        &'a self,
        visit: &mut impl FnMut(Vec<&'a str>, Option<&'a VariantPath>),
    ) {
        match (self.as_path(), &self.op) {
            (Some(path), _) => visit(path, None),
            (None, Op::VariantGet { path, .. }) if let Some(column) = self.args[0].as_path() => {
                visit(column, Some(path))
            }
            _ => self.args.iter().for_each(|arg| arg.visit_paths(visit)),
        }
    }

    fn as_path(&self) -> Option<Vec<&str>> {
        match (&self.op, &self.args[..]) {
            (Op::Column(name), _) => Some(vec![name]),
            (Op::Element, [parent, name]) if matches!(parent.data_type(), DataType::Struct(_)) => {
                Some([parent.as_path()?, vec![name.as_text()?]].concat())
            }
            _ => None,
        }
    }

    /// Whether some row could make it fail. If not, it may run over deleted rows too.
    pub fn can_fail(&self) -> bool {
        matches!(
            self.op,
            Op::Arithmetic(_)
                | Op::Negate
                | Op::Cast(_)
                | Op::ExactCast(_)
                | Op::Concat
                | Op::VariantGet { is_lenient: false, .. }
        ) || self.args.iter().any(Self::can_fail)
    }

    /// The one row that the condition pins these columns to, if it has `column = constant` for each.
    pub fn pinned(&self, columns: &Arc<Schema>) -> Option<RecordBatch> {
        let values = columns.fields().iter().map(|field| {
            self.pinned_value(field.name()).filter(|value| value.null_count() == 0).cloned()
        });
        RecordBatch::try_new(columns.clone(), values.collect::<Option<_>>()?).ok()
    }

    fn pinned_value(&self, column: &str) -> Option<&ArrayRef> {
        match (&self.op, &self.args[..]) {
            (Op::And, terms) => terms.iter().find_map(|term| term.pinned_value(column)),
            (Op::Compare(freshlake_store_api::Comparison::Equal), [a, b])
                if a.as_column() == Some(column) =>
            {
                b.as_literal()
            }
            _ => None,
        }
    }
}

/// The column with this name, or else the one that has it in another case.
pub fn find_column<'a>(schema: &'a Schema, name: &str) -> Result<&'a FieldRef> {
    find(schema.fields(), name).ok_or_else(|| {
        invalid_expression(format!(
            "there is no column `{name}`; the table has {}",
            column_names(schema)
        ))
    })
}

fn find<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    fields
        .find(name)
        .map(|(_, field)| field)
        .or_else(|| fields.iter().find(|field| field.name().eq_ignore_ascii_case(name)))
}

fn require(arg: Bound, wanted: &DataType) -> Result<Bound> {
    if arg.data_type() == wanted || arg.data_type().is_null() {
        return cast_to(arg, wanted);
    }
    Err(invalid_expression(format!(
        "a {} is needed where there is a {}",
        data_type_name(wanted),
        data_type_name(arg.data_type())
    )))
}

fn typed_args(op: &Op, args: Vec<Bound>, rounding: Rounding) -> Result<Vec<Bound>> {
    let each = |args: Vec<Bound>, wanted| {
        args.into_iter().map(|arg| require(arg, wanted)).collect::<Result<Vec<_>>>()
    };
    match op {
        Op::Compare(_) | Op::IsDistinct | Op::In | Op::Coalesce => unify(args),
        Op::Not | Op::And | Op::Or => each(args, &DataType::Boolean),
        Op::Like { .. } | Op::Lower | Op::Upper | Op::Length => each(args, &DataType::Utf8),
        Op::Concat => args.into_iter().map(|arg| cast_to(arg, &DataType::Utf8)).collect(),
        Op::Arithmetic(arithmetic) => {
            super::coerce::operands(args, *arithmetic == Arithmetic::Divide, rounding)
        }
        Op::VariantGet { .. } if args.iter().all(|arg| is_variant(&arg.field)) => Ok(args),
        Op::VariantGet { .. } => Err(invalid_expression("variant_get needs a variant column")),
        Op::PickKeys => {
            match args.first().map(|map| (map.data_type(), children(map.data_type()))) {
                Some((DataType::Map(..), [key, _]))
                    if args[1..].iter().all(|key| key.as_literal().is_some()) =>
                {
                    args[..1]
                        .iter()
                        .cloned()
                        .map(Ok)
                        .chain(
                            args[1..].iter().map(|wanted| {
                                super::coerce::exactly(wanted.clone(), key.data_type())
                            }),
                        )
                        .collect()
                }
                _ => Err(invalid_expression("map_pick needs a map and constant keys")),
            }
        }
        Op::Case => {
            let last = args.len() - 1;
            let (conditions, results): (Vec<_>, Vec<_>) = args
                .into_iter()
                .enumerate()
                .partition(|(index, _)| index % 2 == 0 && *index != last);
            let bare =
                |numbered: Vec<(usize, Bound)>| numbered.into_iter().map(|(_, arg)| arg).collect();
            let mut conditions = each(bare(conditions), &DataType::Boolean)?.into_iter();
            Ok(unify(bare(results))?
                .into_iter()
                .flat_map(|result| conditions.next().into_iter().chain([result]))
                .collect())
        }
        Op::Column(_)
        | Op::Literal(_)
        | Op::Element
        | Op::IsNull
        | Op::Negate
        | Op::Cast(_)
        | Op::ExactCast(_) => Ok(args),
    }
}

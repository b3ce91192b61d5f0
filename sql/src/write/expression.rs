//! Compiling one expression of a write with DataFusion.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, create_udf,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast;
use freshlake::types::children;

use crate::Session;
use crate::numbers::{compare_exactly, compute_exactly};

/// Compiles expressions over the columns of one schema.
pub struct Compiler {
    state: SessionState,
    schema: DFSchemaRef,
    simplifier: ExprSimplifier,
}

impl Compiler {
    pub fn new(session: &Session, schema: DFSchema) -> Self {
        let state = session.start_statement();
        let schema = Arc::new(schema);
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(state.config_options().clone())
            .with_query_execution_start_time(state.execution_props().query_execution_start_time)
            .build();
        Self { state, schema, simplifier: ExprSimplifier::new(context) }
    }

    pub fn schema(&self) -> &DFSchema {
        &self.schema
    }

    /// A condition, as a query would evaluate it. `parameters` has what stands for `$1`, `$2` and so on.
    pub fn condition(&self, tree: &ast::Expr, parameters: &[Expr]) -> Result<Expr> {
        let expr = self.plan(tree, parameters)?;
        self.simplifier.simplify(self.simplifier.coerce(expr, &self.schema)?)
    }

    /// A value for a column. Its constants keep every digit where they can, and an overflow is an error.
    pub fn value(&self, tree: &ast::Expr, column: &Field, parameters: &[Expr]) -> Result<Expr> {
        let mut expr = self.plan(tree, parameters)?;
        if !has_float(column) {
            expr = compute_exactly(expr, &self.schema)?;
        }
        if let Expr::Literal(..) | Expr::Column(_) = expr {
            return Ok(expr);
        }
        let coerced = self.simplifier.coerce(expr, &self.schema)?;
        let checked = coerced.transform_up(|node| check_overflow(node, &self.schema))?.data;
        self.simplifier.simplify(checked)
    }

    /// The code that evaluates an expression over batches of `input`.
    pub fn physical(&self, expr: Expr, input: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.state.create_physical_expr(expr, input)
    }

    fn plan(&self, tree: &ast::Expr, parameters: &[Expr]) -> Result<Expr> {
        if is_default(tree) {
            return Ok(Expr::default());
        }
        let tree = ast::ExprWithAlias { expr: tree.clone(), alias: None };
        let expr = self.state.create_logical_expr_from_sql_expr(tree, &self.schema)?;

        let bound = expr.transform_up(|node| {
            let Expr::Placeholder(placeholder) = &node else { return Ok(Transformed::no(node)) };
            let number =
                placeholder.id.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
            let value = number.and_then(|number| parameters.get(number.checked_sub(1)?));
            let value =
                value.ok_or_else(|| plan_datafusion_err!("{} has no value", placeholder.id))?;
            Ok(Transformed::yes(value.clone()))
        })?;
        Ok(compare_exactly(bound.data, &self.schema)?.data)
    }
}

/// No column has a default, so the keyword stands for null.
fn is_default(tree: &ast::Expr) -> bool {
    matches!(tree, ast::Expr::Identifier(name) if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("default"))
}

fn has_float(field: &Field) -> bool {
    field.data_type().is_floating()
        || children(field.data_type()).iter().any(|child| has_float(child))
}

/// Replaces arithmetic on integers, which wraps around in DataFusion, with Arrow's checked kind.
fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (name, kernel, operands): (_, Kernel, _) = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => ("checked_add", numeric::add, [left, right]),
            Operator::Minus => ("checked_subtract", numeric::sub, [left, right]),
            Operator::Multiply => ("checked_multiply", numeric::mul, [left, right]),
            _ => return Ok(Transformed::no(expr)),
        },
        Expr::Negative(value) => {
            ("checked_negate", |value, _| numeric::neg(value.get().0), [value, value])
        }
        _ => return Ok(Transformed::no(expr)),
    };

    let data_type = expr.get_type(schema)?;
    let mut is_of_integers = data_type.is_integer();
    for operand in operands {
        is_of_integers &= operand.get_type(schema)? == data_type;
    }
    if !is_of_integers {
        return Ok(Transformed::no(expr));
    }
    let operands = operands.map(|operand| (**operand).clone());
    Ok(Transformed::yes(call_kernel(name, kernel, data_type, operands)))
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

fn call_kernel(name: &str, kernel: Kernel, data_type: DataType, operands: [Expr; 2]) -> Expr {
    let apply = move |args: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(args)?;
        Ok(ColumnarValue::Array(kernel(&arrays[0], &arrays[1])?))
    };
    let operand_types = vec![data_type.clone(); 2];
    create_udf(name, operand_types, data_type, Volatility::Immutable, Arc::new(apply))
        .call(operands.into())
}

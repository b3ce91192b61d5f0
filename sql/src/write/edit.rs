//! `UPDATE` and `DELETE`.
//!
//! The table finds the rows and commits the change, as it does for its own expressions, so conflicts are
//! decided by row. It calls back into DataFusion for what it cannot evaluate alike.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::common::TableReference;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr as SqlExpr, ExprSchemable, lit as sql_lit};
use freshlake::arrow::datatypes::DataType;
use freshlake::{Expr, Table, col, lit};

use super::assign::assign;
use super::expression::Compiler;
use super::{find_column, target};
use crate::statement::{Edit, values_in_row};
use crate::{Error, Result, Session, Statement, filter};

pub async fn edit(session: &Session, statement: &Statement, edit: &Edit) -> Result<u64> {
    let parameters = statement.parameters()?;
    let entry = target(&session.catalog, &edit.table).await?;
    let qualifier = edit.alias.as_deref().map_or_else(|| edit.table.clone(), TableReference::bare);
    let schema = DFSchema::try_from_qualified_schema(qualifier, entry.table.config().schema())?;
    let compiler = Compiler::new(session, schema);

    let _turn = entry.editing.lock().await;
    if let Some(writer) = entry.writer() {
        writer.commit().await?;
    }

    let mut rows = 0;
    for done in 0..parameters.num_rows() {
        let values: Vec<SqlExpr> =
            values_in_row(&parameters, done)?.into_iter().map(sql_lit).collect();
        rows += match run_once(&entry.table, &compiler, edit, &values).await {
            Ok(rows) => rows,
            Err(error) if done == 0 => return Err(error),
            Err(error) => return Err(Error::Partway { done, source: Box::new(error) }),
        };
    }
    Ok(rows)
}

async fn run_once(
    table: &Table,
    compiler: &Compiler,
    edit: &Edit,
    parameters: &[SqlExpr],
) -> Result<u64> {
    let filter = match &edit.filter {
        Some(tree) => to_filter(compiler, compiler.condition(tree, parameters)?)?,
        None => lit(true),
    };
    if edit.assignments.is_empty() {
        return Ok(table.delete(filter).await?.rows);
    }

    let mut assignments = Vec::new();
    for (name, tree) in &edit.assignments {
        let column = find_column(compiler.schema().as_arrow(), name)?;
        let value = compiler.value(tree, &column, parameters)?;
        assignments.push((column.name().clone(), call_back(compiler, value, column)?));
    }
    Ok(table.update(assignments, filter).await?.rows)
}

/// The terms that the table can evaluate stay its own, so that it skips files and uses its key index.
fn to_filter(compiler: &Compiler, condition: SqlExpr) -> Result<Expr> {
    let condition_type = condition.get_type(compiler.schema())?;
    if !matches!(condition_type, DataType::Boolean | DataType::Null) {
        return Err(Error::invalid(format!(
            "WHERE needs a condition, but has a value of type {condition_type}"
        )));
    }

    let result = Arc::new(Field::new("condition", DataType::Boolean, true));
    let mut terms = Vec::new();
    for term in split_conjunction_owned(condition) {
        match filter::convert(&term, compiler.schema().as_arrow()) {
            Some(converted) => terms.push(converted),
            None => terms.push(call_back(compiler, term, result.clone())?),
        }
    }
    Ok(terms.into_iter().reduce(Expr::and).unwrap_or_else(|| lit(true)))
}

/// An expression of the table that has DataFusion evaluate `expr`, and gives values of the type of `result`.
fn call_back(compiler: &Compiler, expr: SqlExpr, result: FieldRef) -> Result<Expr> {
    let expr = unnormalize_col(expr);
    let used = expr.column_refs();
    let columns = compiler.schema().fields();
    let mut inputs: Vec<&FieldRef> = columns
        .iter()
        .filter(|field| used.iter().any(|column| column.name == *field.name()))
        .collect();
    // Without a column, the table would take `random()` for a constant.
    if inputs.is_empty() {
        inputs.extend(columns.first());
    }

    let args: Vec<Expr> = inputs.iter().map(|field| col(field.name())).collect();
    let fields: Vec<FieldRef> = inputs.into_iter().cloned().collect();
    let input_schema = Arc::new(Schema::new(fields));
    let physical = compiler.physical(expr, &DFSchema::try_from(input_schema.clone())?)?;

    let result_type = result.data_type().clone();
    let evaluate = move |columns: &[ArrayRef]| -> Result<ArrayRef> {
        let batch = RecordBatch::try_new(input_schema.clone(), columns.to_vec())?;
        let values = physical.evaluate(&batch)?.into_array(batch.num_rows())?;
        assign(&values, &result)
    };
    Ok(Expr::from_fn(args, result_type, move |columns| {
        evaluate(columns).map_err(|error| error.to_string())
    }))
}

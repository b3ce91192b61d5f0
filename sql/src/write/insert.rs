//! `INSERT`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;
use futures::{StreamExt, stream};

use super::assign::assign;
use super::expression::Compiler;
use super::{find_column, rows, target};
use crate::query::Planner;
use crate::statement::{Insert, Source};
use crate::{Error, Result, Session, Statement};

pub async fn insert(session: &Session, statement: &Statement, insert: &Insert) -> Result<u64> {
    let parameters = statement.parameters()?;
    let entry = target(&session.catalog, &insert.table).await?;
    let schema = columns_to_fill(entry.table.config().schema(), &insert.columns)?;

    match &insert.source {
        Source::Values(rows) => {
            let batch = evaluate_values(session, rows, &parameters, &schema)?;
            rows::insert(&entry, stream::iter([Ok(batch)])).await
        }
        Source::Query(query) => {
            let planner = Planner::pin(session, statement).await?;
            let tree = parser::Statement::Statement(Box::new(ast::Statement::Query(query.clone())));
            let plan = planner.plan(tree).await?;
            check_count(plan.schema().fields().len(), &schema)?;

            let batches = planner.run(plan, parameters).await?;
            rows::insert(&entry, batches.map(|batch| assign_columns(&batch?, &schema))).await
        }
    }
}

/// The columns that the statement gives values for. The table refuses a null where it takes none.
fn columns_to_fill(table: &Schema, names: &[String]) -> Result<SchemaRef> {
    let columns = match names {
        [] => table.fields().to_vec(),
        _ => names.iter().map(|name| find_column(table, name)).collect::<Result<_>>()?,
    };
    let mut seen = HashSet::new();
    if let Some(repeated) = columns.iter().find(|column| !seen.insert(column.name())) {
        return Err(Error::invalid(format!("the column `{}` is named twice", repeated.name())));
    }
    let nullable: Vec<Field> =
        columns.iter().map(|column| (**column).clone().with_nullable(true)).collect();
    Ok(Arc::new(Schema::new(nullable)))
}

fn check_count(values: usize, schema: &Schema) -> Result<()> {
    let columns = schema.fields().len();
    if values != columns {
        return Err(Error::invalid(format!(
            "the number of columns is {columns}, but that of the values is {values}; to fill only some, name them after the table"
        )));
    }
    Ok(())
}

fn assign_columns(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let assigned = columns.map(|(values, column)| assign(values, column)).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema.clone(), assigned)?)
}

/// The rows of a `VALUES` list, for each row of the parameters in turn.
///
/// Each cell is converted by itself, so none takes on the type of its neighbours. It is evaluated over all rows
/// of the parameters at once.
fn evaluate_values(
    session: &Session,
    rows: &[Vec<ast::Expr>],
    parameters: &RecordBatch,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let compiler = Compiler::new(session, DFSchema::try_from(parameters.schema())?);
    let fields = parameters.schema_ref().fields().iter();
    let parameter_columns: Vec<Expr> =
        fields.map(|field| Expr::Column(Column::from_name(field.name()))).collect();
    let runs = parameters.num_rows();

    let mut cells_by_column = vec![Vec::<ArrayRef>::new(); schema.fields().len()];
    for row in rows {
        check_count(row.len(), schema)?;
        for ((tree, column), cells) in row.iter().zip(schema.fields()).zip(&mut cells_by_column) {
            let values = match compiler.value(tree, column, &parameter_columns)? {
                Expr::Literal(value, _) => value.to_array_of_size(runs)?,
                Expr::Column(name) => {
                    parameters.column(compiler.schema().index_of_column(&name)?).clone()
                }
                expr => compiler
                    .physical(expr, compiler.schema())?
                    .evaluate(parameters)?
                    .into_array(runs)?,
            };
            cells.push(assign(&values, column)?);
        }
    }

    let order: Vec<(usize, usize)> =
        (0..runs).flat_map(|run| (0..rows.len()).map(move |row| (row, run))).collect();
    let mut columns = Vec::new();
    for cells in &cells_by_column {
        let cells: Vec<&dyn Array> = cells.iter().map(Arc::as_ref).collect();
        columns.push(interleave(&cells, &order)?);
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

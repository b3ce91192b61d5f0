//! The DataFusion filters that a Freshlake scan evaluates just as DataFusion would.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::{BinaryExpr, Expr as Sql, Operator};
use freshlake::{Expr, col};

/// Well within the depth that a scan takes.
const MAX_DEPTH: usize = 32;

pub fn convert(filter: &Sql, schema: &Schema) -> Option<Expr> {
    Converter(schema).convert(filter, 0)
}

struct Converter<'a>(&'a Schema);

impl Converter<'_> {
    fn convert(&self, sql: &Sql, depth: usize) -> Option<Expr> {
        let inner = |sql: &Sql| (depth < MAX_DEPTH).then(|| self.convert(sql, depth + 1)).flatten();
        Some(match sql {
            Sql::Column(column) => is_alike(self.0.field_with_name(&column.name).ok()?.data_type())
                .then(|| col(&column.name))?,
            Sql::Literal(value, _) if is_alike(&value.data_type()) => {
                Expr::scalar(&value.to_array().ok()?)
            }
            Sql::Not(sql) => !inner(sql)?,
            Sql::IsNull(sql) => inner(sql)?.is_null(),
            Sql::IsNotNull(sql) => inner(sql)?.is_not_null(),
            Sql::InList(list) => {
                let is_in = inner(&list.expr)?
                    .is_in(list.list.iter().map(inner).collect::<Option<Vec<_>>>()?);
                if list.negated { !is_in } else { is_in }
            }
            Sql::BinaryExpr(BinaryExpr { left, op, right }) => {
                let join = match op {
                    Operator::Eq => Expr::eq,
                    Operator::NotEq => Expr::not_eq,
                    Operator::Lt => Expr::lt,
                    Operator::LtEq => Expr::lt_eq,
                    Operator::Gt => Expr::gt,
                    Operator::GtEq => Expr::gt_eq,
                    Operator::And => Expr::and,
                    Operator::Or => Expr::or,
                    _ => return None,
                };
                join(inner(left)?, inner(right)?)
            }
            _ => return None,
        })
    }
}

/// The two engines order negative NaN and the zeros differently, so floats stay with DataFusion.
fn is_alike(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested()
}

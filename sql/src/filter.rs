//! Converts DataFusion filters into Freshlake expressions.
//!
//! DataFusion does not check the rows of a filter that it has pushed down. So a filter is converted
//! only if a Freshlake scan evaluates every part of it exactly as DataFusion would.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::{BinaryExpr, Expr as SqlExpr, Operator};
use freshlake::{Expr, col};

/// A deeper filter stays with DataFusion. This is well within the depth that a scan accepts.
const MAX_DEPTH: usize = 32;

/// The same filter for a Freshlake scan, or `None` if DataFusion must evaluate it.
pub fn convert(filter: &SqlExpr, schema: &Schema) -> Option<Expr> {
    convert_at_depth(filter, schema, 0)
}

fn convert_at_depth(expr: &SqlExpr, schema: &Schema, depth: usize) -> Option<Expr> {
    if depth > MAX_DEPTH {
        return None;
    }
    let convert_operand = |operand: &SqlExpr| convert_at_depth(operand, schema, depth + 1);

    match expr {
        SqlExpr::Column(column) => {
            let field = schema.field_with_name(&column.name).ok()?;
            can_push_down(field.data_type()).then(|| col(&column.name))
        }
        SqlExpr::Literal(value, _) if can_push_down(&value.data_type()) => {
            let array = value.to_array().ok()?;
            Some(Expr::scalar(&array))
        }
        SqlExpr::Not(operand) => Some(!convert_operand(operand)?),
        SqlExpr::IsNull(operand) => Some(convert_operand(operand)?.is_null()),
        SqlExpr::IsNotNull(operand) => Some(convert_operand(operand)?.is_not_null()),
        SqlExpr::InList(in_list) => {
            let value = convert_operand(&in_list.expr)?;
            let list = in_list.list.iter().map(convert_operand).collect::<Option<Vec<_>>>()?;
            let is_in = value.is_in(list);
            Some(if in_list.negated { !is_in } else { is_in })
        }
        SqlExpr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let combine = match op {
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
            Some(combine(convert_operand(left)?, convert_operand(right)?))
        }
        _ => None,
    }
}

/// Whether both engines are known to compare values of this type alike. They order negative NaN and
/// the two zeros differently, so floats stay with DataFusion, as do nested types.
fn can_push_down(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested()
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Field;
    use datafusion::logical_expr::{col as column, lit};

    use super::*;

    fn is_converted(filter: &SqlExpr) -> bool {
        let schema = Schema::new(vec![
            Field::new("id", DataType::Int64, false),
            Field::new("name", DataType::Utf8, true),
            Field::new("paid", DataType::Boolean, true),
            Field::new("amount", DataType::Float64, true),
        ]);
        convert(filter, &schema).is_some()
    }

    #[test]
    fn a_filter_is_converted_only_if_all_its_parts_are() {
        let cases = [
            (column("id").eq(lit(1_i64)), true),
            (column("name").is_null().or(column("paid")), true),
            (column("id").in_list(vec![lit(1_i64), lit(2_i64)], true), true),
            (column("amount").is_null(), false),
            (column("id").lt(lit(1.5_f64)), false),
            (column("id").in_list(vec![lit(1_i64), lit(2.5_f64)], false), false),
            (column("paid").and(column("name").like(lit("a%"))), false),
            ((column("id") + lit(1_i64)).eq(lit(2_i64)), false),
            (column("unknown").is_null(), false),
        ];
        for (filter, expected) in cases {
            assert_eq!(is_converted(&filter), expected, "{filter}");
        }
    }

    #[test]
    fn a_filter_past_the_depth_limit_is_not_converted() {
        let mut filter = column("paid");
        for _ in 0..MAX_DEPTH {
            filter = SqlExpr::Not(Box::new(filter));
        }
        assert!(is_converted(&filter));
        assert!(!is_converted(&SqlExpr::Not(Box::new(filter))));
    }
}

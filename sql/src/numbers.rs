//! Numbers with a fraction, as statements write them.
//!
//! DataFusion reads such a constant as a double, and keeps only 15 decimals of it in a comparison with a decimal.
//! A `DELETE` would then miss its row, or take a neighbour. So a constant is made a decimal wherever it is compared
//! with an exact number, and where a write computes with exact numbers alone. Everywhere else it stays a double.
//!
//! A double's shortest spelling gives back the digits of most constants. A longer constant is written as
//! `CAST('digits' AS DOUBLE)` before it is parsed, which means the same and keeps them.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Below this, a double holds every whole number, and so compares rightly with integers.
const MAX_EXACT_DOUBLE: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
/// The functions that give exact results for exact arguments.
const EXACT_FUNCTIONS: [&str; 9] = [
    "abs",
    "coalesce",
    "greatest",
    "least",
    "make_array",
    "map",
    "named_struct",
    "round",
    "struct",
];

/// A number of at most 38 digits, without needless zeros after its point.
#[derive(Debug, PartialEq)]
struct Decimal {
    unscaled: i128,
    scale: u8,
}

impl Decimal {
    /// Reads plain digits. Whoever writes an exponent means a double.
    fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        let decimal = Self {
            unscaled: format!("{whole}{fraction}").parse().ok()?,
            scale: fraction.len().try_into().ok()?,
        };
        (decimal.precision() <= DECIMAL128_MAX_PRECISION).then_some(decimal)
    }

    fn of_double(value: f64) -> Option<Self> {
        Self::parse(&value.to_string())
    }

    fn of_constant(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Literal(ScalarValue::Float64(Some(value)), _) => Self::of_double(*value),
            Expr::Cast(cast) if cast.field.data_type() == &DataType::Float64 => {
                Self::parse(cast.expr.as_literal()?.try_as_str()??)
            }
            Expr::Negative(operand) => {
                let positive = Self::of_constant(operand)?;
                Some(Self { unscaled: -positive.unscaled, ..positive })
            }
            _ => None,
        }
    }

    fn precision(&self) -> u8 {
        let digits = self.unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
        self.scale.max(digits as u8)
    }

    fn is_huge(&self) -> bool {
        self.unscaled.unsigned_abs() as f64 / 10f64.powi(self.scale.into()) >= MAX_EXACT_DOUBLE
    }

    fn into_literal(self) -> Expr {
        lit(ScalarValue::Decimal128(Some(self.unscaled), self.precision(), self.scale as i8))
    }
}

/// Writes each number that a double would change as a cast from its digits.
pub fn keep_digits(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut kept = Vec::with_capacity(tokens.len());
    for token in tokens {
        match &token.token {
            Token::Number(digits, _) if would_lose_digits(digits) => {
                let cast = [
                    Token::make_keyword("CAST"),
                    Token::LParen,
                    Token::SingleQuotedString(digits.clone()),
                    Token::make_keyword("AS"),
                    Token::make_keyword("DOUBLE"),
                    Token::RParen,
                ];
                kept.extend(cast.map(|part| TokenWithSpan::new(part, token.span)));
            }
            _ => kept.push(token),
        }
    }
    kept
}

fn would_lose_digits(digits: &str) -> bool {
    // DataFusion reads these as integers.
    if digits.parse::<u64>().is_ok() {
        return false;
    }
    let written = Decimal::parse(digits);
    written.is_some() && written != digits.parse().ok().and_then(Decimal::of_double)
}

/// Applies [`compare_exactly`] to a query. It must run before the types of operands are made to agree.
#[derive(Debug)]
pub struct CompareExactly;

impl AnalyzerRule for CompareExactly {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            let schema = merge_schema(&node.inputs());
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(compare_exactly(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })
        })?;
        Ok(rewritten.data)
    }

    fn name(&self) -> &str {
        "compare_exactly"
    }
}

/// Makes a decimal of each constant that is compared with a decimal, or that is too large to compare with an integer.
pub fn compare_exactly(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut node| {
        let operands: Vec<&mut Expr> = match &mut node {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
                vec![left, right]
            }
            Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
            Expr::InList(list) => list.list.iter_mut().chain([&mut *list.expr]).collect(),
            _ => Vec::new(),
        };
        let is_changed = make_constants_exact(operands, schema);
        Ok(Transformed::new_transformed(node, is_changed))
    })
}

/// Returns whether it has changed any of these operands of one comparison.
fn make_constants_exact(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let constants: Vec<Option<Decimal>> =
        operands.iter().map(|expr| Decimal::of_constant(expr)).collect();
    if constants.iter().all(Option::is_none) {
        return false;
    }

    let others = operands.iter().zip(&constants).filter(|(_, constant)| constant.is_none());
    let types: Vec<DataType> = others.filter_map(|(expr, _)| expr.get_type(schema).ok()).collect();
    let is_huge = constants.iter().flatten().any(Decimal::is_huge);
    let needs_digits = |other: &DataType| other.is_decimal() || (other.is_integer() && is_huge);
    if types.iter().any(DataType::is_floating) || !types.iter().any(needs_digits) {
        return false;
    }

    for (operand, constant) in operands.into_iter().zip(constants) {
        if let Some(constant) = constant {
            *operand = constant.into_literal();
        }
    }
    true
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Makes a decimal of each constant, if the whole expression then has no step that rounds.
pub fn compute_exactly(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let with_decimals = expr.clone().transform_down(|node| {
        Ok(match Decimal::of_constant(&node) {
            Some(constant) => Transformed::yes(constant.into_literal()),
            None => Transformed::no(node),
        })
    })?;
    let is_exact = with_decimals.transformed
        && !with_decimals.data.exists(|node| Ok(may_round(node, schema)))?;
    Ok(if is_exact { with_decimals.data } else { expr })
}

fn may_round(node: &Expr, schema: &DFSchema) -> bool {
    let has_type = |test: fn(&DataType) -> bool| node.get_type(schema).as_ref().is_ok_and(test);
    match node {
        // Decimals keep only a few digits of a quotient.
        Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. }) => true,
        Expr::ScalarFunction(call) if !EXACT_FUNCTIONS.contains(&call.name()) => true,
        _ => has_type(DataType::is_floating),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_a_double_would_change_is_kept_as_digits() {
        let cases = [
            ("7", false),
            ("18446744073709551615", false),
            ("0.1", false),
            (".50", false),
            ("1.", false),
            ("1.2345678901234567890123e5", false),
            ("18446744073709551617", true),
            ("9007199254740993.0", true),
            ("1.123456789012345678", true),
        ];
        for (digits, expected) in cases {
            assert_eq!(would_lose_digits(digits), expected, "{digits}");
        }
    }
}

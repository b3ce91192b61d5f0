//! From SQL text to [`Expr`].

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};
use arrow::datatypes::{DataType, IntervalUnit};
use freshlake_store_api::{Comparison, Value};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem,
    Subscript, UnaryOperator,
};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::{Arithmetic, Expr, Op, col, lit};
use crate::base::Result;
use crate::base::error::invalid_expression;
use crate::base::limits::{self, MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_OPERATORS};
use crate::schema::ddl;

pub fn parse(sql: &str) -> Result<Expr> {
    convert(&whole(sql, |parser| parser.parse_expr())?, 0)
}

/// Parses `a, b.c, d + 1 AS e` into names and expressions.
pub fn parse_columns(sql: &str) -> Result<Vec<(String, Expr)>> {
    let named = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr @ ast::Expr::Identifier(name)) => {
            Ok((name.value.clone(), convert(expr, 0)?))
        }
        SelectItem::UnnamedExpr(expr) => {
            convert(expr, 0).map(|converted| (expr.to_string(), converted))
        }
        SelectItem::ExprWithAlias { expr, alias } => Ok((alias.value.clone(), convert(expr, 0)?)),
        _ => Err(invalid_expression("name each column; for all of them, name none")),
    };
    whole(sql, |parser| parser.parse_comma_separated(Parser::parse_select_item))?
        .iter()
        .map(named)
        .collect()
}

/// Parses `a = 1, b = b + 1` into columns and their new values.
pub fn parse_assignments(sql: &str) -> Result<Vec<(String, Expr)>> {
    let assignment = |parser: &mut Parser<'_>| {
        let column = parser.parse_identifier()?.value;
        parser.expect_token(&Token::Eq)?;
        Ok((column, parser.parse_expr()?))
    };
    let assignments = whole(sql, |parser| parser.parse_comma_separated(assignment))?;
    assignments.into_iter().map(|(column, value)| Ok((column, convert(&value, 0)?))).collect()
}

fn whole<T>(sql: &str, parse: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T> {
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(invalid_expression)?;
    check_size(tokens.iter().map(|token| &token.token))?;
    let mut parser = Parser::new(&GenericDialect)
        .with_recursion_limit(2 * MAX_EXPRESSION_DEPTH)
        .with_tokens_with_locations(tokens);
    parse(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed)).map_err(
        |error| match error {
            ParserError::ParserError(reason) | ParserError::TokenizerError(reason) => {
                invalid_expression(reason)
            }
            ParserError::RecursionLimitExceeded => crate::base::Error::LimitExceeded {
                what: "the depth of an expression",
                limit: MAX_EXPRESSION_DEPTH as u64,
            },
        },
    )
}

/// The parser builds a chain of operators as a tree of that depth, which it drops recursively.
fn check_size<'a>(tokens: impl Iterator<Item = &'a Token> + Clone) -> Result<()> {
    // Past its depth limit the parser takes `NOT` for a name, and reports that instead.
    let deepen = |depth: &mut usize, token: &Token| {
        *depth = match token {
            Token::Word(word) if word.keyword == sqlparser::keywords::Keyword::NOT => *depth + 1,
            Token::Whitespace(_) | Token::LParen => *depth,
            _ => 0,
        };
        Some(*depth)
    };
    limits::check(
        "the depth of an expression",
        tokens.clone().scan(0, deepen).max().unwrap_or(0),
        MAX_EXPRESSION_DEPTH,
    )?;
    let is_operand = |token: &&Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    limits::check(
        "the number of names and operators in an expression",
        tokens.filter(|token| !is_operand(token)).count(),
        MAX_EXPRESSION_OPERATORS,
    )
}

fn convert(expr: &ast::Expr, depth: usize) -> Result<Expr> {
    use ast::Expr::*;
    limits::check("the depth of an expression", depth, MAX_EXPRESSION_DEPTH)?;
    let inner = |expr: &ast::Expr| convert(expr, depth + 1);
    let node = |op, args: &[&ast::Expr]| {
        Result::<Expr>::Ok(Expr::new(
            op,
            args.iter().map(|arg| inner(arg)).collect::<Result<Vec<_>>>()?,
        ))
    };
    let negate_if = |negated: bool, expr: Expr| if negated { !expr } else { expr };
    let is = |expr, value: bool| {
        Result::<Expr>::Ok(!Expr::new(Op::IsDistinct, [inner(expr)?, lit(value)]))
    };
    match expr {
        Identifier(name) => Ok(col(&name.value)),
        CompoundIdentifier(names) if let [first, rest @ ..] = &names[..] => {
            Ok(rest.iter().fold(col(&first.value), |parent, name| parent.get(name.value.as_str())))
        }
        CompoundFieldAccess { root, access_chain } => {
            access_chain.iter().try_fold(inner(root)?, |parent, access| match access {
                AccessExpr::Dot(Identifier(name)) => Ok(parent.get(name.value.as_str())),
                AccessExpr::Subscript(Subscript::Index { index }) => Ok(parent.get(inner(index)?)),
                _ => Err(unsupported(access)),
            })
        }
        Value(value) => constant(&value.value),
        TypedString(typed) => cast(constant(&typed.value.value)?, &typed.data_type),
        Interval(interval) => {
            let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
            let text = format!("{} {unit}", interval.value.to_string().trim_matches('\''));
            Ok(Expr::new(
                Op::Cast(DataType::Interval(IntervalUnit::MonthDayNano)),
                [lit(text.trim())],
            ))
        }
        Nested(expr) | UnaryOp { op: UnaryOperator::Plus, expr } => inner(expr),
        UnaryOp { op: UnaryOperator::Not, expr } => node(Op::Not, &[expr]),
        UnaryOp { op: UnaryOperator::Minus, expr } => node(Op::Negate, &[expr]),
        BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            node(binary(op)?, &chained(expr, op))
        }
        BinaryOp { left, op, right } => node(binary(op)?, &[left, right]),
        IsNull(arg) | IsNotNull(arg) => {
            Ok(negate_if(matches!(expr, IsNotNull(_)), inner(arg)?.is_null()))
        }
        IsTrue(arg) | IsNotTrue(arg) => Ok(negate_if(matches!(expr, IsNotTrue(_)), is(arg, true)?)),
        IsFalse(arg) | IsNotFalse(arg) => {
            Ok(negate_if(matches!(expr, IsNotFalse(_)), is(arg, false)?))
        }
        IsDistinctFrom(a, b) | IsNotDistinctFrom(a, b) => {
            Ok(negate_if(matches!(expr, IsNotDistinctFrom(..)), node(Op::IsDistinct, &[a, b])?))
        }
        InList { expr, list, negated } => Ok(negate_if(
            *negated,
            inner(expr)?.is_in(list.iter().map(inner).collect::<Result<Vec<_>>>()?),
        )),
        Between { expr, negated, low, high } => {
            let value = inner(expr)?;
            Ok(negate_if(*negated, value.clone().gt_eq(inner(low)?).and(value.lt_eq(inner(high)?))))
        }
        Like { negated, any: false, expr: text, pattern, escape_char: None }
        | ILike { negated, any: false, expr: text, pattern, escape_char: None } => Ok(negate_if(
            *negated,
            node(Op::Like { ignore_case: matches!(expr, ILike { .. }) }, &[text, pattern])?,
        )),
        Cast {
            kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, ..
        } => cast(inner(expr)?, data_type),
        Case { operand, conditions, else_result, .. } => {
            let (operand, mut args) = (operand.as_deref().map(inner).transpose()?, Vec::new());
            for when in conditions {
                let condition = inner(&when.condition)?;
                args.extend([
                    operand.clone().map_or(condition.clone(), |operand| operand.eq(condition)),
                    inner(&when.result)?,
                ]);
            }
            args.push(else_result.as_deref().map_or_else(|| Ok(Expr::null()), inner)?);
            Ok(Expr::new(Op::Case, args))
        }
        Function(function) => call(function, &inner),
        _ => Err(unsupported(expr)),
    }
}

/// The terms of `a OP b OP c`, found without recursion.
fn chained<'a>(mut expr: &'a ast::Expr, operator: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let mut terms = Vec::new();
    while let ast::Expr::BinaryOp { left, op, right } = expr
        && op == operator
    {
        terms.push(right.as_ref());
        expr = left;
    }
    terms.push(expr);
    terms.reverse();
    terms
}

fn binary(operator: &BinaryOperator) -> Result<Op> {
    Ok(match operator {
        BinaryOperator::And => Op::And,
        BinaryOperator::Or => Op::Or,
        BinaryOperator::Eq => Op::Compare(Comparison::Equal),
        BinaryOperator::NotEq => Op::Compare(Comparison::NotEqual),
        BinaryOperator::Lt => Op::Compare(Comparison::Less),
        BinaryOperator::LtEq => Op::Compare(Comparison::LessOrEqual),
        BinaryOperator::Gt => Op::Compare(Comparison::Greater),
        BinaryOperator::GtEq => Op::Compare(Comparison::GreaterOrEqual),
        BinaryOperator::Plus => Op::Arithmetic(Arithmetic::Add),
        BinaryOperator::Minus => Op::Arithmetic(Arithmetic::Subtract),
        BinaryOperator::Multiply => Op::Arithmetic(Arithmetic::Multiply),
        BinaryOperator::Divide => Op::Arithmetic(Arithmetic::Divide),
        BinaryOperator::Modulo => Op::Arithmetic(Arithmetic::Remainder),
        BinaryOperator::StringConcat => Op::Concat,
        other => return Err(unsupported(other)),
    })
}

fn call(function: &ast::Function, convert: &dyn Fn(&ast::Expr) -> Result<Expr>) -> Result<Expr> {
    let argument = |arg: &FunctionArg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => convert(expr),
        other => Err(unsupported(other)),
    };
    let args: Vec<Expr> = match &function.args {
        FunctionArguments::List(list) => list.args.iter().map(argument).collect::<Result<_>>()?,
        _ => Vec::new(),
    };
    let op = match (function.name.to_string().to_lowercase().as_str(), args.len()) {
        ("coalesce", 1..) => Op::Coalesce,
        ("concat", 1..) => Op::Concat,
        ("lower", 1) => Op::Lower,
        ("upper", 1) => Op::Upper,
        ("length", 1) => Op::Length,
        ("map_pick", 2..) => Op::PickKeys,
        (name @ ("variant_get" | "try_variant_get"), 2 | 3) => {
            let text = |arg: &Expr| match &arg.0.op {
                Op::Literal(value)
                    if let Some(Value::String(text)) = Value::from_array(value, 0) =>
                {
                    Ok(text)
                }
                _ => Err(invalid_expression(format!(
                    "{name} takes its path and its type in quotes, as in {name}(v, '$.a[0]', 'long')"
                ))),
            };
            return args[0].clone().variant_part(
                &text(&args[1])?,
                &args.get(2).map_or(Ok("variant".into()), text)?,
                name == "try_variant_get",
            );
        }
        (name, count) => {
            return Err(invalid_expression(format!(
                "there is no function `{name}` of {count} arguments; there are coalesce, concat, length, lower, upper, map_pick, variant_get and try_variant_get"
            )));
        }
    };
    Ok(Expr::new(op, args))
}

fn cast(value: Expr, to: &ast::DataType) -> Result<Expr> {
    let field = ddl::parse_type(&to.to_string()).map_err(invalid_expression)?;
    Ok(Expr::new(Op::Cast(field.data_type().clone()), [value]))
}

fn constant(value: &ast::Value) -> Result<Expr> {
    match value {
        ast::Value::Null => Ok(Expr::null()),
        ast::Value::Boolean(value) => Ok(lit(*value)),
        ast::Value::SingleQuotedString(text) => Ok(lit(text.as_str())),
        ast::Value::Number(text, _) if let Some(number) = number(text) => Ok(number),
        ast::Value::HexStringLiteral(hex) if let Some(bytes) = from_hex(hex) => Ok(lit(&bytes[..])),
        other => Err(unsupported(other)),
    }
}

/// Exact where it can be: an integer, or else a decimal, or else a double.
fn number(text: &str) -> Option<Expr> {
    let decimal = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = format!("{}{fraction}", whole.trim_start_matches('0'));
        let array = Decimal128Array::from(vec![digits.parse::<i128>().ok()?]);
        let array = array
            .with_precision_and_scale(
                digits.len().try_into().ok()?,
                fraction.len().try_into().ok()?,
            )
            .ok()?;
        Some(Expr::scalar(&(Arc::new(array) as ArrayRef)))
    };
    text.parse::<i64>().ok().map(lit).or_else(decimal).or_else(|| text.parse::<f64>().ok().map(lit))
}

fn from_hex(hex: &str) -> Option<Vec<u8>> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}

fn unsupported(what: impl std::fmt::Display) -> crate::base::Error {
    invalid_expression(format!(
        "`{}` is not supported here",
        what.to_string().chars().take(80).collect::<String>()
    ))
}

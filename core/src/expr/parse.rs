//! From SQL text to [`Expr`].
//!
//! The text is split into tokens, whose number and nesting are checked first. `sqlparser` then
//! builds its syntax tree, which [`convert`] turns into ours.

use sqlparser::ast::{self, SelectItem};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Expr;
use super::convert::convert;
use crate::base::error::invalid_expression;
use crate::base::limits::{self, MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_OPERATORS};
use crate::base::{Error, Result};

/// Parses one expression.
pub fn parse(sql: &str) -> Result<Expr> {
    let tree = parse_to_end(sql, |parser| parser.parse_expr())?;
    convert(&tree)
}

/// Parses `a, b.c, d + 1 AS e` into names and expressions.
pub fn parse_columns(sql: &str) -> Result<Vec<(String, Expr)>> {
    let items =
        parse_to_end(sql, |parser| parser.parse_comma_separated(Parser::parse_select_item))?;
    items.iter().map(named_column).collect()
}

/// An item without an alias is named after its column, or else by its own text.
fn named_column(item: &SelectItem) -> Result<(String, Expr)> {
    match item {
        SelectItem::UnnamedExpr(tree @ ast::Expr::Identifier(name)) => {
            Ok((name.value.clone(), convert(tree)?))
        }
        SelectItem::UnnamedExpr(tree) => {
            // Printing recurses, so it comes after the conversion has checked the depth.
            let expr = convert(tree)?;
            Ok((tree.to_string(), expr))
        }
        SelectItem::ExprWithAlias { expr, alias } => Ok((alias.value.clone(), convert(expr)?)),
        _ => Err(invalid_expression("name each column; for all of them, name none")),
    }
}

/// Parses `a = 1, b = b + 1` into columns and their new values.
pub fn parse_assignments(sql: &str) -> Result<Vec<(String, Expr)>> {
    let trees = parse_to_end(sql, |parser| parser.parse_comma_separated(parse_assignment))?;

    let mut assignments = Vec::with_capacity(trees.len());
    for (column, tree) in trees {
        assignments.push((column, convert(&tree)?));
    }
    Ok(assignments)
}

fn parse_assignment(parser: &mut Parser<'_>) -> Result<(String, ast::Expr), ParserError> {
    let column = parser.parse_identifier()?.value;
    parser.expect_token(&Token::Eq)?;
    let value = parser.parse_expr()?;
    Ok((column, value))
}

/// Runs one rule of `sqlparser`, which must use up the whole text.
fn parse_to_end<T>(
    sql: &str,
    rule: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T> {
    let mut tokenizer = Tokenizer::new(&GenericDialect, sql);
    let tokens = tokenizer.tokenize_with_location().map_err(invalid_expression)?;
    check_negation_depth(&tokens)?;
    check_operator_count(&tokens)?;

    let mut parser = Parser::new(&GenericDialect)
        .with_recursion_limit(2 * MAX_EXPRESSION_DEPTH)
        .with_tokens_with_locations(tokens);
    let parsed = rule(&mut parser).map_err(from_parser_error)?;
    parser.expect_token(&Token::EOF).map_err(from_parser_error)?;
    Ok(parsed)
}

fn from_parser_error(error: ParserError) -> Error {
    match error {
        ParserError::ParserError(reason) | ParserError::TokenizerError(reason) => {
            invalid_expression(reason)
        }
        ParserError::RecursionLimitExceeded => Error::LimitExceeded {
            what: "the depth of an expression",
            limit: MAX_EXPRESSION_DEPTH as u64,
        },
    }
}

/// Refuses a long run of `NOT`s. Past its depth limit `sqlparser` takes `NOT` for a name, and
/// would report a syntax error in place of the limit.
fn check_negation_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut depth = 0;
    for token in tokens {
        match &token.token {
            Token::Word(word) if word.keyword == Keyword::NOT => depth += 1,
            Token::Whitespace(_) | Token::LParen => {}
            _ => depth = 0,
        }
        limits::check("the depth of an expression", depth, MAX_EXPRESSION_DEPTH)?;
    }
    Ok(())
}

/// Refuses a long chain of operators. `sqlparser` would build a tree as deep as the chain is long,
/// and overflow the stack in dropping it. Constants and commas are not counted, so that an `IN`
/// list may be long.
fn check_operator_count(tokens: &[TokenWithSpan]) -> Result<()> {
    let count = tokens.iter().filter(|token| is_name_or_operator(&token.token)).count();
    limits::check(
        "the number of names and operators in an expression",
        count,
        MAX_EXPRESSION_OPERATORS,
    )
}

fn is_name_or_operator(token: &Token) -> bool {
    !matches!(
        token,
        Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Decimal128Array};
    use arrow::datatypes::DataType;

    use super::*;
    use crate::expr::{Arithmetic, Op, col, lit};

    fn decimal(unscaled: i128, precision: u8, scale: i8) -> Expr {
        let array = Decimal128Array::from(vec![unscaled]);
        let array: ArrayRef = Arc::new(array.with_precision_and_scale(precision, scale).unwrap());
        Expr::scalar(&array)
    }

    fn names(items: Vec<(String, Expr)>) -> Vec<String> {
        items.into_iter().map(|(name, _)| name).collect()
    }

    #[test]
    fn sql_gives_the_tree_that_the_builder_gives() {
        let product = Expr::new(Op::Arithmetic(Arithmetic::Multiply), [col("b"), lit(2)]);
        let cases = [
            ("a = 1", col("a").eq(1)),
            ("(a <> 'x')", col("a").not_eq("x")),
            ("a AND b AND c", col("a").and(col("b")).and(col("c"))),
            ("a OR b AND c", col("a").or(col("b").and(col("c")))),
            ("a + b * 2", Expr::new(Op::Arithmetic(Arithmetic::Add), [col("a"), product])),
            ("a IS NOT NULL", col("a").is_not_null()),
            ("a IS TRUE", !Expr::new(Op::IsDistinct, [col("a"), lit(true)])),
            ("a NOT IN (1, 2)", !col("a").is_in([1, 2])),
            ("a BETWEEN 1 AND 2", col("a").gt_eq(1).and(col("a").lt_eq(2))),
            ("a ILIKE 'x%'", Expr::new(Op::Like { ignore_case: true }, [col("a"), lit("x%")])),
            ("a.b.c", col("a").get("b").get("c")),
            ("a[0]", col("a").get(0)),
            ("CAST(a AS BIGINT)", Expr::new(Op::Cast(DataType::Int64), [col("a")])),
            (
                "CASE a WHEN 1 THEN 2 END",
                Expr::new(Op::Case, [col("a").eq(1), lit(2), Expr::null()]),
            ),
            ("variant_get(a, '$.b')", col("a").variant_get("$.b", "variant").unwrap()),
            ("12.50", decimal(1250, 4, 2)),
            ("0.05", decimal(5, 2, 2)),
            ("9223372036854775808", decimal(9_223_372_036_854_775_808, 19, 0)),
            ("1e3", lit(1000.0)),
            ("X'0aff'", lit([0x0a_u8, 0xff].as_slice())),
        ];
        for (sql, expected) in cases {
            let parsed = parse(sql).unwrap();
            assert_eq!(format!("{parsed:?}"), format!("{expected:?}"), "{sql}");
        }
    }

    #[test]
    fn what_cannot_be_parsed_is_refused_with_a_reason() {
        let many_negations = "NOT ".repeat(MAX_EXPRESSION_DEPTH + 1) + "a";
        let many_operators = "a OR ".repeat(MAX_EXPRESSION_OPERATORS) + "a";
        let cases = [
            ("", "invalid expression"),
            ("a b", "invalid expression"),
            ("a = 'open", "invalid expression"),
            ("a & 1", "`&` is not supported here"),
            ("lower(a, b)", "there is no function `lower` of 2 arguments"),
            ("variant_get(a, b)", "variant_get takes its path and its type in quotes"),
            (many_negations.as_str(), "the depth of an expression is over the limit"),
            (many_operators.as_str(), "names and operators in an expression is over the limit"),
        ];
        for (sql, expected) in cases {
            let message = parse(sql).unwrap_err().to_string();
            assert!(message.contains(expected), "{sql}: {message}");
        }
    }

    #[test]
    fn columns_and_assignments_are_named() {
        assert_eq!(names(parse_columns("a, b.c, d + 1 AS e").unwrap()), ["a", "b.c", "e"]);
        assert_eq!(names(parse_assignments("a = 1, b = b + 1").unwrap()), ["a", "b"]);
        assert!(parse_columns("*").is_err());
        assert!(parse_assignments("a").is_err());
    }
}

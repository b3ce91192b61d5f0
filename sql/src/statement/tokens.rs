//! What is checked and settled before a statement is parsed: its size, and the numbers of its parameters.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::{Error, Result};

const MAX_SQL_BYTES: usize = 1 << 20;
/// A chain of operators becomes a tree as deep as the chain is long, which is then walked by recursion.
const MAX_OPERATORS: usize = 1000;
const MAX_PARAMETERS: usize = 65_535;

pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Error::invalid(
            "the statement is longer than 1 MiB; pass its values as parameters",
        ));
    }
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize_with_location()
        .map_err(|error| DataFusionError::from(ParserError::from(error)))?;
    if longest_chain(&tokens) > MAX_OPERATORS {
        return Err(Error::invalid(format!(
            "the statement has a chain of more than {MAX_OPERATORS} operators; use IN (...) for a list of values"
        )));
    }
    Ok(tokens)
}

/// A bound on the depth of the statement's tree. The items of a list stand side by side, so only the
/// deepest counts. Joins and set operations chain across the commas of their operands.
fn longest_chain(tokens: &[TokenWithSpan]) -> usize {
    #[derive(Default)]
    struct Level {
        /// The operators of the current item, and the depth of the deepest brackets in it.
        operators: usize,
        deepest_inner: usize,
        deepest_item: usize,
    }
    impl Level {
        fn depth(&self) -> usize {
            self.deepest_item.max(self.operators + self.deepest_inner)
        }
    }

    let mut outer: Vec<Level> = Vec::new();
    let mut level = Level::default();
    let mut clauses = 0;
    for TokenWithSpan { token, .. } in tokens {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inner = level.depth();
                level = outer.pop().unwrap_or_default();
                level.deepest_inner = level.deepest_inner.max(inner + 1);
            }
            Token::Comma => level = Level { deepest_item: level.depth(), ..Level::default() },
            Token::Word(word) if chains_clauses(word.keyword) => clauses += 1,
            _ => level.operators += usize::from(is_operator(token)),
        }
    }
    // The parser builds what comes before an unclosed bracket, and only then fails.
    clauses + level.depth() + outer.iter().map(Level::depth).sum::<usize>()
}

fn chains_clauses(keyword: Keyword) -> bool {
    use Keyword::{EXCEPT, INTERSECT, JOIN, MINUS, PIVOT, UNION, UNPIVOT};
    matches!(keyword, UNION | INTERSECT | EXCEPT | MINUS | JOIN | PIVOT | UNPIVOT)
}

fn is_operator(token: &Token) -> bool {
    match token {
        // The branches of a `CASE` stand side by side.
        Token::Word(word) => {
            !matches!(word.keyword, Keyword::NoKeyword | Keyword::WHEN | Keyword::THEN)
        }
        Token::Whitespace(_)
        | Token::Number(..)
        | Token::SingleQuotedString(_)
        | Token::Placeholder(_) => false,
        _ => true,
    }
}

/// Turns each `?` into `$1`, `$2` and so on, and returns how many parameters there are.
pub fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let mut question_marks = 0;
    let mut greatest_number = 0;
    for token in tokens {
        let Token::Placeholder(name) = &mut token.token else { continue };
        let number = if name == "?" {
            question_marks += 1;
            question_marks
        } else {
            let number = name.strip_prefix('$').and_then(|digits| digits.parse().ok()).unwrap_or(0);
            greatest_number = greatest_number.max(number);
            number
        };

        if question_marks > MAX_PARAMETERS {
            return Err(Error::invalid(format!(
                "the statement has more than {MAX_PARAMETERS} parameters; bind many rows of a few parameters instead"
            )));
        }
        if !(1..=MAX_PARAMETERS).contains(&number) || (question_marks > 0 && greatest_number > 0) {
            return Err(Error::invalid(format!(
                "write every parameter as ?, or every one with a number from $1 to ${MAX_PARAMETERS}"
            )));
        }
        *name = format!("${number}");
    }
    Ok(question_marks.max(greatest_number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_counted_outside_strings_and_comments() {
        let cases = [
            ("SELECT 1", Some(0)),
            ("SELECT ?, '?', \"?\", ? -- ?", Some(2)),
            ("SELECT $2, $2", Some(2)),
            ("SELECT ?, $1", None),
            ("SELECT $0", None),
            ("SELECT $name", None),
            ("SELECT $99999999999", None),
        ];
        for (sql, expected) in cases {
            assert_eq!(number_parameters(&mut tokenize(sql).unwrap()).ok(), expected, "{sql}");
        }
    }

    #[test]
    fn a_long_chain_is_refused_and_a_long_list_is_not() {
        let cases = [
            ("SELECT 1", " + 1", "", false),
            ("SELECT 1", " + f(1, 2)", "", false),
            ("SELECT a", "[1]", "", false),
            ("SELECT a", " IS NULL", " AND (", false),
            ("SELECT 1, 2", " UNION SELECT 1, 2", "", false),
            ("SELECT a IN (0", ", -1", ")", true),
            ("VALUES (0, NULL)", ", (-1, DATE '2026-01-01')", "", true),
        ];
        for (start, repeated, end, is_taken) in cases {
            let sql = format!("{start}{}{end}", repeated.repeat(MAX_OPERATORS + 1));
            assert_eq!(tokenize(&sql).is_ok(), is_taken, "{repeated}");
        }
    }
}

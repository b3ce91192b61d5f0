//! Paths into a variant, such as `$.a['b c'][0]`.
//!
//! Parquet has a parser for such paths, but for another dialect: it has no `$`, takes `[*]`, treats
//! a backslash in brackets as an escape, and refuses `]` in a name after a dot.

use parquet::variant::VariantPathElement;

use crate::base::Result;
use crate::base::error::invalid_expression;
use crate::base::limits::{self, MAX_EXPRESSION_DEPTH};

/// The steps from a whole variant to one of its parts.
#[derive(Clone, Debug, PartialEq)]
pub struct VariantPath(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// An object's field: `.name`, `['name']` or `["name"]`.
    Field(String),
    /// An array's element, counted from 0: `[0]`.
    Index(usize),
}

impl VariantPath {
    /// Parses `$`, which stands for the whole variant, and any steps after it.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || invalid_expression(format!("`{text}` is not a path such as $.a.b[0]"));

        let mut rest = text.strip_prefix('$').ok_or_else(invalid)?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after_step) = Step::parse(rest).ok_or_else(invalid)?;
            steps.push(step);
            rest = after_step;
        }

        limits::check("the length of a variant path", steps.len(), MAX_EXPRESSION_DEPTH)?;
        Ok(Self(steps))
    }

    /// The names of the fields before the first index.
    pub fn leading_fields(&self) -> Vec<&str> {
        let Self(steps) = self;
        steps.iter().map_while(Step::field_name).collect()
    }

    pub fn to_parquet(&self) -> parquet::variant::VariantPath<'_> {
        let Self(steps) = self;
        steps.iter().map(Step::to_parquet).collect()
    }
}

impl Step {
    /// The step at the start of `text`, and the text after it.
    fn parse(text: &str) -> Option<(Self, &str)> {
        if let Some(after_dot) = text.strip_prefix('.') {
            let end = after_dot.find(['.', '[']).unwrap_or(after_dot.len());
            let (name, rest) = after_dot.split_at(end);
            return (!name.is_empty()).then(|| (Self::Field(name.into()), rest));
        }

        let after_bracket = text.strip_prefix('[')?;
        for quote in ['\'', '"'] {
            if let Some(after_quote) = after_bracket.strip_prefix(quote) {
                let (name, rest) = after_quote.split_once(quote)?;
                return Some((Self::Field(name.into()), rest.strip_prefix(']')?));
            }
        }

        let (index, rest) = after_bracket.split_once(']')?;
        Some((Self::Index(index.parse().ok()?), rest))
    }

    fn field_name(&self) -> Option<&str> {
        match self {
            Self::Field(name) => Some(name.as_str()),
            Self::Index(_) => None,
        }
    }

    fn to_parquet(&self) -> VariantPathElement<'_> {
        match self {
            Self::Field(name) => VariantPathElement::field(name.as_str()),
            Self::Index(index) => VariantPathElement::index(*index),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_a_dollar_and_then_fields_and_indices() {
        let field = |name: &str| Step::Field(name.into());
        let cases = [
            ("$", Some(vec![])),
            ("$.a.b[0]", Some(vec![field("a"), field("b"), Step::Index(0)])),
            ("$['a.b'][\"it's\"]", Some(vec![field("a.b"), field("it's")])),
            ("$['0']", Some(vec![field("0")])),
            (r"$['a\b']", Some(vec![field(r"a\b")])),
            ("$.a]", Some(vec![field("a]")])),
            ("a", None),
            ("$a", None),
            ("$.", None),
            ("$[*]", None),
            ("$[-1]", None),
            ("$['a]", None),
            ("$[0]a", None),
        ];
        for (text, steps) in cases {
            assert_eq!(VariantPath::parse(text).ok(), steps.map(VariantPath), "{text}");
        }
    }
}

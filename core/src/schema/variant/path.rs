//! Paths into a variant, such as `$.a['b c'][0]`.

use parquet::variant::VariantPathElement;

use crate::base::Result;
use crate::base::error::invalid_expression;

#[derive(Clone, Debug, PartialEq)]
pub struct VariantPath(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    Index(usize),
}

impl VariantPath {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || invalid_expression(format!("`{text}` is not a path such as $.a.b[0]"));
        let (mut rest, mut steps) = (text.strip_prefix('$').ok_or_else(invalid)?, Vec::new());
        while !rest.is_empty() {
            let (step, after) = Step::parse(rest).ok_or_else(invalid)?;
            steps.push(step);
            rest = after;
        }
        crate::base::limits::check(
            "the length of a variant path",
            steps.len(),
            crate::base::limits::MAX_EXPRESSION_DEPTH,
        )
        .map(|()| Self(steps))
    }

    /// The names of the fields that it starts with.
    pub fn leading_fields(&self) -> Vec<&str> {
        self.0
            .iter()
            .map_while(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None })
            .collect()
    }

    pub fn to_parquet(&self) -> parquet::variant::VariantPath<'_> {
        self.0
            .iter()
            .map(|step| match step {
                Step::Field(name) => VariantPathElement::field(name.as_str()),
                Step::Index(index) => VariantPathElement::index(*index),
            })
            .collect()
    }
}

impl Step {
    fn parse(text: &str) -> Option<(Self, &str)> {
        if let Some(dotted) = text.strip_prefix('.') {
            let (name, rest) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
            return (!name.is_empty()).then(|| (Self::Field(name.into()), rest));
        }
        let inside = text.strip_prefix('[')?;
        match ['\'', '"']
            .into_iter()
            .find_map(|quote| inside.strip_prefix(quote)?.split_once(quote))
        {
            Some((name, rest)) => Some((Self::Field(name.into()), rest.strip_prefix(']')?)),
            None => inside
                .split_once(']')
                .and_then(|(index, rest)| Some((Self::Index(index.parse().ok()?), rest))),
        }
    }
}

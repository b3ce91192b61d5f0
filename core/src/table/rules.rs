//! A table's merge rules, as its properties state them. [`merge`](crate::merge) applies them.

use std::fmt;
use std::str::FromStr;

use arrow::datatypes::{DataType, Field, Schema};
use freshlake_store_api::internal::is_key_type;

use super::Mode;
use super::properties::{self as property, Properties, Tuning};
use crate::base::error::invalid_definition;
use crate::base::{Error, Result};
use crate::schema::{column_names, type_name};

/// How the values that are written to a column combine with the one that the row has.
///
/// A null changes nothing, so the column is null only until its first value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// Adds them, in an integer, decimal or floating-point column. An addition that overflows gives
    /// the type's bound, and is [counted](crate::Snapshot::sum_overflows).
    Sum,
    /// Keeps the least, in a scalar column.
    Min,
    /// Keeps the greatest, in a scalar column. NaN is greater than any number.
    Max,
    /// Keeps the first, in a column of any type.
    First,
}

impl Aggregate {
    fn takes(self, data_type: &DataType) -> bool {
        match self {
            Self::Sum => data_type.is_numeric(),
            Self::Min | Self::Max => !data_type.is_nested(),
            Self::First => true,
        }
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::First => "first",
        })
    }
}

impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Sum, Self::Min, Self::Max, Self::First];
        let found = all.into_iter().find(|aggregate| aggregate.to_string() == text);
        found.ok_or_else(|| {
            let reason = format!("`{text}` is none of sum, min, max and first");
            invalid_definition(property::AGGREGATE, reason)
        })
    }
}

/// What a write does to the row that its key has, where that is more than replacing it.
#[derive(Debug, Default)]
pub struct Rules {
    pub sequence_column: Option<String>,
    /// Sorted by column name.
    pub aggregates: Vec<(String, Aggregate)>,
    /// How many of the table's columns come before the [marker](super::marker) in a stored batch.
    /// `None` until the table has had a partial write.
    pub marker_place: Option<usize>,
}

/// What rules are checked against.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub schema: &'a Schema,
    pub mode: Mode,
    pub key_columns: &'a [usize],
}

impl Rules {
    /// Committed rows can be read without the rules, so a bad one stops only writers.
    pub(super) fn parse(tuning: &mut Tuning<'_>, table: Subject<'_>) -> Self {
        let sequence_column =
            |properties: &Properties, name: &str| table.sequence_column(properties, name).map(Some);
        let aggregates = |properties: &Properties, name: &str| table.aggregates(properties, name);
        let marker_place =
            |properties: &Properties, name: &str| table.marker_place(properties, name).map(Some);
        Self {
            sequence_column: tuning.get(property::SEQUENCE_COLUMN, None, sequence_column),
            aggregates: tuning.get(property::AGGREGATE, Vec::new(), aggregates),
            marker_place: tuning.get(property::PARTIAL_MARKER, None, marker_place),
        }
    }

    /// Whether what any write does may depend on the row before it.
    pub fn has_sequence_or_aggregate(&self) -> bool {
        self.sequence_column.is_some() || !self.aggregates.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_sequence_or_aggregate() && self.marker_place.is_none()
    }

    pub fn aggregate_of(&self, column: &str) -> Option<Aggregate> {
        let found = self.aggregates.iter().find(|(name, _)| name == column);
        found.map(|&(_, aggregate)| aggregate)
    }

    pub fn has_sum(&self) -> bool {
        self.aggregates.iter().any(|&(_, aggregate)| aggregate == Aggregate::Sum)
    }

    /// The sequence column or the aggregates, such as `ts` or `a:sum, b:max`. Empty for neither.
    pub fn describe(&self) -> String {
        let aggregates =
            self.aggregates.iter().map(|(name, aggregate)| format!("{name}:{aggregate}"));
        let parts: Vec<String> = self.sequence_column.iter().cloned().chain(aggregates).collect();
        parts.join(", ")
    }
}

impl<'a> Subject<'a> {
    fn sequence_column(self, properties: &Properties, name: &str) -> Result<String> {
        let column = &properties[name];
        let field = self.value_column(column, name)?;
        if !is_key_type(field.data_type()) || *field.data_type() == DataType::Boolean {
            let reason = format!(
                "`{column}` is a {}, which cannot order writes; use an integer, decimal, date, timestamp, string or binary column",
                type_name(field)
            );
            return Err(invalid_definition(name, reason));
        }
        Ok(column.clone())
    }

    fn aggregates(self, properties: &Properties, name: &str) -> Result<Vec<(String, Aggregate)>> {
        let refuse = |reason: String| Err(invalid_definition(name, reason));
        if let Some(column) = properties.get(property::SEQUENCE_COLUMN) {
            return refuse(format!(
                "the sequence column `{column}` would keep late writes out of the aggregates; use one rule or the other"
            ));
        }

        let mut aggregates: Vec<(String, Aggregate)> = Vec::new();
        for item in property::names(properties, name)? {
            let Some((column, function)) = item.rsplit_once(':') else {
                return refuse(format!(
                    "`{item}` is not a column and a function, such as `total:sum`"
                ));
            };
            let aggregate: Aggregate = function.trim().parse()?;
            let field = self.value_column(column, name)?;
            if !aggregate.takes(field.data_type()) {
                let type_name = type_name(field);
                return refuse(format!("`{column}` is a {type_name}, which has no {aggregate}"));
            }
            if aggregates.iter().any(|(earlier, _)| earlier == column) {
                return refuse(format!("`{column}` is named twice"));
            }
            aggregates.push((column.into(), aggregate));
        }
        aggregates.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(aggregates)
    }

    fn marker_place(self, properties: &Properties, name: &str) -> Result<usize> {
        self.check_mode(name)?;
        let place: usize = property::count(properties, name)?;
        let follows_key = self.key_columns.iter().all(|&column| column < place);
        if !follows_key || place > self.schema.fields().len() {
            let reason = "it does not fit the table's columns; only a partial write should set it";
            return Err(invalid_definition(name, reason));
        }
        Ok(place)
    }

    /// A column that the property `name` may have a rule for.
    fn value_column(self, column: &str, name: &str) -> Result<&'a Field> {
        self.check_mode(name)?;
        let reason = match self.schema.fields().find(column) {
            Some((position, field)) if !self.key_columns.contains(&position) => return Ok(field),
            Some(_) => {
                format!("`{column}` is part of the key, so it never changes; choose another")
            }
            None => {
                format!("`{column}` is not in the schema, which has {}", column_names(self.schema))
            }
        };
        Err(invalid_definition(name, reason))
    }

    fn check_mode(self, name: &str) -> Result<()> {
        if self.mode == Mode::PrimaryKey {
            return Ok(());
        }
        let reason = format!("merge rules need a key and the primary-key mode, not {}", self.mode);
        Err(invalid_definition(name, reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::ddl::parse_schema;

    /// The rules that one property gives, or why it is refused.
    fn parse(name: &str, value: &str) -> Result<String, String> {
        let schema =
            parse_schema("id long, at timestamp, n int, x double, tags array<string>").unwrap();
        let properties = Properties::from([(name.to_owned(), value.to_owned())]);
        let mut tuning = Tuning::new(&properties);
        let table = Subject { schema: &schema, mode: Mode::PrimaryKey, key_columns: &[0] };
        let rules = Rules::parse(&mut tuning, table);
        tuning.first_bad.map_or(Ok(rules.describe()), |bad| Err(bad.reason))
    }

    #[test]
    fn a_rule_must_suit_its_column() {
        let cases = [
            (property::SEQUENCE_COLUMN, "at", Ok("at")),
            (property::SEQUENCE_COLUMN, "x", Err("`x` is a double")),
            (property::SEQUENCE_COLUMN, "id", Err("`id` is part of the key")),
            (property::SEQUENCE_COLUMN, "when", Err("`when` is not in the schema")),
            (property::AGGREGATE, "x:sum, at:max,tags:first", Ok("at:max, tags:first, x:sum")),
            (property::AGGREGATE, "at:sum", Err("`at` is a timestamp, which has no sum")),
            (property::AGGREGATE, "tags:min", Err("`tags` is a array")),
            (property::AGGREGATE, "n:sum,n:max", Err("`n` is named twice")),
            (property::AGGREGATE, "n:avg", Err("`avg` is none of")),
            (property::AGGREGATE, "n", Err("`n` is not a column and a function")),
            (property::PARTIAL_MARKER, "5", Ok("")),
            (property::PARTIAL_MARKER, "6", Err("it does not fit")),
        ];
        for (name, value, expected) in cases {
            match (parse(name, value), expected) {
                (Ok(found), Ok(expected)) => assert_eq!(found, expected),
                (Err(found), Err(start)) => assert!(found.starts_with(start), "{found}"),
                (found, _) => panic!("{name} = {value}: {found:?}"),
            }
        }
    }
}

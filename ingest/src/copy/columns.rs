//! How a target must be altered to take its source's rows. No I/O.
//!
//! Columns are matched by their exact names. The target only gains and widens, so every run that
//! looks at the same two tables asks for the same alteration, and it can be made twice.

use freshlake::arrow::datatypes::{DataType, Field, Fields};
use freshlake::types::{children, is_variant, is_wider, type_name};
use freshlake::{Alteration, TableConfig};

use crate::message::{Message, Remedy};

/// An alteration, and what to tell of it.
#[derive(Default)]
pub struct Plan {
    /// `None` if the target fits as it is.
    pub alteration: Option<Alteration>,
    /// The new columns, and the new fields of structs under names such as `address.city`.
    pub added: Vec<Field>,
    pub widened: Vec<Field>,
}

impl Plan {
    /// `key` is the target's, and `is_computed` tells the columns that the run fills by itself.
    pub fn new(
        source: &Fields,
        target: &Fields,
        key: &[String],
        is_computed: impl Fn(&str) -> bool,
    ) -> Result<Self, Message> {
        // Going on would leave old values under one name and new ones under another.
        let is_left_over = |name: &str| source.find(name).is_none() && !is_computed(name);
        if let Some(column) = target.iter().find(|column| is_left_over(column.name())) {
            let text = format!(
                "it has no column `{}`, which the target has; it may be a computed column, or have been renamed or dropped",
                column.name()
            );
            return Err(Message::with_remedy(text, Remedy::RenameColumn));
        }

        let mut plan = Self::default();
        for column in source.iter() {
            let Some((_, existing)) = target.find(column.name()) else {
                plan.add(&[], column);
                continue;
            };
            if column.is_nullable() && !existing.is_nullable() && !key.contains(column.name()) {
                plan.alter(|alteration| alteration.allow_nulls(column.name()));
            }
            plan.fit_type(column, existing)?;
        }
        Ok(plan)
    }

    fn alter(&mut self, step: impl FnOnce(Alteration) -> Alteration) {
        self.alteration = Some(step(self.alteration.take().unwrap_or_default()));
    }

    /// Adds a field to the struct that `parent` leads to, or with no parent a column.
    pub fn add(&mut self, parent: &[&str], field: &Field) {
        let field = field.clone().with_nullable(true);
        let path = [parent, &[field.name().as_str()]].concat().join(".");
        self.added.push(field.clone().with_name(path));
        self.alter(|alteration| alteration.add_field(parent.iter().copied(), field));
    }

    fn fit_type(&mut self, column: &Field, existing: &Field) -> Result<(), Message> {
        let given = column.data_type();
        let stored = existing.data_type();
        if given == stored || is_wider(stored, given) {
            return Ok(());
        }
        if is_wider(given, stored) {
            self.alter(|alteration| alteration.widen_column(column.name(), given.clone()));
            self.widened.push(column.clone());
            return Ok(());
        }
        // A write refuses any other difference inside a nested type, and names the field.
        if given.is_nested() && stored.is_nested() {
            return self.fit_fields(&[column.name().as_str()], column, existing);
        }
        Err(Message::new(format!(
            "its column `{}` has the type {}, which the target's type {} cannot be widened to; copy it into a new table",
            column.name(),
            type_name(column),
            type_name(existing)
        )))
    }

    /// Compares the structs at `path`, which goes straight through an array or a map to its values.
    fn fit_fields(
        &mut self,
        path: &[&str],
        field: &Field,
        existing: &Field,
    ) -> Result<(), Message> {
        if is_variant(field) || is_variant(existing) {
            return Ok(());
        }
        let given = field.data_type();
        let stored = existing.data_type();
        match (given, stored) {
            (DataType::Struct(given), DataType::Struct(stored)) => {
                self.fit_struct(path, given, stored)
            }
            (DataType::List(_), DataType::List(_)) | (DataType::Map(..), DataType::Map(..)) => {
                match children(given).last().zip(children(stored).last()) {
                    Some((value, stored_value)) => self.fit_fields(path, value, stored_value),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn fit_struct(
        &mut self,
        path: &[&str],
        given: &Fields,
        stored: &Fields,
    ) -> Result<(), Message> {
        // The copied rows would keep their values in it, and no alteration drops a field.
        if let Some(lost) = stored.iter().find(|field| given.find(field.name()).is_none()) {
            return Err(Message::new(format!(
                "it has no field `{}.{}`, which the target has; copy it into a new table",
                path.join("."),
                lost.name()
            )));
        }
        for field in given.iter() {
            match stored.find(field.name()) {
                Some((_, existing)) => {
                    let inner_path = [path, &[field.name().as_str()]].concat();
                    self.fit_fields(&inner_path, field, existing)?;
                }
                None => self.add(path, field),
            }
        }
        Ok(())
    }
}

pub fn is_same_definition(left: &TableConfig, right: &TableConfig) -> bool {
    left.schema() == right.schema() && left.properties() == right.properties()
}

#[cfg(test)]
mod tests {
    use freshlake::parse_schema;

    use super::*;

    fn plan(source: &str, target: &str) -> Result<Plan, Message> {
        let source = parse_schema(source).unwrap();
        let target = parse_schema(target).unwrap();
        Plan::new(source.fields(), target.fields(), &["id".to_owned()], |name| name == "computed")
    }

    fn names(fields: &[Field]) -> String {
        fields.iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_target_gains_what_it_lacks() {
        // The source and the target, then whether it is altered, what is added and what is widened.
        let cases = [
            ("id int", "id int not null, computed date", false, "", ""),
            ("a int, b float", "b double, a decimal(12,2)", false, "", ""),
            ("a int", "a int not null", true, "", ""),
            ("a int, b string not null", "a int", true, "b", ""),
            ("a long, b decimal(9,2)", "a int, b decimal(5,1)", true, "", "a b"),
            (
                "s struct<t struct<a int, b int>, c int>",
                "s struct<t struct<a int>>",
                true,
                "s.t.b s.c",
                "",
            ),
            (
                "l array<struct<a int, b int>>, m map<string, array<struct<a int, b int>>>",
                "l array<struct<a int>>, m map<string, array<struct<a int>>>",
                true,
                "l.b m.b",
                "",
            ),
        ];
        for (source, target, is_altered, added, widened) in cases {
            let plan = plan(source, target).unwrap();
            assert_eq!(plan.alteration.is_some(), is_altered, "{source}");
            assert_eq!(names(&plan.added), added, "{source}");
            assert_eq!(names(&plan.widened), widened, "{source}");
        }
    }

    #[test]
    fn other_differences_are_refused() {
        let cases = [
            ("a int, c int", "a int, b int", Some(Remedy::RenameColumn)),
            ("a int", "a int, b int", Some(Remedy::RenameColumn)),
            ("s struct<a int>", "s struct<a int, b int>", None),
            ("s struct<l array<struct<b int>>>", "s struct<l array<struct<a int>>>", None),
            ("m map<int, struct<a int>>", "m map<int, struct<a int, b int>>", None),
            ("a string", "a int", None),
            ("a long", "a double", None),
        ];
        for (source, target, remedy) in cases {
            let Err(message) = plan(source, target) else { panic!("{source} fits {target}") };
            assert_eq!(message.remedy(), remedy, "{source}");
        }
    }
}

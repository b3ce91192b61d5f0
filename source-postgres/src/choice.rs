//! Which tables are mirrored and with which columns, and why the others are not.

use std::collections::HashSet;

use freshlake::{OFFSET_COLUMN, store::api::KIND_COLUMN};
use glob::Pattern;

use crate::decode::types::{Column, Mapping};
use crate::definition::{Definition, TableName};
use crate::error::{Error, Result};
use crate::options::{MirrorOptions, patterns};
use crate::server::catalog::{
    self, CatalogColumn, CatalogTable, Generated, ReplicaIdentity, Types,
};
use crate::server::checks::ServerFacts;
use crate::server::connect::Connection;
use crate::server::{publication, qualified, quoted};

const NO_KEY: &str = "it has no key that can be its replica identity; give it a primary key, or name it as append-only";

/// The options' patterns.
#[derive(Debug)]
pub struct Wishes {
    tables: Vec<Pattern>,
    append_only: Vec<Pattern>,
    as_text: Vec<Pattern>,
}

/// The wishes, applied to the catalog at one moment.
#[derive(Default)]
pub struct Choice {
    pub tables: Vec<Chosen>,
    /// How many tables the options name, those that are left out included.
    pub wanted: usize,
    /// What is left out, and why.
    pub warnings: Vec<String>,
    /// For each table that is left out for want of a right, what to grant.
    pub missing_rights: Vec<Error>,
}

pub struct Chosen {
    pub definition: Definition,
    /// The columns in which rows that are older than the column may have a value.
    pub columns_with_defaults: Vec<i16>,
}

impl Wishes {
    pub fn of(options: &MirrorOptions) -> Result<Self> {
        Ok(Self {
            tables: patterns(&options.tables)?,
            append_only: patterns(&options.append_only)?,
            as_text: patterns(&options.as_text)?,
        })
    }

    fn wants(&self, table: &TableName) -> bool {
        self.tables.is_empty()
            || any_matches(&self.tables, table)
            || any_matches(&self.append_only, table)
    }

    fn wants_as_text(&self, table: &TableName, column: &str) -> bool {
        self.as_text.iter().any(|pattern| {
            pattern.matches(&format!("{table}.{column}"))
                || pattern.matches(&format!("{}.{column}", table.name))
        })
    }
}

fn matches(pattern: &Pattern, table: &TableName) -> bool {
    if pattern.as_str().contains('.') {
        pattern.matches(&table.to_string())
    } else {
        pattern.matches(&table.name)
    }
}

fn any_matches(patterns: &[Pattern], table: &TableName) -> bool {
    patterns.iter().any(|pattern| matches(pattern, table))
}

/// Reads the catalog for a mirror.
#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    pub control: &'a Connection,
    pub facts: &'a ServerFacts,
    pub wishes: &'a Wishes,
    pub slot: &'a str,
}

impl Chooser<'_> {
    pub async fn choose(self) -> Result<Choice> {
        let listed = catalog::list(self.control).await?;
        let wanted = listed.iter().filter(|table| self.wishes.wants(&table.name));
        let mut choice =
            self.choose_among(&wanted.map(|table| table.oid).collect::<Vec<_>>()).await?;

        choice.warnings.extend(self.facts.warning());
        for pattern in self.wishes.tables.iter().chain(&self.wishes.append_only) {
            if !listed.iter().any(|table| matches(pattern, &table.name)) {
                choice.warnings.push(format!("no table matches `{pattern}`"));
            }
        }
        Ok(choice)
    }

    /// Whether the catalog has this definition still, but for what concerns no row.
    pub async fn is_current(self, definition: &Definition) -> Result<bool> {
        let choice = self.choose_among(&[definition.oid]).await?;
        Ok(choice.tables.first().is_some_and(|chosen| chosen.definition.is_like(definition)))
    }

    async fn choose_among(self, oids: &[u32]) -> Result<Choice> {
        let (tables, types) = catalog::describe(self.control, oids).await?;
        let mut choice = Choice { wanted: tables.len(), ..Choice::default() };
        for table in &tables {
            let definition = match self.define(table, &types) {
                Ok(definition) => definition,
                Err(reason) => {
                    choice.warnings.push(format!("{} is left out: {reason}", table.name));
                    continue;
                }
            };
            if let Some(missing) = self.missing_right(table, &definition) {
                choice.warnings.push(format!("{} is left out: {missing}", table.name));
                choice.missing_rights.push(missing);
                continue;
            }

            for column in table.columns.iter().filter(|column| !self.is_sent(column)) {
                choice.warnings.push(format!(
                    "{}.{} is left out: it is a generated column, whose values the server does not send",
                    table.name, column.name
                ));
            }
            let with_defaults = table.columns.iter().filter(|column| column.has_default);
            let columns_with_defaults = with_defaults.map(|column| column.number).collect();
            choice.tables.push(Chosen { definition, columns_with_defaults });
        }
        Ok(choice)
    }

    fn is_sent(self, column: &CatalogColumn) -> bool {
        match column.generated {
            Generated::No => true,
            Generated::Stored => self.facts.sends_generated_columns(),
            Generated::Virtual => false,
        }
    }

    /// The table as it is mirrored, or why it cannot be.
    fn define(self, table: &CatalogTable, types: &Types) -> Result<Definition, String> {
        if !table.parts.iter().all(|part| part.is_logged) {
            return Err("it is unlogged or has a partition that is unlogged or foreign, so the log lacks its changes".into());
        }
        let is_append_only = any_matches(&self.wishes.append_only, &table.name);
        let key = if is_append_only { Vec::new() } else { self.key_of(table)? };

        let mut columns = Vec::new();
        let mut column_versions = Vec::new();
        for column in table.columns.iter().filter(|column| self.is_sent(column)) {
            let mapping = if self.wishes.wants_as_text(&table.name, &column.name) {
                Mapping::PRINTED
            } else {
                types.mapping_of(column)
            };
            columns.push(Column {
                name: column.name.clone(),
                number: column.number,
                type_oid: column.type_oid,
                type_modifier: column.type_modifier,
                mapping: if key.contains(&column.name) { mapping.in_key() } else { mapping },
            });
            column_versions.push(column.version);
        }
        check_names(&columns)?;

        Ok(Definition {
            name: table.name.clone(),
            oid: table.oid,
            type_marks: types.marks_of(columns.iter().map(|column| column.type_oid).collect()),
            columns,
            key,
            key_constraint: table
                .key
                .as_ref()
                .and_then(|key| key.constraint)
                .filter(|_| !is_append_only),
            membership: table
                .memberships
                .get(&publication::name_for(self.slot, is_append_only))
                .copied(),
            column_versions,
            parts: table.parts.iter().map(|part| part.part).collect(),
        })
    }

    fn key_of(self, table: &CatalogTable) -> Result<Vec<String>, String> {
        let key = table.key.as_ref().ok_or(NO_KEY)?;

        // Each partition sends its old rows by its own identity, which must therefore have the table's key.
        let mut identities = table.parts.iter().map(|part| part.identity);
        let is_full = identities.clone().any(|identity| identity == ReplicaIdentity::Full);
        let has_primary_key =
            |identity| matches!(identity, ReplicaIdentity::PrimaryKey | ReplicaIdentity::Full);
        if table.parts.len() > 1 && !identities.all(has_primary_key) {
            return Err(
                "its replica identity and that of each partition must be DEFAULT or FULL".into()
            );
        }

        // From version 18 on, an identity with a column that is not sent makes updates fail.
        let is_in_identity = |column: &CatalogColumn| {
            key.columns.contains(&column.number)
                || (is_full && self.facts.sends_generated_columns())
        };
        if let Some(column) =
            table.columns.iter().find(|column| is_in_identity(column) && !self.is_sent(column))
        {
            return Err(format!(
                "its replica identity has the generated column {}, whose values the server does not send",
                column.name
            ));
        }

        let name_of = |number| table.columns.iter().find(|column| column.number == number);
        Ok(key.columns.iter().filter_map(|&number| Some(name_of(number)?.name.clone())).collect())
    }

    /// Publishing a table and copying it need rights. Streaming it needs none.
    fn missing_right(self, table: &CatalogTable, definition: &Definition) -> Option<Error> {
        let name = &table.name;
        let role = self.facts.role();
        if definition.membership.is_some() {
            None
        } else if !table.is_owned {
            Some(Error::not_ready(
                format!("only the owner of {name} may publish it"),
                format!(
                    "run `GRANT {} TO {role}`, which gives the user all of that role's rights; if that is a superuser, give the table another owner instead. Or connect as the owner, or choose other tables",
                    quoted(&table.owner)
                ),
            ))
        } else if !table.is_readable {
            Some(Error::not_ready(
                format!("the user may not read {name}"),
                format!(
                    "run `GRANT USAGE ON SCHEMA {} TO {role}` and `GRANT SELECT ON {} TO {role}`",
                    quoted(&name.schema),
                    qualified(name)
                ),
            ))
        } else if table.has_row_security {
            Some(Error::not_ready(
                format!("row-level security could hide rows of {name} from the copy"),
                format!("run `ALTER ROLE {role} BYPASSRLS`, or choose other tables"),
            ))
        } else {
            None
        }
    }
}

fn check_names(columns: &[Column]) -> Result<(), String> {
    if columns.is_empty() {
        return Err("it has no columns".into());
    }
    let mut seen = HashSet::new();
    for Column { name, .. } in columns {
        if !seen.insert(name.to_lowercase()) {
            return Err(format!(
                "Delta ignores case, so it cannot tell the column {name} from another; rename one"
            ));
        }
        let reserved = [KIND_COLUMN, OFFSET_COLUMN, "_FRESHLAKE_GIVEN"];
        if reserved.iter().any(|reserved| name.eq_ignore_ascii_case(reserved)) {
            return Err(format!("Freshlake reserves the name of its column {name}; rename it"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_without_a_dot_matches_in_any_schema() {
        let table = TableName { schema: "shop".into(), name: "orders".into() };
        let cases = [
            ("orders", true),
            ("shop.*", true),
            ("*.order?", true),
            ("shop*", false),
            ("Orders", false),
            ("public.orders", false),
        ];
        for (pattern, expected) in cases {
            assert_eq!(matches(&Pattern::new(pattern).unwrap(), &table), expected, "{pattern}");
        }
    }
}

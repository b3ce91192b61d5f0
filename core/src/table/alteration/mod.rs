//! What a caller says to change a table, and the definition that follows from it. No I/O.

mod columns;
mod settings;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use serde_json::Value;

use super::generation::{self, ColumnIds, Successor};
use super::log::action::Metadata;
use super::properties::{self as property, Properties};
use super::{Mode, TableConfig, features};
use crate::base::Result;
use crate::base::error::{corrupt, invalid_definition};
use crate::base::limits::{self, MAX_COLUMNS};
use crate::schema::delta;

/// Changes to a table's definition, which are made in the order given and as one version.
///
/// The methods check nothing. `Table::alter` checks them as a whole, and fails with
/// [`InvalidDefinition`](crate::Error::InvalidDefinition), which names the column or the property at
/// fault. Column names must match exactly.
#[derive(Clone, Default)]
#[must_use]
pub struct Alteration {
    steps: Vec<Step>,
    mode: Option<Mode>,
    on_progress: Option<Arc<dyn Fn(AlterProgress) + Send + Sync>>,
}

/// How far the rewrite of a table's files has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AlterProgress {
    /// How many files are rewritten.
    pub files_done: u64,
    /// How many must be. It grows if other commits add files meanwhile.
    pub files_total: u64,
    /// How many rows the rewritten files have.
    pub rows_done: u64,
}

#[derive(Clone, Debug)]
enum Step {
    /// With no parent, it is a column.
    Add {
        parent: Vec<String>,
        field: FieldRef,
    },
    AllowNulls(String),
    Widen {
        column: String,
        to: DataType,
    },
    Rename {
        from: String,
        to: String,
    },
    Drop(String),
    Set {
        name: String,
        value: String,
    },
    Unset(String),
    Buckets(u32),
    Key(Vec<String>),
}

impl Alteration {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Adds a nullable column at the end, unless the table has it with the same type. It rewrites no
    /// file.
    pub fn add_column(self, column: impl Into<FieldRef>) -> Self {
        self.then(Step::Add { parent: Vec::new(), field: column.into() })
    }

    /// Adds a nullable field to a struct, which `parent` leads to: a column's name, and then those of
    /// any structs inside it. An array or a map stands for the struct that it holds. It rewrites no file.
    pub fn add_field(
        self,
        parent: impl IntoIterator<Item = impl Into<String>>,
        field: impl Into<FieldRef>,
    ) -> Self {
        self.then(Step::Add {
            parent: parent.into_iter().map(Into::into).collect(),
            field: field.into(),
        })
    }

    /// Lets a `not null` column outside the key have nulls. It rewrites no file.
    pub fn allow_nulls(self, column: impl Into<String>) -> Self {
        self.then(Step::AllowNulls(column.into()))
    }

    /// Gives a column a type that holds all its values: a wider integer or decimal, a double for a
    /// float, or a decimal for an integer. It rewrites every file, and is refused for a key column or a
    /// partition column.
    pub fn widen_column(self, column: impl Into<String>, to: DataType) -> Self {
        self.then(Step::Widen { column: column.into(), to })
    }

    /// Renames a column, also in the key and the merge rules. It rewrites every file, and is refused
    /// for a partition column.
    pub fn rename_column(self, from: impl Into<String>, to: impl Into<String>) -> Self {
        self.then(Step::Rename { from: from.into(), to: to.into() })
    }

    /// Removes a column. One that is later added under its name has none of its values. It rewrites
    /// every file, and is refused for a key, partition or sequence column.
    pub fn drop_column(self, column: impl Into<String>) -> Self {
        self.then(Step::Drop(column.into()))
    }

    /// Sets a property that tunes the table, or one of the caller's own.
    pub fn set_property(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.then(Step::Set { name: name.into(), value: value.into() })
    }

    /// Removes such a property, so that its default holds.
    pub fn unset_property(self, name: impl Into<String>) -> Self {
        self.then(Step::Unset(name.into()))
    }

    /// Raises the number of buckets to a multiple. Each new bucket has rows of just one old one, and
    /// takes its watermark. In a keyed table it rewrites every file. It is refused with caller routing.
    pub fn buckets(self, buckets: u32) -> Self {
        self.then(Step::Buckets(buckets))
    }

    /// Gives a key to an append table that has no watermarks, such as one that another engine made. It
    /// is refused if any row's key is null or repeated.
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Key(columns.into_iter().map(Into::into).collect()))
    }

    /// Sets the mode that goes with a new [`key`](Self::key). The default is primary-key.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode: Some(mode), ..self }
    }

    /// Has `report` called after each rewritten file. It must not block.
    pub fn on_progress(self, report: impl Fn(AlterProgress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(report)), ..self }
    }
}

impl fmt::Debug for Alteration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alteration")
            .field("steps", &self.steps)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}

pub fn report_progress(alteration: &Alteration, progress: AlterProgress) {
    if let Some(report) = &alteration.on_progress {
        report(progress);
    }
}

/// The definition that an alteration gives a table.
pub fn altered(current: &TableConfig, alteration: &Alteration) -> Result<Successor> {
    let gives_key = alteration.steps.iter().any(|step| matches!(step, Step::Key(_)));
    if !gives_key && alteration.mode.is_some_and(|mode| mode != current.mode()) {
        return Err(invalid_definition(
            property::MODE,
            "the mode changes only when a table is given a key",
        ));
    }

    check_column_count(current, &alteration.steps)?;
    let mut draft = Draft::of(current)?;
    for step in &alteration.steps {
        match step {
            Step::Add { parent, field } => draft.add(parent, field)?,
            Step::AllowNulls(column) => draft.allow_nulls(column)?,
            Step::Widen { column, to } => draft.widen(column, to)?,
            Step::Rename { from, to } => draft.rename(from, to)?,
            Step::Drop(column) => draft.drop_column(column)?,
            Step::Set { name, value } => draft.set(name, value)?,
            Step::Unset(name) => draft.unset(name)?,
            Step::Buckets(buckets) => draft.raise_buckets(*buckets)?,
            Step::Key(columns) => {
                draft.give_key(columns, alteration.mode.unwrap_or(Mode::PrimaryKey))?
            }
        }
    }
    if let Some(Step::Drop(column)) =
        alteration.steps.iter().rfind(|step| matches!(step, Step::Drop(_)))
    {
        draft.check_has_stored_column(column)?;
    }
    draft.finish()
}

/// Each step takes time with the number of columns, so far too many are refused before the first.
fn check_column_count(current: &TableConfig, steps: &[Step]) -> Result<()> {
    let mut names: HashSet<&str> =
        current.schema().fields().iter().map(|field| field.name().as_str()).collect();
    let mut dropped = 0;
    for step in steps {
        match step {
            Step::Add { parent, field } if parent.is_empty() => _ = names.insert(field.name()),
            Step::Drop(_) => dropped += 1,
            _ => {}
        }
    }
    limits::check("the number of columns", names.len().saturating_sub(dropped), MAX_COLUMNS)
}

/// A definition between two steps.
struct Draft<'a> {
    current: &'a TableConfig,
    /// The log's JSON is edited in place, to keep what other writers have noted on their columns.
    schema: Value,
    properties: Properties,
    /// Of the columns that are not new.
    column_ids: ColumnIds,
}

impl<'a> Draft<'a> {
    fn of(current: &'a TableConfig) -> Result<Self> {
        Ok(Self {
            current,
            schema: schema_json(current)?,
            properties: current.properties().clone(),
            column_ids: generation::column_ids(current),
        })
    }

    fn finish(self) -> Result<Successor> {
        let before = &self.current.internal;
        let is_same_schema = self.schema == schema_json(self.current)?;
        let schema_string = if is_same_schema {
            before.metadata.schema_string.clone()
        } else {
            self.schema.to_string()
        };

        // The protocol changes only for what is new, so that no reader is shut out for nothing.
        let needed =
            features::protocol_for(&delta::parse(&schema_string)?.fields, &self.properties)?;
        let needed_before =
            features::protocol_for(before.full_schema.fields(), self.current.properties());
        let protocol = if needed_before.is_ok_and(|needed_before| needed_before == needed) {
            before.protocol.clone()
        } else {
            features::union(&before.protocol, &needed)?
        };

        let metadata =
            Metadata { schema_string, configuration: self.properties, ..before.metadata.clone() };
        Ok(Successor { protocol, metadata, column_ids: self.column_ids })
    }
}

fn schema_json(config: &TableConfig) -> Result<Value> {
    let text = &config.internal.metadata.schema_string;
    serde_json::from_str(text).map_err(|error| corrupt("the schema in the log", error))
}

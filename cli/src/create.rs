//! `freshlake create`, and the table flags that `ingest` shares.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use clap::Args;
use freshlake::arrow::datatypes::{Field, Schema};
use freshlake::types::type_name;
use freshlake::{Aggregate, Mode, Table, TableConfig, TableDefinition, parse_schema};
use freshlake_ingest::find_column;

use crate::args::{TableLocation, pair};
use crate::{Stats, output};

#[derive(Args)]
#[command(mut_arg("schema", |schema| schema.required(true)))]
pub struct CreateArgs {
    #[command(flatten)]
    table: TableLocation,
    #[command(flatten)]
    flags: TableFlags,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Table")]
pub struct TableFlags {
    /// The columns, as in 'id long not null, name string, tags array<string>'
    #[arg(long, value_parser = parse_schema)]
    pub schema: Option<Schema>,
    /// append, primary-key or deduplicate [default: primary-key with --key, otherwise append]
    #[arg(long)]
    mode: Option<Mode>,
    /// The key's columns
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub key: Vec<String>,
    /// The partition columns
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    partition_by: Vec<String>,
    /// Buckets in each partition [default: 4 if keyed and not partitioned, otherwise 1]
    #[arg(long, value_name = "N")]
    buckets: Option<u32>,
    /// Keep each key's row with the highest value in this column, and not its last
    #[arg(long, value_name = "COLUMN")]
    pub sequence_column: Option<String>,
    /// Combine each key's values in these columns, by sum, min, max or first
    #[arg(long = "aggregate", value_delimiter = ',', value_name = "A:sum,B:max", value_parser = aggregate)]
    pub aggregates: Vec<(String, Aggregate)>,
    /// A table property; may be repeated
    #[arg(long = "property", value_name = "K=V", value_parser = pair)]
    properties: Vec<(String, String)>,
}

fn aggregate(text: &str) -> Result<(String, Aggregate), String> {
    let Some((column, function)) = text.rsplit_once(':') else {
        return Err("expected a column and its function, as in amount:sum".into());
    };
    let function = function.trim().parse::<Aggregate>().map_err(|error| error.to_string())?;
    Ok((column.trim().into(), function))
}

impl TableFlags {
    /// These flags, with the key, mode and partition columns of `source` where they give none.
    ///
    /// Merge rules are not taken over. The source's rows have been through them already, and a sum
    /// would add each row to its own earlier total.
    pub fn or_those_of(&self, source: &TableConfig) -> Self {
        let mut flags = self.clone();
        if !source.key().is_empty() && flags.mode != Some(Mode::Append) {
            flags.mode = flags.mode.or(Some(source.mode()));
            if flags.key.is_empty() {
                flags.key = source.key().to_vec();
            }
        }
        if flags.partition_by.is_empty() {
            flags.partition_by = source.partition_by().to_vec();
        }
        flags
    }

    /// Whether they leave the key to the input.
    pub fn may_take_key(&self) -> bool {
        self.key.is_empty() && self.mode != Some(Mode::Append)
    }

    /// The partition columns, if the flag is given. `--partition-by ''` says that there are none.
    fn partition_columns(&self) -> Option<&[String]> {
        match self.partition_by.as_slice() {
            [] => None,
            [only] if only.is_empty() => Some(&[]),
            names => Some(names),
        }
    }

    /// A new table of these columns, as the flags describe it.
    pub fn definition(&self, schema: Schema) -> TableDefinition {
        let key = resolve(&self.key, &schema);
        let partition_by = resolve(self.partition_columns().unwrap_or_default(), &schema);

        let mut definition = TableDefinition::new(schema.clone());
        for (name, value) in &self.properties {
            definition = definition.property(name, value);
        }
        if !key.is_empty() {
            definition = definition.key(key);
        }
        if let Some(mode) = self.mode {
            definition = definition.mode(mode);
        }
        if let Some(buckets) = self.buckets {
            definition = definition.buckets(buckets);
        }
        if let Some(column) = &self.sequence_column {
            definition = definition.sequence_column(resolve_one(column, &schema));
        }
        for (column, function) in &self.aggregates {
            definition = definition.aggregate(resolve_one(column, &schema), *function);
        }
        definition.partition_by(partition_by)
    }

    /// Refuses flags that describe another table than the one that exists.
    pub fn check(&self, config: &TableConfig) -> Result<()> {
        let schema = config.schema();
        if !self.key.is_empty() && config.key().is_empty() {
            return Err(alterable("--key", "none"));
        }
        if !self.key.is_empty() {
            check_columns("--key", &self.key, config.key(), schema)?;
        }
        if let Some(given) = self.partition_columns() {
            check_columns("--partition-by", given, config.partition_by(), schema)?;
        }
        if self.mode.is_some_and(|mode| mode != config.mode()) {
            return Err(mismatch("--mode", config.mode()));
        }
        if self.buckets.is_some_and(|buckets| buckets != config.buckets()) {
            return Err(alterable("--buckets", config.buckets()));
        }
        self.check_rules(config)?;
        // The table may have more columns than are given, since it may have evolved.
        if let Some(given) = &self.schema
            && !given.fields().iter().all(|field| has_column(schema, field))
        {
            return Err(alterable("--schema", format_args!("'{}'", schema_text(schema))));
        }
        for (name, value) in &self.properties {
            let stored = config.properties().get(name);
            if stored != Some(value) {
                let stored = stored.map_or("(unset)", String::as_str);
                return Err(alterable("--property", format_args!("{name}={stored}")));
            }
        }
        Ok(())
    }

    fn check_rules(&self, config: &TableConfig) -> Result<()> {
        let schema = config.schema();
        if let Some(given) = &self.sequence_column
            && config.sequence_column() != Some(resolve_one(given, schema).as_str())
        {
            return Err(mismatch("--sequence-column", config.sequence_column().unwrap_or("none")));
        }

        let stored = aggregates_text(config.aggregates(), schema);
        if !self.aggregates.is_empty() && aggregates_text(&self.aggregates, schema) != stored {
            let stored = if stored.is_empty() { "none" } else { stored.as_str() };
            return Err(mismatch("--aggregate", stored));
        }
        Ok(())
    }
}

/// Aggregates as `--aggregate` takes them. They are sorted, since their order means nothing.
fn aggregates_text(aggregates: &[(String, Aggregate)], schema: &Schema) -> String {
    let mut rules = Vec::new();
    for (column, function) in aggregates {
        rules.push(format!("{}:{function}", resolve_one(column, schema)));
    }
    rules.sort();
    rules.join(",")
}

/// Checks a flag that lists columns against the table's list.
fn check_columns(flag: &str, given: &[String], stored: &[String], schema: &Schema) -> Result<()> {
    if resolve(given, schema) == stored {
        return Ok(());
    }
    let stored = if stored.is_empty() { "none".into() } else { stored.join(",") };
    Err(mismatch(flag, stored))
}

fn has_column(schema: &Schema, field: &Field) -> bool {
    let found = schema.field_with_name(field.name());
    found.is_ok_and(|found| found.data_type() == field.data_type())
}

fn mismatch(flag: &str, stored: impl Display) -> Error {
    anyhow!(
        "{flag} does not match the table, which has {stored}; that cannot change, so leave the flag out or use a new table"
    )
}

/// A mismatch in something that can be changed.
fn alterable(flag: &str, stored: impl Display) -> Error {
    anyhow!(
        "{flag} does not match the table, which has {stored}; leave the flag out, or change the table with `freshlake alter`"
    )
}

fn resolve(given: &[String], schema: &Schema) -> Vec<String> {
    given.iter().map(|name| resolve_one(name, schema)).collect()
}

/// A name as the schema writes it. One that the schema lacks stays as it is.
fn resolve_one(name: &str, schema: &Schema) -> String {
    match find_column(schema.fields(), name) {
        Some(index) => schema.field(index).name().clone(),
        None => name.into(),
    }
}

/// A schema as `--schema` takes it.
pub fn schema_text(schema: &Schema) -> String {
    let mut columns = Vec::new();
    for field in schema.fields() {
        let name = field.name();
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let quote = if is_plain { "" } else { "`" };
        columns.push(format!("{quote}{name}{quote} {}", type_name(field)));
    }
    columns.join(", ")
}

/// Tells the user of a table that has just been created.
pub fn announce(location: &str, config: &TableConfig) {
    let columns = schema_text(config.schema());
    output::note(format_args!("created {} table {location}: {columns}", config.mode()));
    if config.properties().contains_key("freshlake.shredding") {
        output::remark("it has shredded variants, and most outside readers refuse such tables");
    }
}

pub async fn run(CreateArgs { table, flags }: CreateArgs) -> Result<Stats> {
    let schema = flags.schema.clone().unwrap_or_else(Schema::empty);
    let created = Table::create(&table.location, flags.definition(schema)).await?;
    announce(&table.location, &created.config());
    Ok(serde_json::json!({"version": 0}))
}

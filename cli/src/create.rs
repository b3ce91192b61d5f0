//! `freshlake create`, and the table flags that `ingest` shares.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use clap::Args;
use freshlake::arrow::datatypes::{Field, Schema};
use freshlake::types::type_name;
use freshlake::{Mode, Table, TableConfig, TableDefinition, parse_schema};
use freshlake_ingest::find_column;

use crate::args::{TableArg, pair};
use crate::{Stats, output};

#[derive(Args)]
#[command(mut_arg("schema", |schema| schema.required(true)))]
pub struct CreateArgs {
    #[command(flatten)]
    table: TableArg,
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
    /// The partition columns; in a keyed table they must be part of the key
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    partition_by: Vec<String>,
    /// Buckets in each partition [default: 4 if keyed and not partitioned, otherwise 1]
    #[arg(long, value_name = "N")]
    buckets: Option<u32>,
    /// A table property; may be repeated
    #[arg(long = "property", value_name = "K=V", value_parser = pair)]
    properties: Vec<(String, String)>,
}

impl TableFlags {
    /// A new table of these columns, as the flags describe it.
    pub fn definition(&self, schema: Schema) -> TableDefinition {
        let key = resolve(&self.key, &schema);
        let partition_by = resolve(&self.partition_by, &schema);

        let mut definition = TableDefinition::new(schema);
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
        definition.partition_by(partition_by)
    }

    /// Refuses flags that describe another table than the one that exists.
    pub fn check(&self, config: &TableConfig) -> Result<()> {
        let schema = config.schema();
        check_columns("--key", &self.key, config.key(), schema)?;
        check_columns("--partition-by", &self.partition_by, config.partition_by(), schema)?;
        if self.mode.is_some_and(|mode| mode != config.mode()) {
            return Err(mismatch("--mode", config.mode()));
        }
        if self.buckets.is_some_and(|buckets| buckets != config.buckets()) {
            return Err(mismatch("--buckets", config.buckets()));
        }
        // The table may have more columns than are given, since it may have evolved.
        if let Some(given) = &self.schema
            && !given.fields().iter().all(|field| has_column(schema, field))
        {
            return Err(mismatch("--schema", format_args!("'{}'", schema_text(schema))));
        }
        for (name, value) in &self.properties {
            let stored = config.properties().get(name);
            if stored != Some(value) {
                let stored = stored.map_or("(unset)", String::as_str);
                return Err(mismatch("--property", format_args!("{name}={stored}")));
            }
        }
        Ok(())
    }
}

/// Checks a flag that lists columns, if it is given, against the table's list.
fn check_columns(flag: &str, given: &[String], stored: &[String], schema: &Schema) -> Result<()> {
    if given.is_empty() || resolve(given, schema) == stored {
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

/// Each name as the schema writes it. A name that the schema lacks stays as it is.
fn resolve(given: &[String], schema: &Schema) -> Vec<String> {
    let resolve_one = |name: &String| match find_column(schema.fields(), name) {
        Some(index) => schema.field(index).name().clone(),
        None => name.clone(),
    };
    given.iter().map(resolve_one).collect()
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
        output::note("note: it has shredded variants, and most outside readers refuse such tables");
    }
}

pub async fn run(CreateArgs { table, flags }: CreateArgs) -> Result<Stats> {
    let schema = flags.schema.clone().unwrap_or_else(Schema::empty);
    let created = Table::create(&table.location, flags.definition(schema)).await?;
    announce(&table.location, &created.config());
    Ok(serde_json::json!({"version": 0}))
}

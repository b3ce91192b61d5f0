//! `freshlake create`, and the table flags that `ingest` shares.

use anyhow::{Result, bail};
use clap::Args;
use freshlake::arrow::datatypes::Schema;
use freshlake::internal::schema::type_name;
use freshlake::{Mode, Table, TableConfig, TableDefinition, parse_schema};

use crate::args::{TableArg, pair};
use crate::input::names;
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
    pub fn definition(&self, schema: Schema) -> TableDefinition {
        let (key, partition_by) =
            (resolve(&self.key, &schema), resolve(&self.partition_by, &schema));
        let mut definition = self
            .properties
            .iter()
            .fold(TableDefinition::new(schema), |definition, (name, value)| {
                definition.property(name, value)
            });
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
        let listed = |given: &[String], has: &[String]| {
            (!given.is_empty() && resolve(given, config.schema()) != has)
                .then(|| if has.is_empty() { "none".into() } else { has.join(",") })
        };
        let lacks = |field: &freshlake::arrow::datatypes::FieldRef| {
            !config
                .schema()
                .field_with_name(field.name())
                .is_ok_and(|has| has.data_type() == field.data_type())
        };
        let property = |(name, value): &(String, String)| {
            (config.properties().get(name) != Some(value)).then(|| {
                format!(
                    "{name}={}",
                    config.properties().get(name).map_or("(unset)", String::as_str)
                )
            })
        };
        let differences = [
            ("--key", listed(&self.key, config.key())),
            ("--partition-by", listed(&self.partition_by, config.partition_by())),
            (
                "--mode",
                self.mode.filter(|mode| *mode != config.mode()).map(|_| config.mode().to_string()),
            ),
            (
                "--buckets",
                self.buckets
                    .filter(|buckets| *buckets != config.buckets())
                    .map(|_| config.buckets().to_string()),
            ),
            (
                "--schema",
                self.schema
                    .as_ref()
                    .filter(|schema| schema.fields().iter().any(lacks))
                    .map(|_| format!("'{}'", spelled(config.schema()))),
            ),
            ("--property", self.properties.iter().find_map(property)),
        ];
        match differences.into_iter().find_map(|(flag, has)| Some((flag, has?))) {
            Some((flag, has)) => bail!(
                "{flag} does not match the table, which has {has}; that cannot change, so leave the flag out or use a new table"
            ),
            None => Ok(()),
        }
    }
}

/// The schema's own spelling of each name.
fn resolve(given: &[String], schema: &Schema) -> Vec<String> {
    given
        .iter()
        .map(|name| {
            names::find(schema.fields(), name)
                .map_or(name, |index| schema.field(index).name())
                .clone()
        })
        .collect()
}

/// A schema as `--schema` takes it.
pub fn spelled(schema: &Schema) -> String {
    let column = |field: &freshlake::arrow::datatypes::FieldRef| {
        let quote =
            if field.name().chars().all(|c| c.is_alphanumeric() || c == '_') { "" } else { "`" };
        format!("{quote}{}{quote} {}", field.name(), type_name(field))
    };
    schema.fields().iter().map(column).collect::<Vec<_>>().join(", ")
}

pub fn announce(location: &str, config: &TableConfig) {
    output::note(format_args!(
        "created {} table {location}: {}",
        config.mode(),
        spelled(config.schema())
    ));
    if config.properties().contains_key("freshlake.shredding") {
        output::note("note: it has shredded variants, and most outside readers refuse such tables");
    }
}

pub async fn run(CreateArgs { table, flags }: CreateArgs) -> Result<Stats> {
    let created = Table::create(
        &table.location,
        flags.definition(flags.schema.clone().unwrap_or_else(Schema::empty)),
    )
    .await?;
    announce(&table.location, &created.config());
    Ok(serde_json::json!({"version": 0}))
}

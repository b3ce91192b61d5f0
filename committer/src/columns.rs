//! Adding columns.

use arrow::datatypes::{FieldRef, Fields};
use freshlake_core::internal::definition::new_columns;
use freshlake_core::internal::error::{corrupt, invalid_definition};
use freshlake_core::internal::features;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::limits::{self, MAX_COLUMNS};
use freshlake_core::internal::log::action::{Actions, Metadata, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::schema::delta::field_to_json;
use freshlake_core::internal::schema::type_name;
use freshlake_core::{Result, TableConfig, Version};
use serde_json::Value;

use crate::publish::{Races, publish};

pub async fn add_columns(lake: &Lake, columns: &Fields) -> Result<Version> {
    let (columns, mut races) = (new_columns(columns)?, Races::default());
    loop {
        let base = lake.refresh().await?;
        let Some(actions) = plan(base.config(), &columns)? else { return Ok(base.version()) };
        if let Some(state) =
            publish(lake, &base, actions, Operation::AddColumns, Tags::new()).await?
        {
            return Ok(state.version());
        }
        races.lost(lake, &base).await?;
    }
}

fn plan(config: &TableConfig, columns: &Fields) -> Result<Option<Actions>> {
    features::check_writable(config)?;
    let added: Fields = columns
        .iter()
        .filter_map(|column| {
            is_new(config, column).map(|is_new| is_new.then(|| column.clone())).transpose()
        })
        .collect::<Result<_>>()?;
    if added.is_empty() {
        return Ok(None);
    }
    limits::check(
        "the number of columns",
        config.schema().fields().len() + added.len(),
        MAX_COLUMNS,
    )?;
    // The JSON is extended in place, to keep what other writers have noted on their columns.
    let layout = &config.internal;
    let mut schema: Value = serde_json::from_str(&layout.metadata.schema_string)
        .map_err(|error| corrupt("the schema in the log", error))?;
    if let Some(fields) = schema["fields"].as_array_mut() {
        fields.extend(added.iter().map(|field| field_to_json(field)));
    }
    let protocol = features::upgraded(&layout.protocol, &added)?;
    Ok(Some(Actions {
        protocol: (protocol != layout.protocol).then_some(protocol),
        metadata: Some(Metadata { schema_string: schema.to_string(), ..layout.metadata.clone() }),
        ..Actions::default()
    }))
}

fn is_new(config: &TableConfig, column: &FieldRef) -> Result<bool> {
    let refuse = |reason: String| Err(invalid_definition(column.name(), reason));
    match config
        .schema()
        .fields()
        .iter()
        .find(|has| has.name().to_lowercase() == column.name().to_lowercase())
    {
        None if column.is_nullable() => Ok(true),
        None => refuse(
            "an added column must be nullable, since earlier rows have no value for it".into(),
        ),
        Some(has) if has.name() != column.name() => {
            refuse(format!("the table has it as `{}`, and a column cannot be renamed", has.name()))
        }
        Some(has) if has.data_type() != column.data_type() => refuse(format!(
            "it is a {} in the table, and a column's type cannot change to {}",
            type_name(has),
            type_name(column)
        )),
        Some(has) if has.is_nullable() && !column.is_nullable() => {
            refuse("it is nullable in the table, and cannot become not null".into())
        }
        Some(_) => Ok(false),
    }
}

//! Adding columns: the table's own, and the marker that its stores need for partial writes.

use arrow::datatypes::{FieldRef, Fields};
use freshlake_core::internal::alteration::altered;
use freshlake_core::internal::config::with_marker;
use freshlake_core::internal::definition::new_columns;
use freshlake_core::internal::error::invalid_definition;
use freshlake_core::internal::features;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::Actions;
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::schema::type_name;
use freshlake_core::{Alteration, Result, TableConfig, Version};

use crate::publish::{Entry, Races, publish};

/// Adds the columns that the table lacks, and returns a version that has them all.
pub async fn add_columns(lake: &Lake, columns: &Fields) -> Result<Version> {
    let columns = new_columns(columns)?;
    let mut races = Races::default();
    loop {
        let base = lake.refresh().await?;
        features::check_writable(base.config())?;
        let missing = missing_columns(base.config(), &columns)?;
        if missing.is_empty() {
            return Ok(base.version());
        }

        let actions = actions_adding(base.config(), &missing)?;
        let published = publish(lake, &base, Entry::new(Operation::AddColumns, actions)).await?;
        if let Some(state) = published {
            return Ok(state.version());
        }
        races.lost(lake, &base).await?;
    }
}

/// Gives the marker of partial writes its place, unless the table has one.
pub async fn add_marker(lake: &Lake) -> Result<()> {
    let mut races = Races::default();
    loop {
        let base = lake.refresh().await?;
        if base.config().internal.rules.marker_place.is_some() {
            return Ok(());
        }
        features::check_writable(base.config())?;

        let metadata = with_marker(base.config())?.internal.metadata.clone();
        let actions = Actions { metadata: Some(metadata), ..Actions::default() };
        if publish(lake, &base, Entry::new(Operation::SetProperties, actions)).await?.is_some() {
            return Ok(());
        }
        races.lost(lake, &base).await?;
    }
}

/// The columns that the table lacks. Fails if any would change the schema in another way.
fn missing_columns(config: &TableConfig, columns: &Fields) -> Result<Fields> {
    let mut missing: Vec<FieldRef> = Vec::new();
    for column in columns.iter() {
        // Delta matches names without regard to case.
        let name = column.name().to_lowercase();
        let existing =
            config.schema().fields().iter().find(|field| field.name().to_lowercase() == name);

        match existing {
            Some(existing) => check_unchanged(existing, column)?,
            None if column.is_nullable() => missing.push(column.clone()),
            None => {
                return Err(invalid_definition(
                    column.name(),
                    "an added column must be nullable, since earlier rows have no value for it",
                ));
            }
        }
    }
    Ok(missing.into())
}

/// Fails unless the table's column can stand for the one that is asked for.
fn check_unchanged(existing: &FieldRef, column: &FieldRef) -> Result<()> {
    let reason = if existing.name() != column.name() {
        format!(
            "the table has it as `{}`, and adding columns renames none; alter the table to rename it",
            existing.name()
        )
    } else if existing.data_type() != column.data_type() {
        format!(
            "it is a {} in the table, and adding columns cannot change that to {}; alter the table to widen it",
            type_name(existing),
            type_name(column)
        )
    } else if existing.is_nullable() && !column.is_nullable() {
        "it is nullable in the table, and cannot become not null".to_owned()
    } else {
        return Ok(());
    };
    Err(invalid_definition(column.name(), reason))
}

/// The table's new metadata, and a new protocol if the columns need features that it lacks.
fn actions_adding(config: &TableConfig, columns: &Fields) -> Result<Actions> {
    let alteration = columns.iter().cloned().fold(Alteration::new(), Alteration::add_column);
    let metadata = altered(config, &alteration)?.metadata;
    let current = &config.internal;
    let protocol = features::upgraded(&current.protocol, columns)?;
    let changed_protocol = (protocol != current.protocol).then_some(protocol);
    Ok(Actions { protocol: changed_protocol, metadata: Some(metadata), ..Actions::default() })
}

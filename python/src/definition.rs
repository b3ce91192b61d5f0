//! The keywords that define a table, and those that change its definition.

use std::collections::BTreeMap;

use freshlake::{Alteration, TableDefinition};

use crate::arguments::Names;
use crate::error::{Result, invalid};
use crate::schema::Columns;

pub struct NewTable {
    pub schema: Columns,
    pub key: Option<Names>,
    pub partition_by: Option<Names>,
    pub buckets: Option<u32>,
    pub mode: Option<String>,
    pub sequence_column: Option<String>,
    pub aggregates: Option<BTreeMap<String, String>>,
    pub properties: Option<BTreeMap<String, String>>,
}

impl NewTable {
    pub fn into_definition(self) -> Result<TableDefinition> {
        let mut definition = TableDefinition::new(self.schema.0);
        if let Some(Names(key)) = self.key {
            definition = definition.key(key);
        }
        if let Some(Names(columns)) = self.partition_by {
            definition = definition.partition_by(columns);
        }
        if let Some(buckets) = self.buckets {
            definition = definition.buckets(buckets);
        }
        if let Some(mode) = self.mode {
            definition = definition.mode(mode.parse()?);
        }
        if let Some(column) = self.sequence_column {
            definition = definition.sequence_column(column);
        }
        for (column, function) in self.aggregates.unwrap_or_default() {
            definition = definition.aggregate(column, function.parse()?);
        }
        for (name, value) in self.properties.unwrap_or_default() {
            definition = definition.property(name, value);
        }
        Ok(definition)
    }
}

pub struct Alterations {
    pub add: Option<Columns>,
    pub widen: Option<Columns>,
    pub rename: Option<Vec<(String, String)>>,
    pub drop: Option<Names>,
    pub allow_nulls: Option<Names>,
    pub properties: Option<BTreeMap<String, Option<String>>>,
    pub key: Option<Names>,
    pub mode: Option<String>,
    pub buckets: Option<u32>,
}

impl Alterations {
    /// They apply in the order of the command `freshlake alter`.
    pub fn into_alteration(self) -> Result<Alteration> {
        let mut alteration = Alteration::new();
        let properties = self.properties.unwrap_or_default();
        for (name, _) in properties.iter().filter(|(_, value)| value.is_none()) {
            alteration = alteration.unset_property(name);
        }

        for column in self.drop.unwrap_or_default().0 {
            alteration = alteration.drop_column(column);
        }
        for (old, new) in self.rename.unwrap_or_default() {
            alteration = alteration.rename_column(old, new);
        }
        for field in self.widen.iter().flat_map(|columns| columns.0.fields()) {
            if !field.is_nullable() {
                return Err(invalid("widening changes only the type, so leave out `not null`"));
            }
            alteration = alteration.widen_column(field.name(), field.data_type().clone());
        }
        for column in self.allow_nulls.unwrap_or_default().0 {
            alteration = alteration.allow_nulls(column);
        }
        for field in self.add.iter().flat_map(|columns| columns.0.fields()) {
            alteration = alteration.add_column(field.clone());
        }

        for (name, value) in properties {
            if let Some(value) = value {
                alteration = alteration.set_property(name, value);
            }
        }
        if let Some(Names(key)) = self.key {
            alteration = alteration.key(key);
        }
        if let Some(mode) = self.mode {
            alteration = alteration.mode(mode.parse()?);
        }
        if let Some(buckets) = self.buckets {
            alteration = alteration.buckets(buckets);
        }
        Ok(alteration)
    }
}

//! The steps that change columns.

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use freshlake_store_api::OFFSET_COLUMN;
use serde_json::Value;

use super::Draft;
use crate::base::Result;
use crate::base::error::invalid_definition;
use crate::schema::delta::{self, field_to_json};
use crate::schema::widening::is_wider;
use crate::schema::{canonical_fields, canonical_scalar, data_type_name, is_same_name, type_name};
use crate::table::definition::new_columns;
use crate::table::generation::StructField;
use crate::table::properties as property;

impl Draft<'_> {
    pub(super) fn add(&mut self, parent: &[String], field: &FieldRef) -> Result<()> {
        let field = new_columns(&Fields::from([field.clone()]))?[0].clone();
        let name = field.name();
        let added = field_to_json(&field);

        let was_removed = self.was_removed(parent, name);
        let siblings = fields_at(&mut self.schema, parent)?;
        if let Some(existing) = siblings.iter().find(|sibling| is_same_name(name_of(sibling), name))
        {
            let existing = parse_field(existing)?;
            if existing == field {
                return Ok(());
            }
            let reason = format!(
                "the table has `{}` already, with the type {}; widen, rename or drop that",
                existing.name(),
                type_name(&existing)
            );
            return Err(invalid_definition(name, reason));
        }
        if !field.is_nullable() {
            let reason =
                "an added column must be nullable, since earlier rows have no value for it";
            return Err(invalid_definition(name, reason));
        }
        if was_removed {
            let reason = "a restore took a field of this name away, and its old values would show in the new one; restore a version that has it, or choose another name";
            return Err(invalid_definition(name, reason));
        }
        siblings.push(added);

        // The column as a whole must still be within the limit on nesting.
        if let Some(column) = parent.first() {
            canonical_fields(&Fields::from([parse_field(self.column(column)?)?]))?;
        }
        Ok(())
    }

    fn was_removed(&self, parent: &[String], name: &str) -> bool {
        let Some((column, structs)) = parent.split_first() else { return false };
        let Some(&column) = self.column_ids.get(column) else { return false };
        let path =
            structs.iter().map(String::as_str).chain([name]).map(str::to_lowercase).collect();
        self.current.internal.generation.removed_fields.contains(&StructField { column, path })
    }

    pub(super) fn allow_nulls(&mut self, column: &str) -> Result<()> {
        self.refuse_in_key(column, "have nulls")?;
        self.column(column)?["nullable"] = true.into();
        Ok(())
    }

    pub(super) fn widen(&mut self, column: &str, to: &DataType) -> Result<()> {
        let from = parse_field(self.column(column)?)?;
        let to = canonical_scalar(to).unwrap_or_else(|| to.clone());
        if *from.data_type() == to {
            return Ok(());
        }
        self.refuse_in_key(column, "be widened")?;
        self.refuse_in_partitioning(column, "be widened")?;
        if !is_wider(&to, from.data_type()) {
            let reason = format!(
                "the type {} cannot be widened to {}; only an integer to a wider one or a decimal, a decimal to one with room for all its digits, and a float to a double",
                type_name(&from),
                data_type_name(&to)
            );
            return Err(invalid_definition(column, reason));
        }

        let widened = canonical_fields(&Fields::from(vec![Field::new(column, to, true)]))?;
        self.column(column)?["type"] = field_to_json(&widened[0])["type"].take();
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.column(from)?;
        self.refuse_in_partitioning(from, "be renamed")?;
        new_columns(&Fields::from(vec![Field::new(to, DataType::Int32, true)]))?;
        let columns = fields_at(&mut self.schema, &[])?;
        if columns.iter().map(name_of).any(|name| name != from && is_same_name(name, to)) {
            return Err(invalid_definition(
                to,
                "the table has a column of this name; rename or drop that first",
            ));
        }

        self.column(from)?["name"] = to.into();
        if let Some(id) = self.column_ids.remove(from) {
            self.column_ids.insert(to.into(), id);
        }
        self.rename_in_properties(from, Some(to))
    }

    pub(super) fn drop_column(&mut self, column: &str) -> Result<()> {
        self.column(column)?;
        self.refuse_in_key(column, "be dropped")?;
        self.refuse_in_partitioning(column, "be dropped")?;
        if self.properties.get(property::SEQUENCE_COLUMN).is_some_and(|name| name == column) {
            return Err(invalid_definition(column, "the sequence column cannot be dropped"));
        }

        fields_at(&mut self.schema, &[])?.retain(|field| name_of(field) != column);
        self.column_ids.remove(column);
        self.rename_in_properties(column, None)
    }

    /// It is checked after all steps, since the last such column may be dropped and added again.
    pub(super) fn check_has_stored_column(&mut self, dropped: &str) -> Result<()> {
        if fields_at(&mut self.schema, &[])?.len() > self.current.partition_by().len() {
            return Ok(());
        }
        Err(invalid_definition(
            dropped,
            "a table needs at least one column that is not a partition column",
        ))
    }

    /// The JSON of one of the table's columns.
    pub(super) fn column(&mut self, name: &str) -> Result<&mut Value> {
        if name == OFFSET_COLUMN {
            return Err(invalid_definition(name, "this column name is reserved"));
        }
        field_named(fields_at(&mut self.schema, &[])?, name)
    }

    fn refuse_in_key(&self, column: &str, change: &str) -> Result<()> {
        if property::names(&self.properties, property::KEY)?.iter().any(|name| name == column) {
            return Err(invalid_definition(
                column,
                format!("a key column cannot {change}; copy the rows to a new table"),
            ));
        }
        Ok(())
    }

    fn refuse_in_partitioning(&self, column: &str, change: &str) -> Result<()> {
        if self.current.partition_by().iter().any(|name| name == column) {
            return Err(invalid_definition(
                column,
                format!("a partition column cannot {change}; copy the rows to a new table"),
            ));
        }
        Ok(())
    }

    /// Renames a column wherever a property names it, or with `None` takes it out.
    fn rename_in_properties(&mut self, from: &str, to: Option<&str>) -> Result<()> {
        if self.current.internal.shredding.has(from)
            && self.properties.get(property::SHREDDING)
                == self.current.properties().get(property::SHREDDING)
        {
            let reason =
                format!("`{}` names it; unset that first, in the same change", property::SHREDDING);
            return Err(invalid_definition(from, reason));
        }
        if let Some(to) = to
            && let Some(name) =
                self.properties.get_mut(property::SEQUENCE_COLUMN).filter(|name| *name == from)
        {
            *name = to.into();
        }

        for list in [property::KEY, property::BLOOM_FILTER_COLUMNS, property::AGGREGATE] {
            let items = property::names(&self.properties, list)?;
            let rename = |item: &String| {
                let end =
                    item.rfind(':').filter(|_| list == property::AGGREGATE).unwrap_or(item.len());
                let (column, function) = item.split_at(end);
                if column == from {
                    to.map(|to| format!("{to}{function}"))
                } else {
                    Some(item.clone())
                }
            };
            let renamed: Vec<String> = items.iter().filter_map(rename).collect();
            if renamed.is_empty() && !items.is_empty() {
                self.properties.remove(list);
            } else if renamed != items {
                self.properties.insert(list.into(), property::join_names(renamed));
            }
        }
        Ok(())
    }
}

/// The fields of the struct that these names lead to. With none, they are the table's columns.
pub(super) fn fields_at<'a>(schema: &'a mut Value, path: &[String]) -> Result<&'a mut Vec<Value>> {
    let mut fields = members(schema, "schema")?;
    for name in path {
        fields = members(&mut field_named(fields, name)?["type"], name)?;
    }
    Ok(fields)
}

/// A struct's fields, also if arrays or a map's values hold the struct.
fn members<'a>(data_type: &'a mut Value, name: &str) -> Result<&'a mut Vec<Value>> {
    for part in ["elementType", "valueType"] {
        if data_type.get(part).is_some() {
            return members(&mut data_type[part], name);
        }
    }
    let fields = data_type.get_mut("fields").and_then(Value::as_array_mut);
    fields.ok_or_else(|| invalid_definition(name, "it is not a struct, so it cannot have a field"))
}

fn field_named<'a>(fields: &'a mut [Value], name: &str) -> Result<&'a mut Value> {
    match fields.iter().position(|field| name_of(field) == name) {
        Some(position) => Ok(&mut fields[position]),
        None => {
            let names: Vec<&str> = fields.iter().map(name_of).take(MAX_LISTED_NAMES).collect();
            Err(invalid_definition(
                name,
                format!("there is no such column among {}", names.join(", ")),
            ))
        }
    }
}

const MAX_LISTED_NAMES: usize = 40;

fn name_of(field: &Value) -> &str {
    field["name"].as_str().unwrap_or_default()
}

fn parse_field(field: &Value) -> Result<FieldRef> {
    let schema = serde_json::json!({"type": "struct", "fields": [field]});
    Ok(delta::parse(&schema.to_string())?.fields[0].clone())
}

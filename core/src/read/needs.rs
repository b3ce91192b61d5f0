//! Narrowing a schema to the parts that some expressions use.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

use crate::schema::variant::leaves;
use crate::schema::variant::path::VariantPath;

/// Which parts of a struct are needed.
#[derive(Default)]
pub struct Needs<'a> {
    is_whole: bool,
    variant_paths: Vec<&'a VariantPath>,
    fields: BTreeMap<&'a str, Needs<'a>>,
}

impl<'a> Needs<'a> {
    pub fn add(&mut self, path: &[&'a str], in_variant: Option<&'a VariantPath>) {
        match path.split_first() {
            Some((name, rest)) => self.fields.entry(name).or_default().add(rest, in_variant),
            None if let Some(path) = in_variant => self.variant_paths.push(path),
            None => self.is_whole = true,
        }
    }

    pub fn select(&self, fields: &[FieldRef]) -> Vec<FieldRef> {
        let narrowed =
            |field: &FieldRef| match (self.fields.get(field.name().as_str())?, field.data_type()) {
                (needs, _) if !needs.is_whole && !needs.variant_paths.is_empty() => {
                    Some(Arc::new(leaves::only_paths(field, &needs.variant_paths)))
                }
                (needs, DataType::Struct(inner)) if !needs.is_whole => Some(Arc::new(
                    Field::new_struct(field.name(), needs.select(inner), field.is_nullable()),
                )),
                _ => Some(field.clone()),
            };
        fields.iter().filter_map(narrowed).collect()
    }
}

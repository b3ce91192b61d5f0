//! Storing chosen paths of variant columns as Parquet columns of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use parquet::variant::{ShreddedSchemaBuilder, VariantArray, shred_variant};

use super::properties::SHREDDING;
use crate::base::Result;
use crate::base::error::invalid_definition;
use crate::base::kernels::batch_of;
use crate::schema::variant::guarded;
use crate::schema::variant::path::VariantPath;
use crate::schema::{ddl, is_variant};

/// The parsed `freshlake.shredding` property.
#[derive(Debug, Default)]
pub struct Shredding {
    /// For each shredded column, a struct type with a field at each of its chosen paths.
    types: BTreeMap<String, DataType>,
}

impl Shredding {
    /// Parses entries of a column, a path and a type, such as `v.a.b long; v.c string`.
    pub fn parse(text: &str, schema: &Schema) -> Result<Self> {
        let mut builders = BTreeMap::<String, ShreddedSchemaBuilder>::new();
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let invalid =
                |reason: &str| invalid_definition(SHREDDING, format!("in `{entry}`, {reason}"));
            let malformed = || invalid("give a column, a path and a type, as in `v.user.id long`");

            let (column_and_path, type_name) = entry.split_once(' ').ok_or_else(malformed)?;
            let (column, path) = column_and_path.split_once('.').ok_or_else(malformed)?;
            let path = VariantPath::parse(&format!("$.{path}"))?;
            let leaf = ddl::parse_type(type_name)?;

            if !schema.field_with_name(column).is_ok_and(is_variant) {
                return Err(invalid("the column is not a variant"));
            }
            let has_array_index = path.leading_fields().len() < path.0.len();
            if leaf.data_type().is_nested() || has_array_index {
                return Err(invalid("only scalars at paths of fields can be shredded"));
            }

            let builder = builders.remove(column).unwrap_or_default();
            let builder = builder.with_path(path.to_parquet(), leaf.data_type())?;
            builders.insert(column.into(), builder);
        }

        let types = builders.into_iter().map(|(column, builder)| (column, builder.build()));
        Ok(Self { types: types.collect() })
    }

    pub fn has(&self, column: &str) -> bool {
        self.types.contains_key(column)
    }

    /// Shreds the batch's variant columns, which gives it the types that a data file holds.
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if self.types.is_empty() {
            return Ok(batch.clone());
        }

        let mut fields = batch.schema_ref().fields().to_vec();
        let mut columns = batch.columns().to_vec();
        for (field, column) in fields.iter_mut().zip(&mut columns) {
            let Some(shredded_type) = self.types.get(field.name()) else { continue };
            let shredded =
                guarded(|| shred_variant(&VariantArray::try_new(column)?, shredded_type))?;
            *column = ArrayRef::from(shredded);
            *field = Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()));
        }
        batch_of(Arc::new(Schema::new(fields)), columns, batch.num_rows())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shreds_only_scalars_at_paths_of_fields_in_variants() {
        let cases = [
            ("", true),
            ("v.a.b long; v.c string;", true),
            ("v.a", false),
            ("v long", false),
            ("id.a long", false),
            ("v.a array<long>", false),
            ("v.a[0] long", false),
        ];
        let schema = ddl::parse_schema("id long, v variant").unwrap();
        for (text, is_valid) in cases {
            assert_eq!(Shredding::parse(text, &schema).is_ok(), is_valid, "{text}");
        }
    }
}

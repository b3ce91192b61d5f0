//! Storing chosen paths of variant columns as Parquet columns of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use parquet::variant::{ShreddedSchemaBuilder, VariantArray, shred_variant};

use crate::base::Result;
use crate::base::error::invalid_definition;
use crate::base::kernels::batch_of;
use crate::schema::variant::guarded;
use crate::schema::variant::path::VariantPath;
use crate::schema::{ddl, is_variant};
use crate::table::properties::SHREDDING;

/// For each column, the struct of its typed paths.
#[derive(Debug, Default)]
pub struct Shredding(BTreeMap<String, DataType>);

impl Shredding {
    /// Parses `v.a.b long; v.c string`.
    pub fn parse(text: &str, schema: &Schema) -> Result<Self> {
        let mut builders = BTreeMap::<String, ShreddedSchemaBuilder>::new();
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let invalid =
                |reason: &str| invalid_definition(SHREDDING, format!("in `{entry}`, {reason}"));
            let parts = entry
                .split_once(' ')
                .and_then(|(place, type_name)| Some((place.split_once('.')?, type_name)));
            let ((column, path), type_name) = parts.ok_or_else(|| {
                invalid("give a column, a path and a type, as in `v.user.id long`")
            })?;
            let (path, typed) =
                (VariantPath::parse(&format!("$.{path}"))?, ddl::parse_type(type_name)?);
            if !schema.field_with_name(column).is_ok_and(is_variant) {
                return Err(invalid("the column is not a variant"));
            }
            if typed.data_type().is_nested() || path.leading_fields().len() < path.0.len() {
                return Err(invalid("only scalars at paths of fields can be shredded"));
            }
            let builder = builders
                .remove(column)
                .unwrap_or_default()
                .with_path(path.to_parquet(), typed.data_type())?;
            builders.insert(column.into(), builder);
        }
        Ok(Self(builders.into_iter().map(|(column, builder)| (column, builder.build())).collect()))
    }

    /// The batch as a file holds it.
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(batch.clone());
        }
        let (mut fields, mut columns) =
            (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
        for (field, column) in fields.iter_mut().zip(&mut columns) {
            let Some(typed) = self.0.get(field.name()) else { continue };
            *column =
                ArrayRef::from(guarded(|| shred_variant(&VariantArray::try_new(column)?, typed))?);
            *field = Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()));
        }
        batch_of(Arc::new(Schema::new(fields)), columns, batch.num_rows())
    }
}

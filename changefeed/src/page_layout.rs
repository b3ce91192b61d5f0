//! The columns of a page, and where in the table they come from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use freshlake_core::Result;
use freshlake_core::internal::expr::bind::find_column;

pub struct PageLayout {
    /// The page's columns: `version`, `op`, `before` and `after`.
    pub schema: SchemaRef,
    /// The fields of the `before` and `after` structs.
    pub image_fields: Fields,
    /// For each of those fields, the index of its column in the table.
    pub table_columns: Vec<usize>,
}

impl PageLayout {
    /// The layout whose images have the named columns, or else all of the table's.
    pub fn new(table: &Schema, columns: Option<&[String]>) -> Result<Self> {
        let table_columns: Vec<usize> = match columns {
            Some(names) => column_indices(table, names)?,
            None => (0..table.fields().len()).collect(),
        };

        // Where a change lacks an image, all of that image's fields are null.
        let image_fields: Fields = table_columns
            .iter()
            .map(|&column| table.field(column).clone().with_nullable(true))
            .collect();

        let schema = Schema::new(vec![
            Field::new("version", DataType::UInt64, false),
            Field::new("op", DataType::Utf8, false),
            Field::new_struct("before", image_fields.clone(), true),
            Field::new_struct("after", image_fields.clone(), true),
        ]);
        Ok(Self { schema: Arc::new(schema), image_fields, table_columns })
    }
}

fn column_indices(table: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let mut indices = Vec::with_capacity(names.len());
    for name in names {
        let field = find_column(table, name)?;
        indices.push(table.index_of(field.name())?);
    }
    Ok(indices)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Schema {
        Schema::new(vec![
            Field::new("id", DataType::Int64, false),
            Field::new("status", DataType::Utf8, true),
        ])
    }

    #[test]
    fn images_have_the_named_columns_in_the_order_given() {
        let cases = [
            (None, vec![0, 1]),
            (Some(vec!["status".to_string(), "id".to_string()]), vec![1, 0]),
            (Some(vec!["STATUS".to_string()]), vec![1]),
        ];
        for (names, expected) in cases {
            let layout = PageLayout::new(&table(), names.as_deref()).unwrap();
            assert_eq!(layout.table_columns, expected, "{names:?}");
            assert!(layout.image_fields.iter().all(|field| field.is_nullable()));
        }
    }

    #[test]
    fn an_unknown_column_is_refused() {
        let names = ["amount".to_string()];
        assert!(PageLayout::new(&table(), Some(names.as_slice())).is_err());
    }
}

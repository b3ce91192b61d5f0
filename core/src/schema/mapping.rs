//! Delta's column mapping: finding a column that files and the log know by another name.
//!
//! Under column mapping, each column and each field of a struct has a *physical name* and an id,
//! which stay the same when it is renamed. Partition values and statistics in the log go by the
//! physical name. A data file goes by the physical name or by the id, as the table's mode says.
//!
//! The rest of the engine knows only the names in the schema. So a reader asks
//! [`ColumnMapping::as_stored`] for the wanted fields under one file's names, reads those, and
//! gives the arrays the schema's names again with [`with_names_of`].

use std::collections::HashMap;
use std::iter::zip;
use std::slice;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value;

use super::delta::malformed;
use super::{children, map_of, position_of};
use crate::base::Result;

/// The keys in a field's metadata.
pub const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
const ID: &str = "delta.columnMapping.id";

/// The name for a field that a file lacks, so that it reads as null. Its own name would not do: a
/// dropped or renamed column may be stored under that.
const ABSENT: &str = "\0absent";

/// What a data file's columns are matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MappingMode {
    Name,
    Id,
}

/// The physical names and the ids of a schema's fields, at every depth.
#[derive(Debug)]
pub struct ColumnMapping {
    mode: MappingMode,
    columns: Members,
}

/// The columns of a table or the fields of a struct, by their names in the schema.
type Members = HashMap<String, Member>;

#[derive(Debug)]
struct Member {
    physical_name: String,
    /// `None` in the mode that goes by name.
    id: Option<i64>,
    shape: Shape,
}

/// Where a type has members inside it. A variant counts as a scalar, as its parts are not mapped.
#[derive(Debug)]
enum Shape {
    Scalar,
    Struct(Members),
    Array(Box<Shape>),
    Map { key: Box<Shape>, value: Box<Shape> },
}

impl ColumnMapping {
    /// Reads the mapping in a `schemaString`. Fails if a field lacks what the mode needs.
    pub fn parse(schema: &str, mode: MappingMode) -> Result<Self> {
        let json: Value = serde_json::from_str(schema).map_err(malformed)?;
        Ok(Self { mode, columns: read_members(&json, mode)? })
    }

    /// The name that the log has a column's partition values and statistics under.
    pub fn physical_name(&self, column: &str) -> Option<&str> {
        Some(self.columns.get(column)?.physical_name.as_str())
    }

    /// Whether a file with these columns has what the mode matches them by.
    pub fn can_match(&self, stored: &Fields) -> bool {
        self.mode == MappingMode::Name || stored.iter().any(|field| field_id(field).is_some())
    }

    /// The one of a file's columns that holds a column of the table.
    pub fn find<'a>(&self, column: &str, stored: &'a Fields) -> Option<&'a FieldRef> {
        self.columns.get(column)?.find(stored)
    }

    /// The `wanted` columns in the same order and types, but named at every depth as in a file
    /// with the `stored` columns. A struct in `wanted` may have only some of its fields.
    pub fn as_stored(&self, wanted: &Fields, stored: &Fields) -> Fields {
        members_as_stored(&self.columns, wanted, stored)
    }
}

impl Member {
    fn find<'a>(&self, stored: &'a Fields) -> Option<&'a FieldRef> {
        match self.id {
            Some(id) => stored.iter().find(|field| field_id(field) == Some(id)),
            None => stored.get(position_of(stored, &self.physical_name)?),
        }
    }
}

fn field_id(stored: &Field) -> Option<i64> {
    stored.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn read_members(json: &Value, mode: MappingMode) -> Result<Members> {
    let mut members = Members::new();
    for field in json["fields"].as_array().into_iter().flatten() {
        let name = field["name"].as_str().unwrap_or_default();
        let lacks =
            |key: &str| malformed(format!("`{name}` has no `{key}`, which columnMapping needs"));

        let metadata = &field["metadata"];
        let physical_name = metadata[PHYSICAL_NAME].as_str().ok_or_else(|| lacks(PHYSICAL_NAME))?;
        let id = match mode {
            MappingMode::Name => None,
            MappingMode::Id => Some(metadata[ID].as_i64().ok_or_else(|| lacks(ID))?),
        };
        let shape = read_shape(&field["type"], mode)?;
        members.insert(name.into(), Member { physical_name: physical_name.into(), id, shape });
    }
    Ok(members)
}

fn read_shape(json: &Value, mode: MappingMode) -> Result<Shape> {
    let inner = |key: &str| read_shape(&json[key], mode).map(Box::new);
    Ok(match json["type"].as_str() {
        Some("struct") => Shape::Struct(read_members(json, mode)?),
        Some("array") => Shape::Array(inner("elementType")?),
        Some("map") => Shape::Map { key: inner("keyType")?, value: inner("valueType")? },
        _ => Shape::Scalar,
    })
}

fn members_as_stored(members: &Members, wanted: &Fields, stored: &Fields) -> Fields {
    let mut fields: Vec<Field> = Vec::with_capacity(wanted.len());
    for field in wanted {
        if let Some(member) = members.get(field.name())
            && let Some(found) = member.find(stored)
        {
            fields.push(inside_as_stored(&member.shape, field, found).with_name(found.name()));
        } else {
            fields.push(field.as_ref().clone().with_name(ABSENT));
        }
    }
    fields.into()
}

/// `wanted`, with the fields inside it named as in `stored`.
fn inside_as_stored(shape: &Shape, wanted: &Field, stored: &Field) -> Field {
    let data_type = match (shape, wanted.data_type(), stored.data_type()) {
        (Shape::Struct(members), DataType::Struct(fields), DataType::Struct(stored_fields)) => {
            DataType::Struct(members_as_stored(members, fields, stored_fields))
        }
        (Shape::Array(shape), DataType::List(element), DataType::List(stored_element)) => {
            DataType::List(Arc::new(inside_as_stored(shape, element, stored_element)))
        }
        (Shape::Map { key, value }, DataType::Map(..), DataType::Map(..))
            if let [wanted_key, wanted_value] = children(wanted.data_type())
                && let [stored_key, stored_value] = children(stored.data_type()) =>
        {
            let key = inside_as_stored(key, wanted_key, stored_key);
            let value = inside_as_stored(value, wanted_value, stored_value);
            map_of(key, value)
        }
        _ => return wanted.clone(),
    };
    wanted.clone().with_data_type(data_type)
}

/// The same values in the type of `field`, which may differ from the array's only in the names of
/// the fields inside it. No value is copied.
pub fn with_names_of(array: ArrayRef, field: &Field) -> Result<ArrayRef> {
    if array.data_type() == field.data_type() {
        return Ok(array);
    }
    Ok(make_array(renamed(array.to_data(), field.data_type())?))
}

fn renamed(data: ArrayData, to: &DataType) -> Result<ArrayData, ArrowError> {
    let fields: &[FieldRef] = match to {
        DataType::Struct(fields) => fields,
        DataType::List(inner) | DataType::Map(inner, _) => slice::from_ref(inner),
        _ => return Ok(data),
    };

    let mut child_data = Vec::with_capacity(fields.len());
    for (child, field) in zip(data.child_data(), fields) {
        child_data.push(renamed(child.clone(), field.data_type())?);
    }
    data.into_builder().data_type(to.clone()).child_data(child_data).build()
}

#[cfg(test)]
mod tests {
    use arrow::array::new_null_array;
    use serde_json::json;

    use super::*;
    use crate::schema::ddl::{parse_schema, parse_type};

    fn member(name: &str, physical_name: &str, id: i64, data_type: Value) -> Value {
        json!({"name": name, "type": data_type, "metadata": {PHYSICAL_NAME: physical_name, ID: id}})
    }

    fn struct_of(members: &[Value]) -> Value {
        json!({"type": "struct", "fields": members})
    }

    fn fields(columns: &str) -> Fields {
        parse_schema(columns).unwrap().fields().clone()
    }

    #[test]
    fn fields_get_their_physical_names_at_every_depth() {
        let point = struct_of(&[member("x", "p3", 3, json!("long"))]);
        let points = json!({"type": "array", "elementType": point});
        let by_name = json!({"type": "map", "keyType": "string", "valueType": points});
        let schema = struct_of(&[member("a", "p1", 1, point), member("b", "p2", 2, by_name)]);
        let mapping = ColumnMapping::parse(&schema.to_string(), MappingMode::Name).unwrap();

        let wanted = fields("a struct<x long>, b map<string, array<struct<x long>>>");
        let stored = fields("p1 struct<p3 long>, p2 map<string, array<struct<p3 long>>>");
        assert_eq!(mapping.as_stored(&wanted, &stored), stored);
    }

    #[test]
    fn the_mode_decides_which_column_matches() {
        let schema = struct_of(&[member("a", "p1", 1, json!("long"))]).to_string();
        let column = |name: &str, id: &str| {
            Field::new(name, DataType::Int64, true).with_metadata([(PARQUET_FIELD_ID_META_KEY, id)])
        };
        let cases = [
            (MappingMode::Name, vec![column("other", "1"), column("p1", "2")], "p1"),
            (MappingMode::Id, vec![column("other", "1"), column("p1", "2")], "other"),
            (MappingMode::Name, vec![column("a", "1")], ABSENT),
            (MappingMode::Id, vec![column("a", "2"), column("p1", "3")], ABSENT),
        ];
        for (mode, stored, expected) in cases {
            let mapping = ColumnMapping::parse(&schema, mode).unwrap();
            let found = mapping.as_stored(&fields("a long"), &Fields::from(stored));
            assert_eq!(found[0].name(), expected, "{mode:?}");
        }
    }

    #[test]
    fn a_field_without_a_physical_name_is_refused() {
        let schema = struct_of(&[json!({"name": "a", "type": "long"})]).to_string();
        let error = ColumnMapping::parse(&schema, MappingMode::Name).unwrap_err();
        assert!(error.to_string().contains(PHYSICAL_NAME), "{error}");
    }

    #[test]
    fn an_array_takes_the_names_of_a_field() {
        let stored = parse_type("map<string, array<struct<p1 long>>>").unwrap();
        let wanted = parse_type("map<string, array<struct<x long>>>").unwrap();
        let array = with_names_of(new_null_array(stored.data_type(), 2), &wanted).unwrap();
        assert_eq!(array.data_type(), wanted.data_type());
        assert_eq!(array.null_count(), 2);
    }
}

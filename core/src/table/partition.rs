//! Partition values: as arrays, as the log's text, and as folders.
//!
//! A partition's *folder* is `column=value` for each partition column, percent-escaped and joined
//! by `/`. It also identifies the partition in memory and in shard names, so equal values must
//! always give the same folder, however another writer put them in the log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use freshlake_store_api::Value;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::base::error::corrupt;
use crate::base::kernels::{batch_of, checked_cast};
use crate::base::limits::MAX_PARTITION_FOLDER_BYTES;
use crate::base::{Error, Result, RowProblem};
use crate::schema::is_same_name;
use crate::schema::mapping::ColumnMapping;

/// What stands for null in a folder's name.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Years 1 to 9999, in days since 1970: the dates that every reader parses.
pub const PORTABLE_DAYS: Range<i64> = -719_162..2_932_897;
pub const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The text of each partition column's value, by the column's name. `None` is null.
pub type PartitionValues = BTreeMap<String, Option<String>>;

/// The folder of a row's partition. `columns` are the partition columns.
///
/// Fails with `InvalidRow` for a value that other engines would not read back as it was written.
pub fn folder_of_row(fields: &[FieldRef], columns: &[ArrayRef], row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for (field, column) in fields.iter().zip(columns) {
        parts.push(checked_folder_part(field, column, row)?);
    }
    Ok(parts.join("/"))
}

fn checked_folder_part(field: &FieldRef, column: &ArrayRef, row: usize) -> Result<String> {
    let refuse = |reason| Error::InvalidRow {
        row,
        problem: RowProblem::Partition { column: field.name().clone(), reason },
    };

    let days = match (Value::from_array(column, row), field.data_type()) {
        (Some(Value::Binary(_)), _) => {
            return Err(refuse("is binary, which readers do not agree on"));
        }
        (Some(Value::Integer(days)), DataType::Date32) => Some(days),
        (Some(Value::Integer(micros)), DataType::Timestamp(..)) => {
            Some(micros.div_euclid(MICROS_PER_DAY))
        }
        _ => None,
    };
    if days.is_some_and(|days| !PORTABLE_DAYS.contains(&days)) {
        return Err(refuse("is outside the years 1 to 9999"));
    }

    let text = to_text(column, row)?;
    if text.as_deref() == Some("") {
        return Err(refuse("is an empty string, which other readers take for null"));
    }

    let part = folder_part(field, text.as_deref());
    if part.len() > MAX_PARTITION_FOLDER_BYTES {
        return Err(refuse("makes a folder name of more than 255 bytes"));
    }
    Ok(part)
}

/// The folder of a file's partition, from the values in its `add` action.
pub fn folder_of_values(fields: &[FieldRef], values: &PartitionValues) -> Result<String> {
    let mut parts = Vec::new();
    for field in fields {
        let text = logged_text(values, field.name());
        let part = match field.data_type() {
            DataType::Utf8 | DataType::Binary => folder_part(field, text),
            // Writers format one value in several ways, so it is parsed and formatted our way.
            _ => {
                let value = to_array(field, text)?;
                folder_part(field, to_text(&value, 0)?.as_deref())
            }
        };
        parts.push(part);
    }
    Ok(parts.join("/"))
}

/// Like [`folder_of_values`], for a table whose log has the values under physical names.
pub fn folder_of_mapped_values(
    fields: &[FieldRef],
    values: &PartitionValues,
    mapping: &ColumnMapping,
) -> Result<String> {
    let mut by_column = PartitionValues::new();
    for field in fields {
        let text = mapping.physical_name(field.name()).and_then(|name| logged_text(values, name));
        by_column.insert(field.name().clone(), text.map(String::from));
    }
    folder_of_values(fields, &by_column)
}

/// A column's value in the log, where its name may be in another case and empty text means null.
fn logged_text<'a>(values: &'a PartitionValues, column: &str) -> Option<&'a str> {
    let in_another_case = || {
        let (_, text) = values.iter().find(|(name, _)| is_same_name(name, column))?;
        Some(text)
    };
    let text = values.get(column).or_else(in_another_case)?;
    text.as_deref().filter(|text| !text.is_empty())
}

/// A folder's values as we write them to the log.
///
/// A timestamp has its zone there, or Spark would read it in the session's zone. The folder has
/// none, and cannot be given one because it is part of the names of shards.
pub fn log_values_of_folder(fields: &[FieldRef], folder: &str) -> PartitionValues {
    let mut values = values_of_folder(fields, folder);
    for field in fields {
        if matches!(field.data_type(), DataType::Timestamp(_, Some(_)))
            && let Some(Some(text)) = values.get_mut(field.name())
        {
            *text = text.replace(' ', "T") + "Z";
        }
    }
    values
}

/// The text of each value of a folder.
pub fn values_of_folder(fields: &[FieldRef], folder: &str) -> PartitionValues {
    let mut values = PartitionValues::new();
    for (field, part) in fields.iter().zip(folder.split('/')) {
        values.insert(field.name().clone(), text_of_part(part));
    }
    values
}

/// A folder's values, as one row.
pub fn row_of_folder(fields: &[FieldRef], folder: &str) -> Result<RecordBatch> {
    let values = values_of_folder(fields, folder);

    let mut nullable_fields = Vec::new();
    let mut columns = Vec::new();
    for field in fields {
        let text = values.get(field.name()).and_then(|text| text.as_deref());
        columns.push(to_array(field, text)?);
        nullable_fields.push(field.as_ref().clone().with_nullable(true));
    }
    batch_of(Arc::new(Schema::new(nullable_fields)), columns, 1)
}

/// The `column=value` of one partition column.
fn folder_part(field: &FieldRef, text: Option<&str>) -> String {
    let name = utf8_percent_encode(field.name(), ESCAPED);
    let value = match text {
        None => NULL_FOLDER.into(),
        // A string that happens to be the null marker gets one needless escape, to tell it apart.
        Some(NULL_FOLDER) => NULL_FOLDER.replacen('_', "%5F", 1),
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    format!("{name}={value}")
}

/// The inverse of [`folder_part`].
fn text_of_part(part: &str) -> Option<String> {
    let (_, escaped) = part.split_once('=')?;
    if escaped == NULL_FOLDER {
        return None;
    }
    Some(percent_decode_str(escaped).decode_utf8_lossy().into_owned())
}

fn to_text(column: &dyn Array, row: usize) -> Result<Option<String>> {
    const OPTIONS: FormatOptions<'static> = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.6f"));
    if column.is_null(row) {
        return Ok(None);
    }
    let text = ArrayFormatter::try_new(column, &OPTIONS)?.value(row).try_to_string()?;
    Ok(Some(text))
}

/// Parses a value into an array of one row.
fn to_array(field: &FieldRef, text: Option<&str>) -> Result<ArrayRef> {
    let Some(text) = text else { return Ok(new_null_array(field.data_type(), 1)) };
    match field.data_type() {
        DataType::Binary => Ok(Arc::new(BinaryArray::from(vec![text.as_bytes()]))),
        data_type => checked_cast(&StringArray::from(vec![text]), data_type).map_err(|error| {
            corrupt(format!("a value of partition column `{}`", field.name()), error)
        }),
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    fn column_p(data_type: DataType) -> FieldRef {
        Arc::new(Field::new("p", data_type, true))
    }

    #[test]
    fn a_value_survives_its_folder() {
        let cases = [
            (Some("a-b_c.d"), "p=a-b_c.d"),
            (Some("a/b=c d%"), "p=a%2Fb%3Dc%20d%25"),
            (None, "p=__HIVE_DEFAULT_PARTITION__"),
            (Some("__HIVE_DEFAULT_PARTITION__"), "p=%5F_HIVE_DEFAULT_PARTITION__"),
        ];
        for (text, part) in cases {
            assert_eq!(folder_part(&column_p(DataType::Utf8), text), part);
            assert_eq!(text_of_part(part).as_deref(), text);
        }
    }

    #[test]
    fn every_form_of_a_logged_value_gives_one_folder() {
        let cases = [
            ("p", "7", "p=7"),
            ("p", "007", "p=7"),
            ("P", "7", "p=7"),
            ("p", "", "p=__HIVE_DEFAULT_PARTITION__"),
            ("other", "7", "p=__HIVE_DEFAULT_PARTITION__"),
        ];
        let fields = [column_p(DataType::Int32)];
        for (name, text, folder) in cases {
            let values = PartitionValues::from([(name.to_owned(), Some(text.to_owned()))]);
            assert_eq!(folder_of_values(&fields, &values).unwrap(), folder, "{name}={text}");
        }
    }
}

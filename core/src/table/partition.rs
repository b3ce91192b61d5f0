//! Partition values: as arrays, as the log's text, and as folders.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use freshlake_store_api::Value;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::base::error::corrupt;
use crate::base::kernels::{batch_of, exact_cast};
use crate::base::limits::MAX_PARTITION_FOLDER_BYTES;
use crate::base::{Error, Result, RowProblem};
use crate::schema::is_same_name;

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Years 1 to 9999, in days since 1970: the dates that every reader parses.
pub const PORTABLE_DAYS: std::ops::Range<i64> = -719_162..2_932_897;
pub const MICROS_PER_DAY: i64 = 86_400_000_000;

pub type PartitionValues = BTreeMap<String, Option<String>>;

/// The folder of a row's partition. `columns` are the partition columns.
pub fn folder_of_row(fields: &[FieldRef], columns: &[ArrayRef], row: usize) -> Result<String> {
    let part = |(field, column): (&FieldRef, &ArrayRef)| {
        let refuse = |reason| Error::InvalidRow {
            row,
            problem: RowProblem::Partition { column: field.name().clone(), reason },
        };
        let days = match (Value::from_array(column, row), field.data_type()) {
            (Some(Value::Integer(days)), DataType::Date32) => days,
            (Some(Value::Integer(micros)), DataType::Timestamp(..)) => {
                micros.div_euclid(MICROS_PER_DAY)
            }
            (Some(Value::Binary(_)), _) => {
                return Err(refuse("is binary, which readers do not agree on"));
            }
            _ => 0,
        };
        if !PORTABLE_DAYS.contains(&days) {
            return Err(refuse("is outside the years 1 to 9999"));
        }
        let text = to_text(column, row)?;
        match folder_part(field, text.as_deref()) {
            _ if text.as_deref() == Some("") => {
                Err(refuse("is an empty string, which other readers take for null"))
            }
            part if part.len() > MAX_PARTITION_FOLDER_BYTES => {
                Err(refuse("makes a folder name of more than 255 bytes"))
            }
            part => Ok(part),
        }
    };
    Ok(fields.iter().zip(columns).map(part).collect::<Result<Vec<_>>>()?.join("/"))
}

/// The folder of a file's partition. Writers spell one value in several ways; all give one folder.
pub fn folder_of_values(fields: &[FieldRef], values: &PartitionValues) -> Result<String> {
    let part = |field: &FieldRef| {
        let in_another_case = || {
            let mut named = values.iter();
            named.find(|(name, _)| is_same_name(name, field.name())).map(|(_, text)| text)
        };
        let text = values
            .get(field.name())
            .or_else(in_another_case)
            .and_then(|text| text.as_deref())
            .filter(|text| !text.is_empty());
        Ok(match field.data_type() {
            DataType::Utf8 | DataType::Binary => folder_part(field, text),
            _ => folder_part(field, to_text(&to_array(field, text)?, 0)?.as_deref()),
        })
    };
    Ok(fields.iter().map(part).collect::<Result<Vec<_>>>()?.join("/"))
}

/// A folder's values as the log spells them. A timestamp has its zone there, or Spark would read it
/// in the session's. Folders name shards, so they stay without one.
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
    let text = |part: &str| {
        let escaped =
            part.split_once('=').map(|(_, value)| value).filter(|value| *value != NULL_FOLDER)?;
        Some(percent_decode_str(escaped).decode_utf8_lossy().into_owned())
    };
    fields
        .iter()
        .zip(folder.split('/'))
        .map(|(field, part)| (field.name().clone(), text(part)))
        .collect()
}

/// A folder's values, as one row.
pub fn row_of_folder(fields: &[FieldRef], folder: &str) -> Result<RecordBatch> {
    let values = values_of_folder(fields, folder);
    let columns = fields
        .iter()
        .map(|field| to_array(field, values.get(field.name()).and_then(|text| text.as_deref())));
    let nullable: Vec<_> =
        fields.iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
    batch_of(Arc::new(Schema::new(nullable)), columns.collect::<Result<_>>()?, 1)
}

fn folder_part(field: &FieldRef, text: Option<&str>) -> String {
    let value = match text {
        None => NULL_FOLDER.into(),
        Some(NULL_FOLDER) => NULL_FOLDER.replacen('_', "%5F", 1),
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    format!("{}={value}", utf8_percent_encode(field.name(), ESCAPED))
}

fn to_text(column: &dyn Array, row: usize) -> Result<Option<String>> {
    const OPTIONS: FormatOptions<'static> = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.6f"));
    if column.is_null(row) {
        return Ok(None);
    }
    Ok(Some(ArrayFormatter::try_new(column, &OPTIONS)?.value(row).try_to_string()?))
}

fn to_array(field: &FieldRef, text: Option<&str>) -> Result<ArrayRef> {
    match (text, field.data_type()) {
        (None, data_type) => Ok(new_null_array(data_type, 1)),
        (Some(text), DataType::Binary) => Ok(Arc::new(BinaryArray::from(vec![text.as_bytes()]))),
        (Some(text), data_type) => {
            exact_cast(&StringArray::from(vec![text]), data_type).map_err(|error| {
                corrupt(format!("a value of partition column `{}`", field.name()), error)
            })
        }
    }
}

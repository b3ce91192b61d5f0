//! Files that older writers made, which a plain decoder would misread without an error.

use arrow::array::{Array, AsArray, RecordBatch, make_array};
use arrow::compute::min;
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};

use parquet::basic::{ColumnOrder, Type as PhysicalType};

use parquet::file::metadata::ParquetMetaData;

use crate::base::Result;
use crate::base::error::unsupported;
use crate::base::int96::int96_leaves;

/// 1582-10-15, from which the Julian-Gregorian calendar and the proleptic one name days alike.
const FIRST_COMMON_DAY: i32 = -141_427;
/// 1900-01-01. Before it, Spark's two calendars also disagree on the offsets of time zones.
const FIRST_COMMON_SECOND: i64 = -2_208_988_800;

/// The calendar that a file counts its dates and timestamps in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calendar {
    /// The proleptic Gregorian calendar of Parquet, Arrow and Delta.
    Proleptic,
    /// Spark wrote its INT96 timestamps in the Julian-Gregorian calendar, but not its dates.
    LegacyTimestamps,
    /// Spark wrote both in the Julian-Gregorian calendar.
    Legacy,
}

impl Calendar {
    /// From the notes that Spark leaves in a footer.
    pub fn of(metadata: &ParquetMetaData) -> Self {
        let file = metadata.file_metadata();
        let note = |key: &str| {
            let found = file.key_value_metadata()?.iter().find(|note| note.key == key)?;
            Some(found.value.as_deref().unwrap_or_default())
        };
        let is_older_than = |release: (u32, u32)| {
            let version = note("org.apache.spark.version").and_then(major_and_minor);
            version.is_some_and(|version| version < release)
        };
        let has_int96 = int96_leaves(metadata).any(|is_int96| is_int96);

        if note("org.apache.spark.legacyDateTime").is_some() || is_older_than((3, 0)) {
            Self::Legacy
        } else if has_int96
            && (note("org.apache.spark.legacyINT96").is_some() || is_older_than((3, 1)))
        {
            Self::LegacyTimestamps
        } else {
            Self::Proleptic
        }
    }

    /// Refuses a decoded batch that has a value on which the calendars disagree. To convert it
    /// would take the time zone tables of the JVM that wrote it.
    pub fn check(self, batch: &RecordBatch, path: &str) -> Result<()> {
        if self == Self::Proleptic || !batch.columns().iter().any(|column| self.shifts(column)) {
            return Ok(());
        }
        Err(unsupported(
            "read",
            format!("the legacy calendar of {path}"),
            "its dates before 1582 or timestamps before 1900 would shift; have Spark write the file again with its rebase modes set to CORRECTED",
        ))
    }

    fn shifts(self, array: &dyn Array) -> bool {
        match array.data_type() {
            DataType::Date32 => {
                let earliest = min(array.as_primitive::<Date32Type>());
                self == Self::Legacy && earliest.is_some_and(|day| day < FIRST_COMMON_DAY)
            }
            DataType::Timestamp(unit, _) => {
                let per_second = match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                };
                let counts = arrow::compute::cast(array, &DataType::Int64).ok();
                let earliest = counts.and_then(|counts| min(counts.as_primitive::<Int64Type>()));
                earliest.is_some_and(|count| count < FIRST_COMMON_SECOND * per_second)
            }
            _ => {
                let data = array.to_data();
                data.child_data().iter().any(|child| self.shifts(&make_array(child.clone())))
            }
        }
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Whether a leaf's bounds in a row group are in the order of its values.
///
/// Before Parquet defined its orders, writers compared the bytes of text and decimals as signed
/// numbers, which puts `é` before `a`.
pub fn has_true_bounds(metadata: &ParquetMetaData, group: usize, leaf: usize) -> bool {
    let Some(chunk) = metadata.row_group(group).columns().get(leaf) else { return false };
    let is_bytes = matches!(
        chunk.column_type(),
        PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY
    );
    let order = metadata.file_metadata().column_orders().and_then(|orders| orders.get(leaf));
    let is_defined = matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(_)));
    let is_deprecated = chunk.statistics().is_some_and(|bounds| bounds.is_min_max_deprecated());
    !is_bytes || (is_defined && !is_deprecated)
}

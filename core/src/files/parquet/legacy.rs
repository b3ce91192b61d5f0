//! Files that older writers made, which a plain decoder would misread without an error.

use arrow::array::{Array, AsArray, RecordBatch, make_array};
use arrow::compute::{cast, min};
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

/// The keys of the notes that Spark leaves in a footer.
const SPARK_VERSION: &str = "org.apache.spark.version";
const SPARK_LEGACY_DATE_TIME: &str = "org.apache.spark.legacyDateTime";
const SPARK_LEGACY_INT96: &str = "org.apache.spark.legacyINT96";

/// From this release on, Spark leaves a note if it writes in the legacy calendar.
const FIRST_PROLEPTIC_SPARK: Release = Release { major: 3, minor: 0 };
/// The same for INT96 timestamps, which changed one release later.
const FIRST_PROLEPTIC_INT96_SPARK: Release = Release { major: 3, minor: 1 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Release {
    major: u32,
    minor: u32,
}

impl Release {
    /// From a version such as `3.5.1`.
    fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split('.');
        let major = numbers.next()?.parse().ok()?;
        let minor = numbers.next()?.parse().ok()?;
        Some(Self { major, minor })
    }
}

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
    /// From the notes that Spark leaves in a footer. A file without them is proleptic.
    pub fn of(metadata: &ParquetMetaData) -> Self {
        let file = metadata.file_metadata();
        let note = |key: &str| {
            let found = file.key_value_metadata()?.iter().find(|note| note.key == key)?;
            Some(found.value.as_deref().unwrap_or_default())
        };
        let release = note(SPARK_VERSION).and_then(Release::parse);
        let is_older_than = |other: Release| release.is_some_and(|release| release < other);

        let is_all_legacy =
            note(SPARK_LEGACY_DATE_TIME).is_some() || is_older_than(FIRST_PROLEPTIC_SPARK);
        let is_int96_legacy =
            note(SPARK_LEGACY_INT96).is_some() || is_older_than(FIRST_PROLEPTIC_INT96_SPARK);
        let has_int96 = int96_leaves(metadata).any(|is_int96| is_int96);

        if is_all_legacy {
            Self::Legacy
        } else if has_int96 && is_int96_legacy {
            Self::LegacyTimestamps
        } else {
            Self::Proleptic
        }
    }

    /// Refuses a decoded batch that has a value on which the calendars disagree. To convert it
    /// would take the time zone tables of the JVM that wrote it.
    pub fn check(self, batch: &RecordBatch, path: &str) -> Result<()> {
        let is_affected = self != Self::Proleptic
            && batch.columns().iter().any(|column| self.would_shift(column));
        if !is_affected {
            return Ok(());
        }
        Err(unsupported(
            "read",
            format!("the legacy calendar of {path}"),
            "its dates before 1582 or timestamps before 1900 would shift; have Spark write the file again with its rebase modes set to CORRECTED",
        ))
    }

    /// Whether the array has a value, at any depth, that means another time in this calendar.
    fn would_shift(self, array: &dyn Array) -> bool {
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
                let counts = cast(array, &DataType::Int64).ok();
                let earliest = counts.and_then(|counts| min(counts.as_primitive::<Int64Type>()));
                earliest.is_some_and(|count| count < FIRST_COMMON_SECOND * per_second)
            }
            _ => {
                let data = array.to_data();
                data.child_data().iter().any(|child| self.would_shift(&make_array(child.clone())))
            }
        }
    }
}

/// Whether a leaf's bounds in a row group are in the order of its values.
///
/// Before Parquet defined its orders, writers compared the bytes of text and decimals as signed
/// numbers, which puts `é` before `a`.
pub fn has_reliable_bounds(metadata: &ParquetMetaData, group: usize, leaf: usize) -> bool {
    let Some(chunk) = metadata.row_group(group).columns().get(leaf) else { return false };
    let is_bytes = matches!(
        chunk.column_type(),
        PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY
    );
    if !is_bytes {
        return true;
    }

    let order = metadata.file_metadata().column_orders().and_then(|orders| orders.get(leaf));
    let is_defined = matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(_)));
    let is_deprecated = chunk.statistics().is_some_and(|bounds| bounds.is_min_max_deprecated());
    is_defined && !is_deprecated
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn a_release_is_the_first_two_numbers_of_a_version() {
        let cases = [
            ("3.5.1", Some(Release { major: 3, minor: 5 })),
            ("2.10.0-SNAPSHOT", Some(Release { major: 2, minor: 10 })),
            ("3", None),
            ("three.one", None),
        ];
        for (version, expected) in cases {
            assert_eq!(Release::parse(version), expected, "{version}");
        }
    }

    #[test]
    fn only_early_dates_in_the_legacy_calendar_shift() {
        let cases = [
            (Calendar::Legacy, FIRST_COMMON_DAY - 1, true),
            (Calendar::Legacy, FIRST_COMMON_DAY, false),
            (Calendar::LegacyTimestamps, FIRST_COMMON_DAY - 1, false),
        ];
        for (calendar, day, expected) in cases {
            let dates = Date32Array::from(vec![0, day]);
            assert_eq!(calendar.would_shift(&dates), expected, "{calendar:?}, {day}");
        }
    }

    #[test]
    fn only_timestamps_before_1900_shift() {
        let first_common = FIRST_COMMON_SECOND * 1_000_000;
        for (micros, expected) in [(first_common - 1, true), (first_common, false)] {
            let times = TimestampMicrosecondArray::from(vec![0, micros]);
            assert_eq!(Calendar::LegacyTimestamps.would_shift(&times), expected, "{micros}");
        }
    }
}

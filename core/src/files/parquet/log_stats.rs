//! The statistics that the log records of a new file, summed up from those of its row groups.

use std::cmp::Ordering;

use arrow::datatypes::Schema;
use freshlake_store_api::{ColumnStatistics, Value};
use parquet::errors::Result;

use super::footer::Footer;
use super::statistics::{ZoneStatistics, converter};
use crate::table::TableConfig;
use crate::table::file_stats::StatsJson;

/// Like other Delta writers, we keep the log small for wide tables. A column after this many gets
/// statistics only if it is part of the key.
const MAX_STATISTICS_COLUMNS: usize = 32;

/// The JSON for the `stats` field of the file's `add` action. Nested columns are left out.
pub fn log_stats(footer: &Footer, schema: &Schema, config: &TableConfig) -> Result<String> {
    let mut stats = StatsJson::new(footer.rows().into());
    for (index, field) in schema.fields().iter().enumerate() {
        if index >= MAX_STATISTICS_COLUMNS && !config.key().contains(field.name()) {
            continue;
        }
        let Some(leaf) = footer.leaf(field.name()) else { continue };

        let converter = converter(footer, field, leaf)?;
        let zones = ZoneStatistics::of_row_groups(&converter, footer.parquet().row_groups())?;
        let groups = footer.row_groups.iter().enumerate();
        let bounds = overall_bounds(groups.map(|(group, rows)| zones.get(group, rows.len())));
        stats.insert(field, bounds, zones.total_nulls());
    }
    Ok(stats.to_json())
}

/// The least and the greatest bound of a column's row groups. `None` if none has a value, or if one
/// that may have values lacks either bound.
fn overall_bounds(groups: impl Iterator<Item = ColumnStatistics>) -> Option<(Value, Value)> {
    let mut groups = groups.filter(|group| group.may_have_values);
    let first = groups.next()?;
    let mut min = first.min?;
    let mut max = first.max?;

    for group in groups {
        let group_min = group.min?;
        if group_min.compare(&min) == Some(Ordering::Less) {
            min = group_min;
        }
        let group_max = group.max?;
        if group_max.compare(&max) == Some(Ordering::Greater) {
            max = group_max;
        }
    }
    Some((min, max))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(min: i64, max: i64) -> ColumnStatistics {
        ColumnStatistics::new(Some(Value::Integer(min)), Some(Value::Integer(max)), None, None)
    }

    #[test]
    fn a_file_has_bounds_only_if_all_its_values_do() {
        let all_null = || ColumnStatistics::new(None, None, Some(5), Some(5));
        let no_max = || ColumnStatistics::new(Some(Value::Integer(0)), None, None, None);
        let cases = [
            (vec![between(3, 4)], Some((3, 4))),
            (vec![between(3, 4), between(1, 2), between(2, 9)], Some((1, 9))),
            (vec![all_null(), between(3, 4)], Some((3, 4))),
            (vec![all_null()], None),
            (vec![between(3, 4), no_max()], None),
        ];
        for (groups, expected) in cases {
            let expected = expected.map(|(min, max)| (Value::Integer(min), Value::Integer(max)));
            assert_eq!(overall_bounds(groups.into_iter()), expected);
        }
    }
}

//! Decoding the statistics in a footer.
//!
//! A *zone* is any run of rows that has statistics of its own: a row group, or a page.

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field};
use freshlake_store_api::{ColumnStatistics, Value};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::metadata::page_index::PageIndexProvider;

use super::footer::Footer;
use crate::base::kernels::checked_cast;

/// A decoder of one leaf's statistics, which gives bounds in the type of `field`.
pub fn converter<'a>(
    footer: &'a Footer,
    field: &'a Field,
    leaf: usize,
) -> Result<StatisticsConverter<'a>> {
    let schema = footer.arrow.parquet_schema();
    let orders = footer.parquet().file_metadata().column_orders().map(Vec::as_slice);
    let converter = StatisticsConverter::from_column_index(leaf, field, schema)?;
    Ok(converter.with_missing_null_counts_as_zero(false).with_column_orders(orders))
}

/// The statistics of one column over several zones. Each array has one element for each zone, which
/// is null where the file does not say.
pub struct ZoneStatistics {
    mins: ArrayRef,
    maxes: ArrayRef,
    null_counts: UInt64Array,
    nan_counts: UInt64Array,
}

impl ZoneStatistics {
    pub fn of_row_groups(
        converter: &StatisticsConverter<'_>,
        groups: &[RowGroupMetaData],
    ) -> Result<Self> {
        Ok(Self {
            mins: converter.row_group_mins(groups)?,
            maxes: converter.row_group_maxes(groups)?,
            null_counts: converter.row_group_null_counts(groups)?,
            nan_counts: converter.row_group_nan_counts(groups)?,
        })
    }

    /// The statistics of the pages of one row group.
    pub fn of_pages(
        converter: &StatisticsConverter<'_>,
        index: &dyn PageIndexProvider,
        group: usize,
    ) -> Result<Self> {
        let groups = [group];
        Ok(Self {
            mins: converter.data_page_mins(index, &groups)?,
            maxes: converter.data_page_maxes(index, &groups)?,
            null_counts: converter.data_page_null_counts(index, &groups)?,
            nan_counts: converter.data_page_nan_counts(index, &groups)?,
        })
    }

    /// The same statistics with their bounds in `to`, which is their own type or a wider one.
    pub fn widened(self, to: &DataType) -> Result<Self> {
        if self.mins.data_type() == to {
            return Ok(self);
        }
        let mins = checked_cast(&self.mins, to)?;
        let maxes = checked_cast(&self.maxes, to)?;
        Ok(Self { mins, maxes, ..self })
    }

    /// The statistics of one zone, which has `rows` rows.
    pub fn get(&self, zone: usize, rows: usize) -> ColumnStatistics {
        // Parquet's bounds leave NaN out, but to us NaN is the greatest value. So the upper bound of
        // a float column holds only if the zone is known to have no NaN.
        let is_float = matches!(self.maxes.data_type(), DataType::Float32 | DataType::Float64);
        let may_have_nan = is_float && count_at(&self.nan_counts, zone) != Some(0);

        let min = bound_at(&self.mins, zone);
        let max = if may_have_nan { None } else { bound_at(&self.maxes, zone) };
        let nulls = count_at(&self.null_counts, zone);
        ColumnStatistics::new(min, max, nulls, Some(rows as u64))
    }

    /// How many nulls all the zones have, or `None` if that is not known of each.
    pub fn total_nulls(&self) -> Option<u64> {
        self.null_counts.iter().sum()
    }
}

fn count_at(counts: &UInt64Array, zone: usize) -> Option<u64> {
    let is_known = zone < counts.len() && counts.is_valid(zone);
    is_known.then(|| counts.value(zone))
}

/// Some writers give NaN as a bound, which says nothing of the other values.
fn bound_at(bounds: &ArrayRef, zone: usize) -> Option<Value> {
    let bound = Value::from_array(bounds, zone)?;
    let is_nan = matches!(bound, Value::Float(number) if number.is_nan());
    (!is_nan).then_some(bound)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Float64Array;

    use super::*;

    #[test]
    fn float_bounds_allow_for_nan() {
        let zones = ZoneStatistics {
            mins: Arc::new(Float64Array::from(vec![1.0, 1.0, 1.0, f64::NAN])),
            maxes: Arc::new(Float64Array::from(vec![2.0, 2.0, 2.0, f64::NAN])),
            null_counts: UInt64Array::from(vec![0u64; 4]),
            nan_counts: UInt64Array::from(vec![Some(0u64), Some(1), None, Some(0)]),
        };
        let cases = [
            ("no NaN", 0, Some(1.0), Some(2.0)),
            ("a NaN", 1, Some(1.0), None),
            ("no count of NaN", 2, Some(1.0), None),
            ("NaN as the bounds", 3, None, None),
            ("past the last zone", 4, None, None),
        ];
        for (name, zone, min, max) in cases {
            let statistics = zones.get(zone, 10);
            assert_eq!(statistics.min, min.map(Value::Float), "{name}");
            assert_eq!(statistics.max, max.map(Value::Float), "{name}");
        }
    }
}

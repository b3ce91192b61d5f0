//! Ruling out row groups and pages by their statistics.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use freshlake_store_api::{ColumnStatistics, Predicate, Statistics, Value};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as PhysicalType;

use super::bloom::Blooms;
use super::footer::Footer;
use super::legacy::{Calendar, has_true_bounds};
use super::rows::Rows;
use crate::base::counters::{Counter, Counters};
use crate::base::{Result, tasks};
use crate::table::Lake;
use crate::table::data_file::DataFile;

/// What is known of one stretch of rows, column by column.
#[derive(Default)]
struct Zone<'a> {
    columns: HashMap<&'a str, &'a ColumnStatistics>,
    blooms: Option<&'a Blooms>,
}

impl Statistics for Zone<'_> {
    fn column(&self, name: &str) -> ColumnStatistics {
        self.columns.get(name).map(|&known| known.clone()).unwrap_or_default()
    }

    fn may_contain(&self, name: &str, value: &Value) -> bool {
        self.blooms.is_none_or(|blooms| blooms.may_contain(name, value))
    }
}

pub struct Pruner<'a> {
    pub lake: &'a Lake,
    pub file: &'a DataFile,
    pub footer: &'a Footer,
    pub schema: &'a Schema,
    pub predicate: &'a Predicate,
    pub counters: &'a Counters,
}

/// A column of the predicate whose statistics this file has in the table's own type.
pub struct Column<'a> {
    pub field: &'a Field,
    pub leaf: usize,
}

impl<'a> Pruner<'a> {
    /// The rows of a row group that may satisfy the predicate.
    pub async fn rows_of(&self, group: usize) -> Result<Rows> {
        let columns: Vec<_> = self
            .predicate
            .columns()
            .into_iter()
            .filter_map(|name| self.column(name, group))
            .collect();
        let statistics: Vec<_> = columns
            .iter()
            .map(|column| self.quietly(|| self.group_statistics(column, group)).unwrap_or_default())
            .collect();
        let zone = Zone {
            columns: columns
                .iter()
                .map(|column| column.field.name().as_str())
                .zip(&statistics)
                .collect(),
            blooms: None,
        };
        if !self.predicate.may_match(&zone) {
            return Ok(self.pruned(Counter::RowGroupsPruned));
        }
        let blooms = Blooms::load(self, &columns, group).await?;
        if !self.predicate.may_match(&Zone { blooms: Some(&blooms), ..zone }) {
            return Ok(self.pruned(Counter::RowGroupsPrunedByBloom));
        }
        Ok(self.matching_pages(&columns, group))
    }

    fn pruned(&self, counter: Counter) -> Rows {
        self.counters.add(counter, 1);
        Rows::default()
    }

    fn column(&self, name: &str, group: usize) -> Option<Column<'a>> {
        let (_, field) = self.schema.fields().find(name)?;
        let leaf = self.footer.leaf(name)?;
        let stored = self.footer.arrow.schema().field_with_name(name).ok()?;
        let is_int96 =
            self.footer.arrow.parquet_schema().column(leaf).physical_type() == PhysicalType::INT96;
        let may_be_shifted =
            field.data_type().is_temporal() && self.footer.calendar != Calendar::Proleptic;
        let is_usable = stored.data_type() == field.data_type()
            && !is_int96
            && !may_be_shifted
            && has_true_bounds(self.footer.parquet(), group, leaf);
        is_usable.then_some(Column { field, leaf })
    }

    /// Statistics that cannot be decoded are unknown.
    fn quietly<T>(&self, decode: impl FnOnce() -> parquet::errors::Result<T>) -> Option<T> {
        tasks::decoding(&self.file.path, decode).ok()
    }

    fn converter(&self, column: &Column<'a>) -> parquet::errors::Result<StatisticsConverter<'a>> {
        let converter = StatisticsConverter::from_column_index(
            column.leaf,
            column.field,
            self.footer.arrow.parquet_schema(),
        )?;
        Ok(converter.with_missing_null_counts_as_zero(false).with_column_orders(
            self.footer.parquet().file_metadata().column_orders().map(Vec::as_slice),
        ))
    }

    fn group_statistics(
        &self,
        column: &Column<'a>,
        group: usize,
    ) -> parquet::errors::Result<ColumnStatistics> {
        let zones = Zones::of_row_groups(
            &self.converter(column)?,
            std::slice::from_ref(self.footer.parquet().row_group(group)),
        )?;
        Ok(zones.get(0, self.footer.row_groups[group].len()))
    }

    /// Each page's rows and statistics. Empty if the file has no page index.
    fn pages(
        &self,
        column: &Column<'a>,
        group: usize,
    ) -> parquet::errors::Result<Vec<(Range<u32>, ColumnStatistics)>> {
        let Some(index) = self.footer.parquet().page_index().map(AsRef::as_ref) else {
            return Ok(Vec::new());
        };
        let (Some(locations), Some(_)) =
            (index.page_locations(group, column.leaf), index.column_index(group, column.leaf))
        else {
            return Ok(Vec::new());
        };
        let (converter, span, groups) =
            (self.converter(column)?, &self.footer.row_groups[group], [group]);
        let zones = Zones {
            mins: converter.data_page_mins(index, &groups)?,
            maxes: converter.data_page_maxes(index, &groups)?,
            nulls: converter.data_page_null_counts(index, &groups)?,
            nans: converter.data_page_nan_counts(index, &groups)?,
        };
        let start = |page: usize| {
            locations.get(page).map_or(span.end, |page| {
                span.start + page.first_row_index.clamp(0, span.len() as i64) as u32
            })
        };
        Ok((0..locations.len())
            .map(|page| start(page)..start(page + 1))
            .enumerate()
            .map(|(page, rows)| (rows.clone(), zones.get(page, rows.len())))
            .collect())
    }

    /// Columns break their pages at different rows, so each stretch between two breaks is tested.
    fn matching_pages(&self, columns: &[Column<'a>], group: usize) -> Rows {
        let span = &self.footer.row_groups[group];
        let paged: Vec<_> = columns
            .iter()
            .map(|column| {
                (
                    column.field.name().as_str(),
                    self.quietly(|| self.pages(column, group)).unwrap_or_default(),
                )
            })
            .collect();
        let mut breaks: Vec<u32> = paged
            .iter()
            .flat_map(|(_, pages)| pages.iter().map(|(rows, _)| rows.start))
            .chain([span.start, span.end])
            .collect();
        breaks.sort_unstable();
        breaks.dedup();
        let mut matching = Rows::default();
        for stretch in breaks.windows(2) {
            let known = paged.iter().filter_map(|(name, pages)| {
                Some((
                    *name,
                    &pages.get(pages.partition_point(|(rows, _)| rows.end <= stretch[0]))?.1,
                ))
            });
            match self.predicate.may_match(&Zone { columns: known.collect(), blooms: None }) {
                true => matching.push(stretch[0]..stretch[1]),
                false => self.counters.add(Counter::PagesPruned, 1),
            }
        }
        matching
    }
}

/// The statistics of one column over several row groups or pages.
pub struct Zones {
    mins: ArrayRef,
    maxes: ArrayRef,
    pub nulls: UInt64Array,
    nans: UInt64Array,
}

impl Zones {
    pub fn of_row_groups(
        converter: &StatisticsConverter<'_>,
        groups: &[parquet::file::metadata::RowGroupMetaData],
    ) -> parquet::errors::Result<Self> {
        Ok(Self {
            mins: converter.row_group_mins(groups)?,
            maxes: converter.row_group_maxes(groups)?,
            nulls: converter.row_group_null_counts(groups)?,
            nans: converter.row_group_nan_counts(groups)?,
        })
    }

    pub fn get(&self, zone: usize, rows: usize) -> ColumnStatistics {
        let count = |counts: &UInt64Array| {
            (zone < counts.len() && counts.is_valid(zone)).then(|| counts.value(zone))
        };
        let bound = |bounds: &ArrayRef| {
            Value::from_array(bounds, zone)
                .filter(|bound| !matches!(bound, Value::Float(x) if x.is_nan()))
        };
        // Parquet's bounds leave NaN out, and NaN is the greatest value.
        let may_have_nan = matches!(self.maxes.data_type(), DataType::Float32 | DataType::Float64)
            && count(&self.nans) != Some(0);
        ColumnStatistics::new(
            bound(&self.mins),
            bound(&self.maxes).filter(|_| !may_have_nan),
            count(&self.nulls),
            Some(rows as u64),
        )
    }
}

//! Ruling out the rows of a file that cannot satisfy a predicate, without decoding them.
//!
//! A row group goes through three tests:
//!
//! 1. Its statistics, which are in the footer.
//! 2. Its bloom filters, which cost a read each, and so are fetched only if it passes the first.
//! 3. The statistics of its pages, which may rule out some of its rows and keep others.
//!
//! Pruning may keep rows that do not match, but must never drop one that does. So statistics that
//! are missing, cannot be decoded or cannot be trusted count as unknown, and rule out nothing.

use std::collections::HashMap;
use std::ops::Range;
use std::slice;

use arrow::datatypes::{Field, Schema};
use freshlake_store_api::{ColumnStatistics, Predicate, Statistics, Value};
use parquet::basic::Type as PhysicalType;
use parquet::errors::Result as ParquetResult;

use super::bloom::BloomFilters;
use super::footer::Footer;
use super::legacy::{Calendar, has_reliable_bounds};
use super::rows::Rows;
use super::statistics::{ZoneStatistics, converter};
use crate::base::counters::{Counter, Counters};
use crate::base::{Result, tasks};
use crate::schema::widening::is_widening;
use crate::table::Lake;
use crate::table::data_file::DataFile;

/// A predicate, and the file to test it against.
pub struct Pruner<'a> {
    pub lake: &'a Lake,
    pub file: &'a DataFile,
    pub footer: &'a Footer,
    /// The table's columns, in whose types the predicate has its values.
    pub schema: &'a Schema,
    pub predicate: &'a Predicate,
    pub counters: &'a Counters,
}

/// A column of the predicate whose statistics in this file can be trusted.
pub struct Column<'a> {
    pub field: &'a Field,
    /// The column as the file has it, which may be under another name and in a narrower type.
    pub stored: &'a Field,
    pub leaf: usize,
}

impl<'a> Column<'a> {
    fn name(&self) -> &'a str {
        self.field.name()
    }
}

/// What is known of one run of rows, column by column.
struct Zone<'a> {
    columns: HashMap<&'a str, &'a ColumnStatistics>,
    bloom_filters: Option<&'a BloomFilters>,
}

impl Statistics for Zone<'_> {
    fn column(&self, name: &str) -> ColumnStatistics {
        self.columns.get(name).map(|&known| known.clone()).unwrap_or_default()
    }

    fn may_contain(&self, name: &str, value: &Value) -> bool {
        self.bloom_filters.is_none_or(|filters| filters.may_contain(name, value))
    }
}

/// The pages of one column in one row group.
struct PagedColumn<'a> {
    name: &'a str,
    /// In the order of their rows. Empty if nothing is known of them.
    pages: Vec<Page>,
}

struct Page {
    rows: Range<u32>,
    statistics: ColumnStatistics,
}

impl PagedColumn<'_> {
    /// The page that holds a position.
    fn page_at(&self, position: u32) -> Option<&Page> {
        let index = self.pages.partition_point(|page| page.rows.end <= position);
        self.pages.get(index)
    }
}

impl<'a> Pruner<'a> {
    /// The rows of a row group that may satisfy the predicate.
    ///
    /// # Errors
    /// If a bloom filter is needed and cannot be fetched.
    pub async fn rows_of(&self, group: usize) -> Result<Rows> {
        let columns = self.usable_columns(group);
        let statistics: Vec<ColumnStatistics> = columns
            .iter()
            .map(|column| self.or_unknown(|| self.group_statistics(column, group)))
            .collect();

        let zone = Zone {
            columns: columns.iter().map(Column::name).zip(&statistics).collect(),
            bloom_filters: None,
        };
        if !self.predicate.may_match(&zone) {
            self.counters.add(Counter::RowGroupsPruned, 1);
            return Ok(Rows::default());
        }

        let bloom_filters = BloomFilters::load(self, &columns, group).await?;
        let zone = Zone { bloom_filters: Some(&bloom_filters), ..zone };
        if !self.predicate.may_match(&zone) {
            self.counters.add(Counter::RowGroupsPrunedByBloom, 1);
            return Ok(Rows::default());
        }

        Ok(self.matching_pages(&columns, group))
    }

    fn usable_columns(&self, group: usize) -> Vec<Column<'a>> {
        let names = self.predicate.columns();
        names.into_iter().filter_map(|name| self.usable_column(name, group)).collect()
    }

    /// `None` unless the file has the column, with bounds that compare like the table's values.
    fn usable_column(&self, name: &str, group: usize) -> Option<Column<'a>> {
        let (_, field) = self.schema.fields().find(name)?;
        let stored = self.stored_column(name)?;
        let leaf = self.footer.leaf(stored.name())?;

        // Parquet defines no order for INT96.
        let physical_type = self.footer.arrow.parquet_schema().column(leaf).physical_type();
        let is_int96 = physical_type == PhysicalType::INT96;
        let may_be_in_legacy_calendar =
            field.data_type().is_temporal() && self.footer.calendar != Calendar::Proleptic;

        let is_comparable = stored.data_type() == field.data_type()
            || is_widening(stored.data_type(), field.data_type());
        let is_usable = is_comparable
            && !is_int96
            && !may_be_in_legacy_calendar
            && has_reliable_bounds(self.footer.parquet(), group, leaf);
        is_usable.then_some(Column { field, stored, leaf })
    }

    /// The file's column that holds the table's column of this name.
    fn stored_column(&self, name: &str) -> Option<&'a Field> {
        let footer: &'a Footer = self.footer;
        let columns = footer.arrow.schema().fields();
        let stored = match &self.file.column_mapping {
            Some(mapping) => mapping.find(name, columns)?,
            None => columns.find(name)?.1,
        };
        Some(stored.as_ref())
    }

    /// Runs a decoder of statistics. If it fails, the default stands for knowing nothing.
    fn or_unknown<T: Default>(&self, decode: impl FnOnce() -> ParquetResult<T>) -> T {
        tasks::decoding(&self.file.path, decode).unwrap_or_default()
    }

    fn group_statistics(
        &self,
        column: &Column<'a>,
        group: usize,
    ) -> ParquetResult<ColumnStatistics> {
        let converter = converter(self.footer, column.stored, column.leaf)?;
        let metadata = self.footer.parquet().row_group(group);
        let zones = ZoneStatistics::of_row_groups(&converter, slice::from_ref(metadata))?;
        let zones = zones.widened(column.field.data_type())?;
        Ok(zones.get(0, self.footer.row_groups[group].len()))
    }

    /// A column's pages in one row group. Empty if the file has no page index for them.
    fn pages(&self, column: &Column<'a>, group: usize) -> ParquetResult<Vec<Page>> {
        let Some(index) = self.footer.parquet().page_index().map(AsRef::as_ref) else {
            return Ok(Vec::new());
        };
        let Some(locations) = index.page_locations(group, column.leaf) else {
            return Ok(Vec::new());
        };
        if index.column_index(group, column.leaf).is_none() {
            return Ok(Vec::new());
        }

        let converter = converter(self.footer, column.stored, column.leaf)?;
        let zones = ZoneStatistics::of_pages(&converter, index, group)?;
        let zones = zones.widened(column.field.data_type())?;

        // The index may be damaged, so a page's first row is held within the row group.
        let group_rows = &self.footer.row_groups[group];
        let first_position = |page: usize| match locations.get(page) {
            Some(location) => {
                let first_row = location.first_row_index.clamp(0, group_rows.len() as i64);
                group_rows.start + first_row as u32
            }
            None => group_rows.end,
        };

        let mut pages = Vec::with_capacity(locations.len());
        for page in 0..locations.len() {
            let rows = first_position(page)..first_position(page + 1);
            let statistics = zones.get(page, rows.len());
            pages.push(Page { rows, statistics });
        }
        Ok(pages)
    }

    /// The rows of a row group that its page index does not rule out.
    ///
    /// Columns start their pages at different rows. So the row group is cut wherever any column
    /// starts a page, and each piece, which lies in one page of every column, is tested by itself.
    fn matching_pages(&self, columns: &[Column<'a>], group: usize) -> Rows {
        let mut paged_columns = Vec::with_capacity(columns.len());
        for column in columns {
            let pages = self.or_unknown(|| self.pages(column, group));
            paged_columns.push(PagedColumn { name: column.name(), pages });
        }

        let group_rows = &self.footer.row_groups[group];
        let pages = paged_columns.iter().flat_map(|column| &column.pages);
        let page_starts = pages.map(|page| page.rows.start);
        let mut cuts: Vec<u32> = page_starts.chain([group_rows.start, group_rows.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();

        let mut matching = Rows::default();
        for pair in cuts.windows(2) {
            let piece = pair[0]..pair[1];
            if self.predicate.may_match(&zone_at(&paged_columns, piece.start)) {
                matching.push(piece);
            } else {
                self.counters.add(Counter::PagesPruned, 1);
            }
        }
        matching
    }
}

/// The statistics of each column's page that holds a position.
fn zone_at<'a>(paged_columns: &'a [PagedColumn<'a>], position: u32) -> Zone<'a> {
    let mut columns = HashMap::new();
    for column in paged_columns {
        if let Some(page) = column.page_at(position) {
            columns.insert(column.name, &page.statistics);
        }
    }
    Zone { columns, bloom_filters: None }
}

//! What the earlier rows of a source decide about its later ones.

use std::collections::HashSet;

use freshlake::{Result, TableConfig};

use super::offsets::{OffsetHistory, REMEMBERED_ROWS};
use super::update_images::UpdateImages;
use crate::decode::names;
use crate::decode::record::Chunk;
use crate::decode::shape::Shaped;
use crate::event::{NoticeKind, Observer};
use crate::message::Message;
use crate::options::IngestOptions;

pub struct History {
    offsets: OffsetHistory,
    update_images: UpdateImages,
    /// The columns that Debezium's last new row had.
    columns: Vec<String>,
    /// The folded names of the columns that have had their warning.
    departed_columns: HashSet<String>,
    observer: Observer,
}

impl History {
    /// The table has given the offsets below `assigned_end` to rows that came without their own.
    pub fn new(assigned_end: i64, observer: Observer) -> Self {
        Self {
            offsets: OffsetHistory::new(REMEMBERED_ROWS, assigned_end),
            update_images: UpdateImages::default(),
            columns: Vec::new(),
            departed_columns: HashSet::new(),
            observer,
        }
    }

    /// Takes out the rows that earlier ones make redundant or bad, and remembers the rest.
    pub fn check(
        &mut self,
        chunk: &Chunk,
        mut shaped: Shaped,
        options: &IngestOptions,
        config: &TableConfig,
    ) -> Result<Shaped> {
        for columns in &shaped.column_sets {
            let earlier_columns = std::mem::replace(&mut self.columns, columns.clone());
            for earlier in earlier_columns {
                if !columns.iter().any(|column| names::are_alike(column, &earlier)) {
                    self.warn_of_departure(&earlier);
                }
            }
        }
        if let Some(column) = &options.offset_column {
            shaped = self.offsets.check(chunk, shaped, column)?;
        }
        if options.op_column.is_some() && !config.key().is_empty() {
            shaped = self.update_images.check(shaped, config)?;
        }
        Ok(shaped)
    }

    /// Remembers the rows of an earlier run, which has already warned of the columns that left.
    pub fn recall(
        &mut self,
        chunk: &Chunk,
        mut shaped: Shaped,
        options: &IngestOptions,
        config: &TableConfig,
    ) -> Result<()> {
        self.columns = shaped.column_sets.pop().unwrap_or_default();
        shaped.column_sets.clear();
        self.check(chunk, shaped, options, config)?;
        Ok(())
    }

    /// Warns, once for each column, that the input no longer has it.
    pub fn warn_of_departure(&mut self, column: &str) {
        if self.departed_columns.insert(names::folded(column)) {
            let message = Message::new(format!(
                "column `{column}` has left the input, so new rows have null in it; if it was renamed, its values are now split over two columns"
            ));
            self.observer.notice(NoticeKind::ColumnLeft, message);
        }
    }

    /// How many rows were skipped as repeats without a check.
    pub fn unchecked_rows(&self) -> u64 {
        self.offsets.unchecked_rows
    }
}

//! Rows as a table with aligned columns, for a person to read.

use anyhow::Result;

use super::csv::Cell;
use super::stdio::{inert, print};

/// Column widths depend on the rows, so about this many are held back and printed as one page.
const PAGE_ROWS: usize = 1000;
/// The characters of the borders, in the order that `comfy_table` takes them.
const BORDERS: &str = "||--+-++|    ++++++";

pub struct TablePrinter {
    header: Vec<String>,
    /// The rows of the next page.
    rows: Vec<Vec<String>>,
    has_printed: bool,
}

impl TablePrinter {
    pub fn new(header: Vec<String>) -> Self {
        Self { header, rows: Vec::new(), has_printed: false }
    }

    pub fn write(&mut self, rows: Vec<Vec<Cell>>) -> Result<()> {
        for row in rows {
            let texts = row.into_iter().map(|cell| cell.unwrap_or_else(|| "NULL".into()));
            self.rows.push(texts.collect());
        }
        if self.rows.len() >= PAGE_ROWS {
            self.print_page()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.rows.is_empty() { Ok(()) } else { self.print_page() }
    }

    /// Prints the last page. If there were no rows at all, that is the header alone.
    pub fn finish(&mut self) -> Result<()> {
        if self.has_printed { self.flush() } else { self.print_page() }
    }

    fn print_page(&mut self) -> Result<()> {
        let mut table = comfy_table::Table::new();
        table.load_preset(BORDERS);
        table.set_header(inert_row(&self.header));
        for row in std::mem::take(&mut self.rows) {
            table.add_row(inert_row(&row));
        }

        self.has_printed = true;
        print(table)
    }
}

fn inert_row(row: &[String]) -> Vec<String> {
    row.iter().map(|cell| inert(cell)).collect()
}

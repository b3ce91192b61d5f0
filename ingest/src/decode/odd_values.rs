//! Noticing that one or two values, such as `n/a` or `Total`, keep a column from having a type.

use super::cells::{Cell, quoted};
use super::conventions::Conventions;
use super::text::Unreadable;

/// With more kinds of odd value than this, the column is simply text.
const MAX_ODD_VALUES: usize = 2;

#[derive(Default)]
pub struct OddValues {
    /// How many values are numbers, dates or times.
    typed: usize,
    /// The distinct values that are not.
    odd: Vec<String>,
    is_json: bool,
}

impl OddValues {
    /// `is_column_text` says whether this value or an earlier one has made the column text.
    pub fn observe(&mut self, cell: &Cell<'_>, is_column_text: bool) {
        if self.odd.len() > MAX_ODD_VALUES || cell.source().is_none() {
            return;
        }
        if !is_column_text || is_typed(cell) {
            self.typed += 1;
        } else if let Ok(Some(text)) = cell.text()
            && !self.odd.iter().any(|known| *known == text)
        {
            self.odd.push(text.into_owned());
            self.is_json = matches!(cell, Cell::Json(_));
        }
    }

    pub fn note(&self, column: &str) -> Option<String> {
        if !(1..=MAX_ODD_VALUES.min(self.typed)).contains(&self.odd.len()) {
            return None;
        }
        let values: Vec<_> = self.odd.iter().map(|value| quoted(value)).collect();
        let way_out = if self.is_json {
            "to keep its type, declare it with --schema"
        } else {
            "if that stands for null give --null, and otherwise correct it or give --schema"
        };
        Some(format!(
            "note: column `{column}` is text only because of {}; {way_out}",
            values.join(" and ")
        ))
    }
}

fn is_typed(cell: &Cell<'_>) -> bool {
    match cell {
        Cell::Null => false,
        Cell::Json(value) => !value.get().starts_with('"'),
        Cell::Text(text) => {
            let conventions = Conventions::default();
            !matches!(conventions.number(text.trim()), Err(Unreadable::Invalid))
                || !matches!(conventions.timestamp(text.trim()), Err(Unreadable::Invalid))
        }
    }
}

//! Rows as CSV: exact, or safe to open in a spreadsheet.

use freshlake::arrow::datatypes::DataType;

/// A cell's text, or `None` for null.
pub type Cell = Option<String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    /// Every value as it is. Null is an empty field, and the empty string is `""`.
    Exact,
    /// Text that a spreadsheet would run as a formula gets an apostrophe in front.
    Spreadsheet,
}

/// Appends one row. `types` has the type of each cell.
pub fn write_row(out: &mut String, cells: &[Cell], types: &[DataType], flavour: Flavour) {
    for (column, (cell, data_type)) in cells.iter().zip(types).enumerate() {
        if column > 0 {
            out.push(',');
        }
        let Some(text) = cell else { continue };
        let is_number = data_type.is_numeric() && !text.ends_with(char::is_alphabetic);
        if flavour == Flavour::Spreadsheet && !is_number {
            // Quotes keep the cell whole where a spreadsheet parts fields at `;` or a tab.
            write_quoted(out, if starts_formula(text) { "'" } else { "" }, text);
        } else if text.is_empty() || text.contains([',', '"', '\r', '\n']) {
            write_quoted(out, "", text);
        } else {
            out.push_str(text);
        }
    }
    // Readers pass over a blank line. In a column that cannot hold text, `""` is null as well.
    if let ([None], [data_type]) = (cells, types)
        && !holds_empty_text(data_type)
    {
        out.push_str("\"\"");
    }
    out.push('\n');
}

fn holds_empty_text(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, DataType::Binary | DataType::BinaryView)
}

fn starts_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

fn write_quoted(out: &mut String, prefix: &str, text: &str) {
    out.push('"');
    out.push_str(prefix);
    out.push_str(&text.replace('"', "\"\""));
    out.push('"');
}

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
        if let Some(text) = cell {
            write_value(out, text, data_type, flavour);
        }
    }

    // A row of one null would be a blank line, which readers skip. If the column cannot hold text,
    // they read `""` as null too, so that is written instead.
    if let ([None], [data_type]) = (cells, types)
        && !can_hold_empty_text(data_type)
    {
        out.push_str("\"\"");
    }
    out.push('\n');
}

fn write_value(out: &mut String, text: &str, data_type: &DataType, flavour: Flavour) {
    // To a spreadsheet, `-inf` and `NaN` are not numbers.
    let is_number = data_type.is_numeric() && !text.ends_with(char::is_alphabetic);

    if flavour == Flavour::Spreadsheet && !is_number {
        // Text is always quoted, because some spreadsheets split fields at `;` or at a tab.
        let prefix = if starts_formula(text) { "'" } else { "" };
        write_quoted(out, prefix, text);
    } else if text.trim_ascii().is_empty() || text.contains([',', '"', '\r', '\n']) {
        // Without quotes, a row of only blank text would be a blank line.
        write_quoted(out, "", text);
    } else {
        out.push_str(text);
    }
}

fn can_hold_empty_text(data_type: &DataType) -> bool {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_written_in_each_flavour() {
        // Each case is a cell, its type, its exact form and its form for a spreadsheet.
        let cases = [
            (Some("paid"), DataType::Utf8, "paid", r#""paid""#),
            (Some(""), DataType::Utf8, r#""""#, r#""""#),
            (Some(" "), DataType::Utf8, r#"" ""#, r#"" ""#),
            (Some("a,b"), DataType::Utf8, r#""a,b""#, r#""a,b""#),
            (Some(r#"a"b"#), DataType::Utf8, r#""a""b""#, r#""a""b""#),
            (Some(" =1+1"), DataType::Utf8, " =1+1", r#""' =1+1""#),
            (Some("-1"), DataType::Utf8, "-1", r#""'-1""#),
            (Some("-1"), DataType::Int64, "-1", "-1"),
            (Some("-inf"), DataType::Float64, "-inf", r#""'-inf""#),
            (None, DataType::Utf8, "", ""),
            (None, DataType::Int64, r#""""#, r#""""#),
        ];
        for (cell, data_type, exact, spreadsheet) in cases {
            let cells = [cell.map(String::from)];
            let types = [data_type];
            for (flavour, expected) in
                [(Flavour::Exact, exact), (Flavour::Spreadsheet, spreadsheet)]
            {
                let mut line = String::new();
                write_row(&mut line, &cells, &types, flavour);
                assert_eq!(line, format!("{expected}\n"), "{cell:?}");
            }
        }
    }
}

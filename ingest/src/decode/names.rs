//! Matching an input's column names with a table's.

use freshlake::arrow::datatypes::Fields;

/// Lower case, with `_` for each run of spaces: ` Order ID` is `order_id`.
pub fn plain(name: &str) -> String {
    name.to_lowercase().split_whitespace().collect::<Vec<_>>().join("_")
}

/// The same for names that differ only in case and spacing.
pub fn folded(name: &str) -> String {
    plain(name).replace('-', "_")
}

pub fn are_alike(a: &str, b: &str) -> bool {
    a == b || folded(a) == folded(b)
}

/// The field with exactly this name, or else one that differs only in case and spacing.
pub fn find(fields: &Fields, name: &str) -> Option<usize> {
    fields
        .find(name)
        .map(|(index, _)| index)
        .or_else(|| fields.iter().position(|field| are_alike(field.name(), name)))
}

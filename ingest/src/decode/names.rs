//! Matching an input's column names with a table's.

use freshlake::arrow::datatypes::Fields;

/// Lower case, with `_` for each run of spaces: ` Order ID` is `order_id`.
pub fn plain(name: &str) -> String {
    name.to_lowercase().split_whitespace().collect::<Vec<_>>().join("_")
}

/// A form that is the same for all names that differ only in case and spacing.
pub fn folded(name: &str) -> String {
    plain(name).replace('-', "_")
}

pub fn are_alike(a: &str, b: &str) -> bool {
    a == b || folded(a) == folded(b)
}

/// The index of the column that ingest takes an input's name to mean.
///
/// That is the field with exactly this name, or else the first that differs only in case and in
/// whether it has spaces, `-` or `_`. So `Order ID` finds `order_id`.
pub fn find_column(fields: &Fields, name: &str) -> Option<usize> {
    match fields.find(name) {
        Some((index, _)) => Some(index),
        None => fields.iter().position(|field| are_alike(field.name(), name)),
    }
}

#[cfg(test)]
mod tests {
    use freshlake::arrow::datatypes::{DataType, Field};

    use super::*;

    #[test]
    fn an_exact_name_wins_over_an_alike_one() {
        let field = |name: &str| Field::new(name, DataType::Utf8, true);
        let fields = Fields::from(vec![field("order_id"), field("Order-ID")]);
        let cases = [
            ("order_id", Some(0)),
            ("Order-ID", Some(1)),
            (" ORDER  id ", Some(0)),
            ("orderid", None),
        ];
        for (name, expected) in cases {
            assert_eq!(find_column(&fields, name), expected, "{name}");
        }
    }
}

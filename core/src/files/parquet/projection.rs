//! Which of a file's leaves must be decoded to give some of the table's columns.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};

use super::footer::Footer;
use crate::schema::{is_same_name, is_variant, variant};

/// The leaves that `fields` need, in ascending order. A field that the file lacks needs none.
pub fn wanted_leaves(footer: &Footer, fields: &Fields) -> Vec<usize> {
    let leaves = footer.arrow.parquet_schema().columns();
    let paths: Vec<&[String]> = leaves.iter().map(|leaf| leaf.path().parts()).collect();
    select_leaves(&paths, fields)
}

/// `paths` has the names that lead to each leaf of the file.
fn select_leaves(paths: &[&[String]], fields: &Fields) -> Vec<usize> {
    let all_leaves = (0..paths.len()).collect();
    let mut wanted = Vec::new();
    collect_leaves(paths, all_leaves, 0, fields, &mut wanted);
    wanted.sort_unstable();
    wanted
}

/// Adds to `wanted` those of `candidates` that `fields` need.
///
/// The candidates are the leaves of one struct, or of the whole file, so their paths share their
/// first `depth` names. The next name is that of a field.
fn collect_leaves(
    paths: &[&[String]],
    candidates: Vec<usize>,
    depth: usize,
    fields: &Fields,
    wanted: &mut Vec<usize>,
) {
    let mut leaves_by_field = BTreeMap::<&str, Vec<usize>>::new();
    for leaf in candidates {
        if let Some(name) = paths[leaf].get(depth) {
            leaves_by_field.entry(name).or_default().push(leaf);
        }
    }

    for field in fields {
        let Some(leaves) = take_field(&mut leaves_by_field, field.name()) else { continue };

        if is_variant(field) {
            let with_inner_paths = leaves.into_iter().map(|leaf| (leaf, &paths[leaf][depth + 1..]));
            wanted.extend(variant::leaves::needed(field, with_inner_paths.collect()));
        } else if let DataType::Struct(inner_fields) = field.data_type() {
            let first_leaf = leaves[0];
            let wanted_before = wanted.len();
            collect_leaves(paths, leaves, depth + 1, inner_fields, wanted);

            // If the file has none of the wanted fields, any leaf tells where the struct is null.
            if wanted.len() == wanted_before {
                wanted.push(first_leaf);
            }
        } else {
            wanted.extend(leaves);
        }
    }
}

/// Takes out the leaves of the field with exactly this name, or else with this name in another case.
fn take_field(leaves_by_field: &mut BTreeMap<&str, Vec<usize>>, name: &str) -> Option<Vec<usize>> {
    if let Some(leaves) = leaves_by_field.remove(name) {
        return Some(leaves);
    }
    let stored_name = leaves_by_field.keys().copied().find(|stored| is_same_name(stored, name))?;
    leaves_by_field.remove(stored_name)
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    fn scalar(name: &str) -> Field {
        Field::new(name, DataType::Int64, true)
    }

    fn address(inner: &str) -> Field {
        Field::new_struct("address", vec![scalar(inner)], true)
    }

    #[test]
    fn only_the_leaves_of_wanted_fields_are_read() {
        let stored: [Vec<String>; 5] =
            ["ID", "id", "address.city", "address.zip", "tags.list.item"]
                .map(|path| path.split('.').map(String::from).collect());
        let paths: Vec<&[String]> = stored.iter().map(Vec::as_slice).collect();
        let tags = Field::new_list("tags", scalar("item"), true);

        let cases: [(&str, Vec<Field>, Vec<usize>); 6] = [
            ("the exact name first", vec![scalar("id")], vec![1]),
            ("a missing column", vec![scalar("added")], vec![]),
            ("part of a struct", vec![address("zip")], vec![3]),
            ("another case", vec![address("ZIP")], vec![3]),
            ("only a missing field of a struct", vec![address("added")], vec![2]),
            ("the file's order", vec![tags, scalar("id")], vec![1, 4]),
        ];
        for (name, fields, expected) in cases {
            assert_eq!(select_leaves(&paths, &Fields::from(fields)), expected, "{name}");
        }
    }
}

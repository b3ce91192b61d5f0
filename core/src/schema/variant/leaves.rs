//! Which Parquet leaves of a shredded variant a scan must read, if it needs only some paths.
//!
//! A shredded variant is a group with the leaves `metadata` and `value`, and a group `typed_value`.
//! In that, each shredded field is again a group with a `value` and a `typed_value`. Fields that are
//! not shredded stay in the `value` of their object.
//!
//! The chosen leaves unshred into a smaller variant, which agrees with the whole one along the paths.

use arrow::datatypes::Field;

use super::path::VariantPath;

/// The metadata key that [`only_paths`] sets. Its value has the leading fields of each path, as JSON.
const PATHS_KEY: &str = "freshlake.paths";

/// The same variant field, marked as being read only along these paths.
pub fn only_paths(field: &Field, paths: &[&VariantPath]) -> Field {
    let names: Vec<Vec<&str>> = paths.iter().map(|path| path.leading_fields()).collect();
    let mut field = field.clone();
    field.metadata_mut().insert(PATHS_KEY, serde_json::json!(names).to_string());
    field
}

/// The indices of the leaves to read for a variant field: all, unless [`only_paths`] marked it.
///
/// `leaves` has the index of each leaf of the variant, with its path below the variant's group.
pub fn needed(field: &Field, leaves: Vec<(usize, &[String])>) -> Vec<usize> {
    // The empty path leads to the whole variant.
    let paths = marked_paths(field).unwrap_or_else(|| vec![Vec::new()]);
    let prefixes: Vec<_> = paths.iter().map(|path| covering_prefix(path, &leaves)).collect();

    let mut needed = Vec::new();
    for (index, leaf) in leaves {
        let is_metadata = leaf == ["metadata"];
        if is_metadata || prefixes.iter().any(|prefix| leaf.starts_with(prefix)) {
            needed.push(index);
        }
    }
    needed
}

fn marked_paths(field: &Field) -> Option<Vec<Vec<String>>> {
    let json = field.metadata().get(PATHS_KEY)?;
    serde_json::from_str(json).ok()
}

/// The Parquet path of the group or leaf that holds everything at a path of the variant.
fn covering_prefix(path: &[String], leaves: &[(usize, &[String])]) -> Vec<String> {
    let exists = |prefix: &[String]| leaves.iter().any(|(_, leaf)| leaf.starts_with(prefix));

    let mut group: Vec<String> = Vec::new();
    for name in path {
        let mut shredded_field = group.clone();
        shredded_field.extend(["typed_value".to_owned(), name.clone()]);
        if !exists(&shredded_field) {
            // A shredded field is never in its object's `value`, and any other always is.
            let mut other_fields = group.clone();
            other_fields.push("value".to_owned());
            return if exists(&other_fields) { other_fields } else { group };
        }
        group = shredded_field;
    }
    group
}

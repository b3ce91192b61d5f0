//! Which Parquet leaves of a shredded variant some paths need.
//!
//! Those leaves unshred into a smaller variant that agrees with the whole one along the paths.

use arrow::datatypes::Field;

use super::path::VariantPath;

/// On a field that is read only along some paths: their leading fields, as JSON.
const PATHS_KEY: &str = "freshlake.paths";

pub fn only_paths(field: &Field, paths: &[&VariantPath]) -> Field {
    let mut field = field.clone();
    field.metadata_mut().insert(
        PATHS_KEY,
        serde_json::json!(paths.iter().map(|path| path.leading_fields()).collect::<Vec<_>>())
            .to_string(),
    );
    field
}

/// `leaves` has each leaf of the variant, with its path below the variant's group.
pub fn needed(field: &Field, leaves: Vec<(usize, &[String])>) -> Vec<usize> {
    let paths: Vec<Vec<String>> = field
        .metadata()
        .get(PATHS_KEY)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_else(|| vec![Vec::new()]);
    let prefixes: Vec<_> = paths.iter().map(|path| prefix(path, &leaves)).collect();
    leaves
        .iter()
        .filter(|(_, leaf)| {
            *leaf == ["metadata"] || prefixes.iter().any(|prefix| leaf.starts_with(prefix))
        })
        .map(|(index, _)| *index)
        .collect()
}

/// The group or leaf that holds everything at a path.
fn prefix(path: &[String], leaves: &[(usize, &[String])]) -> Vec<String> {
    let exists = |prefix: &[String]| leaves.iter().any(|(_, leaf)| leaf.starts_with(prefix));
    let mut group = Vec::new();
    for name in path {
        // A shredded field is never in its object's `value`, and any other always is.
        let (shredded, rest) = (
            [&group[..], &["typed_value".into(), name.clone()]].concat(),
            [&group[..], &["value".into()]].concat(),
        );
        if !exists(&shredded) {
            return if exists(&rest) { rest } else { group };
        }
        group = shredded;
    }
    group
}

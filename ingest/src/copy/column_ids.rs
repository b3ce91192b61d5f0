//! Telling a table's columns apart across renames and drops, by the ids that its `freshlake.generation`
//! property gives them, by their places under [column mapping](super::column_mapping), and otherwise
//! by their names. No I/O.

use std::collections::BTreeMap;

use freshlake::TableConfig;
use freshlake::arrow::datatypes::Schema;

use super::column_mapping::{is_mapped, keeps_places};

/// By the column's name.
type ColumnIds = BTreeMap<String, u32>;

/// Why the rows that a target has cannot be brought up to date by changes alone.
#[derive(Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The target's column of this name has the values of another column of the source.
    NameReused(String),
    /// The copied rows have values in this column of the source, and the target lacks it.
    ValuesMissing(String),
    /// Under column mapping, columns were dropped or moved, so any name may have changed hands.
    PlacesChanged,
}

/// Compares the source's columns at the target's position with its latest ones.
pub fn compare(then: &TableConfig, now: &TableConfig, target: &Schema) -> Option<Mismatch> {
    let has_mapping = is_mapped(then) || is_mapped(now);
    if has_mapping && !keeps_places(then, now) {
        return Some(Mismatch::PlacesChanged);
    }

    let (earlier_ids, latest_ids) = if then.generation_start() != now.generation_start() {
        (then.column_ids(), now.column_ids())
    } else if has_mapping {
        (places(then.schema()), places(now.schema()))
    } else {
        // Nothing was renamed, but another engine may have put the columns in a new order.
        let mut kept = places(now.schema());
        kept.retain(|name, _| then.schema().fields().find(name).is_some());
        (kept, places(now.schema()))
    };
    mismatch(&earlier_ids, &latest_ids, |name| target.fields().find(name).is_some())
}

fn places(schema: &Schema) -> ColumnIds {
    schema.fields().iter().map(|field| field.name().clone()).zip(0..).collect()
}

fn mismatch(
    then: &ColumnIds,
    now: &ColumnIds,
    target_has: impl Fn(&str) -> bool,
) -> Option<Mismatch> {
    for (name, id) in now {
        if !target_has(name) {
            if then.values().any(|earlier| earlier == id) {
                return Some(Mismatch::ValuesMissing(name.clone()));
            }
        } else if then.get(name).is_some_and(|earlier| earlier != id) {
            return Some(Mismatch::NameReused(name.clone()));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::Mismatch::{NameReused, ValuesMissing};
    use super::*;

    fn ids(columns: &[(&str, u32)]) -> ColumnIds {
        columns.iter().map(|&(name, id)| (name.to_owned(), id)).collect()
    }

    #[test]
    fn a_name_must_keep_its_values() {
        let then = ids(&[("a", 0), ("b", 1)]);
        // The source's columns now, and the target's, which have one letter each.
        let cases = [
            (ids(&[("a", 0), ("b", 1), ("c", 2)]), "ab", None),
            (ids(&[("a", 0), ("c", 1)]), "ac", None),
            (ids(&[("a", 0), ("c", 1)]), "a", Some(ValuesMissing("c".into()))),
            (ids(&[("a", 0), ("b", 2)]), "ab", Some(NameReused("b".into()))),
            (ids(&[("a", 0), ("b", 2)]), "a", None),
            (ids(&[("a", 1), ("b", 0)]), "ab", Some(NameReused("a".into()))),
        ];
        for (now, target, expected) in cases {
            let found = mismatch(&then, &now, |name| target.contains(name));
            assert_eq!(found, expected, "{now:?} and {target}");
        }
    }
}

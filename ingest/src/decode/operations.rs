//! The words that an operation column may hold.

use freshlake::RowKind;

const WORDS: [(RowKind, &[&str]); 4] = [
    (RowKind::UpdateAfter, &["u", "+u", "update", "upsert", "update_after", "update_postimage"]),
    (RowKind::Insert, &["i", "+i", "insert", "c", "create", "r", "read"]),
    (RowKind::Delete, &["d", "-d", "delete"]),
    (RowKind::UpdateBefore, &["-u", "update_before", "update_preimage"]),
];

/// What a row with this operation does, if the operation is known.
pub fn kind_of(operation: &str) -> Option<RowKind> {
    let operation = operation.trim();
    WORDS.iter().find(|(_, words)| is_one_of(operation, words)).map(|(kind, _)| *kind)
}

/// Whether it is one of the two images that Delta's change data feed gives of an update.
pub fn is_update_image(operation: &str) -> bool {
    is_one_of(operation.trim(), &["update_preimage", "update_postimage"])
}

fn is_one_of(operation: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(operation))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_are_known_in_any_case() {
        let cases = [
            ("+I", Some(RowKind::Insert), false),
            (" Delete ", Some(RowKind::Delete), false),
            ("-U", Some(RowKind::UpdateBefore), false),
            ("update_preimage", Some(RowKind::UpdateBefore), true),
            ("UPDATE_POSTIMAGE", Some(RowKind::UpdateAfter), true),
            ("merge", None, false),
        ];
        for (operation, kind, is_image) in cases {
            assert_eq!(kind_of(operation), kind, "{operation}");
            assert_eq!(is_update_image(operation), is_image, "{operation}");
        }
    }
}

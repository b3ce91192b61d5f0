//! Cursors and their text form, which `docs/formats/cursor.md` specifies.
//!
//! The names of the fields and variants here are part of that format.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use freshlake_core::internal::envelope::Format;
use freshlake_core::{Error, Result, Version};
use freshlake_store_api::internal::Key;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { name: "a cursor", magic: *b"FLCU", version: 1 };

/// A position in one table's changes, under one set of filters.
///
/// The table keeps no record of its consumers. Once you have handled a page, store its cursor's
/// text (`to_string`). To continue later, in any process, parse the text and pass the cursor to
/// [`FeedOptions::resume`](crate::FeedOptions::resume).
///
/// The text is safe to put in a URL. It is not encrypted, and can hold a key and a partition value.
///
/// # Errors
///
/// Parsing fails with [`Error::InvalidCursor`] if the text is damaged, and with
/// [`Error::NewerFormat`] if a later release wrote it in a format that this one does not know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(Contents);

/// What a cursor holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// The table's id.
    pub table: String,
    /// The hash of the filters that the feed was opened with.
    pub filter: u64,
    /// The first version whose changes are not all delivered.
    pub next: u64,
    /// `None` between two differences.
    pub within: Option<Within>,
}

/// How much of a difference is delivered. The difference starts with the cursor's `next` version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Within {
    /// The version at which the difference ends.
    pub last: u64,
    /// The folder of the partition being read.
    pub partition: String,
    /// The last change that was delivered.
    pub after: Place,
}

/// A change's place in its partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    /// In a keyed table: the encoded key, and which of that key's changes this is. A key has more
    /// than one change only if another engine left it in the table twice.
    Key { head: u64, rest: Vec<u8>, number: usize },
    /// In an append table: an index into the partition's candidates, and a position in that file.
    Row { candidate: usize, position: u32 },
}

impl Place {
    pub fn key(&self) -> Option<Key<'_>> {
        match self {
            Self::Key { head, rest, .. } => Some(Key { head: *head, rest }),
            Self::Row { .. } => None,
        }
    }
}

impl Cursor {
    /// The first version that has changes left to deliver.
    ///
    /// A feed can resume from this cursor only while vacuum retains that version's files.
    pub fn next_version(&self) -> Version {
        Version::new(self.contents().next)
    }

    pub(crate) fn new(contents: Contents) -> Self {
        Self(contents)
    }

    pub(crate) fn contents(&self) -> &Contents {
        let Self(contents) = self;
        contents
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = serde_json::to_vec(self.contents()).map_err(|_| fmt::Error)?;
        let text = BASE64_URL_SAFE_NO_PAD.encode(FORMAT.seal(&body));
        f.write_str(&text)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| Error::InvalidCursor)?;
        let body = match FORMAT.open(&bytes, FORMAT.name) {
            Ok(body) => body,
            Err(newer @ Error::NewerFormat { .. }) => return Err(newer),
            Err(_) => return Err(Error::InvalidCursor),
        };
        let contents = serde_json::from_slice(body).map_err(|_| Error::InvalidCursor)?;
        Ok(Self(contents))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BETWEEN_VERSIONS: &str = r#"{"table":"t","filter":7,"next":3,"within":null}"#;

    fn text_of(format: &Format, body: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(format.seal(body.as_bytes()))
    }

    #[test]
    fn the_text_holds_the_specified_json() {
        let within = |after| Some(Within { last: 5, partition: "day=1".into(), after });
        let cases = [
            (None, "null"),
            (
                within(Place::Key { head: 9, rest: vec![1, 2], number: 0 }),
                r#"{"last":5,"partition":"day=1","after":{"key":{"head":9,"rest":[1,2],"number":0}}}"#,
            ),
            (
                within(Place::Row { candidate: 2, position: 40 }),
                r#"{"last":5,"partition":"day=1","after":{"row":{"candidate":2,"position":40}}}"#,
            ),
        ];
        for (within, json) in cases {
            let cursor = Cursor::new(Contents { table: "t".into(), filter: 7, next: 3, within });
            let text = text_of(&FORMAT, &BETWEEN_VERSIONS.replace("null", json));

            assert_eq!(cursor.to_string(), text, "{json}");
            assert_eq!(format!(" {text}\n").parse::<Cursor>().unwrap(), cursor, "{json}");
        }
    }

    #[test]
    fn damaged_text_is_an_invalid_cursor() {
        let whole = text_of(&FORMAT, BETWEEN_VERSIONS);
        let cases = [
            String::new(),
            "not base64!".to_string(),
            whole[..whole.len() - 4].to_string(),
            text_of(&Format { magic: *b"ELSE", ..FORMAT }, BETWEEN_VERSIONS),
            text_of(&FORMAT, "{}"),
        ];
        for text in cases {
            assert!(matches!(text.parse::<Cursor>(), Err(Error::InvalidCursor)), "{text}");
        }
    }

    #[test]
    fn a_later_format_is_not_mistaken_for_damage() {
        let text = text_of(&Format { version: 2, ..FORMAT }, BETWEEN_VERSIONS);
        assert!(matches!(text.parse::<Cursor>(), Err(Error::NewerFormat { found: 2, .. })));
    }
}

//! Cursors. `docs/formats/cursor.md` specifies them.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use freshlake_core::internal::envelope::Format;
use freshlake_core::{Error, Result, Version};
use freshlake_store_api::internal::Key;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { name: "a cursor", magic: *b"FLCU", version: 1 };

/// A place in a table's changes, under one filter. Store its text, and parse it to go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(pub(crate) Contents);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub table: String,
    pub filter: u64,
    /// The first version whose changes are not all delivered.
    pub next: u64,
    pub within: Option<Within>,
}

/// How far the difference between the version before `next` and `last` is delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Within {
    pub last: u64,
    pub partition: String,
    pub after: Place,
}

/// A change's place in its partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    /// A key has more than one change only if another writer left it twice.
    Key {
        head: u64,
        rest: Vec<u8>,
        number: usize,
    },
    Row {
        candidate: usize,
        position: u32,
    },
}

impl Place {
    pub fn key(&self) -> Option<Key<'_>> {
        if let Self::Key { head, rest, .. } = self { Some(Key { head: *head, rest }) } else { None }
    }
}

impl Cursor {
    /// The first version whose changes are not all before this cursor. Vacuum must retain it.
    pub fn next_version(&self) -> Version {
        Version::new(self.0.next)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &BASE64_URL_SAFE_NO_PAD
                .encode(FORMAT.seal(&serde_json::to_vec(&self.0).map_err(|_| fmt::Error)?)),
        )
    }
}

impl std::str::FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).map_err(|_| Error::InvalidCursor)?;
        let body = FORMAT.open(&bytes, FORMAT.name).map_err(|error| {
            if matches!(error, Error::NewerFormat { .. }) { error } else { Error::InvalidCursor }
        })?;
        serde_json::from_slice(body).map(Self).map_err(|_| Error::InvalidCursor)
    }
}

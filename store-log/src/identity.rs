//! The `identity` file, which says what format a log has, and whose tail it is.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use freshlake_store_api::{StoreError, StoreResult, TableId, TailId};

use crate::disk;
use crate::format::FORMAT_VERSION;

const IDENTITY_FILE: &str = "identity";
const DRAFT_FILE: &str = "identity.new";

#[derive(Clone, Debug)]
pub struct Identity {
    pub tail: TailId,
    /// `None` until a writer first uses the log.
    pub table: Option<TableId>,
}

impl Identity {
    /// Reads the identity of the log in `folder`, or returns `None` if it has no such file.
    pub fn read(folder: &Path) -> StoreResult<Option<Self>> {
        let path = folder.join(IDENTITY_FILE);
        let bytes = match std::fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(StoreError::io(path)(error)),
        };
        Self::parse(&String::from_utf8_lossy(&bytes), path.display().to_string()).map(Some)
    }

    fn parse(text: &str, location: String) -> StoreResult<Self> {
        // The version is checked first, because a newer format may not have the other lines.
        let version = line_value(text, "freshlake-log").and_then(|value| value.parse::<u32>().ok());
        if let Some(found) = version
            && found > FORMAT_VERSION
        {
            return Err(StoreError::NewerFormat { location, found });
        }

        let tail = line_value(text, "tail").and_then(|value| value.parse::<i64>().ok());
        let table = line_value(text, "table");
        let (Some(_), Some(tail), Some(table)) = (version, tail, table) else {
            return Err(StoreError::Corrupt {
                location,
                reason: "it is not a log's identity".into(),
            });
        };

        let table = (!table.is_empty()).then(|| TableId::new(table));
        Ok(Self { tail: TailId::new(tail), table })
    }

    /// Replaces the file durably. A crash leaves either the old identity or the new one.
    pub fn write(&self, folder: &Path) -> StoreResult<()> {
        self.write_and_rename(folder).map_err(StoreError::io(folder.join(IDENTITY_FILE)))
    }

    fn write_and_rename(&self, folder: &Path) -> io::Result<()> {
        let tail = self.tail.get();
        let table = self.table.as_ref().map_or("", TableId::as_str);

        let draft = folder.join(DRAFT_FILE);
        let mut file = File::create(&draft)?;
        write!(file, "freshlake-log {FORMAT_VERSION}\ntail {tail}\ntable {table}\n")?;
        file.sync_all()?;

        std::fs::rename(&draft, folder.join(IDENTITY_FILE))?;
        disk::sync_folder(folder)
    }

    /// Fails if the log in `folder` belongs to a table other than this one.
    pub fn check_table(&self, folder: &Path, table: &TableId) -> StoreResult<()> {
        match &self.table {
            Some(found) if found != table => Err(StoreError::WrongTable {
                location: folder.display().to_string(),
                expected: table.clone(),
                found: found.clone(),
            }),
            _ => Ok(()),
        }
    }
}

/// Finds the line `<name> <value>`. A line without its newline was cut short, and does not count.
fn line_value<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = text.split_inclusive('\n');
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.strip_suffix('\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_may_be_empty() {
        let cases = [
            ("freshlake-log 1\ntail 7\ntable orders\n", Some("orders")),
            ("freshlake-log 1\ntail 7\ntable \n", None),
        ];
        for (text, table) in cases {
            let identity = Identity::parse(text, String::new()).unwrap();
            assert_eq!(identity.tail, TailId::new(7));
            assert_eq!(identity.table.as_ref().map(TableId::as_str), table);
        }
    }

    #[test]
    fn a_missing_or_cut_line_is_corruption() {
        let cases = [
            "",
            "tail 7\ntable orders\n",
            "freshlake-log 1\ntail seven\ntable orders\n",
            "freshlake-log 1\ntail 7\n",
            "freshlake-log 1\ntail 7\ntable ord",
        ];
        for text in cases {
            let parsed = Identity::parse(text, String::new());
            assert!(matches!(parsed, Err(StoreError::Corrupt { .. })), "{text:?}");
        }
    }

    #[test]
    fn a_newer_version_is_reported_whatever_follows_it() {
        let parsed = Identity::parse("freshlake-log 2\n", String::new());
        assert!(matches!(parsed, Err(StoreError::NewerFormat { found: 2, .. })));
    }
}

//! The file that `--rejects` names, which gets a line of JSON for each bad row.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use freshlake_ingest::{BadRow, RawRecord};

use super::wording;
use crate::args::misuse;
use crate::output::json;

pub struct RejectsFile {
    file: BufWriter<File>,
}

impl RejectsFile {
    /// Appends, since a second run of a file passes over the bad rows that the first has met.
    pub fn open(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let shown = path.display();
        if is_among(path, inputs) {
            return Err(misuse(format!("--rejects {shown} is also an input; name another file")));
        }
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write {shown}"))?;
        Ok(Self { file: BufWriter::new(file) })
    }

    pub fn append(&mut self, rows: &[BadRow]) -> Result<()> {
        for row in rows {
            let mut entry = serde_json::json!({
                "file": row.input,
                "line": row.line,
                "column": row.column,
                "error": wording::fault_of(row),
                "row": text_of(&row.record)?,
            });
            if let Some(place) = row.place_in_topic {
                entry["line"] = serde_json::Value::Null;
                entry["partition"] = place.partition.into();
                entry["offset"] = place.offset.into();
            }
            writeln!(self.file, "{entry}")?;
        }
        // The table is about to move past these rows, so they must not wait in a buffer.
        self.file.flush().context("cannot write the rejects")
    }
}

fn is_among(path: &Path, others: &[PathBuf]) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    others.iter().any(|other| other.canonicalize().is_ok_and(|other| other == path))
}

fn text_of(record: &RawRecord) -> Result<String> {
    match record {
        RawRecord::Text(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
        RawRecord::Columnar(row) => {
            let line = json::lines(row)?;
            Ok(String::from_utf8_lossy(line.trim_ascii()).into_owned())
        }
        _ => bail!("a record of this kind cannot be written to the rejects"),
    }
}

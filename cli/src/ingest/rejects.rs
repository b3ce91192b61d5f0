//! The file that `--rejects` names.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::args::misuse;
use crate::input::Chunk;
use crate::input::cells::Problem;
use crate::output::json;

pub struct Rejects(BufWriter<File>);

impl Rejects {
    /// Appends, since a second run of a file passes over the bad rows that the first has met.
    pub fn open(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Option<Self>> {
        let Some(path) = path else { return Ok(None) };
        if path.canonicalize().is_ok_and(|path| {
            inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == path))
        }) {
            return Err(misuse(format!(
                "--rejects {} is also an input; name another file",
                path.display()
            )));
        }
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Some(Self(BufWriter::new(file))))
    }

    /// `records_before` is how many records of the input come before the chunk.
    pub fn write(
        &mut self,
        file: &str,
        chunk: &Chunk,
        records_before: u64,
        problems: &[Problem],
    ) -> Result<()> {
        for problem in problems {
            let row = match chunk {
                Chunk::Text(_, records) => {
                    String::from_utf8_lossy(&records[problem.record].raw).into_owned()
                }
                Chunk::Columnar(batch) => String::from_utf8_lossy(
                    json::lines(&batch.slice(problem.record, 1))?.trim_ascii(),
                )
                .into_owned(),
            };
            let line = chunk.line(problem.record, records_before);
            let Problem { column, cause, .. } = problem;
            let entry = serde_json::json!({
                "file": file, "line": line, "column": column, "error": cause, "row": row
            });
            writeln!(self.0, "{entry}")?;
        }
        self.0.flush().context("cannot write the rejects")
    }
}

/// The message that stops a run.
pub fn refusal(file: &str, chunk: &Chunk, records_before: u64, problem: &Problem) -> anyhow::Error {
    let unit = if matches!(chunk, Chunk::Text(..)) { "line" } else { "row" };
    let column =
        problem.column.as_ref().map(|column| format!(", column `{column}`")).unwrap_or_default();
    let advice = if problem.is_fatal {
        ""
    } else {
        "\nThe rows before it are kept. Mend it and run this again, or set bad rows aside with --rejects FILE."
    };
    anyhow::anyhow!(
        "{file}, {unit} {}{column}: {}{advice}",
        chunk.line(problem.record, records_before),
        problem.cause
    )
}

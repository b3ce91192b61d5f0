//! Printing rows to stdout and notes to stderr.

mod csv;
pub mod json;

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use freshlake::arrow::array::RecordBatch;
use freshlake::arrow::datatypes::{DataType, SchemaRef};
use freshlake::arrow::ipc::writer::StreamWriter;
use freshlake::arrow::util::display::{ArrayFormatter, FormatOptions};

use self::csv::{Cell, Flavour};
use crate::args::misuse;

/// A table's column widths are fitted to this many rows at a time.
const TABLE_PAGE_ROWS: usize = 1000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Jsonl,
    Arrow,
    Spreadsheet,
}

#[derive(Args)]
pub struct OutputFlag {
    /// How rows are printed [default: table on a terminal, otherwise jsonl]. spreadsheet is CSV in which no text can become a formula
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

impl OutputFlag {
    pub fn format(&self) -> Format {
        self.output.unwrap_or(if std::io::stdout().is_terminal() {
            Format::Table
        } else {
            Format::Jsonl
        })
    }

    pub fn printer(&self, schema: SchemaRef) -> Result<Printer> {
        let header: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        Ok(match self.format() {
            Format::Table => Printer::Table { header, rows: Vec::new(), is_started: false },
            Format::Csv => Printer::csv(header, Flavour::Exact)?,
            Format::Spreadsheet => Printer::csv(header, Flavour::Spreadsheet)?,
            Format::Jsonl => Printer::Jsonl,
            Format::Arrow => check_binary().and_then(|()| {
                Ok(Printer::Arrow(Box::new(StreamWriter::try_new(Vec::new(), &schema)?)))
            })?,
        })
    }

    pub fn print(&self, batch: &RecordBatch) -> Result<()> {
        let mut printer = self.printer(batch.schema())?;
        printer.write(batch)?;
        printer.finish()
    }
}

pub enum Printer {
    Table { header: Vec<String>, rows: Vec<Vec<String>>, is_started: bool },
    Csv(Flavour),
    Jsonl,
    Arrow(Box<StreamWriter<Vec<u8>>>),
}

impl Printer {
    fn csv(header: Vec<String>, flavour: Flavour) -> Result<Self> {
        let types = vec![DataType::Utf8; header.len()];
        write_csv([header.into_iter().map(Some).collect()], &types, flavour)?;
        Ok(Self::Csv(flavour))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match self {
            Self::Table { rows, .. } => {
                let shown = |cell: Cell| cell.unwrap_or_else(|| "NULL".into());
                rows.extend(
                    cells(batch)?.into_iter().map(|row| row.into_iter().map(shown).collect()),
                );
                if rows.len() >= TABLE_PAGE_ROWS { self.flush() } else { Ok(()) }
            }
            Self::Csv(flavour) => {
                let types: Vec<_> =
                    batch.columns().iter().map(|column| column.data_type().clone()).collect();
                write_csv(cells(batch)?, &types, *flavour)
            }
            Self::Jsonl => write_text(&json::lines(batch)?),
            Self::Arrow(writer) => {
                writer.write(batch).map_err(Into::into).and_then(|()| self.flush())
            }
        }
    }

    /// Prints what is held back.
    pub fn flush(&mut self) -> Result<()> {
        match self {
            Self::Table { header, rows, is_started } if !rows.is_empty() => {
                *is_started = true;
                print_table(header, std::mem::take(rows))
            }
            Self::Arrow(writer) => write_bytes(&std::mem::take(writer.get_mut())),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        match &mut self {
            Self::Table { header, rows, is_started: false } if rows.is_empty() => {
                print_table(header, Vec::new())?
            }
            Self::Arrow(writer) => writer.finish()?,
            _ => {}
        }
        self.flush()
    }
}

/// Each cell as text, and nested values as JSON.
fn cells(batch: &RecordBatch) -> Result<Vec<Vec<Cell>>> {
    let options = FormatOptions::new();
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let texts = if field.data_type().is_nested() {
            json::values(field, column)?
        } else {
            let formatter = ArrayFormatter::try_new(column, &options)?;
            let nulls = column.logical_nulls();
            let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            (0..column.len())
                .map(|row| is_valid(row).then(|| formatter.value(row).to_string()))
                .collect()
        };
        rows.iter_mut().zip(texts).for_each(|(row, text)| row.push(text));
    }
    Ok(rows)
}

fn print_table(header: &[String], rows: Vec<Vec<String>>) -> Result<()> {
    let shown = |row: &[String]| row.iter().map(|cell| inert(cell)).collect::<Vec<_>>();
    let mut table = comfy_table::Table::new();
    table
        .load_preset("||--+-++|    ++++++")
        .set_header(shown(header))
        .add_rows(rows.iter().map(|row| shown(row)));
    print(table)
}

fn write_csv(
    rows: impl IntoIterator<Item = Vec<Cell>>,
    types: &[DataType],
    flavour: Flavour,
) -> Result<()> {
    let mut text = String::new();
    for row in rows {
        csv::write_row(&mut text, &row, types, flavour);
    }
    write_text(text.as_bytes())
}

/// The text with its control characters spelled out, so that it cannot steer a terminal.
pub fn inert(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            c if steers(c) => shown.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => shown.push(c),
        }
    }
    shown
}

fn inert_lines(text: &str) -> String {
    text.split('\n').map(inert).collect::<Vec<_>>().join("\n")
}

fn write_text(text: &[u8]) -> Result<()> {
    if std::io::stdout().is_terminal() {
        write_bytes(inert_lines(&String::from_utf8_lossy(text)).as_bytes())
    } else {
        write_bytes(text)
    }
}

pub fn check_binary() -> Result<()> {
    if std::io::stdout().is_terminal() {
        Err(misuse("arrow output is binary; send it to a file or a pipe"))
    } else {
        Ok(())
    }
}

/// It blocks only the main thread, which runs no other task.
pub fn write_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        std::io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => error.into(),
    })
}

/// The reader of our output has had enough, as `head` does, which is no failure.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct StdoutClosed;

pub fn print(text: impl Display) -> Result<()> {
    write_text(format!("{text}\n").as_bytes())
}

/// A line on stderr. If that is closed, there is nobody to tell.
pub fn note(text: impl Display) {
    drop(writeln!(std::io::stderr(), "{}", inert_lines(&text.to_string())));
}

/// Such as `1 row` or `1,200 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

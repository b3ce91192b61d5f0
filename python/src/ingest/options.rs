//! The keywords of `ingest`, which have the names of the library's options.

use freshlake::Expr;
use freshlake_ingest::{DateOrder, DecimalMark, Format, IngestOptions, InputOptions, OnTruncate};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{Names, Seconds, StorageOptions};
use crate::error::{Result, invalid};

const FORMATS: [(&str, Format); 5] = [
    ("csv", Format::Csv),
    ("jsonl", Format::Jsonl),
    ("parquet", Format::Parquet),
    ("arrow", Format::Arrow),
    ("debezium", Format::Debezium),
];
const DATE_ORDERS: [(&str, DateOrder); 2] = [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy)];
const DECIMAL_MARKS: [(&str, DecimalMark); 2] =
    [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
const ON_TRUNCATE: [(&str, OnTruncate); 3] =
    [("stop", OnTruncate::Stop), ("skip", OnTruncate::Skip), ("apply", OnTruncate::Apply)];

pub fn parse(
    keywords: Option<&Bound<'_, PyDict>>,
    storage: Option<&StorageOptions>,
) -> Result<IngestOptions> {
    let mut options = IngestOptions::new();
    let mut input = InputOptions::new();
    for (name, value) in storage.into_iter().flatten() {
        input = input.storage_option(name, value);
    }

    for (name, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let name: String = name.extract()?;
        let text = || value.extract::<String>();
        let flag = || value.extract::<bool>();
        match name.as_str() {
            "format" => input = input.format(choose(&name, &text()?, &FORMATS)?),
            "delimiter" => input = input.delimiter(one_byte(&text()?)?),
            "encoding" => input = input.encoding(text()?),
            "null" => input = input.null(text()?),
            "csv_columns" => input = input.csv_columns(value.extract::<Names>()?.0),
            "no_header" => input = input.no_header(flag()?),
            "skip_lines" => input = input.skip_lines(value.extract()?),
            "date_order" => input = input.date_order(choose(&name, &text()?, &DATE_ORDERS)?),
            "decimal_mark" => input = input.decimal_mark(choose(&name, &text()?, &DECIMAL_MARKS)?),
            "round" => input = input.round(flag()?),
            "whole_lines" => input = input.whole_lines(flag()?),
            "source_table" => input = input.source_table(text()?),
            "op_column" => options = options.op_column(text()?),
            "offset_column" => options = options.offset_column(text()?),
            "on_truncate" => options = options.on_truncate(choose(&name, &text()?, &ON_TRUNCATE)?),
            "compute" => options = compute(options, &value)?,
            "evolve" => options = options.evolve(flag()?),
            "partial" => options = options.partial(flag()?),
            "again" => options = options.again(flag()?),
            "take_replaced" => options = options.take_replaced(flag()?),
            "abandon_interrupted" => options = options.abandon_interrupted(flag()?),
            "follow" => options = options.follow(flag()?),
            "commit_interval" => options = options.commit_interval(value.extract::<Seconds>()?.0),
            "commit_rows" => options = options.commit_rows(value.extract()?),
            _ => {
                let message = format!("ingest() got an unexpected keyword argument '{name}'");
                return Err(PyTypeError::new_err(message).into());
            }
        }
    }
    Ok(options.input(input))
}

/// The columns stay in the caller's order, which is theirs in a new table.
fn compute(mut options: IngestOptions, columns: &Bound<'_, PyAny>) -> Result<IngestOptions> {
    for item in columns.call_method0("items")?.try_iter()? {
        let (column, sql): (String, String) = item?.extract()?;
        options = options.compute(column, Expr::parse(&sql)?);
    }
    Ok(options)
}

fn choose<T: Copy>(option: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| *name == given);
    chosen.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        invalid(format!("`{option}` must be one of {}", names.join(", ")))
    })
}

fn one_byte(delimiter: &str) -> Result<u8> {
    match delimiter.as_bytes() {
        &[byte] => Ok(byte),
        _ => Err(invalid("`delimiter` must be one ASCII character")),
    }
}

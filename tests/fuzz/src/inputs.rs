//! The text that `freshlake ingest` reads: its types are inferred, and its values converted.

use anyhow::Result;
use freshlake_ingest::internal::count_problems;
use freshlake_ingest::{Format, InputOptions};

use crate::fixtures::scratch;

fn read(format: Format, bytes: &[u8]) -> Result<()> {
    let path = scratch().join("input");
    std::fs::write(&path, bytes)?;

    let options = InputOptions::new().format(format);
    let problems = count_problems(&path, &options, &["id".to_owned()])?;
    anyhow::ensure!(problems == 0, "some rows are bad");
    Ok(())
}

pub fn debezium(bytes: &[u8]) -> Result<()> {
    read(Format::Debezium, bytes)
}

pub fn debezium_seeds() -> Vec<Vec<u8>> {
    let with_schema = r#"{"schema": {"fields": [{"field": "after", "fields": [
        {"field": "id", "type": "int32"}, {"field": "b", "type": "bytes"},
        {"field": "d", "type": "bytes", "name": "Decimal", "parameters": {"scale": "2", "connect.decimal.precision": "9"}},
        {"field": "n", "type": "struct", "name": "VariableScaleDecimal"},
        {"field": "day", "type": "int32", "name": "Date"},
        {"field": "at", "type": "int64", "name": "MicroTimestamp"}]}]},
        "payload": {"op": "r", "after": {"id": 1, "b": "AAE=", "d": "BOI=", "n": {"scale": 1, "value": "/w=="}, "day": 20000, "at": -1}}}"#;
    let plain = r#"{"op": "u", "before": {"id": 1}, "after": {"id": 2, "s": "é", "o": {"l": [1.5]}}}
        null
        {"op": "d", "before": {"id": 2}}"#;
    vec![with_schema.replace('\n', "").into(), plain.into()]
}

pub fn csv(bytes: &[u8]) -> Result<()> {
    read(Format::Csv, bytes)
}

pub fn csv_seeds() -> Vec<Vec<u8>> {
    let spreadsheet = "\u{feff}Title\r\nID;Price;Day;Ok\r\n1;1.234,50;31.01.2026;yes\r\n\"2\";-7,5e3;01.02.2026;no\r\n";
    vec![include_bytes!("../../../samples/orders.csv").into(), spreadsheet.into()]
}

pub fn json(bytes: &[u8]) -> Result<()> {
    read(Format::Jsonl, bytes)
}

pub fn json_seeds() -> Vec<Vec<u8>> {
    let line =
        r#"{"id": 1, "at": "2026-01-31 10:00:00+01:00", "o": {"l": [1, 2.5e-3], "s": "\u00e9"}}"#;
    vec![
        format!("{line}\n{{\"id\": 12345678901234567890}}").into(),
        format!("[\n{line},\n{{}}]").into(),
    ]
}

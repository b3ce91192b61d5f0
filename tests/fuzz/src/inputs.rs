//! The text that `freshlake ingest` reads: its types are inferred, and its values converted.

use std::sync::Arc;

use anyhow::{Context, Result};
use freshlake::object_store::memory::InMemory;
use freshlake::{Location, Table, TableDefinition, parse_schema};
use freshlake_ingest::internal::count_problems;
use freshlake_ingest::{Format, Ingest, IngestOptions, InputOptions};

use crate::fixtures::scratch;
use crate::tables::RUNTIME;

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

/// An input's first byte chooses one, and whether values may be rounded.
const FORMATS: [Format; 3] = [Format::Csv, Format::Jsonl, Format::Debezium];
const COLUMNS: &str = "id long, n short, f double, d decimal(9,2), ok boolean, day date, at timestamp, \
    s string, b binary, l array<long>, o struct<x long>, m map<string, long>, v variant";

pub fn ingest_seeds() -> Vec<Vec<u8>> {
    let csv = "id,n,f,d,ok,day,at,s\n1,-7,1.5e3,12.50,true,2026-01-31,2026-01-31T10:00:00.25Z,\"é,\"\"\"\n2,,,,,,,\n";
    let object = r#"{"id":1,"n":-7,"f":1.5,"d":12.5,"ok":true,"day":"2026-01-31","at":"2026-01-31 10:00:00+01:00","s":"\u00e9"}"#;
    let nested = r#"{"id":2,"b":"00ff","l":[1,null],"o":{"x":1},"m":{"k":2},"v":{"a":[1.25]}}"#;
    // Lines of one shape take a quicker path than the first of them.
    let lines = format!("{object}\n{object}\n{object}\n{nested}\n{nested}\n");
    let event =
        format!(r#"{{"op":"u","before":{{"id":3}},"after":{object},"source":{{"table":"t"}}}}"#);
    let events = format!("{event}\n{event}\n{event}\n");
    (0_u8..)
        .zip([csv, &lines, &events])
        .map(|(choice, text)| [&[choice], text.as_bytes()].concat())
        .collect()
}

/// Runs a whole ingest of text into a table that has every type, and checks the table that it leaves.
pub fn ingest(bytes: &[u8]) -> Result<()> {
    let (&choice, text) = bytes.split_first().context("it is empty")?;
    let path = scratch().join("input");
    std::fs::write(&path, text)?;

    let format = FORMATS[usize::from(choice) % FORMATS.len()];
    let input = InputOptions::new().format(format).round(choice >= 128);
    let mut ingest = Ingest::new(IngestOptions::new().input(input))?.on_bad_rows(|_| Ok(()));
    ingest.add_files(&path)?;

    RUNTIME.block_on(async {
        let location = Location::in_store(Arc::new(InMemory::new()), "t");
        let definition = TableDefinition::new(parse_schema(COLUMNS)?).key(["id"]).buckets(1);
        let table = Table::create(location, definition).await?;
        let report = match Box::pin(ingest.run(&table)).await {
            Err(error @ freshlake_ingest::Error::ReaderFailed { .. }) => panic!("{error}"),
            Err(freshlake_ingest::Error::Table(error)) => return Err(error.into()),
            outcome => outcome?,
        };

        let batches =
            table.view().await?.scan().collect().await.expect("what was stored can be read");
        assert!(batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>() <= report.rows);
        anyhow::ensure!(report.rejected == 0, "some rows are bad");
        Ok(())
    })
}

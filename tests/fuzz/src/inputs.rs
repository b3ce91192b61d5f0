//! The text that `freshlake ingest` reads: its types are inferred, and its values converted.

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use freshlake_cli::internal::{Chunk, Converter, Inference, Input, InputFlags, Source};

use crate::fixtures::scratch;

fn read(format: &str, bytes: &[u8]) -> Result<()> {
    let (path, key) = (scratch().join("input"), ["id".to_owned()]);
    std::fs::write(&path, bytes)?;
    let flags =
        InputFlags::augment_args(Command::new("")).get_matches_from(["", "--format", format]);
    let mut source = Source::new(Input::new(&path, &InputFlags::from_arg_matches(&flags)?)?);
    let (conventions, mut inference) = (source.conventions()?, Inference::default());
    source.infer(&mut inference, &key, &conventions, |_| true)?;
    let (fields, mut problems) = (inference.fields()?, 0);
    while let Some(Chunk::Text(syntax, records)) = source.reader()?.next(usize::MAX)? {
        let cells = syntax.cells(&records, &key);
        problems += cells.problems.len();
        for field in &fields {
            let Some(column) = cells.columns.get(field.name()) else { continue };
            let array =
                Converter::new(&conventions.of_column(field.name(), column.declared.as_ref()))
                    .column(field, &column.cells, &mut |_, _| problems += 1)?;
            assert_eq!(array.len(), cells.rows.len());
        }
    }
    anyhow::ensure!(problems == 0, "some rows are bad");
    Ok(())
}

pub fn debezium(bytes: &[u8]) -> Result<()> {
    read("debezium", bytes)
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
    read("csv", bytes)
}

pub fn csv_seeds() -> Vec<Vec<u8>> {
    let spreadsheet = "\u{feff}Title\r\nID;Price;Day;Ok\r\n1;1.234,50;31.01.2026;yes\r\n\"2\";-7,5e3;01.02.2026;no\r\n";
    vec![include_bytes!("../../../samples/orders.csv").into(), spreadsheet.into()]
}

pub fn json(bytes: &[u8]) -> Result<()> {
    read("jsonl", bytes)
}

pub fn json_seeds() -> Vec<Vec<u8>> {
    let line =
        r#"{"id": 1, "at": "2026-01-31 10:00:00+01:00", "o": {"l": [1, 2.5e-3], "s": "\u00e9"}}"#;
    vec![
        format!("{line}\n{{\"id\": 12345678901234567890}}").into(),
        format!("[\n{line},\n{{}}]").into(),
    ]
}

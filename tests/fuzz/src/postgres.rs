//! What a PostgreSQL server sends: the messages of `pgoutput`, and a binary copy.
//!
//! An input's first byte chooses the type of a column that follows the table's key.

use anyhow::{Context, Result, anyhow};
use freshlake::arrow::array::RecordBatch;
use freshlake_source_postgres::internal::{
    ChangeDecoder, Column, CopyDecoder, Decimal, Mapping, Message, Scalar, Undecodable,
};

/// A type, and one of its values as the stream prints it and as a copy sends it.
struct Sample {
    mapping: Mapping,
    text: &'static str,
    copied: &'static [u8],
}

const fn scalar(scalar: Scalar, text: &'static str, copied: &'static [u8]) -> Sample {
    Sample { mapping: Mapping::Scalar(scalar), text, copied }
}

/// A copy has the server print its lists.
const fn list(element: Scalar, text: &'static str) -> Sample {
    Sample { mapping: Mapping::List { element, delimiter: b',' }, text, copied: text.as_bytes() }
}

const MONEY: Scalar = Scalar::Decimal(Decimal { precision: 9, scale: 2 });
const WIDEST: Scalar = Scalar::Decimal(Decimal { precision: 38, scale: 0 });

const SAMPLES: [Sample; 19] = [
    scalar(Scalar::Boolean, "t", &[1]),
    scalar(Scalar::Short, "-7", &[0, 7]),
    scalar(Scalar::Integer, "70000", &[0, 1, 0, 7]),
    scalar(Scalar::Long, "9223372036854775807", &[1; 8]),
    scalar(Scalar::Oid, "4294967295", &[255; 4]),
    scalar(Scalar::Float, "-Infinity", &[0x3F, 0x80, 0, 0]),
    scalar(Scalar::Double, "1.5e-300", &[0x3F; 8]),
    scalar(MONEY, "-12.50", &[0, 2, 0, 0, 0x40, 0, 0, 2, 0, 12, 0x13, 0x88]),
    scalar(WIDEST, "10000", &[0, 1, 0, 1, 0, 0, 0, 0, 0, 1]),
    scalar(Scalar::Date, "2026-01-31", &[0, 0, 1, 0]),
    scalar(Scalar::Timestamp, "2026-01-31 10:00:00.25", &[0, 0, 1, 0, 0, 0, 0, 0]),
    scalar(Scalar::TimestampWithZone, "2026-01-31 10:00:00+00", &[0, 0, 1, 0, 0, 0, 0, 0]),
    scalar(Scalar::Binary, r"\x00ff", &[0, 255]),
    scalar(Scalar::Text, "é", "é".as_bytes()),
    scalar(Scalar::Printed, "(1,2)", b"(1,2)"),
    list(Scalar::Text, r#"{a,"b,\"c\"",NULL}"#),
    list(Scalar::Long, "{1,NULL,-3}"),
    list(MONEY, "{1.25}"),
    list(Scalar::Binary, r#"{"\\x00"}"#),
];

/// The columns that an input chooses, and the rest of the input.
fn split_columns(bytes: &[u8]) -> Result<([Column; 2], &[u8])> {
    let (&choice, rest) = bytes.split_first().context("it is empty")?;
    let column = |name: &str, number, mapping| Column {
        name: name.into(),
        number,
        type_oid: 0,
        type_modifier: -1,
        mapping,
    };
    let key = column("id", 1, Mapping::Scalar(Scalar::Text));
    let value = column("value", 2, SAMPLES[usize::from(choice) % SAMPLES.len()].mapping);
    Ok(([key, value], rest))
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn refusal(cause: Undecodable) -> anyhow::Error {
    anyhow!("{cause:?}")
}

fn check_arrays(rows: &RecordBatch) {
    for column in rows.columns() {
        column.to_data().validate_full().expect("a decoder builds valid arrays");
    }
}

pub fn pgoutput_seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![
        b"\0R\0\0\0\x09public\0t\0d\0\x01\x01id\0\0\0\0\x17\xFF\xFF\xFF\xFF".to_vec(),
        b"\0T\0\0\0\x01\0\0\0\0\x09".to_vec(),
        b"\0U\0\0\0\x09K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u".to_vec(),
        b"\0D\0\0\0\x09K\0\x02t\0\0\0\x011n".to_vec(),
    ];
    for (choice, sample) in (0_u8..).zip(&SAMPLES) {
        let insert = b"I\0\0\0\x09N\0\x02t\0\0\0\x011t";
        seeds.push([&[choice][..], insert, &sized(sample.text.as_bytes())].concat());
    }
    seeds
}

/// Parses a message. If it is a change, it is decoded twice, so that a refusal has rows to spoil.
pub fn pgoutput(bytes: &[u8]) -> Result<()> {
    let (columns, message) = split_columns(bytes)?;
    let mut decoder = ChangeDecoder::new(&columns, vec![0]);
    let mut outcome = Ok(());
    for _ in 0..2 {
        if let Message::Change { change, .. } = Message::parse(message).map_err(refusal)? {
            outcome = outcome.and_then(|()| decoder.push(change));
        }
    }

    let changes = decoder.take().map_err(refusal)?;
    check_arrays(&changes.rows);
    assert_eq!(changes.rows.num_rows(), changes.kinds.len());
    drop(changes.into_batch());
    outcome.map_err(refusal)
}

pub fn copy_seeds() -> Vec<Vec<u8>> {
    let header: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
    let key: &[u8] = b"\0\x02\0\0\0\x011";
    let null: &[u8] = &[0xFF; 4];
    let trailer: &[u8] = &[0xFF; 2];
    let seed = |(choice, sample): (u8, &Sample)| {
        [&[choice], header, key, &sized(sample.copied), key, null, trailer].concat()
    };
    (0_u8..).zip(&SAMPLES).map(seed).collect()
}

pub fn copy(bytes: &[u8]) -> Result<()> {
    let (columns, data) = split_columns(bytes)?;
    let mut decoder = CopyDecoder::new(&columns);
    decoder.push(data).map_err(refusal)?;
    check_arrays(&decoder.finish().map_err(refusal)?);
    Ok(())
}

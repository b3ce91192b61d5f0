//! The tickets that a client gives the Flight SQL server, with their SQL and their Arrow messages.

use std::sync::Arc;

use anyhow::Result;
use freshlake::arrow::array::{
    ArrayRef, DictionaryArray, Int64Array, ListArray, RecordBatch, StringArray,
};
use freshlake::arrow::datatypes::{Int32Type, Int64Type};
use freshlake_server::internal::{open_ticket, ticket};

use crate::tables::RUNTIME;

pub fn seeds() -> Vec<Vec<u8>> {
    let values: [ArrayRef; 4] = [
        Arc::new(Int64Array::from(vec![7])),
        Arc::new(StringArray::from(vec!["é"])),
        Arc::new(DictionaryArray::<Int32Type>::from_iter(["a"])),
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1), None])])),
    ];
    let statements = [
        "SELECT a FROM s.t WHERE id = ?",
        "UPDATE t SET a = $1 WHERE b IN (1, 2.5)",
        "INSERT INTO t (a) VALUES (?)",
        "WITH x AS (SELECT $1 AS v) SELECT * FROM x JOIN t ON true LIMIT 1",
    ];

    let mut seeds =
        vec![br#"{"table": "t", "shard": "bucket-0", "from": 5, "follow": true}"#.to_vec()];
    for (sql, value) in statements.into_iter().zip(values) {
        let parameters = RecordBatch::try_from_iter([("1", value)]).expect("it is one column");
        seeds.push(RUNTIME.block_on(ticket(sql, parameters)).expect("it can be encoded"));
    }
    seeds
}

pub fn accepts(bytes: &[u8]) -> Result<()> {
    Ok(RUNTIME.block_on(open_ticket(bytes))?)
}

//! Short ways to define a table, to change it, and to look at the result.

use freshlake::arrow::datatypes::{DataType, FieldRef};
use freshlake::{AlterReport, Alteration, Mode, TableDefinition, parse_schema};

use crate::support::rig::{Rig, keyed};

/// A table with these columns in one bucket, keyed by `id` unless the mode is append.
pub fn defined(mode: Mode, columns: &str) -> TableDefinition {
    match mode {
        Mode::Append => TableDefinition::new(parse_schema(columns).unwrap()).buckets(1),
        _ => keyed(columns).mode(mode),
    }
}

/// One column, as in `c long`.
pub fn field(column: &str) -> FieldRef {
    parse_schema(column).unwrap().fields()[0].clone()
}

pub fn widening(column: &str) -> Alteration {
    Alteration::new().widen_column(column, DataType::Int64)
}

pub async fn alter(rig: &Rig, alteration: Alteration) -> AlterReport {
    Box::pin(rig.table.alter(alteration)).await.unwrap()
}

pub async fn restore(rig: &Rig, version: u64) {
    Box::pin(rig.table.restore(version)).await.unwrap();
}

pub async fn latest_version(rig: &Rig) -> u64 {
    rig.table.snapshot().await.unwrap().version().get()
}

/// A property of the latest version, as a new process reads it.
pub async fn property(rig: &Rig, name: &str) -> Option<String> {
    rig.open().await.config().properties().get(name).cloned()
}

/// The paths of the latest version's data files, sorted.
pub async fn live_files(rig: &Rig) -> Vec<String> {
    let snapshot = rig.table.snapshot().await.unwrap();
    let mut paths: Vec<String> = snapshot.files().map(|file| file.path).collect();
    paths.sort();
    paths
}

pub async fn assert_sound(rig: &Rig) {
    let report = Box::pin(rig.table.verify()).await.unwrap();
    assert!(report.problems.is_empty(), "{report:?}");
}

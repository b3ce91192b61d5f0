//! Random rows, writes and table layouts. To change the order of the draws here changes what the
//! seed of every test does.

use fastrand::Rng;
use freshlake::{Mode, RowKind, TableDefinition};

use crate::support::fixture::{Row, definition};
use crate::support::model::Change;

/// Two of them must be escaped in a path.
const PARTITIONS: [&str; 3] = ["a", "b/c", "é ="];

/// A kind that is listed twice is drawn twice as often.
const KEYED_ROW_KINDS: [RowKind; 6] = [
    RowKind::Insert,
    RowKind::Insert,
    RowKind::UpdateAfter,
    RowKind::UpdateAfter,
    RowKind::UpdateBefore,
    RowKind::Delete,
];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A row with one of a few keys, so that rows often replace each other.
pub fn random_row(rng: &mut Rng) -> Row {
    let s = (rng.u8(..4) > 0).then(|| rng.alphabetic().to_string());
    let p = pick(rng, &PARTITIONS).to_owned();
    let id = rng.i64(-3..12);
    let v = (rng.u8(..6) > 0).then(|| rng.i64(0..20));
    Row { p, id, v, s }
}

/// The rows of one write. A table without a key takes only inserts.
pub fn random_changes(rng: &mut Rng, is_keyed: bool) -> Vec<Change> {
    let count = rng.usize(1..14);
    let mut changes = Vec::new();
    for _ in 0..count {
        let kind = if is_keyed { pick(rng, &KEYED_ROW_KINDS) } else { RowKind::Insert };
        let row = random_row(rng);
        changes.push(Change { kind, row });
    }
    changes
}

/// A table of any layout, with files, row groups and pages of a few rows.
pub fn random_definition(rng: &mut Rng, mode: Mode) -> TableDefinition {
    let mut layout = definition(mode)
        .buckets(rng.u32(1..4))
        .property("freshlake.rowGroupRows", rng.u8(3..9).to_string())
        .property("freshlake.pageRows", "2")
        .property("freshlake.targetFileBytes", pick(rng, &["300", "1000000"]))
        .property("delta.checkpointInterval", rng.u8(2..7).to_string());
    if rng.bool() {
        layout = layout.property("freshlake.bloomFilterColumns", "v");
    }
    if rng.bool() {
        layout = layout.partition_by(["p"]);
    }
    layout
}

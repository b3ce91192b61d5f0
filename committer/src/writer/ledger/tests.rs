use arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake_core::internal::merge::Masks;
use freshlake_store_api::{
    Bucket, KIND_COLUMN, OFFSET_COLUMN, OffsetRange, SegmentId, StoredBatch,
};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// One row, at this offset.
    Write(i64),
    Seal,
    Issue,
    /// The table is seen to have this epoch number and this watermark.
    Table {
        number: u64,
        watermark: i64,
    },
    Reclaim,
}

use Step::*;

fn id() -> ShardId {
    ShardId::new("", Bucket::new(0))
}

fn offset(value: i64) -> Offset {
    Offset::new(value).unwrap()
}

fn one_row(offset: i64) -> Part {
    let kinds: ArrayRef = Arc::new(Int8Array::from(vec![0]));
    let offsets: ArrayRef = Arc::new(Int64Array::from(vec![offset]));
    let rows = RecordBatch::try_from_iter([(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets)]);
    let batch = StoredBatch::try_new(rows.unwrap()).unwrap();
    Part { shard: id(), batch, masks: Masks::default() }
}

fn moving(from: Option<i64>, to: i64) -> Positions {
    Positions { values: [("source".into(), to)].into(), expected: [("source".into(), from)].into() }
}

/// A ledger with one shard that began at watermark 10.
fn after(steps: &[Step]) -> Ledger<()> {
    let mut ledger = Ledger::new("writer".into(), Role::Owner, Health::default());
    let offsets = OffsetRange::new(offset(10), offset(10));
    let recovered = Recovered { offsets, min_columns: 0, masks: Masks::default() };
    ledger.add_shard(id(), Shard::new((), recovered));
    for &step in steps {
        match step {
            Write(offset) => ledger.record(1, vec![one_row(offset)], &Positions::default()),
            Seal => {
                // The envelope is wrong on purpose: no offset may come from a store.
                let segment = SealedSegment::new(SegmentId::new(0), OffsetRange::ALL, 1);
                ledger.seal(vec![(id(), segment)]);
            }
            Issue => ledger.issue(&ledger.next_epoch()),
            Table { number, watermark } => {
                ledger.retire_epochs(number, Version::new(1));
                ledger.check_watermarks(|_| offset(watermark));
            }
            Reclaim => {
                for due in ledger.reclaimable() {
                    ledger.note_reclaimed(&due.shard, due.watermark);
                }
            }
        }
    }
    ledger
}

#[test]
fn each_step_moves_one_offset() {
    let committed = Table { number: 1, watermark: 16 };
    // Reclaimed, watermark, sealed and next.
    let cases: [(&[Step], [i64; 4]); 7] = [
        (&[Write(15)], [10, 10, 10, 16]),
        (&[Write(15), Seal, Write(20)], [10, 10, 16, 21]),
        (&[Write(15), Seal, Issue, Reclaim], [10, 10, 16, 16]),
        (&[Write(15), Seal, Issue, committed], [10, 16, 16, 16]),
        (&[Write(15), Seal, Issue, committed, Reclaim], [16, 16, 16, 16]),
        (&[Write(15), Seal, Issue, Write(20), Seal, Issue, committed], [10, 16, 21, 21]),
        (&[Write(12), Seal, Write(15), Seal, Issue, committed], [10, 16, 16, 16]),
    ];
    for (steps, expected) in cases {
        let ledger = after(steps);
        let found = ledger.shards[&id()].offsets();
        assert_eq!(found, expected.map(offset), "{steps:?}");
        assert!(ledger.check_open().is_ok(), "{steps:?}");
    }
}

#[test]
fn a_watermark_that_no_epoch_explains_fences_for_good() {
    let cases: [&[Step]; 3] = [
        &[Table { number: 0, watermark: 11 }],
        // Another writer has committed the very offsets that this one has issued.
        &[Write(15), Seal, Issue, Table { number: 0, watermark: 16 }],
        &[Table { number: 0, watermark: 11 }, Table { number: 0, watermark: 10 }],
    ];
    for steps in cases {
        assert!(matches!(after(steps).check_open(), Err(Error::Fenced { .. })), "{steps:?}");
    }
}

#[test]
fn a_seal_during_a_prepare_goes_to_the_next_epoch() {
    let mut ledger = after(&[Write(15), Seal]);
    let first = ledger.next_epoch();
    ledger.record(1, Vec::new(), &moving(None, 7));
    ledger.seal(Vec::new());
    ledger.issue(&first);

    let second = ledger.next_epoch();
    assert!(first.positions().is_empty());
    assert_eq!(second.number, 2);
    assert_eq!(second.ranges().count(), 0);
    assert_eq!(second.positions(), moving(None, 7));
}

#[test]
fn only_the_oldest_uncommitted_move_is_held_against_the_table() {
    for (in_table, is_open) in [(Some(3), true), (Some(5), false), (None, false)] {
        let mut ledger = after(&[]);
        ledger.record(1, Vec::new(), &moving(Some(3), 5));
        ledger.seal(Vec::new());
        ledger.record(1, Vec::new(), &moving(Some(5), 8));
        assert_eq!(ledger.position("source"), Some(8));

        ledger.check_positions(|_| in_table);
        assert_eq!(ledger.check_open().is_ok(), is_open, "{in_table:?}");
    }
}

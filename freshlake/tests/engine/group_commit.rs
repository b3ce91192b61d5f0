//! What goes on while a store is slow to take a write. Time is paused, so nothing here waits.

use std::sync::Arc;
use std::time::Duration;

use freshlake::{Error, Mode, TableDefinition, WriteBatch, WriteReceipt, Writer};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::assert_error;
use crate::support::clock::HOUR;
use crate::support::fixture::*;
use crate::support::gated_store::Gate;

type RunningWrite = JoinHandle<freshlake::Result<WriteReceipt>>;

async fn gated_writer(gate: &Gate, definition: TableDefinition) -> Arc<Writer> {
    let table = table_with(definition).await;
    Arc::new(table.writer(manual().store(gate.factory())).await.unwrap())
}

/// Paused time moves on only when no task can, so this returns once all have ended or are waiting.
async fn run_other_tasks() {
    sleep(Duration::from_millis(1)).await;
}

/// Starts the writes on tasks of their own, each once the one before has got as far as it can.
async fn start_writes(
    writer: &Arc<Writer>,
    batches: impl IntoIterator<Item = WriteBatch>,
) -> Vec<RunningWrite> {
    let mut writes = Vec::new();
    for batch in batches {
        let writer = writer.clone();
        writes.push(tokio::spawn(async move { writer.write(batch).await }));
        run_other_tasks().await;
    }
    writes
}

async fn outcomes_of(writes: Vec<RunningWrite>) -> Vec<freshlake::Result<WriteReceipt>> {
    let mut outcomes = Vec::new();
    for write in writes {
        outcomes.push(timeout(HOUR, write).await.unwrap().unwrap());
    }
    outcomes
}

#[tokio::test(start_paused = true)]
async fn a_view_returns_while_a_write_is_held_and_has_none_of_it() {
    for mode in KEYED {
        let gate = Gate::default();
        let writer = gated_writer(&gate, definition(mode).buckets(4)).await;
        let old_rows = Vec::from_iter((0..32).map(|id| (id, 0)));
        let new_rows = Vec::from_iter((0..40).map(|id| (id, 1)));
        writer.write(rows(old_rows.clone())).await.unwrap();
        gate.take_batch_rows();

        gate.close();
        let writes = start_writes(&writer, [upserts(new_rows.clone())]).await;
        assert_eq!(gate.take_batch_rows().len(), 4, "all stores are written at once");
        let view = timeout(HOUR, writer.view()).await.unwrap().unwrap();
        assert_eq!(pairs(&view).await, old_rows);
        assert_eq!(view.scan().count().await.unwrap(), 32);
        assert_eq!(to_rows(&view.get(&keys(0..40)).await.unwrap()).len(), 32);
        assert!(!writes[0].is_finished());

        gate.open();
        assert!(outcomes_of(writes).await[0].is_ok());
        assert_eq!(visible(&writer).await, new_rows);
        assert_eq!(pairs(&view).await, old_rows);
    }
}

#[tokio::test(start_paused = true)]
async fn the_writes_that_wait_for_a_store_reach_it_as_one_batch_in_their_order() {
    for mode in MODES {
        let gate = Gate::default();
        let writer = gated_writer(&gate, definition(mode)).await;
        gate.close();
        // Each write has a key of its own, and the key 0.
        let writes = start_writes(&writer, (1..=16).map(|id| upserts([(id, id), (0, id)]))).await;
        assert!(!writes.iter().any(JoinHandle::is_finished));

        gate.open();
        for (number, outcome) in (1_u64..).zip(outcomes_of(writes).await) {
            let receipt = outcome.unwrap();
            assert_eq!((receipt.number, receipt.rows), (number, 2));
        }
        assert_eq!(gate.take_batch_rows(), [2, 30]);

        let first_kept = if mode == Mode::Append { 1 } else { 16 };
        let mut expected = Vec::from_iter((first_kept..=16).map(|id| (0, id)));
        expected.extend((1..=16).map(|id| (id, id)));
        assert_eq!(visible(&writer).await, expected);
        writer.commit().await.unwrap();
        assert_eq!(committed(writer.table()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_write_costs_the_others_of_its_group_nothing() {
    for mode in MODES {
        let gate = Gate::default();
        let writer = gated_writer(&gate, definition(mode)).await;
        gate.close();
        let batches = [
            upserts([(1, 1)]),
            upserts([(2, 2)]).offsets([10]).move_position("file", None, 5),
            // These two are wrong only because of the write before them, which is in their group.
            upserts([(8, 8)]).offsets([10]).move_position("file", Some(5), 6),
            upserts([(9, 9)]).move_position("file", None, 7),
            upserts([(3, 3)]).move_position("file", Some(5), 8),
        ];
        let writes = start_writes(&writer, batches).await;

        gate.open();
        let mut outcomes = outcomes_of(writes).await;
        assert_error!(outcomes.remove(3), Error::PositionMoved { found: Some(5), .. });
        assert_error!(outcomes.remove(2), Error::InvalidRow { row: 0, .. });
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
        assert_eq!(gate.take_batch_rows(), [1, 2]);

        writer.commit().await.unwrap();
        assert_eq!(committed(writer.table()).await, [(1, 1), (2, 2), (3, 3)]);
        assert_eq!(writer.table().last_snapshot().source_position("file"), Some(8));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stops_waiting_strands_no_other() {
    let gate = Gate::default();
    let writer = gated_writer(&gate, definition(Mode::PrimaryKey)).await;
    gate.close();
    let mut writes = start_writes(&writer, [upserts([(1, 1)]), upserts([(2, 2)])]).await;
    writes.remove(0).abort();
    run_other_tasks().await;

    gate.open();
    assert!(outcomes_of(writes).await[0].is_ok());
    writer.close().await.unwrap();
    assert_eq!(committed(writer.table()).await, [(1, 1), (2, 2)]);
}

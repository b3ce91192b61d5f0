//! One memory budget for several tables. Time is paused, so nothing here waits.

use freshlake::{Error, MemoryBudget, Mode, StageOptions, Table, WriteBatch, WriterOptions};

use crate::assert_error;
use crate::support::clock::{Clock, HOUR};
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;

/// Half of it is for uncommitted rows.
const BUDGET_BYTES: u64 = 16_000;

async fn table_within(budget: &MemoryBudget, mode: Mode) -> Table {
    Table::create(in_memory().memory_budget(budget), definition(mode)).await.unwrap()
}

/// A batch that is larger than the whole budget, and so fits only while no other rows are held.
fn large_batch() -> WriteBatch {
    upserts((0..1000).map(|id| (id, 0)))
}

#[tokio::test(start_paused = true)]
async fn an_idle_writer_is_made_to_commit_for_the_writer_of_another_table() {
    for mode in MODES {
        let budget = MemoryBudget::new(BUDGET_BYTES);
        let options = WriterOptions::new().commit_interval(HOUR);
        let idle = table_within(&budget, mode).await.writer(options.clone()).await.unwrap();
        let busy = table_within(&budget, mode).await.writer(options).await.unwrap();
        idle.write(large_batch()).await.unwrap();
        assert_eq!(committed(idle.table()).await, []);

        busy.write(rows([(1, 1)])).await.unwrap();
        assert_eq!(committed(idle.table()).await.len(), 1000);
        assert_eq!(busy.metrics().writes_delayed, 1);
        assert_eq!(busy.metrics().commits, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_manual_writer_keeps_its_share_until_its_caller_commits() {
    let budget = MemoryBudget::new(BUDGET_BYTES);
    let holder = writer(&table_within(&budget, Mode::Append).await).await;
    let other = writer(&table_within(&budget, Mode::Append).await).await;
    holder.write(large_batch()).await.unwrap();

    assert_error!(
        other.write(rows([(1, 1)])).await,
        Error::BudgetFull { budget_bytes, .. } if budget_bytes == BUDGET_BYTES / 2
    );
    assert_eq!(committed(holder.table()).await, []);

    holder.commit().await.unwrap();
    other.write(rows([(2, 2)])).await.unwrap();
    assert_eq!(visible(&other).await, [(2, 2)]);
}

#[tokio::test]
async fn rows_count_until_their_holder_is_gone() {
    let budget = MemoryBudget::new(BUDGET_BYTES);
    let table = table_within(&budget, Mode::Append).await;

    let abandoned = writer(&table).await;
    abandoned.write(large_batch()).await.unwrap();
    assert!(budget.used_bytes() > BUDGET_BYTES);
    abandoned.abandon().await.unwrap();
    assert_eq!(budget.used_bytes(), 0);

    let dropped = writer(&table).await;
    dropped.write(large_batch()).await.unwrap();
    drop(dropped);
    assert_eq!(budget.used_bytes(), 0);

    let mut staging = table.stage(StageOptions::new()).await.unwrap();
    staging.write(rows([(1, 1)])).await.unwrap();
    assert!(budget.used_bytes() > 0);
    staging.abandon().await;
    assert_eq!(budget.used_bytes(), 0);
}

#[tokio::test]
async fn the_caches_of_tables_with_the_same_file_names_do_not_mix() {
    for mode in KEYED {
        let budget = MemoryBudget::new(64 << 20);
        let mut tables = Vec::new();
        for first_id in [0, 2] {
            // Clocks with one seed give the same ids, from which files get their names.
            let store = FaultyStore::default();
            let location = store.location().with_env(Clock::install(&store, 0));
            let table = Table::create(location.memory_budget(&budget), definition(mode)).await;
            let table = table.unwrap();
            put(&writer(&table).await, (first_id..first_id + 4).map(|id| (id, first_id))).await;
            tables.push(table);
        }
        assert_eq!(files(&tables[0], ".parquet").await, files(&tables[1], ".parquet").await);

        // The key 3 is the last row of one table's file, and the second of the other's.
        for table in &tables {
            put(&writer(table).await, [(3, 9)]).await;
        }
        assert_eq!(committed(&tables[0]).await, [(0, 0), (1, 0), (2, 0), (3, 9)]);
        assert_eq!(committed(&tables[1]).await, [(2, 2), (3, 9), (4, 2), (5, 2)]);
        assert!(budget.used_bytes() > 0);
    }
}

//! Commits that replace a table's rows, and perhaps its definition.

use freshlake::{
    CommitOptions, CommitOutcome, Error, FeedOptions, Mode, StageOptions, Table, TableDefinition,
    Version, parse_schema,
};

use crate::assert_error;
use crate::support::changes::{RowChange, changes_of, replay};
use crate::support::delta_log::fail_entry_puts;
use crate::support::faulty_store::{Fault, FaultyStore};
use crate::support::fixture::*;
use crate::support::staging::{stage, stage_with};
use crate::support::stores::StoreKind;

fn overwrite() -> CommitOptions {
    CommitOptions::new().overwrite()
}

/// The fixture's table with one more column, in three buckets.
fn wider(mode: Mode) -> TableDefinition {
    let schema = parse_schema("p string, id long, v long, s string, extra long").unwrap();
    let definition = TableDefinition::new(schema).mode(mode).buckets(3);
    if mode == Mode::Append { definition } else { definition.key(["id", "p"]) }
}

/// Gives the table a definition, and these rows in place of its own.
async fn redefine(
    table: &Table,
    definition: TableDefinition,
    pairs: impl IntoIterator<Item = (i64, i64)>,
) {
    let options = StageOptions::new().definition(definition.clone());
    let values = [stage_with(table, options, [upserts(pairs)]).await];
    table.commit_staged(&values, CommitOptions::new().redefine(definition)).await.unwrap();
}

#[tokio::test]
async fn it_replaces_every_row_that_the_table_has_when_it_commits() {
    for mode in MODES {
        let table = table(mode).await;
        let writer = writer(&table).await;
        put(&writer, [(1, 0), (2, 0)]).await;
        let values = [stage(&table, [(2, 1)]).await, stage(&table, [(4, 1)]).await];
        put(&writer, [(3, 0)]).await;

        let outcome = table.commit_staged(&values, overwrite()).await.unwrap();
        assert_eq!(outcome, CommitOutcome::Committed(Version::new(3)));
        assert_eq!(committed(&table).await, [(2, 1), (4, 1)]);
        assert_eq!(pairs(&table.view_at(2).await.unwrap()).await, [(1, 0), (2, 0), (3, 0)]);
    }
}

#[tokio::test]
async fn a_truncate_keeps_positions_and_the_tails_of_writers() {
    for mode in MODES {
        let table = table(mode).await;
        let writer = writer(&table).await;
        writer.write(upserts([(1, 1)]).move_position("file", None, 5)).await.unwrap();
        writer.commit().await.unwrap();
        writer.write(rows([(2, 2)])).await.unwrap();

        table.commit_staged(&[], overwrite()).await.unwrap();
        let snapshot = table.snapshot().await.unwrap();
        assert_eq!(snapshot.files().count(), 0);
        assert_eq!(snapshot.source_position("file"), Some(5));

        writer.close().await.unwrap();
        assert_eq!(committed(&table).await, [(2, 2)]);
    }
}

#[tokio::test]
async fn one_that_is_repeated_under_its_epoch_removes_nothing() {
    let table = table(Mode::Append).await;
    let options = overwrite().epoch("job", 1);
    table.commit_staged(&[], options.clone()).await.unwrap();
    let writer = writer(&table).await;
    put(&writer, [(1, 1)]).await;
    writer.write(rows([(2, 2)])).await.unwrap();

    table.commit_staged(&[], options.clone()).await.unwrap();
    writer.commit_staged(&[], options).await.unwrap();
    writer.close().await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1), (2, 2)]);
}

#[tokio::test]
async fn an_append_only_table_refuses_it() {
    let table = table_with(definition(Mode::Append).property("delta.appendOnly", "true")).await;
    put(&writer(&table).await, [(1, 1)]).await;
    assert_error!(table.commit_staged(&[], overwrite()).await, Error::Unsupported { .. });
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[tokio::test]
async fn a_writers_own_drops_its_tail_in_the_same_version() {
    for mode in MODES {
        for options in [manual(), manual().anonymous(), manual().shared()] {
            let table = table(mode).await;
            let writer = table.writer(options).await.unwrap();
            put(&writer, [(1, 1)]).await;
            writer.write(upserts([(2, 2)]).move_position("slot", None, 5)).await.unwrap();

            let values = [stage(&table, [(3, 3)]).await];
            let options = overwrite().move_position("slot", Some(5), 9);
            let outcome = writer.commit_staged(&values, options).await.unwrap();
            assert_eq!(outcome, CommitOutcome::Committed(Version::new(2)));
            assert_eq!(visible(&writer).await, [(3, 3)]);

            writer.write(upserts([(4, 4)]).move_position("slot", Some(9), 12)).await.unwrap();
            writer.close().await.unwrap();
            assert_eq!(committed(&table).await, [(3, 3), (4, 4)]);
        }
    }
}

#[tokio::test]
async fn a_writers_own_that_is_refused_keeps_its_tail() {
    let table = table(Mode::PrimaryKey).await;
    let writer = writer(&table).await;
    writer.write(rows([(1, 1)])).await.unwrap();

    let wrong_position = overwrite().move_position("slot", Some(5), 9);
    assert_error!(writer.commit_staged(&[], wrong_position).await, Error::PositionMoved { .. });
    let redefinition = CommitOptions::new().redefine(wider(Mode::PrimaryKey));
    assert_error!(writer.commit_staged(&[], redefinition).await, Error::InvalidArgument { .. });

    writer.close().await.unwrap();
    assert_eq!(committed(&table).await, [(1, 1)]);
}

#[tokio::test]
async fn a_durable_tail_does_not_come_back_after_a_writers_own_whose_reply_was_lost() {
    for store_kind in StoreKind::DURABLE {
        let folder = tempfile::tempdir().unwrap();
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(Mode::Append)).await.unwrap();
        let writer = table.writer(store_kind.manual_options(folder.path()).await).await.unwrap();
        writer.write(rows([(1, 1)])).await.unwrap();

        let values = [stage(&table, [(2, 2)]).await];
        fail_entry_puts(&store, Fault::After);
        assert_error!(
            writer.commit_staged(&values, overwrite()).await,
            Error::CommitUnknown { .. }
        );
        store.heal();
        drop(writer);

        let writer = table.writer(store_kind.manual_options(folder.path()).await).await.unwrap();
        assert_eq!(visible(&writer).await, [(2, 2)]);
    }
}

#[tokio::test]
async fn a_new_definition_stops_a_writer_of_the_old_one() {
    for old_mode in MODES {
        for new_mode in MODES {
            let table = table(old_mode).await;
            let id = table.config().id().clone();
            let old_writer = table
                .writer(freshlake::WriterOptions::new().manual_commits().shared())
                .await
                .unwrap();
            put(&old_writer, [(1, 1)]).await;
            old_writer.write(rows([(2, 2)])).await.unwrap();

            redefine(&table, wider(new_mode), [(3, 3), (4, 4)]).await;
            assert_error!(old_writer.commit().await, Error::WriterStopped { .. });
            let config = table.config();
            assert_eq!(config.id(), &id);
            assert_eq!(config.mode(), new_mode);
            assert_eq!(config.buckets(), 3);
            assert_eq!(config.schema().fields().len(), 5);

            put(&writer(&table).await, [(4, 5)]).await;
            let expected = if new_mode == Mode::Append {
                vec![(3, 3), (4, 4), (4, 5)]
            } else {
                vec![(3, 3), (4, 5)]
            };
            assert_eq!(committed(&table).await, expected);
            assert!(table.verify().await.unwrap().problems.is_empty());
        }
    }
}

#[tokio::test]
async fn a_table_with_watermarks_may_change_its_columns_but_not_its_routing() {
    let table = table(Mode::PrimaryKey).await;
    let owner = writer(&table).await;
    put(&owner, [(1, 1)]).await;

    let other_buckets = CommitOptions::new().redefine(wider(Mode::PrimaryKey));
    assert_error!(table.commit_staged(&[], other_buckets).await, Error::Unsupported { .. });
    assert_eq!(committed(&table).await, [(1, 1)]);

    let config = table.config();
    let narrower = TableDefinition::new(parse_schema("p string, id long, v long").unwrap())
        .key(config.key())
        .partition_by(config.partition_by())
        .buckets(config.buckets());
    table.commit_staged(&[], CommitOptions::new().redefine(narrower)).await.unwrap();
    assert_eq!(table.config().schema().fields().len(), 3);
    assert_error!(owner.write(rows([(2, 2)])).await, Error::WriterStopped { .. });
}

#[tokio::test]
async fn a_value_is_committed_only_under_the_definition_that_it_was_staged_for() {
    let table = table(Mode::PrimaryKey).await;
    let definition = wider(Mode::PrimaryKey);
    let for_old = [stage(&table, [(1, 1)]).await];
    let options = StageOptions::new().definition(definition.clone());
    let for_new = [stage_with(&table, options, [upserts([(2, 2)])]).await];

    assert_error!(table.commit_staged(&for_new, overwrite()).await, Error::Unsupported { .. });
    assert_error!(
        table.commit_staged(&for_old, CommitOptions::new().redefine(definition)).await,
        Error::Unsupported { .. }
    );
    assert_eq!(table.snapshot().await.unwrap().version().get(), 0);
}

#[tokio::test]
async fn an_open_change_feed_leads_across_a_new_definition_and_a_truncate() {
    for mode in MODES {
        let table = table(mode).await;
        let mut feed = table.changes(FeedOptions::new().start_at(1)).await.unwrap();
        let mut next_changes = async || {
            let mut changes = Vec::new();
            while let Some(page) = feed.next_page().await.unwrap() {
                changes.extend(changes_of(&page.changes));
            }
            changes.sort();
            changes
        };

        let mut copy = Vec::new();
        let first = [stage(&table, [(1, 1), (2, 2)]).await];
        table.commit_staged(&first, CommitOptions::new()).await.unwrap();
        replay(&mut copy, next_changes().await);

        redefine(&table, wider(mode), [(2, 5), (3, 3)]).await;
        replay(&mut copy, next_changes().await);
        assert_eq!(copy, [Row::new(2, 5), Row::new(3, 3)], "{mode}");

        table.commit_staged(&[], overwrite()).await.unwrap();
        let deletes = [Row::new(2, 5), Row::new(3, 3)].map(|row| RowChange::delete(3, row));
        assert_eq!(next_changes().await, deletes, "{mode}");
    }
}

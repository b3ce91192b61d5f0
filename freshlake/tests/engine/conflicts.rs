//! Deletes, updates, stream commits and compactions that meet in a file.

use freshlake::futures::FutureExt;
use freshlake::internal::Composition;
use freshlake::{
    CompactOptions, ConflictRules, Error, Expr, Mode, PendingCompaction, PendingEdit, Table,
    Writer, col, lit,
};
use serde_json::json;

use crate::assert_error;
use crate::support::delta_log::{is_entry_put, read_entry, replace_in_entry, write_entry};
use crate::support::faulty_store::FaultyStore;
use crate::support::fixture::*;

/// Ids 0 to 8 with the value 0, in three files whose keys interleave.
struct Scene {
    mode: Mode,
    store: FaultyStore,
    table: Table,
    writer: Writer,
}

impl Scene {
    async fn new(mode: Mode) -> Self {
        let store = FaultyStore::default();
        let table = Table::create(store.location(), definition(mode)).await.unwrap();
        let writer = writer(&table).await;
        for file in 0..3 {
            put(&writer, [file, file + 3, file + 6].map(|id| (id, 0))).await;
        }
        Self { mode, store, table, writer }
    }

    async fn plan_delete(&self, ids: &[i64]) -> PendingEdit {
        self.table.plan_delete(col("id").is_in(ids.to_vec())).await.unwrap()
    }

    /// The update sets the value to 1.
    async fn plan_update(&self, ids: &[i64]) -> PendingEdit {
        self.table.plan_update([("v", lit(1))], col("id").is_in(ids.to_vec())).await.unwrap()
    }

    /// Writes a compaction's files, but does not commit it.
    async fn run_compaction(&self) -> PendingCompaction {
        self.table.plan_compaction(CompactOptions::new()).await.unwrap().run().await.unwrap()
    }

    async fn compact(&self) {
        assert!(self.run_compaction().await.commit(rules()).await.unwrap().files_removed > 0);
    }

    /// Asserts what the table holds. The picture has one character for each id from 0: its value,
    /// or `-` if it is gone.
    async fn expect(&self, picture: &str) {
        let expected: Vec<_> = picture
            .chars()
            .zip(0..)
            .filter_map(|(value, id)| Some((id, i64::from(value.to_digit(10)?))))
            .collect();

        let fresh = Table::open(self.store.healthy()).await.unwrap();
        assert_eq!(committed(&fresh).await, expected, "{}", self.mode);
        assert_eq!(fresh.verify().await.unwrap().problems, [""; 0]);
    }

    /// Asserts that the commit conflicts, and leaves the table as it was.
    async fn expect_conflict<T>(&self, commit: impl Future<Output = freshlake::Result<T>>) {
        let state =
            async || (self.table.snapshot().await.unwrap().version(), committed(&self.table).await);
        let before = state().await;
        assert_error!(commit.await, Error::Conflict { .. });
        assert_eq!(state().await, before);
    }
}

fn rules() -> ConflictRules {
    ConflictRules::new()
}

/// Commits an edit, which must change some row.
async fn commit_edit(edit: PendingEdit) {
    assert!(edit.commit(rules()).await.unwrap().rows > 0);
}

#[tokio::test]
async fn edits_of_other_rows_of_a_file_all_commit() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        for edit in [
            scene.plan_delete(&[0]).await,
            scene.plan_update(&[3, 1]).await,
            scene.plan_delete(&[6]).await,
            scene.plan_update(&[4]).await,
        ] {
            commit_edit(edit).await;
        }
        scene.expect("-10110-00").await;

        let edit = scene.plan_delete(&[2]).await;
        put(&scene.writer, [(if mode == Mode::Append { 9 } else { 5 }, 2)]).await;
        commit_edit(edit).await;
        scene.expect(if mode == Mode::Append { "-1-110-002" } else { "-1-112-00" }).await;
    }
}

#[tokio::test]
async fn edits_of_the_same_row_conflict() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        let first = scene.plan_update(&[0]).await;
        let deletes = scene.plan_delete(&[0, 1]).await;
        let updates = scene.plan_update(&[0, 2]).await;

        commit_edit(first).await;
        scene.expect_conflict(deletes.commit(rules())).await;
        scene.expect_conflict(updates.commit(rules())).await;
        assert_eq!(files(&scene.table, ".parquet").await.len(), 4, "the loser's file is removed");

        let late = scene.plan_delete(&[1]).await;
        if mode == Mode::Append {
            commit_edit(scene.plan_delete(&[1, 4, 7]).await).await
        } else {
            put(&scene.writer, [(1, 2)]).await
        }
        scene.expect_conflict(late.commit(rules())).await;
    }
}

#[tokio::test]
async fn a_row_inserted_meanwhile_is_not_deleted() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        let all = scene.table.plan_delete(lit(true)).await.unwrap();
        put(&scene.writer, [(9, 0)]).await;
        commit_edit(all).await;
        scene.expect("---------0").await;
    }
}

#[tokio::test]
async fn a_compaction_carries_the_deletions_that_beat_it() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        commit_edit(scene.plan_delete(&[1]).await).await;
        let compaction = scene.run_compaction().await;
        // One whole file, and part of one that already had a deletion.
        commit_edit(scene.plan_delete(&[0, 3, 6, 7]).await).await;
        commit_edit(scene.plan_update(&[5]).await).await;
        put(&scene.writer, [(if mode == Mode::Append { 9 } else { 8 }, 2)]).await;
        compaction.commit(rules()).await.unwrap();
        scene.expect(if mode == Mode::Append { "--0-01--02" } else { "--0-01--2" }).await;
    }
}

#[tokio::test]
async fn an_edit_follows_its_rows_through_compactions() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        commit_edit(scene.plan_delete(&[1]).await).await;
        let whole_and_part = scene.plan_delete(&[0, 3, 6, 7]).await;
        let update = scene.plan_update(&[5]).await;
        let last = scene.plan_delete(&[8]).await;

        scene.compact().await;
        // The output gains a deletion vector before the planned edits commit.
        commit_edit(scene.plan_delete(&[2]).await).await;
        commit_edit(whole_and_part).await;
        commit_edit(update).await;
        scene.compact().await;
        commit_edit(last).await;
        scene.expect("----01---").await;
    }
}

#[tokio::test]
async fn a_row_that_is_gone_from_the_output_conflicts() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        let before = scene.plan_delete(&[3]).await;
        let after = scene.plan_delete(&[4]).await;
        let compaction = scene.run_compaction().await;

        // Row 3 is replaced before the compaction commits, and row 4 after.
        commit_edit(scene.plan_update(&[3]).await).await;
        compaction.commit(rules()).await.unwrap();
        if mode == Mode::Append {
            commit_edit(scene.plan_update(&[4]).await).await
        } else {
            put(&scene.writer, [(4, 1)]).await
        }

        scene.expect_conflict(before.commit(rules())).await;
        scene.expect_conflict(after.commit(rules())).await;
        scene.expect("000110000").await;
    }
}

#[tokio::test]
async fn compactions_of_one_file_conflict_and_so_does_each_switched_off_direction() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        let second = scene.run_compaction().await;
        let third = scene.run_compaction().await;
        let edit = scene.plan_delete(&[4]).await;

        commit_edit(scene.plan_delete(&[0]).await).await;
        scene.expect_conflict(third.commit(rules().remap_compactions(false))).await;
        scene.compact().await;
        scene.expect_conflict(second.commit(rules())).await;
        scene.expect_conflict(edit.commit(rules().remap_edits(false))).await;
        scene.expect("-00000000").await;
    }
}

#[tokio::test]
async fn without_a_sound_and_pure_composition_an_edit_conflicts() {
    #[derive(Clone, Copy, Debug)]
    enum Flaw {
        Missing,
        Damaged,
        Untagged,
        ChangesData,
        UnexplainedOutput,
        UnexplainedSource,
    }

    /// Spoils the compaction of version 4.
    async fn spoil(scene: &Scene, flaw: Flaw) {
        let store = &scene.store;
        let path = files(&scene.table, ".bin").await.remove(0);
        let mut composition = Composition::from_bytes(&store.read(&path).await, &path).unwrap();
        match flaw {
            Flaw::Missing => store.remove(&path).await,
            Flaw::Damaged => store.write(&path, &composition.to_bytes()[..40]).await,
            Flaw::Untagged => replace_in_entry(store, 4, "freshlake.composition", "other").await,
            Flaw::ChangesData => {
                replace_in_entry(store, 4, "\"dataChange\":false", "\"dataChange\":true").await;
            }
            Flaw::UnexplainedOutput => {
                let (_path, row_count) = &mut composition.groups[0].outputs[0];
                *row_count += 1;
                store.write(&path, composition.to_bytes()).await;
            }
            Flaw::UnexplainedSource => {
                composition.groups[0].sources[0].path = "other".into();
                store.write(&path, composition.to_bytes()).await;
            }
        }
    }

    let flaws = [
        Flaw::Missing,
        Flaw::Damaged,
        Flaw::Untagged,
        Flaw::ChangesData,
        Flaw::UnexplainedOutput,
        Flaw::UnexplainedSource,
    ];
    for mode in MODES {
        for flaw in flaws {
            let scene = Scene::new(mode).await;
            let edit = scene.plan_delete(&[4]).await;

            // Another handle compacts, so that the edit's handle has to read the stored bytes.
            let other = Table::open(scene.store.location()).await.unwrap();
            other.compact(CompactOptions::new()).await.unwrap();
            spoil(&scene, flaw).await;

            scene.expect_conflict(edit.commit(rules())).await;
            assert_eq!(scene.table.delete(col("id").eq(4)).await.unwrap().rows, 1, "{flaw:?}");
        }
    }
}

#[tokio::test]
async fn another_writers_file_is_dealt_out_to_buckets_with_no_composition() {
    for mode in KEYED {
        let scene = Scene::new(mode).await;

        // Add the file of ids 0, 3 and 6 again without our tags, so those keys are there twice.
        let path = files(&scene.table, ".parquet").await.remove(0);
        scene.store.write("copy.parquet", scene.store.read(&path).await).await;
        let entry = read_entry(&scene.store, 1).await;
        let our_add = entry.lines().last().unwrap();
        let foreign_add = our_add.replace(&path, "copy.parquet").replace("freshlake.", "other.");
        write_entry(&scene.store, 4, &foreign_add).await;
        assert_eq!(scene.table.verify().await.unwrap().problems.len(), 1);
        put(&scene.writer, [(0, 2)]).await;

        let edit = scene.plan_delete(&[3]).await;
        let compaction = scene.run_compaction().await;
        put(&scene.writer, [(6, 2)]).await;
        scene.expect_conflict(compaction.commit(rules())).await;

        scene.compact().await;
        scene.expect_conflict(edit.commit(rules())).await;
        put(&scene.writer, [(3, 2)]).await;
        scene.expect("200200200").await;
    }
}

#[tokio::test]
async fn one_call_plans_again_after_a_conflict() {
    let scene = Scene::new(Mode::PrimaryKey).await;

    // Just before the first attempt to commit, a rival updates one of the same rows.
    let mut rival = Some(Table::open(scene.store.healthy()).await.unwrap());
    scene.store.pause(move |verb, path| {
        let rival = rival.take_if(|_| is_entry_put(verb, path))?;
        let update = async move {
            rival.update([("v", lit(5))], col("id").eq(0)).await.unwrap();
        };
        Some(update.boxed())
    });

    let increment = Expr::parse("v + 1").unwrap();
    let report = scene.table.update([("v", increment)], col("id").lt(2)).await.unwrap();
    assert_eq!(report.rows, 2);
    assert_eq!(report.replans, 1);
    scene.expect("610000000").await;
}

#[tokio::test]
async fn a_writers_own_edits_cover_its_tail_and_bad_ones_are_refused() {
    let scene = Scene::new(Mode::Deduplicate).await;
    scene.writer.write(rows([(9, 0)])).await.unwrap();
    assert_eq!(scene.writer.delete(col("id").gt(7)).await.unwrap().rows, 2);

    for (column, value) in [
        ("id", "1"),
        ("v", "'x'"),
        ("v", "1.5"),
        ("v", "s"),
        ("nope", "1"),
        ("_REALTIME_OFFSET", "1"),
        ("v", "9223372036854775807 + id"),
    ] {
        assert_error!(
            scene.writer.update([(column, Expr::parse(value).unwrap())], lit(true)).await,
            Error::InvalidExpression { .. }
        );
    }
    scene.expect("00000000").await;

    for (property, value) in
        [("delta.appendOnly", "true"), ("delta.enableDeletionVectors", "false")]
    {
        let table = table_with(definition(Mode::Append).property(property, value)).await;
        assert_error!(
            table.delete(lit(true)).await,
            Error::Unsupported { feature, .. } if feature == property
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_writer_keeps_its_file_count_bounded() {
    let table = table(Mode::PrimaryKey).await;
    let writer = table.writer(freshlake::WriterOptions::new()).await.unwrap();
    for id in 0..60 {
        put(&writer, [(id, id)]).await;
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        assert!(table.snapshot().await.unwrap().files().count() < 10);
    }
    assert_eq!(visible(&writer).await, (0..60).map(|id| (id, id)).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_compaction_writes_no_deletion_vector_into_a_table_without_them() {
    let store = FaultyStore::default();
    let definition = definition(Mode::Append).property("delta.enableDeletionVectors", "false");
    let table = Table::create(store.location(), definition).await.unwrap();
    for id in 0..2 {
        put(&writer(&table).await, [(id, 0)]).await;
    }
    let plan = table.plan_compaction(CompactOptions::new()).await.unwrap();
    let compaction = plan.run().await.unwrap();

    // Another engine removes one of the compacted files.
    let path = files(&table, ".parquet").await.pop();
    let remove = json!({"remove": {"path": path, "dataChange": true}});
    write_entry(&store, 3, &remove.to_string()).await;

    assert_error!(compaction.commit(rules()).await, Error::Conflict { .. });
    assert_eq!(committed(&table).await, [(0, 0)]);
}

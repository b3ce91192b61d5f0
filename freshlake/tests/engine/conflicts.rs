//! Deletes, updates, stream commits and compactions that meet in a file.

use freshlake::{
    CompactOptions, ConflictRules, Error, Expr, Mode, PendingCompaction, PendingEdit, Table,
    Writer, col, lit,
};

use crate::assert_error;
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

    async fn delete(&self, ids: &[i64]) -> PendingEdit {
        self.table.plan_delete(col("id").is_in(ids.to_vec())).await.unwrap()
    }

    /// Sets the value to 1.
    async fn update(&self, ids: &[i64]) -> PendingEdit {
        self.table.plan_update([("v", lit(1))], col("id").is_in(ids.to_vec())).await.unwrap()
    }

    async fn compaction(&self) -> PendingCompaction {
        self.table.plan_compaction(CompactOptions::new()).await.unwrap().run().await.unwrap()
    }

    async fn compact(&self) {
        assert!(self.compaction().await.commit(rules()).await.unwrap().files_removed > 0);
    }

    /// One character for each id: its value, or `-` if it is gone.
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

async fn done(edit: PendingEdit) {
    assert!(edit.commit(rules()).await.unwrap().rows > 0);
}

#[tokio::test]
async fn edits_of_other_rows_of_a_file_all_commit() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        for edit in [
            scene.delete(&[0]).await,
            scene.update(&[3, 1]).await,
            scene.delete(&[6]).await,
            scene.update(&[4]).await,
        ] {
            done(edit).await;
        }
        scene.expect("-10110-00").await;
        let edit = scene.delete(&[2]).await;
        put(&scene.writer, [(if mode == Mode::Append { 9 } else { 5 }, 2)]).await;
        done(edit).await;
        scene.expect(if mode == Mode::Append { "-1-110-002" } else { "-1-112-00" }).await;
    }
}

#[tokio::test]
async fn edits_of_the_same_row_conflict() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        let (first, deletes, updates) =
            (scene.update(&[0]).await, scene.delete(&[0, 1]).await, scene.update(&[0, 2]).await);
        done(first).await;
        scene.expect_conflict(deletes.commit(rules())).await;
        scene.expect_conflict(updates.commit(rules())).await;
        assert_eq!(files(&scene.table, ".parquet").await.len(), 4, "the loser's file is removed");
        let late = scene.delete(&[1]).await;
        if mode == Mode::Append {
            done(scene.delete(&[1, 4, 7]).await).await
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
        done(all).await;
        scene.expect("---------0").await;
    }
}

#[tokio::test]
async fn a_compaction_carries_the_deletions_that_beat_it() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        done(scene.delete(&[1]).await).await;
        let compaction = scene.compaction().await;
        // One whole file, and part of one that already had a deletion.
        done(scene.delete(&[0, 3, 6, 7]).await).await;
        done(scene.update(&[5]).await).await;
        put(&scene.writer, [(if mode == Mode::Append { 9 } else { 8 }, 2)]).await;
        compaction.commit(rules()).await.unwrap();
        scene.expect(if mode == Mode::Append { "--0-01--02" } else { "--0-01--2" }).await;
    }
}

#[tokio::test]
async fn an_edit_follows_its_rows_through_compactions() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        done(scene.delete(&[1]).await).await;
        let (whole_and_part, update, last) =
            (scene.delete(&[0, 3, 6, 7]).await, scene.update(&[5]).await, scene.delete(&[8]).await);
        scene.compact().await;
        // The output gains a deletion vector before the losers come.
        done(scene.delete(&[2]).await).await;
        done(whole_and_part).await;
        done(update).await;
        scene.compact().await;
        done(last).await;
        scene.expect("----01---").await;
    }
}

#[tokio::test]
async fn a_row_that_is_gone_from_the_output_conflicts() {
    for mode in MODES {
        let scene = Scene::new(mode).await;
        let (before, after, compaction) =
            (scene.delete(&[3]).await, scene.delete(&[4]).await, scene.compaction().await);
        done(scene.update(&[3]).await).await;
        compaction.commit(rules()).await.unwrap();
        if mode == Mode::Append {
            done(scene.update(&[4]).await).await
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
        let (second, third, edit) =
            (scene.compaction().await, scene.compaction().await, scene.delete(&[4]).await);
        done(scene.delete(&[0]).await).await;
        scene.expect_conflict(third.commit(rules().remap_compactions(false))).await;
        scene.compact().await;
        scene.expect_conflict(second.commit(rules())).await;
        scene.expect_conflict(edit.commit(rules().remap_edits(false))).await;
        scene.expect("-00000000").await;
    }
}

#[tokio::test]
async fn without_a_sound_and_pure_composition_an_edit_conflicts() {
    const ENTRY: &str = "_delta_log/00000000000000000004.json";
    for (mode, flaw) in MODES.into_iter().flat_map(|mode| {
        [
            "missing",
            "damaged",
            "untagged",
            "changes data",
            "unexplained output",
            "unexplained source",
        ]
        .map(|flaw| (mode, flaw))
    }) {
        let scene = Scene::new(mode).await;
        let edit = scene.delete(&[4]).await;
        Table::open(scene.store.location())
            .await
            .unwrap()
            .compact(CompactOptions::new())
            .await
            .unwrap();
        let (path, entry) = (
            files(&scene.table, ".bin").await.remove(0),
            String::from_utf8(scene.store.read(ENTRY).await).unwrap(),
        );
        let mut composition =
            freshlake::internal::Composition::from_bytes(&scene.store.read(&path).await, &path)
                .unwrap();
        match flaw {
            "missing" => scene.store.remove(&path).await,
            "damaged" => scene.store.write(&path, &composition.to_bytes()[..40]).await,
            "untagged" => {
                scene.store.write(ENTRY, entry.replace("freshlake.composition", "other")).await
            }
            "changes data" => {
                scene
                    .store
                    .write(ENTRY, entry.replace("\"dataChange\":false", "\"dataChange\":true"))
                    .await
            }
            _ => {
                if flaw == "unexplained output" {
                    composition.groups[0].outputs[0].1 += 1
                } else {
                    composition.groups[0].sources[0].path = "other".into()
                }
                scene.store.write(&path, composition.to_bytes()).await;
            }
        }
        scene.expect_conflict(edit.commit(rules())).await;
        assert_eq!(scene.table.delete(col("id").eq(4)).await.unwrap().rows, 1, "{flaw}");
    }
}

#[tokio::test]
async fn another_writers_file_is_dealt_out_to_buckets_with_no_composition() {
    for mode in KEYED {
        let scene = Scene::new(mode).await;
        // The file of ids 0, 3 and 6 again, without our tags: those keys are now there twice.
        let (entry, path) = (
            String::from_utf8(scene.store.read("_delta_log/00000000000000000001.json").await)
                .unwrap(),
            files(&scene.table, ".parquet").await.remove(0),
        );
        scene.store.write("copy.parquet", scene.store.read(&path).await).await;
        scene
            .store
            .write(
                "_delta_log/00000000000000000004.json",
                entry
                    .lines()
                    .last()
                    .unwrap()
                    .replace(&path, "copy.parquet")
                    .replace("freshlake.", "other."),
            )
            .await;
        assert_eq!(scene.table.verify().await.unwrap().problems.len(), 1);
        put(&scene.writer, [(0, 2)]).await;

        let (edit, compaction) = (scene.delete(&[3]).await, scene.compaction().await);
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
    let mut rival = Some(Table::open(scene.store.healthy()).await.unwrap());
    scene.store.pause(move |verb, path| {
        let rival = rival.take_if(|_| verb == "put" && path.ends_with(".json"))?;
        Some(Box::pin(
            async move { _ = rival.update([("v", lit(5))], col("id").eq(0)).await.unwrap() },
        ))
    });
    let report =
        scene.table.update([("v", Expr::parse("v + 1").unwrap())], col("id").lt(2)).await.unwrap();
    assert_eq!((report.rows, report.replans), (2, 1));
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
        let table = Table::create(in_memory(), definition(Mode::Append).property(property, value))
            .await
            .unwrap();
        assert_error!(table.delete(lit(true)).await, Error::Unsupported { feature, .. } if feature == property);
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
    let table = Table::create(
        store.location(),
        definition(Mode::Append).property("delta.enableDeletionVectors", "false"),
    )
    .await
    .unwrap();
    for id in 0..2 {
        put(&writer(&table).await, [(id, 0)]).await;
    }
    let compaction =
        table.plan_compaction(CompactOptions::new()).await.unwrap().run().await.unwrap();
    let remove = serde_json::json!({"remove": {"path": files(&table, ".parquet").await.pop(), "dataChange": true}});
    store.write("_delta_log/00000000000000000003.json", remove.to_string()).await;
    assert_error!(compaction.commit(rules()).await, Error::Conflict { .. });
    assert_eq!(committed(&table).await, [(0, 0)]);
}

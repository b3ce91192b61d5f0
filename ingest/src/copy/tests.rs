use std::sync::Arc;

use freshlake::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use freshlake::arrow::datatypes::{DataType, Field};
use freshlake::arrow::util::display::array_value_to_string;
use freshlake::object_store::memory::InMemory;
use freshlake::{
    Alteration, CommitOptions, Location, StageOptions, TableDefinition, col, parse_schema,
};

use super::*;

fn keyed_by(key: &str) -> TableDefinition {
    keyless().key([key])
}

fn keyless() -> TableDefinition {
    TableDefinition::new(parse_schema("id int, n int").unwrap())
}

async fn table(definition: TableDefinition) -> Table {
    let location = Location::in_store(Arc::new(InMemory::new()), "table");
    Table::create(location, definition).await.unwrap()
}

/// Writes `(id, n)` pairs as one version.
async fn write(table: &Table, rows: &[(i32, i32)]) {
    let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.0)));
    let values: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.1)));
    let batch = RecordBatch::try_from_iter([("id", ids), ("n", values)]).unwrap();
    let mut staging = table.stage(StageOptions::new()).await.unwrap();
    staging.write(batch).await.unwrap();
    let staged = staging.finish().await.unwrap();
    table.commit_staged(&[staged], CommitOptions::new()).await.unwrap();
}

async fn rows(table: &Table) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for batch in table.view().await.unwrap().scan().collect().await.unwrap() {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<Result<Vec<String>, _>>().unwrap());
        }
    }
    rows.sort();
    rows
}

async fn copy(source: &Table, target: &Table, options: IngestOptions) -> Result<Report> {
    run(source, target, Setup { options, ..Setup::default() }).await
}

/// Copies, and checks that the tables are then equal.
async fn catch_up(source: &Table, target: &Table, options: IngestOptions) -> Report {
    let report = copy(source, target, options).await.unwrap();
    assert_eq!(rows(target).await, rows(source).await);
    report
}

async fn remedy(source: &Table, target: &Table) -> Option<Remedy> {
    match copy(source, target, IngestOptions::new()).await {
        Err(Error::CannotResume(message) | Error::Columns { message, .. }) => message.remedy(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn any_keyed_target_follows_rows_that_swap_values() {
    let targets = [keyed_by("id"), keyed_by("n"), keyed_by("id").sequence_column("n")];
    // With one byte of memory, each change has its own page and every new row overflows.
    for memory_bytes in [1, 1 << 20] {
        for definition in targets.clone() {
            let source = table(keyed_by("id")).await;
            let target = table(definition).await;
            let options = IngestOptions::new().memory_budget_bytes(memory_bytes);
            write(&source, &[(1, 10), (2, 20), (3, 30)]).await;
            catch_up(&source, &target, options.clone()).await;

            write(&source, &[(1, 20), (2, 10)]).await;
            source.delete(col("id").eq(3)).await.unwrap();
            write(&source, &[(4, 30)]).await;
            let report = catch_up(&source, &target, options.clone()).await;
            assert_eq!((report.rows, report.commits), (4, 1));
            assert_eq!(catch_up(&source, &target, options).await.commits, 0);
        }
    }
}

#[tokio::test]
async fn racing_runs_commit_each_version_once() {
    let source = table(keyless()).await;
    let target = table(keyless()).await;
    catch_up(&source, &target, IngestOptions::new()).await;
    for id in 0..6 {
        write(&source, &[(id, 0), (id, 1)]).await;
    }

    let racer = || catch_up(&source, &target, IngestOptions::new().commit_rows(1));
    let (first, second) = tokio::join!(racer(), racer());
    assert_eq!(first.rows + second.rows, 12);
    assert_eq!(first.commits + second.commits, 6);
}

#[tokio::test]
async fn an_append_target_stops_before_a_delete_until_it_is_copied_again() {
    let source = table(keyed_by("id")).await;
    let target = table(keyless()).await;
    catch_up(&source, &target, IngestOptions::new()).await;
    write(&source, &[(1, 1), (2, 2)]).await;
    let before_delete = rows(&source).await;
    source.delete(col("id").eq(1)).await.unwrap();

    assert_eq!(remedy(&source, &target).await, Some(Remedy::CopyAgain));
    assert_eq!(rows(&target).await, before_delete);
    catch_up(&source, &target, IngestOptions::new().again(true)).await;
}

#[tokio::test]
async fn a_delete_is_not_followed_by_a_key_that_repeats_in_the_source() {
    for deleted in [1, 7] {
        let source = table(keyless()).await;
        let target = table(keyed_by("id")).await;
        write(&source, &[(1, 1), (2, 2), (3, 3), (4, 4)]).await;
        catch_up(&source, &target, IngestOptions::new()).await;
        source.delete(col("id").eq(3)).await.unwrap();
        source.delete(col("id").eq(4)).await.unwrap();
        catch_up(&source, &target, IngestOptions::new()).await;

        write(&source, &[(1, 7)]).await;
        source.delete(col("n").eq(deleted)).await.unwrap();
        assert_eq!(remedy(&source, &target).await, Some(Remedy::CopyAgain));
        assert_eq!(rows(&target).await, [["1", "7"], ["2", "2"]]);
        catch_up(&source, &target, IngestOptions::new().again(true)).await;
    }
}

#[tokio::test]
async fn another_source_needs_a_new_baseline() {
    let old = table(keyless()).await;
    let new = table(keyless()).await;
    let target = table(keyless()).await;
    write(&old, &[(1, 1)]).await;
    write(&new, &[(2, 2)]).await;
    catch_up(&old, &target, IngestOptions::new()).await;

    assert_eq!(remedy(&new, &target).await, Some(Remedy::CopyAgain));
    catch_up(&new, &target, IngestOptions::new().again(true)).await;
    catch_up(&new, &target, IngestOptions::new()).await;
    assert_eq!(remedy(&old, &target).await, Some(Remedy::CopyAgain));
}

#[tokio::test]
async fn columns_follow_unless_their_values_would_be_split() {
    let source = table(keyed_by("id")).await;
    let target = table(keyed_by("id")).await;
    write(&source, &[(1, 1)]).await;
    catch_up(&source, &target, IngestOptions::new()).await;

    let note = Field::new("note", DataType::Utf8, true);
    source
        .alter(Alteration::new().widen_column("n", DataType::Int64).add_column(note))
        .await
        .unwrap();
    catch_up(&source, &target, IngestOptions::new()).await;
    assert_eq!(target.config().schema(), source.config().schema());

    let rename = Alteration::new().rename_column("n", "m");
    source.alter(rename.clone()).await.unwrap();
    assert_eq!(remedy(&source, &target).await, Some(Remedy::RenameColumn));
    target.alter(rename).await.unwrap();
    catch_up(&source, &target, IngestOptions::new()).await;

    let other = Field::new("m", DataType::Int64, true);
    source.alter(Alteration::new().drop_column("m").add_column(other)).await.unwrap();
    assert_eq!(remedy(&source, &target).await, Some(Remedy::CopyAgain));
    catch_up(&source, &target, IngestOptions::new().again(true)).await;
}

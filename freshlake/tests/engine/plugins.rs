//! The trust boundary: what the engine catches of a broken store, and what only the kit does.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use freshlake::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt32Array,
};
use freshlake::arrow::compute::take_record_batch;
use freshlake::arrow::datatypes::{DataType, Float64Type, Int64Type};
use freshlake::futures::{StreamExt, TryStreamExt, stream};
use freshlake::store::api::conformance::{Rule, Subject};
use freshlake::store::api::*;
use freshlake::store::{LogStoreFactory, MemoryStoreFactory};
use freshlake::{Error, Mode, Table, WriteBatch};

use crate::assert_error;
use crate::support::fixture::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    None,
    DropsRow,
    RepeatsRow,
    LosesReader,
    WrongOffset,
    WrongValue,
    Reverses,
    DropsColumn,
    MiscountsSeal,
    FreesEarly,
    IgnoresRange,
    HidesRowsFromHints,
    ReportsNoUsage,
    FailsSecondWrite,
    PanicsInWrite,
    ForgetsWatermark,
    ListsNothing,
    ChangesTailId,
    DropsLastColumn,
    NanBecomesNull,
    LongsPassThroughDouble,
    CutsTextAtNul,
    CutsLargeBatches,
}

/// A sound factory or store, with a defect that can be mended.
struct Broken<T: ?Sized>(Arc<T>, Arc<Mutex<Defect>>);

impl<T: ?Sized> Broken<T> {
    fn defect(&self) -> Defect {
        *self.1.lock().unwrap()
    }
}

fn broken(factory: impl StoreFactory, defect: Defect) -> Broken<dyn StoreFactory> {
    Broken(Arc::new(factory), Arc::new(Mutex::new(defect)))
}

fn changed(batch: RecordBatch, column: usize, change: impl Fn(i64) -> i64) -> RecordBatch {
    let mut columns = batch.columns().to_vec();
    columns[column] =
        Arc::new(columns[column].as_primitive::<Int64Type>().unary::<_, Int64Type>(change))
            as ArrayRef;
    RecordBatch::try_new(batch.schema(), columns).unwrap()
}

/// The rows as a store that converts them to a format of its own would keep them.
fn converted(batch: &RecordBatch, defect: Defect) -> RecordBatch {
    let convert = |column: &ArrayRef| -> ArrayRef {
        match (defect, column.data_type()) {
            (Defect::NanBecomesNull, DataType::Float64) => Arc::new(
                column
                    .as_primitive::<Float64Type>()
                    .unary_opt::<_, Float64Type>(|x| (!x.is_nan()).then_some(x)),
            ),
            (Defect::LongsPassThroughDouble, DataType::Int64) => Arc::new(
                column.as_primitive::<Int64Type>().unary::<_, Int64Type>(|x| x as f64 as i64),
            ),
            (Defect::CutsTextAtNul, DataType::Utf8) => {
                let texts = column.as_string::<i32>().iter();
                Arc::new(texts.map(|text| text?.split('\0').next()).collect::<StringArray>())
            }
            _ => column.clone(),
        }
    };
    let (system, table) = batch.columns().split_at(2);
    let columns = system.iter().cloned().chain(table.iter().map(convert)).collect();
    let batch = RecordBatch::try_new(batch.schema(), columns).unwrap();
    if defect == Defect::CutsLargeBatches {
        batch.slice(0, batch.num_rows().min(1 << 16))
    } else {
        batch
    }
}

#[async_trait]
impl StoreFactory for Broken<dyn StoreFactory> {
    fn tail_id(&self) -> TailId {
        if self.defect() == Defect::ChangesTailId { TailId::random() } else { self.0.tail_id() }
    }

    async fn list_shards(&self, table: &TableId) -> StoreResult<Vec<StoredShard>> {
        Ok(self
            .0
            .list_shards(table)
            .await?
            .into_iter()
            .filter(|_| self.defect() != Defect::ListsNothing)
            .collect())
    }

    async fn open_shard(&self, mut spec: ShardSpec) -> StoreResult<Arc<dyn RealtimeStore>> {
        if self.defect() == Defect::ForgetsWatermark {
            spec.watermark = Offset::ZERO;
        }
        Ok(Arc::new(Broken(self.0.open_shard(spec).await?, self.1.clone())))
    }

    async fn close(&self) -> StoreResult<()> {
        self.0.close().await
    }
}

#[async_trait]
impl RealtimeStore for Broken<dyn RealtimeStore> {
    async fn write(&self, batch: StoredBatch) -> StoreResult<()> {
        if self.defect() == Defect::FailsSecondWrite
            && std::mem::replace(&mut *self.1.lock().unwrap(), Defect::None) != Defect::None
        {
            return Err(StoreError::other("the disk is full"));
        }
        assert_ne!(self.defect(), Defect::PanicsInWrite);
        self.0.write(StoredBatch::try_new(converted(batch.rows(), self.defect()))?).await
    }

    async fn seal_for_commit(&self) -> StoreResult<Option<SealedSegment>> {
        let extra = u64::from(self.defect() == Defect::MiscountsSeal);
        Ok(self
            .0
            .seal_for_commit()
            .await?
            .map(|sealed| SealedSegment::new(sealed.id, sealed.envelope, sealed.rows + extra)))
    }

    async fn create_commit_readers(&self, segment: SegmentId) -> StoreResult<Vec<BatchStream>> {
        let mut batches: Vec<RecordBatch> =
            stream::iter(self.0.create_commit_readers(segment).await?)
                .flatten()
                .try_collect()
                .await?;
        let (first, rows) = (batches.remove(0), |batch: &RecordBatch, rows: Vec<u32>| {
            take_record_batch(batch, &UInt32Array::from(rows)).unwrap()
        });
        let all = 0..first.num_rows() as u32;
        let first = match self.defect() {
            Defect::DropsRow => rows(&first, all.skip(1).collect()),
            Defect::RepeatsRow => rows(&first, [0].into_iter().chain(all).collect()),
            Defect::LosesReader => first.slice(0, 0),
            Defect::WrongOffset => changed(first, 1, |offset| offset - 1000),
            Defect::WrongValue => changed(first, 2, |value| value + 1),
            Defect::Reverses => rows(&first, all.rev().collect()),
            Defect::DropsColumn => first.project(&[0, 1, 3])?,
            Defect::DropsLastColumn => {
                first.project(&Vec::from_iter(0..first.num_columns() - 1))?
            }
            _ => first,
        };
        Ok([first]
            .into_iter()
            .chain(batches)
            .filter(|batch| batch.num_rows() > 0)
            .map(|batch| stream::iter([Ok(batch)]).boxed())
            .collect())
    }

    async fn acquire_read_view(&self) -> StoreResult<Arc<dyn StoreView>> {
        Ok(Arc::new(Broken(self.0.acquire_read_view().await?, self.1.clone())))
    }

    async fn advance_committed_offset(&self, watermark: Offset) -> StoreResult<()> {
        self.0
            .advance_committed_offset(if self.defect() == Defect::FreesEarly {
                Offset::MAX
            } else {
                watermark
            })
            .await
    }

    fn usage(&self) -> Usage {
        if self.defect() == Defect::ReportsNoUsage { Usage::default() } else { self.0.usage() }
    }

    async fn close(&self) -> StoreResult<()> {
        self.0.close().await
    }
}

impl StoreView for Broken<dyn StoreView> {
    fn envelope(&self) -> Option<OffsetRange> {
        self.0.envelope()
    }

    fn readers(&self, request: &ReadRequest) -> StoreResult<Vec<BatchStream>> {
        match (self.defect(), request.predicate()) {
            (Defect::IgnoresRange, _) => self.0.readers(&request.within(request.range())),
            (Defect::HidesRowsFromHints, Some(Predicate::Not(inner)))
                if **inner == Predicate::Unknown =>
            {
                Ok(Vec::new())
            }
            _ => self.0.readers(request),
        }
    }
}

#[test]
fn the_kit_names_the_rule_that_each_broken_store_breaks() {
    let cases = [
        (Defect::DropsRow, "commit_readers_yield_every_row_once"),
        (Defect::RepeatsRow, "commit_readers_yield_every_row_once"),
        (Defect::LosesReader, "commit_readers_yield_every_row_once"),
        (Defect::WrongOffset, "offsets_are_unique_and_in_range"),
        (Defect::WrongValue, "contents_are_unchanged"),
        (Defect::Reverses, "streams_are_ordered"),
        (Defect::DropsColumn, "contents_are_unchanged"),
        (Defect::MiscountsSeal, "seals_report_envelope_and_count"),
        (Defect::FreesEarly, "reclamation_is_idempotent"),
        (Defect::IgnoresRange, "views_keep_to_range_and_projection"),
        (Defect::HidesRowsFromHints, "predicates_never_drop_a_match"),
        (Defect::ReportsNoUsage, "usage_counts_rows"),
        (Defect::ForgetsWatermark, "recovery_starts_at_the_watermark"),
        (Defect::ListsNothing, "unreclaimed_shards_are_listed"),
        (Defect::ChangesTailId, "the_tail_id_lasts"),
    ];
    for (defect, name) in cases {
        let rule = Rule::all().iter().find(|rule| rule.name() == name).unwrap();
        let subject = |defect| {
            Subject::new(move |folder| async move {
                Ok(broken(LogStoreFactory::open(folder).await?, defect))
            })
        };
        rule.check(&subject(Defect::None)).unwrap();
        let violation = rule.check(&subject(defect)).expect_err(name);
        assert!(violation.to_string().contains(name), "{defect:?}: {violation}");
    }
    let forgetful = Subject::new(|_| async { Ok(MemoryStoreFactory::new()) });
    assert!(
        Rule::all()
            .iter()
            .filter(|rule| rule.is_for_durable_stores())
            .all(|rule| rule.check(&forgetful).is_err())
    );
}

#[tokio::test]
async fn a_wrong_row_count_publishes_nothing_and_a_mended_store_commits() {
    for (mode, defect) in MODES.into_iter().flat_map(|mode| {
        [Defect::DropsRow, Defect::RepeatsRow, Defect::LosesReader].map(|defect| (mode, defect))
    }) {
        for merges_to_nothing in
            [false, true].into_iter().filter(|&nothing| !nothing || mode != Mode::Append)
        {
            // Small files, so that some are stored before the count is settled.
            let table = Table::create(
                in_memory(),
                definition(mode).property("freshlake.targetFileBytes", "100"),
            )
            .await
            .unwrap();
            let factory = broken(MemoryStoreFactory::new(), defect);
            let (mend, writer) =
                (factory.1.clone(), table.writer(manual().store(factory)).await.unwrap());
            // In a keyed table the second write replaces the first, so a merge would hide the defect.
            writer.write(rows([(0, 0), (1, 0)])).await.unwrap();
            writer
                .write(if merges_to_nothing {
                    WriteBatch::deletes(keys(0..40))
                } else {
                    upserts((0..40).map(|id| (id, 1)))
                })
                .await
                .unwrap();
            let returned = match defect {
                Defect::DropsRow => 41,
                Defect::RepeatsRow => 43,
                _ => 40,
            };
            assert_error!(writer.prepare().await, Error::RowCountMismatch { sealed: 42, returned: found, .. } if found == returned);
            assert_eq!(
                (files(&table, "").await.len(), table.snapshot().await.unwrap().version().get()),
                (2, 0),
                "only the log and the probe"
            );

            *mend.lock().unwrap() = Defect::None;
            let expected = visible(&writer).await;
            table.commit(&[writer.prepare().await.unwrap().unwrap()]).await.unwrap();
            assert_eq!(committed(&table).await, expected);
            assert_eq!(
                expected.len(),
                if merges_to_nothing {
                    0
                } else if mode == Mode::Append {
                    42
                } else {
                    40
                }
            );
        }
    }
}

#[tokio::test]
async fn the_engine_checks_only_the_count_and_the_schema() {
    for (mode, defect) in MODES.into_iter().flat_map(|mode| {
        [Defect::WrongOffset, Defect::Reverses, Defect::DropsColumn].map(|defect| (mode, defect))
    }) {
        let writer = table(mode)
            .await
            .writer(manual().store(broken(MemoryStoreFactory::new(), defect)))
            .await
            .unwrap();
        writer.write(rows([(1, 1), (2, 2)])).await.unwrap();
        if defect == Defect::DropsColumn {
            assert_error!(writer.commit().await, Error::StoreSchema { .. });
        } else {
            writer.commit().await.unwrap();
            assert_eq!(committed(writer.table()).await, [(1, 1), (2, 2)]);
        }
    }
}

#[tokio::test]
async fn a_write_that_reached_only_some_shards_is_completed_by_replay() {
    for mode in MODES {
        let (folder, table) = (
            tempfile::tempdir().unwrap(),
            Table::create(in_memory(), definition(mode).buckets(4)).await.unwrap(),
        );
        let open = async |defect| {
            table
                .writer(
                    manual()
                        .skip_replayed()
                        .store(broken(LogStoreFactory::open(folder.path()).await.unwrap(), defect)),
                )
                .await
                .unwrap()
        };
        let batch = || {
            upserts((0..40).map(|id| (id, id)))
                .offsets((0..40).map(|row| 512 * row))
                .source_position("source", 40)
        };
        let writer = open(Defect::FailsSecondWrite).await;
        assert_error!(writer.write(batch()).await, Error::Store(_));
        assert_error!(writer.view().await, Error::WriterStopped { .. });
        assert_error!(writer.commit().await, Error::WriterStopped { .. });
        writer.abandon().await.unwrap();

        let writer = open(Defect::None).await;
        writer.commit().await.unwrap();
        assert_eq!(table.snapshot().await.unwrap().source_position("source"), None);
        let receipt = writer.write(batch()).await.unwrap();
        assert!(receipt.rows > 0 && receipt.skipped > 0);
        writer.close().await.unwrap();
        assert_eq!(committed(&table).await, (0..40).map(|id| (id, id)).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_tail_that_another_has_overtaken_is_refused_unless_offsets_identify_rows() {
    for store in crate::histories::Store::DURABLE {
        let (folder, table) = (tempfile::tempdir().unwrap(), table(Mode::Append).await);
        let first =
            table.writer(manual().shared_store(store.open(folder.path()).await)).await.unwrap();
        first.write(rows([(1, 1), (2, 2)])).await.unwrap();
        first.abandon().await.unwrap();
        put(&writer(&table).await, [(9, 9)]).await;

        assert_error!(
            table.writer(manual().shared_store(store.open(folder.path()).await)).await,
            Error::StaleTail { .. }
        );
        let replaying = table
            .writer(manual().skip_replayed().shared_store(store.open(folder.path()).await))
            .await
            .unwrap();
        replaying.close().await.unwrap();
        assert_eq!(committed(&table).await, [(2, 2), (9, 9)]);
    }
}

#[tokio::test]
async fn spilled_rows_stay_queryable_and_their_files_go_with_the_last_view() {
    for mode in MODES {
        // The index of a deduplicate tail stays in memory.
        let (folder, budget) = (
            tempfile::tempdir().unwrap(),
            if mode == Mode::Deduplicate { 2_400_000 } else { 1_000_000 },
        );
        let factory = MemoryStoreFactory::new().spill_past(100_000, folder.path());
        let writer = table(mode)
            .await
            .writer(
                manual()
                    .memory_budget_bytes(budget)
                    .max_wait(std::time::Duration::from_secs(20))
                    .store(factory.clone()),
            )
            .await
            .unwrap();
        for round in 0..16 {
            writer.write(rows((0..3000).map(|id| (id * 16 + round, round)))).await.unwrap();
        }
        let (usage, view) = (writer.metrics().tail.total(), writer.view().await.unwrap());
        assert!(usage.disk_bytes > 0 && usage.memory_bytes <= budget, "{usage:?}");
        writer.close().await.unwrap();
        let last: ArrayRef = Arc::new(Int64Array::from(vec![15]));
        assert_eq!(
            view.scan()
                .filter(freshlake::col("v").lt(freshlake::Expr::scalar(&last)))
                .count()
                .await
                .unwrap(),
            45_000
        );
        assert_eq!(writer.table().verify().await.unwrap().rows, 48_000);
        assert!(factory.spilled_bytes() > 0);
        drop(view);
        // A spill that is still running holds its file a moment longer.
        while factory.spilled_bytes() > 0 {
            tokio::task::yield_now().await;
        }
    }
}

#[tokio::test]
async fn a_reader_of_the_log_is_not_fenced_by_the_commits_of_its_writer() {
    let (store, folder) =
        (crate::support::faulty_store::FaultyStore::default(), tempfile::tempdir().unwrap());
    let table = Table::create(store.healthy(), definition(Mode::Deduplicate)).await.unwrap();
    let writer = Arc::new(
        table
            .writer(manual().store(LogStoreFactory::open(folder.path()).await.unwrap()))
            .await
            .unwrap(),
    );
    let reader = Table::open(store.healthy()).await.unwrap();
    for round in 0..20 {
        writer.write(rows([(0, round)])).await.unwrap();
        let log = freshlake::store::log::LogReader::open(folder.path()).unwrap();
        let view = reader.view_with_tail(&log);
        let (view, _) = tokio::join!(view, async {
            // At a later step of the reader's each time.
            for _ in 0..round {
                tokio::task::yield_now().await;
            }
            writer.commit().await.unwrap();
            reader.snapshot().await.unwrap()
        });
        assert_eq!(pairs(&view.unwrap()).await, [(0, round)]);
    }
}

#[tokio::test]
async fn a_store_that_panics_in_a_write_stops_the_writer() {
    let (table, store) = (table(Mode::Append).await, MemoryStoreFactory::new());
    let writer = table.writer(manual().store(broken(store, Defect::PanicsInWrite))).await.unwrap();
    assert_error!(writer.write(rows([(1, 1)])).await, Error::Store(_));
    assert_error!(writer.write(rows([(1, 1)])).await, Error::WriterStopped { .. });
}

#[tokio::test]
async fn a_log_that_has_lost_its_first_segment_is_refused() {
    let (table, folder) = (table(Mode::Append).await, tempfile::tempdir().unwrap());
    let open = async || {
        let options = freshlake::store::log::LogOptions::new().segment_bytes(1);
        table
            .writer(manual().store(LogStoreFactory::open_with(folder.path(), options).await?))
            .await
    };
    let writer = open().await.unwrap();
    for id in 0..3 {
        writer.write(rows([(id, 0)])).await.unwrap();
    }
    writer.abandon().await.unwrap();
    std::fs::remove_file(folder.path().join(format!("bucket-0/{:020}.log", 0))).unwrap();
    assert_error!(open().await, Error::Store(StoreError::Corrupt { .. }));
}

#[tokio::test]
async fn a_view_outlasts_the_closing_and_reopening_of_its_idle_shard() {
    for store in crate::histories::Store::ALL {
        let (definition, folder) =
            (definition(Mode::Append).partition_by(["p"]), tempfile::tempdir().unwrap());
        let table = Table::create(in_memory(), definition).await.unwrap();
        let writer =
            table.writer(manual().shared_store(store.open(folder.path()).await)).await.unwrap();
        writer.write(rows([(1, 1)])).await.unwrap();
        let view = writer.view().await.unwrap();
        let many: Vec<_> = (0..260).map(|p| Row { p: p.to_string(), ..Row::new(0, 0) }).collect();
        writer.write(batch(&many)).await.unwrap();
        writer.commit().await.unwrap();
        put(&writer, [(2, 2)]).await;
        assert_eq!(pairs(&view).await, [(1, 1)], "{store:?}");
    }
}

#[test]
fn the_kit_fails_a_store_that_changes_edge_values_or_cuts_large_batches() {
    let cases = [
        (Defect::NanBecomesNull, "edge_values_are_unchanged", "NaN"),
        (Defect::LongsPassThroughDouble, "edge_values_are_unchanged", "Int64"),
        (Defect::CutsTextAtNul, "edge_values_are_unchanged", "after"),
        (Defect::CutsLargeBatches, "large_batches_are_whole", "came 0 times"),
    ];
    for (defect, name, evidence) in cases {
        let rule = Rule::all().iter().find(|rule| rule.name() == name).unwrap();
        let subject =
            Subject::new(move |_| async move { Ok(broken(MemoryStoreFactory::new(), defect)) });
        let violation = rule.check(&subject).expect_err(name);
        assert!(violation.evidence.contains(evidence), "{violation}");
        assert!(violation.evidence.contains("`readers`"), "{violation}");
    }
}

#[tokio::test]
async fn a_batch_may_lack_only_columns_that_were_added_after_it() {
    for mode in MODES {
        for (is_recovered, has_gained_column) in [(false, false), (true, false), (false, true)] {
            let folder = tempfile::tempdir().unwrap();
            let table = table(mode).await;
            let open = async || {
                let log = LogStoreFactory::open(folder.path()).await.unwrap();
                table.writer(manual().store(broken(log, Defect::DropsLastColumn))).await.unwrap()
            };
            let mut writer = open().await;
            if has_gained_column {
                let added = freshlake::parse_schema("added long").unwrap();
                table.add_columns(added.fields().clone()).await.unwrap();
            }
            writer.write(rows([(1, 1)])).await.unwrap();
            if is_recovered {
                writer.abandon().await.unwrap();
                writer = open().await;
            }
            assert_error!(writer.commit().await, Error::StoreSchema { .. });
            assert_eq!(committed(&table).await, []);
        }
    }
}

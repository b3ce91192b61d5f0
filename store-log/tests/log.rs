//! The log store: conformance, decode-free reads, and what a crash or damage leaves.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier, Mutex};

use fastrand::Rng;
use freshlake_store_api::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake_store_api::futures::future::join_all;
use freshlake_store_api::*;
use freshlake_store_log::internal::Disk;
use freshlake_store_log::{LogOptions, LogReader, LogStoreFactory, RawRun, ShardLog};

conformance_tests!(durable, LogStoreFactory::open);

mod with_tiny_segments {
    use super::*;

    conformance_tests!(durable, |folder| LogStoreFactory::open_with(
        folder,
        quick().segment_bytes(2000).retain_bytes(0).cache_bytes(0)
    ));
}

fn quick() -> LogOptions {
    LogOptions::new().fsync(false)
}

fn at(offset: i64) -> Offset {
    Offset::new(offset).unwrap()
}

fn spec(bucket: u32, watermark: i64) -> ShardSpec {
    ShardSpec::new(
        TableId::new("t"),
        ShardId::new("", Bucket::new(bucket)),
        RowOrder::ByOffset,
        at(watermark),
    )
}

fn batch(offsets: std::ops::Range<i64>) -> StoredBatch {
    let kinds: ArrayRef = Arc::new(Int8Array::from(vec![0; offsets.clone().count()]));
    StoredBatch::try_new(
        RecordBatch::try_from_iter([
            (KIND_COLUMN, kinds),
            (OFFSET_COLUMN, Arc::new(Int64Array::from_iter_values(offsets))),
        ])
        .unwrap(),
    )
    .unwrap()
}

struct Log {
    factory: LogStoreFactory,
    store: Arc<dyn RealtimeStore>,
    log: ShardLog,
}

impl Log {
    async fn open(folder: &Path, options: LogOptions, watermark: i64) -> StoreResult<Self> {
        let factory = LogStoreFactory::open_with(folder, options).await?;
        Ok(Self {
            store: factory.open_shard(spec(0, watermark)).await?,
            log: factory.shard(&spec(0, 0).shard)?,
            factory,
        })
    }

    async fn with(folder: &Path, options: LogOptions, writes: &[std::ops::Range<i64>]) -> Self {
        let log = Self::open(folder, options, 0).await.unwrap();
        for write in writes {
            log.store.write(batch(write.clone())).await.unwrap();
        }
        log
    }

    async fn close(self) {
        self.factory.close().await.unwrap();
    }

    /// The first offset and the end of a read.
    fn read(&self, from: i64, limit: i64, max_bytes: u64) -> Option<(i64, i64)> {
        self.log
            .read_raw(at(from), at(limit), max_bytes)
            .unwrap()
            .map(|run| (run.envelope().begin().get(), run.envelope().end().get()))
    }
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder
        .join("bucket-0")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some())
        .collect();
    paths.sort();
    paths
}

/// Each frame's offsets and bytes in a segment, by the documented layout alone.
fn walk(bytes: &[u8]) -> Vec<(std::ops::Range<i64>, std::ops::Range<usize>)> {
    let number = |at: usize, width: usize| {
        bytes[at..at + width].iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte))
    };
    let frame = |start: usize| {
        (start < bytes.len()).then(|| {
            (
                number(start, 8)..number(start + 8, 8) + 1,
                start..start + 32 + number(start + 20, 4) as usize,
            )
        })
    };
    std::iter::successors(frame(32 + number(20, 4) as usize), |(_, bytes)| frame(bytes.end))
        .collect()
}

fn bytes_of(run: &RawRun) -> Vec<u8> {
    run.chunks().concat()
}

#[tokio::test]
async fn a_read_takes_whole_frames_by_offset_limit_and_budget() {
    for (index_interval, cache) in [(0, 0), (1 << 20, 0), (1 << 20, 1 << 20)] {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::with(
            folder.path(),
            quick().index_interval_bytes(index_interval).cache_bytes(cache),
            &[0..10, 10..20, 50..60, 60..9000, 9000..9010],
        )
        .await;
        let file = std::fs::read(&segments(folder.path())[0]).unwrap();
        let (frames, all) = (walk(&file), u64::MAX);
        let run = log.log.read_raw(at(15), at(61), all).unwrap().unwrap();
        assert_eq!(bytes_of(&run), file[frames[1].1.start..frames[3].1.end]);
        assert_eq!(
            run.decode().unwrap(),
            [10..20, 50..60, 60..9000].map(|offsets| batch(offsets).rows().clone())
        );
        assert_eq!(log.read(9010, 99_999, all), None, "past the end");
        assert_eq!(log.read(15, 15, all), None, "at the limit");
        assert_eq!(log.read(30, 50, all), None, "a gap up to the limit");
        assert_eq!(log.read(30, 51, all), Some((50, 60)), "in a gap");
        assert_eq!(log.read(19, 60, all), Some((10, 60)), "inside a frame, and clamped");
        assert_eq!(log.read(0, 99_999, 1), Some((0, 10)), "a budget of one byte");
        assert_eq!(log.read(8999, 99_999, 100), Some((60, 9000)), "an oversized first frame");
        assert_eq!(
            log.read(0, 99_999, 2 * frames[0].1.len() as u64),
            Some((0, 20)),
            "a budget that just fits"
        );
    }
}

#[tokio::test]
async fn a_large_budget_keeps_only_what_there_is_and_new_frames_are_not_copied() {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::with(folder.path(), quick(), &[0..10, 10..20]).await;
    let read = |log: &ShardLog| {
        log.read_raw(at(0), Offset::MAX, 10 << 20).unwrap().unwrap().chunks()[0].clone()
    };
    assert_eq!(read(&log.log).as_ptr(), read(&log.log).as_ptr());
    let from_disk =
        read(&LogReader::open(folder.path()).unwrap().shard(&spec(0, 0).shard).unwrap());
    assert_eq!(from_disk.len(), from_disk.try_into_mut().unwrap().capacity());
}

#[tokio::test]
async fn every_form_of_read_chooses_the_frames_of_a_naive_walk() {
    for seed in 0..12 {
        let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let options = quick()
            .segment_bytes(rng.u64(500..20_000))
            .index_interval_bytes(rng.u64(..4000))
            .cache_bytes(rng.u64(..9000));
        let (base, mut next) = (rng.i64(0..100), 100);
        let log = Log::open(folder.path(), options, base).await.unwrap();
        let follower = LogReader::open(folder.path()).unwrap().shard(&spec(0, 0).shard).unwrap();
        for _ in 0..40 {
            let first = next + rng.i64(0..3) * 5;
            next = first + rng.i64(1..40);
            log.store.write(batch(first..next)).await.unwrap();
            follower.refresh().unwrap();
        }
        let files: Vec<_> =
            segments(folder.path()).iter().map(|path| std::fs::read(path).unwrap()).collect();
        for _ in 0..200 {
            let (from, limit, budget) =
                (rng.i64(base..next + 9), rng.i64(0..2 * next), rng.usize(..5000));
            let expected = files.iter().find_map(|file| {
                let frames: Vec<_> =
                    walk(file).into_iter().filter(|(offsets, _)| offsets.end > from).collect();
                let start = frames.first()?.1.start;
                let taken = frames.iter().take_while(|(offsets, bytes)| {
                    from < limit
                        && offsets.start < limit
                        && (bytes.start == start || bytes.end - start <= budget)
                });
                Some(taken.last().map(|(_, last)| file[start..last.end].to_vec()))
            });
            for log in [&log.log, &follower] {
                assert_eq!(
                    log.read_raw(at(from), at(limit), budget as u64)
                        .unwrap()
                        .as_ref()
                        .map(bytes_of),
                    expected.clone().flatten(),
                    "seed {seed}: {from}, {limit}, {budget}"
                );
            }
            let sent =
                follower.read_file_range(at(from), at(limit), budget as u64).unwrap().map(|run| {
                    let (mut file, mut bytes) = (&**run.file(), vec![0; run.range().count()]);
                    file.seek(SeekFrom::Start(run.range().start))
                        .and_then(|_| file.read_exact(&mut bytes))
                        .map(|()| bytes)
                        .unwrap()
                });
            assert_eq!(sent, expected.flatten());
        }
    }
}

#[tokio::test]
async fn only_committed_segments_expire_and_a_read_below_them_says_so() {
    for (options, first) in [
        (quick(), 0),
        (quick().retain_bytes(0), 20),
        (quick().retain_for(std::time::Duration::ZERO), 20),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let log =
            Log::with(folder.path(), options.segment_bytes(1), &[0..10, 10..20, 20..30, 30..40])
                .await;
        log.store.advance_committed_offset(at(25)).await.unwrap();
        assert_eq!(
            (log.log.first_offset(), log.read(first, 99, 1)),
            (at(first), Some((first, first + 10)))
        );
        assert_eq!(
            first > 0,
            matches!(log.log.read_raw(at(19), Offset::MAX, 1), Err(StoreError::BelowRetention { first, .. }) if first == at(20))
        );
    }
}

#[tokio::test]
async fn the_last_segment_cut_anywhere_reopens_with_its_whole_frames() {
    let folder = tempfile::tempdir().unwrap();
    Log::with(folder.path(), quick().segment_bytes(700), &[0..90, 90..92, 92..94])
        .await
        .close()
        .await;
    let path = segments(folder.path()).remove(1);
    let (whole, first) = (std::fs::read(&path).unwrap(), segments(folder.path()).remove(0));
    let before = std::fs::read(&first).unwrap();
    assert_eq!(walk(&whole).len(), 2);
    for length in 0..=whole.len() {
        segments(folder.path())
            .iter()
            .skip(1)
            .for_each(|later| std::fs::remove_file(later).unwrap());
        std::fs::write(&first, &before)
            .and_then(|()| std::fs::write(&path, &whole[..length]))
            .unwrap();
        let end = walk(&whole)
            .iter()
            .rfind(|(_, bytes)| bytes.end <= length)
            .map_or(90, |(offsets, _)| offsets.end);
        assert_eq!(
            LogReader::open(folder.path()).unwrap().shard(&spec(0, 0).shard).unwrap().end_offset(),
            at(end)
        );
        let log = Log::open(folder.path(), quick(), 0).await.unwrap();
        log.store.write(batch(100..101)).await.unwrap();
        log.close().await;
        let log = Log::open(folder.path(), quick(), 0).await.unwrap();
        assert_eq!(log.store.usage().building.rows, end as u64 + 1, "cut at {length}");
    }
}

#[tokio::test]
async fn a_flipped_byte_before_the_last_frame_is_reported_with_its_place() {
    let folder = tempfile::tempdir().unwrap();
    Log::with(folder.path(), quick(), &[0..2, 2..4, 4..6]).await.close().await;
    let path = segments(folder.path()).remove(0);
    let whole = std::fs::read(&path).unwrap();
    let frames = walk(&whole);
    for position in 0..frames[2].1.start {
        let mut damaged = whole.clone();
        damaged[position] ^= 0x10;
        std::fs::write(&path, &damaged).unwrap();
        let start = frames
            .iter()
            .find(|(_, bytes)| bytes.contains(&position))
            .map_or(0, |(_, bytes)| bytes.start);
        let error = Log::open(folder.path(), quick(), 0)
            .await
            .err()
            .expect("the damage is noticed")
            .to_string();
        assert!(
            error.contains(&format!("{} at byte {start} ", path.display())),
            "{position}: {error}"
        );
        assert_eq!(std::fs::read(&path).unwrap(), damaged, "nothing is cut off");
    }
}

/// Has room for so many bytes, and knows how much of each file is synced.
struct SmallDisk {
    room: Mutex<usize>,
    synced: Mutex<HashMap<PathBuf, u64>>,
}

impl Disk for SmallDisk {
    fn write(&self, _: &Path, mut file: &File, position: u64, bytes: &[u8]) -> std::io::Result<()> {
        let mut room = self.room.lock().unwrap();
        let fits = bytes.len().min(*room);
        *room -= fits;
        file.seek(SeekFrom::Start(position))?;
        std::io::Write::write_all(&mut file, &bytes[..fits])?;
        if fits < bytes.len() { Err(std::io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self, path: &Path, file: &File) -> std::io::Result<()> {
        file.metadata().map(|file| _ = self.synced.lock().unwrap().insert(path.into(), file.len()))
    }
}

#[tokio::test]
async fn a_full_disk_and_then_a_power_cut_lose_nothing_acknowledged() {
    for room in (0..3000).step_by(53) {
        let (folder, disk) = (
            tempfile::tempdir().unwrap(),
            Arc::new(SmallDisk { room: Mutex::new(room), synced: Mutex::default() }),
        );
        let (log, mut acknowledged) = (
            Log::with(
                folder.path(),
                LogOptions::new().segment_bytes(900).with_disk(disk.clone()),
                &[],
            )
            .await,
            0,
        );
        let error = loop {
            match log.store.write(batch(acknowledged..acknowledged + 3)).await {
                Ok(()) => acknowledged += 3,
                Err(error) => break error,
            }
        };
        assert!(
            matches!(error, StoreError::Io { cause: source, .. } if source.kind() == std::io::ErrorKind::StorageFull)
        );
        log.close().await;
        for path in segments(folder.path()) {
            File::options()
                .write(true)
                .open(&path)
                .unwrap()
                .set_len(disk.synced.lock().unwrap().get(&path).copied().unwrap_or(0))
                .unwrap();
        }
        assert_eq!(
            Log::open(folder.path(), quick(), 0).await.unwrap().store.usage().building.rows,
            acknowledged as u64
        );
    }
}

#[tokio::test]
async fn shards_sync_at_the_same_time() {
    /// No sync ends until four have begun.
    struct Meeting(Barrier);
    impl Disk for Meeting {
        fn sync(&self, _: &Path, _: &File) -> std::io::Result<()> {
            self.0.wait();
            Ok(())
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let factory = LogStoreFactory::open_with(
        folder.path(),
        LogOptions::new().with_disk(Arc::new(Meeting(Barrier::new(4)))),
    )
    .await
    .unwrap();
    let written =
        join_all((0..4).map(async |bucket| {
            factory.open_shard(spec(bucket, 0)).await?.write(batch(0..1)).await
        }))
        .await;
    assert!(written.iter().all(Result::is_ok));
}

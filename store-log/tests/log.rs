//! The log store: conformance, decode-free reads, and what a crash or damage leaves.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use fastrand::Rng;
use freshlake_store_api::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use freshlake_store_api::futures::future::join_all;
use freshlake_store_api::*;
use freshlake_store_log::internal::Disk;
use freshlake_store_log::{FileRun, LogOptions, LogReader, LogStoreFactory, RawRun, ShardLog};

conformance_tests!(durable, LogStoreFactory::open);

mod with_tiny_segments {
    use super::*;

    conformance_tests!(durable, |folder| LogStoreFactory::open_with(
        folder,
        without_fsync().segment_bytes(2000).retain_bytes(0).cache_bytes(0)
    ));
}

fn without_fsync() -> LogOptions {
    LogOptions::new().fsync(false)
}

fn at(offset: i64) -> Offset {
    Offset::new(offset).unwrap()
}

fn shard_id(bucket: u32) -> ShardId {
    ShardId::new("", Bucket::new(bucket))
}

fn spec(bucket: u32, watermark: i64) -> ShardSpec {
    ShardSpec::new(TableId::new("t"), shard_id(bucket), RowOrder::ByOffset, at(watermark))
}

/// Makes inserts with these offsets, and no table columns.
fn batch(offsets: Range<i64>) -> StoredBatch {
    let kinds: ArrayRef = Arc::new(Int8Array::from(vec![0; offsets.clone().count()]));
    let offsets: ArrayRef = Arc::new(Int64Array::from_iter_values(offsets));
    let rows = RecordBatch::try_from_iter([(KIND_COLUMN, kinds), (OFFSET_COLUMN, offsets)]);
    StoredBatch::try_new(rows.unwrap()).unwrap()
}

/// The writer's side of the shard in bucket 0.
struct Writer {
    factory: LogStoreFactory,
    store: Arc<dyn RealtimeStore>,
    log: ShardLog,
}

impl Writer {
    async fn open(folder: &Path, options: LogOptions, watermark: i64) -> StoreResult<Self> {
        let factory = LogStoreFactory::open_with(folder, options).await?;
        let store = factory.open_shard(spec(0, watermark)).await?;
        let log = factory.shard(&shard_id(0))?;
        Ok(Self { factory, store, log })
    }

    /// Opens a log, and writes one frame for each range of offsets.
    async fn with_frames(folder: &Path, options: LogOptions, frames: &[Range<i64>]) -> Self {
        let writer = Self::open(folder, options, 0).await.unwrap();
        for offsets in frames {
            writer.store.write(batch(offsets.clone())).await.unwrap();
        }
        writer
    }

    async fn close(self) {
        self.factory.close().await.unwrap();
    }

    /// Returns the offsets that a raw read covers.
    fn read(&self, from: i64, limit: i64, max_bytes: u64) -> Option<Range<i64>> {
        let run = self.log.read_raw(at(from), at(limit), max_bytes).unwrap()?;
        let envelope = run.envelope();
        Some(envelope.begin().get()..envelope.end().get())
    }
}

/// Opens the shard in bucket 0 as another process would.
fn open_follower(folder: &Path) -> ShardLog {
    LogReader::open(folder).unwrap().shard(&shard_id(0)).unwrap()
}

fn segment_paths(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.join("bucket-0").read_dir().unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some());
    paths.sort();
    paths
}

struct ParsedFrame {
    offsets: Range<i64>,
    bytes: Range<usize>,
}

/// Finds a segment's frames by the layout in `docs/formats/log.md`, with none of the crate's code.
fn parse_frames(segment: &[u8]) -> Vec<ParsedFrame> {
    let i64_at = |start: usize| i64::from_le_bytes(segment[start..start + 8].try_into().unwrap());
    let u32_at = |start: usize| u32::from_le_bytes(segment[start..start + 4].try_into().unwrap());
    // Both kinds of header take 32 bytes, and have the length of their message at byte 20.
    let end_of_message = |header: usize| header + 32 + u32_at(header + 20) as usize;

    let mut frames = Vec::new();
    let mut start = end_of_message(0);
    while start < segment.len() {
        let least = i64_at(start);
        let greatest = i64_at(start + 8);
        let end = end_of_message(start);
        frames.push(ParsedFrame { offsets: least..greatest + 1, bytes: start..end });
        start = end;
    }
    frames
}

/// Returns the bytes that a raw read should give, by looking at every frame of every segment.
fn naive_read(segments: &[Vec<u8>], from: i64, limit: i64, budget: usize) -> Option<Vec<u8>> {
    if from >= limit {
        return None;
    }

    for segment in segments {
        let mut frames = parse_frames(segment);
        frames.retain(|frame| frame.offsets.end > from);
        let Some(first) = frames.first() else { continue };

        let start = first.bytes.start;
        let taken = frames.iter().take_while(|frame| {
            let is_first = frame.bytes.start == start;
            frame.offsets.start < limit && (is_first || frame.bytes.end - start <= budget)
        });
        return taken.last().map(|last| segment[start..last.bytes.end].to_vec());
    }
    None
}

fn bytes_of(run: &RawRun) -> Vec<u8> {
    run.chunks().concat()
}

fn bytes_in_file(run: &FileRun) -> Vec<u8> {
    let mut file: &File = run.file();
    let mut bytes = vec![0; run.range().count()];
    file.seek(SeekFrom::Start(run.range().start)).unwrap();
    file.read_exact(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn a_read_takes_whole_frames_by_offset_limit_and_budget() {
    for (index_interval, cache) in [(0, 0), (1 << 20, 0), (1 << 20, 1 << 20)] {
        let folder = tempfile::tempdir().unwrap();
        let options = without_fsync().index_interval_bytes(index_interval).cache_bytes(cache);
        let written = [0..10, 10..20, 50..60, 60..9000, 9000..9010];
        let writer = Writer::with_frames(folder.path(), options, &written).await;
        let file = fs::read(&segment_paths(folder.path())[0]).unwrap();
        let frames = parse_frames(&file);
        let all = u64::MAX;

        let run = writer.log.read_raw(at(15), at(61), all).unwrap().unwrap();
        assert_eq!(bytes_of(&run), file[frames[1].bytes.start..frames[3].bytes.end]);
        assert_eq!(
            run.decode().unwrap(),
            [10..20, 50..60, 60..9000].map(|offsets| batch(offsets).rows().clone())
        );

        assert_eq!(writer.read(9010, 99_999, all), None, "past the end");
        assert_eq!(writer.read(15, 15, all), None, "at the limit");
        assert_eq!(writer.read(30, 50, all), None, "a gap up to the limit");
        assert_eq!(writer.read(30, 51, all), Some(50..60), "in a gap");
        assert_eq!(writer.read(19, 60, all), Some(10..60), "inside a frame, and clamped");

        let two_frames = 2 * frames[0].bytes.len() as u64;
        assert_eq!(writer.read(0, 99_999, 1), Some(0..10), "a budget of one byte");
        assert_eq!(writer.read(8999, 99_999, 100), Some(60..9000), "an oversized first frame");
        assert_eq!(writer.read(0, 99_999, two_frames), Some(0..20), "a budget that just fits");
    }
}

#[tokio::test]
async fn a_large_budget_keeps_only_what_there_is_and_new_frames_are_not_copied() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::with_frames(folder.path(), without_fsync(), &[0..10, 10..20]).await;
    let first_chunk = |log: &ShardLog| {
        let run = log.read_raw(at(0), Offset::MAX, 10 << 20).unwrap().unwrap();
        run.chunks()[0].clone()
    };

    assert_eq!(first_chunk(&writer.log).as_ptr(), first_chunk(&writer.log).as_ptr());

    let from_disk = first_chunk(&open_follower(folder.path()));
    assert_eq!(from_disk.len(), from_disk.try_into_mut().unwrap().capacity());
}

#[tokio::test]
async fn every_form_of_read_chooses_the_frames_of_a_naive_walk() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let options = without_fsync()
            .segment_bytes(rng.u64(500..20_000))
            .index_interval_bytes(rng.u64(..4000))
            .cache_bytes(rng.u64(..9000));
        let base = rng.i64(0..100);
        let writer = Writer::open(folder.path(), options, base).await.unwrap();
        let follower = open_follower(folder.path());

        let mut next = 100;
        for _ in 0..40 {
            let gap = rng.i64(0..3) * 5;
            let first = next + gap;
            next = first + rng.i64(1..40);
            writer.store.write(batch(first..next)).await.unwrap();
            follower.refresh().unwrap();
        }

        let paths = segment_paths(folder.path());
        let segments: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
        for _ in 0..200 {
            let from = rng.i64(base..next + 9);
            let limit = rng.i64(0..2 * next);
            let budget = rng.usize(..5000);
            let expected = naive_read(&segments, from, limit, budget);

            for log in [&writer.log, &follower] {
                let run = log.read_raw(at(from), at(limit), budget as u64).unwrap();
                let bytes = run.as_ref().map(bytes_of);
                assert_eq!(bytes, expected, "seed {seed}: {from}, {limit}, {budget}");
            }

            let run = follower.read_file_range(at(from), at(limit), budget as u64).unwrap();
            assert_eq!(run.as_ref().map(bytes_in_file), expected);
        }
    }
}

#[tokio::test]
async fn only_committed_segments_expire_and_a_read_below_them_says_so() {
    let cases = [
        (without_fsync(), 0),
        (without_fsync().retain_bytes(0), 20),
        (without_fsync().retain_for(Duration::ZERO), 20),
    ];
    for (options, first_kept) in cases {
        let folder = tempfile::tempdir().unwrap();
        let one_frame_each = options.segment_bytes(1);
        let written = [0..10, 10..20, 20..30, 30..40];
        let writer = Writer::with_frames(folder.path(), one_frame_each, &written).await;

        writer.store.advance_committed_offset(at(25)).await.unwrap();
        assert_eq!(writer.log.first_offset(), at(first_kept));
        assert_eq!(writer.read(first_kept, 99, 1), Some(first_kept..first_kept + 10));

        let early_read = writer.log.read_raw(at(19), Offset::MAX, 1);
        let is_refused =
            matches!(early_read, Err(StoreError::BelowRetention { first, .. }) if first == at(20));
        assert_eq!(first_kept > 0, is_refused);
    }
}

#[tokio::test]
async fn the_last_segment_cut_anywhere_reopens_with_its_whole_frames() {
    let folder = tempfile::tempdir().unwrap();
    let options = without_fsync().segment_bytes(700);
    let writer = Writer::with_frames(folder.path(), options, &[0..90, 90..92, 92..94]).await;
    writer.close().await;

    let paths = segment_paths(folder.path());
    let first_segment = fs::read(&paths[0]).unwrap();
    let last_segment = fs::read(&paths[1]).unwrap();
    let frames = parse_frames(&last_segment);
    assert_eq!(frames.len(), 2);

    for length in 0..=last_segment.len() {
        // Undo the previous round, and cut the last segment to this length.
        for later in segment_paths(folder.path()).iter().skip(1) {
            fs::remove_file(later).unwrap();
        }
        fs::write(&paths[0], &first_segment).unwrap();
        fs::write(&paths[1], &last_segment[..length]).unwrap();

        let last_whole = frames.iter().rfind(|frame| frame.bytes.end <= length);
        let end = last_whole.map_or(90, |frame| frame.offsets.end);
        assert_eq!(open_follower(folder.path()).end_offset(), at(end));

        let writer = Writer::open(folder.path(), without_fsync(), 0).await.unwrap();
        writer.store.write(batch(100..101)).await.unwrap();
        writer.close().await;

        let reopened = Writer::open(folder.path(), without_fsync(), 0).await.unwrap();
        assert_eq!(reopened.store.usage().building.rows, end as u64 + 1, "cut at {length}");
    }
}

#[tokio::test]
async fn a_flipped_byte_before_the_last_frame_is_reported_with_its_place() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::with_frames(folder.path(), without_fsync(), &[0..2, 2..4, 4..6]).await;
    writer.close().await;

    let path = segment_paths(folder.path()).remove(0);
    let whole = fs::read(&path).unwrap();
    let frames = parse_frames(&whole);

    for position in 0..frames[2].bytes.start {
        let mut damaged = whole.clone();
        damaged[position] ^= 0x10;
        fs::write(&path, &damaged).unwrap();

        let opened = Writer::open(folder.path(), without_fsync(), 0).await;
        let error = opened.err().expect("the damage is noticed").to_string();

        // Damage before the first frame is reported at the segment's header.
        let damaged_frame = frames.iter().find(|frame| frame.bytes.contains(&position));
        let start = damaged_frame.map_or(0, |frame| frame.bytes.start);
        let place = format!("{} at byte {start} ", path.display());
        assert!(error.contains(&place), "{position}: {error}");
        assert_eq!(fs::read(&path).unwrap(), damaged, "nothing is cut off");
    }
}

/// A disk that fills up, and that remembers how much of each file has been synced.
struct SmallDisk {
    free_bytes: Mutex<usize>,
    synced_bytes: Mutex<HashMap<PathBuf, u64>>,
}

impl SmallDisk {
    fn new(free_bytes: usize) -> Self {
        Self { free_bytes: Mutex::new(free_bytes), synced_bytes: Mutex::default() }
    }

    /// Cuts off what a power cut would lose.
    fn discard_unsynced(&self, path: &Path) {
        let synced = self.synced_bytes.lock().unwrap().get(path).copied().unwrap_or(0);
        let file = File::options().write(true).open(path).unwrap();
        file.set_len(synced).unwrap();
    }
}

impl Disk for SmallDisk {
    fn write(&self, _: &Path, mut file: &File, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut free_bytes = self.free_bytes.lock().unwrap();
        let fitting = bytes.len().min(*free_bytes);
        *free_bytes -= fitting;

        file.seek(SeekFrom::Start(position))?;
        file.write_all(&bytes[..fitting])?;
        if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self, path: &Path, file: &File) -> io::Result<()> {
        let length = file.metadata()?.len();
        self.synced_bytes.lock().unwrap().insert(path.into(), length);
        Ok(())
    }
}

#[tokio::test]
async fn a_full_disk_and_then_a_power_cut_lose_nothing_acknowledged() {
    for free_bytes in (0..3000).step_by(53) {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(SmallDisk::new(free_bytes));
        let options = LogOptions::new().segment_bytes(900).with_disk(disk.clone());
        let writer = Writer::open(folder.path(), options, 0).await.unwrap();

        let mut acknowledged = 0;
        let error = loop {
            match writer.store.write(batch(acknowledged..acknowledged + 3)).await {
                Ok(()) => acknowledged += 3,
                Err(error) => break error,
            }
        };
        assert!(
            matches!(error, StoreError::Io { cause, .. } if cause.kind() == ErrorKind::StorageFull)
        );

        writer.close().await;
        for path in segment_paths(folder.path()) {
            disk.discard_unsynced(&path);
        }

        let reopened = Writer::open(folder.path(), without_fsync(), 0).await.unwrap();
        assert_eq!(reopened.store.usage().building.rows, acknowledged as u64);
    }
}

#[tokio::test]
async fn shards_sync_at_the_same_time() {
    /// No sync ends until four have begun, so syncs that took turns would hang.
    struct BarrierDisk {
        barrier: Barrier,
    }

    impl Disk for BarrierDisk {
        fn sync(&self, _: &Path, _: &File) -> io::Result<()> {
            self.barrier.wait();
            Ok(())
        }
    }

    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(BarrierDisk { barrier: Barrier::new(4) });
    let options = LogOptions::new().with_disk(disk);
    let factory = LogStoreFactory::open_with(folder.path(), options).await.unwrap();

    let writes = (0..4).map(async |bucket| {
        let store = factory.open_shard(spec(bucket, 0)).await?;
        store.write(batch(0..1)).await
    });
    let written = join_all(writes).await;
    assert!(written.iter().all(Result::is_ok));
}

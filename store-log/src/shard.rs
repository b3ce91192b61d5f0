//! One shard's segments, and reading them without decoding.
//!
//! The state in memory lists only whole frames, and those never change on disk. A read therefore
//! clones what it needs under the `state` lock, and does its I/O after releasing it. In the writer's
//! process the appender keeps the state up to date. In a reader's, `refresh` does.
//!
//! The `refreshing` lock is taken before `state`. No lock is taken while `state` is held.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use freshlake_store_api::framed::Frame;
use freshlake_store_api::{Offset, StoreError, StoreResult};
use imbl::Vector;
use parking_lot::{Mutex, MutexGuard};

use crate::cache::FrameCache;
use crate::format::FrameHeader;
use crate::raw::{FileRun, RawRun};
use crate::recovery;
use crate::segment::{Segment, SegmentFile};
use crate::select::{Fetch, LocatedFrame, select};

/// One shard's log. Clones share it.
///
/// Its methods read files on the calling thread, so call them from async code through
/// `spawn_blocking`. They never hold up an append.
#[derive(Clone, Debug)]
pub struct ShardLog(pub(crate) Arc<Shared>);

/// What the clones of a [`ShardLog`] share.
#[derive(Debug)]
pub struct Shared {
    folder: PathBuf,
    index_interval_bytes: u64,
    role: Role,
    /// Never held during I/O.
    state: Mutex<State>,
    /// Held for a whole scan, so that an older result cannot replace a newer one.
    refreshing: Mutex<()>,
}

/// What a log was opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// All appends go through this log, so it knows of every frame.
    Writer,
    /// It changes no file, and learns of new frames only by scanning.
    Reader,
}

#[derive(Debug, Default)]
pub struct State {
    /// Oldest first. Each starts at the offset where the one before it ends.
    pub segments: VecDeque<Segment>,
    /// The newest frames of the last segment. A reader's cache is always empty.
    pub cache: FrameCache,
}

impl State {
    /// Returns the cache if `file` is the last segment, which is the only one that it covers.
    fn cache_of(&self, file: &Arc<SegmentFile>) -> Option<&FrameCache> {
        let last = self.segments.back()?;
        Arc::ptr_eq(&last.file, file).then_some(&self.cache)
    }
}

/// Where a frame is stored. Holding it keeps the frame readable.
#[derive(Clone)]
pub struct Place {
    pub segment: Arc<SegmentFile>,
    pub position: u64,
}

/// Describes a frame of `segment` in the form that `FramedStore` keeps.
fn store_frame(segment: &Arc<SegmentFile>, frame: LocatedFrame) -> Frame<Place> {
    let header = frame.header;
    let place = Place { segment: segment.clone(), position: frame.position };
    Frame::new(header.envelope, header.rows.into(), segment.columns, header.frame_bytes(), place)
}

impl ShardLog {
    /// Opens the log in a shard's folder, and checks every frame. A missing folder is an empty log.
    pub(crate) fn open(
        folder: PathBuf,
        index_interval_bytes: u64,
        role: Role,
    ) -> StoreResult<Self> {
        let log = Self(Arc::new(Shared {
            folder,
            index_interval_bytes,
            role,
            state: Mutex::default(),
            refreshing: Mutex::default(),
        }));
        log.scan()?;
        Ok(log)
    }

    /// Catches up with the writer: finds the frames that it has appended, and forgets the segments
    /// that it has removed.
    ///
    /// A log from [`LogStoreFactory::shard`](crate::LogStoreFactory::shard) is always up to date,
    /// so there this does nothing.
    ///
    /// # Errors
    /// If a file cannot be read, is damaged or is of a newer format. The log then stays as it was.
    pub fn refresh(&self) -> StoreResult<()> {
        match self.role() {
            Role::Writer => Ok(()),
            Role::Reader => self.scan(),
        }
    }

    /// Returns the least offset that a read may start at. It rises as retention removes segments.
    pub fn first_offset(&self) -> Offset {
        self.lock_state().segments.front().map_or(Offset::ZERO, |segment| segment.file.base)
    }

    /// Returns one past the greatest offset in the log, or zero if nothing was ever written.
    pub fn end_offset(&self) -> Offset {
        self.lock_state().segments.back().map_or(Offset::ZERO, |segment| segment.end)
    }

    /// Reads a run of whole frames, or returns `None` if the range has none yet.
    ///
    /// The run starts at the first frame with an offset at or past `fetch_offset`, and takes only
    /// frames that start below `limit_offset`. It keeps within `max_bytes` and within one segment,
    /// but the first frame always comes whole. To continue, read from the end of its envelope.
    ///
    /// In the writer's process, the newest frames come from memory without a copy.
    ///
    /// # Errors
    /// [`StoreError::BelowRetention`] if `fetch_offset` is below
    /// [`first_offset`](Self::first_offset). Also if the file cannot be read, or a frame's header is
    /// damaged. The messages are not checked until [`RawRun::frames`] or [`RawRun::decode`].
    pub fn read_raw(
        &self,
        fetch_offset: Offset,
        limit_offset: Offset,
        max_bytes: u64,
    ) -> StoreResult<Option<RawRun>> {
        let Some(run) = self.read_file_range(fetch_offset, limit_offset, max_bytes)? else {
            return Ok(None);
        };
        self.load(run).map(Some)
    }

    /// Finds the frames that [`read_raw`](Self::read_raw) would return, without loading them.
    ///
    /// # Errors
    /// The same as for [`read_raw`](Self::read_raw).
    pub fn read_file_range(
        &self,
        fetch_offset: Offset,
        limit_offset: Offset,
        max_bytes: u64,
    ) -> StoreResult<Option<FileRun>> {
        let state = self.lock_state();
        if let Some(oldest) = state.segments.front()
            && fetch_offset < oldest.file.base
        {
            let first = oldest.file.base;
            return Err(StoreError::BelowRetention { requested: fetch_offset, first });
        }
        let earlier = state.segments.partition_point(|segment| segment.end <= fetch_offset);
        let Some(segment) = state.segments.get(earlier).cloned() else { return Ok(None) };
        let cache = state.cache_of(&segment.file).cloned().unwrap_or_default();
        drop(state);

        // If the read starts within the cache, search from the oldest cached frame. The nearest
        // entry of the segment's index may lie before that, and a walk from there would need I/O.
        let cache_index = cache
            .oldest()
            .filter(|oldest| oldest.header.envelope.begin() <= fetch_offset)
            .map(Vector::unit);
        let index = cache_index.as_ref().unwrap_or(&segment.index);

        let mut frame_on_disk = segment.walker();
        let frame_at = |position| match cache.frame_at(position) {
            Some(frame) => Ok(Some(frame)),
            None => frame_on_disk(position),
        };
        let fetch = Fetch { from: fetch_offset, limit: limit_offset, max_bytes };
        let Some(selected) = select(index, fetch, frame_at)? else { return Ok(None) };

        Ok(Some(FileRun {
            segment: segment.file.clone(),
            range: selected.bytes,
            envelope: selected.envelope,
        }))
    }

    /// Gets a run's bytes from the cache, or else from its file.
    pub(crate) fn load(&self, run: FileRun) -> StoreResult<RawRun> {
        let chunks = match self.cached_chunks(&run.segment, run.range()) {
            Some(chunks) => chunks,
            None => vec![run.segment.read(run.range())?],
        };
        Ok(RawRun { file_run: run, chunks })
    }

    /// Whether all of a run is in memory. The cache has no gaps, so its first frame decides.
    pub(crate) fn is_cached(&self, run: &FileRun) -> bool {
        let state = self.lock_state();
        let cache = state.cache_of(&run.segment);
        cache.is_some_and(|cache| cache.frame_at(run.range.start).is_some())
    }

    fn cached_chunks(&self, file: &Arc<SegmentFile>, range: Range<u64>) -> Option<Vec<Bytes>> {
        self.lock_state().cache_of(file)?.chunks(range)
    }

    /// Lists the frames that have a row at or above `from`.
    pub(crate) fn frames_from(&self, from: Offset) -> StoreResult<Vec<Frame<Place>>> {
        let segments = self.lock_state().segments.clone();
        let first_frame_only = Fetch { from, limit: Offset::MAX, max_bytes: 0 };

        let mut frames = Vec::new();
        for segment in segments.iter().filter(|segment| segment.end > from) {
            let mut frame_at = segment.walker();
            let first = select(&segment.index, first_frame_only, &mut frame_at)?;

            let mut position = first.map_or(segment.bytes, |first| first.bytes.start);
            while let Some(frame) = frame_at(position)? {
                frames.push(store_frame(&segment.file, frame));
                position = frame.end_position();
            }
        }
        Ok(frames)
    }

    /// Makes a frame visible to reads, once it has been written to the end of the last segment.
    /// Returns `None` if there is no segment.
    pub(crate) fn publish(
        &self,
        header: FrameHeader,
        bytes: Bytes,
        cache_bytes: u64,
    ) -> Option<Frame<Place>> {
        let mut state = self.lock_state();
        let State { segments, cache } = &mut *state;

        let segment = segments.back_mut()?;
        let frame = segment.push(header, self.shared().index_interval_bytes);
        cache.push(frame, bytes, cache_bytes);
        Some(store_frame(&segment.file, frame))
    }

    /// Replaces the list of segments with what the folder holds now.
    fn scan(&self) -> StoreResult<()> {
        let shared = self.shared();
        let _refreshing = shared.refreshing.lock();

        let known = self.lock_state().segments.clone();
        let segments = recovery::scan_segments(
            &shared.folder,
            &known,
            shared.role,
            shared.index_interval_bytes,
        )?;
        self.lock_state().segments = segments;
        Ok(())
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.shared().folder
    }

    pub(crate) fn role(&self) -> Role {
        self.shared().role
    }

    pub(crate) fn lock_state(&self) -> MutexGuard<'_, State> {
        self.shared().state.lock()
    }

    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.0)
    }

    fn shared(&self) -> &Shared {
        &self.0
    }
}

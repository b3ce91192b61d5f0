//! One shard's segments, and reading them without decoding.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use freshlake_store_api::internal::Frame;
use freshlake_store_api::{Offset, StoreError, StoreResult};
use parking_lot::Mutex;

use crate::folder::entries;
use crate::format::FrameHeader;
use crate::raw::{FileRun, RawRun};
use crate::segment::{Segment, SegmentFile, damage};
use crate::select::{Fetch, Located, select};

/// A walk reads this much at a time: several small frames' headers, and little of a large one.
const WALK_BYTES: u64 = 1024;

/// One shard's log. Clones share it.
///
/// Its methods read files on the calling thread, so call them from async code through
/// `spawn_blocking`. They never hold up an append.
#[derive(Clone, Debug)]
pub struct ShardLog(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub struct Shared {
    pub folder: PathBuf,
    pub index_interval_bytes: u64,
    /// Whether this process appends to it, and so knows of every frame.
    pub is_written_here: bool,
    /// Never held during I/O.
    pub state: Mutex<State>,
    refreshing: Mutex<()>,
}

#[derive(Debug, Default)]
pub struct State {
    pub segments: VecDeque<Segment>,
    /// The newest frames of the last segment.
    pub cache: imbl::Vector<(Located, Bytes)>,
}

/// Where a frame is.
#[derive(Clone)]
pub struct Place {
    pub segment: Arc<SegmentFile>,
    pub position: u64,
}

pub fn frame_of(segment: &Arc<SegmentFile>, Located { position, header }: Located) -> Frame<Place> {
    Frame {
        envelope: header.envelope,
        rows: header.rows.into(),
        bytes: header.frame_bytes(),
        columns: segment.columns,
        place: Place { segment: segment.clone(), position },
    }
}

impl ShardLog {
    /// A writer cuts off a torn last frame; a reader takes it for one that is still being written.
    pub(crate) fn open(
        folder: PathBuf,
        index_interval_bytes: u64,
        is_written_here: bool,
    ) -> StoreResult<Self> {
        let log = Self(Arc::new(Shared {
            folder,
            index_interval_bytes,
            is_written_here,
            state: Mutex::default(),
            refreshing: Mutex::default(),
        }));
        log.scan().map(|()| log)
    }

    /// Takes in what another process has appended, and lets go of what it has dropped.
    pub fn refresh(&self) -> StoreResult<()> {
        if self.0.is_written_here { Ok(()) } else { self.scan() }
    }

    fn scan(&self) -> StoreResult<()> {
        let (_refreshing, shared) = (self.0.refreshing.lock(), &self.0);
        let paths: Vec<_> = entries(&shared.folder)?
            .into_iter()
            .filter(|path| path.extension().is_some_and(|ending| ending == "log"))
            .collect();
        let (known, mut segments) =
            (shared.state.lock().segments.clone(), VecDeque::<Segment>::new());
        for (path, is_last) in paths.iter().zip((0..paths.len()).rev().map(|later| later == 0)) {
            // A writer replaces a segment that has no frame, so that is opened afresh.
            let known = known
                .iter()
                .find(|segment| segment.file.path == *path && !segment.index.is_empty())
                .cloned();
            let Some(mut segment) =
                known.map_or_else(|| self.open_segment(path, is_last), |known| Ok(Some(known)))?
            else {
                continue;
            };
            let is_torn = segment.scan(is_last, shared.index_interval_bytes)?;
            if is_last && shared.is_written_here {
                let file = &segment.file.file;
                let cut = if is_torn { file.set_len(segment.bytes) } else { Ok(()) };
                // A killed writer's last frame may be unsynced, and its replay will be skipped.
                cut.and_then(|()| file.sync_data()).map_err(StoreError::io(path))?;
            }
            match segments.back() {
                Some(before) if before.end == segment.file.base => {}
                // The writer has dropped the segments between since they were listed.
                Some(before) if !before.file.path.exists() => segments.clear(),
                Some(before) => {
                    return Err(damage(
                        &before.file.path,
                        before.bytes,
                        "frames or a segment are missing after it",
                    ));
                }
                None => {}
            }
            segments.push_back(segment);
        }
        shared.state.lock().segments = segments;
        Ok(())
    }

    fn open_segment(&self, path: &PathBuf, is_last: bool) -> StoreResult<Option<Segment>> {
        let segment = match File::options().read(true).write(self.0.is_written_here).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => Segment::open(path.clone(), opened.map_err(StoreError::io(path))?, is_last)?,
        };
        if segment.is_none() && self.0.is_written_here {
            std::fs::remove_file(path).map_err(StoreError::io(path))?;
        }
        Ok(segment)
    }

    /// The least offset that a read may start at.
    pub fn first_offset(&self) -> Offset {
        self.0.state.lock().segments.front().map_or(Offset::ZERO, |segment| segment.file.base)
    }

    /// One past the greatest offset.
    pub fn end_offset(&self) -> Offset {
        self.0.state.lock().segments.back().map_or(Offset::ZERO, |segment| segment.end)
    }

    /// A run of whole frames, or `None` past the end or at the limit.
    ///
    /// It starts at the first frame with an offset at or past `fetch_offset`, and takes only frames
    /// that start below `limit_offset`. It keeps within `max_bytes` and within one segment, but the
    /// first frame always comes whole. The newest frames come from memory, without a copy.
    pub fn read_raw(
        &self,
        fetch_offset: Offset,
        limit_offset: Offset,
        max_bytes: u64,
    ) -> StoreResult<Option<RawRun>> {
        self.read_file_range(fetch_offset, limit_offset, max_bytes)?
            .map(|place| self.load(place))
            .transpose()
    }

    /// The frames that [`read_raw`](Self::read_raw) would return, without reading them.
    pub fn read_file_range(
        &self,
        fetch_offset: Offset,
        limit_offset: Offset,
        max_bytes: u64,
    ) -> StoreResult<Option<FileRun>> {
        let state = self.0.state.lock();
        if let Some(first) = state
            .segments
            .front()
            .map(|segment| segment.file.base)
            .filter(|first| fetch_offset < *first)
        {
            return Err(StoreError::BelowRetention { requested: fetch_offset, first });
        }
        let number = state.segments.partition_point(|segment| segment.end <= fetch_offset);
        let Some(segment) = state.segments.get(number).cloned() else { return Ok(None) };
        let cache = if number + 1 == state.segments.len() {
            state.cache.clone()
        } else {
            imbl::Vector::new()
        };
        drop(state);

        let fetch = Fetch { from: fetch_offset, limit: limit_offset, max_bytes };
        let mut walk = segment.walker(WALK_BYTES);
        let frame_at =
            |position| match cache.binary_search_by_key(&position, |(frame, _)| frame.position) {
                Ok(cached) => Ok(Some(cache[cached].0)),
                Err(_) => walk(position),
            };
        let start_in_cache = cache
            .front()
            .map(|(frame, _)| *frame)
            .filter(|frame| frame.header.envelope.begin() <= fetch_offset)
            .map(imbl::Vector::unit);
        let selected = select(start_in_cache.as_ref().unwrap_or(&segment.index), fetch, frame_at)?;
        Ok(selected.map(|selected| FileRun {
            segment: segment.file.clone(),
            range: selected.bytes,
            envelope: selected.envelope,
        }))
    }

    /// The frames in a range of a segment, if they are all in memory.
    pub(crate) fn cached(
        &self,
        segment: &Arc<SegmentFile>,
        range: &std::ops::Range<u64>,
    ) -> Option<Vec<Bytes>> {
        let state = self.0.state.lock();
        let first = state
            .cache
            .binary_search_by_key(&range.start, |(frame, _)| frame.position)
            .ok()
            .filter(|_| {
                state.segments.back().is_some_and(|last| Arc::ptr_eq(&last.file, segment))
            })?;
        Some(
            (first..state.cache.len())
                .map(|index| &state.cache[index])
                .take_while(|(frame, _)| frame.position < range.end)
                .map(|(_, bytes)| bytes.clone())
                .collect(),
        )
    }

    pub(crate) fn load(&self, place: FileRun) -> StoreResult<RawRun> {
        let chunks = self
            .cached(&place.segment, &place.range)
            .map_or_else(|| place.segment.read(place.range()).map(|bytes| vec![bytes]), Ok)?;
        Ok(RawRun { place, chunks })
    }

    /// The frames that have a row at or above `from`.
    pub(crate) fn frames_from(&self, from: Offset) -> StoreResult<Vec<Frame<Place>>> {
        let (segments, mut frames) = (self.0.state.lock().segments.clone(), Vec::new());
        for segment in segments.iter().filter(|segment| segment.end > from) {
            let mut walk = segment.walker(WALK_BYTES);
            let first = select(
                &segment.index,
                Fetch { from, limit: Offset::MAX, max_bytes: 0 },
                &mut walk,
            )?;
            let mut position = first.map_or(segment.bytes, |first| first.bytes.start);
            while let Some(frame) = walk(position)? {
                frames.push(frame_of(&segment.file, frame));
                position = frame.end();
            }
        }
        Ok(frames)
    }

    /// Shows readers a frame that is now in the last segment.
    pub(crate) fn publish(
        &self,
        header: FrameHeader,
        bytes: Bytes,
        cache_bytes: u64,
    ) -> Option<Frame<Place>> {
        let state = &mut *self.0.state.lock();
        let segment = state.segments.back_mut()?;
        let frame = segment.push(header, self.0.index_interval_bytes);
        state.cache.push_back((frame, bytes));
        while state
            .cache
            .front()
            .is_some_and(|(oldest, _)| frame.end() - oldest.position > cache_bytes)
        {
            state.cache.pop_front();
        }
        Some(frame_of(&segment.file, frame))
    }
}

//! Building the list of a shard's segments from its folder.
//!
//! A writer does this once, when it opens the shard. A reader also does it at each refresh, while
//! the writer may be appending frames, starting segments and removing old ones. For each file, in
//! the order of offsets:
//!
//! 1. Open it, unless an earlier scan has.
//! 2. Check and index the frames that are new.
//! 3. If it is the last and this is the writer, cut off a torn frame and sync the rest. A reader
//!    changes nothing, since what looks torn may be a write in progress.
//! 4. Check that it starts where the segment before it ends.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use freshlake_store_api::{StoreError, StoreResult};

use crate::folder;
use crate::segment::{ScanEnd, Segment, corrupt_at};
use crate::shard::Role;

/// Returns the segments in `shard_folder`, oldest first. `known` is the result of the last scan.
pub fn scan_segments(
    shard_folder: &Path,
    known: &VecDeque<Segment>,
    role: Role,
    index_interval_bytes: u64,
) -> StoreResult<VecDeque<Segment>> {
    let mut paths = folder::entries(shard_folder)?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));

    let mut segments = VecDeque::<Segment>::new();
    for (index, path) in paths.iter().enumerate() {
        let is_last = index + 1 == paths.len();

        // A writer may replace a segment that has no frame, so such a segment is opened again.
        let reusable =
            known.iter().find(|segment| segment.file.path == *path && segment.has_frames());
        let opened = match reusable {
            Some(segment) => Some(segment.clone()),
            None => open_segment(path, role, is_last)?,
        };
        let Some(mut segment) = opened else { continue };

        let scan_end = segment.scan(is_last, index_interval_bytes)?;
        if is_last && role == Role::Writer {
            prepare_for_appends(&segment, scan_end).map_err(StoreError::io(path))?;
        }

        if let Some(previous) = segments.back()
            && previous.end != segment.file.base
        {
            if previous.file.path.exists() {
                let reason = "frames or a segment are missing after it";
                return Err(corrupt_at(&previous.file.path, previous.bytes, reason));
            }
            // Retention has removed the earlier segments since they were listed.
            segments.clear();
        }
        segments.push_back(segment);
    }
    Ok(segments)
}

/// Returns `None` if the file has been removed, or if its creation was cut short. A writer removes
/// a file of the second kind.
fn open_segment(path: &Path, role: Role, is_last: bool) -> StoreResult<Option<Segment>> {
    let is_writer = role == Role::Writer;
    let file = match File::options().read(true).write(is_writer).open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(StoreError::io(path)(error)),
    };

    let segment = Segment::open(path.to_path_buf(), file, is_last)?;
    if segment.is_none() && is_writer {
        std::fs::remove_file(path).map_err(StoreError::io(path))?;
    }
    Ok(segment)
}

/// Leaves the last segment with only whole frames, all of them durable.
fn prepare_for_appends(segment: &Segment, scan_end: ScanEnd) -> io::Result<()> {
    let file = &segment.file.handle;
    if scan_end == ScanEnd::TornFrame {
        file.set_len(segment.bytes)?;
    }

    // A killed writer's last frame may be whole but not synced. When the source replays those rows
    // they are skipped as already stored, so they must be made durable here.
    file.sync_data()
}

//! One shard's files: a frame for each write, and the saved watermark.
//!
//! A frame's handle is its batch, in memory, so files are read only after a restart. That keeps
//! views readable with no more work, since a committed file can be removed whoever holds its rows.
//! The price is that the rows count against the writer's memory budget.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::ipc::reader::StreamReader;
use freshlake_store_api::arrow::ipc::writer::StreamWriter;
use freshlake_store_api::framed::{Backing, Frame, unreclaimed_range};
use freshlake_store_api::{Offset, OffsetRange, ShardId, StoreError, StoreResult, StoredBatch};

use super::{LockedFolder, disk};

const WATERMARK_FILE: &str = "watermark";
const FRAME_SUFFIX: &str = ".arrows";

pub(super) struct ShardFiles {
    path: PathBuf,
    /// This is weak so that a view, which holds the storage, does not keep the folder locked.
    folder: Weak<LockedFolder>,
    /// The last watermark that was saved since opening. It is locked for the whole of a reclaim.
    saved_watermark: Mutex<Option<Offset>>,
}

impl ShardFiles {
    pub(super) fn open(folder: &Arc<LockedFolder>, shard: &ShardId) -> StoreResult<Self> {
        let path = folder.path.join(shard.to_string());
        disk::create_folder(&path)?;

        // A killed writer may have named its last file without syncing the folder. The engine takes
        // every recovered row as durable, so that is done now.
        disk::sync_folder(&path)?;
        Ok(Self { path, folder: Arc::downgrade(folder), saved_watermark: Mutex::new(None) })
    }

    /// Reads the frames that earlier writers left.
    pub(super) fn frames(&self) -> StoreResult<Vec<Frame<RecordBatch>>> {
        load_frames(&self.path)
    }

    /// Keeps the next writer out until a change of the files is done, even if ours is dropped.
    fn hold_folder(&self) -> StoreResult<Arc<LockedFolder>> {
        self.folder.upgrade().ok_or_else(|| StoreError::other("the store is closed"))
    }
}

impl Backing for ShardFiles {
    type Handle = RecordBatch;

    fn append(&self, batch: &StoredBatch) -> StoreResult<Frame<RecordBatch>> {
        let _folder = self.hold_folder()?;

        let mut writer = StreamWriter::try_new(Vec::<u8>::new(), batch.rows().schema_ref())?;
        writer.write(batch.rows())?;
        let contents = writer.into_inner()?;

        let name = format!("{}{FRAME_SUFFIX}", batch.envelope().end());
        disk::write(&self.path, &name, &contents)?;
        Ok(frame_of(batch, &contents))
    }

    fn read(&self, frames: &[Frame<RecordBatch>]) -> StoreResult<Vec<RecordBatch>> {
        Ok(frames.iter().map(|frame| frame.handle.clone()).collect())
    }

    fn reclaim(&self, watermark: Offset) -> StoreResult<()> {
        let _folder = self.hold_folder()?;
        let mut saved = self.saved_watermark.lock().unwrap_or_else(PoisonError::into_inner);
        if *saved > Some(watermark) {
            return Ok(());
        }

        // The watermark is saved first, so that a file which a crash leaves behind, or which is only
        // partly committed, is not listed as uncommitted.
        disk::write(&self.path, WATERMARK_FILE, watermark.to_string().as_bytes())?;
        *saved = Some(watermark);

        for name in disk::names(&self.path)? {
            if frame_end(&name).is_some_and(|end| end <= watermark) {
                let path = self.path.join(name);
                std::fs::remove_file(&path).map_err(StoreError::io(&path))?;
            }
        }
        Ok(())
    }
}

/// The range of the rows in a shard's folder that are at or above its saved watermark.
pub(super) fn unreclaimed(shard_folder: &Path) -> StoreResult<Option<OffsetRange>> {
    let saved = disk::read_number(&shard_folder.join(WATERMARK_FILE))?;
    let watermark = saved.and_then(Offset::new).unwrap_or(Offset::ZERO);

    let frames = load_frames(shard_folder)?;
    Ok(unreclaimed_range(frames.iter().map(|frame| frame.envelope), watermark))
}

/// The end of a frame's envelope, from its file's name. Returns `None` for any other file.
fn frame_end(name: &str) -> Option<Offset> {
    let digits = name.strip_suffix(FRAME_SUFFIX)?;
    Offset::new(digits.parse().ok()?)
}

fn load_frames(shard_folder: &Path) -> StoreResult<Vec<Frame<RecordBatch>>> {
    let mut frames = Vec::new();
    for name in disk::names(shard_folder)? {
        if frame_end(&name).is_some() {
            frames.push(load_frame(&shard_folder.join(name))?);
        }
    }
    Ok(frames)
}

fn load_frame(path: &Path) -> StoreResult<Frame<RecordBatch>> {
    let contents = std::fs::read(path).map_err(StoreError::io(path))?;
    let batch = decode(&contents).map_err(|error| disk::corrupt(path, error))?;
    Ok(frame_of(&batch, &contents))
}

fn decode(contents: &[u8]) -> StoreResult<StoredBatch> {
    let mut reader = StreamReader::try_new(contents, None)?;
    let rows = reader.next().transpose()?.ok_or_else(|| StoreError::other("it has no batch"))?;
    Ok(StoredBatch::try_new(rows)?)
}

fn frame_of(batch: &StoredBatch, contents: &[u8]) -> Frame<RecordBatch> {
    let mut frame = Frame::for_batch(batch, contents.len() as u64, batch.rows().clone());
    frame.memory_bytes = batch.bytes();
    frame
}

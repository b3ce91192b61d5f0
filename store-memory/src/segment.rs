//! A segment's rows, wherever they are held.

use std::sync::Arc;

use freshlake_store_api::{BatchStream, Footprint, ReadRequest, RowOrder, SealedSegment};
use parking_lot::Mutex;

use crate::run::Run;
use crate::spill_file::SpillFile;

/// The immutable rows of a segment. A view holds a clone, which is cheap, so nothing that the store
/// does later can affect it.
#[derive(Clone, Debug)]
pub enum Rows {
    Memory(Arc<Vec<Arc<Run>>>),
    /// One file for each schema that the segment has.
    Spilled(Arc<[Arc<SpillFile>]>),
}

impl Rows {
    pub fn readers(&self, request: &ReadRequest) -> Vec<BatchStream> {
        match self {
            Self::Memory(runs) => runs.iter().filter_map(|run| run.reader(request)).collect(),
            Self::Spilled(files) => files.iter().map(|file| file.reader(request)).collect(),
        }
    }

    pub fn footprint(&self) -> Footprint {
        match self {
            Self::Memory(runs) => runs.iter().map(|run| run.footprint()).sum(),
            Self::Spilled(files) => files.iter().map(|file| file.footprint()).sum(),
        }
    }
}

/// A sealed segment. Spilling swaps its rows for the same rows on disk.
#[derive(Debug)]
pub struct Segment {
    pub sealed: SealedSegment,
    pub order: RowOrder,
    pub rows: Mutex<Rows>,
}

//! Moving sealed segments to Arrow IPC files, and reading them there.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::ipc::reader::FileReader;
use freshlake_store_api::arrow::ipc::writer::FileWriter;
use freshlake_store_api::futures::{StreamExt, stream};
use freshlake_store_api::{
    BatchStream, ColumnStatistics, Footprint, OffsetRange, ReadRequest, RowOrder, Statistics,
    StoreError, StoreResult, StoredBatch, blocking,
};
use parking_lot::Mutex;

use crate::run::{Charge, Meter, Run};
use crate::segment::{Rows, Segment};

/// A merge holds two blocks of every file at once, so they are small.
const BLOCK_BYTES: usize = 256 << 10;

/// Spills the oldest sealed segments of a factory's stores while they hold too much.
#[derive(Debug)]
pub struct Spiller {
    budget_bytes: u64,
    folder: PathBuf,
    pub memory: Meter,
    pub disk: Meter,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    segments: VecDeque<Weak<Segment>>,
    is_draining: bool,
}

impl Spiller {
    pub fn new(budget_bytes: u64, folder: PathBuf) -> Self {
        Self {
            budget_bytes,
            folder,
            memory: Meter::default(),
            disk: Meter::default(),
            queue: Mutex::default(),
        }
    }

    pub fn offer(self: &Arc<Self>, segment: &Arc<Segment>) {
        let mut queue = self.queue.lock();
        while queue.segments.pop_front_if(|oldest| oldest.strong_count() == 0).is_some() {}
        queue.segments.push_back(Arc::downgrade(segment));
        drop(queue);
        self.wake();
    }

    /// Starts spilling in the background if that is due.
    pub fn wake(self: &Arc<Self>) {
        if self.memory.bytes() <= self.budget_bytes {
            return;
        }
        let mut queue = self.queue.lock();
        if !queue.segments.is_empty() && !std::mem::replace(&mut queue.is_draining, true) {
            let spiller = self.clone();
            tokio::task::spawn_blocking(move || spiller.drain());
        }
    }

    fn drain(&self) {
        while let Some(segment) = self.next_due() {
            if let Some(Err(error)) = segment.upgrade().map(|segment| self.spill(&segment)) {
                // The rows stay in memory, where the writer's own budget holds back new ones.
                tracing::warn!(%error, "a sealed segment could not be spilled");
            }
        }
    }

    fn next_due(&self) -> Option<Weak<Segment>> {
        let mut queue = self.queue.lock();
        let next = queue.segments.pop_front_if(|_| self.memory.bytes() > self.budget_bytes);
        queue.is_draining = next.is_some();
        next
    }

    #[tracing::instrument(skip_all, fields(rows = segment.sealed.rows))]
    fn spill(&self, segment: &Segment) -> StoreResult<()> {
        let Rows::Memory(runs) = segment.rows.lock().clone() else { return Ok(()) };
        let files = runs
            .chunk_by(|a, b| a.batch.rows().schema_ref() == b.batch.rows().schema_ref())
            .map(|runs| {
                SpillFile::write(runs, &segment.order, &self.folder, &self.disk).map(Arc::new)
            })
            .collect::<StoreResult<_>>()?;
        *segment.rows.lock() = Rows::Spilled(files);
        Ok(())
    }
}

/// One ordered run on disk. The file has no name, and goes with the last reference to it.
#[derive(Debug)]
pub struct SpillFile {
    reader: Mutex<FileReader<File>>,
    blocks: Vec<Block>,
    rows: u64,
    charge: Charge,
}

#[derive(Debug)]
struct Block {
    envelope: OffsetRange,
    columns: HashMap<String, ColumnStatistics>,
}

impl Statistics for Block {
    fn column(&self, name: &str) -> ColumnStatistics {
        self.columns.get(name).cloned().unwrap_or_default()
    }
}

impl Block {
    fn describe(batch: &StoredBatch) -> Self {
        let columns = batch.rows().schema_ref().fields().iter().zip(batch.rows().columns());
        let columns =
            columns.map(|(field, column)| (field.name().clone(), ColumnStatistics::of(column)));
        Self { envelope: batch.envelope(), columns: columns.collect() }
    }
}

impl SpillFile {
    fn write(
        runs: &[Arc<Run>],
        order: &RowOrder,
        folder: &Path,
        disk: &Meter,
    ) -> StoreResult<Self> {
        std::fs::create_dir_all(folder).map_err(StoreError::io(folder))?;
        let file = tempfile::tempfile_in(folder).map_err(StoreError::io(folder))?;
        let mut writer =
            FileWriter::try_new(BufWriter::new(&file), runs[0].batch.rows().schema_ref())?;
        let (mut blocks, mut rows) = (Vec::new(), 0);
        for batch in
            order.merge(runs.iter().map(|run| run.batch.rows().clone()).collect(), BLOCK_BYTES)?
        {
            let batch = StoredBatch::try_new(batch?)?;
            writer.write(batch.rows())?;
            blocks.push(Block::describe(&batch));
            rows += batch.rows().num_rows() as u64;
        }
        writer.finish()?;
        drop(writer);
        let charge = disk.charge(file.metadata().map_err(StoreError::io(folder))?.len());
        Ok(Self { reader: Mutex::new(FileReader::try_new(file, None)?), blocks, rows, charge })
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::on_disk(self.rows, self.charge.bytes)
    }

    pub fn reader(self: &Arc<Self>, request: &ReadRequest) -> BatchStream {
        let is_wanted =
            |block: &Block| request.range().overlaps(block.envelope) && request.may_match(block);
        let wanted: Vec<usize> =
            (0..self.blocks.len()).filter(|&index| is_wanted(&self.blocks[index])).collect();
        let (file, request) = (self.clone(), request.clone());
        let read = move |index| {
            let (file, request) = (file.clone(), request.clone());
            blocking(move || file.read(index, &request))
        };
        stream::iter(wanted).then(read).boxed()
    }

    fn read(&self, index: usize, request: &ReadRequest) -> StoreResult<RecordBatch> {
        let mut reader = self.reader.lock();
        reader.set_index(index)?;
        let missing = || StoreError::Corrupt {
            location: "a spill file".into(),
            reason: format!("block {index} is missing"),
        };
        Ok(request.apply(&reader.next().ok_or_else(missing)??)?)
    }
}

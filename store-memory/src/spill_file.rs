//! Spilled rows: an Arrow IPC file of small blocks, whose statistics stay in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use freshlake_store_api::arrow::array::RecordBatch;
use freshlake_store_api::arrow::ipc::reader::FileReader;
use freshlake_store_api::arrow::ipc::writer::FileWriter;
use freshlake_store_api::futures::{StreamExt, stream};
use freshlake_store_api::{
    BatchStream, ColumnStatistics, Footprint, OffsetRange, ReadRequest, RowOrder, Statistics,
    StoreError, StoreResult, StoredBatch, blocking,
};
use parking_lot::Mutex;

use crate::meter::{Charge, Meter};
use crate::run::{self, Run};

/// Blocks are small because a merge holds two blocks of every file at once.
const BLOCK_BYTES: usize = 256 << 10;

/// One ordered run on disk. The file has no name, so dropping this frees its space.
#[derive(Debug)]
pub struct SpillFile {
    reader: Mutex<FileReader<File>>,
    blocks: Vec<Block>,
    rows: u64,
    charge: Charge,
}

/// What a read needs to know about one batch of the file in order to skip it.
#[derive(Debug)]
struct Block {
    envelope: OffsetRange,
    columns: HashMap<String, ColumnStatistics>,
}

impl Block {
    fn describe(batch: &StoredBatch) -> Self {
        let fields = batch.rows().schema_ref().fields();
        let mut columns = HashMap::with_capacity(fields.len());
        for (field, column) in fields.iter().zip(batch.rows().columns()) {
            columns.insert(field.name().clone(), ColumnStatistics::of(column));
        }
        Self { envelope: batch.envelope(), columns }
    }

    fn may_match(&self, request: &ReadRequest) -> bool {
        request.range().overlaps(self.envelope) && request.may_match(self)
    }
}

impl Statistics for Block {
    fn column(&self, name: &str) -> ColumnStatistics {
        self.columns.get(name).cloned().unwrap_or_default()
    }
}

impl SpillFile {
    /// Merges one or more runs of one schema into a new file in `folder`.
    pub fn write(
        runs: &[Arc<Run>],
        order: &RowOrder,
        folder: &Path,
        disk: &Meter,
    ) -> StoreResult<Self> {
        std::fs::create_dir_all(folder).map_err(StoreError::io(folder))?;
        let file = tempfile::tempfile_in(folder).map_err(StoreError::io(folder))?;

        let mut writer = FileWriter::try_new(BufWriter::new(&file), runs[0].schema())?;
        let mut blocks = Vec::new();
        let mut rows = 0;
        for batch in order.merge(run::batches(runs), BLOCK_BYTES)? {
            let batch = StoredBatch::try_new(batch?)?;
            writer.write(batch.rows())?;
            blocks.push(Block::describe(&batch));
            rows += batch.rows().num_rows() as u64;
        }
        writer.finish()?;
        drop(writer);

        let file_bytes = file.metadata().map_err(StoreError::io(folder))?.len();
        let charge = disk.charge(file_bytes);
        let reader = FileReader::try_new(file, None)?;
        Ok(Self { reader: Mutex::new(reader), blocks, rows, charge })
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::on_disk(self.rows, self.charge.bytes)
    }

    /// Streams the blocks that may match, reading each on a blocking thread when it is asked for.
    pub fn reader(self: &Arc<Self>, request: &ReadRequest) -> BatchStream {
        let wanted: Vec<usize> =
            (0..self.blocks.len()).filter(|&index| self.blocks[index].may_match(request)).collect();

        let file = self.clone();
        let request = request.clone();
        let read_block = move |index| {
            let file = file.clone();
            let request = request.clone();
            blocking(move || file.read_block(index, &request))
        };
        stream::iter(wanted).then(read_block).boxed()
    }

    fn read_block(&self, index: usize, request: &ReadRequest) -> StoreResult<RecordBatch> {
        let mut reader = self.reader.lock();
        reader.set_index(index)?;
        let Some(block) = reader.next() else {
            return Err(StoreError::Corrupt {
                location: "a spill file".into(),
                reason: format!("block {index} is missing"),
            });
        };
        Ok(request.apply(&block?)?)
    }
}

//! Folding a shard's writes over its committed rows, for a table with merge rules.
//!
//! **The law:** a key's row is the fold of its writes, in order, over the row that is committed. So a
//! view and a commit both come here, each with the version that it stands on, and nothing is ever
//! folded without that row.
//!
//! 1. [`writes`] merges the stored batches into *pieces*, each with all the writes of some keys.
//! 2. [`base`] finds the committed rows and tombstones of a piece's keys, and reads the columns that
//!    the outcome can depend on. A piece is read in *chunks*, so that large rows take bounded memory.
//! 3. [`decide`] goes through each key's writes, and says which of them apply.
//! 4. [`columns`] builds the resulting rows, a column at a time.
//!
//! Steps 3 and 4 do no I/O. They number all the rows of a chunk as its *entries*: first the writes,
//! then the committed rows, then the tombstones.

mod base;
mod chunk;
mod columns;
mod decide;
mod sum;
mod writes;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use freshlake_store_api::internal::Keys;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::base::{Base, BaseFile};
use self::base::{Check, Located, Search};
use self::chunk::Chunk;
use self::writes::Piece;
use crate::base::Result;
use crate::base::counters::Counters;
use crate::base::tasks::{self, Stream};
use crate::files::tombstones::{RunLayout, SEQUENCE_COLUMN};
use crate::table::{Lake, TableConfig};

/// About how many bytes of writes and committed rows a chunk has.
const CHUNK_BYTES: usize = 8 << 20;

/// What a fold is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A query. It yields the rows that change.
    Read,
    /// A commit. It yields the tombstones that change too, and checks files before it copies cells.
    Commit,
    /// A commit that must undo an earlier fold of the same writes. So it yields the row and the
    /// tombstone of every written key, whether they change or not.
    Recommit,
    /// A commit of whole rows that are in data files already. It yields the offsets of those that
    /// apply, and the tombstones that change.
    Choose,
}

/// A fold that is ready to be given writes.
pub struct Fold {
    pub lake: Lake,
    pub config: Arc<TableConfig>,
    pub base: Base,
    /// The columns of the resulting rows. A struct may have only some of its fields.
    pub columns: SchemaRef,
    pub purpose: Purpose,
    pub counters: Counters,
}

/// The outcome for some consecutive keys. Each part is in key order.
pub struct Folded {
    /// The keys whose committed rows no longer stand.
    pub changed: Keys,
    /// The rows that they have now.
    pub rows: RecordBatch,
    /// Those of them that have none.
    pub deleted: Keys,
    /// For [`Purpose::Choose`], the offset of the write that each of the rows is.
    pub chosen: Vec<u64>,
    /// New entries for the shard's tombstones, if there are any.
    pub tombstones: Option<RecordBatch>,
    /// A key for each addition that overflowed.
    pub overflows: Keys,
}

/// Where the committed rows and tombstones of a piece's keys are.
struct PieceBase {
    rows: Located,
    tombstones: Located,
}

impl Fold {
    /// Folds stored batches, whose streams are each in order of key and offset. They need the key,
    /// the sequence column, the marker and the resulting columns, and any other that they lack is null.
    pub fn run(self, writes: Vec<Stream<RecordBatch>>) -> Stream<Folded> {
        let pieces = writes::pieces(writes, &self.config);
        let fold = Arc::new(self);
        pieces.and_then(move |piece| fold.clone().fold_piece(Arc::new(piece))).try_flatten().boxed()
    }

    async fn fold_piece(self: Arc<Self>, piece: Arc<Piece>) -> Result<Stream<Folded>> {
        let base = Arc::new(PieceBase {
            rows: self.locate_rows(&piece).await?,
            tombstones: self.locate_tombstones(&piece).await?,
        });
        let chunks = {
            let piece = piece.clone();
            let base = base.clone();
            tasks::cpu(piece.keys.len(), move || Ok(cut(&piece, &base.rows))).await?
        };

        let fold_chunk = move |keys| self.clone().fold_chunk(piece.clone(), base.clone(), keys);
        Ok(stream::iter(chunks).then(fold_chunk).boxed())
    }

    async fn locate_rows(self: &Arc<Self>, piece: &Arc<Piece>) -> Result<Located> {
        if self.base.files.is_empty() {
            return Ok(Located::default());
        }
        let fold = self.clone();
        let writes = piece.clone();
        let (columns, only) = tasks::cpu(piece.picks.len(), move || {
            // Without a rule, only a partial write can depend on the committed row.
            let has_rule = fold.config.internal.rules.has_sequence_or_aggregate();
            let only = (!has_rule).then(|| writes.keys_with_partial_writes());
            Ok((fold.committed_columns(&writes)?, only))
        })
        .await?;
        if columns.fields().is_empty() {
            return Ok(Located::default());
        }

        let is_sequence = |field: &FieldRef| self.config.sequence_column() == Some(field.name());
        let copies_cells = self.purpose == Purpose::Recommit
            || (self.purpose == Purpose::Commit && !columns.fields().iter().all(is_sequence));
        let search = Search {
            lake: &self.lake,
            config: &self.config,
            columns,
            check: if copies_cells { Check::BeforeReading } else { Check::Never },
            counters: &self.counters,
        };
        search.locate(&self.base.files, &piece.keys, only).await
    }

    /// The columns of the committed rows that can affect the outcome.
    fn committed_columns(&self, piece: &Piece) -> Result<SchemaRef> {
        let rules = &self.config.internal.rules;
        let table_schema = self.config.schema();
        let repeats_rows = self.purpose == Purpose::Recommit && rules.sequence_column.is_some();
        let is_left_out = piece.columns_left_out(table_schema.fields().len());

        let mut fields: Vec<FieldRef> = Vec::new();
        for field in self.columns.fields() {
            let is_aggregated = rules.aggregate_of(field.name()).is_some();
            if repeats_rows || is_aggregated || is_left_out[table_schema.index_of(field.name())?] {
                fields.push(field.clone());
            }
        }
        if let Some(name) = &rules.sequence_column
            && !fields.iter().any(|field| field.name() == name)
        {
            fields.push(table_schema.fields()[table_schema.index_of(name)?].clone());
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    async fn locate_tombstones(&self, piece: &Piece) -> Result<Located> {
        if self.base.tombstones.is_empty() {
            return Ok(Located::default());
        }
        let Some(layout) = RunLayout::of(&self.config)? else { return Ok(Located::default()) };
        let run_schema = layout.config.schema();
        let search = Search {
            lake: &self.lake,
            config: &layout.config,
            columns: Arc::new(run_schema.project(&[run_schema.index_of(SEQUENCE_COLUMN)?])?),
            check: Check::BeforeSearching,
            counters: &self.counters,
        };
        let files = layout.files(&self.base.tombstones)?;
        let files: Vec<BaseFile> = files.into_iter().map(BaseFile::from).collect();
        search.locate(&files, &piece.keys, None).await
    }

    async fn fold_chunk(
        self: Arc<Self>,
        piece: Arc<Piece>,
        base: Arc<PieceBase>,
        keys: Range<usize>,
    ) -> Result<Folded> {
        let rows = base.rows.read(&keys).await?;
        let tombstones = base.tombstones.read(&keys).await?;
        let work_bytes = 64 * piece.writes_of(keys.clone()).len() + rows.bytes();
        tasks::cpu(work_bytes, move || Chunk::new(&self, &piece, keys, rows, tombstones).fold())
            .await
    }
}

/// Cuts a piece's keys into chunks.
fn cut(piece: &Piece, committed: &Located) -> Vec<Range<usize>> {
    let mut sizes = piece.bytes_by_key();
    committed.add_bytes_by_key(&mut sizes);

    let mut chunks = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (key, size) in sizes.iter().enumerate() {
        bytes += size;
        if bytes >= CHUNK_BYTES || key + 1 == sizes.len() {
            chunks.push(start..key + 1);
            start = key + 1;
            bytes = 0;
        }
    }
    chunks
}

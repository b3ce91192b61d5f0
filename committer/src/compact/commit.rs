//! Committing a compaction over whatever happened to its sources meanwhile.

use std::sync::Arc;

use freshlake_core::Result;
use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::error::conflict;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::action::{Add, Tags};
use freshlake_core::internal::log::commit::Operation;
use freshlake_core::internal::parquet::footer::row_count;
use freshlake_core::internal::state::State;
use freshlake_core::internal::written::Written;
use freshlake_core::internal::{deletion_vector, features};
use roaring::RoaringBitmap;

use super::CompactionReport;
use crate::composition::{Composition, Positions};
use crate::edits::Edits;
use crate::rebase::{Attempt, Loser, live_file};
use crate::winner::{ConflictRules, Touch, Winner};

/// A compaction that has written its files, and is not yet committed.
#[must_use = "it changes nothing until it is committed"]
pub struct PendingCompaction {
    pub(super) lake: Lake,
    pub(super) read: Arc<State>,
    pub(super) sources: Vec<Arc<DataFile>>,
    pub(super) outputs: Vec<Add>,
    pub(super) composition: Option<Composition>,
    pub(super) tags: Tags,
    pub(super) written: Written,
}

impl PendingCompaction {
    /// Commits it. Rows deleted or replaced since it was planned are deleted in its output. If
    /// another compaction took one of its files, it fails with a conflict and changes nothing.
    pub async fn commit(self, rules: ConflictRules) -> Result<CompactionReport> {
        let Self { lake, read, sources, outputs, composition, tags, written } = self;
        let bytes_written = outputs.iter().map(|add| add.size).sum();
        let report = CompactionReport {
            files_removed: sources.len() as u64,
            files_added: outputs.len() as u64,
            bytes_written,
            version: read.version(),
            replans: 0,
        };
        if sources.is_empty() {
            return Ok(report);
        }
        let rewrite = Rewrite {
            sources,
            outputs,
            composition: composition.filter(|_| rules.remaps_compactions),
            deleted: Positions::new(),
        };
        let version = Attempt {
            lake: &lake,
            read: &read,
            operation: Operation::Compact,
            tags,
            written: &written,
        }
        .commit(rewrite)
        .await?;
        Ok(CompactionReport { version, ..report })
    }
}

impl std::fmt::Debug for PendingCompaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingCompaction")
            .field("files", &self.sources.len())
            .finish_non_exhaustive()
    }
}

struct Rewrite {
    /// Those still in the table, as the last winner left them.
    sources: Vec<Arc<DataFile>>,
    outputs: Vec<Add>,
    composition: Option<Composition>,
    /// The winners' deletions, in the outputs.
    deleted: Positions,
}

impl Loser for Rewrite {
    async fn yield_to(&mut self, lake: &Lake, winner: &Winner) -> Result<()> {
        for source in std::mem::take(&mut self.sources) {
            let (after, composition) = match (winner.touch(&source.path), &self.composition) {
                (None, _) => {
                    self.sources.push(source);
                    continue;
                }
                (Some(Touch::Rewritten(_)), _) => {
                    return Err(winner.conflict("it compacted one of the same files"));
                }
                (_, None) => {
                    return Err(
                        winner.conflict("it deleted rows of a file that this compaction rewrites")
                    );
                }
                (Some(Touch::Kept(add)), Some(composition)) => {
                    self.sources.push(Arc::new(source.with_dv(add.deletion_vector.clone())));
                    (deletion_vector::load(lake, add.deletion_vector.as_ref()).await?, composition)
                }
                (Some(Touch::Deleted), Some(composition)) => {
                    let mut all = RoaringBitmap::new();
                    all.insert_range(0..row_count(lake, &source).await? as u32);
                    (Arc::new(all), composition)
                }
            };
            let before = deletion_vector::load(lake, source.add.deletion_vector.as_ref()).await?;
            let mapped = before
                .is_subset(&after)
                .then(|| composition.map(&source.path, &(&*after - &*before), &mut self.deleted))
                .flatten();
            mapped.ok_or_else(|| {
                winner.conflict("it brought back rows that this compaction left out")
            })?;
        }
        Ok(())
    }

    fn edits(&self, base: &State) -> Result<Edits> {
        if !self.deleted.is_empty() && features::check_deletable(base.config()).is_err() {
            return Err(conflict(
                base.version(),
                "it deleted rows, and the table takes no deletion vectors",
            ));
        }
        let mut edits = Edits::adding(&self.outputs, base)?;
        self.deleted.iter().for_each(|(path, rows)| edits.delete_added(path, rows));
        for source in &self.sources {
            edits.drop_file(live_file(base, &source.path)?);
        }
        Ok(edits)
    }
}

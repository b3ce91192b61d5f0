//! Choosing the files of one round of compaction. No I/O.

use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::features;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::state::State;
use freshlake_core::{Result, Routing, TableConfig};
use freshlake_store_api::{Bucket, ShardId};

use super::policy::{CompactOptions, FileSize};
use crate::rewrite::is_mergeable;

/// Bounds the size of one commit, and the work that a conflict wastes.
pub const MAX_GROUPS: usize = 128;

/// The files that one compaction commit will rewrite.
///
/// Nothing is read or written until it is [run](Self::run).
#[must_use = "it does nothing until it is run"]
pub struct CompactionPlan {
    pub(super) lake: Lake,
    pub(super) read: Arc<State>,
    /// The files of one group are rewritten together. A file to be routed is alone in its group.
    pub(super) groups: Vec<Vec<Arc<DataFile>>>,
}

/// Limits the files that a plan may take.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// `None` for the whole table.
    pub shards: Option<&'a [ShardId]>,
    /// The table when the compaction began. A rewrite of all files takes only the files of this
    /// state, or it would go on to rewrite its own output for ever.
    pub start: &'a State,
    /// Whether to take the files that need routing.
    pub routes: bool,
}

/// Files can be merged only if they agree in all of this.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MergeClass {
    partition: Arc<str>,
    bucket: Option<Bucket>,
    merges_by_key: bool,
}

impl MergeClass {
    fn of(config: &TableConfig, file: &DataFile) -> Self {
        Self {
            partition: file.partition.clone(),
            bucket: file.bucket,
            merges_by_key: is_mergeable(config, file),
        }
    }
}

/// Plans one round for the whole of `read`, or for only the files of some shards.
pub fn plan(
    lake: &Lake,
    read: Arc<State>,
    options: &CompactOptions,
    shards: Option<&[ShardId]>,
) -> Result<CompactionPlan> {
    let scope = Scope { shards, start: &read, routes: true };
    CompactionPlan::new(lake, read.clone(), options, scope)
}

impl CompactionPlan {
    pub(super) fn new(
        lake: &Lake,
        read: Arc<State>,
        options: &CompactOptions,
        scope: Scope<'_>,
    ) -> Result<Self> {
        let config = read.config();
        features::check_writable(config)?;

        let mut files = files_in_scope(&read, options, scope);
        files.sort_by_cached_key(|file| (MergeClass::of(config, file), file.path.clone()));

        let mut groups = groups_to_route(config, &files);
        if groups.is_empty() {
            groups = groups_to_merge(config, &files, options);
        }
        groups.truncate(MAX_GROUPS);
        Ok(Self { lake: lake.clone(), read, groups })
    }

    /// How many files it will rewrite. Zero means that there is nothing to compact.
    pub fn files(&self) -> u64 {
        self.groups.iter().map(|group| group.len() as u64).sum()
    }
}

impl std::fmt::Debug for CompactionPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompactionPlan").field("files", &self.files()).finish_non_exhaustive()
    }
}

/// Whether a file may hold rows of any bucket, in a table where each key has its own.
pub fn needs_routing(config: &TableConfig, file: &DataFile) -> bool {
    file.bucket.is_none() && config.internal.is_keyed() && config.routing() == Routing::Hash
}

fn files_in_scope(state: &State, options: &CompactOptions, scope: Scope<'_>) -> Vec<Arc<DataFile>> {
    let config = state.config();
    let mut files: Vec<Arc<DataFile>> = match scope.shards {
        None => state.files().cloned().collect(),
        Some(shards) => state.files_of_any(shards),
    };

    // In an append table, a writer leaves the files of other engines to them.
    if scope.shards.is_some() && !config.internal.is_keyed() {
        files.retain(|file| file.is_ours());
    }
    if options.rewrites_all {
        files.retain(|file| scope.start.file(&file.path).is_some());
    }
    if !scope.routes {
        files.retain(|file| !needs_routing(config, file));
    }
    files
}

fn groups_to_route(config: &TableConfig, files: &[Arc<DataFile>]) -> Vec<Vec<Arc<DataFile>>> {
    let to_route = files.iter().filter(|file| needs_routing(config, file));
    to_route.map(|file| vec![file.clone()]).collect()
}

/// `files` must be sorted by their [`MergeClass`].
fn groups_to_merge(
    config: &TableConfig,
    files: &[Arc<DataFile>],
    options: &CompactOptions,
) -> Vec<Vec<Arc<DataFile>>> {
    let mut groups = Vec::new();
    for class in files.chunk_by(|a, b| MergeClass::of(config, a) == MergeClass::of(config, b)) {
        let sizes: Vec<FileSize> = class.iter().map(|file| file_size(file)).collect();
        for indexes in options.groups(&sizes, config.internal.target_file_bytes) {
            let group: Vec<_> = indexes.into_iter().map(|index| class[index].clone()).collect();
            groups.push(group);
        }
    }
    groups
}

fn file_size(file: &DataFile) -> FileSize {
    FileSize {
        bytes: file.add.size,
        // If the log does not give the row count, the deleted share comes out as next to nothing.
        rows: file.rows().unwrap_or(u64::MAX),
        deleted_rows: file.deleted_rows(),
    }
}

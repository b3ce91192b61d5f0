//! Compaction: rewriting small or much-deleted files without changing the table's rows.

mod commit;
mod policy;
mod run;

use std::sync::Arc;

use freshlake_core::internal::data_file::DataFile;
use freshlake_core::internal::features;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::state::State;
use freshlake_core::{Error, Result, Routing, TableConfig, Version};
use freshlake_store_api::ShardId;

pub use self::commit::PendingCompaction;
pub use self::policy::CompactOptions;
use self::policy::Size;
use crate::rebase::MAX_REPLANS;
use crate::rewrite::is_mergeable;
use crate::winner::ConflictRules;

/// Bounds one commit, and the work that a conflict wastes.
const MAX_GROUPS: usize = 128;

/// What a compaction did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompactionReport {
    /// The files rewritten.
    pub files_removed: u64,
    /// The files that they became.
    pub files_added: u64,
    /// The size of those.
    pub bytes_written: u64,
    /// The last version that it made; with nothing to do, the one that it read.
    pub version: Version,
    /// How often a conflict made it plan again.
    pub replans: u32,
}

/// The files that one compaction commit will rewrite.
#[must_use = "it does nothing until it is run"]
pub struct CompactionPlan {
    lake: Lake,
    read: Arc<State>,
    groups: Vec<Vec<Arc<DataFile>>>,
}

/// Whether a file's rows must be dealt out to their buckets. That reorders them, so it has no
/// composition, and gets a commit of its own.
fn needs_routing(config: &TableConfig, file: &DataFile) -> bool {
    file.bucket.is_none() && config.internal.is_keyed() && config.routing() == Routing::Hash
}

/// Plans for the whole of `read`, or for only the files of some shards.
pub fn plan(
    lake: &Lake,
    read: Arc<State>,
    options: &CompactOptions,
    shards: Option<&[ShardId]>,
) -> Result<CompactionPlan> {
    plan_with(lake, read.clone(), options, Scope { shards, start: &read }, true)
}

/// The files that one call may rewrite.
#[derive(Clone, Copy)]
struct Scope<'a> {
    /// `None` for the whole table.
    shards: Option<&'a [ShardId]>,
    /// The table when the call began. A rewrite of all files takes only these, and so comes to an end.
    start: &'a State,
}

fn plan_with(
    lake: &Lake,
    read: Arc<State>,
    options: &CompactOptions,
    scope: Scope<'_>,
    routes: bool,
) -> Result<CompactionPlan> {
    let config = read.config();
    features::check_writable(config)?;
    let mut files: Vec<_> = match scope.shards {
        None => read.files().cloned().collect(),
        // A writer leaves the files of an append table's other writers to them.
        Some(shards) => read
            .files_of_any(shards)
            .into_iter()
            .filter(|file| file.is_ours() || config.internal.is_keyed())
            .collect(),
    };
    let kind = |file: &DataFile| (file.partition.clone(), file.bucket, is_mergeable(config, file));
    files.sort_by_cached_key(|file| (kind(file), file.path.clone()));
    files.retain(|file| !options.rewrites_all || scope.start.file(&file.path).is_some());
    files.retain(|file| routes || !needs_routing(config, file));

    let mut groups: Vec<_> = files
        .iter()
        .filter(|file| needs_routing(config, file))
        .map(|file| vec![file.clone()])
        .collect();
    if groups.is_empty() {
        for alike in files.chunk_by(|a, b| kind(a) == kind(b)) {
            let sizes: Vec<_> = alike
                .iter()
                .map(|file| Size {
                    bytes: file.add.size,
                    rows: file.rows().unwrap_or(u64::MAX),
                    deleted_rows: file.deleted_rows(),
                })
                .collect();
            groups.extend(
                options
                    .groups(&sizes, config.internal.target_file_bytes)
                    .into_iter()
                    .map(|group| group.into_iter().map(|index| alike[index].clone()).collect()),
            );
        }
    }
    groups.truncate(MAX_GROUPS);
    Ok(CompactionPlan { lake: lake.clone(), read, groups })
}

impl CompactionPlan {
    /// How many files it will rewrite.
    pub fn files(&self) -> u64 {
        self.groups.iter().map(|group| group.len() as u64).sum()
    }
}

impl std::fmt::Debug for CompactionPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompactionPlan").field("files", &self.files()).finish_non_exhaustive()
    }
}

/// Plans, runs and commits until nothing is left to do, or until it only keeps up with a stream.
pub async fn compact(
    lake: &Lake,
    options: &CompactOptions,
    shards: Option<&[ShardId]>,
) -> Result<CompactionReport> {
    // A writer has just committed, so it knows the latest version.
    let start = if shards.is_some() { lake.current() } else { lake.refresh().await? };
    let mut total = CompactionReport { version: start.version(), ..CompactionReport::default() };
    // Each file takes part in at most a few rounds, so this is only reached while more arrive.
    let (most_rounds, mut rounds) = (4 + 4 * start.file_count() / MAX_GROUPS, 0);
    let scope = Scope { shards, start: &start };
    while rounds < most_rounds {
        // Routing loses to any commit that replaces one of its rows, and must not hold up the rest.
        let mut plan = plan_with(lake, lake.current(), options, scope, total.replans == 0)?;
        if plan.files() == 0 && total.replans > 0 {
            plan = plan_with(lake, lake.current(), options, scope, true)?;
        }
        if plan.files() == 0 {
            break;
        }
        match plan.run().await?.commit(ConflictRules::new()).await {
            Err(Error::Conflict { .. }) if total.replans < MAX_REPLANS => total.replans += 1,
            round => {
                let round = round?;
                rounds += 1;
                total.files_removed += round.files_removed;
                total.files_added += round.files_added;
                total.bytes_written += round.bytes_written;
                total.version = round.version;
            }
        }
    }
    Ok(total)
}

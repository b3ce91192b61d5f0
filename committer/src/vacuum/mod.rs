//! Removing the files that no retained version needs, and the log's old entries.

mod staged;

use std::collections::HashSet;
use std::time::Duration;

use freshlake_core::Result;
use freshlake_core::internal::error::invalid_argument;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::log::checkpoint;
use freshlake_core::internal::log::listing::{LOG_FOLDER, Listing, split_name};
use freshlake_core::internal::log::replay::{read_commits, replay};
use freshlake_core::internal::log::tombstones::{FullState, files_of};
use freshlake_core::internal::storage::{Listed, Storage};
use freshlake_core::internal::{features, index, tasks};
use futures::TryStreamExt;

use crate::{composition, prepared};

/// Under this, a vacuum could take the files of a commit that is still on its way.
const LEAST_SAFE_RETENTION: Duration = Duration::from_secs(3600);

/// What a vacuum keeps.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct VacuumOptions {
    retention: Option<Duration>,
    is_forced: bool,
    is_dry_run: bool,
}

impl VacuumOptions {
    /// Keeps the table's `delta.deletedFileRetentionDuration`, by default 7 days.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps every version that was the latest within this time, and every file that is younger.
    /// It must be longer than any query runs, and than any prepared value waits for its commit.
    pub fn retain(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Allows a retention under one hour.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    /// Only counts.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }
}

/// What a vacuum removed, or in a dry run would remove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct VacuumReport {
    /// Parquet files, including those that were never committed.
    pub data_files: u64,
    /// Files of deletion vectors.
    pub deletion_vector_files: u64,
    /// Key sidecars, prepared deletes and compositions.
    pub sidecars: u64,
    /// Log entries and checkpoints.
    pub log_files: u64,
    /// The size of all.
    pub bytes: u64,
}

#[derive(Clone, Copy)]
enum Kind {
    Data,
    DeletionVectors,
    Sidecar,
    Log,
}

impl VacuumReport {
    fn count(&mut self, kind: Kind, bytes: u64) {
        *match kind {
            Kind::Data => &mut self.data_files,
            Kind::DeletionVectors => &mut self.deletion_vector_files,
            Kind::Sidecar => &mut self.sidecars,
            Kind::Log => &mut self.log_files,
        } += 1;
        self.bytes += bytes;
    }
}

/// It removes only what a listing of the table's folder has shown, so no path in the log can lead
/// it elsewhere.
#[tracing::instrument(skip_all)]
pub async fn vacuum(lake: &Lake, options: &VacuumOptions) -> Result<VacuumReport> {
    let (storage, config, now_ms) =
        (lake.storage(), lake.refresh().await?.config().clone(), lake.env().now_ms());
    features::check_writable(&config)?;
    let retention = options.retention.unwrap_or(config.internal.file_retention);
    if retention < LEAST_SAFE_RETENTION && !options.is_forced {
        return Err(invalid_argument(
            "a retention under one hour can remove files that running writers and queries need; force it only if there are none",
        ));
    }
    let cutoff =
        |age: Duration| now_ms.saturating_sub(i64::try_from(age.as_millis()).unwrap_or(i64::MAX));

    // Listed before the log is read, so that whatever is committed meanwhile is known to be needed.
    let (mut unneeded, mut log) = list(storage, cutoff(retention)).await?;
    let listing = Listing::read(storage, None).await?;
    let needed =
        needed(lake, &listing, cutoff(retention), retention > config.internal.file_retention)
            .await?;
    unneeded.retain(|(_, file)| !needed.contains(&name_of(&file.path)));
    let first_kept = first_kept_checkpoint(
        storage,
        &listing,
        cutoff(retention.max(config.internal.log_retention)),
    )
    .await
    .filter(|_| config.internal.cleans_up_log);
    log.retain(|file| {
        split_name(&file.path).zip(first_kept).is_some_and(|((version, _), kept)| version < kept)
    });
    // Oldest first: a handle takes its last entry's presence as proof that none after it is gone.
    log.sort_by(|a, b| a.path.cmp(&b.path));

    if !options.is_dry_run {
        tasks::try_all(unneeded.iter().map(|(_, file)| storage.delete(&file.path)).collect())
            .await?;
        for file in &log {
            storage.delete(&file.path).await?;
        }
    }
    let mut report = VacuumReport::default();
    unneeded
        .into_iter()
        .chain(log.into_iter().map(|file| (Kind::Log, file)))
        .for_each(|(kind, file)| report.count(kind, file.size));
    let (Some(root), is_dry_run) = (storage.local_folder(), options.is_dry_run) else {
        return Ok(report);
    };
    // Even a forced vacuum leaves a put that may still be running.
    let cutoff_ms = cutoff(retention.max(LEAST_SAFE_RETENTION));
    tasks::cpu(usize::MAX, move || {
        for (kind, path, bytes) in staged::find(&root, cutoff_ms) {
            if is_dry_run || std::fs::remove_file(path).is_ok() {
                report.count(kind, bytes);
            }
        }
        Ok(report)
    })
    .await
}

/// The table's own files that are no younger than `cutoff_ms`, and the log's.
async fn list(storage: &Storage, cutoff_ms: i64) -> Result<(Vec<(Kind, Listed)>, Vec<Listed>)> {
    let (mut files, mut old, mut log, mut inner_tables) =
        (storage.list("", None)?, Vec::new(), Vec::new(), HashSet::new());
    while let Some(file) = files.try_next().await? {
        match file.path.split_once(&format!("{LOG_FOLDER}/")) {
            Some(("", _)) => log.push(file),
            Some((table, _)) => drop(inner_tables.insert(table.to_owned())),
            None => old.extend(
                kind(&file.path).filter(|_| file.modified_ms <= cutoff_ms).map(|kind| (kind, file)),
            ),
        }
    }
    old.retain(|(_, file)| !inner_tables.iter().any(|table| file.path.starts_with(table)));
    let Some(root) = storage.local_folder() else { return Ok((old, log)) };
    // A local listing follows links, which may lead anywhere.
    let is_direct = move |file: &Listed| {
        Some(root.join(&file.path))
            .is_some_and(|path| path.canonicalize().is_ok_and(|real| real == path))
    };
    tasks::cpu(usize::MAX, move || {
        Ok((
            old.into_iter().filter(|(_, file)| is_direct(file)).collect(),
            log.into_iter().filter(&is_direct).collect(),
        ))
    })
    .await
}

/// `None` for a file that no table would have written there.
fn kind(path: &str) -> Option<Kind> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    match name {
        _ if [index::FOLDER, prepared::DELETES_FOLDER, composition::FOLDER].contains(&folder) => {
            Some(Kind::Sidecar)
        }
        _ if path.split('/').any(|part| part.starts_with(['_', '.']) && !part.contains('=')) => {
            None
        }
        _ if name.starts_with("deletion_vector_") && name.ends_with(".bin") => {
            Some(Kind::DeletionVectors)
        }
        _ => name.ends_with(".parquet").then_some(Kind::Data),
    }
}

/// The names of the files of the latest version, and those removed after the cutoff.
async fn needed(
    lake: &Lake,
    listing: &Listing,
    cutoff_ms: i64,
    outlasts_tombstones: bool,
) -> Result<HashSet<String>> {
    let (storage, mut named) = (lake.storage(), HashSet::new());
    let full: FullState = replay(storage, None).await?;
    if full.state.config().id() != lake.current().config().id() {
        return Err(lake.replaced());
    }
    for file in full.state.files() {
        named.extend(files_of(&file.to_remove(0, false))?);
        named.insert(file.index_name.to_string());
    }
    for remove in full.tombstones_since(cutoff_ms.saturating_add(1)) {
        named.extend(files_of(remove)?);
    }
    if let Some((&first, _)) =
        listing.commits.iter().find(|(_, file)| outlasts_tombstones && file.modified_ms > cutoff_ms)
    {
        let mut commits = read_commits(storage, first, full.state.version());
        while let Some(commit) = commits.try_next().await? {
            for remove in &commit.actions.removes {
                named.extend(files_of(remove)?);
            }
        }
    }
    Ok(named.iter().flat_map(|path| [name_of(path), name_of(&index::sidecar_path(path))]).collect())
}

/// Files are matched by name alone. The log may spell a folder in another way than the listing
/// does, through a link or in another case, and keeping too much is the safe mistake.
fn name_of(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_lowercase()
}

/// The newest sound checkpoint at or before the version that was the latest at the cutoff.
async fn first_kept_checkpoint(
    storage: &Storage,
    listing: &Listing,
    cutoff_ms: i64,
) -> Option<freshlake_core::Version> {
    let (oldest_retained, _) =
        listing.commits.iter().take_while(|(_, file)| file.modified_ms <= cutoff_ms).last()?;
    let (version, parts) = listing.checkpoints.range(..=oldest_retained).next_back()?;
    checkpoint::read(storage, parts, false).await.ok().map(|_| *version)
}

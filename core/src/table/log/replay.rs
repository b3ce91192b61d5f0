//! Building a table's state from a checkpoint and the commits after it.
//!
//! 1. List the log, from the version that `_last_checkpoint` names if that is of use.
//! 2. Start from the newest checkpoint at or below the target version that can be read. A damaged
//!    one is passed over for an older one, and in the end for the commit of version 0.
//! 3. Apply each later commit, up to the target. They are fetched by name and not taken from the
//!    listing, so a missing one is an error and is never skipped.

use futures::{StreamExt, TryStreamExt, stream};

use super::action::Actions;
use super::checkpoint;
use super::commit::Commit;
use super::corrections::Corrections;
use super::listing::{Listing, commit_path, last_checkpoint};
use crate::base::error::{corrupt, version_unavailable};
use crate::base::storage::Storage;
use crate::base::tasks::{self, Stream};
use crate::base::{Error, Result, Version};
use crate::table::state::{Anchor, State};

/// About how many bytes of work it is to apply one action, for `tasks::cpu`.
const WORK_BYTES_PER_ACTION: usize = 256;

/// What a replay builds. It is given a checkpoint or version 0, then each later commit.
pub trait Replay: Sized + Send + 'static {
    /// Whether it needs the `remove` actions of a checkpoint.
    const NEEDS_REMOVES: bool;

    fn start(version: Version, actions: Actions, anchor: Anchor) -> Result<Self>;

    fn apply(&mut self, commit: Commit) -> Result<()>;

    fn file_count(&self) -> usize;
}

impl Replay for State {
    const NEEDS_REMOVES: bool = false;

    fn start(version: Version, actions: Actions, anchor: Anchor) -> Result<Self> {
        State::new(version, actions, anchor)
    }

    fn apply(&mut self, commit: Commit) -> Result<()> {
        self.advance(commit)
    }

    fn file_count(&self) -> usize {
        State::file_count(self)
    }
}

/// Replays the log to `version`, or to the latest.
pub async fn replay<R: Replay>(storage: &Storage, version: Option<Version>) -> Result<R> {
    // The hint shortens the listing. It may be stale or wrong, so a replay that fails with it is
    // made again without it.
    if let Some(hint) = last_checkpoint(storage).await?
        && version.is_none_or(|version| hint <= version)
    {
        let listing = Listing::read(storage, Some(hint)).await?;
        if let Ok(replayed) = replay_listed(storage, &listing, version).await {
            return Ok(replayed);
        }
    }

    let listing = Listing::read(storage, None).await?;
    match replay_listed(storage, &listing, version).await {
        // A listing that runs beside commits or a clean-up can miss a file, so list once more
        // before reporting damage.
        Err(Error::Corrupt { .. } | Error::MissingFile { .. }) => {
            let listing = Listing::read(storage, None).await?;
            replay_listed(storage, &listing, version).await
        }
        other => other,
    }
}

async fn replay_listed<R: Replay>(
    storage: &Storage,
    listing: &Listing,
    version: Option<Version>,
) -> Result<R> {
    let Some(latest) = listing.latest() else {
        return Err(Error::NotATable { location: storage.name().into() });
    };
    let target = version.unwrap_or(latest);
    if target > latest {
        return Err(version_unavailable(target, format!("the latest is {latest}")));
    }

    let Some((first, anchor)) = first_commit(storage, listing, target, R::NEEDS_REMOVES).await?
    else {
        return Err(missing_start(version));
    };
    let later = read_commits(storage, first.version.next(), target);
    let mut commits = stream::iter([Ok(first)]).chain(later);

    let mut corrections = Corrections::from_start();
    let mut replayed: Option<R> = None;
    while let Some(commit) = commits.try_next().await? {
        for commit in corrections.push(commit) {
            replayed = Some(match replayed {
                None => start(commit, anchor.clone()).await?,
                Some(replayed) => apply(replayed, commit).await?,
            });
        }
    }
    corrections.finish()?;
    replayed.ok_or_else(|| corrupt(&anchor.path, "it lacks the table's protocol or metadata"))
}

async fn start<R: Replay>(commit: Commit, anchor: Anchor) -> Result<R> {
    let work_bytes = WORK_BYTES_PER_ACTION * commit.actions.count();
    tasks::cpu(work_bytes, move || R::start(commit.version, commit.actions, anchor)).await
}

/// Applies the next commit, on a blocking thread if that is much work.
pub async fn apply<R: Replay>(mut replayed: R, commit: Commit) -> Result<R> {
    let mut action_count = commit.actions.count();
    if commit.actions.metadata.is_some() {
        // New metadata is applied to every file again.
        action_count += replayed.file_count();
    }
    tasks::cpu(WORK_BYTES_PER_ACTION * action_count, move || {
        replayed.apply(commit)?;
        Ok(replayed)
    })
    .await
}

/// Where a replay to `target` starts: the newest checkpoint that can be read, as if it were one
/// commit, or else version 0.
///
/// If there is neither, it fails with the error of the newest damaged checkpoint, or returns `None`
/// if no checkpoint was damaged.
async fn first_commit(
    storage: &Storage,
    listing: &Listing,
    target: Version,
    with_removes: bool,
) -> Result<Option<(Commit, Anchor)>> {
    let mut newest_damage = None;
    for (&version, parts) in listing.checkpoints.range(..=target).rev() {
        match checkpoint::read(storage, parts, with_removes).await {
            Ok((actions, anchor)) => {
                let commit = Commit { version, actions, stamp: anchor.stamp.clone() };
                return Ok(Some((commit, anchor)));
            }
            Err(error @ (Error::Corrupt { .. } | Error::MissingFile { .. })) => {
                newest_damage = newest_damage.or(Some(error));
            }
            Err(error) => return Err(error),
        }
    }

    let first = Version::new(0);
    if listing.commits.contains_key(&first)
        && let Some(commit) = Commit::read(storage, first).await?
    {
        let anchor = Anchor { path: commit_path(first), stamp: commit.stamp.clone() };
        return Ok(Some((commit, anchor)));
    }

    match newest_damage {
        Some(error) => Err(error),
        None => Ok(None),
    }
}

/// Explains why a log has no file that a replay to the `requested` version could start from.
fn missing_start(requested: Option<Version>) -> Error {
    match requested {
        Some(version) => version_unavailable(version, "its part of the log is cleaned up"),
        None => {
            let path = commit_path(Version::new(0));
            corrupt(path, "it is missing, and no checkpoint stands in for it")
        }
    }
}

/// The commits from `first` to `last`, both included, which must all exist.
pub fn read_commits(storage: &Storage, first: Version, last: Version) -> Stream<Commit> {
    let storage = storage.clone();
    let read = move |number| {
        let storage = storage.clone();
        let version = Version::new(number);
        async move {
            let commit = Commit::read(&storage, version).await?;
            commit
                .ok_or_else(|| corrupt(commit_path(version), "it is missing, so the log has a gap"))
        }
    };
    stream::iter(first.get()..=last.get()).map(read).buffered(2 * tasks::parallelism()).boxed()
}

//! Building a table's state from a checkpoint and the commits after it.

use futures::{StreamExt, TryStreamExt, stream};

use super::action::Actions;
use super::checkpoint;
use super::commit::Commit;
use super::corrections::Corrections;
use super::listing::{Listing, commit_path, last_checkpoint};
use crate::base::error::corrupt;
use crate::base::storage::Storage;
use crate::base::tasks::{self, Stream};
use crate::base::{Error, Result, Version};
use crate::table::state::{Anchor, State};

/// What a replay builds. It is given a checkpoint or version 0, then each later commit.
pub trait Replay: Sized + Send + 'static {
    /// Whether it needs the removes of a checkpoint.
    const TOMBSTONES: bool;

    fn start(version: Version, actions: Actions, anchor: Anchor) -> Result<Self>;

    fn apply(&mut self, commit: Commit) -> Result<()>;

    fn file_count(&self) -> usize;
}

impl Replay for State {
    const TOMBSTONES: bool = false;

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

/// Replays to `version`, or to the latest.
pub async fn replay<R: Replay>(storage: &Storage, version: Option<Version>) -> Result<R> {
    let hint = last_checkpoint(storage)
        .await?
        .filter(|hint| version.is_none_or(|version| *hint <= version));
    if hint.is_some()
        && let Ok(replayed) =
            replay_listed(storage, &Listing::read(storage, hint).await?, version).await
    {
        return Ok(replayed);
    }
    // A listing that runs beside commits or a clean-up can miss a file, so a gap gets a second look.
    match replay_listed(storage, &Listing::read(storage, None).await?, version).await {
        Err(Error::Corrupt { .. } | Error::MissingFile { .. }) => {
            replay_listed(storage, &Listing::read(storage, None).await?, version).await
        }
        other => other,
    }
}

async fn replay_listed<R: Replay>(
    storage: &Storage,
    listing: &Listing,
    version: Option<Version>,
) -> Result<R> {
    let latest =
        listing.latest().ok_or_else(|| Error::NotATable { location: storage.name().into() })?;
    let target = version.unwrap_or(latest);
    if target > latest {
        return Err(Error::VersionUnavailable {
            version: target,
            reason: format!("the latest is {latest}"),
        });
    }
    let (first, anchor) =
        first_commit(storage, listing, target, version.is_some(), R::TOMBSTONES).await?;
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
    tasks::cpu(work_bytes(&commit.actions), move || {
        R::start(commit.version, commit.actions, anchor)
    })
    .await
}

pub async fn apply<R: Replay>(mut replayed: R, commit: Commit) -> Result<R> {
    // New metadata is applied to every file again.
    let bytes = if commit.actions.metadata.is_some() { 256 * replayed.file_count() } else { 0 };
    tasks::cpu(bytes + work_bytes(&commit.actions), move || {
        replayed.apply(commit).map(|()| replayed)
    })
    .await
}

fn work_bytes(actions: &Actions) -> usize {
    actions.count() * 256
}

/// The newest checkpoint that can be read, as if it were one commit, or else version 0.
async fn first_commit(
    storage: &Storage,
    listing: &Listing,
    target: Version,
    is_time_travel: bool,
    with_tombstones: bool,
) -> Result<(Commit, Anchor)> {
    let mut damage = None;
    for (&version, parts) in listing.checkpoints.range(..=target).rev() {
        match checkpoint::read(storage, parts, with_tombstones).await {
            Ok((actions, anchor)) => {
                return Ok((Commit { version, actions, stamp: anchor.stamp.clone() }, anchor));
            }
            Err(error @ (Error::Corrupt { .. } | Error::MissingFile { .. })) => {
                damage = damage.or(Some(error))
            }
            Err(error) => return Err(error),
        }
    }
    let first = Version::new(0);
    if listing.commits.contains_key(&first)
        && let Some(commit) = Commit::read(storage, first).await?
    {
        let anchor = Anchor { path: commit_path(first), stamp: commit.stamp.clone() };
        return Ok((commit, anchor));
    }
    Err(damage.unwrap_or_else(|| match (listing.has_v2_checkpoint, is_time_travel) {
        (true, _) => Error::Unsupported {
            action: "read",
            feature: "v2Checkpoint".into(),
            reason: "Freshlake does not implement it",
        },
        (_, true) => Error::VersionUnavailable {
            version: target,
            reason: "its part of the log is cleaned up".into(),
        },
        _ => corrupt(commit_path(first), "it is missing, and no checkpoint stands in for it"),
    }))
}

/// The commits from `first` to `last`, which must all exist.
pub fn read_commits(storage: &Storage, first: Version, last: Version) -> Stream<Commit> {
    let storage = storage.clone();
    let read = move |number| {
        let (storage, version) = (storage.clone(), Version::new(number));
        async move {
            Commit::read(&storage, version)
                .await?
                .ok_or_else(|| corrupt(commit_path(version), "it is missing, so the log has a gap"))
        }
    };
    stream::iter(first.get()..=last.get()).map(read).buffered(2 * tasks::parallelism()).boxed()
}

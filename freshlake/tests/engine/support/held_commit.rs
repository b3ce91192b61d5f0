//! Holding a commit just before its log entry is put, so that another can take its version.

use freshlake::futures::FutureExt;
use freshlake::futures::future::LocalBoxFuture;
use freshlake::object_store::ObjectStoreExt;
use freshlake::object_store::path::Path;
use tokio::sync::oneshot;

use crate::support::delta_log::is_entry_put;
use crate::support::faulty_store::FaultyStore;

/// A commit that has planned its first attempt and written its files.
pub struct HeldCommit<'a, T> {
    commit: LocalBoxFuture<'a, T>,
    store: FaultyStore,
    /// The log entry that it is about to put.
    entry: Path,
    /// The put goes on when this is dropped.
    hold: oneshot::Sender<()>,
}

impl<'a, T> HeldCommit<'a, T> {
    /// Runs a commit up to its first put of a log entry. Later puts, by anyone, are not held.
    pub async fn start(store: &FaultyStore, mut commit: LocalBoxFuture<'a, T>) -> Self {
        let (arrive, arrived) = oneshot::channel::<Path>();
        let (hold, released) = oneshot::channel::<()>();
        let mut channels = Some((arrive, released));
        store.pause(move |verb, path| {
            if !is_entry_put(verb, path) {
                return None;
            }
            let (arrive, released) = channels.take()?;
            arrive.send(Path::from(path)).unwrap();
            Some(released.map(drop).boxed())
        });

        let entry = tokio::select! {
            biased;
            entry = arrived => entry.unwrap(),
            _ = &mut commit => panic!("the commit ended before it put a log entry"),
        };
        Self { commit, store: store.clone(), entry, hold }
    }

    /// Whether another commit has taken the version, so that this one must try again.
    pub async fn has_lost(&self) -> bool {
        self.store.inner.head(&self.entry).await.is_ok()
    }

    pub async fn finish(self) -> T {
        drop(self.hold);
        self.commit.await
    }
}

//! Keeping CPU work off the async runtime, and spreading streams over the cores.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::base::Result;
use crate::base::error::aborted;

/// Work on fewer bytes takes about as long as a hop to another thread and back.
const MAX_INLINE_BYTES: usize = 64 << 10;
/// How many items a stream may get ahead of its consumer: a full row group of batches.
const READ_AHEAD_ITEMS: usize = 16;

pub type Stream<T> = BoxStream<'static, Result<T>>;

/// How many jobs to keep going: enough to fill the cores while some wait for storage.
pub fn parallelism() -> usize {
    static JOBS: LazyLock<usize> =
        LazyLock::new(|| 2 * std::thread::available_parallelism().map_or(2, usize::from).max(2));
    *JOBS
}

/// Runs work that touches about `bytes` bytes, on a blocking thread unless it is small.
pub async fn cpu<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= MAX_INLINE_BYTES {
        return work();
    }
    tokio::task::spawn_blocking(work).await.map_err(aborted)?
}

/// Runs another crate's decoder on stored bytes, and turns its panic into an error.
pub fn decoding<T, E: std::fmt::Display>(
    path: &str,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(|error| crate::base::error::corrupt(path, error)),
        Err(_) => Err(crate::base::error::corrupt(path, "it cannot be decoded")),
    }
}

/// Runs `work` to its end even if the caller stops waiting. Work that never waits costs no task.
pub async fn uncancellable<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut work = Box::pin(work);
    match futures::poll!(&mut work) {
        Poll::Ready(result) => result,
        Poll::Pending => tokio::spawn(work).await.map_err(aborted)?,
    }
}

/// Runs all jobs, [`parallelism`] at a time, and gives their results in order.
pub async fn run_all<T>(jobs: Vec<impl Future<Output = T>>) -> Vec<T> {
    let mut numbered = Vec::with_capacity(jobs.len());
    for (index, job) in jobs.into_iter().enumerate() {
        numbered.push(async move { (index, job.await) });
    }
    let mut results: Vec<_> =
        stream::iter(numbered).buffer_unordered(parallelism()).collect().await;
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Like [`run_all`], for jobs that can fail. Every job ends before the first error is returned.
pub async fn try_all<T>(jobs: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    run_all(jobs).await.into_iter().collect()
}

/// The stream that a future yields.
pub fn lazy<T: Send + 'static>(
    open: impl Future<Output = Result<Stream<T>>> + Send + 'static,
) -> Stream<T> {
    futures::TryFutureExt::try_flatten_stream(open).boxed()
}

/// The items of each stream in turn, while the next few streams run ahead on other tasks.
pub fn concat_ahead<T: Send + 'static>(mut streams: Vec<Stream<T>>) -> Stream<T> {
    if streams.len() == 1
        && let Some(only) = streams.pop()
    {
        return only;
    }
    ConcatAhead { waiting: streams.into_iter(), running: VecDeque::new() }.boxed()
}

struct ConcatAhead<T> {
    waiting: std::vec::IntoIter<Stream<T>>,
    running: VecDeque<(mpsc::Receiver<Result<T>>, JoinHandle<()>)>,
}

impl<T: Send + 'static> futures::Stream for ConcatAhead<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        loop {
            while self.running.len() < parallelism()
                && let Some(mut stream) = self.waiting.next()
            {
                let (sender, receiver) = mpsc::channel(READ_AHEAD_ITEMS);
                let task = tokio::spawn(async move {
                    while let Some(item) = stream.next().await
                        && sender.send(item).await.is_ok()
                    {}
                });
                self.running.push_back((receiver, task));
            }
            let Some((receiver, task)) = self.running.front_mut() else { return Poll::Ready(None) };
            if let Some(item) = std::task::ready!(receiver.poll_recv(context)) {
                return Poll::Ready(Some(item));
            }
            // A task that died must not pass for a stream that ended.
            let ended = std::task::ready!(Pin::new(task).poll(context));
            self.running.pop_front();
            if let Err(error) = ended {
                return Poll::Ready(Some(Err(aborted(error))));
            }
        }
    }
}

impl<T> Drop for ConcatAhead<T> {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, task)| task.abort());
    }
}

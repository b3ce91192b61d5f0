//! A table's folder in an object store. Paths here are relative to it and not URI-encoded.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    coalesce_ranges,
};
use url::Url;

use crate::base::error::corrupt;
use crate::base::{Error, Result};

/// An empty file that [`Storage::check_put_if_absent`] tries to overwrite.
const PROBE: &str = "_freshlake/probe";

/// The smallest part of a multipart upload that S3 takes.
const PART_BYTES: usize = 5 << 20;

/// Keeps parts that are sent at once from starving each other past a request's time limit.
///
/// They go one at a time until one has shown that the link is fast, and again after a slow one.
#[derive(Debug, Default)]
struct Uplink {
    is_fast: AtomicBool,
    turn: tokio::sync::Mutex<()>,
}

impl Uplink {
    /// A link that sends a part in this time can send many at once within the default limit of 30 s.
    const FAST_PART_TIME: Duration = Duration::from_secs(2);

    async fn wait_for_turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let turn = self.turn.lock().await;
        (!self.is_fast.load(Ordering::Relaxed)).then_some(turn)
    }

    fn note(&self, part_time: Duration) {
        self.is_fast.store(part_time < Self::FAST_PART_TIME, Ordering::Relaxed);
    }
}

#[derive(Clone, Debug)]
pub struct Storage {
    durable: Arc<dyn ObjectStore>,
    /// The same store without fsync, for files that can be rebuilt.
    relaxed: Arc<dyn ObjectStore>,
    root: Path,
    name: String,
    url: Option<Url>,
    is_probed: Arc<tokio::sync::OnceCell<()>>,
    uplink: Arc<Uplink>,
}

/// Tells a file from another that later takes its path.
#[derive(Clone, Debug)]
pub struct Stamp {
    e_tag: Option<String>,
    size: u64,
    /// Unknown for a file that was just put.
    pub modified_ms: Option<i64>,
}

impl Stamp {
    fn of(meta: &ObjectMeta) -> Self {
        Self {
            e_tag: meta.e_tag.clone(),
            size: meta.size,
            modified_ms: Some(meta.last_modified.timestamp_millis()),
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.size == other.size
            && self.e_tag.as_ref().zip(other.e_tag.as_ref()).is_none_or(|(a, b)| a == b)
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub path: String,
    pub size: u64,
    pub modified_ms: i64,
}

impl Storage {
    pub fn new(
        durable: Arc<dyn ObjectStore>,
        relaxed: Arc<dyn ObjectStore>,
        root: Path,
        name: String,
        url: Option<Url>,
    ) -> Self {
        Self {
            durable,
            relaxed,
            root,
            name,
            url,
            is_probed: Arc::default(),
            uplink: Arc::default(),
        }
    }

    /// The location as the user gave it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The folder on this machine, if it is one.
    pub fn local_folder(&self) -> Option<std::path::PathBuf> {
        self.url.as_ref().filter(|url| url.scheme() == "file")?.to_file_path().ok()
    }

    /// The path, relative to the table, of what a log names. A file outside the table is refused.
    pub fn relative<'a>(&self, path: &'a str) -> Result<std::borrow::Cow<'a, str>> {
        if !path.starts_with('/')
            && !path.split('/').next().is_some_and(|first| first.ends_with(':'))
        {
            return Ok(path.into());
        }
        let inside = || {
            let (ours, root) = (self.url.as_ref()?, format!("/{}/", self.root).replace("//", "/"));
            let after_scheme = path
                .split_once(':')
                .filter(|_| !path.starts_with('/'))
                .map_or(path, |(_, rest)| rest);
            let host = format!("//{}", ours.authority());
            after_scheme.strip_prefix(&host).unwrap_or(after_scheme).strip_prefix(&root)
        };
        inside().map(Into::into).ok_or_else(|| Error::Unsupported {
            action: "read",
            feature: path.into(),
            reason: "its log names a file outside its folder",
        })
    }

    fn resolve(&self, path: &str) -> Result<Path> {
        Path::parse(format!("{}/{}", self.root, self.relative(path)?))
            .map_err(|error| corrupt("the log", error))
    }

    /// A whole file, or `None` if it is absent.
    pub async fn try_get(&self, path: &str) -> Result<Option<(Bytes, Stamp)>> {
        let Some(found) = optional(self.durable.get(&self.resolve(path)?).await)? else {
            return Ok(None);
        };
        let stamp = Stamp::of(&found.meta);
        Ok(optional(found.bytes().await)?.map(|bytes| (bytes, stamp)))
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        Ok(self.try_get(path).await?.ok_or_else(|| missing(path))?.0)
    }

    /// A range, cut at the end of the file.
    pub async fn get_up_to(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        optional(self.durable.get_range(&self.resolve(path)?, range).await)?
            .ok_or_else(|| missing(path))
    }

    /// Exactly these ranges. From a remote store, those that lie near each other are one request.
    pub async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (location, cut_short) =
            (self.resolve(path)?, || corrupt(path, "it is shorter than it was written"));
        let whole = |part: Bytes, range: &Range<u64>| {
            if part.len() as u64 == range.end - range.start { Ok(part) } else { Err(cut_short()) }
        };
        let read = if self.is_local() {
            self.durable.get_ranges(&location, ranges).await.map_err(Error::from).and_then(
                |parts| {
                    parts.into_iter().zip(ranges).map(|(part, range)| whole(part, range)).collect()
                },
            )
        } else {
            // A store's own `get_ranges` panics when a merged range comes back short.
            let location = &location;
            coalesce_ranges(
                ranges,
                |range| async move {
                    whole(self.durable.get_range(location, range.clone()).await?, &range)
                },
                OBJECT_STORE_COALESCE_DEFAULT,
            )
            .await
        };
        match read {
            Err(Error::ObjectStore(object_store::Error::NotFound { .. })) => Err(missing(path)),
            // Each store words a range past the end in its own way.
            Err(error @ Error::ObjectStore(_)) => match self.stamp(path).await {
                Ok(Some(stamp)) if ranges.iter().any(|range| range.end > stamp.size) => {
                    Err(cut_short())
                }
                _ => Err(error),
            },
            read => read,
        }
    }

    fn is_local(&self) -> bool {
        self.url.as_ref().is_some_and(|url| url.scheme() == "file")
    }

    pub async fn stamp(&self, path: &str) -> Result<Option<Stamp>> {
        Ok(optional(self.durable.head(&self.resolve(path)?).await)?.as_ref().map(Stamp::of))
    }

    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.upload(self.durable.as_ref(), path, bytes).await
    }

    /// Writes a file that a crash may lose or tear.
    pub async fn put_relaxed(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.upload(self.relaxed.as_ref(), path, bytes).await
    }

    /// A request has a time limit, so a large file goes in parts, each of which a slow link can finish.
    async fn upload(&self, store: &dyn ObjectStore, path: &str, bytes: Bytes) -> Result<()> {
        let location = self.resolve(path)?;
        if bytes.len() <= PART_BYTES || self.is_local() {
            store.put(&location, bytes.into()).await?;
            return Ok(());
        }
        let mut upload = match store.put_multipart(&location).await {
            Err(
                object_store::Error::NotImplemented { .. }
                | object_store::Error::NotSupported { .. },
            ) => {
                store.put(&location, bytes.into()).await?;
                return Ok(());
            }
            started => started?,
        };
        let sent = async {
            for start in (0..bytes.len()).step_by(PART_BYTES) {
                let part = bytes.slice(start..bytes.len().min(start + PART_BYTES));
                let _turn = self.uplink.wait_for_turn().await;
                let started = Instant::now();
                let sent = upload.put_part(part.into()).await;
                self.uplink.note(started.elapsed());
                sent?;
            }
            upload.complete().await
        };
        if let Err(error) = sent.await {
            if let Err(error) = upload.abort().await {
                tracing::debug!(path, %error, "the parts of a failed upload are left behind");
            }
            return Err(error.into());
        }
        Ok(())
    }

    /// Writes a file atomically, or returns `None` if it exists.
    pub async fn put_if_absent(&self, path: &str, bytes: Bytes) -> Result<Option<Stamp>> {
        let size = bytes.len() as u64;
        match self
            .durable
            .put_opts(&self.resolve(path)?, bytes.into(), PutMode::Create.into())
            .await
        {
            Ok(put) => Ok(Some(Stamp { e_tag: put.e_tag, size, modified_ms: None })),
            Err(
                object_store::Error::AlreadyExists { .. }
                | object_store::Error::Precondition { .. },
            ) => Ok(None),
            Err(
                object_store::Error::NotImplemented { .. }
                | object_store::Error::NotSupported { .. },
            ) => Err(lacks_put_if_absent()),
            // `object_store` keeps the HTTP status only in the message.
            Err(error) if error.to_string().contains("501 Not Implemented") => {
                Err(lacks_put_if_absent())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Refuses a store that ignores the condition of a put, as some S3 look-alikes do.
    pub async fn check_put_if_absent(&self) -> Result<()> {
        let is_written =
            async || Ok::<_, Error>(self.put_if_absent(PROBE, Bytes::new()).await?.is_some());
        let probe = || async {
            if !self.is_local() && is_written().await? && is_written().await? {
                Err(lacks_put_if_absent())
            } else {
                Ok(())
            }
        };
        self.is_probed.get_or_try_init(probe).await.copied()
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        optional(self.durable.delete(&self.resolve(path)?).await).map(drop)
    }

    /// Removes files that nothing names. What cannot be removed now is left for vacuum.
    pub async fn discard(&self, paths: Vec<String>) {
        for path in paths {
            if let Err(error) = self.delete(&path).await {
                tracing::debug!(path, %error, "an unused file is left for vacuum");
            }
        }
    }

    /// Every file under `folder` whose path sorts after `after`, in no order.
    pub fn list(
        &self,
        folder: &str,
        after: Option<&str>,
    ) -> Result<BoxStream<'static, Result<Listed>>> {
        let folder = self.resolve(folder)?;
        let found = match after {
            Some(after) => self.durable.list_with_offset(Some(&folder), &self.resolve(after)?),
            None => self.durable.list(Some(&folder)),
        };
        let root_bytes = self.root.as_ref().len();
        let listed = move |meta: ObjectMeta| Listed {
            path: meta
                .location
                .as_ref()
                .get(root_bytes..)
                .unwrap_or_default()
                .trim_start_matches('/')
                .into(),
            size: meta.size,
            modified_ms: meta.last_modified.timestamp_millis(),
        };
        Ok(found.map_ok(listed).err_into().boxed())
    }
}

fn lacks_put_if_absent() -> Error {
    Error::Unsupported {
        action: "write",
        feature: "put-if-absent".into(),
        reason: "its object store lacks it, so commits could overwrite each other",
    }
}

fn optional<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn missing(path: &str) -> Error {
    Error::MissingFile { path: path.into() }
}

//! Where a table is, and how a handle reaches it.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use url::Url;

use crate::base::env::{Env, SystemEnv};
use crate::base::storage::Storage;
use crate::base::{Error, Result};

/// A table's path or URL, and the settings of one handle on it.
///
/// Strings and paths convert into it, so most callers never name it. `s3://`, `gs://` and `az://`
/// URLs need the `s3`, `gcs` and `azure` features, and are configured by the usual variables.
#[derive(Clone)]
pub struct Location {
    target: Target,
    options: Vec<(String, String)>,
    pub(crate) index_budget_bytes: u64,
    pub(crate) metadata_budget_bytes: u64,
    pub(crate) env: Arc<dyn Env>,
}

#[derive(Clone, Debug)]
enum Target {
    Folder(PathBuf),
    Url(String),
    Store(Arc<dyn ObjectStore>, Path),
}

impl Location {
    /// A local path, or a URL.
    pub fn new(location: impl AsRef<str>) -> Self {
        let location = location.as_ref();
        Self::of(if location.contains("://") {
            Target::Url(location.into())
        } else {
            Target::Folder(location.into())
        })
    }

    /// The folder `root` of any object store that has an atomic put-if-absent.
    pub fn in_store(store: Arc<dyn ObjectStore>, root: impl Into<Path>) -> Self {
        Self::of(Target::Store(store, root.into()))
    }

    fn of(target: Target) -> Self {
        Self {
            target,
            options: Vec::new(),
            index_budget_bytes: 256 << 20,
            metadata_budget_bytes: 128 << 20,
            env: Arc::new(SystemEnv),
        }
    }

    /// Sets an `object_store` option, such as `aws_endpoint`, over the environment's.
    #[must_use]
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.push((key.into(), value.into()));
        self
    }

    /// The memory for the key index: 256 MiB by default. Past it, keys are read from storage.
    #[must_use]
    pub fn index_budget_bytes(self, bytes: u64) -> Self {
        Self { index_budget_bytes: bytes, ..self }
    }

    /// The memory for Parquet footers and deletion vectors: 128 MiB by default.
    #[must_use]
    pub fn metadata_budget_bytes(self, bytes: u64) -> Self {
        Self { metadata_budget_bytes: bytes, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_env(self, env: Arc<dyn Env>) -> Self {
        Self { env, ..self }
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.target, Target::Store(..))
    }

    pub(crate) fn connect(&self) -> Result<Storage> {
        match &self.target {
            Target::Folder(folder) => connect_folder(folder),
            Target::Url(url) => self.connect_url(url),
            Target::Store(store, root) => Ok(Storage::new(
                store.clone(),
                store.clone(),
                root.clone(),
                format!("{store}/{root}"),
                None,
            )),
        }
    }

    fn connect_url(&self, text: &str) -> Result<Storage> {
        let url = Url::parse(text).map_err(|error| invalid(text, error))?;
        let prefix = match url.scheme() {
            "file" => {
                return connect_folder(
                    &url.to_file_path().map_err(|()| invalid(text, "it is no local path"))?,
                );
            }
            "s3" | "s3a" => "AWS_",
            "gs" => "GOOGLE_",
            "az" | "abfs" | "abfss" | "adl" | "azure" => "AZURE_",
            _ => return Err(invalid(text, "use a local path, or a file, s3, gs or az URL")),
        };
        let variables = std::env::vars_os()
            .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        let options = variables
            .filter(|(key, _)| key.starts_with(prefix))
            .chain(self.options.iter().cloned());
        let options = options.map(|(key, value)| (key.to_ascii_lowercase(), value));
        let (store, root) =
            object_store::parse_url_opts(&url, options).map_err(|error| invalid(text, error))?;
        let store: Arc<dyn ObjectStore> = store.into();
        Ok(Storage::new(store.clone(), store, root, text.into(), Some(url)))
    }
}

fn connect_folder(folder: &FilePath) -> Result<Storage> {
    let name = folder.display().to_string();
    let absolute = resolve(&std::path::absolute(folder).map_err(|error| invalid(&name, error))?);
    if let Some(file) =
        absolute.ancestors().find(|path| path.exists()).filter(|path| !path.is_dir())
    {
        return Err(invalid(&name, format!("{} is not a directory", file.display())));
    }
    let root = Path::from_absolute_path(&absolute).map_err(|error| invalid(&name, error))?;
    let durable = Arc::new(LocalFileSystem::new().with_fsync(true));
    Ok(Storage::new(
        durable,
        Arc::new(LocalFileSystem::new()),
        root,
        name,
        Url::from_file_path(absolute).ok(),
    ))
}

/// Resolves links and `..` in the part of a path that exists.
fn resolve(path: &FilePath) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}

fn invalid(location: &str, reason: impl std::fmt::Display) -> Error {
    Error::InvalidLocation { location: location.into(), reason: reason.to_string() }
}

impl std::fmt::Debug for Location {
    // The options are left out: they may hold credentials.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Location").field(&self.target).finish()
    }
}

impl From<&str> for Location {
    fn from(location: &str) -> Self {
        Self::new(location)
    }
}

impl From<&String> for Location {
    fn from(location: &String) -> Self {
        Self::new(location)
    }
}

impl From<String> for Location {
    fn from(location: String) -> Self {
        Self::new(location)
    }
}

impl From<PathBuf> for Location {
    fn from(folder: PathBuf) -> Self {
        Self::of(Target::Folder(folder))
    }
}

impl From<&PathBuf> for Location {
    fn from(folder: &PathBuf) -> Self {
        folder.clone().into()
    }
}

impl From<&FilePath> for Location {
    fn from(folder: &FilePath) -> Self {
        folder.to_owned().into()
    }
}

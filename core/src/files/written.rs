//! The files that an operation has written, or tried to, so that a failed one can remove them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::Result;
use crate::table::Lake;

/// The paths of one operation's new files. Clones share the list.
#[derive(Clone, Default)]
pub struct Written {
    paths: Arc<Mutex<Vec<String>>>,
}

impl Written {
    /// Adds a path. Call this before writing the file, since a write that fails may still leave it.
    pub fn note(&self, path: impl Into<String>) {
        self.paths.lock().push(path.into());
    }

    /// Removes the files from storage and from the caches, and empties the list.
    ///
    /// A file that cannot be removed now is left for vacuum.
    pub async fn discard(&self, lake: &Lake) {
        let paths = std::mem::take(&mut *self.paths.lock());
        for path in &paths {
            lake.forget(&path.as_str().into());
        }
        lake.storage().discard(paths).await;
    }

    /// Returns `result`, after removing the files if it is an error.
    pub async fn discard_on_error<T>(&self, lake: &Lake, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.discard(lake).await;
        }
        result
    }
}

//! The files that an operation has written, or tried to, so that a failed one can remove them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::Result;
use crate::table::Lake;

#[derive(Clone, Default)]
pub struct Written(Arc<Mutex<Vec<String>>>);

impl Written {
    pub fn note(&self, path: impl Into<String>) {
        self.0.lock().push(path.into());
    }

    pub async fn discard(&self, lake: &Lake) {
        let paths = std::mem::take(&mut *self.0.lock());
        for path in &paths {
            lake.forget(&path.as_str().into());
        }
        lake.storage().discard(paths).await;
    }

    /// Removes the files if `result` is an error.
    pub async fn unless_failed<T>(&self, lake: &Lake, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.discard(lake).await;
        }
        result
    }
}

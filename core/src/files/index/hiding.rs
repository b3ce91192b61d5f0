//! A set of keys that remembers where in each data file it was found.

use std::collections::HashMap;
use std::sync::Arc;

use freshlake_store_api::internal::Keys;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::KeyIndex;
use crate::base::Result;
use crate::table::data_file::DataFile;

/// The result of searching one file. Concurrent callers, such as the splits of a scan, share it.
type Search = OnceCell<Arc<RoaringBitmap>>;

/// Keys that the tail writes or deletes, and that so hide the committed rows with the same keys.
#[derive(Default)]
pub struct HidingKeys {
    /// Sorted and distinct.
    pub keys: Arc<Keys>,
    /// The searches so far, by the file's name in the index. This is only a cache: commits and
    /// compaction move rows to other files. The lock is never held during a search.
    searches: Mutex<HashMap<Arc<str>, Arc<Search>>>,
}

impl HidingKeys {
    /// `keys` must be sorted and distinct.
    pub fn new(keys: Keys) -> Self {
        Self { keys: Arc::new(keys), searches: Mutex::default() }
    }

    /// The same keys, with no memory of where they were found.
    #[must_use]
    pub fn without_positions(&self) -> Self {
        Self { keys: self.keys.clone(), searches: Mutex::default() }
    }

    /// The positions in `file`, deleted or not, that have one of the keys.
    ///
    /// Each file is searched once, unless the search fails.
    ///
    /// # Errors
    /// As [`KeyIndex::locate`].
    pub async fn positions_in(
        &self,
        file: &Arc<DataFile>,
        index: &KeyIndex,
    ) -> Result<Arc<RoaringBitmap>> {
        let search = self.search_of(file);
        let positions = search
            .get_or_try_init(|| async { index.locate(file, &self.keys).await.map(Arc::new) })
            .await?;
        Ok(positions.clone())
    }

    fn search_of(&self, file: &DataFile) -> Arc<Search> {
        let mut searches = self.searches.lock();
        searches.entry(file.index_name.clone()).or_default().clone()
    }
}

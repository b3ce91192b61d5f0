//! Keys that remember where they were found.

use std::collections::HashMap;
use std::sync::Arc;

use freshlake_store_api::internal::Keys;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::KeyIndex;
use crate::base::Result;
use crate::table::data_file::DataFile;

/// The splits of one file share one search.
type Located = tokio::sync::OnceCell<Arc<RoaringBitmap>>;

/// Sorted, distinct keys that hide the committed rows with the same keys.
#[derive(Default)]
pub struct HidingKeys {
    pub keys: Arc<Keys>,
    /// Only a cache: commits and compaction move rows to other files.
    positions: Mutex<HashMap<Arc<str>, Arc<Located>>>,
}

impl HidingKeys {
    pub fn new(keys: Keys) -> Self {
        Self { keys: Arc::new(keys), positions: Mutex::default() }
    }

    /// The same keys, with no memory of where they were found.
    #[must_use]
    pub fn without_positions(&self) -> Self {
        Self { keys: self.keys.clone(), positions: Mutex::default() }
    }

    pub async fn positions_in(
        &self,
        file: &Arc<DataFile>,
        index: &KeyIndex,
    ) -> Result<Arc<RoaringBitmap>> {
        let located = self.positions.lock().entry(file.index_name.clone()).or_default().clone();
        located
            .get_or_try_init(|| async { index.locate(file, &self.keys).await.map(Arc::new) })
            .await
            .cloned()
    }
}

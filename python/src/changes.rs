//! The change feed.

use std::time::Duration;

use freshlake::{ChangeFeed, Page, Version};
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::error::Result;
use crate::report::{Report, report};
use crate::rows::Rows;
use crate::runtime::{Handle, wait};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// An iterator over a table's changes, a `Page` at a time.
///
/// It ends when it has caught up, unless it follows. Iterating again gives what was committed since.
#[pyclass(frozen, module = "freshlake")]
pub struct Changes {
    pub feed: Handle<Mutex<ChangeFeed>>,
    pub follows: bool,
    pub end: Option<Version>,
}

#[pymethods]
impl Changes {
    /// Where a later feed resumes after the pages so far.
    #[getter]
    fn cursor(&self, py: Python<'_>) -> Result<String> {
        let feed = self.feed.get()?;
        wait(py, async { Ok::<_, PyErr>(feed.lock().await.cursor().to_string()) })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> Result<Option<Report>> {
        let Some(page) = wait(py, self.next_page())? else { return Ok(None) };
        Ok(Some(report!(
            py,
            Page {
                changes: Rows::of(page.changes),
                cursor: page.cursor.to_string(),
                has_more: page.has_more,
            }
        )))
    }
}

impl Changes {
    async fn next_page(&self) -> Result<Option<Page>> {
        loop {
            let mut feed = self.feed.get()?.lock().await;
            let page = feed.next_page().await?;
            let is_past_end = self.end.is_some_and(|end| feed.cursor().next_version() > end);
            if page.is_some() || !self.follows || is_past_end {
                return Ok(page);
            }
            drop(feed);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

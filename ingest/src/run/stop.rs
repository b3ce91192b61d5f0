//! Asking a run to stop.

use tokio::sync::watch;

/// Asks a [run](crate::Ingest::stop_handle) to stop, from any thread. Clones share one state.
#[derive(Clone, Debug)]
pub struct StopHandle {
    is_stopped: watch::Sender<bool>,
}

impl StopHandle {
    /// A handle that has not been asked to stop.
    pub fn new() -> Self {
        Self { is_stopped: watch::Sender::new(false) }
    }

    /// Makes the run read no further, commit what it has written and return. This call does not
    /// wait for that, and cannot be undone.
    ///
    /// If the run follows, or was reading a pipe that is its last input, it succeeds. Otherwise it fails
    /// with [`Error::Stopped`](crate::Error::Stopped).
    pub fn stop(&self) {
        self.is_stopped.send_replace(true);
    }

    /// Whether it has been asked to stop.
    #[doc(hidden)]
    pub fn is_stopped(&self) -> bool {
        *self.is_stopped.borrow()
    }

    /// Waits until it is asked to stop.
    #[doc(hidden)]
    pub async fn stopped(&self) {
        let mut changes = self.is_stopped.subscribe();
        // Waiting cannot fail, since `self` keeps the channel open.
        drop(changes.wait_for(|is_stopped| *is_stopped).await);
    }
}

impl Default for StopHandle {
    fn default() -> Self {
        Self::new()
    }
}

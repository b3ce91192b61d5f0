//! Ctrl-C and requests to terminate.

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// What shells report for a process that Ctrl-C ended.
const EXIT_INTERRUPTED: i32 = 130;

/// Tells a command that it is asked to stop, so that it can finish its work first.
pub struct Signals {
    /// `None` if the handlers could not be installed.
    #[cfg(unix)]
    handlers: Option<Handlers>,
}

impl Signals {
    /// Waits for the first signal, which asks the command to stop. A second one then ends the process.
    pub async fn first(mut self) {
        self.next().await;
        tokio::spawn(async move {
            self.next().await;
            std::process::exit(EXIT_INTERRUPTED);
        });
    }
}

#[cfg(unix)]
struct Handlers {
    interrupt: Signal,
    terminate: Signal,
}

#[cfg(unix)]
impl Handlers {
    fn install() -> std::io::Result<Self> {
        let interrupt = signal(SignalKind::interrupt())?;
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { interrupt, terminate })
    }
}

#[cfg(unix)]
impl Signals {
    /// From this call on, the signals no longer end the process.
    pub fn listen() -> Self {
        Self { handlers: Handlers::install().ok() }
    }

    /// Waits for the next signal. Without handlers, it never returns.
    async fn next(&mut self) {
        let Some(Handlers { interrupt, terminate }) = &mut self.handlers else {
            return std::future::pending().await;
        };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn listen() -> Self {
        Self {}
    }

    /// Waits for the next Ctrl-C. If no handler can be installed, it never returns.
    async fn next(&mut self) {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending().await
        }
    }
}

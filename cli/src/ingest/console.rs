//! What the user sees of a running ingest, and how a signal stops it.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use freshlake_ingest::{Event, NoticeKind, Report, StopHandle};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::wording;
use crate::create::schema_text;
use crate::output::{self, counted};
use crate::signals::Signals;

/// What shells report for a process that Ctrl-C ended.
const EXIT_INTERRUPTED: i32 = 130;

pub struct Console {
    stop: StopHandle,
    /// The current input's bar, which clears itself when it is dropped.
    bar: Mutex<Option<ProgressBar>>,
    report: OnceLock<Report>,
}

impl Console {
    pub fn new(stop: StopHandle) -> Self {
        Self { stop, bar: Mutex::default(), report: OnceLock::new() }
    }

    pub fn show(&self, event: Event) {
        match event {
            // Until now there was nothing to commit, so a signal could end the process at once.
            Event::Started => stop_on_signal(self.stop.clone()),
            Event::InputStarted { input, bytes, .. } => {
                *self.bar() = Some(progress_bar(&input, bytes));
            }
            Event::Progress { bytes_read, rows, .. } => {
                if let Some(bar) = self.bar().as_ref() {
                    bar.set_position(bytes_read);
                    bar.set_message(counted(rows, "row"));
                }
            }
            Event::InputEnded => *self.bar() = None,
            Event::ColumnsAdded(columns) => {
                output::note(format_args!("added to the table: {}", schema_text(&columns)));
            }
            Event::Notice { kind, message, .. } => {
                output::note(format_args!("{}{}", label(kind), wording::message(&message)));
            }
            Event::Finished(report) => {
                self.report.get_or_init(|| report);
            }
            _ => {}
        }
    }

    /// What the run did, if it got as far as closing its writer.
    pub fn report(&self) -> Option<Report> {
        self.report.get().copied()
    }

    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn label(kind: NoticeKind) -> &'static str {
    match kind {
        NoticeKind::HeaderGuessed => "",
        _ if kind.is_warning() => "warning: ",
        _ => "note: ",
    }
}

/// The first Ctrl-C or termination signal asks the run to stop, and the second ends the process.
fn stop_on_signal(stop: StopHandle) {
    let mut signals = Signals::listen();
    tokio::spawn(async move {
        signals.next().await;
        output::note("stopping: committing the rows taken");
        stop.stop();
        signals.next().await;
        std::process::exit(EXIT_INTERRUPTED);
    });
}

/// A bar for a file, and a spinner for a pipe. Either draws only on a terminal.
fn progress_bar(input: &str, bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{prefix} {wide_bar} {percent}% {msg}"),
        None => (ProgressBar::new_spinner(), "{prefix} {spinner} {msg}"),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_prefix(output::inert(input)).with_finish(ProgressFinish::AndClear)
}

//! What the user sees of a running mirror.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use freshlake_source_postgres::Event;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::{self, counted};

pub struct Console {
    /// A service has a log in place of a progress bar.
    shows_progress: bool,
    /// It is there during a copy, and draws only on a terminal.
    bar: Mutex<Option<ProgressBar>>,
    has_slot: AtomicBool,
}

impl Console {
    pub fn new(shows_progress: bool) -> Self {
        Self { shows_progress, bar: Mutex::default(), has_slot: AtomicBool::new(false) }
    }

    /// Whether the run got as far as having a slot.
    pub fn has_slot(&self) -> bool {
        self.has_slot.load(Ordering::Relaxed)
    }

    pub fn show(&self, event: Event) {
        if matches!(event, Event::CopyProgress { .. } | Event::Streaming) {
            self.has_slot.store(true, Ordering::Relaxed);
        }

        let mut bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        match (event, bar.as_ref()) {
            (Event::CopyStarted { tables, .. }, _) => {
                output::note(format_args!("copying {}", counted(tables, "table")));
                *bar = self.shows_progress.then(new_bar);
            }
            (Event::CopyProgress { done_bytes, total_bytes, rows, .. }, Some(bar)) => {
                bar.set_length(total_bytes);
                bar.set_position(done_bytes);
                bar.set_message(counted(rows, "row"));
            }
            (Event::CopyEnded, _) => *bar = None,
            (event, Some(bar)) => bar.suspend(|| print(event)),
            (event, None) => print(event),
        }
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg}");
    let bar = ProgressBar::new(1)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    bar.set_message("waiting for the source's open transactions");
    bar
}

fn print(event: Event) {
    match event {
        Event::Warning { message, .. } => output::warning(message),
        Event::CopyingAgain { table, reason, .. } => {
            output::note(format_args!("{table} will be copied again, since {reason}"));
        }
        Event::TableCopied { table, rows, .. } => {
            output::note(format_args!("copied {table}: {}", counted(rows, "row")));
        }
        Event::ColumnsAdded { table, columns, .. } => {
            output::note(format_args!("added to {table}: {}", columns.join(", ")));
        }
        _ => {}
    }
}

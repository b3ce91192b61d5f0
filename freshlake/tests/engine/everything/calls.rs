//! Running a step's call: alone or in a race with the writers' commits, to its end or until it is cancelled.

use std::time::Duration;

use freshlake::futures::FutureExt;
use freshlake::futures::future::{LocalBoxFuture, join_all};
use freshlake::{Error, Result};

use super::cases::Case;
use super::world::World;
use super::writers::{COMMIT_INTERVAL, OWNER, SEATS};

/// A stalled storage call has ended after this.
const STALL: Duration = Duration::from_secs(2);

/// What a call is, as far as its outcome is judged by that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Wait,
    Commit {
        seat: usize,
    },
    Coordinate,
    /// It goes through the writer in `seat`, or else through the table.
    Load {
        epoch: i64,
        seat: Option<usize>,
    },
    Alter {
        seat: Option<usize>,
    },
    Restore,
    Edit,
    Compact,
}

impl Purpose {
    fn seat(self) -> Option<usize> {
        match self {
            Self::Commit { seat } => Some(seat),
            Self::Coordinate => Some(OWNER),
            Self::Load { seat, .. } | Self::Alter { seat } => seat,
            Self::Wait | Self::Restore | Self::Edit | Self::Compact => None,
        }
    }
}

/// A call that has not started.
pub struct Call {
    purpose: Purpose,
    future: LocalBoxFuture<'static, Result<()>>,
}

impl Call {
    pub fn new<T>(purpose: Purpose, future: impl Future<Output = Result<T>> + 'static) -> Self {
        Self { purpose, future: future.map(|outcome| outcome.map(drop)).boxed_local() }
    }

    pub fn wait() -> Self {
        Self::new(Purpose::Wait, async {
            tokio::time::sleep(COMMIT_INTERVAL).await;
            Ok(())
        })
    }
}

impl World {
    /// `seat` is the writer that may crash if the calls are cancelled.
    pub async fn run_beside_commits(&mut self, call: Call, seat: usize) {
        let mut calls = Vec::new();
        if self.rng.u8(..3) == 0 {
            let others = (0..SEATS).filter(|&other| Some(other) != call.purpose.seat());
            calls.extend(others.filter_map(|other| self.commit(other)));
            self.take_turns_at_storage();
        }
        calls.push(call);

        let purposes: Vec<Purpose> = calls.iter().map(|call| call.purpose).collect();
        let has_stalled = self.faults.has_stalled.clone();
        let outcomes = tokio::select! {
            biased;
            outcomes = join_all(calls.into_iter().map(|call| call.future)) => outcomes,
            () = has_stalled.notified() => return self.after_cancellation(seat).await,
        };

        let has_committed = self.check_new_versions().await;
        self.meet_if(has_committed && purposes == [Purpose::Wait], Case::CommittedInBackground);
        for (purpose, outcome) in purposes.into_iter().zip(outcomes) {
            self.trace(format_args!("  {purpose:?}: {outcome:?}"));
            self.judge(purpose, outcome).await;
        }
    }

    /// Makes each storage call wait for a few turns of the other tasks, so that any may win a race.
    fn take_turns_at_storage(&mut self) {
        let mut rng = self.rng.fork();
        self.storage.pause(move |_, _| {
            let turns = rng.u8(..4);
            let wait = async move {
                for _ in 0..turns {
                    tokio::task::yield_now().await;
                }
            };
            Some(wait.boxed())
        });
    }

    async fn after_cancellation(&mut self, seat: usize) {
        self.trace(format_args!("  cancelled"));
        self.cases.insert(Case::CallCancelled);
        self.faults.note_cancellation();
        if self.rng.bool() {
            self.crash(seat).await;
        }
        tokio::time::sleep(STALL).await;
    }

    async fn judge(&mut self, purpose: Purpose, outcome: Result<()>) {
        let Err(error) = outcome else { return self.check_success(purpose) };
        let is_explained = match (purpose, &error) {
            (Purpose::Load { epoch, .. }, _) => self.explains_refusal_of_load(epoch, &error),
            // A commit that raced it has taken its rows or its files.
            (Purpose::Edit | Purpose::Compact, Error::Conflict { .. }) => true,
            _ => false,
        };
        match purpose.seat() {
            _ if is_explained => {}
            Some(seat) => self.accept_writers_error(seat, &error).await,
            None => {
                assert!(self.faults.explain(&error), "{}: {purpose:?}: {error}", self.context())
            }
        }
    }

    fn check_success(&mut self, purpose: Purpose) {
        match purpose {
            Purpose::Load { epoch, seat } => self.check_load(epoch, seat),
            Purpose::Commit { .. } | Purpose::Coordinate | Purpose::Alter { seat: Some(_) } => {
                let seat = purpose.seat().expect("a writer has made the call");
                assert!(
                    self.tail_of(seat).is_empty(),
                    "{}: seat {seat} has lost rows",
                    self.context()
                );
            }
            _ => {}
        }
        if let Purpose::Alter { .. } = purpose {
            assert!(
                !self.is_intended(purpose),
                "{}: the alteration has made no version",
                self.context()
            );
        }
        self.meet_if(purpose == Purpose::Coordinate, Case::CommittedByCoordinator);
    }
}

//! The conformance kit: tests of everything that the engine trusts a store to do.
//!
//! Enable the `conformance` feature in your dev-dependencies, and call
//! [`conformance_tests!`](crate::conformance_tests) in a test file. The `examples/store` crate in
//! Freshlake's repository shows how.

mod durable_rules;
mod extremes;
mod rows;
mod rules;
mod session;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use self::session::{Session, Verdict};
use self::watch::OpenCalls;
use crate::{RowOrder, StoreFactory, StoreResult};

/// A rule takes a few seconds at most, so a store that takes this long is stuck.
const PATIENCE: Duration = Duration::from_secs(60);

type Open = dyn Fn(PathBuf) -> BoxFuture<'static, StoreResult<Arc<dyn StoreFactory>>> + Send + Sync;

/// The store under test.
#[derive(Clone)]
pub struct Subject(Setup);

#[derive(Clone)]
struct Setup {
    open: Arc<Open>,
    patience: Duration,
    calls: OpenCalls,
}

impl Subject {
    /// `open` makes a factory that keeps its data, if any, in the folder that it is given.
    pub fn new<F: StoreFactory, Opening: Future<Output = StoreResult<F>> + Send + 'static>(
        open: impl Fn(PathBuf) -> Opening + Send + Sync + 'static,
    ) -> Self {
        let open = move |folder| {
            open(folder).map(|opened| Ok(Arc::new(opened?) as Arc<dyn StoreFactory>)).boxed()
        };
        Self(Setup { open: Arc::new(open), patience: PATIENCE, calls: OpenCalls::default() })
    }

    /// How long a rule may take before the store counts as stuck: 60 seconds by default.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self(Setup { patience, ..self.0 })
    }

    async fn open(&self, folder: &Path) -> StoreResult<Arc<dyn StoreFactory>> {
        let Setup { open, calls, .. } = &self.0;
        let factory = calls.during("open", async { open(folder.into()).await }).await?;
        Ok(calls.watch(factory))
    }
}

/// A rule that a store breaks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store breaks the rule `{rule}`: {evidence}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule's name.
    pub rule: &'static str,
    /// What the store did.
    pub evidence: String,
}

/// One obligation of a store.
#[derive(Clone, Copy)]
pub struct Rule {
    name: &'static str,
    is_durable: bool,
    run: for<'a> fn(&'a mut Session) -> BoxFuture<'a, Verdict>,
}

/// Calls a macro with the names of the rules for every store, then of those for durable ones.
#[doc(hidden)]
#[macro_export]
macro_rules! with_rules {
    ($($then:ident)::+ ! $($argument:tt)*) => {
        $($then)::+! {
            $($argument)*
            [empty_segments_are_not_sealed seals_report_envelope_and_count commit_readers_yield_every_row_once
             offsets_are_unique_and_in_range contents_are_unchanged streams_are_ordered commit_readers_can_be_repeated
             readers_run_beside_writes views_hold_sealed_and_building_rows views_are_stable views_keep_to_range_and_projection
             predicates_never_drop_a_match reclamation_is_idempotent columns_can_be_added usage_counts_rows shards_are_independent
            edge_values_are_unchanged large_batches_are_whole]
            [acknowledged_rows_are_recovered recovery_starts_at_the_watermark unreclaimed_shards_are_listed the_tail_id_lasts
             another_table_is_refused a_second_writer_is_refused edge_values_are_recovered large_batches_are_recovered]
        }
    };
}

macro_rules! table {
    ([$($rule:ident)*] [$($durable:ident)*]) => {
        &[
            $(Rule { name: stringify!($rule), is_durable: false, run: |session| rules::$rule(session).boxed() },)*
            $(Rule { name: stringify!($durable), is_durable: true, run: |session| durable_rules::$durable(session).boxed() },)*
        ]
    };
}

impl Rule {
    /// Every rule. A later release may add some that the contract already implies.
    pub fn all() -> &'static [Self] {
        const ALL: &[Rule] = with_rules!(table!);
        ALL
    }

    /// Its name, which is also its test's.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it binds only durable stores.
    pub fn is_for_durable_stores(&self) -> bool {
        self.is_durable
    }

    /// Tries the rule in both row orders, on a runtime of its own.
    ///
    /// # Errors
    /// If the store breaks the rule, fails, panics or hangs.
    pub fn check(&self, subject: &Subject) -> Result<(), Violation> {
        for order in [RowOrder::ByOffset, RowOrder::ByKey(rows::KEY.to_vec())] {
            self.check_in(&order, subject).map_err(|failure| Violation {
                rule: self.name,
                evidence: format!("{} (rows ordered {order:?})", failure.0),
            })?;
        }
        Ok(())
    }

    /// The caller's thread keeps the time, since a store that blocks the runtime's would stop its timers.
    fn check_in(self, order: &RowOrder, subject: &Subject) -> Verdict {
        let calls = OpenCalls::default();
        let watched = Subject(Setup { calls: calls.clone(), ..subject.0.clone() });
        let order = order.clone();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let (sender, receiver) = mpsc::channel();
        runtime.spawn(async move {
            let verdict = async { (self.run)(&mut Session::open(&watched, order).await?).await };
            drop(sender.send(verdict.await));
        });
        let verdict = receiver.recv_timeout(subject.0.patience);
        runtime.shutdown_background();
        match verdict {
            Ok(verdict) => verdict,
            Err(RecvTimeoutError::Timeout) => Err(format!("it hangs {}", calls.describe()).into()),
            Err(RecvTimeoutError::Disconnected) => {
                Err(format!("it panicked {}", calls.describe()).into())
            }
        }
    }
}

/// Defines a module `conformance` with one test for each rule.
///
/// The first argument is `volatile`, or `durable` for the rules of recovery too. The second is what
/// [`Subject::new`] takes.
#[macro_export]
macro_rules! conformance_tests {
    (volatile, $open:expr) => { $crate::with_rules!($crate::define_tests! volatile ($open)); };
    (durable, $open:expr) => { $crate::with_rules!($crate::define_tests! durable ($open)); };
}

#[doc(hidden)]
#[macro_export]
macro_rules! define_tests {
    (durable ($open:expr) [$($rule:ident)*] [$($durable:ident)*]) => { $crate::define_tests!(volatile ($open) [$($rule)* $($durable)*] []); };
    (volatile ($open:expr) [$($rule:ident)*] [$($durable:ident)*]) => {
        mod conformance {
            use super::*;
            $(
                #[test]
                fn $rule() {
                    let rule = $crate::conformance::Rule::all().iter().find(|rule| rule.name() == stringify!($rule)).unwrap();
                    if let Err(violation) = rule.check(&$crate::conformance::Subject::new($open)) { panic!("{violation}"); }
                }
            )*
        }
    };
}

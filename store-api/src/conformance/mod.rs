//! The conformance kit: tests of everything that the engine trusts a store to do.
//!
//! Enable the `conformance` feature in your dev-dependencies, and call
//! [`conformance_tests!`](crate::conformance_tests) in a test file. The `examples/store` crate in
//! Freshlake's repository shows how.
//!
//! # How a rule is checked
//!
//! Each [`Rule`] is tried once for each [`RowOrder`]. The kit opens a factory in a new temporary
//! folder, opens one shard, and drives its store as the engine would. The rows come from a fixed
//! seed, so every run writes the same ones.
//!
//! The rule runs on a runtime of its own, and the kit notes each call that it makes of the store.
//! A store that panics or hangs therefore fails the rule, and the [`Violation`] names the call.

#[macro_use]
mod macros;

mod durable_rules;
mod extremes;
mod random;
mod rows;
mod rules;
mod session;
mod verdict;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use self::session::Session;
use self::verdict::Verdict;
use self::watch::ActiveCalls;
use crate::{RowOrder, StoreFactory, StoreResult};

/// A rule takes a few seconds at most, so a store that takes this long is stuck.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

type OpenFactory =
    dyn Fn(PathBuf) -> BoxFuture<'static, StoreResult<Arc<dyn StoreFactory>>> + Send + Sync;

/// The store under test: a way to open its factory, and a time limit for each rule.
#[derive(Clone)]
pub struct Subject(Setup);

#[derive(Clone)]
struct Setup {
    open: Arc<OpenFactory>,
    timeout: Duration,
    calls: ActiveCalls,
}

impl Subject {
    /// A subject whose factories are made by `open`.
    ///
    /// The factory must keep its data, if any, in the folder that `open` is given. To test
    /// recovery, the kit calls `open` again with the same folder.
    pub fn new<F: StoreFactory, Opening: Future<Output = StoreResult<F>> + Send + 'static>(
        open: impl Fn(PathBuf) -> Opening + Send + Sync + 'static,
    ) -> Self {
        let open = move |folder| {
            let opening = open(folder);
            opening.map(|opened| Ok(Arc::new(opened?) as Arc<dyn StoreFactory>)).boxed()
        };
        let calls = ActiveCalls::default();
        Self(Setup { open: Arc::new(open), timeout: DEFAULT_TIMEOUT, calls })
    }

    /// Sets how long a rule may take, in one row order, before the store counts as stuck. The
    /// default is 60 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        let Self(setup) = self;
        Self(Setup { timeout, ..setup })
    }

    /// Opens a factory whose calls, and those of its stores and views, are noted.
    async fn open(&self, folder: &Path) -> StoreResult<Arc<dyn StoreFactory>> {
        let Self(Setup { open, calls, .. }) = self;

        // The call is inside the block so that a panic before it returns a future is noted too.
        let opening = async { open(folder.into()).await };
        let factory = calls.during("open", opening).await?;
        Ok(calls.watch(factory))
    }
}

/// A rule that a store breaks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store breaks the rule `{rule}`: {evidence}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule's name, as [`Rule::name`] gives it.
    pub rule: &'static str,
    /// What the store did, and in which row order.
    pub evidence: String,
}

/// One obligation of a store, with the test of it.
#[derive(Clone, Copy)]
pub struct Rule {
    name: &'static str,
    is_durable: bool,
    run: for<'a> fn(&'a mut Session) -> BoxFuture<'a, Verdict>,
}

/// Makes a slice of rules from the two lists of `with_rules!`.
macro_rules! rule_table {
    ([$($rule:ident)*] [$($durable:ident)*]) => {
        &[
            $(Rule {
                name: stringify!($rule),
                is_durable: false,
                run: |session| rules::$rule(session).boxed(),
            },)*
            $(Rule {
                name: stringify!($durable),
                is_durable: true,
                run: |session| durable_rules::$durable(session).boxed(),
            },)*
        ]
    };
}

impl Rule {
    /// Every rule. A later release may add some that the contract already implies.
    pub fn all() -> &'static [Self] {
        const ALL: &[Rule] = with_rules!(rule_table!);
        ALL
    }

    /// The rule's name, such as `views_are_stable`. Its test has the same name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether the rule applies only to stores that keep their rows across a restart.
    pub fn is_for_durable_stores(&self) -> bool {
        self.is_durable
    }

    /// Tries the rule in both row orders, on a runtime of its own, and blocks until that is done.
    ///
    /// # Errors
    /// If the store breaks the rule, fails, panics or hangs.
    pub fn check(&self, subject: &Subject) -> Result<(), Violation> {
        for order in [RowOrder::ByOffset, RowOrder::ByKey(random::KEY_COLUMNS.to_vec())] {
            if let Err(failure) = self.check_in_order(&order, subject) {
                let evidence = format!("{} (rows ordered {order:?})", failure.evidence);
                return Err(Violation { rule: self.name, evidence });
            }
        }
        Ok(())
    }

    fn check_in_order(self, order: &RowOrder, subject: &Subject) -> Verdict {
        // Each run gets its own list of calls, since one that panicked or hung stays listed.
        let Subject(setup) = subject;
        let calls = ActiveCalls::default();
        let watched = Subject(Setup { calls: calls.clone(), ..setup.clone() });

        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let (sender, receiver) = mpsc::channel();
        let order = order.clone();
        runtime.spawn(async move {
            let verdict = self.run_in_new_session(&watched, order).await;
            // The receiver is gone if it has timed out.
            drop(sender.send(verdict));
        });

        // This thread keeps the time, because a store that blocks the runtime's threads would stop
        // its timers too. For the same reason the shutdown must not wait for those threads.
        let received = receiver.recv_timeout(setup.timeout);
        runtime.shutdown_background();

        match received {
            Ok(verdict) => verdict,
            Err(RecvTimeoutError::Timeout) => Err(format!("it hangs {}", calls.describe()).into()),
            // Only a panic drops the sender before it has sent.
            Err(RecvTimeoutError::Disconnected) => {
                Err(format!("it panicked {}", calls.describe()).into())
            }
        }
    }

    async fn run_in_new_session(self, subject: &Subject, order: RowOrder) -> Verdict {
        let mut session = Session::open(subject, order).await?;
        (self.run)(&mut session).await
    }
}

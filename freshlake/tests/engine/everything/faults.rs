//! The faults that a step may have.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use freshlake::Error;
use tokio::sync::Notify;

use super::cases::Case;
use super::world::World;
use crate::support::fault_plans::{fail_calls, fail_entry_puts, fail_random_calls, stall_near_put};
use crate::support::faulty_store::Fault;
use crate::support::kept_store::StoreCall;
use crate::support::random::pick;

/// The calls that [`fail_random_calls`] leaves out, as a verb and the ending of a path.
const RARER_CALLS: [(&str, &str); 5] = [
    ("list", ""),
    ("put", ".keys"),
    ("put", ".manifest"),
    ("put", ".checkpoint.parquet"),
    ("put", "_last_checkpoint"),
];

#[derive(Default)]
pub struct Faults {
    /// Whether a storage call has failed since the last healing.
    has_struck: Arc<AtomicBool>,
    /// In how many earlier steps one has.
    earlier_strikes: usize,
    /// Is notified when a put has stalled, so that its caller can be cancelled at that very point.
    pub has_stalled: Arc<Notify>,
}

impl Faults {
    pub fn strikes(&self) -> usize {
        self.earlier_strikes + usize::from(self.has_struck())
    }

    /// Whether this step's fault can have caused an error.
    pub fn explain(&self, error: &Error) -> bool {
        self.has_struck() && is_of_storage(error)
    }

    /// A count from which [`strikes`](Self::strikes) will differ once another has struck, or now if
    /// one is striking.
    pub fn mark(&self) -> usize {
        self.earlier_strikes
    }

    /// A cancelled call leaves its commit as unknown as a failed one does.
    pub fn note_cancellation(&mut self) {
        self.earlier_strikes += 1;
    }

    fn has_struck(&self) -> bool {
        self.has_struck.load(Ordering::Relaxed)
    }
}

pub fn is_of_storage(error: &Error) -> bool {
    matches!(error, Error::ObjectStore(_) | Error::CommitUnknown { .. })
}

impl World {
    /// Most faults leave the outcome of a commit unknown.
    pub fn maybe_inject_fault(&mut self) {
        let Self { rng, storage, faults, .. } = self;
        let drawn = rng.u8(..20);
        match drawn {
            0 => fail_entry_puts(Fault::Before, storage, &faults.has_struck),
            1 | 2 => fail_entry_puts(Fault::After, storage, &faults.has_struck),
            3 | 4 => fail_entry_puts(Fault::Late, storage, &faults.has_struck),
            5 | 6 => fail_random_calls(rng, storage, &faults.has_struck),
            7 => fail_calls(pick(rng, &RARER_CALLS), rng, storage, &faults.has_struck),
            8 => stall_near_put(rng, storage, &faults.has_stalled),
            9 => self.owner.store.fail(Some(pick(rng, &StoreCall::ALL))),
            _ => return,
        }
        self.trace(format_args!("  fault {drawn}"));
    }

    /// Ends all faults. From now on they explain only the errors that a writer has kept.
    pub fn heal(&mut self) {
        self.storage.heal();
        self.storage.pause(|_, _| None);
        self.owner.store.fail(None);
        self.faults = Faults { earlier_strikes: self.faults.strikes(), ..Faults::default() };
    }

    /// Lets the calls that timed out take effect.
    pub async fn land_late_calls(&mut self) {
        self.storage.land_late_calls().await;
        let has_landed = self.check_new_versions().await;
        self.meet_if(has_landed, Case::LateCommitLanded);
    }
}

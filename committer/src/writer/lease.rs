//! Keeping a second writer of this process away from a tail that is open.
//!
//! Cloned `WriterOptions` share their factory. Two writers over one factory's stores would each
//! seal and commit the other's rows, and no file lock tells them apart.

use freshlake_core::Result;
use freshlake_core::internal::lake::Lake;
use freshlake_core::internal::plugin::Factory;
use freshlake_store_api::{StoreError, TableId, TailId};
use parking_lot::Mutex;

static OPEN_TAILS: Mutex<Vec<OpenTail>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
struct OpenTail {
    factory_address: usize,
    identity: Identity,
}

/// Clones of a factory have other addresses, but one tail id. So do copies of a durable store,
/// which may serve copies of its table, and that is why the location counts.
#[derive(Clone, PartialEq)]
struct Identity {
    location: String,
    table: TableId,
    tail: TailId,
}

/// A writer's sole use of its factory, which ends when this is dropped.
pub struct Lease {
    tail: OpenTail,
}

impl Lease {
    /// `None` for a factory that many writers may share.
    pub fn take(factory: &Factory, lake: &Lake) -> Result<Option<Self>> {
        if factory.serves_many_writers {
            return Ok(None);
        }
        let identity = Identity {
            location: lake.storage().name().to_owned(),
            table: lake.current().config().id().clone(),
            tail: factory.tail_id,
        };
        let tail = OpenTail { factory_address: factory.address(), identity };
        let is_same = |open: &OpenTail| {
            open.factory_address == tail.factory_address || open.identity == tail.identity
        };

        let mut open_tails = OPEN_TAILS.lock();
        if open_tails.iter().any(is_same) {
            return Err(StoreError::InUse { location: "the store".into() }.into());
        }
        open_tails.push(tail.clone());
        Ok(Some(Self { tail }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        OPEN_TAILS.lock().retain(|open| *open != self.tail);
    }
}

//! Keeping a second writer of this process away from a tail that is open.
//!
//! Cloned `WriterOptions` share their factory. Two writers over one factory's stores would each
//! seal and commit the other's rows, and no file lock tells them apart.

use freshlake_store_api::{StoreError, TableId, TailId};
use parking_lot::Mutex;

use super::plugin::Factory;
use crate::{Lake, Result};

static OPEN_TAILS: Mutex<Vec<OpenTail>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
struct OpenTail {
    factory_address: usize,
    /// Clones of a factory have other addresses, but one tail id. So do copies of a durable store,
    /// which may serve copies of its table.
    identity: (String, TableId, TailId),
}

/// A writer's sole use of its factory, which ends when this is dropped.
pub struct Lease(OpenTail);

impl Lease {
    /// `None` for a factory that many writers may share.
    pub fn take(factory: &Factory, lake: &Lake) -> Result<Option<Self>> {
        if factory.serves_many_writers {
            return Ok(None);
        }
        let table = lake.current().config().id().clone();
        let tail = OpenTail {
            factory_address: factory.address(),
            identity: (lake.storage().name().to_owned(), table, factory.tail_id),
        };
        let is_same = |open: &OpenTail| {
            open.factory_address == tail.factory_address || open.identity == tail.identity
        };
        let mut open_tails = OPEN_TAILS.lock();
        if open_tails.iter().any(is_same) {
            return Err(StoreError::InUse { location: "the store".into() }.into());
        }
        open_tails.push(tail.clone());
        Ok(Some(Self(tail)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        OPEN_TAILS.lock().retain(|open| *open != self.0);
    }
}

//! The memory store passes the conformance kit, whether or not it spills.

use freshlake_store_api::conformance_tests;
use freshlake_store_memory::MemoryStoreFactory;

conformance_tests!(volatile, |_| async { Ok(MemoryStoreFactory::new()) });

mod spilling {
    use super::*;

    conformance_tests!(volatile, |folder| async {
        Ok(MemoryStoreFactory::new().spill_past(0, folder))
    });
}

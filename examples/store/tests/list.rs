//! The volatile example passes the conformance kit.

use freshlake_example_store::ListStoreFactory;

freshlake_store_api::conformance_tests!(volatile, |_folder| async { Ok(ListStoreFactory::new()) });

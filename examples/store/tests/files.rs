//! The durable example passes the conformance kit, with the rules of recovery.

use freshlake_example_store::FileStoreFactory;

freshlake_store_api::conformance_tests!(durable, FileStoreFactory::open);

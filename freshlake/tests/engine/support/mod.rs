//! What several test files share. A test file imports from here, and never from another.

pub mod any_store;
pub mod arrays;
pub mod broken_store;
pub mod changes;
pub mod clock;
pub mod delta_log;
pub mod evolving;
pub mod fault_plans;
pub mod faulty_store;
pub mod filter;
pub mod fixture;
pub mod folders;
pub mod gated_store;
pub mod held_commit;
pub mod kept_store;
pub mod model;
pub mod random;
pub mod rig;
pub mod seeds;
pub mod staging;
pub mod stores;
pub mod trapped_store;

//! What the tests share.

pub mod faulty_store;
pub mod fixture;
pub mod model;

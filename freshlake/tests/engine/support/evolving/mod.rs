//! A model of a table whose definition changes.
//!
//! It knows a column by an identity that no rename changes and no later column takes, so a value
//! that shows under another column of the same name is a difference. Names come from a small pool,
//! so that they are often used again.

pub mod columns;
pub mod model;
pub mod plans;
pub mod setup;

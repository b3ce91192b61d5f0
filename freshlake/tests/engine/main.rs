//! The library, tested as its users see it.

mod faults;
mod fixture;
mod model;

mod exactly_once;
mod histories;
mod refusals;
mod types;
mod writer;

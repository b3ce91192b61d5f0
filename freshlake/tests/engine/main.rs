//! The library, tested as its users see it.

mod support;

mod conflicts;
mod exactly_once;
mod expressions;
mod failures;
mod feed;
mod foreign;
mod formats;
mod histories;
mod keyed;
mod nested;
mod panics;
mod plugins;
mod refusals;
#[cfg(feature = "serde")]
mod rows;
mod simulation;
mod types;
mod vacuum;
mod writer;

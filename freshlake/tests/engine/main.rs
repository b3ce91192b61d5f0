//! The library, tested as its users see it.

mod faults;
mod fixture;
mod model;

mod conflicts;
mod exactly_once;
mod expressions;
mod feed;
mod foreign;
mod formats;
mod histories;
mod keyed;
mod nested;
mod plugins;
mod refusals;
mod simulation;
mod types;
mod vacuum;
mod writer;

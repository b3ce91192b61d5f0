//! The library, tested as its users see it.

mod support;

mod alter;
mod budget;
mod conflicts;
mod everything;
mod exactly_once;
mod expressions;
mod failures;
mod feed;
mod foreign;
mod formats;
mod formats_2;
mod group_commit;
mod health;
mod histories;
mod key_index;
mod key_sets;
mod keyed;
mod late_columns;
mod log;
mod nested;
mod opening;
mod overwrite;
mod panics;
mod plugins;
mod positions;
mod recovered;
mod refusals;
mod refused_rows;
mod round_trips;
#[cfg(feature = "serde")]
mod rows;
mod rules;
mod shared;
mod simulation;
mod staged;
mod types;
mod vacuum;
mod writer;

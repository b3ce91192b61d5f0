//! An Arrow Flight SQL server for Freshlake tables, uncommitted rows included.
//!
//! ```no_run
//! use freshlake_server::{Server, ServerOptions};
//! use freshlake_sql::Catalog;
//!
//! # async fn serve() -> Result<(), freshlake_server::Error> {
//! let server = Server::bind(Catalog::new("lake"), ServerOptions::new().log_folder("lake.log")).await?;
//! println!("listening at {}", server.url());
//! server.run(std::future::pending()).await
//! # }
//! ```
//!
//! To serve the rows of a writer of your own, [add it to the catalog](freshlake_sql::Catalog::add_writer),
//! and make the server [read-only](ServerOptions::read_only).

// A call passes through these in order:
//
// 1. `access` checks its token.
// 2. `service` tells which kind of call it is. `tickets` has what clients hold between their calls.
// 3. `statements`, `ingest`, `metadata` or `follow` answers it.
// 4. `executor` runs that work within its limits, and `wire` turns messages into batches and back.
// 5. `writers` makes a write durable.
mod access;
mod client;
mod counters;
mod error;
mod executor;
mod follow;
mod ingest;
mod memory;
mod metadata;
mod options;
mod server;
mod service;
mod sizes;
mod statements;
mod status;
mod tickets;
mod upload;
mod wire;
mod writers;

#[doc(hidden)]
pub mod internal;

pub use access::Token;
pub use client::{Client, ClientOptions};
pub use counters::Counters;
pub use error::{Error, Result};
pub use freshlake_sql::{self as sql, Catalog, TableName};
pub use options::ServerOptions;
pub use server::{Server, ServerHandle};

/// The guide's examples run as this crate's doctests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/server.md")]
mod guide {}

//! Keep Delta Lake tables equal to the tables of a PostgreSQL database.
//!
//! ```no_run
//! use freshlake_source_postgres::{Mirror, MirrorOptions};
//!
//! # async fn mirror() -> Result<(), freshlake_source_postgres::Error> {
//! let options = MirrorOptions::new().tables("public.*");
//! let report = Mirror::new("postgres://mirror@localhost/shop", "lake", options)?.run().await?;
//! println!("{} rows written to {} tables", report.rows, report.tables);
//! # Ok(())
//! # }
//! ```
//!
//! A [`Mirror`] copies each table to `LAKE/<schema>/<table>`, and then applies its changes from one
//! replication slot. Every version of a table has whole transactions, and each change goes in once,
//! wherever a run is killed. Nothing needs installing in the database.
//!
//! The slot makes the server keep its log until the mirror has read it. So
//! [remove](Mirror::remove) a mirror that will not run again.

// A module imports only those before it in this list:
//
// 1. `decode`: from the server's bytes to columns, with no I/O.
// 2. `error`, `event`, `options`: the plain types of the API.
// 3. `definition`: what a source table is, and what a change of it calls for.
// 4. `server`: connections, the catalog, the slot and the publications.
// 5. `choice`: which tables are mirrored.
// 6. `lake`: the tables' places, and the mirror's record.
// 7. `context`: what all parts of a run share.
// 8. `attach`, `copy`, `reconcile`, `stream`: the steps of a run.
// 9. `mirror`: the entry point, which explains the protocol.
mod attach;
mod choice;
mod context;
mod copy;
#[allow(missing_docs, reason = "only the fuzz targets see it")]
mod decode;
mod definition;
mod error;
mod event;
mod lake;
mod mirror;
mod options;
mod reconcile;
mod server;
mod stream;

#[doc(hidden)]
pub mod internal;

pub use error::{Error, Result};
pub use event::{Event, OpenedWriter, Report};
pub use freshlake_ingest::{Monitor, Status, StopHandle};
pub use mirror::{Mirror, Removal};
pub use options::MirrorOptions;

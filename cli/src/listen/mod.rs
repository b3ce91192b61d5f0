//! `--listen`, and the other flags of a Flight SQL server, which `serve`, `ingest` and `mirror` share.
//!
//! A build without the `serve` feature still has the flags, so that it can say how to get them.

#[cfg(not(feature = "serve"))]
mod absent;
#[cfg(feature = "serve")]
mod listener;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

#[cfg(not(feature = "serve"))]
pub use self::absent::{Listener, no_server};
#[cfg(feature = "serve")]
pub use self::listener::{Listener, bind, read_file, read_token};
use crate::args::{interval, misuse, positive_size};

#[derive(Args)]
#[command(next_help_heading = "Flight SQL")]
pub struct ListenFlags {
    /// Answer Flight SQL here, as in 127.0.0.1:8815. Any address but loopback needs --token-file, and TLS or --insecure
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Refuse every call that lacks the token in this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Speak TLS with this chain of certificates, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let the token and the rows cross the network without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    insecure: bool,
    /// Memory that all statements share for joins, sorts and groups; one may take half [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    statement_memory: Option<u64>,
    /// End a statement that takes longer [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    statement_timeout: Option<Duration>,
    /// End a call whose client reads or sends nothing for this long [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = interval)]
    idle_timeout: Option<Duration>,
    /// Refuse a larger message [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = positive_size)]
    max_message: Option<u64>,
    /// Refuse a statement while this many are running [default: 64]
    #[arg(long, value_name = "N")]
    max_statements: Option<usize>,
}

impl ListenFlags {
    /// Whether a command that need not listen is asked to.
    fn is_wanted(&self) -> anyhow::Result<bool> {
        let has_files = self.token_file.is_some() || self.tls_cert.is_some();
        let has_sizes =
            self.statement_memory.or(self.max_message).is_some() || self.max_statements.is_some();
        let has_times = self.statement_timeout.or(self.idle_timeout).is_some();
        if self.listen.is_none() && (has_files || has_sizes || has_times || self.insecure) {
            return Err(misuse("the flags for Flight SQL need --listen"));
        }
        Ok(self.listen.is_some())
    }
}

/// No other name is looked up, so that what an address needs is known before any socket opens.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.strip_prefix("localhost:").and_then(|port| port.parse().ok());
    let address =
        on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|| text.parse().ok());
    address.ok_or("expected an IP address and a port, as in 127.0.0.1:8815 or [::1]:8815")
}

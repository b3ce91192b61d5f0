//! Where a server listens, whom it lets in, and its limits.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use freshlake::WriterOptions;
use tonic::transport::Identity;

use crate::{Error, Result, Token};

const DEFAULT_PORT: u16 = 8815;
/// A gRPC message has a length of 32 bits, which some clients read as signed.
const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;
const MAX_STATEMENTS: usize = 1 << 16;

/// The settings of a [`Server`](crate::Server). Each setter states its default.
#[derive(Clone)]
#[must_use]
pub struct ServerOptions {
    pub(crate) address: SocketAddr,
    pub(crate) token: Option<Token>,
    pub(crate) identity: Option<Identity>,
    allows_plain_text: bool,
    pub(crate) is_read_only: bool,
    pub(crate) log_folder: Option<PathBuf>,
    pub(crate) writer: WriterOptions,
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub statement_time: Duration,
    pub idle_time: Duration,
    pub message_bytes: u64,
    pub statements: usize,
}

impl ServerOptions {
    /// Listens on 127.0.0.1:8815, asks for no token, and commits each write before it answers.
    pub fn new() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            token: None,
            identity: None,
            allows_plain_text: false,
            is_read_only: false,
            log_folder: None,
            writer: WriterOptions::new(),
            limits: Limits {
                memory_bytes: 1 << 30,
                statement_time: Duration::from_secs(600),
                idle_time: Duration::from_secs(60),
                message_bytes: 64 << 20,
                statements: 64,
            },
        }
    }

    /// Listens here. Port 0 takes any that is free. An address that is not on loopback needs a
    /// [token](Self::token), and [TLS](Self::tls) unless the server is [`insecure`](Self::insecure).
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// Refuses every call that lacks the header `authorization: Bearer <token>`.
    pub fn token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Speaks only TLS, with this chain of certificates and its private key, both as PEM.
    pub fn tls(self, certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(certificates, key)), ..self }
    }

    /// Lets the token and the rows cross a network without TLS, as behind a proxy that has its own.
    pub fn insecure(self) -> Self {
        Self { allows_plain_text: true, ..self }
    }

    /// Refuses all writes.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Answers a write once it is synced to a log store, and commits it in the background. The log of the table
    /// `s.t` is `folder/s/t`, which must not be inside the lake.
    ///
    /// The server then owns the shards that it writes, so no other durable store may write those tables.
    pub fn log_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { log_folder: Some(folder.into()), ..self }
    }

    /// With a [log](Self::log_folder), commits each table at least this often: every 5 s by default.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { writer: self.writer.commit_interval(interval), ..self }
    }

    /// The memory that all statements share for their joins, sorts and groups: 1 GiB by default. One statement
    /// may take half of it, and fails if it needs more.
    pub fn statement_memory_bytes(mut self, bytes: u64) -> Self {
        self.limits.memory_bytes = bytes;
        self
    }

    /// Ends a statement that takes longer than this, with the time to send its rows: 10 minutes by default.
    pub fn statement_timeout(mut self, time: Duration) -> Self {
        self.limits.statement_time = time;
        self
    }

    /// Ends a call whose client takes no message, or sends none, for this long: a minute by default.
    pub fn idle_timeout(mut self, time: Duration) -> Self {
        self.limits.idle_time = time;
        self
    }

    /// Refuses a larger message, also once it is decompressed: 64 MiB by default. The parameters of one statement
    /// have the same limit.
    pub fn max_message_bytes(mut self, bytes: u64) -> Self {
        self.limits.message_bytes = bytes;
        self
    }

    /// Refuses a statement while this many are running: 64 by default. As many clients again may follow logs.
    pub fn max_statements(mut self, count: usize) -> Self {
        self.limits.statements = count;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let address = self.address;
        if !address.ip().to_canonical().is_loopback() {
            if self.token.is_none() {
                return Err(Error::NeedsToken { address });
            }
            if self.identity.is_none() && !self.allows_plain_text {
                return Err(Error::NeedsTls { address });
            }
        }

        let limits = &self.limits;
        let faults = [
            (limits.memory_bytes == 0, "the memory for statements must be more than zero"),
            (
                limits.statement_time.is_zero() || limits.idle_time.is_zero(),
                "a timeout must be more than zero",
            ),
            (
                !(1..=MAX_MESSAGE_BYTES).contains(&limits.message_bytes),
                "the size of a message must be more than zero, and less than 2 GiB",
            ),
            (
                !(1..=MAX_STATEMENTS).contains(&limits.statements),
                "the number of statements must be from 1 to 65536",
            ),
            (self.is_read_only && self.log_folder.is_some(), "a read-only server writes no log"),
        ];
        match faults.into_iter().find(|&(is_found, _)| is_found) {
            Some((_, reason)) => Err(Error::invalid_option(reason)),
            None => Ok(()),
        }
    }
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ServerOptions {
    // The token and the key are left out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions")
            .field("address", &self.address)
            .field("read_only", &self.is_read_only)
            .field("log_folder", &self.log_folder)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_open_to_all() {
        let cases = [
            ("127.0.0.1:1", true),
            ("127.8.9.10:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("192.0.2.1:1", false),
        ];
        for (address, is_loopback) in cases {
            let bare = ServerOptions::new().listen(address.parse().unwrap());
            let with_token = bare.clone().token(Token::new("secret").unwrap());

            assert_eq!(bare.check().is_ok(), is_loopback, "{address}");
            assert_eq!(bare.insecure().tls("", "").check().is_ok(), is_loopback, "{address}");
            assert_eq!(with_token.check().is_ok(), is_loopback, "{address}");
            assert!(with_token.clone().insecure().check().is_ok(), "{address}");
            assert!(with_token.tls("", "").check().is_ok(), "{address}");
        }
    }
}

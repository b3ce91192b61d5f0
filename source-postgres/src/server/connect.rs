//! Connections for SQL.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use pgwire_replication::tls::rustls::maybe_upgrade_to_tls;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Client, Config, NoTls, Row};

use super::address::Address;
use super::errors::{from_replication, from_sql};
use crate::error::{Error, Result};

pub const APPLICATION_NAME: &str = "freshlake";

/// Every session starts with these, whatever the server, the database or the user has set.
const SETTINGS: [&str; 19] = [
    // How values are printed.
    "DateStyle=ISO",
    "IntervalStyle=postgres",
    "TimeZone=UTC",
    "extra_float_digits=3",
    "bytea_output=hex",
    "quote_all_identifiers=off",
    "search_path=pg_catalog",
    // What statements mean. Under a policy that would hide rows, a copy fails instead.
    "standard_conforming_strings=on",
    "row_security=off",
    "default_transaction_read_only=off",
    // A copy takes as long as it takes. Compiling a query would only slow down those of the catalog.
    "statement_timeout=0",
    "lock_timeout=0",
    "idle_in_transaction_session_timeout=0",
    "jit=off",
    "synchronize_seqscans=off",
    "enable_tidscan=on",
    // If this machine vanishes, the server frees the mirror's lock within about a minute.
    "tcp_keepalives_idle=30",
    "tcp_keepalives_interval=10",
    "tcp_keepalives_count=3",
];

/// Turns off the limits that only later versions of PostgreSQL have.
pub const LIFT_TIMEOUTS: &str = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);

pub type Parameters<'a> = [&'a (dyn ToSql + Sync)];

/// The settings in the form of a startup message's `options`.
pub fn startup_options() -> String {
    SETTINGS.map(|setting| format!("-c {setting}")).join(" ")
}

/// Dropping it closes the socket, also in the middle of a statement.
pub struct Connection {
    client: Client,
    driver: JoinHandle<()>,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Self> {
        let connection = within_timeout(address, Self::dial(address)).await?;
        connection.execute(LIFT_TIMEOUTS).await?;
        Ok(connection)
    }

    async fn dial(address: &Address) -> Result<Self> {
        let Address { host, port, .. } = address;
        let unreachable = |error| Error::connection(format!("{host}:{port}: {error}"));

        #[cfg(unix)]
        if address.is_unix_socket() {
            let socket = tokio::net::UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await;
            return Self::log_in(socket.map_err(unreachable)?, address).await;
        }

        let socket = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_AFTER);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive).map_err(unreachable)?;

        // The replication library's handshake serves here too, so that both check a certificate alike.
        let socket =
            maybe_upgrade_to_tls(socket, &address.tls, host).await.map_err(from_replication)?;
        Self::log_in(socket, address).await
    }

    async fn log_in(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: &Address,
    ) -> Result<Self> {
        let mut config = Config::new();
        config.user(&address.user).dbname(&address.database).application_name(APPLICATION_NAME);
        config.options(startup_options()).ssl_mode(SslMode::Disable);
        if let Some(password) = &address.password {
            config.password(password);
        }

        let (client, driver) = config.connect_raw(socket, NoTls).await.map_err(from_sql)?;
        // The client's next call reports the connection's end.
        let driver = tokio::spawn(async move { drop(driver.await) });
        Ok(Self { client, driver })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs statements. Several are one transaction, unless they say otherwise.
    pub async fn execute(&self, statements: &str) -> Result<()> {
        self.client.batch_execute(statements).await.map_err(from_sql)
    }

    pub async fn rows(&self, query: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.client.query(query, parameters).await.map_err(from_sql)
    }

    /// The only value of a query.
    pub async fn value<T: FromSqlOwned>(
        &self,
        query: &str,
        parameters: &Parameters<'_>,
    ) -> Result<T> {
        cell(&self.client.query_one(query, parameters).await.map_err(from_sql)?, 0)
    }

    /// The rows of a query, each as a struct whose fields are named like its columns.
    pub async fn records<T: serde::de::DeserializeOwned>(
        &self,
        query: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<T>> {
        let as_json = format!("SELECT row_to_json(found)::text FROM ({query}) found");
        let parse =
            |row: &Row| serde_json::from_str(&cell::<String>(row, 0)?).map_err(Error::protocol);
        self.rows(&as_json, parameters).await?.iter().map(parse).collect()
    }

    /// Like [`records`](Self::records), for a query that has exactly one row.
    pub async fn record<T: serde::de::DeserializeOwned>(
        &self,
        query: &str,
        parameters: &Parameters<'_>,
    ) -> Result<T> {
        self.records(query, parameters)
            .await?
            .pop()
            .ok_or_else(|| Error::protocol("a query has no row"))
    }

    /// The messages of a `COPY … TO STDOUT`.
    pub async fn copy_out(
        &self,
        statement: &str,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        Ok(self.client.copy_out(statement).await.map_err(from_sql)?.map_err(from_sql))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

fn cell<T: FromSqlOwned>(row: &Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(Error::protocol)
}

pub async fn within_timeout<T>(
    address: &Address,
    connect: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Address { host, port, connect_timeout, .. } = address;
    tokio::time::timeout(*connect_timeout, connect).await.map_err(|_| {
        Error::connection(format!(
            "{host}:{port} has not answered in {} s",
            connect_timeout.as_secs()
        ))
    })?
}

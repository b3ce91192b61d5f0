//! Starting and stopping a server.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use freshlake::store::LogStoreFactory;
use freshlake_sql::{Catalog, Session, TableName};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{self, ServerTlsConfig};

use crate::access::{Gate, choose_ciphers};
use crate::counters::Tally;
use crate::error::with_causes;
use crate::executor::Executor;
use crate::options::Limits;
use crate::service::Service;
use crate::status::Reply;
use crate::wire::Codec;
use crate::writers::{Log, Writers};
use crate::{Counters, Error, Result, ServerOptions};

/// How long a server that is stopping waits for the calls that are under way.
const GRACE: Duration = Duration::from_secs(5);
/// How much a client may send ahead. HTTP/2's own 64 KiB would make an upload wait for each round trip.
const WINDOW_BYTES: u32 = 8 << 20;
const FRAME_BYTES: u32 = 1 << 20;
/// A connection that is silent for this long is asked whether its client is still there.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(60);

/// A Flight SQL server that has its socket, and takes calls once it is [run](Self::run).
///
/// It must be used within a Tokio runtime that has its timer and its I/O enabled. Statements compute on threads of
/// its own, so they do not hold up that runtime's other tasks.
pub struct Server {
    shared: Arc<Shared>,
    transport: transport::Server,
    gate: Gate,
    listener: TcpListener,
    address: SocketAddr,
    has_tls: bool,
}

/// What all calls share.
pub struct Shared {
    pub catalog: Catalog,
    pub writers: Arc<Writers>,
    pub executor: Executor,
    pub codec: Codec,
    pub followers: Arc<Semaphore>,
    pub limits: Limits,
    pub is_read_only: bool,
    pub is_stopping: watch::Sender<bool>,
}

impl Server {
    /// Checks the options, opens the socket, and takes up the rows that an earlier server left in its logs.
    ///
    /// # Errors
    /// - [`Error::NeedsToken`], [`Error::NeedsTls`] or [`Error::InvalidOption`], before any socket is opened.
    /// - [`Error::Listen`] if the address cannot be used.
    /// - [`Error::Writer`] if a log is in use, is damaged, or has lost its table.
    pub async fn bind(catalog: Catalog, options: ServerOptions) -> Result<Self> {
        options.check()?;
        let transport = configure_transport(&options)?;

        let cannot_listen = |error: std::io::Error| Error::Listen {
            address: options.address,
            source: error.into(),
        };
        let listener = TcpListener::bind(options.address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;

        let limits = options.limits;
        let shared = Shared {
            writers: Arc::new(Writers::new(catalog.clone(), &options)),
            executor: Executor::new(Session::new(catalog.clone()), limits)
                .map_err(cannot_listen)?,
            catalog,
            codec: Codec { tally: Tally::default(), max_message_bytes: limits.message_bytes },
            followers: Arc::new(Semaphore::new(limits.statements)),
            limits,
            is_read_only: options.is_read_only,
            is_stopping: watch::Sender::new(false),
        };
        shared.writers.recover().await?;

        let has_tls = options.identity.is_some();
        let gate = Gate { token: options.token };
        Ok(Self { shared: Arc::new(shared), transport, gate, listener, address, has_tls })
    }

    /// The URL for clients, such as `grpc://127.0.0.1:8815`, with the port that the server has got.
    pub fn url(&self) -> String {
        let scheme = if self.has_tls { "grpc+tls" } else { "grpc" };
        format!("{scheme}://{}", self.address)
    }

    /// A handle that stays usable while the server runs.
    pub fn handle(&self) -> ServerHandle {
        ServerHandle { shared: self.shared.clone() }
    }

    /// Takes calls until `stop` is ready. It then gives those under way five seconds, and commits what its logs hold.
    ///
    /// Dropping this future is like a crash, which loses no acknowledged row.
    ///
    /// # Errors
    /// [`Error::Writer`] if a last commit fails. The log keeps its rows for the next server.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { shared, transport, gate, listener, address, .. } = self;
        let flight = FlightServiceServer::new(Service { shared: shared.clone() })
            .max_decoding_message_size(shared.limits.message_bytes as usize);
        let connections = TcpIncoming::from(listener).with_nodelay(Some(true));

        let mut stopping = shared.is_stopping.subscribe();
        let told_to_stop = async move { drop(stopping.wait_for(|&is_stopping| is_stopping).await) };
        let serving = transport.serve_with_incoming_shutdown(
            InterceptedService::new(flight, gate),
            connections,
            told_to_stop,
        );
        let out_of_patience = async {
            stop.await;
            shared.is_stopping.send_replace(true);
            tokio::time::sleep(GRACE).await;
        };

        let served = tokio::select! {
            served = serving => served.map_err(|error| Error::Listen { address, source: error.into() }),
            () = out_of_patience => Ok(()),
        };
        shared.executor.close();
        served.and(shared.writers.close().await)
    }
}

fn configure_transport(options: &ServerOptions) -> Result<transport::Server> {
    let transport = transport::Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    let Some(identity) = &options.identity else { return Ok(transport) };

    choose_ciphers();
    let tls = ServerTlsConfig::new().identity(identity.clone()).timeout(options.limits.idle_time);
    transport.tls_config(tls).map_err(|error| {
        Error::invalid_option(format!(
            "the TLS certificate and its key, as PEM, cannot be used: {}",
            with_causes(&error)
        ))
    })
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("url", &self.url()).finish_non_exhaustive()
    }
}

/// Reaches a [`Server`] while it runs.
#[derive(Clone)]
pub struct ServerHandle {
    shared: Arc<Shared>,
}

impl ServerHandle {
    /// The counters now.
    pub fn counters(&self) -> Counters {
        self.shared.counters()
    }

    /// Lets clients follow the log store of a writer of your own. `factory` must be the one that was opened on
    /// `folder`.
    pub fn add_log(
        &self,
        table: TableName,
        folder: impl Into<PathBuf>,
        factory: Arc<LogStoreFactory>,
    ) {
        self.shared.writers.add_log(table, Log { folder: folder.into(), factory });
    }
}

impl fmt::Debug for ServerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerHandle").finish_non_exhaustive()
    }
}

impl Shared {
    pub fn counters(&self) -> Counters {
        Counters {
            statements_running: self.executor.running() as u64,
            followers: (self.limits.statements - self.followers.available_permits()) as u64,
            ..self.codec.tally.read()
        }
    }

    pub fn check_is_writable(&self) -> Reply<()> {
        if self.is_read_only {
            return Err(Status::permission_denied("this server is read-only"));
        }
        Ok(())
    }
}

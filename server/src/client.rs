//! A small client, for running one statement at a time.

use std::fmt;
use std::time::Duration;

use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::client::FlightSqlServiceClient;
use freshlake_sql::datafusion::error::DataFusionError;
use freshlake_sql::datafusion::execution::SendableRecordBatchStream;
use freshlake_sql::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::access::choose_ciphers;
use crate::error::with_causes;
use crate::{Error, Result, Token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How a [`Client`] proves who it is, and whom it trusts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientOptions {
    token: Option<Token>,
    authority: Option<Certificate>,
}

impl ClientOptions {
    /// Sends no token, and trusts the system's certificate authorities.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends this token with each call.
    pub fn token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Trusts only these certificates, which are PEM.
    pub fn tls_ca(self, certificates: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(certificates)), ..self }
    }
}

/// A connection to a [`Server`](crate::Server). Clones share it.
///
/// It only runs statements. For parameters, bulk ingest and the catalog calls, use any Flight SQL client.
#[derive(Clone)]
pub struct Client {
    flight: FlightSqlServiceClient<Channel>,
}

impl Client {
    /// Connects to `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`.
    ///
    /// # Errors
    /// [`Error::InvalidOption`] if the URL is neither, and [`Error::Connect`].
    pub async fn connect(url: &str, options: ClientOptions) -> Result<Self> {
        let cannot_connect = |error: tonic::transport::Error| Error::Connect {
            url: url.into(),
            source: error.into(),
        };
        let endpoint = match url.split_once("://") {
            Some(("grpc" | "grpc+tcp", _)) if options.authority.is_some() => {
                return Err(Error::invalid_option(
                    "a certificate to trust needs a URL that starts with grpc+tls://",
                ));
            }
            Some(("grpc" | "grpc+tcp", address)) => {
                Endpoint::from_shared(format!("http://{address}"))
            }
            Some(("grpc+tls", address)) => {
                choose_ciphers();
                let tls = match options.authority {
                    Some(authority) => ClientTlsConfig::new().ca_certificate(authority),
                    None => ClientTlsConfig::new().with_native_roots(),
                };
                Endpoint::from_shared(format!("https://{address}"))
                    .and_then(|endpoint| endpoint.tls_config(tls))
            }
            _ => {
                return Err(Error::invalid_option(
                    "a server's URL is grpc://HOST:PORT or grpc+tls://HOST:PORT",
                ));
            }
        };
        let endpoint = endpoint.map_err(cannot_connect)?.connect_timeout(CONNECT_TIMEOUT);
        let channel = endpoint.connect().await.map_err(|error| {
            // `openssl req -x509` makes such a certificate by default.
            if with_causes(&error).contains("CaUsedAsEndEntity") {
                return Error::invalid_option(
                    "the server's certificate is an authority's; make it again with basicConstraints=CA:FALSE",
                );
            }
            cannot_connect(error)
        })?;

        // One row is never split, so a message can be of any size.
        let unlimited = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let mut flight = FlightSqlServiceClient::new_from_inner(unlimited);
        if let Some(token) = options.token {
            flight.set_token(token.secret().into());
        }
        Ok(Self { flight })
    }

    /// Runs a statement, and streams its rows. A write gives one row with its count.
    ///
    /// # Errors
    /// [`Error::Call`], which an error of the stream also holds.
    pub async fn query(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        let mut flight = self.flight.clone();
        let mut info = flight.execute(sql.into(), None).await.map_err(failed)?;
        let endpoints = std::mem::take(&mut info.endpoint);
        let [endpoint] = &endpoints[..] else {
            return Err(Error::Call {
                reason: "the server is not Freshlake's, since its result has several parts".into(),
            });
        };

        let schema = info.try_decode_schema().map_err(|error| failed(error.into()))?;
        let batches =
            flight.do_get(endpoint.ticket.clone().unwrap_or_default()).await.map_err(failed)?;
        let batches = batches.map_err(|error| DataFusionError::External(Box::new(failed(error))));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema.into(), batches)))
    }
}

fn failed(error: FlightError) -> Error {
    let reason = match error {
        FlightError::Tonic(status) => match std::error::Error::source(&status) {
            Some(cause) => format!("the connection failed: {}", with_causes(cause)),
            None => status.message().into(),
        },
        other => other.to_string(),
    };
    Error::Call { reason }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

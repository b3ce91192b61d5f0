//! The HTTP server of `--metrics`, which has Prometheus metrics and a health check.
//!
//! Each request reads the run's [`Monitor`] anew, so the server keeps no state. A connection gets
//! one answer and a limited time, and few are open at once, so clients cannot use up the run's
//! memory or file descriptors.

use std::convert::Infallible;
use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use freshlake_ingest::{Monitor, Status};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::output;

/// How long a client has to send its request and take the answer.
const CLIENT_TIME: Duration = Duration::from_secs(5);
/// Further clients wait in the listener's queue.
const MAX_CLIENTS: usize = 64;
/// The most that is buffered of a request.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The wait after a failure to accept, such as a lack of file descriptors, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Parses `HOST:PORT`. The host is looked up only when the server starts.
pub fn address(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected a host and a port, as in 127.0.0.1:9464"),
    }
}

/// Binds the address, says where it is, and serves in the background until the process ends.
/// The metrics' names start with `prefix`, such as `freshlake_ingest`.
pub async fn serve(address: &str, prefix: &'static str, monitor: Monitor) -> Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on --metrics {address}"))?;
    output::note(format_args!("metrics at http://{}/metrics", listener.local_addr()?));
    tokio::spawn(accept_clients(listener, Pages { prefix, monitor }));
    Ok(())
}

async fn accept_clients(listener: TcpListener, pages: Pages) {
    let places = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let pages = pages.clone();
        tokio::spawn(async move {
            serve_client(stream, pages).await;
            drop(place);
        });
    }
}

async fn serve_client(stream: TcpStream, pages: Pages) {
    let service = service_fn(move |request: Request<Incoming>| {
        let response = pages.answer(request.method(), request.uri().path());
        ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A client that fails or takes too long harms only itself.
    let _ = tokio::time::timeout(CLIENT_TIME, connection).await;
}

#[derive(Clone)]
struct Pages {
    prefix: &'static str,
    monitor: Monitor,
}

impl Pages {
    fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
        if *method != Method::GET && *method != Method::HEAD {
            let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }

        let status = self.monitor.status();
        match path {
            "/metrics" => match metrics_text(self.prefix, &status) {
                Ok(text) => response(StatusCode::OK, OPEN_METRICS, text),
                Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "a metric is out of range"),
            },
            "/health" => match &status.fault {
                None => plain(StatusCode::OK, "ok"),
                Some(fault) => plain(StatusCode::SERVICE_UNAVAILABLE, fault),
            },
            _ => plain(StatusCode::NOT_FOUND, "there are /metrics and /health"),
        }
    }
}

/// A line of text, which may well end up on a terminal.
fn plain(code: StatusCode, text: &str) -> Response<Full<Bytes>> {
    response(code, PLAIN_TEXT, output::inert(text))
}

fn response(code: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(Bytes::from(body)));
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn metrics_text(prefix: &str, status: &Status) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix(prefix);

    // The encoder ends a counter's name with `_total`.
    let counters = [
        ("rows", "Rows written by this run", status.rows),
        ("skipped", "Records that this run rightly left out", status.skipped),
        ("rejected", "Bad rows that this run set aside", status.rejected),
        ("commits", "Commits made by this run", status.commits),
        ("failed_commits", "Attempts to commit that failed", status.failed_commits),
    ];
    for (name, help, count) in counters {
        registry.register(name, help, ConstCounter::new(count));
    }

    if let Some(version) = status.version {
        registry.register("version", "The table's version", ConstGauge::new(version.get()));
    }
    let lag_rows = ConstGauge::new(status.lag_rows);
    registry.register("lag_rows", "Rows that wait for their commit", lag_rows);
    let lag_seconds = ConstGauge::new(status.lag.as_secs_f64());
    registry.register("lag_seconds", "How long the table has been behind its input", lag_seconds);
    if let Some(bytes) = status.slot_lag_bytes {
        let help = "How much of the server's log the slot has yet to confirm";
        registry.register("slot_lag_bytes", help, ConstGauge::new(bytes));
    }
    let healthy = ConstGauge::new(i64::from(status.fault.is_none()));
    registry.register("healthy", "1 if the run has no fault, and otherwise 0", healthy);

    let mut text = String::new();
    encode(&mut text, &registry)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_answered_by_method_and_path() {
        let pages = Pages { prefix: "p", monitor: Monitor::new() };
        let cases = [
            (Method::GET, "/metrics", StatusCode::OK),
            (Method::HEAD, "/health", StatusCode::OK),
            (Method::GET, "/", StatusCode::NOT_FOUND),
            (Method::POST, "/metrics", StatusCode::METHOD_NOT_ALLOWED),
        ];
        for (method, path, code) in cases {
            assert_eq!(pages.answer(&method, path).status(), code, "{method} {path}");
        }
    }

    #[test]
    fn a_run_that_has_not_begun_is_healthy_and_has_no_version() {
        let text = metrics_text("p", &Monitor::new().status()).unwrap();
        for line in ["p_rows_total 0", "p_failed_commits_total 0", "p_lag_rows 0", "p_healthy 1"] {
            assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
        }
        assert!(!text.contains("p_version"), "{text}");
    }

    #[test]
    fn an_address_has_a_host_and_a_port() {
        for text in ["127.0.0.1:0", "localhost:9464", "[::1]:9464"] {
            assert!(address(text).is_ok(), "{text}");
        }
        for text in ["9464", ":9464", "localhost", "localhost:http", "localhost:70000"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}

//! The flags of the commands that can run as a service.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use freshlake_ingest::Monitor;

use crate::args::interval;
use crate::logging::{self, LogFormat};
use crate::metrics;

#[derive(Args)]
#[command(next_help_heading = "As a service")]
pub struct ServiceFlags {
    /// How long to wait for storage or a source that does not answer
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    pub retry_for: Duration,
    /// Log every commit on stderr; with json, every line there is an object
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// Vacuum this often, with each table's own retention
    #[arg(long, value_name = "TIME", value_parser = interval)]
    pub vacuum_every: Option<Duration>,
    /// Serve Prometheus's /metrics and a /health check here, as in 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = metrics::address)]
    metrics: Option<String>,
}

impl ServiceFlags {
    /// Starts the log. Returns whether the run is a service, which has that in place of a progress bar.
    pub fn start_log(&self, follows: bool) -> bool {
        let format = self.log_format.or(follows.then_some(LogFormat::Text));
        match format {
            Some(format) => logging::start(format),
            None => logging::start_for_long_runs(),
        }
        format.is_some()
    }

    /// The monitor for the run. It is served, under names that start with `prefix`, if that is asked for.
    pub async fn serve_metrics(&self, prefix: &'static str) -> Result<Monitor> {
        let monitor = Monitor::new();
        if let Some(address) = &self.metrics {
            metrics::serve(address, prefix, monitor.clone()).await?;
        }
        Ok(monitor)
    }
}

//! The flags for a Kafka topic. The work is done by `freshlake_source_kafka`.
//!
//! A build without the `kafka` feature still has them, so that it can say how to get it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use freshlake_ingest::Ingest;

use crate::args::misuse;

// Values are parsed only later, since a parser's error would repeat them, and they may be secret.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaFlags {
    /// Share the partitions with other processes of this group, and show the lag under its name
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The messages are Avro, whose schemas are at this URL
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// A setting of librdkafka, as in security.protocol=ssl; may be repeated
    #[arg(long = "kafka", value_name = "K=V")]
    settings: Vec<String>,
    /// A file of such settings, one on each line; keep passwords here
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// Go on, with a warning, if the topic has lost messages that the table lacks
    #[arg(long)]
    accept_data_loss: bool,
}

pub fn url_of(input: &Path) -> Option<&str> {
    input.to_str().filter(|text| text.starts_with("kafka://"))
}

impl KafkaFlags {
    pub fn check_has_topic(&self, inputs: &[PathBuf]) -> Result<()> {
        if *self == Self::default() || inputs.iter().any(|input| url_of(input).is_some()) {
            return Ok(());
        }
        Err(misuse("the flags for Kafka need an input such as kafka://localhost:9092/orders"))
    }

    #[cfg(feature = "kafka")]
    pub fn add_topic(&self, url: &str, ingest: &mut Ingest) -> Result<()> {
        use anyhow::Context;
        use freshlake_source_kafka::{KafkaOptions, KafkaTopic};

        let mut options = KafkaOptions::new().accept_data_loss(self.accept_data_loss);
        if let Some(path) = &self.kafka_config {
            let text = crate::small_file::read_exactly(path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            options = options
                .settings(&text)
                .map_err(|error| misuse(format!("{}: {error}", path.display())))?;
        }
        for setting in &self.settings {
            let (name, value) =
                setting.split_once('=').ok_or_else(|| misuse("--kafka expects NAME=VALUE"))?;
            options = options.setting(name, value);
        }
        if let Some(group) = &self.group {
            options = options.group(group);
        }
        if let Some(registry) = &self.schema_registry {
            options = options.schema_registry(registry);
        }

        let topic = KafkaTopic::new(url, options).map_err(|error| misuse(error.to_string()))?;
        topic.add_to(ingest).map_err(super::wording::error)
    }

    #[cfg(not(feature = "kafka"))]
    pub fn add_topic(&self, _: &str, _: &mut Ingest) -> Result<()> {
        Err(misuse("this build cannot read Kafka; install freshlake-cli with `--features kafka`"))
    }
}

//! Ingest a Kafka topic into a Freshlake table, exactly once.
//!
//! ```no_run
//! use freshlake::Table;
//! use freshlake_ingest::{Ingest, IngestOptions};
//! use freshlake_source_kafka::{KafkaOptions, KafkaTopic};
//!
//! # async fn load() -> Result<(), Box<dyn std::error::Error>> {
//! let mut ingest = Ingest::new(IngestOptions::new().follow(true))?;
//! let options = KafkaOptions::new().group("lake");
//! KafkaTopic::new("kafka://localhost:9092/orders", options)?.add_to(&mut ingest)?;
//!
//! ingest.run(&Table::open("orders").await?).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Messages are JSON, Debezium events, or Avro with a schema registry. They go through the same
//! decoders, merge rules and rejects as the records of a file.
//!
//! The table has a checked position for each partition, and that alone says where to resume. So
//! processes can be killed, paused or added at any moment, and no message is lost or doubled.

// A module imports only those before it in this list:
//
// 1. `options`, `settings`: what the caller gives, and what the client is told.
// 2. `run`: the messages of one partition, as they were received.
// 3. `avro`: from a run of Avro messages to batches, with the registry's client.
// 4. `partition`: where each partition is, and whether it has lost messages.
// 5. `client`, `reader`: the consumer, and the passes that it makes.
mod avro;
mod client;
mod options;
mod partition;
mod reader;
mod run;
mod settings;

use std::fmt;

use freshlake_ingest::Ingest;
use freshlake_ingest::topic::Topic;

pub use self::options::{InvalidOptions, KafkaOptions};
use self::reader::Reader;

/// One topic, as an input of an [`Ingest`].
pub struct KafkaTopic {
    reader: Reader,
}

impl KafkaTopic {
    /// The topic at a URL such as `kafka://one:9092,two:9092/orders`. It waits for no broker.
    ///
    /// # Errors
    /// If the URL or a setting cannot be used.
    pub fn new(url: &str, options: KafkaOptions) -> Result<Self, InvalidOptions> {
        Ok(Self { reader: Reader::new(settings::Settings::new(url, options)?)? })
    }

    /// Makes the topic the ingest's input. The run then reads up to where each partition ended when it
    /// started, or [follows](freshlake_ingest::IngestOptions::follow).
    ///
    /// # Errors
    /// [`Error::Options`](freshlake_ingest::Error::Options) if the ingest has another topic, or an option
    /// that is only for files.
    pub fn add_to(self, ingest: &mut Ingest) -> freshlake_ingest::Result<()> {
        ingest.add_topic(Box::new(self.reader))
    }
}

impl fmt::Debug for KafkaTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaTopic").field(&self.reader.name()).finish()
    }
}

//! The consumer, and its part in a group's rebalances.
//!
//! A rebalance is only noted when it is announced, and the group waits for the answer. The reader gives
//! that once the run has committed: it then gives up its partitions, or starts the new ones at the table's
//! positions. The group's own offsets are never read.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use freshlake_ingest::topic::Failure;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use crate::options::{InvalidOptions, invalid};
use crate::partition::Bounds;
use crate::settings::{Secrets, Settings};

const REQUEST_TIME: Duration = Duration::from_secs(10);
const CLOSING_POLL: Duration = Duration::from_millis(2);
const DIAGNOSIS_TIME: Duration = Duration::from_millis(250);

/// Why a step was not taken.
pub enum Setback {
    /// It may succeed later.
    Away(String),
    Final(Failure),
}

impl Setback {
    pub fn unreadable(cause: impl Into<String>) -> Self {
        Self::Final(Failure::Unreadable(cause.into()))
    }
}

#[derive(Clone)]
pub enum Rebalance {
    Assign(Vec<i32>),
    Revoke,
}

#[derive(Default)]
pub struct Context {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unanswered: Option<Rebalance>,
    /// The client's own words for its last failure, which say more than a request's code.
    last_error: Option<String>,
    is_closing: bool,
}

impl Context {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        let is_telling = !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        );
        if is_telling {
            self.lock().last_error = Some(reason.into());
        }
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let mut state = self.lock();
        if state.is_closing {
            consumer.unassign().ok();
        } else if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let partitions = list.elements().iter().map(|element| element.partition()).collect();
            state.unanswered = Some(Rebalance::Assign(partitions));
        } else {
            state.unanswered = Some(Rebalance::Revoke);
        }
    }
}

pub struct Client {
    pub consumer: BaseConsumer<Context>,
    pub topic: String,
    secrets: Secrets,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self, InvalidOptions> {
        let secrets = settings.secrets.clone();
        let consumer =
            settings.client.create_with_context(Context::default()).map_err(|error| {
                // The error's own text has the value.
                let reason = match error {
                    KafkaError::ClientConfig(_, reason, name, _) => {
                        format!("the Kafka setting {name} is refused: {reason}")
                    }
                    other => format!("the Kafka settings are refused: {other}"),
                };
                invalid(secrets.hide_in(&reason))
            })?;
        Ok(Self { consumer, topic: settings.topic.clone(), secrets })
    }

    pub fn unanswered_rebalance(&self) -> Option<Rebalance> {
        self.consumer.context().lock().unanswered.clone()
    }

    /// Reads these partitions from these offsets, and no others. It answers a rebalance too.
    pub fn assign(&self, starts: &[(i32, i64)]) -> Result<(), Setback> {
        let rebalance = self.consumer.context().lock().unanswered.take();
        let assigned = match rebalance {
            Some(Rebalance::Revoke) => self.consumer.unassign(),
            _ => self.list_of(starts).and_then(|list| self.consumer.assign(&list)),
        };
        assigned.map_err(|error| self.setback(&error))
    }

    pub fn list_of(&self, offsets: &[(i32, i64)]) -> Result<TopicPartitionList, KafkaError> {
        let mut list = TopicPartitionList::new();
        for &(partition, offset) in offsets {
            list.add_partition_offset(&self.topic, partition, rdkafka::Offset::Offset(offset))?;
        }
        Ok(list)
    }

    pub fn partitions(&self, patience: Duration) -> Result<Vec<i32>, Setback> {
        let metadata = self.consumer.fetch_metadata(Some(&self.topic), patience);
        if let Err(KafkaError::MetadataFetch(RDKafkaErrorCode::BrokerTransportFailure)) = metadata {
            // The client does not report every lost connection by itself.
            let mut state = self.consumer.context().lock();
            state.last_error.get_or_insert_with(|| "the connection fails".into());
        }
        let metadata = metadata.map_err(|error| self.setback(&error))?;
        let topic = metadata
            .topics()
            .first()
            .ok_or_else(|| Setback::Away("the broker has not described it".into()))?;
        match topic.error().map(RDKafkaErrorCode::from) {
            None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => {
                Err(Setback::unreadable("it does not exist; check its name, or create it"))
            }
            Some(code) => Err(self.setback(&KafkaError::MetadataFetch(code))),
        }
    }

    /// As [`partitions`](Self::partitions), but after a failure it polls, since only that tells why, and
    /// whether a login was refused. It may drop messages, so the partitions must then be assigned anew.
    pub fn partitions_or_cause(&self, patience: Duration) -> Result<Vec<i32>, Setback> {
        let mut outcome = self.partitions(patience);
        let deadline = Instant::now() + DIAGNOSIS_TIME;
        while matches!(outcome, Err(Setback::Away(_)))
            && let Some(time_left) = deadline.checked_duration_since(Instant::now())
        {
            if let Some(Err(error)) = self.consumer.poll(time_left) {
                outcome = Err(self.setback(&error));
            }
        }
        outcome
    }

    pub fn bounds(&self, partition: i32) -> Result<Bounds, Setback> {
        let bounds = self.consumer.fetch_watermarks(&self.topic, partition, REQUEST_TIME);
        let (low, high) = bounds.map_err(|error| self.setback(&error))?;
        Ok(Bounds { low, high })
    }

    /// One past the last offset that the consumer has passed.
    pub fn position(&self, partition: i32) -> Option<i64> {
        match self.consumer.position().ok()?.find_partition(&self.topic, partition)?.offset() {
            rdkafka::Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    pub fn setback(&self, error: &KafkaError) -> Setback {
        use RDKafkaErrorCode::*;

        let detail = self.consumer.context().lock().last_error.clone();
        let words = self.secrets.hide_in(&detail.unwrap_or_else(|| error.to_string()));
        match error.rdkafka_error_code() {
            Some(Authentication | SaslAuthenticationFailed | UnsupportedSASLMechanism) => {
                Setback::unreadable(format!("{words}; check the sasl settings"))
            }
            Some(
                code @ (TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | ClusterAuthorizationFailed),
            ) => Setback::unreadable(format!(
                "{code}; the user needs the rights to describe and read it, and to read its group"
            )),
            Some(
                BadCompression | BadMessage | NotImplemented | InvalidMessage | Fatal
                | FencedInstanceId,
            ) => Setback::unreadable(words),
            _ => Setback::Away(words),
        }
    }

    pub fn has_errors(&self) -> bool {
        self.consumer.context().lock().last_error.is_some()
    }

    pub fn forget_errors(&self) {
        self.consumer.context().lock().last_error = None;
    }
}

impl Drop for Client {
    /// The consumer leaves its group as it is dropped, and would wait for ever for an answer.
    fn drop(&mut self) {
        let mut state = self.consumer.context().lock();
        state.is_closing = true;
        if state.unanswered.take().is_some() {
            self.consumer.unassign().ok();
        }
        drop(state);

        // Left to itself, it would look only every 100 ms whether it has closed.
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(CLOSING_POLL);
            }
        }
    }
}

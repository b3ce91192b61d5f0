//! Passes over a topic.
//!
//! A pass *starts* at its first poll: the reader checks each of its partitions against the table's position,
//! and has the consumer fetch from there. Each later poll sorts the messages that are at hand into a run for
//! each partition, and gives the runs out as batches.
//!
//! Whatever changes the partitions or casts doubt on a position ends the pass, and the next start sorts it
//! out: a rebalance, a new partition, or an offset that the broker does not have. So do an outage and a long
//! stall, in which the topic may have been made again: the consumer would carry on in the new one.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use freshlake::Snapshot;
use freshlake_ingest::topic::{Failure, Pass, Polled, Stored, Topic};
use rdkafka::Message;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::avro::AvroDecoder;
use crate::client::{Client, Rebalance, Setback};
use crate::options::InvalidOptions;
use crate::partition::{MadeAgain, Partition, loss};
use crate::run::{Received, Run};
use crate::settings::Settings;

/// How much is taken from the consumer at a time.
const MAX_GATHERED_MESSAGES: usize = 16 << 10;
const MAX_GATHERED_BYTES: usize = 2 << 20;

/// How long the first request waits for a broker, and each later look at the topic.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LOOK_PATIENCE: Duration = Duration::from_secs(2);
/// How often a pass looks for new partitions, and so learns that the brokers still answer.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// A pass that has not seen the topic described for this long no longer trusts it.
const MAX_STALL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

const MADE_AGAIN: &str =
    "the last message that the table has is now another, so the topic was made again";

pub struct Reader {
    client: Client,
    avro: Option<AvroDecoder>,
    has_group: bool,
    accepts_data_loss: bool,
    /// A broker that has never answered is more likely a mistake than an outage.
    has_connected: bool,
    is_subscribed: bool,
    /// The partitions that the group has given this process, unless it is rebalancing.
    share: Option<Vec<i32>>,
    /// Where each partition ended when a run that does not follow first saw it.
    ends: HashMap<i32, i64>,
    /// The partitions that the next pass reads from their start, because the loss is accepted.
    made_again: HashSet<i32>,
    /// The offsets that the group was last told.
    reported: Vec<(i32, i64)>,
    pass: PassState,
}

#[derive(Default)]
struct PassState {
    table: Option<Snapshot>,
    follows: bool,
    is_debezium: bool,
    has_started: bool,
    /// `None` while the group has given it none.
    partitions: Option<BTreeMap<i32, Partition>>,
    /// The runs that are taken and not yet decoded.
    runs: VecDeque<Run>,
    ready: VecDeque<Polled>,
    is_over: bool,
    last_look: Option<Instant>,
    /// When a look last succeeded.
    last_seen: Option<Instant>,
    /// Why the last look failed.
    fault: Option<String>,
}

impl Reader {
    pub fn new(settings: Settings) -> Result<Self, InvalidOptions> {
        let login = settings.registry_login.as_deref();
        Ok(Self {
            avro: settings
                .registry_url
                .as_deref()
                .map(|url| AvroDecoder::new(url, login))
                .transpose()?,
            client: Client::new(&settings)?,
            has_group: settings.has_group,
            accepts_data_loss: settings.accepts_data_loss,
            has_connected: false,
            is_subscribed: false,
            share: None,
            ends: HashMap::new(),
            made_again: HashSet::new(),
            reported: Vec::new(),
            pass: PassState::default(),
        })
    }

    /// A sample is taken alone, so that making a table disturbs no group.
    fn is_in_group(&self) -> bool {
        self.has_group && self.pass.table.is_some()
    }

    fn step(&mut self, most: usize, wait: Duration) -> Result<Polled, Setback> {
        if !self.pass.has_started {
            self.start()?;
        }
        if self.pass.ready.is_empty() && self.pass.runs.is_empty() && !self.pass.is_over {
            self.gather(most.min(MAX_GATHERED_MESSAGES), wait)?;
        }
        if self.pass.ready.is_empty() {
            self.decode_run()?;
        }

        let pass = &mut self.pass;
        if let Some(polled) = pass.ready.pop_front() {
            return Ok(polled);
        }
        if pass.is_over {
            return Ok(Polled::Reassigned);
        }
        let is_done = |partitions: &BTreeMap<_, Partition>| {
            partitions.values().all(|partition| partition.is_done)
        };
        if !pass.follows && pass.partitions.as_ref().is_some_and(is_done) {
            return Ok(Polled::End);
        }
        pass.fault.clone().map_or(Ok(Polled::Nothing), |cause| Err(Setback::Away(cause)))
    }

    fn start(&mut self) -> Result<(), Setback> {
        let all = self.connect()?;
        let numbers = if self.is_in_group() { self.share_of_group()? } else { Some(all) };

        let mut losses = Vec::new();
        let mut partitions = BTreeMap::new();
        for &number in numbers.iter().flatten() {
            partitions.insert(number, self.resume(number, &mut losses)?);
        }
        if !losses.is_empty() && !self.accepts_data_loss {
            return Err(Setback::Final(Failure::Loss(losses.join("; "))));
        }

        if numbers.is_some() {
            let unread = partitions.iter().filter(|(_, partition)| !partition.is_done);
            let starts: Vec<_> = unread
                .map(|(&number, partition)| (number, partition.first_offset_to_fetch()))
                .collect();
            // Taking the partitions away first drops what an earlier pass has fetched.
            if self.client.unanswered_rebalance().is_none() {
                self.client.assign(&[])?;
            }
            self.client.assign(&starts)?;
            self.pass.partitions = Some(partitions);
        }
        self.made_again.clear();
        self.pass.ready.extend(losses.into_iter().map(Polled::Loss));
        self.pass.has_started = true;
        self.pass.last_seen = Some(Instant::now());
        self.pass.last_look = Some(Instant::now());
        Ok(())
    }

    /// All of the topic's partitions.
    fn connect(&mut self) -> Result<Vec<i32>, Setback> {
        let started = Instant::now();
        loop {
            match self.client.partitions_or_cause(LOOK_PATIENCE) {
                Err(Setback::Away(cause)) if !self.has_connected => {
                    if started.elapsed() >= FIRST_PATIENCE {
                        return Err(Setback::unreadable(format!(
                            "no broker answers: {cause}; check the address and security.protocol"
                        )));
                    }
                }
                outcome => {
                    self.has_connected = true;
                    return outcome;
                }
            }
        }
    }

    fn share_of_group(&mut self) -> Result<Option<Vec<i32>>, Setback> {
        if !self.is_subscribed {
            self.client.assign(&[])?;
            let subscribed = self.client.consumer.subscribe(&[&self.client.topic]);
            subscribed.map_err(|error| self.client.setback(&error))?;
            self.is_subscribed = true;
        }
        match self.client.unanswered_rebalance() {
            Some(Rebalance::Assign(partitions)) => self.share = Some(partitions),
            Some(Rebalance::Revoke) => {
                self.share = None;
                self.client.assign(&[])?;
            }
            None => {}
        }
        Ok(self.share.clone())
    }

    fn resume(&mut self, number: i32, losses: &mut Vec<String>) -> Result<Partition, Setback> {
        let topic = &self.client.topic;
        let bounds = self.client.bounds(number)?;
        let Some(table) = &self.pass.table else {
            return Ok(Partition::resume(number, Stored::default(), bounds, Some(bounds.high)));
        };
        let stored = Stored::read(table, topic, number);
        let end = (!self.pass.follows).then(|| *self.ends.entry(number).or_insert(bounds.high));

        let is_made_again = self.made_again.contains(&number);
        let Some(what) = loss(stored, bounds).or_else(|| is_made_again.then(|| MADE_AGAIN.into()))
        else {
            return Ok(Partition::resume(number, stored, bounds, end));
        };
        losses.push(format!("topic {topic}, partition {number}: {what}"));
        Ok(Partition::after_loss(number, stored, bounds, end))
    }

    /// Takes the messages that are at hand, and waits only for the first.
    fn gather(&mut self, most: usize, mut wait: Duration) -> Result<(), Setback> {
        self.pass.is_over |= self.pass.last_seen.is_some_and(|last| last.elapsed() > MAX_STALL);
        let mut count = 0;
        let mut bytes = 0;
        while count < most && bytes < MAX_GATHERED_BYTES && !self.pass.is_over {
            let Some(polled) = self.client.consumer.poll(std::mem::take(&mut wait)) else { break };
            let message = match polled {
                Ok(message) => message,
                Err(error) => {
                    self.pass.note_error(&self.client, &error, self.has_group)?;
                    continue;
                }
            };

            let number = message.partition();
            let Some(partition) = self.pass.partition(number) else { continue };
            let received = Received {
                offset: message.offset(),
                timestamp_ms: message.timestamp().to_millis(),
                key: message.key(),
                value: message.payload(),
            };
            if let Err(MadeAgain) = partition.receive(received) {
                self.made_again.insert(number);
                self.pass.is_over = true;
            }
            count += 1;
            bytes += message.key_len() + message.payload_len();
        }

        let pass = &mut self.pass;
        pass.is_over |= self.client.unanswered_rebalance().is_some();
        pass.runs.extend(
            pass.partitions
                .iter_mut()
                .flat_map(BTreeMap::values_mut)
                .filter_map(Partition::take_run),
        );
        if count > 0 {
            pass.fault = None;
        }
        self.look_if_due()
    }

    fn look_if_due(&mut self) -> Result<(), Setback> {
        if self.pass.last_look.is_some_and(|last| last.elapsed() < LOOK_INTERVAL) {
            return Ok(());
        }
        self.pass.fault = match self.client.partitions(LOOK_PATIENCE) {
            Ok(all) => {
                // A group finds new partitions by itself.
                let has_more =
                    self.pass.partitions.as_ref().is_some_and(|known| all.len() > known.len());
                self.pass.is_over |= has_more && self.pass.follows && !self.is_in_group();
                self.client.forget_errors();
                self.pass.last_seen = Some(Instant::now());
                None
            }
            Err(Setback::Away(cause)) => {
                // With no error from the client, the answer is only waiting behind a slow fetch.
                self.pass.is_over |= self.client.has_errors();
                Some(cause)
            }
            Err(refusal) => return Err(refusal),
        };
        self.pass.last_look = Some(Instant::now());
        Ok(())
    }

    /// A run stays in line while its schemas cannot be fetched.
    fn decode_run(&mut self) -> Result<(), Setback> {
        let pass = &mut self.pass;
        let Some(avro) = &mut self.avro else {
            pass.ready.extend(pass.runs.pop_front().map(|run| Polled::Batch(run.into_batch())));
            return Ok(());
        };
        if let Some(run) = pass.runs.front() {
            let batches = avro.decode(run, pass.is_debezium, pass.table.is_none())?;
            pass.ready.extend(batches.into_iter().map(Polled::Batch));
            pass.runs.pop_front();
        }
        Ok(())
    }
}

impl PassState {
    fn partition(&mut self, number: i32) -> Option<&mut Partition> {
        self.partitions.as_mut()?.get_mut(&number)
    }

    fn note_error(
        &mut self,
        client: &Client,
        error: &KafkaError,
        has_group: bool,
    ) -> Result<(), Setback> {
        use RDKafkaErrorCode::*;

        if let &KafkaError::PartitionEOF(number) = error {
            if let Some(partition) = self.partition(number) {
                partition.reach_end(client.position(number));
            }
            return Ok(());
        }
        match error.rdkafka_error_code() {
            Some(
                AutoOffsetReset
                | OffsetOutOfRange
                | UnknownPartition
                | UnknownTopicOrPartition
                | UnknownTopicId
                | LogTruncation,
            ) => self.is_over = true,
            Some(GroupAuthorizationFailed) if !has_group => {}
            // The client recovers by itself, and the next look tells whether it has.
            _ => match client.setback(error) {
                Setback::Away(_) => {}
                refusal => return Err(refusal),
            },
        }
        Ok(())
    }
}

impl Topic for Reader {
    fn name(&self) -> &str {
        &self.client.topic
    }

    fn begin(&mut self, Pass { table, follows, is_debezium }: Pass) {
        self.pass = PassState { table, follows, is_debezium, ..PassState::default() };
    }

    fn poll(&mut self, most: usize, wait: Duration) -> Result<Polled, Failure> {
        match self.step(most, wait) {
            Ok(polled) => Ok(polled),
            Err(Setback::Final(failure)) => Err(failure),
            Err(Setback::Away(cause)) => {
                std::thread::sleep(wait.min(RETRY_PAUSE));
                Ok(Polled::Away(cause))
            }
        }
    }

    /// Nothing depends on the group's offsets, so a failure to commit them is ignored.
    fn committed(&mut self, snapshot: &Snapshot, is_pass_over: bool) {
        let position = |&number: &i32| {
            Some((number, Stored::read(snapshot, &self.client.topic, number).next_offset?))
        };
        let offsets: Vec<_> = self.share.iter().flatten().filter_map(position).collect();
        let is_due = is_pass_over || offsets != self.reported;
        if is_due
            && !offsets.is_empty()
            && let Ok(list) = self.client.list_of(&offsets)
        {
            // Closing the consumer waits for the last one.
            self.client.consumer.commit(&list, CommitMode::Async).ok();
            self.reported = offsets;
        }
    }
}

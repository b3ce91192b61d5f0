//! Sending a shard's log to a client.
//!
//! A log holds Arrow IPC messages, and so does a Flight stream. Each stored message is cut into its header and its
//! body, which are sent as they are. Only its checksum is computed.
//!
//! A stream has one schema. So it ends with `ABORTED` where the table's columns change, and the client asks again.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::FlightData;
use bytes::Bytes;
use freshlake::store::StoreError;
use freshlake::store::log::{LogReader, RawRun, ShardLog};
use freshlake::{Offset, ShardId};
use freshlake_sql::TableName;
use futures::stream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::executor::{Messages, send_all, send_from_task};
use crate::server::Shared;
use crate::status::{Reply, status_of};
use crate::tickets::LogTicket;
use crate::writers::Log;

/// About how much of a log is read at a time.
const READ_BYTES: u64 = 1 << 20;
/// How often a follower at the end of a log looks for more, which takes no I/O.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How often it lists the shards, to learn that its own has come to be, or has been replaced.
const LIST_INTERVAL: Duration = Duration::from_millis(200);

impl Shared {
    /// A ticket for each shard that the table's log has now.
    pub async fn log_tickets(&self, name: &TableName) -> Reply<Vec<LogTicket>> {
        let log = self.writers.log(name).await?;
        let shards = blocking(move || LogReader::open(&log.folder)?.shards()).await?;
        let ticket_of = |shard: ShardId| LogTicket {
            schema: name.schema().unwrap_or_default().into(),
            table: name.table().into(),
            shard: shard.to_string(),
            ..LogTicket::default()
        };
        Ok(shards.into_iter().map(ticket_of).collect())
    }

    pub async fn follow(self: Arc<Self>, ticket: LogTicket) -> Reply<Messages> {
        let permit = self.followers.clone().try_acquire_owned().map_err(|_| {
            let limit = self.limits.statements;
            Status::resource_exhausted(format!(
                "the server is at its limit of {limit} followers; try again later"
            ))
        })?;
        let shard = ShardId::parse(&ticket.shard).ok_or_else(|| {
            Status::invalid_argument("a shard is named like bucket-0 or region=eu/bucket-0")
        })?;
        let as_offset = |from| {
            Offset::new(from).ok_or_else(|| Status::invalid_argument("`from` must not be negative"))
        };
        let next = ticket.from.map(as_offset).transpose()?;
        let log = self.writers.log(&TableName::in_schema(ticket.schema, ticket.table)).await?;

        Ok(send_from_task(move |client| async move {
            let _permit = permit;
            let mut stopping = self.is_stopping.subscribe();
            let mut follower = Follower { server: &self, client, log, shard, next, schema: None };
            tokio::select! {
                outcome = follower.run(ticket.follow) => outcome,
                _ = stopping.wait_for(|&is_stopping| is_stopping) => Err(Status::unavailable("the server is stopping")),
            }
        }))
    }
}

struct Follower<'a> {
    server: &'a Shared,
    client: mpsc::Sender<Reply<FlightData>>,
    log: Log,
    shard: ShardId,
    /// `None` stands for the oldest offset that the log holds.
    next: Option<Offset>,
    /// The schema message that the client has got.
    schema: Option<Bytes>,
}

/// What a listing of the shards has shown.
struct Found {
    /// `None` if nothing has been written to the shard.
    log: Option<ShardLog>,
    /// Whether the table has been altered since, so that its writes go to other shards.
    is_replaced: bool,
}

impl Follower<'_> {
    async fn run(&mut self, follows: bool) -> Reply<()> {
        loop {
            let found = self.find().await?;
            match &found.log {
                Some(log) => self.send_to_end(log).await?,
                None if follows => {}
                None => {
                    return Err(Status::not_found(format!(
                        "the log has no shard {}; the action ListShards gives those that it has",
                        self.shard
                    )));
                }
            }
            if !follows {
                return Ok(());
            }
            if found.is_replaced {
                return Err(Status::aborted(
                    "the table was altered, and has new shards; the action ListShards gives them",
                ));
            }

            let next_listing = Instant::now() + LIST_INTERVAL;
            while Instant::now() < next_listing {
                sleep(POLL_INTERVAL).await;
                if let Some(log) =
                    found.log.as_ref().filter(|log| Some(log.end_offset()) > self.next)
                {
                    self.send_to_end(log).await?;
                }
            }
        }
    }

    async fn find(&self) -> Reply<Found> {
        let Log { folder, factory } = self.log.clone();
        let wanted = self.shard.clone();
        blocking(move || {
            let shards = LogReader::open(folder)?.shards()?;
            let generation = |shard: &ShardId| shard.split_generation().0;
            Ok(Found {
                log: shards.contains(&wanted).then(|| factory.shard(&wanted)).transpose()?,
                is_replaced: shards.iter().any(|shard| generation(shard) > generation(&wanted)),
            })
        })
        .await
    }

    /// Sends all that the log has now.
    async fn send_to_end(&mut self, log: &ShardLog) -> Reply<()> {
        let end = log.end_offset();
        while let Some(run) = read(log, self.next, end).await? {
            self.send_schema(&run).await?;
            self.send_frames(&run).await?;
        }

        // A client's call does not return until it has a schema, so one that starts at the end gets the last.
        if self.schema.is_none()
            && let Some(last) =
                Offset::new(end.get() - 1).filter(|last| *last >= log.first_offset())
            && let Some(run) = read(log, Some(last), end).await?
        {
            self.send_schema(&run).await?;
        }
        Ok(())
    }

    async fn send_schema(&mut self, run: &RawRun) -> Reply<()> {
        match &self.schema {
            Some(sent) if sent == run.schema() => Ok(()),
            Some(_) => Err(Status::aborted(format!(
                "the table's columns change here; ask again with \"from\": {}",
                run.envelope().begin()
            ))),
            None => {
                self.schema = Some(run.schema().clone());
                self.send(split_message(run.schema())?).await
            }
        }
    }

    async fn send_frames(&mut self, run: &RawRun) -> Reply<()> {
        let to_verify = run.clone();
        for frame in blocking(move || to_verify.frames()).await? {
            let next = frame.envelope.end();
            let position = format!("{{\"next\":{next}}}");
            self.send(split_message(&frame.message)?.with_app_metadata(position)).await?;
            self.server.codec.tally.count(|counters| counters.messages_forwarded += 1);
        }
        self.next = Some(run.envelope().end());
        Ok(())
    }

    async fn send(&self, message: FlightData) -> Reply<()> {
        send_all(stream::iter([Ok(message)]), &self.client, self.server.limits.idle_time).await
    }
}

async fn read(log: &ShardLog, from: Option<Offset>, end: Offset) -> Reply<Option<RawRun>> {
    let log = log.clone();
    blocking(move || log.read_raw(from.unwrap_or_else(|| log.first_offset()), end, READ_BYTES))
        .await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Reply<T> {
    freshlake::store::api::blocking(work).await.map_err(|error| match error {
        StoreError::BelowRetention { .. } => Status::out_of_range(error.to_string()),
        other => status_of(freshlake::Error::from(other)),
    })
}

/// A stored message is a marker of four bytes, the length of its header in four more, the header and the body.
fn split_message(message: &Bytes) -> Reply<FlightData> {
    const HEADER_START: usize = 8;

    let length =
        message.get(4..).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes));
    let body_start =
        length.map(|length| HEADER_START + length as usize).filter(|&start| start <= message.len());
    let body_start =
        body_start.ok_or_else(|| Status::data_loss("a frame of the log holds no Arrow message"))?;
    Ok(FlightData::new()
        .with_data_header(message.slice(HEADER_START..body_start))
        .with_data_body(message.slice(body_start..)))
}

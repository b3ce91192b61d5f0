//! The messages that a client sends with `DoPut`.
//!
//! A write must have all of its rows or none, so it must know a stream that has ended from one that was given up.
//! tonic reports both as the end. They differ in that the call's future is dropped once it next waits. So the
//! messages are read in that future, and the end is passed on only if it outlives a wait.

use std::time::Duration;

use arrow_flight::{FlightData, FlightDescriptor};
use futures::stream;
use futures::{Stream, StreamExt};
use humantime::format_duration;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Code, Status, Streaming};

use crate::status::Reply;
use crate::wire::Codec;

pub struct Upload {
    /// The first message, until it is read again. It may have the schema as well as the descriptor.
    first: Option<FlightData>,
    rest: Streaming<FlightData>,
    idle_time: Duration,
}

enum Item {
    Message(FlightData),
    End,
}

impl Upload {
    /// Reads the descriptor, which says what the messages are for.
    pub async fn start(
        messages: Streaming<FlightData>,
        idle_time: Duration,
    ) -> Reply<(FlightDescriptor, Self)> {
        let mut upload = Self { first: None, rest: messages, idle_time };
        upload.first = upload.next().await?;
        let descriptor = upload.first.as_mut().and_then(|first| first.flight_descriptor.take());
        let descriptor = descriptor
            .ok_or_else(|| Status::invalid_argument("the upload is empty, or its first message has no descriptor; to make an empty table, send one batch without rows"))?;
        Ok((descriptor, upload))
    }

    async fn next(&mut self) -> Reply<Option<FlightData>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let received = timeout(self.idle_time, self.rest.message()).await.map_err(|_| {
            let limit = format_duration(self.idle_time);
            Status::deadline_exceeded(format!(
                "the client sent nothing for {limit}, which is the server's idle limit"
            ))
        })?;
        match received {
            Ok(None) => {
                tokio::task::yield_now().await;
                Ok(None)
            }
            Err(status) if status.code() == Code::OutOfRange => Err(Status::resource_exhausted(
                format!("{}; send smaller batches", status.message()),
            )),
            received => received,
        }
    }

    /// All its Arrow messages, which are the values of parameters.
    pub async fn into_parameters(mut self, codec: &Codec) -> Reply<Vec<FlightData>> {
        let mut messages = Vec::new();
        let mut bytes = 0;
        while let Some(message) = self.next().await? {
            bytes += size_of::<FlightData>() + prost::Message::encoded_len(&message);
            codec.check_parameter_bytes(bytes)?;
            messages.push(message);
        }
        Ok(messages)
    }

    /// Runs `work` on the messages, which it may take to another task. Their stream ends only if the client's has.
    pub async fn feed<T, Work>(
        mut self,
        work: impl FnOnce(stream::BoxStream<'static, Reply<FlightData>>) -> Work,
    ) -> Reply<T>
    where
        Work: Future<Output = Reply<T>>,
    {
        let (sender, receiver) = mpsc::channel(1);
        let forward = async {
            // A send fails once the work has ended, and that has its own outcome.
            while let Some(message) = self.next().await? {
                if sender.send(Item::Message(message)).await.is_err() {
                    return Ok(());
                }
            }
            sender.send(Item::End).await.ok();
            Ok(())
        };
        let (outcome, ()) = tokio::try_join!(work(until_end(receiver).boxed()), forward)?;
        Ok(outcome)
    }
}

fn until_end(receiver: mpsc::Receiver<Item>) -> impl Stream<Item = Reply<FlightData>> {
    let messages = stream::try_unfold(receiver, |mut receiver| async move {
        match receiver.recv().await {
            Some(Item::Message(message)) => Ok(Some((message, receiver))),
            Some(Item::End) => Ok(None),
            None => Err(Status::cancelled("the client has left")),
        }
    });
    messages.fuse()
}

//! A relay in front of the broker, which serves a backlog in pieces as Kafka does.
//!
//! It passes each request on, except a fetch that finds more than it has asked for. That one it answers
//! itself, from the broker's log. It knows nothing of transactions, logins or outages.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes};
use krafka::testing::{ClusterState, FakeBroker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::batches::last_offset;

/// The key of a fetch, and the only version of it that the broker offers.
const FETCH: (i16, i16) = (1, 11);

/// Starts the relay, makes it the broker's advertised address, and returns that.
pub async fn start(broker: Arc<FakeBroker>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let upstream = broker.bootstrap_servers();
    broker.with_state(|cluster| cluster.brokers[0].port = address.port().into());

    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, upstream.clone(), broker.clone()));
        }
    });
    Ok(address.to_string())
}

/// Ends with an error when either side hangs up.
async fn serve(mut client: TcpStream, upstream: String, broker: Arc<FakeBroker>) -> Result<()> {
    let mut upstream = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    loop {
        let request = read_frame(&mut client).await?;
        let response = match broker.with_state(|cluster| piece_of_backlog(cluster, &request))? {
            Some(response) => response,
            None => {
                write_frame(&mut upstream, &request).await?;
                read_frame(&mut upstream).await?
            }
        };
        write_frame(&mut client, &response).await?;
    }
}

async fn read_frame(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(stream: &mut TcpStream, frame: &[u8]) -> Result<()> {
    stream.write_u32(frame.len().try_into()?).await?;
    Ok(stream.write_all(frame).await?)
}

/// The response to a fetch, if it leaves some of the log for the next.
fn piece_of_backlog(cluster: &ClusterState, mut request: &[u8]) -> Result<Option<Vec<u8>>> {
    if (request.get_i16(), request.get_i16()) != FETCH {
        return Ok(None);
    }
    let correlation_id = request.get_i32();
    let _client_id = get_string(&mut request);
    // The replica, the wait, two sizes, the isolation level, and the session's id and epoch.
    request.advance(4 + 4 + 8 + 1 + 8);

    let mut response = Vec::new();
    response.put_i32(correlation_id);
    // No throttling, no error and no session.
    response.put_bytes(0, 4 + 2 + 4);

    let mut is_cut = false;
    let topics = request.get_i32();
    response.put_i32(topics);
    for _ in 0..topics {
        let topic = String::from_utf8(get_string(&mut request).into())?;
        response.put_i16(topic.len().try_into()?);
        response.put_slice(topic.as_bytes());
        let partitions = request.get_i32();
        response.put_i32(partitions);
        for _ in 0..partitions {
            is_cut |= answer_partition(cluster, &topic, &mut request, &mut response)?;
        }
    }
    Ok(is_cut.then_some(response))
}

/// Returns whether the partition has more.
fn answer_partition(
    cluster: &ClusterState,
    topic: &str,
    request: &mut &[u8],
    response: &mut Vec<u8>,
) -> Result<bool> {
    let number = request.get_i32();
    let _leader_epoch = request.get_i32();
    let offset = request.get_i64();
    let _log_start = request.get_i64();
    let max_bytes = request.get_u32() as usize;

    let partition = cluster.partition(topic, number).context("no such partition")?;
    let unread =
        &partition.log[partition.log.partition_point(|batch| last_offset(batch) < offset)..];
    let piece = first_batches(unread, max_bytes);

    response.put_i32(number);
    response.put_i16(0); // No error.
    response.put_i64(partition.next_offset); // The high watermark.
    response.put_i64(partition.next_offset); // The last stable offset.
    response.put_i64(partition.log_start_offset);
    response.put_i32(0); // No aborted transactions.
    response.put_i32(-1); // No other replica to read from.
    response.put_i32(piece.iter().map(Bytes::len).sum::<usize>().try_into()?);
    for batch in piece {
        response.put_slice(batch);
    }
    Ok(piece.len() < unread.len())
}

/// As many as fit, and at least one.
fn first_batches(batches: &[Bytes], max_bytes: usize) -> &[Bytes] {
    let mut bytes = 0;
    let first_over = batches.iter().position(|batch| {
        bytes += batch.len();
        bytes > max_bytes
    });
    &batches[..first_over.map_or(batches.len(), |index| index.max(1))]
}

fn get_string(request: &mut &[u8]) -> Bytes {
    let length = request.get_i16().max(0);
    request.copy_to_bytes(length as usize)
}

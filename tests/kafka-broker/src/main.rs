//! A Kafka broker on loopback, for tests and the benchmark. It is krafka's `FakeBroker`.
//!
//! The program prints its address. It then reads one JSON [`Command`] from each line of its
//! standard input, and answers with one line: `{"ok": RESULT}` or `{"error": MESSAGE}`. It ends
//! when its input does, so it never outlives the process that started it.
//!
//! It differs from Kafka in these ways:
//! - A fetch returns all that follows its offset, whatever size it asks for, unless it goes
//!   through the [`relay`].
//! - A fetch from before the log's start returns what is left, and not `OFFSET_OUT_OF_RANGE`.
//! - A classic group has one member. Each that joins takes all partitions from the one before.

mod batches;
mod relay;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use krafka::Record;
use krafka::testing::{ClusterState, FakeBroker, PartitionState};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::batches::{base_offset, last_offset};

/// The id of the cluster's only broker.
const NODE: i32 = 0;

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
enum Command {
    CreateTopic { topic: String, partitions: i32 },
    DeleteTopic { topic: String },
    AddPartitions { topic: String, total: i32 },
    Stop,
    Start,
    LimitFetches,
    RequireSaslPlain { user: String, password: String },
    Transaction { topic: String, values: Vec<Vec<u8>>, commit: bool },
    Trim { topic: String, partition: i32, offset: i64 },
    KeepOnly { topic: String, offsets: Vec<i64> },
    GroupOffsets { topic: String, group: String },
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let broker = Arc::new(runtime.block_on(FakeBroker::start())?);
    broker.with_state(|cluster| cluster.auto_create_topics = false);
    runtime.spawn(keep_clearing_history(Arc::clone(&broker)));
    println!("{}", broker.bootstrap_servers());

    for line in std::io::stdin().lines() {
        let reply = match runtime.block_on(obey(&broker, &line?)) {
            Ok(result) => json!({ "ok": result }),
            Err(error) => json!({ "error": format!("{error:#}") }),
        };
        println!("{reply}");
    }
    Ok(())
}

/// krafka records every request, and scans that record at each new one. Left alone, the broker
/// would grow and slow down for as long as it runs.
async fn keep_clearing_history(broker: Arc<FakeBroker>) {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        broker.clear_requests();
        broker.with_state(|cluster| {
            cluster.list_offsets_lookups.clear();
            cluster.leave_group_members.clear();
            cluster.consumer_group_heartbeats.clear();
        });
    }
}

async fn obey(broker: &Arc<FakeBroker>, line: &str) -> Result<Value> {
    match serde_json::from_str::<Command>(line)? {
        Command::CreateTopic { topic, partitions } => {
            ensure!(broker.create_topic(&topic, partitions), "{topic} already exists");
        }
        Command::DeleteTopic { topic } => {
            ensure!(broker.delete_topic(&topic), "there is no topic {topic}");
            broker.with_state(|cluster| delete_group_offsets(cluster, &topic));
        }
        Command::AddPartitions { topic, total } => {
            let added = broker.add_partitions(&topic, total);
            ensure!(added > 0, "{topic} cannot grow to {total} partitions");
        }
        Command::LimitFetches => return Ok(json!(relay::start(broker.clone()).await?)),
        Command::Stop => broker.crash(NODE),
        Command::Start => broker.restart(NODE),
        Command::RequireSaslPlain { user, password } => broker.require_sasl_plain(&user, &password),
        Command::Transaction { topic, values, commit } => {
            write_transaction(broker, &topic, values, commit).await?;
        }
        Command::Trim { topic, partition, offset } => {
            change_partition(broker, &topic, partition, |state| trim(state, offset))?;
        }
        Command::KeepOnly { topic, offsets } => {
            change_partition(broker, &topic, 0, |state| keep_only(state, &offsets))?;
        }
        Command::GroupOffsets { topic, group } => {
            let offsets = broker.with_state(|cluster| group_offsets(cluster, &topic, &group));
            return Ok(json!(offsets));
        }
    }
    Ok(Value::Null)
}

/// Writes to partition 0. Only krafka's own producer can end a transaction on this broker.
async fn write_transaction(
    broker: &FakeBroker,
    topic: &str,
    values: Vec<Vec<u8>>,
    commit: bool,
) -> Result<()> {
    let kafka = broker.kafka().connect().await?;
    let producer = kafka.producer().build_transactional(topic).await?;

    producer.begin()?;
    for value in values {
        let _delivery = producer.send(Record::new(topic, value).partition(0)).await?;
    }
    if commit {
        producer.commit().await?;
    } else {
        producer.abort().await?;
    }
    producer.close().await?;
    Ok(())
}

fn change_partition(
    broker: &FakeBroker,
    topic: &str,
    partition: i32,
    change: impl FnOnce(&mut PartitionState) -> Result<()>,
) -> Result<()> {
    broker.with_state(|cluster| {
        let state = cluster.partition_mut(topic, partition);
        change(state.with_context(|| format!("{topic} has no partition {partition}"))?)
    })
}

/// Moves the log's start, as retention does. As in Kafka, a batch that spans it stays whole.
fn trim(partition: &mut PartitionState, offset: i64) -> Result<()> {
    ensure!(offset <= partition.next_offset, "the log ends before offset {offset}");
    partition.log.retain(|batch| last_offset(batch) >= offset);
    partition.log_start_offset = partition.log_start_offset.max(offset);
    Ok(())
}

/// Removes the other messages, as compaction does. The log's start and end stay where they are.
fn keep_only(partition: &mut PartitionState, offsets: &[i64]) -> Result<()> {
    let are_alone = partition.log.iter().all(|batch| base_offset(batch) == last_offset(batch));
    ensure!(are_alone, "only whole batches can be removed, so send each message alone");
    partition.log.retain(|batch| offsets.contains(&base_offset(batch)));
    Ok(())
}

fn group_offsets(cluster: &ClusterState, topic: &str, group: &str) -> BTreeMap<i32, i64> {
    let mut offsets = BTreeMap::new();
    let Some(group) = cluster.groups.get(group) else { return offsets };
    for ((name, partition), committed) in &group.offsets {
        if name == topic {
            offsets.insert(*partition, committed.offset);
        }
    }
    offsets
}

/// Kafka forgets a deleted topic's committed offsets, and krafka does not.
fn delete_group_offsets(cluster: &mut ClusterState, topic: &str) {
    for group in cluster.groups.values_mut() {
        group.offsets.retain(|(name, _), _| name != topic);
    }
}

"""Read a topic with confluent-kafka. As a script, discard the messages and print one JSON line."""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, Message, TopicPartition
from kafka_workload import PARTITIONS
from results import Sample

DISCARDED_AT_ONCE = 10_000
SETTINGS = {
    "group.id": "bench",  # The client needs one, though it never joins the group.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.metrics.push": False,
    # By default, the client stops fetching for a whole second each time that its queue is full.
    "fetch.queue.backoff.ms": 5,
    "fetch.wait.max.ms": 100,
}


def batches(address: str, topic: str, messages: int, size: int) -> Iterator[list[Message]]:
    """So many messages from the start of a topic."""
    starts = [TopicPartition(topic, number, 0) for number in range(PARTITIONS)]
    with closing(Consumer({"bootstrap.servers": address, **SETTINGS})) as consumer:
        consumer.list_topics(topic, timeout=10)  # Or the first fetch waits for a timer.
        consumer.assign(starts)
        while messages > 0:
            batch = consumer.consume(min(size, messages), timeout=10)
            if not batch:
                raise SystemExit(f"{messages} messages did not arrive")
            if error := batch[-1].error():
                raise SystemExit(str(error))
            messages -= len(batch)
            yield batch


def discard(address: str, topic: str, messages: int) -> Sample:
    """The time runs to the last message, so neither Python's start nor the closing slows it."""
    start = time.perf_counter()
    seconds = 0.0
    received = 0
    for batch in batches(address, topic, messages, DISCARDED_AT_ONCE):
        received += len(batch)
        seconds = time.perf_counter() - start
    return {"seconds": seconds, "correct": received == messages}


def topic_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("address")
    parser.add_argument("topic")
    parser.add_argument("messages", type=int, help="how many the topic holds")
    return parser


def main() -> None:
    args = topic_parser(__doc__).parse_args()
    print(json.dumps(discard(args.address, args.topic, args.messages)))


if __name__ == "__main__":
    main()

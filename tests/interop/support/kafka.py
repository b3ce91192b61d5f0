"""A Kafka broker and its topics: the program `kafka-broker` on loopback, or a real cluster."""

import json
import subprocess
import time
import uuid
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

TIMEOUT_SECONDS = 60


def to_bytes(value):
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    return json.dumps(value).encode()


class Topic:
    """A topic with a name of its own."""

    def __init__(self, broker, partitions):
        self.broker = broker
        self.partitions = partitions
        self.name = f"freshlake_{uuid.uuid4().hex[:12]}"
        self.url = f"kafka://{broker.address}/{self.name}"

    def send(self, messages, partition=None, timestamp=None):
        """Sends values or `(key, value)` tuples, and waits until the broker has them all.

        `timestamp` is in milliseconds since 1970.
        """
        options = {}
        if partition is not None:
            options["partition"] = partition
        if timestamp is not None:
            options["timestamp"] = timestamp
        self.broker.send(self.name, messages, options)

    def add_partitions(self, total):
        self.broker.add_partitions(self.name, total)
        self.partitions = total

    def recreate(self):
        """Deletes the topic, and makes an empty one with the same name and partitions."""
        self.broker.delete(self.name)
        self.broker.create(self.name, self.partitions)

    def transaction(self, values, commit):
        """Writes the values to partition 0 in one transaction, and commits or aborts it."""
        self.broker.transaction(self.name, [to_bytes(value) for value in values], commit)

    def trim(self, offset, partition=0):
        """Makes the log start at `offset`, as retention does."""
        self.broker.trim(self.name, partition, offset)

    def keep_only(self, offsets):
        """Compacts partition 0 to these offsets. Each message must have been sent alone."""
        self.broker.command("keep_only", topic=self.name, offsets=list(offsets))

    def group_offsets(self, group):
        """The offset that the group has committed, for each partition that has one."""
        return self.broker.group_offsets(self.name, group)


class BaseBroker:
    """What our own broker and a real cluster do in the same way."""

    def __init__(self, address):
        self.address = address
        self.settings = {"bootstrap.servers": address, "enable.metrics.push": False}
        self.topics = []
        # Set to None whenever its connection or its metadata goes stale.
        self.producer = None

    def create_topic(self, partitions=1):
        topic = Topic(self, partitions)
        self.create(topic.name, partitions)
        self.topics.append(topic)
        return topic

    def send(self, topic, messages, options):
        if self.producer is None:
            self.producer = Producer(self.settings)
        producer = self.producer
        # Otherwise a topic that is new to the producer waits for its next periodic look-up.
        producer.list_topics(topic, timeout=TIMEOUT_SECONDS)
        errors = []

        def note_error(error, _message):
            if error is not None:
                errors.append(error)

        for message in messages:
            key, value = message if isinstance(message, tuple) else (None, message)
            arguments = (topic, to_bytes(value), to_bytes(key))
            try:
                producer.produce(*arguments, on_delivery=note_error, **options)
            except BufferError:
                flush(producer)
                producer.produce(*arguments, on_delivery=note_error, **options)

        flush(producer)
        if errors:
            raise KafkaException(errors[0])

    def stop(self):
        """Closes every connection, and each new one at once. The messages stay."""
        self.producer = None
        self.command("stop")

    def start(self):
        self.command("start")

    def require_sasl_plain(self, user, password):
        """Refuses clients without this login. `send` goes on working, but `transaction` stops."""
        self.producer = None
        self.command("require_sasl_plain", user=user, password=password)
        self.settings |= {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": password,
        }


def flush(producer):
    unsent = producer.flush(TIMEOUT_SECONDS)
    if unsent:
        raise TimeoutError(f"the broker has not taken {unsent} messages")


class Broker(BaseBroker):
    """Our own broker, which obeys commands on its standard input."""

    def __init__(self, program: Path):
        self.process = subprocess.Popen(
            [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        super().__init__(self.read_line())

    def close(self):
        self.producer = None
        try:
            self.process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            self.process.kill()

    def limit_fetches(self):
        """Has a backlog served in pieces, at a new address. Call it before making a topic."""
        self.address = self.command("limit_fetches")
        self.settings["bootstrap.servers"] = self.address

    def read_line(self):
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the broker ended with status {self.process.wait()}")
        return line.strip()

    def command(self, command, **arguments):
        print(json.dumps({"command": command, **arguments}), file=self.process.stdin, flush=True)
        reply = json.loads(self.read_line())
        if "error" in reply:
            raise RuntimeError(f"the broker refuses {command}: {reply['error']}")
        return reply["ok"]

    def create(self, topic, partitions):
        self.command("create_topic", topic=topic, partitions=partitions)

    def delete(self, topic):
        self.producer = None
        self.command("delete_topic", topic=topic)

    def add_partitions(self, topic, total):
        self.producer = None
        self.command("add_partitions", topic=topic, total=total)

    def transaction(self, topic, values, commit):
        values = [list(value) for value in values]
        self.command("transaction", topic=topic, values=values, commit=commit)

    def trim(self, topic, partition, offset):
        self.command("trim", topic=topic, partition=partition, offset=offset)

    def group_offsets(self, topic, group):
        offsets = self.command("group_offsets", topic=topic, group=group)
        return {int(partition): offset for partition, offset in offsets.items()}


class Cluster(BaseBroker):
    """A real cluster. `skip` is called with a reason for what only our own broker can do."""

    def __init__(self, address, skip):
        super().__init__(address)
        self.skip = skip
        self.admin = AdminClient(self.settings)

    def close(self):
        for topic in self.topics:
            self.delete(topic.name)

    def command(self, command, **_arguments):
        self.skip(f"a real cluster cannot be told to {command}")

    def create(self, topic, partitions):
        finish(self.admin.create_topics([NewTopic(topic, partitions)]))
        self.wait_for_partitions(topic, partitions)

    def delete(self, topic):
        self.producer = None
        finish(self.admin.delete_topics([topic]))
        self.wait_for_partitions(topic, 0)

    def add_partitions(self, topic, total):
        self.producer = None
        finish(self.admin.create_partitions([NewPartitions(topic, total)]))
        self.wait_for_partitions(topic, total)

    def transaction(self, topic, values, commit):
        producer = Producer({**self.settings, "transactional.id": topic})
        producer.init_transactions(TIMEOUT_SECONDS)
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value, partition=0)

        # An abort drops what is unsent, and the aborted messages must be in the log.
        flush(producer)
        if commit:
            producer.commit_transaction(TIMEOUT_SECONDS)
        else:
            producer.abort_transaction(TIMEOUT_SECONDS)

    def trim(self, topic, partition, offset):
        finish(self.admin.delete_records([TopicPartition(topic, partition, offset)]))

    def group_offsets(self, topic, group):
        partitions = [TopicPartition(topic, number) for number in self.partitions_of(topic)]
        consumer = Consumer({**self.settings, "group.id": group})
        try:
            committed = consumer.committed(partitions, timeout=TIMEOUT_SECONDS)
        finally:
            consumer.close()
        return {each.partition: each.offset for each in committed if each.offset >= 0}

    def partitions_of(self, topic):
        # All topics are listed, because asking for one by name may create it.
        topics = self.admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        return list(topics[topic].partitions) if topic in topics else []

    def wait_for_partitions(self, topic, count):
        """The controller answers before the brokers have heard of a change."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(self.partitions_of(topic)) != count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{topic} does not have {count} partitions")
            time.sleep(0.05)


def finish(futures):
    """Waits for an admin request, and raises its error."""
    for future in futures.values():
        future.result(TIMEOUT_SECONDS)

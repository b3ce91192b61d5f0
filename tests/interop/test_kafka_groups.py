"""Several processes that take one topic into one table, in a consumer group or not.

The tests' own broker shares nothing out: the member that joined last has every partition, and the
others join again at their next heartbeat. So librdkafka's mock cluster serves where partitions must
be shared and silent members must expire. It cannot add partitions, which the own broker can.
"""

import random
import signal
import time

import pytest
from confluent_kafka import Producer
from support.kafka import to_bytes
from support.results import stored_ids
from support.service import Service, follow

MODES = {"append": [], "keyed": ["--key", "id"]}
KEYS_IN_A_PARTITION = 8


class MockTopic:
    """A topic in a mock cluster, which lives as long as the producer that started it."""

    PARTITIONS = 4

    def __init__(self):
        self.name = "events"
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        cluster = self.producer.list_topics(self.name, timeout=30)
        assert len(cluster.topics[self.name].partitions) == self.PARTITIONS
        (node,) = cluster.brokers.values()
        self.url = f"kafka://{node.host}:{node.port}/{self.name}"

    def send(self, messages, partition):
        for message in messages:
            key, value = message if isinstance(message, tuple) else (None, message)
            self.producer.produce(self.name, to_bytes(value), to_bytes(key), partition)
        assert self.producer.flush(30) == 0


@pytest.fixture
def mock_topic():
    topic = MockTopic()
    yield topic
    topic.producer.close()


def group_flags(topic):
    """Each topic has a group of its own. A real broker takes no session below six seconds."""
    # The mock holds the first joins for three seconds, and a shorter session expires meanwhile.
    session_ms = 4000 if isinstance(topic, MockTopic) else 6000
    return [
        *("--group", topic.name),
        *("--kafka", f"session.timeout.ms={session_ms}"),
        *("--kafka", "heartbeat.interval.ms=500"),
    ]


def create_table(freshlake, *flags, table="t"):
    freshlake("create", table, "--schema", "id long, v long", *flags)


def send_ids(topic, ids, partition=0):
    topic.send([{"id": key} for key in ids], partition=partition)


class Traffic:
    """Sends seeded messages, and knows the rows that they must leave."""

    def __init__(self, topic, partitions, rng, *, is_keyed):
        self.topic = topic
        self.partitions = partitions
        self.rng = rng
        self.is_keyed = is_keyed
        self.sent = 0
        self.rows = {}

    def add_partition(self):
        self.partitions += 1
        self.topic.add_partitions(self.partitions)

    def send(self):
        for partition in range(self.partitions):
            messages = [self.next_message(partition) for _ in range(self.rng.randint(1, 6))]
            self.topic.send(messages, partition=partition)

    def next_message(self, partition):
        self.sent += 1
        key = self.sent
        if self.is_keyed:
            # Order holds only within a partition, so each key stays in one.
            key = partition * KEYS_IN_A_PARTITION + self.rng.randrange(KEYS_IN_A_PARTITION)
            if self.rng.random() < 0.2:
                self.rows.pop(key, None)
                return ({"id": key}, None)
        self.rows[key] = {"id": key, "v": self.sent}
        return ({"id": key}, self.rows[key])

    def expected(self):
        return [self.rows[key] for key in sorted(self.rows)]


class Group:
    """Three processes that follow a topic, and the faults that befall them."""

    def __init__(self, freshlake, traffic):
        self.freshlake = freshlake
        self.traffic = traffic
        self.rng = traffic.rng
        self.members = [self.start_member() for _ in range(3)]

    def start_member(self):
        topic = self.traffic.topic
        return follow(self.freshlake, "t", topic.url, *group_flags(topic))

    def send_for(self, seconds):
        """It ends just after a send, so that a fault is likely to find rows in hand."""
        for _ in range(round(seconds / 0.25)):
            time.sleep(0.25)
            self.traffic.send()
        time.sleep(self.rng.uniform(0, 0.1))

    def kill_and_restart(self, index):
        member = self.members[index]
        member.process.kill()
        member.wait(code=-signal.SIGKILL)
        self.send_for(self.rng.uniform(0.25, 1))
        self.members[index] = self.start_member()

    def pause(self, index):
        """The pause is longer than a session in the mock cluster."""
        process = self.members[index].process
        process.send_signal(signal.SIGSTOP)
        self.send_for(self.rng.uniform(5, 6))
        process.send_signal(signal.SIGCONT)

    def suffer_faults(self, before_each=lambda: None):
        faults = [self.kill_and_restart, self.kill_and_restart, self.pause]
        self.rng.shuffle(faults)
        self.traffic.send()
        self.wait_for_all_rows()
        for fault in faults:
            before_each()
            self.send_for(self.rng.uniform(1, 2))
            fault(self.rng.randrange(len(self.members)))
        self.send_for(1)

    def wait_for_all_rows(self):
        expected = self.traffic.expected()

        def has_all_rows():
            for member in self.members:
                assert member.process.poll() is None, member.stderr
            rows = self.freshlake.scan("t", by="id")
            assert len({row["id"] for row in rows}) == len(rows), "a row is there twice"
            return rows == expected

        self.freshlake.wait_until(has_all_rows, pause_seconds=0.25)

    def finish(self):
        """Returns the rows after each member has committed whatever it still held."""
        self.wait_for_all_rows()
        for member in self.members:
            member.stop()
        return self.freshlake.scan("t", by="id")


@pytest.mark.parametrize(("mode", "seed"), [("append", 1), ("keyed", 2)])
def test_members_that_share_partitions_are_killed_and_paused(freshlake, mock_topic, mode, seed):
    create_table(freshlake, *MODES[mode])
    rng = random.Random(seed)
    traffic = Traffic(mock_topic, MockTopic.PARTITIONS, rng, is_keyed=mode == "keyed")
    group = Group(freshlake, traffic)

    group.suffer_faults()

    assert group.finish() == traffic.expected()


@pytest.mark.parametrize(("mode", "seed"), [("append", 3), ("keyed", 4)])
def test_members_are_killed_and_paused_while_partitions_are_added(freshlake, broker, mode, seed):
    create_table(freshlake, *MODES[mode])
    topic = broker.create_topic(partitions=3)
    traffic = Traffic(topic, 3, random.Random(seed), is_keyed=mode == "keyed")
    group = Group(freshlake, traffic)

    group.suffer_faults(before_each=traffic.add_partition)

    assert group.finish() == traffic.expected()


def start_holding(freshlake, topic):
    """A member that commits only once it has six rows, or loses its partitions."""
    flags = ["--follow", "--commit-rows", 6, "--commit-interval", "1h", "--metrics", "127.0.0.1:0"]
    return Service(freshlake, "t", topic.url, *flags, *group_flags(topic))


@pytest.mark.parametrize("mode", MODES)
def test_a_member_that_wakes_with_rows_in_hand_drops_them(freshlake, mock_topic, mode):
    create_table(freshlake, *MODES[mode])
    old = [{"id": key, "v": 0} for key in range(5)]
    new = [{"id": key, "v": 1} for key in range(5)]
    mock_topic.send(old, partition=0)
    paused = start_holding(freshlake, mock_topic)
    paused.wait_until(lambda: paused.metrics()["lag_rows"] == 5)
    paused.process.send_signal(signal.SIGSTOP)
    assert freshlake.count("t") == 0

    mock_topic.send(new, partition=0)
    other = follow(freshlake, "t", mock_topic.url, *group_flags(mock_topic))
    other.wait_for_count(5, "--where", "v = 1")
    other.stop()

    # Only the woken member is left to take these. Their keys are new, so they hide no stale row.
    last = [{"id": key, "v": 2} for key in range(5, 11)]
    mock_topic.send(last, partition=0)
    paused.process.send_signal(signal.SIGCONT)
    paused.wait_for_count(6, "--where", "v = 2")
    paused.stop()

    rows = sorted(freshlake.scan("t"), key=lambda row: (row["v"], row["id"]))
    assert rows == ([*new, *last] if mode == "keyed" else [*old, *new, *last])


def test_the_offsets_of_the_group_follow_the_table(freshlake, broker):
    create_table(freshlake)
    topic = broker.create_topic(partitions=2)
    send_ids(topic, range(3), partition=0)
    send_ids(topic, range(3, 5), partition=1)

    freshlake("ingest", "t", topic.url, *group_flags(topic))
    assert topic.group_offsets(topic.name) == {0: 3, 1: 2}

    run = follow(freshlake, "t", topic.url, *group_flags(topic))
    send_ids(topic, range(5, 9), partition=1)
    run.wait_until(lambda: topic.group_offsets(topic.name) == {0: 3, 1: 6})
    assert stored_ids(freshlake) == list(range(9))
    run.stop()


def test_offsets_of_the_group_that_are_ahead_of_the_table_skip_nothing(freshlake, broker):
    create_table(freshlake)
    create_table(freshlake, table="other")
    topic = broker.create_topic()
    send_ids(topic, range(5))
    freshlake("ingest", "other", topic.url, *group_flags(topic))
    assert topic.group_offsets(topic.name) == {0: 5}

    freshlake("ingest", "t", topic.url, *group_flags(topic))

    assert stored_ids(freshlake) == list(range(5))


def test_offsets_of_the_group_that_are_behind_the_table_repeat_nothing(freshlake, broker):
    create_table(freshlake)
    topic = broker.create_topic()
    send_ids(topic, range(2))
    freshlake("ingest", "t", topic.url, *group_flags(topic))
    send_ids(topic, range(2, 5))
    freshlake("ingest", "t", topic.url)
    assert topic.group_offsets(topic.name) == {0: 2}

    freshlake("ingest", "t", topic.url, *group_flags(topic))

    assert stored_ids(freshlake) == list(range(5))
    assert topic.group_offsets(topic.name) == {0: 5}


@pytest.mark.parametrize("mode", MODES)
def test_two_runs_without_a_group_take_each_message_once(freshlake, broker, mode):
    create_table(freshlake, *MODES[mode])
    topic = broker.create_topic(partitions=2)
    traffic = Traffic(topic, 2, random.Random(5), is_keyed=mode == "keyed")
    runs = [follow(freshlake, "t", topic.url) for _ in range(2)]

    for _ in range(8):
        traffic.send()
        runs[0].wait_until(lambda: freshlake.scan("t", by="id") == traffic.expected())
    for run in runs:
        run.stop()

    assert freshlake.scan("t", by="id") == traffic.expected()

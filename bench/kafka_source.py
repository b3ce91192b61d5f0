"""A topic for the `kafka` extra, and each contender that reads from it."""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kafka_workload import AVRO_SCHEMA, PARTITIONS, TABLE_SCHEMA
from measure import HERE, Bench, Failure, figures, output, timed_with_last_line, with_rate
from results import KAFKA, Sample, bare_consumer, kafka_loop, ours, quarter

sys.path.append(str(HERE.parent / "tests/interop"))
from support.kafka import Broker
from support.registry import Registry

MESSAGES_PER_KEY = 4


def script(name: str, *arguments: object) -> list[str]:
    """Whatever holds rows runs apart, since our peak memory starts from this process's."""
    return [sys.executable, str(HERE / name), *map(str, arguments)]


@dataclass(frozen=True)
class Source:
    address: str
    topic: str
    format: str
    keys: int
    send_flags: list[str]
    ingest_flags: list[str]
    command: Path
    scratch: Path

    def send(self, start: int, end: int) -> None:
        arguments = [self.address, self.topic, start, end, self.keys, *self.send_flags]
        output(*script("kafka_workload.py", *arguments))

    def checked_ingest(self, messages: int) -> Sample:
        """Run `freshlake ingest` with default settings, into an empty keyed table."""
        table = self.scratch / f"lake-{messages}"
        output(self.command, "create", table, "--schema", TABLE_SCHEMA, "--key", "id")
        arguments = [f"kafka://{self.address}/{self.topic}", *self.ingest_flags, "--stats"]
        sample, stats = timed_with_last_line(self.command, "ingest", table, *arguments)
        # The table alone would not show the loss of a message that a later one replaces.
        if (written := json.loads(stats)["rows"]) != messages:
            raise Failure(f"the ingest wrote {written} rows, and {messages} were expected")
        return with_rate(sample, messages) | self.compare(table, messages)

    def discard(self, messages: int) -> Sample:
        sample = figures(*script("kafka_consumer.py", self.address, self.topic, messages))
        return with_rate(sample, messages)

    def checked_loop(self, messages: int) -> Sample:
        table = self.scratch / "loop"
        arguments = [self.address, self.topic, messages, self.format, table]
        sample = figures(*script("kafka_loop.py", *arguments))
        check = self.compare(table, messages, "--applied", *sample.pop("applied"))
        return with_rate(sample, sample["rows"]) | check

    def compare(self, table: Path, messages: int, *flags: object) -> Sample:
        return figures(*script("kafka_check.py", table, messages, self.keys, *flags))


@contextmanager
def new_source(bench: Bench, format: str) -> Iterator[Source]:
    """An empty topic on a broker of its own, and a folder. All are removed afterwards."""
    bench.work_dir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=bench.work_dir))
        try:
            broker = stack.enter_context(closing(Broker(bench.bin_dir / "kafka-broker")))
            broker.limit_fetches()
            topic = broker.create_topic(partitions=PARTITIONS)
        except (OSError, RuntimeError) as error:
            raise Failure(f"cannot start the Kafka broker: {error}") from error

        send_flags = []
        ingest_flags = []
        if format == "avro":
            registry = stack.enter_context(closing(Registry()))
            send_flags.append(f"--schema-id={registry.register(AVRO_SCHEMA)}")
            ingest_flags.append(f"--schema-registry={registry.url}")
        yield Source(
            address=broker.address,
            topic=topic.name,
            format=format,
            keys=round(250_000 * bench.scale),
            send_flags=send_flags,
            ingest_flags=ingest_flags,
            command=bench.bin_dir / "freshlake",
            scratch=Path(scratch),
        )


def measure_backlogs(source: Source) -> dict[str, Sample]:
    """Ours at a quarter of the backlog, and then every contender at the whole of it."""
    messages = source.keys * MESSAGES_PER_KEY
    source.send(0, messages // 4)
    at_a_quarter = source.checked_ingest(messages // 4)

    source.send(messages // 4, messages)
    return {
        ours(KAFKA, quarter(source.format)): at_a_quarter,
        bare_consumer(source.format): source.discard(messages),
        ours(KAFKA, source.format): source.checked_ingest(messages),
        kafka_loop(source.format): source.checked_loop(messages),
    }

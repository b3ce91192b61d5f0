"""The messages of the `kafka` extra. Each follows from its number, which is also its `revision`.

As a script, it sends a range of them to a topic.
"""

import argparse
import io
import json
import random
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any

import fastavro
from confluent_kafka import Producer

PARTITIONS = 4
TABLE_SCHEMA = (
    "id long, revision long, note string, customer int, status string, amount double, "
    "is_gift boolean, updated timestamp"
)
DETAIL_FIELDS = [
    {"name": "customer", "type": "int"},
    {"name": "status", "type": "string"},
    {"name": "amount", "type": ["null", "double"]},
    {"name": "is_gift", "type": "boolean"},
    {"name": "updated", "type": {"type": "long", "logicalType": "timestamp-micros"}},
]
AVRO_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "revision", "type": "long"},
        {"name": "note", "type": "string"},
        *DETAIL_FIELDS,
    ],
}
# To be quick, the generator encodes only so many values of the last five columns, and reuses them.
DETAILS = 20_011
KEY_STRIDE = 2_654_435_761  # A prime, so that every key has its turn before any has another.

Row = dict[str, Any]
Encoder = Callable[[int, int], bytes]  # From a key and a message's number to the message's value.


def key_of(number: int, keys: int) -> int:
    return number * KEY_STRIDE % keys


def note_of(number: int) -> bytes:
    return b"%032x" % (number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)


@cache
def details() -> list[Row]:
    generator = random.Random(1)
    return [
        {
            "customer": generator.randrange(100_000),
            "status": generator.choice(["new", "paid", "shipped", "returned"]),
            "amount": generator.randrange(1_000_000) / 100 if index % 10 else None,
            "is_gift": index % 7 == 0,
            "updated": datetime.fromtimestamp(1_700_000_000 + generator.randrange(10**7), UTC),
        }
        for index in range(DETAILS)
    ]


def row_of(number: int, keys: int) -> Row:
    own = {"id": key_of(number, keys), "revision": number, "note": note_of(number).decode()}
    return own | details()[number % DETAILS]


def json_encoder() -> Encoder:
    texts = [
        json.dumps(row, default=datetime.isoformat, separators=(",", ":")) for row in details()
    ]
    endings = [text.removeprefix("{").encode() for text in texts]

    def encode(key: int, number: int) -> bytes:
        values = (key, number, note_of(number), endings[number % DETAILS])
        return b'{"id":%d,"revision":%d,"note":"%b",%b' % values

    return encode


def avro_long(value: int) -> bytearray:
    """Avro's encoding of a number that is not negative."""
    encoded = bytearray()
    value <<= 1
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return encoded


def avro_encoder(schema_id: int) -> Encoder:
    """An Avro record is its fields one after another, so it can be put together from parts."""
    schema = fastavro.parse_schema({"type": "record", "name": "Details", "fields": DETAIL_FIELDS})
    endings = []
    for row in details():
        buffer = io.BytesIO()
        fastavro.schemaless_writer(buffer, schema, row)
        endings.append(buffer.getvalue())
    header = b"\0" + schema_id.to_bytes(4, "big")
    note_length = avro_long(len(note_of(0)))

    def encode(key: int, number: int) -> bytes:
        start = header + avro_long(key) + avro_long(number)
        return start + note_length + note_of(number) + endings[number % DETAILS]

    return encode


def send(address: str, topic: str, numbers: range, keys: int, encode: Encoder) -> None:
    failures: list[object] = []
    settings = {
        "bootstrap.servers": address,
        "enable.metrics.push": False,
        "linger.ms": 100,
        "max.in.flight": 1,  # A retry must not reorder a key's messages.
        "queue.buffering.max.messages": 0,  # No limit.
        "message.timeout.ms": 60_000,
        "delivery.report.only.error": True,
        "on_delivery": lambda error, _: failures.append(error),
    }
    producer = Producer(settings)
    producer.list_topics(topic, timeout=10)  # Or the first messages wait for the next refresh.
    for number in numbers:
        key = key_of(number, keys)
        producer.produce(topic, encode(key, number), b'{"id":%d}' % key, key % PARTITIONS)
    producer.flush()
    if failures:
        raise SystemExit(f"{len(failures)} messages were not delivered: {failures[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("topic")
    for name in ("start", "end", "keys"):
        parser.add_argument(name, type=int)
    parser.add_argument("--schema-id", type=int, help="send Avro, in place of JSON")
    args = parser.parse_args()
    encode = json_encoder() if args.schema_id is None else avro_encoder(args.schema_id)
    send(args.address, args.topic, range(args.start, args.end), args.keys, encode)


if __name__ == "__main__":
    main()

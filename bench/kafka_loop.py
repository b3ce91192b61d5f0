"""The ingest that one would write with confluent-kafka and deltalake. It prints one JSON line."""

import io
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
from confluent_kafka import Message
from delta_merge import BATCH_CHANGES, sample_since, upsert
from deltalake import DeltaTable
from kafka_check import ARROW_SCHEMA
from kafka_consumer import batches, topic_parser
from kafka_workload import AVRO_SCHEMA, PARTITIONS
from results import Sample

PATIENCE_S = 10
AVRO_HEADER_BYTES = 5  # A zero and the schema's id. The workload has only one schema.
PARSED_SCHEMA = fastavro.parse_schema(AVRO_SCHEMA)

Decoder = Callable[[Any], Any]


def decode_avro(value: bytes) -> Any:
    return fastavro.schemaless_reader(io.BytesIO(value[AVRO_HEADER_BYTES:]), PARSED_SCHEMA, None)


DECODERS: dict[str, Decoder] = {"json": json.loads, "avro": decode_avro}


def merge(table: DeltaTable, batch: list[Message], decode: Decoder) -> None:
    latest = {message.key(): message.value() for message in batch}  # MERGE takes one row a key.
    rows = [decode(value) for value in latest.values()]
    upsert(table, pa.Table.from_pylist(rows).cast(ARROW_SCHEMA))


def drain(table: DeltaTable, backlog: Iterator[list[Message]], decode: Decoder) -> Sample:
    """Merge whole batches until there are no more, or the time is up."""
    start = time.perf_counter()
    applied = [0] * PARTITIONS
    for batch in backlog:
        merge(table, batch, decode)
        for message in batch:
            applied[message.partition() or 0] += 1
        if time.perf_counter() - start >= PATIENCE_S:
            break
    return sample_since(start, sum(applied)) | {"applied": applied}


def main() -> None:
    parser = topic_parser(__doc__)
    parser.add_argument("format", choices=DECODERS)
    parser.add_argument("table", type=Path)
    args = parser.parse_args()
    table = DeltaTable.create(args.table, ARROW_SCHEMA)
    backlog = batches(args.address, args.topic, args.messages, BATCH_CHANGES)
    print(json.dumps(drain(table, backlog, DECODERS[args.format])))


if __name__ == "__main__":
    main()

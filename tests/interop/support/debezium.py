"""Builds Debezium change events, by default for a table of `id` and `v`."""

import base64

INGEST = ["ingest", "t", "--format", "debezium", "--key", "id"]
FIELDS = [{"field": "id", "type": "int32"}, {"field": "v", "type": "string"}]


def event(op, before=None, after=None):
    return {"before": before, "after": after, "source": {"db": "shop"}, "op": op, "ts_ms": 1}


def row(key, value):
    return {"id": key, "v": value}


def enveloped(payload, fields=FIELDS):
    """An event with its schema, as Kafka Connect sends it. A tombstone has neither."""
    images = [{"type": "struct", "fields": fields, "field": name} for name in ("before", "after")]
    return {"schema": payload and {"type": "struct", "fields": images}, "payload": payload}


def unscaled(digits):
    """A decimal's digits in Connect's encoding: big-endian two's complement, in base64."""
    width = digits.bit_length() // 8 + 1
    return base64.b64encode(digits.to_bytes(width, signed=True)).decode()

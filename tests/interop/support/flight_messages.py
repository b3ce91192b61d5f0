"""The Protobuf messages of Flight and Flight SQL, for the clients that have no classes for them.

A message is a dictionary by field number. The numbers are those of Arrow's `Flight.proto` and
`FlightSql.proto`.
"""

import pyarrow as pa
from google.protobuf import any_pb2, empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet

TYPE_PREFIX = "type.googleapis.com/arrow.flight.protocol.sql."
# What to do if the table is missing (1 create, 2 fail), and if it is there (1 fail, 2 append,
# 3 replace), under ADBC's names.
INGEST_MODES = {
    "create": {1: 1, 2: 1},
    "append": {1: 2, 2: 2},
    "create_append": {1: 1, 2: 2},
    "replace": {1: 1, 2: 3},
}
# The fields of `FlightData`.
DESCRIPTOR, HEADER, APP_METADATA, BODY = 1, 2, 3, 1000


def varint(number):
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def encode(message):
    return b"".join(encode_field(number, value) for number, value in message.items())


def encode_field(number, value):
    match value:
        case None:
            return b""
        case int():
            return varint(number << 3) + varint(value)
        case bytes():
            return varint(number << 3 | 2) + varint(len(value)) + value
        case str():
            return encode_field(number, value.encode())
        case dict():
            return encode_field(number, encode(value))
    return b"".join(encode_field(number, item) for item in value)


def decode(encoded):
    """Each field as a number or as bytes. One that has its default value is absent."""
    fields = UnknownFieldSet(empty_pb2.Empty.FromString(encoded))
    return {field.field_number: field.data for field in fields}


def pack(name, message):
    """A Flight SQL command, which travels with the name of its type."""
    return encode({1: TYPE_PREFIX + name, 2: message})


def unpack(packed):
    return decode(any_pb2.Any.FromString(packed).value)


def ingest_command(table, mode, schema=None, options=None):
    entries = [{1: name, 2: value} for name, value in (options or {}).items()]
    fields = {1: INGEST_MODES[mode], 2: table, 3: schema, 1000: entries}
    return pack("CommandStatementIngest", fields)


def descriptor_of(command):
    return {1: 2, 2: command}


def upload_messages(command, rows):
    """The `FlightData` of a `DoPut` that sends a command and a table's rows."""
    messages = [{DESCRIPTOR: descriptor_of(command)}]
    for part in [rows.schema, *rows.to_batches()]:
        message = pa.ipc.read_message(part.serialize())
        body = message.body.to_pybytes() if message.body else None
        messages.append({HEADER: message.metadata.to_pybytes(), BODY: body})
    return messages

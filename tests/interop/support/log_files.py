"""Reads a log store's files, by `docs/formats/log.md` and with none of the product's code."""

import struct
import zlib
from dataclasses import dataclass

SEGMENT_HEADER = struct.Struct("<4sIqIIII")
FRAME_HEADER = struct.Struct("<qqIIII")


@dataclass(frozen=True)
class Frame:
    """One write. Its `message` is an Arrow IPC record batch."""

    greatest_offset: int
    rows: int
    message: bytes


def read_segment(path):
    """A segment's Arrow IPC schema message, and its frames."""
    with path.open("rb") as file:
        magic, version, _, _, length, checksum, _ = SEGMENT_HEADER.unpack(
            file.read(SEGMENT_HEADER.size)
        )
        assert (magic, version) == (b"FLLG", 1)
        schema = read_message(file, length, checksum)

        frames = []
        while header := file.read(FRAME_HEADER.size):
            _, greatest_offset, rows, length, checksum, _ = FRAME_HEADER.unpack(header)
            frames.append(Frame(greatest_offset, rows, read_message(file, length, checksum)))
    return schema, frames


def read_message(file, length, checksum):
    message = file.read(length)
    assert zlib.crc32(message) == checksum
    return message

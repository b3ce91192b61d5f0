"""Each Delta type, with the Arrow type that stands for it and the values at its edges."""

from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from math import inf, nan

import pyarrow as pa

UTC = timezone.utc


@dataclass(frozen=True)
class Case:
    delta: str
    arrow: pa.DataType
    values: list


def _integers(bits):
    return [-(2 ** (bits - 1)), -1, 0, 1, 2 ** (bits - 1) - 1, None]


def _floats(smallest, largest):
    return [-inf, -largest, -0.0, 0.0, smallest, 1.5, largest, inf, nan, None]


def _decimals(*texts):
    return [*map(Decimal, texts), None]


def _times(zone):
    times = [
        datetime.min,
        datetime(1969, 12, 31, 23, 59, 59, 999_999),
        datetime(1970, 1, 1),
        datetime(2024, 2, 29, 12, 30, 1, 1),
        datetime.max,
    ]
    return [*(time.replace(tzinfo=zone) for time in times), None]


SCALARS = [
    Case("boolean", pa.bool_(), [False, True, None]),
    Case("byte", pa.int8(), _integers(8)),
    Case("short", pa.int16(), _integers(16)),
    Case("integer", pa.int32(), _integers(32)),
    Case("long", pa.int64(), _integers(64)),
    Case("float", pa.float32(), _floats(2.0**-149, 3.4028234663852886e38)),
    Case("double", pa.float64(), _floats(5e-324, 1.7976931348623157e308)),
    Case("decimal(5,2)", pa.decimal128(5, 2), _decimals("-999.99", "0.00", "0.01", "999.99")),
    Case("decimal(38,0)", pa.decimal128(38, 0), _decimals("-" + "9" * 38, "0", "9" * 38)),
    Case("decimal(38,38)", pa.decimal128(38, 38), _decimals("-0." + "9" * 38, "1E-38")),
    Case("string", pa.string(), ["", "a", "it's", "a\0b", "é漢🦀", "\U0010ffff", "z" * 300, None]),
    Case("binary", pa.binary(), [b"", b"\0", b"a", bytes(range(256)), b"\xff" * 70, None]),
    Case("date", pa.date32(), [date.min, date(1969, 12, 31), date(2024, 2, 29), date.max, None]),
    Case("timestamp", pa.timestamp("us", "UTC"), _times(UTC)),
    Case("timestamp_ntz", pa.timestamp("us"), _times(None)),
]

NESTED = [
    Case("array<long>", pa.list_(pa.int64()), [_integers(64), [], [None], None]),
    Case(
        "array<array<double>>",
        pa.list_(pa.list_(pa.float64())),
        [[[nan, -0.0], [], None, [None]], [], None],
    ),
    Case(
        "map<string, long>",
        pa.map_(pa.string(), pa.int64()),
        [{"b": 2**63 - 1, "": None, "a": 1}, {}, None],
    ),
    Case(
        "map<integer, array<string>>",
        pa.map_(pa.int32(), pa.list_(pa.string())),
        [{-1: ["a", None], 0: [], 1: None}, {}, None],
    ),
    Case(
        "struct<n long, at timestamp>",
        pa.struct({"n": pa.int64(), "at": pa.timestamp("us", "UTC")}),
        [{"n": -(2**63), "at": datetime.max.replace(tzinfo=UTC)}, {"n": None, "at": None}, None],
    ),
    Case(
        "array<struct<day date, prices map<string, decimal(5,2)>>>",
        pa.list_(
            pa.struct({"day": pa.date32(), "prices": pa.map_(pa.string(), pa.decimal128(5, 2))})
        ),
        [
            [
                {"day": date.min, "prices": {"a": Decimal("1.50")}},
                None,
                {"day": None, "prices": None},
            ],
            [],
            None,
        ],
    ),
]


def exact(value):
    """A form that equals another only with the same types, where NaN is NaN and -0.0 is not 0.0."""
    if isinstance(value, dict):
        return {key: exact(member) for key, member in value.items()}
    if isinstance(value, list):
        return [exact(element) for element in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return repr(value)

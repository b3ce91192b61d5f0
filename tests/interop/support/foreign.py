"""Builds and checks Delta tables that other engines made."""

import json
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq

from support import readers
from support.delta_log import add_action, commit
from support.readers import OPERATORS, Where


def footprint(folder):
    """Changes if anything in the folder is made, removed or written, even for a moment."""
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def writable_copy(source, table):
    shutil.copytree(source, table)
    for path in footprint(table):
        path.chmod(0o755)
    return table


def bag(found):
    return Counter(map(repr, found))


def apply(state, changes):
    """Replays changes onto a multiset of rows."""
    for change in changes:
        if change["before"] is not None:
            assert state[repr(change["before"])] > 0, change
            state[repr(change["before"])] -= 1
        if change["after"] is not None:
            state[repr(change["after"])] += 1
    return +state


def assert_refused(freshlake, table, cause, *command):
    before = footprint(table)
    assert cause in freshlake(command[0], table, *command[1:], code=1).stderr
    assert footprint(table) == before


def assert_filters_agree(binary, table, expected):
    """Filters on each scalar column give those of the `expected` rows that pass them."""
    read = readers.ours(binary)
    all_rows = expected.to_pylist()
    for column in expected.schema:
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            continue
        name = column.name
        nulls = [row for row in all_rows if row[name] is None]
        assert bag(read(table, where=Where(name, "IS", None)).to_pylist()) == bag(nulls), name

        others = [row for row in all_rows if row[name] is not None]
        values = sorted({row[name] for row in others})
        if not values:
            continue
        for op, value in [("<=", values[0]), ("=", values[len(values) // 2]), (">=", values[-1])]:
            where = Where(name, op, value)
            passing = [row for row in others if OPERATORS[op](row[name], value)]
            assert bag(read(table, where=where).to_pylist()) == bag(passing), where


def assert_reads(freshlake, table, expected):
    """A scan, filters and the change feed all agree with the `expected` Arrow table."""
    assert bag(readers.ours(freshlake.binary)(table).to_pylist()) == bag(expected.to_pylist())
    assert freshlake.count(table) == expected.num_rows
    assert_filters_agree(freshlake.binary, table, expected)
    assert apply(Counter(), freshlake("changes", table).rows) == bag(freshlake.scan(table))


def assert_only_read(freshlake, table, cause):
    """Each command that would change the table is refused for `cause`, and changes nothing."""
    row = freshlake.scan(table)[0]
    name = next(name for name, value in row.items() if isinstance(value, int))
    source = freshlake.write("one.jsonl", [{name: 1}])
    commands = [
        ["ingest", source],
        ["delete", "--where", f"{name} = 1"],
        ["update", "--set", f"{name} = 2", "--where", f"{name} = 1"],
        ["compact"],
        ["vacuum"],
    ]
    for command in commands:
        assert_refused(freshlake, table, f"`{cause}`", *command)


def field(name, kind, metadata=None):
    """A column, or a struct's field, as the log has it."""
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata or {}}


def struct(*fields):
    return {"type": "struct", "fields": list(fields)}


def metadata_action(fields, configuration=None, partition_by=()):
    metadata = {
        "id": "00000000-0000-0000-0000-000000000001",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(struct(*fields)),
        "partitionColumns": list(partition_by),
        "configuration": configuration or {},
        "createdTime": 0,
    }
    return {"metaData": metadata}


def protocol_action(*features):
    lists = {"readerFeatures": list(features), "writerFeatures": list(features)}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | lists}


def create(table, *actions):
    """Makes a table whose first log entry has these actions."""
    (table / "_delta_log").mkdir(parents=True)
    text = "".join(json.dumps(action) + "\n" for action in actions)
    (table / f"_delta_log/{0:020}.json").write_text(text)
    return table


def append(table, data, *, add=None, **parquet_options):
    """Commits a file of these rows. `add` has further fields for its action."""
    name = f"{len(list(table.glob('*.parquet')))}.parquet"
    pq.write_table(data, table / name, **parquet_options)
    commit(table, add_action(table, name, **(add or {})))

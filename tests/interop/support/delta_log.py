"""Reads the Delta log of a table on disk, and adds to it as another engine would."""

import json


def entries(table):
    """The paths of the log's entries, oldest first."""
    return sorted(table.glob("_delta_log/*.json"))


def actions(table, kind):
    """The body of every action of one kind in the log's entries, oldest first."""
    lines = [line for entry in entries(table) for line in entry.read_text().splitlines()]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(table, *new_actions):
    """Adds a log entry, as another engine would."""
    version = int(entries(table)[-1].stem) + 1
    text = "".join(json.dumps(action) + "\n" for action in new_actions)
    (table / f"_delta_log/{version:020}.json").write_text(text)


def add_action(table, name, **fields):
    """An action that adds the file `name`, which lies in the table's folder."""
    size = (table / name).stat().st_size
    add = {"path": name, "partitionValues": {}, "size": size, "modificationTime": 0}
    return {"add": add | {"dataChange": True} | fields}


def remove_action(add):
    return {"remove": {"path": add["path"], "deletionTimestamp": 0, "dataChange": True}}

"""What a reader other than Freshlake finds in a table."""

import json
from operator import itemgetter
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable


def by_id(rows):
    return sorted(rows, key=itemgetter("id"))


def read(table):
    # Unlike `to_pyarrow_table`, `scan` knows deletion vectors.
    return pa.table(DeltaTable(table).scan())


def rows(table):
    return by_id(read(table).to_pylist())


def version(table):
    return DeltaTable(table).version()


def epoch_commits(table, query_id):
    """The version and the batch of each commit that a stream has made, oldest first."""
    commits = []
    for entry in sorted(Path(table, "_delta_log").glob("[0-9]" * 20 + ".json")):
        for line in entry.read_text().splitlines():
            transaction = json.loads(line).get("txn")
            if transaction and query_id in transaction["appId"]:
                commits.append((int(entry.stem), transaction["version"]))
    return commits

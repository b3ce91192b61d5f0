"""A run leaves no `txn` of its own, so a table's state does not grow with the number of runs."""

import pytest
from support.delta_log import actions
from support.readers import assert_all_read

RUNS = 30
FLAGS = {
    "no store": [],
    "log store": ["--store", "log:store"],
    "offset column": ["--offset-column", "id"],
    "both": ["--offset-column", "id", "--store", "log:store"],
}


def applications(table):
    """The log is never cleaned here, so its entries have every `txn` that a checkpoint has."""
    return {txn["appId"] for txn in actions(table, "txn")}


@pytest.mark.parametrize("kind", FLAGS)
def test_many_piped_runs_leave_no_more_txns_than_one(freshlake, binary, kind):
    table = freshlake.folder / "t"

    def run(number):
        freshlake("ingest", "t", "-", "--format", "csv", *FLAGS[kind], stdin=f"id\n{number}\n")

    run(0)
    after_one = applications(table)
    for number in range(1, RUNS):
        run(number)

    assert applications(table) == after_one
    expected = [{"id": number} for number in range(RUNS)]
    assert_all_read(binary, table, expected, names=["freshlake", "deltalake"])

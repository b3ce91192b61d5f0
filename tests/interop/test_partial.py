"""`ingest --partial`, and the old rows of updates, which must not wipe what a rule keeps."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.held_run import finish
from support.results import messages, rejected_lines

BATCHINGS = pytest.mark.parametrize("batching", [[], ["--commit-rows", 1]], ids=["one", "many"])


def fill(freshlake, *flags, schema="id long, a long, b long"):
    """Makes a table with the rows (1, 10, 100), (2, 20, 200) and (3, 30, 300)."""
    freshlake.write("first.csv", "id,a,b\n1,10,100\n2,20,200\n3,30,300\n")
    freshlake("ingest", "t", "first.csv", "--schema", schema, "--key", "id", *flags)


def stored(freshlake):
    return [(row["id"], row["a"], row["b"]) for row in freshlake.scan("t", by="id")]


@BATCHINGS
def test_an_absent_key_keeps_its_cell_and_a_null_clears_it(freshlake, batching):
    fill(freshlake)
    rows = [{"id": 1, "a": 11}, {"id": 2, "b": None}, {"id": 3, "A": 33}, {"id": 4, "b": 400}]
    freshlake("ingest", "t", freshlake.write("in.jsonl", rows), "--partial", *batching)
    assert stored(freshlake) == [(1, 11, 100), (2, 20, None), (3, 33, 300), (4, None, 400)]


@pytest.mark.parametrize("name", ["in.csv", "in.parquet", "in.arrow"])
def test_a_column_that_a_file_lacks_keeps_its_cells(freshlake, name):
    fill(freshlake)
    rows = pa.table({"id": [1, 2], "a": [11, None]})
    freshlake.write("in.csv", "id,a\n1,11\n2,\n")
    pq.write_table(rows, freshlake.folder / "in.parquet")
    with pa.ipc.new_file(str(freshlake.folder / "in.arrow"), rows.schema) as writer:
        writer.write_table(rows)

    freshlake("ingest", "t", name, "--partial")
    assert stored(freshlake) == [(1, 11, 100), (2, None, 200), (3, 30, 300)]


def test_files_with_different_columns_make_one_table_without_a_warning(freshlake):
    files = [freshlake.write("a.csv", "id,a\n1,10\n"), freshlake.write("b.csv", "id,b\n1,100\n")]
    done = freshlake("ingest", "t", *files, "--key", "id", "--partial")
    assert stored(freshlake) == [(1, 10, 100)]
    assert messages(done, "warning") == []


@pytest.mark.parametrize("flags", [[], ["--key", "id", "--mode", "deduplicate"]], ids=str)
def test_only_a_primary_key_table_takes_partial_rows(freshlake, flags):
    freshlake.write("in.csv", "id,a\n1,10\n")
    refusal = "--partial needs a primary-key table"
    assert refusal in freshlake("ingest", "t", "in.csv", "--partial", *flags, code=1).stderr
    assert not (freshlake.folder / "t").exists()

    freshlake("create", "t", "--schema", "id long, a long", *flags)
    assert refusal in freshlake("ingest", "t", "in.csv", "--partial", code=1).stderr
    assert freshlake("info", "t").rows[0]["version"] == 0


def test_cells_stay_with_their_rows_among_bad_rows_and_repeats(freshlake):
    fill(freshlake, schema="id long, a long, b long, lsn long")
    rows = [
        {"lsn": 1, "id": 1, "a": "x"},
        {"lsn": 2, "id": 1, "b": 101},
        {"lsn": 2, "id": 1, "b": 101},
        {"lsn": 3, "a": 1},
        {"lsn": 4, "id": 2, "a": 22},
        {"lsn": 4, "id": 2, "b": 0},
        {"lsn": 5, "id": 3, "b": None},
    ]
    flags = ["--partial", "--offset-column", "lsn", "--rejects", "bad"]
    freshlake("ingest", "t", freshlake.write("in.jsonl", rows), *flags)
    assert rejected_lines(freshlake) == [1, 4, 6]
    assert stored(freshlake) == [(1, 10, 101), (2, 22, 200), (3, 30, None)]


def test_only_a_delete_may_leave_out_a_column_that_is_not_null(freshlake):
    fill(freshlake, schema="id long, a long not null, b long")
    rows = [{"op": "D", "id": 1}, {"op": "U", "id": 2, "a": 22}, {"op": "U", "id": 3, "b": 0}]
    flags = ["--partial", "--op-column", "op"]
    message = freshlake("ingest", "t", freshlake.write("in.jsonl", rows), *flags, code=1).stderr
    assert "line 3" in message and "`a` is left out" in message
    assert stored(freshlake) == [(2, 22, 200), (3, 30, 300)]


@BATCHINGS
def test_a_late_write_gives_no_cell_to_a_newer_partial_one(freshlake, batching):
    first = freshlake.write("first.jsonl", [{"id": 1, "price": 10.0, "ts": 1000}])
    freshlake("ingest", "t", first, "--key", "id", "--sequence-column", "ts")
    rows = [{"id": 1, "price": 11.0, "ts": 999}, {"id": 1, "ts": 1001}]
    freshlake("ingest", "t", freshlake.write("in.jsonl", rows), "--partial", *batching)
    assert freshlake.scan("t") == [{"id": 1, "price": 10.0, "ts": 1001}]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [(["update", "t", "--set", "b = 101"], (1, 11, 101)), (["delete", "t"], (1, 11, None))],
    ids=["update", "delete"],
)
def test_a_partial_write_in_the_tail_undoes_no_other_commit(freshlake, edit, expected):
    fill(freshlake)
    flags = ["--format", "jsonl", "--partial", "--store", "log:l", "--commit-interval", "1h"]
    process = freshlake.start("ingest", "t", "-", *flags)
    process.stdin.write(b'{"id": 1, "a": 11}\n')
    process.stdin.flush()
    in_tail = ["scan", "t", "--store", "log:l", "--where", "a = 11"]
    freshlake.wait_until(lambda: freshlake(*in_tail, code=None).rows)

    freshlake(*edit, "--where", "id = 1")
    done = finish(process)
    assert done.code == 0, done.stderr
    assert stored(freshlake) == [expected, (2, 20, 200), (3, 30, 300)]


PRE = "update_preimage"
POST = "update_postimage"
PARTIAL_CHANGES = ["--partial", "--op-column", "op"]
BOTH_UPDATED = [(1, 11, 100), (2, 22, 200), (3, 30, 300)]
UPDATES = {
    "pairs": (["-U,1,10", "+U,1,11", "-U,2,20", "+U,2,22"], BOTH_UPDATED),
    "blocks": (["-U,1,10", "-U,2,20", "+U,2,22", "+U,1,11"], BOTH_UPDATED),
    "preimages first": (
        [f"{PRE},1,10", f"{PRE},2,20", f"{POST},1,11", f"{POST},2,22"],
        BOTH_UPDATED,
    ),
    "postimage first": (
        [f"{POST},1,11", f"{PRE},1,10", f"{PRE},2,20", f"{POST},2,22"],
        BOTH_UPDATED,
    ),
    "a new key and back": (
        ["-U,1,10", "+U,4,10", "-U,4,10", "+U,1,11"],
        [(1, 11, None), (2, 20, 200), (3, 30, 300)],
    ),
    "a preimage with a new key": (
        [f"{PRE},1,10", f"{POST},4,10"],
        [(2, 20, 200), (3, 30, 300), (4, 10, None)],
    ),
    "an old row alone": (["-U,1,10", "I,1,11", "-U,2,20"], [(1, 11, None), (3, 30, 300)]),
}


def changes(*lines, header="op,id,a"):
    return "".join(f"{line}\n" for line in [header, *lines])


@BATCHINGS
@pytest.mark.parametrize("name", UPDATES)
def test_an_old_row_deletes_only_a_key_that_its_update_changes(freshlake, name, batching):
    lines, expected = UPDATES[name]
    fill(freshlake)
    freshlake.write("in.csv", changes(*lines))
    for _ in range(2):
        freshlake("ingest", "t", "in.csv", *PARTIAL_CHANGES, *batching)
        assert stored(freshlake) == expected


@BATCHINGS
def test_a_preimage_waits_for_the_rest_of_its_commit(freshlake, batching):
    fill(freshlake)
    lines = [f"{PRE},1,10,1", f"{POST},2,22,1", f"{PRE},3,30,1", f"{PRE},2,20,1", f"{POST},1,11,1"]
    lines += [f"{POST},4,30,1", f"{POST},3,33,2", f"{PRE},4,30,2"]
    freshlake.write("in.csv", changes(*lines, header="_change_type,id,a,_commit_version"))
    flags = ["--partial", "--op-column", "_change_type", "--evolve"]
    freshlake("ingest", "t", "in.csv", *flags, *batching)
    assert stored(freshlake) == [(1, 11, 100), (2, 22, 200), (3, 33, None)]


@BATCHINGS
@pytest.mark.parametrize("rule", [["--sequence-column", "a"], ["--aggregate", "a:max"]], ids=str)
def test_an_old_row_does_not_let_a_lower_value_past_a_rule(freshlake, rule, batching):
    fill(freshlake, *rule)
    freshlake.write("in.csv", changes("-U,1,10,100", "+U,1,5,100", header="op,id,a,b"))
    freshlake("ingest", "t", "in.csv", "--op-column", "op", *batching)
    assert stored(freshlake)[0] == (1, 10, 100)


@BATCHINGS
def test_a_run_stops_before_the_old_row_of_a_bad_update(freshlake, batching):
    fill(freshlake)
    freshlake.write("in.csv", changes("U,2,22", "-U,1,10", "+U,1,x"))
    message = freshlake("ingest", "t", "in.csv", *PARTIAL_CHANGES, *batching, code=1).stderr
    assert "line 4, column `a`" in message
    assert stored(freshlake) == [(1, 10, 100), (2, 22, 200), (3, 30, 300)]

    freshlake.write("in.csv", changes("U,2,22", "-U,1,10", "+U,1,11"))
    freshlake("ingest", "t", "in.csv", *PARTIAL_CHANGES, *batching)
    assert stored(freshlake) == BOTH_UPDATED


@BATCHINGS
def test_rejects_takes_both_rows_of_a_bad_update(freshlake, batching):
    fill(freshlake)
    freshlake.write("in.csv", changes("-U,1,10", "+U,1,x", "-U,2,20", "+U,2,22"))
    freshlake("ingest", "t", "in.csv", *PARTIAL_CHANGES, "--rejects", "bad", *batching)
    assert rejected_lines(freshlake) == [2, 3]
    assert stored(freshlake) == [(1, 10, 100), (2, 22, 200), (3, 30, 300)]


def test_an_update_that_is_split_over_two_files_gives_a_warning(freshlake):
    fill(freshlake)
    freshlake.write("a.csv", changes("-U,1,10"))
    freshlake.write("b.csv", changes("+U,1,11"))
    done = freshlake("ingest", "t", "a.csv", "b.csv", *PARTIAL_CHANGES)
    assert messages(done, "warning", "b.csv", "1 update", "cells are lost")
    assert stored(freshlake)[0] == (1, 11, None)


@BATCHINGS
@pytest.mark.parametrize("between", ["I,9,90", "+U,9,90", "D,3,"])
def test_an_update_that_is_split_by_another_row_gives_a_warning(freshlake, between, batching):
    fill(freshlake)
    freshlake.write("in.csv", changes("-U,1,10", between, "+U,1,11"))
    done = freshlake("ingest", "t", "in.csv", *PARTIAL_CHANGES, *batching)
    assert messages(done, "warning", "1 update", "cells are lost")
    assert stored(freshlake)[0] == (1, 11, None)


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_that_is_not_split_gives_no_warning(freshlake, name):
    fill(freshlake)
    freshlake.write("in.csv", changes(*UPDATES[name][0]))
    done = freshlake("ingest", "t", "in.csv", *PARTIAL_CHANGES)
    assert not messages(done, "warning", "cells are lost")

"""Sequence columns, aggregates and keys that cross partitions, and every pair of rules."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.delta_log import actions
from support.fold import Fold
from support.readers import Where, assert_all_read
from support.results import messages, rejected_lines

COLUMNS = ["id", "part", "seq", "note", "total", "low", "high", "origin"]
SCHEMA = (
    "id long, part string, seq long, note string, total long, low long, high long, origin string"
)
AGGREGATES = {"total": "sum", "low": "min", "high": "max", "origin": "first"}
# Each is the table's rules, and whether its ingests are partial.
RULES = {
    "none": ({}, False),
    "partial": ({}, True),
    "sequence": ({"sequence": "seq"}, False),
    "sequence and partial": ({"sequence": "seq"}, True),
    "aggregate": ({"aggregates": AGGREGATES}, False),
    "aggregate and partial": ({"aggregates": AGGREGATES}, True),
}


def random_write(rng, now):
    """A change of one of a few keys. Sequence values rise on the whole, and often tie or fall."""
    key = rng.randrange(30)
    seq = now + rng.randrange(-8, 4)
    if rng.random() < 0.2:
        return {"op": "D", "id": key} | rng.choice([{}, {"seq": seq}, {"seq": seq}])

    write = {"op": "U", "id": key, "seq": seq}
    for name in ["part", "note", "origin"]:
        if rng.random() < 0.6:
            write[name] = rng.choice(["a", "b", "c", None])
    for name in ["total", "low", "high"]:
        if rng.random() < 0.6:
            write[name] = rng.choice([rng.randrange(-50, 50), rng.randrange(-50, 50), None])
    return write


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("layout", [[], ["--partition-by", "part"]], ids=["flat", "crossing"])
@pytest.mark.parametrize("seed", [1, 2])
def test_every_reader_sees_the_fold_of_the_writes(freshlake, binary, name, layout, seed):
    rules, is_partial = RULES[name]
    fold = Fold(COLUMNS, **rules)
    table = freshlake.folder / "t"
    freshlake("create", "t", "--schema", SCHEMA, "--key", "id", *layout, *fold.flags())

    rng = random.Random(seed)
    batchings = [[], ["--commit-rows", 7], ["--store", "log:l", "--commit-rows", 25], []]
    for number, batching in enumerate(batchings):
        writes = [random_write(rng, 10 * number + index // 8) for index in range(80)]
        # In a table for partial rows, the last run is a plain one.
        is_partial_run = is_partial and number < 3
        flags = ["--op-column", "op", *batching, *(["--partial"] if is_partial_run else [])]
        freshlake("ingest", "t", freshlake.write(f"{number}.jsonl", writes), *flags)
        for write in writes:
            if write["op"] == "D":
                fold.delete(write)
            else:
                fold.upsert(write, is_partial=is_partial_run)

        if number == 1:
            freshlake("compact", "t", "--all")
            freshlake("vacuum", "t", "--retain", "0s", "--force")
        assert_all_read(binary, table, list(fold.rows.values()))

    for column in ["note", "part"]:
        expected = [row for row in fold.rows.values() if row[column] == "a"]
        assert_all_read(binary, table, expected, where=Where(column, "=", "a"))
    freshlake("verify", "t")


def create(freshlake, *flags):
    return freshlake("create", "t", "--schema", "id long, v long, seq long", "--key", "id", *flags)


def ingest(freshlake, *lines, flags=(), code=0):
    text = "".join(f"{line}\n" for line in ["op,id,v,seq", *lines])
    flags = ["--format", "csv", "--op-column", "op", *flags]
    return freshlake("ingest", "t", "-", *flags, stdin=text, code=code)


def test_a_late_row_stays_out_after_compaction(freshlake):
    create(freshlake, "--sequence-column", "seq")
    ingest(freshlake, "U,1,20,2", "U,1,50,5", "U,1,10,1", flags=["--commit-rows", 1])
    freshlake("compact", "t", "--all")
    ingest(freshlake, "U,1,30,3")
    assert freshlake.scan("t") == [{"id": 1, "v": 50, "seq": 5}]


@pytest.mark.parametrize("flags", [[], ["--commit-rows", 1]], ids=["together", "apart"])
def test_the_last_of_equal_sequence_values_wins(freshlake, flags):
    create(freshlake, "--sequence-column", "seq")
    ingest(freshlake, "U,1,2,7", "U,1,3,7", "U,1,1,7", flags=flags)
    assert freshlake.scan("t") == [{"id": 1, "v": 1, "seq": 7}]


def test_a_tombstone_outlasts_compaction_checkpoints_and_vacuum(freshlake, binary):
    create(freshlake, "--sequence-column", "seq", "--property", "delta.checkpointInterval=1")
    ingest(freshlake, "U,1,0,1", "U,2,0,1")
    ingest(freshlake, "D,1,,10", "D,3,,10")
    freshlake("compact", "t", "--all")
    freshlake("vacuum", "t", "--retain", "0s", "--force")
    assert list(freshlake.folder.glob("t/_delta_log/*.checkpoint.parquet"))

    ingest(freshlake, "U,1,5,5", "U,3,5,5")
    assert_all_read(binary, freshlake.folder / "t", [{"id": 2, "v": 0, "seq": 1}])
    ingest(freshlake, "U,1,9,10")
    assert freshlake("get", "t", 1).rows == [{"id": 1, "v": 9, "seq": 10}]


def test_an_upsert_without_a_sequence_value_is_a_bad_row(freshlake):
    create(freshlake, "--sequence-column", "seq")
    message = ingest(freshlake, "U,1,1,1", "U,2,2,", code=1).stderr
    assert "line 3" in message and "sequence column `seq`" in message
    ingest(freshlake, "U,2,2,", "U,3,3,3", flags=["--rejects", "bad"])
    assert rejected_lines(freshlake) == [2]
    assert [row["id"] for row in freshlake.scan("t", by="id")] == [1, 3]


def test_the_old_row_of_an_update_is_a_bad_row_in_a_table_with_a_sum(freshlake):
    create(freshlake, "--aggregate", "v:sum")
    message = ingest(freshlake, "I,1,5,", "-U,1,5,", "+U,1,6,", code=1).stderr
    assert "line 3" in message and "a sum" in message
    assert freshlake.scan("t") == [{"id": 1, "v": 5, "seq": None}]


@pytest.mark.parametrize("old_row", ["-U,1,5,", "-U,1,5,x", "update_preimage,1,5,"])
def test_rejects_never_takes_an_old_row_from_a_table_with_a_sum(freshlake, old_row):
    create(freshlake, "--aggregate", "v:sum")
    done = ingest(freshlake, "I,1,5,", old_row, "+U,1,6,", flags=["--rejects", "bad"], code=1)
    assert "line 3" in done.stderr and "a sum takes amounts" in done.stderr
    assert freshlake.scan("t") == [{"id": 1, "v": 5, "seq": None}]


ORDERING_RULES = [["--sequence-column", "V"], ["--aggregate", "v:min"], ["--aggregate", "v:max"]]


@pytest.mark.parametrize("rule", ORDERING_RULES, ids=str)
@pytest.mark.parametrize("value", ["9", "2026-01-01T11:00:00Z", None])
def test_a_rule_does_not_order_by_an_inferred_string(freshlake, rule, value):
    freshlake.write("in.jsonl", [{"id": 1, "v": value}])
    message = freshlake("ingest", "t", "in.jsonl", "--key", "id", *rule, code=1).stderr
    assert "`v`" in message and "give its type with --schema" in message
    assert not (freshlake.folder / "t").exists()


@pytest.mark.parametrize("rule", ORDERING_RULES, ids=str)
def test_a_rule_orders_by_a_declared_string(freshlake, rule):
    rows = [{"id": 1, "v": "a"}]
    freshlake.write("in.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), freshlake.folder / "in.parquet")
    freshlake("ingest", "t", "in.jsonl", "--key", "id", "--schema", "id long, v string", *rule)
    freshlake("ingest", "u", "in.parquet", "--key", "id", *rule)
    assert freshlake.scan("t") == freshlake.scan("u") == rows


@pytest.mark.parametrize(
    ("table_flags", "arguments", "advice"),
    [
        ([], ["-"], "send only the rows from that line on"),
        (["--key", "id", "--aggregate", "v:sum"], ["-"], "send only the rows from that line on"),
        (["--key", "id"], ["-"], "Mend it and run this again,"),
        ([], ["-", "--offset-column", "id"], "Mend it and run this again,"),
        ([], ["in.csv"], "Mend it and run this again,"),
    ],
    ids=str,
)
def test_the_advice_after_a_bad_row_doubles_nothing(freshlake, table_flags, arguments, advice):
    freshlake("create", "t", "--schema", "id long, v long", *table_flags)
    text = "id,v\n1,5\n2,x\n"
    freshlake.write("in.csv", text)
    done = freshlake("ingest", "t", *arguments, "--format", "csv", stdin=text, code=1)
    assert advice in done.stderr


def test_the_advice_after_a_bad_row_of_a_file_leaves_out_an_earlier_pipe(freshlake):
    create(freshlake, "--aggregate", "v:sum")
    freshlake.write("in.csv", "id,v\n2,x\n")
    done = freshlake("ingest", "t", "-", "in.csv", "--format", "csv", stdin="id,v\n1,5\n", code=1)
    assert "without the earlier pipes" in done.stderr


def test_the_advice_on_a_replaced_file_warns_of_a_sum(freshlake):
    create(freshlake, "--aggregate", "v:sum")
    freshlake("ingest", "t", freshlake.write("in.csv", "id,v\n1,5\n2,5\n"))
    freshlake.write("in.csv", "id,v\n1,5\n2,6\n")
    message = freshlake("ingest", "t", "in.csv", code=1).stderr
    assert "--replaced" in message and "counted twice" in message


def test_an_overflow_is_committed_and_fails_only_its_own_run(freshlake):
    largest = 2**63 - 1
    create(freshlake, "--aggregate", "v:sum")
    ingest(freshlake, f"U,1,{largest - 1},")
    message = ingest(freshlake, "U,1,5,", "U,2,7,", code=1).stderr.partition("error:")[2]
    assert all(word in message for word in ["overflowed", "1 addition", "`v`"]), message
    assert [row["v"] for row in freshlake.scan("t", by="id")] == [largest, 7]
    assert "scan for the rows whose sum is the largest" in message
    assert [row["id"] for row in freshlake.scan("t", "--where", f"v = {largest}")] == [1]

    ingest(freshlake, "U,2,1,")
    assert freshlake("info", "t").rows[0]["sum_overflows"] == 1


def test_an_overflow_is_told_in_a_run_that_fails_for_another_reason(freshlake):
    create(freshlake, "--aggregate", "v:sum")
    done = ingest(freshlake, f"U,1,{2**63 - 1},", "U,1,5,", "U,x,1,", code=1)
    assert messages(done, "warning", "overflowed")
    assert "line 4" in done.stderr.partition("error:")[2]


@pytest.mark.parametrize("mode", ["primary-key", "deduplicate"])
def test_a_row_moves_between_partitions_and_is_deleted_by_its_key(freshlake, binary, mode):
    rows = [{"op": "I", "id": key, "day": "mon"} for key in [1, 2]]
    flags = ["--op-column", "op", "--key", "id", "--partition-by", "day", "--mode", mode]
    freshlake("ingest", "t", freshlake.write("a.jsonl", rows), *flags)
    changes = [{"op": "U", "id": 1, "day": "tue"}, {"op": "D", "id": 2}]
    freshlake("ingest", "t", freshlake.write("b.jsonl", changes), *flags)
    assert_all_read(binary, freshlake.folder / "t", [{"id": 1, "day": "tue"}])


KEY = ["--key", "id"]
BAD_RULES = [
    (["--sequence-column", "seq"], "primary-key"),
    ([*KEY, "--mode", "deduplicate", "--aggregate", "seq:max"], "primary-key"),
    ([*KEY, "--sequence-column", "absent"], "`absent`"),
    ([*KEY, "--sequence-column", "id"], "`id`"),
    ([*KEY, "--sequence-column", "ratio"], "`ratio`"),
    ([*KEY, "--aggregate", "absent:sum"], "`absent`"),
    ([*KEY, "--aggregate", "id:sum"], "`id`"),
    ([*KEY, "--aggregate", "name:sum"], "`name`"),
    ([*KEY, "--aggregate", "seq:min,seq:max"], "`seq`"),
    ([*KEY, "--aggregate", "seq:mean"], "`mean`"),
    ([*KEY, "--aggregate", "seq"], "amount:sum"),
    ([*KEY, "--sequence-column", "seq", "--aggregate", "ratio:sum"], "`seq`"),
]


@pytest.mark.parametrize(("flags", "word"), BAD_RULES, ids=str)
def test_a_bad_rule_is_refused_by_name_and_makes_no_table(freshlake, flags, word):
    freshlake.write("in.csv", "id,seq,ratio,name\n1,1,0.5,a\n")
    schema = ["--schema", "id long, seq long, ratio double, name string"]
    for command in [["create", "t", *schema], ["ingest", "t", "in.csv"]]:
        refused = freshlake(*command, *flags, code=None)
        assert refused.code != 0 and word in refused.stderr, refused.stderr
        assert not list(freshlake.folder.glob("t/_delta_log/*.json"))


def test_a_sequence_column_must_agree_with_the_table(freshlake):
    create(freshlake, "--sequence-column", "SEQ")
    ingest(freshlake, "U,1,1,1", flags=["--sequence-column", "Seq"])
    for flags, stored in [(["--sequence-column", "v"], "seq"), (["--aggregate", "v:sum"], "none")]:
        message = ingest(freshlake, "U,2,2,2", flags=flags, code=1).stderr
        assert f"{flags[0]} does not match the table, which has {stored}" in message
    assert freshlake.count("t") == 1


def test_aggregates_must_agree_with_the_table_in_any_order(freshlake):
    create(freshlake, "--aggregate", "v:sum,seq:max")
    ingest(freshlake, "U,1,1,1", flags=["--aggregate", "seq:max", "--aggregate", "V:sum"])
    for rules in ["v:sum", "v:sum,seq:min"]:
        message = ingest(freshlake, "U,2,2,2", flags=["--aggregate", rules], code=1).stderr
        assert "which has seq:max,v:sum" in message
    assert freshlake.count("t") == 1


@pytest.mark.parametrize(
    ("flags", "facts", "line"),
    [
        ([], {}, "key           id"),
        (["--sequence-column", "seq"], {"sequence_column": "seq"}, "sequence      seq"),
        (["--aggregate", "v:max"], {"aggregates": {"v": "max"}}, "  v = max"),
    ],
)
def test_info_shows_the_rules_that_a_table_has(freshlake, flags, facts, line):
    create(freshlake, *flags)
    [found] = freshlake("info", "t").rows
    names = ["sequence_column", "aggregates", "sum_overflows"]
    assert {name: found[name] for name in names if name in found} == facts
    assert line in freshlake("info", "t", "-o", "table").stdout.splitlines()


def format_version(freshlake):
    metadata = actions(freshlake.folder / "t", "metaData")[-1]
    return metadata["configuration"]["freshlake.formatVersion"]


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        ([], "1"),
        (["--key", "v", "--partition-by", "v"], "1"),
        (["--partition-by", "v"], "2"),
        (["--sequence-column", "seq"], "2"),
        (["--aggregate", "v:first"], "2"),
    ],
    ids=str,
)
def test_only_a_table_with_a_rule_has_format_version_2(freshlake, flags, version):
    create(freshlake, *flags)
    ingest(freshlake, "U,1,1,1")
    assert format_version(freshlake) == version


def test_the_first_cell_that_is_left_out_raises_the_format_version(freshlake):
    create(freshlake)
    ingest(freshlake, "U,1,1,1", flags=["--partial"])
    assert format_version(freshlake) == "1"
    freshlake("ingest", "t", freshlake.write("in.csv", "id,v\n1,2\n"), "--partial")
    assert format_version(freshlake) == "2"

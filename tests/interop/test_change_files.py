"""Files of changes: Delta change feeds, whose update images come in any order, and Flink's."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

FLAGS = ["--key", "id", "--op-column", "_change_type"]
HEADER = "_change_type,id,v"
VERSIONED_HEADER = "_change_type,id,v,_commit_version"
PRE = "update_preimage"
POST = "update_postimage"


def feed(*changes, header=HEADER):
    """A CSV file that inserts (1, a) and (2, b), and then makes the changes."""
    version = ",0" if header == VERSIONED_HEADER else ""
    lines = [header, f"insert,1,a{version}", f"insert,2,b{version}", *changes]
    return "".join(line + "\n" for line in lines)


def stored(freshlake, table="t"):
    return [(row["id"], row["v"]) for row in freshlake.scan(table, by="id")]


def assert_applied(freshlake, content, expected):
    """Ingests the feed in one commit, in many, and through a pipe."""
    freshlake.write("in.csv", content)
    freshlake("ingest", "one", "in.csv", *FLAGS)
    freshlake("ingest", "many", "in.csv", *FLAGS, "--commit-rows", 1)
    freshlake("ingest", "piped", "-", *FLAGS, stdin=content)
    for table in ["one", "many", "piped"]:
        assert stored(freshlake, table) == expected, table


BOTH_UPDATED = [(1, "x"), (2, "y")]
UPDATES = {
    "preimage first": ([f"{PRE},1,a", f"{POST},1,x"], [(1, "x"), (2, "b")]),
    "postimage first": ([f"{POST},1,x", f"{PRE},1,a"], [(1, "x"), (2, "b")]),
    "no value changes": ([f"{POST},1,a", f"{PRE},1,a"], [(1, "a"), (2, "b")]),
    "block of preimages first": (
        [f"{PRE},1,a", f"{PRE},2,b", f"{POST},1,x", f"{POST},2,y"],
        BOTH_UPDATED,
    ),
    "block of postimages first": (
        [f"{POST},1,x", f"{POST},2,y", f"{PRE},2,b", f"{PRE},1,a"],
        BOTH_UPDATED,
    ),
    "interleaved": (
        [f"{POST},1,x", f"{PRE},2,b", f"{PRE},1,a", f"{POST},2,y"],
        BOTH_UPDATED,
    ),
    "two updates of one row": (
        [f"{POST},1,x", f"{PRE},1,a", f"{POST},1,y", f"{PRE},1,x"],
        [(1, "y"), (2, "b")],
    ),
    "update and delete": ([f"{POST},1,x", f"{PRE},1,a", "delete,1,x"], [(2, "b")]),
    "new key, preimage first": ([f"{PRE},1,a", f"{POST},3,a"], [(2, "b"), (3, "a")]),
    "new key, postimage first": ([f"{POST},3,a", f"{PRE},1,a"], [(2, "b"), (3, "a")]),
    "update and new key, preimages first": (
        [f"{PRE},1,a", f"{POST},1,x", f"{PRE},1,x", f"{POST},3,x"],
        [(2, "b"), (3, "x")],
    ),
    "update and new key, postimages first": (
        [f"{POST},1,x", f"{PRE},1,a", f"{POST},3,x", f"{PRE},1,x"],
        [(2, "b"), (3, "x")],
    ),
}


@pytest.mark.parametrize("name", UPDATES)
def test_the_images_of_an_update_may_come_in_any_order(freshlake, name):
    changes, expected = UPDATES[name]
    assert_applied(freshlake, feed(*changes), expected)


COMMITS = {
    "insert and delete in one commit": (["insert,1,x,1", "delete,1,a,1"], [(1, "x"), (2, "b")]),
    "delete and insert in one commit": (["delete,1,a,1", "insert,1,x,1"], [(1, "x"), (2, "b")]),
    "delete in a later commit": (["insert,3,c,1", "delete,3,c,2"], [(1, "a"), (2, "b")]),
    "keys swapped": (
        [f"{PRE},1,a,1", f"{POST},2,a,1", f"{PRE},2,b,1", f"{POST},1,b,1"],
        [(1, "b"), (2, "a")],
    ),
    "keys shifted": (
        [f"{PRE},1,a,1", f"{POST},2,a,1", f"{PRE},2,b,1", f"{POST},3,b,1"],
        [(2, "a"), (3, "b")],
    ),
    "key changed in two commits": (
        [f"{POST},3,a,1", f"{PRE},1,a,1", f"{POST},4,a,2", f"{PRE},3,a,2"],
        [(2, "b"), (4, "a")],
    ),
}


@pytest.mark.parametrize("name", COMMITS)
def test_the_changes_of_one_commit_apply_together(freshlake, name):
    changes, expected = COMMITS[name]
    assert_applied(freshlake, feed(*changes, header=VERSIONED_HEADER), expected)


def test_a_commit_version_that_falls_is_refused_on_every_run(freshlake):
    changes = [f"{POST},1,new,2", f"{PRE},1,old,2", f"{POST},1,old,1", f"{PRE},1,a,1"]
    freshlake.write("in.csv", feed(*changes, header=VERSIONED_HEADER))
    for _ in range(2):
        assert "_commit_version" in freshlake("ingest", "t", "in.csv", *FLAGS, code=1).stderr
        assert (1, "old") not in stored(freshlake)


def test_images_far_apart_are_still_one_update(freshlake):
    keys = range(3, 30_000)
    inserts = [f"insert,{key},old" for key in keys]
    postimages = [f"{POST},{key},new" for key in keys]
    preimages = [f"{PRE},{key},old" for key in keys]
    freshlake.write("in.csv", feed(*inserts, *postimages, *preimages))
    freshlake("ingest", "t", "in.csv", *FLAGS, "--commit-rows", 20_000)
    assert freshlake.count("t", "--where", "v = 'new'") == len(keys)


RESUMED = {
    "same key": (HEADER, f"{POST},1,x", "insert,{},c", f"{PRE},1,a", [(1, "x"), (2, "b")]),
    "new key": (HEADER, f"{POST},3,a", "insert,{},c", f"{PRE},1,a", [(2, "b"), (3, "a")]),
    "one commit": (
        VERSIONED_HEADER,
        "insert,1,x,1",
        "insert,{},c,1",
        "delete,1,a,1",
        [(1, "x"), (2, "b")],
    ),
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_run_stopped_between_the_images_resumes(freshlake, name):
    header, first, between, last, expected = RESUMED[name]
    freshlake.write("in.csv", feed(first, between.format(""), last, header=header))
    assert "line 5" in freshlake("ingest", "t", "in.csv", *FLAGS, code=1).stderr

    freshlake.write("in.csv", feed(first, between.format(9), last, header=header))
    freshlake("ingest", "t", "in.csv", *FLAGS)
    assert stored(freshlake) == [*expected, (9, "c")]


def test_a_file_that_grows_between_the_images(freshlake):
    freshlake("ingest", "t", freshlake.write("in.csv", feed(f"{POST},1,x")), *FLAGS)
    freshlake("ingest", "t", freshlake.write("in.csv", feed(f"{POST},1,x", f"{PRE},1,a")), *FLAGS)
    assert stored(freshlake) == [(1, "x"), (2, "b")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A table with a change feed, which deltalake has updated, merged into and overwritten."""
    path = tmp_path_factory.mktemp("source")
    rows = pa.table({"id": [1, 2, 3, 4, 5], "v": list("abcde")})
    write_deltalake(path, rows, configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(path).update({"v": "'updated'"}, predicate="id <= 2")
    DeltaTable(path).update({"id": "30"}, predicate="id = 3")
    DeltaTable(path).delete("id = 4")

    merged = pa.table({"id": [2, 6], "v": ["merged", "merged"]})
    merge = DeltaTable(path).merge(merged, "s.id = t.id", source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()

    replacement = pa.table({"id": [5], "v": ["replaced"]})
    write_deltalake(path, replacement, mode="overwrite", predicate="id = 5")
    return DeltaTable(path)


@pytest.mark.parametrize("step", [1, -1], ids=["as loaded", "reversed"])
def test_a_feed_from_deltalake_gives_its_table(freshlake, source, step):
    loaded = pa.table(source.load_cdf(starting_version=0).read_all())
    changes = sorted(loaded.to_pylist()[::step], key=lambda change: change["_commit_version"])
    pq.write_table(pa.Table.from_pylist(changes, loaded.schema), freshlake.folder / "in.parquet")
    freshlake("ingest", "t", "in.parquet", *FLAGS)
    expected = [(1, "updated"), (2, "merged"), (5, "replaced"), (6, "merged"), (30, "c")]
    assert stored(freshlake) == expected


@pytest.mark.parametrize(("before", "after"), [("-U", "+U"), ("update_before", "update_after")])
def test_flinks_changes_apply_in_their_order(freshlake, before, after):
    changes = [f"{before},1,a", f"{after},1,x", f"{after},2,y", f"{before},2,y"]
    assert_applied(freshlake, feed(*changes), [(1, "x")])


SPLIT = {
    "versions": (VERSIONED_HEADER, f"{POST},1,x,2", f"{PRE},1,a,2"),
    "no versions": (HEADER, f"{POST},1,x", f"{PRE},1,a"),
}


@pytest.mark.parametrize("name", SPLIT)
@pytest.mark.parametrize("is_resumed", [False, True], ids=["one run", "resumed"])
def test_an_update_may_span_the_files_of_a_run(freshlake, name, is_resumed):
    header, postimage, preimage = SPLIT[name]
    # The postimage comes after the file's first chunk.
    filler = ["insert,2,b,1" if header == VERSIONED_HEADER else "insert,2,b"] * 20_000
    freshlake.write("a.csv", feed(*filler, postimage, header=header))
    freshlake.write("b.csv", f"{header}\n{preimage}\n")
    if is_resumed:
        freshlake("ingest", "t", "a.csv", *FLAGS)
    freshlake("ingest", "t", "a.csv", "b.csv", *FLAGS)
    assert stored(freshlake) == [(1, "x"), (2, "b")]


def test_a_commit_version_that_falls_between_files_is_refused_on_every_run(freshlake):
    freshlake.write("a.csv", f"{VERSIONED_HEADER}\ninsert,1,new,5\n")
    freshlake.write("b.csv", f"{VERSIONED_HEADER}\ninsert,1,old,2\n")
    for _ in range(2):
        assert "from 5 to 2" in freshlake("ingest", "t", "a.csv", "b.csv", *FLAGS, code=1).stderr
        assert stored(freshlake) == [(1, "new")]


def test_the_files_of_a_feed_with_offsets_may_overlap(freshlake):
    header = f"{VERSIONED_HEADER},lsn\n"
    rows = ["insert,1,a,1,1\n", f"{POST},1,x,2,2\n", f"{PRE},1,a,2,3\n"]
    freshlake.write("a.csv", header + "".join(rows[:2]))
    freshlake.write("b.csv", header + "".join(rows))
    freshlake("ingest", "t", "a.csv", "b.csv", *FLAGS, "--offset-column", "lsn")
    assert stored(freshlake) == [(1, "x")]


def test_a_commit_version_means_nothing_with_another_op_column(freshlake):
    freshlake.write("in.csv", "id,v,op,_commit_version\n1,a,I,1\n1,a,D,1\n2,b,I,1\n3,c,I,0\n")
    freshlake("ingest", "t", "in.csv", "--key", "id", "--op-column", "op")
    assert stored(freshlake) == [(2, "b"), (3, "c")]

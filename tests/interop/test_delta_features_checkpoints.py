"""V2 checkpoints in each of their forms, made from the one that Spark wrote."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.delta_log import entries
from support.foreign import append, assert_only_read, writable_copy

PREFIX = f"{2:020}.checkpoint"
UUID = "80a083e8-7026-4e79-81be-64bd76c43a11"
IDS = [{"id": key} for key in range(10)]


@pytest.fixture
def table(shared, tmp_path):
    """Spark's table, with a checkpoint of version 2 that has two sidecars."""
    return writable_copy(shared / "delta/tables/v2-checkpoint-parquet/delta", tmp_path / "t")


def checkpoint_of(table):
    (path,) = table.glob(f"_delta_log/{PREFIX}.*.parquet")
    return path


def sidecars_of(table):
    return sorted(table.glob("_delta_log/_sidecars/*.parquet"))


def actions_in(path):
    rows = pq.read_table(path).to_pylist(maps_as_pydicts="strict")
    return [{kind: body for kind, body in row.items() if body is not None} for row in rows]


def replace_with_json(table, actions):
    checkpoint_of(table).unlink()
    text = "".join(json.dumps(action) + "\n" for action in actions)
    (table / f"_delta_log/{PREFIX}.{UUID}.json").write_text(text)


def uuid_parquet(table):
    """Leaves the checkpoint as Spark wrote it."""


def classic_name(table):
    checkpoint_of(table).rename(table / f"_delta_log/{PREFIX}.parquet")


def uuid_json(table):
    replace_with_json(table, actions_in(checkpoint_of(table)))


def sidecars_by_uri(table):
    actions = actions_in(checkpoint_of(table))
    for action in actions:
        if "sidecar" in action:
            name = action["sidecar"]["path"]
            action["sidecar"]["path"] = f"file:///before/a%20move/_delta_log/_sidecars/{name}"
    replace_with_json(table, actions)


def no_sidecars(table):
    actions = [action for action in actions_in(checkpoint_of(table)) if "sidecar" not in action]
    for sidecar in sidecars_of(table):
        actions += actions_in(sidecar)
        sidecar.unlink()
    replace_with_json(table, actions)


@pytest.mark.parametrize("has_hint", [True, False])
@pytest.mark.parametrize(
    "form", [uuid_parquet, classic_name, uuid_json, sidecars_by_uri, no_sidecars]
)
def test_a_checkpoint_stands_in_for_the_commits_before_it(freshlake, table, form, has_hint):
    append(table, pa.table({"id": [10]}))
    for entry in entries(table)[:3]:
        entry.unlink()
    if not has_hint:
        (table / "_delta_log/_last_checkpoint").unlink()
    form(table)

    assert freshlake.scan(table, "--version", 2, by="id") == IDS
    assert freshlake.scan(table, by="id") == [*IDS, {"id": 10}]
    filtered = freshlake("scan", table, "--where", "id = 9", "--stats")
    assert filtered.rows == [{"id": 9}]
    assert filtered.stats["files_pruned"] == 3
    changes = freshlake("changes", table, "--from", 3).rows
    assert [change["after"] for change in changes] == [{"id": 10}]


@pytest.mark.parametrize("is_missing", [True, False])
def test_a_bad_sidecar_never_costs_rows(freshlake, table, is_missing):
    sidecar = sidecars_of(table)[0]
    if is_missing:
        sidecar.unlink()
    else:
        sidecar.write_bytes(b"not Parquet")
    assert freshlake.scan(table, by="id") == IDS

    entries(table)[0].unlink()
    assert sidecar.name in freshlake("scan", table, code=1).stderr


def test_the_table_is_only_read(freshlake, table):
    assert_only_read(freshlake, table, "v2Checkpoint")

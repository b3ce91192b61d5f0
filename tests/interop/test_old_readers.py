"""The oldest readers that we claim, which run in an environment of their own, read our files."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import readers
from support.command import PATIENCE_SECONDS, REPO, Freshlake

# The encodings of values and levels that Spark's own Parquet writer uses.
SPARK_ENCODINGS = {"PLAIN", "RLE", "RLE_DICTIONARY", "DELTA_BINARY_PACKED", "DELTA_BYTE_ARRAY"}
ROWS = 10_000
NAMES = pa.table({"id": range(5), "name": ["Ann", None, "Robert", "Cy", "Dorothea"]})
SPARK_TABLES = {
    "names": [],
    "append": [],
    "primary-key": ["--key", "id"],
    "deduplicate": ["--key", "id", "--mode", "deduplicate"],
}


def every_type(seed):
    """Rows for several pages, with single nulls and runs of nulls in every column but `id`."""
    random = np.random.default_rng(seed)
    ids = np.arange(ROWS)
    longs = random.integers(-(2**63), 2**63, ROWS)
    micros = random.integers(-(10**15), 4 * 10**15, ROWS)
    texts = [f"{key}é" * (key % 7) for key in ids]
    # The first rows earn a column a dictionary, which the later ones overflow.
    growing = ["same" if key < 5000 else f"{key:01000}" for key in ids]
    point = pa.struct({"name": pa.string(), "x": pa.float64(), "tags": pa.list_(pa.string())})
    points = [{"name": text or None, "x": len(text) / 4, "tags": [text, None]} for text in texts]
    columns = {
        "boolean": pa.array(longs > 0),
        "byte": pa.array(longs.astype(np.int8)),
        "short": pa.array(longs.astype(np.int16)),
        "integer": pa.array(longs.astype(np.int32)),
        "long": pa.array(longs),
        "few_longs": pa.array(longs % 3),
        "float": pa.array(random.normal(size=ROWS).astype(np.float32)),
        "double": pa.array(random.normal(size=ROWS)),
        "few_doubles": pa.array(longs % 3 / 2),
        "decimal_9": pa.array([f"{key}.25" for key in ids]).cast(pa.decimal128(9, 2)),
        "decimal_18": pa.array(map(str, micros)).cast(pa.decimal128(18, 0)),
        "decimal_38": pa.array([f"{long}.5" for long in longs]).cast(pa.decimal128(38, 18)),
        "date": pa.array(ids.astype(np.int32) - 5000, pa.date32()),
        "timestamp": pa.array(micros, pa.timestamp("us", "UTC")),
        "timestamp_ntz": pa.array(micros, pa.timestamp("us")),
        "string": pa.array(texts),
        "few_strings": pa.array([["", "a", "éé"][key % 3] for key in ids]),
        "growing_strings": pa.array(growing),
        "growing_struct": pa.array([{"text": text} for text in growing]),
        "binary": pa.array([random.bytes(key % 9) for key in ids]),
        "few_binaries": pa.array([bytes(key % 3) for key in ids]),
        "struct": pa.array(points, point),
        "list": pa.array([[text, None, "x"][: len(text) % 4] for text in texts]),
        "structs": pa.array([[each, None] for each in points], pa.list_(point)),
        "map": pa.array([{text: text, "k": None} for text in texts], pa.map_("string", "string")),
    }
    is_null = (ids // 700 % 5 == 4) | (random.random(ROWS) < 0.1)
    positions = pa.array(ids, mask=is_null)
    return pa.table(columns).take(positions).add_column(0, "id", [ids])


def ingest(freshlake, name, rows, *flags):
    source = freshlake.folder / f"{len(list(freshlake.folder.glob('*.parquet')))}.parquet"
    pq.write_table(rows, source)
    freshlake("ingest", name, source, *flags)
    return freshlake.folder / name


def assert_same_rows(found, expected):
    """Compares in the types of `expected`, and names the columns that differ."""
    found = found.sort_by("id")
    expected = expected.sort_by("id")
    differing = [
        field.name
        for field in expected.schema
        if found[field.name].cast(field.type) != expected[field.name]
    ]
    assert differing == []


def encodings(table):
    found = set()
    for file in table.rglob("part-*.parquet"):
        for group in pq.read_metadata(file).to_dict()["row_groups"]:
            for column in group["columns"]:
                found.update(column["encodings"])
    return found


@pytest.fixture(scope="module")
def run_old():
    """Runs a script of `old_readers/` with that environment's interpreter."""
    default = REPO / "target/venv-old_readers/bin/python"
    python = Path(os.environ.get("FRESHLAKE_OLD_PYTHON", default)).absolute()
    if not python.is_file():
        pytest.fail(f"no Python at {python}: run `cargo xtask test`, or set FRESHLAKE_OLD_PYTHON")

    def run(script, output, *tables):
        done = subprocess.run(
            [python, REPO / "tests/interop/old_readers" / script, output, *tables],
            capture_output=True,
            check=False,
            cwd=output.parent,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(scope="module")
def spark_folder(binary, run_old, tmp_path_factory):
    """Holds each of `SPARK_TABLES`, and under `read/` its rows as one run of Spark read them."""
    freshlake = Freshlake(binary, tmp_path_factory.mktemp("spark"))
    tables = [
        ingest(freshlake, name, NAMES if name == "names" else every_type(seed=1), *flags)
        for name, flags in SPARK_TABLES.items()
    ]
    run_old("read_with_spark.py", freshlake.folder / "read", *tables)
    return freshlake.folder


@pytest.mark.parametrize("name", SPARK_TABLES)
def test_old_spark_reads_what_we_scan(binary, spark_folder, name):
    found = pq.read_table(spark_folder / "read" / name)
    assert_same_rows(found, readers.ours(binary)(spark_folder / name))


def test_we_write_only_encodings_that_spark_writes(freshlake):
    table = ingest(freshlake, "t", every_type(seed=1))
    assert encodings(table) <= SPARK_ENCODINGS


@pytest.mark.parametrize("mode", ["primary-key", "deduplicate"])
def test_old_polars_reads_what_we_scan(freshlake, binary, run_old, tmp_path, mode):
    table = ingest(freshlake, "t", every_type(seed=1), "--key", "id", "--mode", mode)
    ingest(freshlake, "t", every_type(seed=2).slice(4000, 500), "--no-compact")
    freshlake("delete", table, "--where", "id % 100 = 7")
    assert freshlake("info", table).rows[0]["deleted_rows"] > 0

    run_old("read_with_polars.py", tmp_path / "read.arrow", table)
    found = pa.ipc.open_file(tmp_path / "read.arrow").read_all()
    # Polars has no map type, and gives a list of entries.
    entries = pa.list_(pa.struct({"key": pa.string(), "value": pa.string()}))
    expected = readers.ours(binary)(table)
    maps = expected["map"].cast(entries)
    assert_same_rows(found, expected.drop_columns("map").append_column("map", maps))


@pytest.mark.parametrize("name", ["append", "primary-key", "deduplicate", "types"])
def test_compact_all_rewrites_the_first_releases_files(freshlake, tmp_path, name):
    table = shutil.copytree(REPO / "tests/fixtures/1" / name / "table", tmp_path / "t")
    old_files = set(table.rglob("part-*.parquet"))
    old_rows = freshlake("scan", table).stdout.splitlines()
    if name == "types":
        assert "DELTA_LENGTH_BYTE_ARRAY" in encodings(table)

    freshlake("compact", table, "--all")
    freshlake("vacuum", table, "--retain", "0s", "--force")
    assert old_files.isdisjoint(table.rglob("part-*.parquet"))
    assert "DELTA_LENGTH_BYTE_ARRAY" not in encodings(table)
    assert sorted(freshlake("scan", table).stdout.splitlines()) == sorted(old_rows)
    freshlake("verify", table)

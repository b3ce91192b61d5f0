"""What is particular to pyarrow, Polars, pandas, DuckDB and NumPy as sources and as outputs."""

import gc
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import freshlake

SHARING_MEMORY = {
    "pyarrow": lambda array: pa.table({"n": array}),
    "polars": lambda array: pl.DataFrame({"n": array}),
    "pandas": lambda array: pd.DataFrame({"n": array}, copy=False),
    "nested": lambda array: pa.table({"s": pa.StructArray.from_arrays([array], ["n"])}),
}


def rows(table):
    return sorted(table.view().scan().to_dicts(), key=lambda row: row["id"])


@pytest.mark.parametrize("source", SHARING_MEMORY)
@pytest.mark.parametrize("target", ["writer", "staging"])
def test_changing_a_numpy_array_after_write_changes_no_row(create, source, target):
    array = np.arange(1000)
    data = SHARING_MEMORY[source](array)
    table = create("s struct<n long>" if source == "nested" else "n long")

    sink = table.writer(manual_commits=True) if target == "writer" else table.stage()
    with sink:
        sink.write(data)
        array[:] = -1
        assert pa.table(data).flatten().column(0)[0].as_py() == -1, "the frame must share memory"
        if target == "staging":
            table.commit_staged([sink.finish()])

    stored = table.view().scan().to_arrow().flatten().column(0)
    assert sorted(stored.to_pylist()) == list(range(1000))


def test_a_stream_may_reuse_one_array_for_its_batches(create):
    array = np.zeros(2, dtype=np.int64)

    def batches():
        for number in range(3):
            array[:] = number
            yield pa.record_batch({"id": array})

    table = create("id long")
    table.write(pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches()))
    assert [row["id"] for row in rows(table)] == [0, 0, 1, 1, 2, 2]


def test_output_outlives_its_writer(create):
    with create("id long").writer() as writer:
        writer.write([{"id": 7}])
        output = writer.view().scan().to_arrow()
    del writer
    gc.collect()
    assert output.to_pylist() == [{"id": 7}]


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.record_batch({"name": ["a"], "id": [1]}),
        lambda: pa.table({"id": pa.array([1], pa.uint8()), "name": pa.array(["a"], "string_view")}),
        lambda: pa.table({"id": [1], "name": pa.array(["a"]).dictionary_encode()}),
        lambda: pl.LazyFrame({"id": [1], "name": ["a"]}),
        lambda: pl.DataFrame({"id": [1], "name": pl.Series(["a"], dtype=pl.Categorical)}),
        lambda: pd.DataFrame({"id": [1], "name": pd.Categorical(["a"])}),
        lambda: pd.DataFrame({"id": [1], "name": ["a"]}).set_index("id"),
        lambda: pd.DataFrame({"id": [1], "name": ["a"]}).set_index("id", drop=False),
        lambda: pd.DataFrame({"id": [1], "name": ["a"]}).set_index(["name", "id"]),
        lambda: pd.DataFrame({"id": [1], "name": ["a"]}, index=[41]),
        lambda: duckdb.connect().sql("select 1 as id, 'a' as name"),
    ],
    ids=[
        "record-batch",
        "unsigned-and-view",
        "dictionary",
        "polars-lazy",
        "polars-categorical",
        "pandas-categorical",
        "pandas-index",
        "pandas-index-and-column",
        "pandas-multi-index",
        "pandas-unnamed-index",
        "duckdb",
    ],
)
def test_other_shapes_of_input_give_the_same_row(create, make):
    table = create("id long, name string")
    assert table.write(make()) == 1
    assert rows(table) == [{"id": 1, "name": "a"}]


def test_each_missing_value_of_pandas_is_null(create):
    frame = pd.DataFrame(
        {
            "id": [1, 2],
            "n": [5, np.nan],
            "masked": pd.array([2**63 - 1, pd.NA], dtype="Int64"),
            "name": ["a", np.nan],
            "at": pd.to_datetime(["2024-01-01", None]),
        }
    )
    table = create("id long, n long, masked long, name string, at timestamp_ntz")
    table.write(frame)
    assert rows(table) == [
        {"id": 1, "n": 5, "masked": 2**63 - 1, "name": "a", "at": datetime(2024, 1, 1)},
        {"id": 2, "n": None, "masked": None, "name": None, "at": None},
    ]


def test_pandas_holds_a_list_as_a_numpy_array(create):
    table = create("id long, tags array<long>")
    table.write(pa.table({"id": [1], "tags": [[1, 2]]}).to_pandas())
    assert rows(table) == [{"id": 1, "tags": [1, 2]}]


def test_a_pandas_column_of_mixed_objects_is_refused(create):
    with pytest.raises(freshlake.InputError, match="name"):
        create("name string").write(pd.DataFrame({"name": ["a", 1]}))


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, pd.DataFrame])
def test_a_frame_gives_a_new_table_its_schema(create, make):
    table = create(make({"id": [1], "name": ["a"]}))
    assert table.schema.types == {"id": "long", "name": "string"}
    assert table.view().scan().count() == 0


def test_a_scan_is_an_arrow_stream_that_can_be_read_again(create, orders):
    scan = orders.view().scan("id < 3", columns="id")
    assert pa.schema(scan).names == ["id"]
    assert sorted(pa.table(scan)["id"].to_pylist()) == [1, 2]
    assert duckdb.connect().sql("select sum(id) from scan").fetchall() == [(3,)]

    copy = create("id long")
    copy.write(scan)
    assert rows(copy) == [{"id": 1}, {"id": 2}]


def test_a_lazy_frame_of_a_table_can_be_written_to_it(orders):
    orders.write(orders.view().lazy().with_columns(pl.col("amount") + 1))
    assert [row["amount"] for row in rows(orders)] == [11, 21, 31]


@pytest.mark.parametrize("kind", ["string", "date", "array<long>", "variant"])
def test_a_pandas_column_of_only_nan_fits_any_type(create, kind):
    table = create(f"id long, v {kind}")
    table.write(pd.DataFrame({"id": [1], "v": [np.nan]}))
    assert rows(table) == [{"id": 1, "v": None}]

"""Every Delta type goes in from each library, and comes out to each as it went in."""

from math import isnan

import deltalake
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from delta_types import NESTED, SCALARS, exact

CASES = SCALARS + NESTED


def dicts(case):
    return [{"id": number, "v": value} for number, value in enumerate(case.values)]


def arrow(case):
    return pa.Table.from_pylist(dicts(case), pa.schema({"id": pa.int64(), "v": case.arrow}))


def pandas_objects(case):
    return pd.DataFrame({"id": range(len(case.values)), "v": pd.Series(case.values, dtype=object)})


SOURCES = {
    "dicts": dicts,
    "pyarrow": arrow,
    "polars": lambda case: pl.DataFrame(arrow(case)),
    "pandas-arrow": lambda case: arrow(case).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas-objects": pandas_objects,
}


def from_arrow(table):
    return table.to_pylist(maps_as_pydicts="strict")


def values(rows):
    return exact([row["v"] for row in sorted(rows, key=lambda row: row["id"])])


def assert_every_output_has(view, expected):
    scan = view.scan()
    assert values(scan.to_dicts()) == expected
    assert values(from_arrow(scan.to_arrow())) == expected
    assert values(from_arrow(scan.to_polars().to_arrow())) == expected
    assert values(from_arrow(pa.table(scan.to_pandas()))) == expected
    assert values(from_arrow(view.lazy().collect().to_arrow())) == expected


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.delta)
def test_round_trip(create, case, source):
    expected = case.values
    if source == "pandas-objects":
        expected = [None if isinstance(v, float) and isnan(v) else v for v in expected]

    table = create(f"id long, v {case.delta}")
    with table.writer(manual_commits=True) as writer:
        assert writer.write(SOURCES[source](case)) == len(expected)
        assert_every_output_has(writer.view(), exact(expected))
    assert_every_output_has(table.view(), exact(expected))

    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table.location))
    outside = pa.table(query.execute("select * from t").read_all())
    assert values(from_arrow(outside)) == exact(expected)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("case", SCALARS, ids=lambda case: case.delta)
def test_each_library_gets_the_columns_type(create, case, rows):
    table = create(f"id long, v {case.delta}")
    table.write(dicts(case)[:rows])

    scan = table.view().scan()
    assert scan.schema.types == {"id": "long", "v": case.delta}
    assert scan.to_arrow().schema.field("v").type == case.arrow
    assert scan.to_pandas()["v"].dtype == pd.ArrowDtype(case.arrow)
    assert scan.to_polars().schema == pl.DataFrame(arrow(case)).schema


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.delta)
def test_an_arrow_schema_gives_the_same_columns_as_text(create, case):
    from_text = create(f"id long, v {case.delta}")
    assert create(arrow(case).schema).schema.types == from_text.schema.types


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.delta)
def test_sliced_and_chunked_arrow_keeps_its_rows(create, case):
    whole = arrow(case)
    table = create(f"id long, v {case.delta}")
    table.write(pa.concat_tables([whole.slice(1), whole.slice(0, 0), whole.slice(0, 1)]))
    assert values(table.view().scan().to_dicts()) == exact(case.values)

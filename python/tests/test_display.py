"""What a prompt and a notebook show."""

import pyarrow as pa
import pytest

import freshlake

SHOWN = {
    "table": lambda table: table,
    "view": lambda table: table.view(),
    "scan": lambda table: table.view().scan(),
    "rows": lambda table: table.view().scan().collect(),
}


def test_a_repr_names_the_class_and_tells_of_the_object(orders):
    with orders.writer() as writer, orders.stage() as staging:
        staging.write({"id": key} for key in range(17))
        for value, detail in [
            (orders, orders.location),
            (orders.schema, "amount"),
            (orders.view(), "version"),
            (orders.view().scan(columns="amount"), "amount"),
            (orders.view().scan().collect(), "3"),
            (writer, orders.location),
            (staging.finish(), "17"),
        ]:
            assert type(value).__name__ in repr(value)
            assert detail in repr(value)
    assert "amount" in repr(freshlake.col("amount") > 5)


@pytest.mark.parametrize("shown", SHOWN)
def test_html_escapes_names_types_and_values(tmp_path, shown):
    schema = pa.schema({"<script>": pa.string(), "list": pa.list_(pa.int64())})
    table = freshlake.Table.create(tmp_path / "<script>", schema)
    table.write([{"<script>": "<script>&"}])

    html = SHOWN[shown](table)._repr_html_()
    assert "<script>" not in html
    assert "<th>&lt;script&gt;" in html
    assert "array&lt;long&gt;" in html
    assert "<td>&lt;script&gt;&amp;</td><td><i>null</i></td>" in html


@pytest.mark.parametrize("shown", SHOWN)
def test_html_shows_only_the_start_of_long_tables_and_values(create, shown):
    table = create("text string")
    table.write([{"text": "x" * 1000}] * 200)

    html = SHOWN[shown](table)._repr_html_()
    assert 0 < html.count("x…</td>") <= 50
    assert "x" * 100 not in html

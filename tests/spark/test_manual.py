"""The examples of the manual's page on Spark run, in their order."""

import re
from pathlib import Path

import outside

PAGE = Path(__file__).parents[2] / "docs" / "spark.md"


def test_the_examples_write_what_the_page_says(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"spark": spark}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE):
        exec(compile(block, PAGE.name, "exec"), names)  # noqa: S102

    assert outside.rows(tmp_path / "lake" / "orders") == [
        {"id": 1, "status": "paid", "revision": 2},
        {"id": 2, "status": "open", "revision": 1},
    ]

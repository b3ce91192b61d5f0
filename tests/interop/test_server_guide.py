"""The Python examples of `docs/server.md` work as they are written."""

import re
from dataclasses import replace

from support import manual
from support.clients import Flight

GUIDE_URL = "grpc://127.0.0.1:8815"


def test_the_examples_run_in_order_against_an_empty_lake(server, tmp_path, monkeypatch):
    blocks = [block for block in manual.blocks("docs/server.md") if block.language == "python"]
    assert any(GUIDE_URL in block.code for block in blocks)
    monkeypatch.chdir(tmp_path)

    variables = {}
    for block in blocks:
        # An example with any other address would reach a server that is not the test's.
        assert not re.search(r"://|:8815", block.code.replace(GUIDE_URL, "")), block.code
        example = replace(block, code=block.code.replace(GUIDE_URL, server.url))
        manual.run_python(example, variables)

    assert server.connect(Flight).tables()
    assert server.counters()["rows_written"] > 0

"""The Python examples of `docs/server.md` work as they are written."""

import re

from support.clients import Flight
from support.command import REPO

GUIDE_URL = "grpc://127.0.0.1:8815"


def test_the_examples_run_in_order_against_an_empty_lake(server, tmp_path, monkeypatch):
    guide = (REPO / "docs/server.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```$", guide, flags=re.MULTILINE | re.DOTALL)
    assert any(GUIDE_URL in code for code in blocks)
    monkeypatch.chdir(tmp_path)

    namespace = {}
    for number, code in enumerate(blocks, 1):
        # An example with any other address would reach a server that is not the test's.
        assert not re.search(r"://|:8815", code.replace(GUIDE_URL, "")), code
        example = compile(code.replace(GUIDE_URL, server.url), f"example {number}", "exec")
        exec(example, namespace)  # noqa: S102 (the guide's code is what is tested)

    assert server.connect(Flight).tables()
    assert server.counters()["rows_written"] > 0

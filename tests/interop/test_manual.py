"""The shell and Python examples of the manual run as they are written.

Each page runs in a folder of its own, which has a copy of `samples/`. Its blocks run in their
order. The Python blocks share their variables, while each shell block has a new shell. A block
that cannot run here has `<!-- not run here: REASON -->` on the line before it. A page that needs a
server gets it from `support/manual_setups.py`. The Rust blocks are doctests.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import pytest
from support import manual, readers
from support.command import PATIENCE_SECONDS, REPO
from support.manual_setups import SETUPS

# A URL or a fixed port. Left as it is, it would reach a server that is not the test's.
ADDRESS = re.compile(r"\b(?!file:)\w+://(?!REPLACED)\S*|(?:localhost|\d+(?:\.\d+){3}):[1-9]\d*")
# These build or install something, and so change the machine outside the test's folder.
INSTALLER = re.compile(r"^(?:\w+=(?:\"[^\"]*\"|\S*) +)*(?:cargo|pip|sudo|systemctl) ", re.MULTILINE)


def examples(page):
    """The blocks of a page that are run here."""
    blocks = manual.blocks(page)
    return [each for each in blocks if each.language in ("sh", "python") and not each.is_exempt]


def substituted(code, replacements):
    for old, new in replacements.items():
        code = code.replace(old, new)
    return code


def confined(block, replacements):
    """The block with the test's own addresses. It fails if the block would reach anything else."""
    rest = substituted(block.code, dict.fromkeys(replacements, "REPLACED"))
    outside = ADDRESS.search(rest) or INSTALLER.search(rest)
    if outside:
        advice = "give the page a set-up that replaces it, or mark the block as not run here"
        pytest.fail(f"{block} has `{outside[0].strip()}`: {advice}", pytrace=False)
    return replace(block, code=substituted(block.code, replacements))


@pytest.fixture
def run_shell():
    """Runs a shell block. What it leaves in the background is killed at the end of the page."""
    shells = []

    def run(block):
        command = ["bash", "-e", "-x", "-o", "pipefail", "-c", block.code]
        shell = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        shells.append(shell)
        code = shell.wait(PATIENCE_SECONDS)
        if code != 0:
            pytest.fail(f"{block} ended with exit code {code}", pytrace=False)

    yield run
    for shell in shells:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


@pytest.mark.parametrize("page", [page for page in manual.pages() if examples(page)])
def test_the_examples_run_in_order(page, run_shell, binary, tmp_path, monkeypatch, request):
    shutil.copytree(REPO / "samples", tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    for program in (Path(sys.executable), binary):
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    # DuckDB's default connection would download the Delta extension.
    monkeypatch.setattr(duckdb, "sql", readers.duckdb_connection().sql)

    replacements = SETUPS[page](request) if page in SETUPS else {}
    blocks = [confined(block, replacements) for block in examples(page)]

    variables = {"__name__": "__main__"}
    for block in blocks:
        if block.language == "sh":
            run_shell(block)
        else:
            manual.run_python(block, variables)

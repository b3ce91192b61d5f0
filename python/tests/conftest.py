"""The package under test is the one on `PYTHONPATH`, and the command is `FRESHLAKE_BIN`."""

import itertools
import os
import subprocess
import sys
import textwrap

import pytest

import freshlake

# Only a hang reaches this.
TIMEOUT_SECONDS = 120


@pytest.fixture
def create(tmp_path):
    """Creates a table in a folder of its own, with the arguments of `Table.create`."""
    numbers = itertools.count()

    def create(schema, **options):
        return freshlake.Table.create(tmp_path / f"table-{next(numbers)}", schema, **options)

    return create


@pytest.fixture
def orders(create):
    """A keyed table that has three rows at version 1."""
    table = create("id long, status string, amount integer", key="id")
    table.write(
        [
            {"id": 1, "status": "open", "amount": 10},
            {"id": 2, "status": "paid", "amount": 20},
            {"id": 3, "status": None, "amount": 30},
        ]
    )
    return table


@pytest.fixture
def start_python(tmp_path):
    """Starts a script with pipes to it. One that outlives the test is killed."""
    processes = []

    def start(script, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", textwrap.dedent(script), *map(str, arguments)],
            cwd=tmp_path,
            env=_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run_python(start_python):
    """Runs a script that must succeed, and gives the lines that it printed."""

    def run(script, *arguments):
        process = start_python(script, *arguments)
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == 0, output + errors
        return output.splitlines()

    return run


@pytest.fixture
def run_command():
    """Runs the `freshlake` command, which must succeed, and gives what it printed."""

    def run(*arguments):
        command = [os.environ["FRESHLAKE_BIN"], *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def _environment():
    """A script runs in another folder, where a relative `PYTHONPATH` would not find the package."""
    folder = os.path.dirname(os.path.dirname(os.path.abspath(freshlake.__file__)))
    return {**os.environ, "PYTHONPATH": folder}

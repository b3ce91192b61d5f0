"""The fixtures that any test may use. What they are built from is in `support/`."""

import os
from pathlib import Path

import pytest
from support.command import REPO, Freshlake


@pytest.fixture(scope="session")
def binary():
    """The path of the `freshlake` binary under test."""
    path = Path(os.environ.get("FRESHLAKE_BIN", REPO / "target/debug/freshlake")).resolve()
    if not path.is_file():
        pytest.fail(f"no binary at {path}: run `cargo xtask test`, or set FRESHLAKE_BIN")
    return path


@pytest.fixture
def freshlake(binary, tmp_path):
    """Runs the binary in the test's folder, and kills what is still running at the end."""
    runner = Freshlake(binary, tmp_path)
    yield runner
    for process in runner.started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def shared():
    """The folder of real-world data that lies beside the checkout."""
    path = REPO.parent / "shared" / "data"
    if not path.is_dir():
        reason = f"the data folder {path} is absent"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return path

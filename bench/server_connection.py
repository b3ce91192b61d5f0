"""A connection through ADBC to a command that speaks Flight SQL, and its latencies."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from adbc_driver_flightsql import dbapi
from measure import Failure
from results import Sample

ANNOUNCEMENT = re.compile(r"Flight SQL at (grpc://[\d.]+:\d+)\s")
PATIENCE_S = 120


def wait_until(condition: Callable[[], bool], patience_s: float = PATIENCE_S) -> bool:
    """Whether the condition came to hold in time."""
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@contextmanager
def connected(*command: str | Path) -> Iterator[dbapi.Cursor]:
    """Run the command on a free port of loopback, until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "stderr"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*command, "--listen", "127.0.0.1:0"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=file,
            )
        try:
            url = announced_url(process, log)
            with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
                yield cursor
        finally:
            if process.poll() is not None:
                print(log.read_text(), file=sys.stderr)
            process.kill()  # Whatever it has acknowledged must be there without a clean stop.
            process.wait()


def announced_url(process: subprocess.Popen[bytes], log: Path) -> str:
    wait_until(lambda: process.poll() is not None or bool(ANNOUNCEMENT.search(log.read_text())))
    if found := ANNOUNCEMENT.search(log.read_text()):
        return found[1]
    raise Failure(f"the server did not start: {log.read_text()}")


def percentiles(seconds: list[float]) -> Sample:
    """Without interpolation, as `quantile` in `src/measure.rs` has it."""
    ordered = sorted(seconds)
    shares = {"median_ms": 0.5, "p99_ms": 0.99}
    return {key: 1000 * ordered[int(len(ordered) * share)] for key, share in shares.items()}

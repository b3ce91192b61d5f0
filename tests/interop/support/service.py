"""An ingest that runs until it is stopped, and what can be seen of it from outside."""

import json
import re
import signal
import time
from contextlib import closing
from http.client import HTTPConnection

from support.command import PATIENCE_SECONDS, Outcome
from support.delta_log import entries

QUICK = ["--poll-interval", "20ms", "--commit-interval", "50ms"]
METRICS_ANNOUNCEMENT = re.compile(r"metrics at http://127\.0\.0\.1:(\d+)/metrics")


class Service:
    """Runs `freshlake ingest TABLE ...`. Its stderr goes to a file, so no pipe can fill up."""

    def __init__(self, freshlake, table, *args):
        self.freshlake = freshlake
        self.table = table
        self.versions_at_start = self.versions()
        self.log = freshlake.folder / f"stderr-{len(freshlake.started)}"
        with self.log.open("wb") as log:
            self.process = freshlake.start("ingest", table, *args, stderr=log, bufsize=0)

    def versions(self):
        """How many versions the table has, if it is a local one."""
        return len(entries(self.freshlake.folder / self.table))

    @property
    def stderr(self):
        """The lines that are whole so far."""
        return self.log.read_bytes().rpartition(b"\n")[0].decode()

    def wait_until(self, condition):
        def holds():
            assert self.process.poll() is None, f"exit {self.process.returncode}: {self.stderr}"
            return condition()

        self.freshlake.wait_until(holds, pause_seconds=0.05)

    def wait_for_count(self, count, *flags):
        """Waits until the table is there and has so many rows."""
        command = ["scan", self.table, "--count", *flags]
        self.wait_until(lambda: self.freshlake(*command, code=None).stdout == f"{count}\n")

    def wait(self, code=0):
        """Waits for the end, and asserts the exit code."""
        self.process.wait(PATIENCE_SECONDS)
        assert "panicked at" not in self.stderr, self.stderr
        assert self.process.returncode == code, self.stderr
        return Outcome(code, self.process.stdout.read(), self.stderr)

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.wait()

    def kill_at_a_seeded_moment(self, rng, versions=1):
        """Kills the run somewhere in its commit cycle, once it has made so many versions.

        On a busy machine a run that does not follow may have ended first, which is just as safe.
        """
        wanted = self.versions_at_start + versions
        self.freshlake.wait_until(
            lambda: self.versions() >= wanted or self.process.poll() is not None, 0.002
        )
        time.sleep(rng.uniform(0, 0.04))
        self.process.kill()
        assert self.process.wait() in (-signal.SIGKILL, 0), self.stderr

    def get(self, path):
        """The status and body of an answer from the server of `--metrics 127.0.0.1:0`."""
        self.wait_until(lambda: METRICS_ANNOUNCEMENT.search(self.stderr))
        return get_from_announced(self.stderr, path)

    def metrics(self):
        """Each metric's value, by its name without `freshlake_ingest_`."""
        status, body = self.get("/metrics")
        assert status == 200, body
        samples = re.findall(r"^freshlake_ingest_(\w+) (\S+)$", body, re.MULTILINE)
        return {name: float(value) for name, value in samples}


def get_from_announced(log, path):
    """The status and body of an answer from the metrics server that this log announces."""
    port = int(METRICS_ANNOUNCEMENT.search(log)[1])
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def follow(freshlake, table, *args):
    """Starts `--follow`, with intervals so short that a test hardly waits."""
    return Service(freshlake, table, *args, "--follow", *QUICK)


def deliver(freshlake, name, content):
    """Saves a file as a careful producer would: under another name, until it is whole."""
    return freshlake.write(f"{name}.tmp", content).rename(freshlake.folder / name)


def append(path, content):
    with path.open("ab") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def log_records(stderr):
    """The fields of each line of `--log-format json`, every one of which must be an object."""
    records = [json.loads(line) for line in stderr.splitlines()]
    return [record | record.get("fields", {}) for record in records]

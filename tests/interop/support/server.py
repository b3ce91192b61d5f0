"""A process that answers Flight SQL: `freshlake serve`, or another command with `--listen`."""

import json
import re
import signal

from support.clients import Flight
from support.command import PATIENCE_SECONDS

# With these flags, inserted rows stay uncommitted for as long as a test takes.
HOLDING_LOG = ["--store", "log:logs", "--commit-interval", "1h"]
ANNOUNCEMENT = re.compile(r"Flight SQL at (grpc(?:\+tls)?://127\.0\.0\.1:\d+)\n")


class Server:
    """It listens on a free port of loopback. Its stderr goes to a file, so no pipe can fill up."""

    def __init__(self, freshlake, *args):
        self.freshlake = freshlake
        self.lake = freshlake.folder / "lake"
        self.clients = []
        self.monitor = None
        self.log = freshlake.folder / f"stderr-{len(freshlake.started)}"
        with self.log.open("wb") as log:
            self.process = freshlake.start(*args, "--listen", "127.0.0.1:0", stderr=log)
        self.wait_until(lambda: ANNOUNCEMENT.search(self.stderr))
        self.url = ANNOUNCEMENT.search(self.stderr)[1]

    @property
    def stderr(self):
        return self.log.read_text()

    def connect(self, driver, **credentials):
        """A new connection, by one of the classes in `support.clients`."""
        self.clients.append(driver(self.url, **credentials))
        return self.clients[-1]

    def counters(self):
        """The answer to the action `Counters`, from a server that needs no token."""
        if self.monitor is None:
            self.monitor = self.connect(Flight)
        [answer] = self.monitor.action("Counters")
        return json.loads(answer)

    def wait_until(self, condition):
        def holds():
            assert self.process.poll() is None, f"exit {self.process.returncode}: {self.stderr}"
            return condition()

        self.freshlake.wait_until(holds, pause_seconds=0.01)

    def wait_for_counter(self, name, value):
        self.wait_until(lambda: self.counters()[name] == value)

    def stop(self):
        """Asks it to end, and asserts that it ends well. Its clients stay connected meanwhile."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.stderr

    def kill(self):
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL, self.stderr

    def close(self):
        # With the process gone, no client can wait for it.
        self.process.kill()
        self.process.wait()
        for client in self.clients:
            client.close()
        assert "panicked at" not in self.stderr, self.stderr

"""Folders of JSON lines as input: for a Spark stream, and for a running `freshlake ingest`."""

import json
import os
import subprocess
import threading
import time

import freshlake


def deliver(folder, number, rows):
    """Adds a file to a folder, all at once."""
    folder.mkdir(exist_ok=True)
    draft = folder.with_suffix(".draft")
    draft.write_text("".join(json.dumps(row) + "\n" for row in rows))
    # Spark takes files in the order of their times, which must not tie.
    os.utime(draft, (number + 1, number + 1))
    draft.rename(folder / f"{number:05}.jsonl")


class Ingest:
    """Runs `ingest --follow`, and keeps giving it files. File `n` has the rows `make_rows(n)`."""

    def __init__(self, table, folder, make_rows):
        self.table = table
        self.folder = folder
        self.make_rows = make_rows
        self.rows = []
        self.stopping = threading.Event()
        self.feeder = threading.Thread(target=self.feed)

    def __enter__(self):
        self.folder.mkdir()
        command = [os.environ["FRESHLAKE_BIN"], "ingest", self.table, self.folder, "--follow"]
        pace = ["--poll-interval", "200ms", "--commit-interval", "200ms"]
        self.process = subprocess.Popen([*command, *pace, "--format", "jsonl"])
        self.feeder.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.feeder.join()
        self.process.kill()
        self.process.wait()

    def feed(self):
        number = 0
        while number == 0 or not self.stopping.wait(0.5):
            rows = self.make_rows(number)
            deliver(self.folder, number, rows)
            self.rows.extend(rows)
            number += 1

    def wait_for_rows(self):
        """Waits until the table has the last row so far, which nothing else may replace."""
        deadline = time.monotonic() + 120
        while not self.rows:
            assert self.feeder.is_alive()
            time.sleep(0.05)

        last = freshlake.col("id") == self.rows[-1]["id"]
        table = freshlake.Table.open(self.table)
        while not table.view().scan(last).count():
            assert self.process.poll() is None, "the ingest has ended"
            assert time.monotonic() < deadline, "the ingest has not committed its rows"
            time.sleep(0.1)

    def finish(self):
        """Ends the ingest once it has committed every file."""
        self.stopping.set()
        self.feeder.join()
        self.wait_for_rows()
        self.process.terminate()
        assert self.process.wait(timeout=120) == 0

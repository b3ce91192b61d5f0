"""Take one measurement in a process of its own.

Nothing here imports Arrow: on Linux a child's peak memory starts from its parent's.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from results import Sample

HERE = Path(__file__).resolve().parent
TIMEOUT_S = 3600


class Failure(Exception):
    """A measurement gave no figures."""


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    program = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from error
    if done.returncode != 0:
        last_lines = (done.stderr.strip() or done.stdout.strip()).splitlines()[-10:]
        raise Failure("\n".join([f"{program} exited with {done.returncode}", *last_lines]))
    return done.stdout.strip()


def figures(*command: str | Path, env: dict[str, str] | None = None) -> Sample:
    """The JSON object on the last line that a command prints."""
    line = output(*command, env=env).rpartition("\n")[2]
    try:
        sample = json.loads(line)
    except ValueError:
        sample = None
    if not isinstance(sample, dict):
        raise Failure(f"expected a JSON object, got {line!r}")
    return sample


def timed_with_last_line(*command: str | Path) -> tuple[Sample, str]:
    """The wall time and the peak memory of a whole process, and its last line on stderr."""
    start = time.perf_counter()
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise Failure(str(error)) from error
    with process:
        assert process.stderr
        last_lines = process.stderr.read().decode(errors="replace").splitlines()[-10:]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start

    if process.returncode != 0:
        program = Path(command[0]).name
        raise Failure("\n".join([f"{program} exited with {process.returncode}", *last_lines]))
    sample = {"seconds": seconds, "peak_rss_mb": usage.ru_maxrss // 1024}  # Linux: KiB
    return sample, last_lines[-1] if last_lines else ""


def timed_process(*command: str | Path) -> Sample:
    sample, _ = timed_with_last_line(*command)
    return sample


def with_rate(sample: Sample, rows: int) -> Sample:
    return sample | {"rows": rows, "rows_per_s": rows / sample["seconds"]}


@dataclass(frozen=True)
class Bench:
    """The measurements on the workloads of one scale."""

    bin_dir: Path
    work_dir: Path
    scale: float

    def generated(self, name: str, script: str, *arguments: str | Path) -> Path:
        """A workload's folder, which the script generates on first use."""
        folder = self.work_dir / f"{name}-{self.scale:g}"
        if not (folder / "rows.json").exists():
            print(f"generating {folder.name}", file=sys.stderr)
            output(sys.executable, HERE / script, *arguments, folder)
        return folder

    def data(self) -> Path:
        """The main workload's folder."""
        return self.generated("scale", "workload.py", "--scale", str(self.scale))

    def mixed_data(self) -> Path:
        return self.generated("mixed", "mixed_workload.py", "--scale", str(self.scale))

    def long_data(self) -> Path:
        return self.generated("long", "long_workload.py", self.data())

    def rule_data(self, workload: str) -> Path:
        """The folder of one merge rule's workload. All of them are generated on first use."""
        folder = self.data() / "rules"
        if not (folder / "complete").exists():
            print("generating the workloads of the merge rules", file=sys.stderr)
            output(sys.executable, HERE / "rule_workload.py", self.data(), folder)
        return folder / workload

    def peer(self, name: str, data: Path, *flags: str) -> Sample:
        return figures(sys.executable, HERE / "peers.py", name, data, *flags)

    def library(self, *arguments: str | Path) -> Sample:
        sample = figures(self.bin_dir / "freshlake-bench", *arguments)
        return {"correct": False} | sample  # An unchecked result does not pass.

    def package_environment(self) -> dict[str, str]:
        """The environment in which Python imports the package of this build."""
        folder = self.bin_dir / "python"
        if not (folder / "freshlake").is_dir():
            raise Failure(f"{folder} has no package; `cargo xtask bench` lays it out")
        return os.environ | {"PYTHONPATH": str(folder)}

    def package(self, script: str, *arguments: str | Path, python: str = sys.executable) -> Sample:
        """The figures of a script that imports the package."""
        return figures(python, HERE / script, *arguments, env=self.package_environment())

    def synthetic(self, name: str) -> Sample:
        program = self.bin_dir / "freshlake-bench"
        return figures(program, "synthetic", name, self.work_dir, str(self.scale))

    def extra(self, name: str) -> Sample:
        return figures(self.bin_dir / "freshlake-bench", "extra", name, self.data())

    def rule(self, rule: str, workload: str) -> Sample:
        return self.library("rule", rule, self.rule_data(workload))

    def paimon_rule(self, rule: str) -> Sample:
        return figures(sys.executable, HERE / "rule_peers.py", rule, self.rule_data(rule))

    def cli(self, mode: str, *flags: str) -> Sample:
        """Time the upserts as one `ingest` process, which starts with a cold index."""
        data, cli = self.data(), self.bin_dir / "freshlake"
        rows = json.loads((data / "rows.json").read_text())
        changes = sorted(data.glob("changes-*.parquet"))
        columns = ["--op-column", "op", "--offset-column", "offset"]
        with tempfile.TemporaryDirectory(dir=data) as folder:
            table, keyed = Path(folder) / "table", ["--key", "id", "--mode", mode]
            output(cli, "ingest", table, data / "base.parquet", *keyed, *columns)
            start = time.perf_counter()
            output(cli, "ingest", table, *changes, *columns, *flags)
            seconds = time.perf_counter() - start
            count = output(cli, "scan", table, "--count")
        return {
            "upsert_rows_per_s": round(sum(rows[path.name] for path in changes) / seconds),
            "correct": count == str(rows["final.parquet"]),
        }

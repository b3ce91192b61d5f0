"""The measurements of the `ingest` extra: text files through the command line, beside DuckDB."""

import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from measure import HERE, Bench, figures, output, timed_process
from results import Sample
from text_cases import Case


def repeat_rows(source: Path, target: Path, times: int) -> None:
    with open(source, "rb") as rows, open(target, "wb") as file:
        if source.suffix == ".csv":
            file.write(rows.readline())
        first_row = rows.tell()
        for _ in range(times):
            rows.seek(first_row)
            shutil.copyfileobj(rows, file)


def line_count(path: Path) -> int:
    with open(path, "rb") as file:
        return sum(1 for _ in file)


@dataclass(frozen=True)
class TextBench:
    bench: Bench
    # DuckDB's last result for each case, which ours must equal.
    references: dict[str, Sample] = field(default_factory=dict)

    def data(self) -> Path:
        """The files' folder, generated on first use."""
        scale = self.bench.scale
        folder = self.bench.work_dir / f"text-{scale:g}"
        if not (folder / "complete").exists():
            print(f"generating the text files at scale {scale:g}", file=sys.stderr)
            output(sys.executable, HERE / "text_workload.py", folder, str(scale))
        return folder

    def duckdb(self, case: Case) -> Sample:
        sample = figures(sys.executable, HERE / "text_duckdb.py", "copy", case.name, self.data())
        self.references[case.name] = sample
        return sample | {"correct": True}

    def ours(self, case: Case, times: int = 1) -> Sample:
        """Ingest the case's rows, so many times over, into a new table with default settings."""
        with tempfile.TemporaryDirectory(dir=self.data()) as name:
            scratch = Path(name)
            file = self.data() / case.file
            if times > 1:
                repeat_rows(file, scratch / case.file, times)
                file = scratch / case.file

            table = scratch / "table"
            rejects = scratch / "rejects.jsonl"
            flags = case.flags() + (["--rejects", str(rejects)] if case.has_bad_rows else [])
            sample = timed_process(self.bench.bin_dir / "freshlake", "ingest", table, file, *flags)

            found = figures(sys.executable, HERE / "text_duckdb.py", "check", case.name, table)
            is_correct = self.equals_reference(case, found, times)
            if case.has_bad_rows:
                is_correct &= found["rows"] + line_count(rejects) == line_count(file) - 1
        return sample | {"rows": found["rows"], "correct": is_correct}

    def equals_reference(self, case: Case, found: Sample, times: int) -> bool:
        reference = self.references.get(case.name) or self.duckdb(case)
        return all(found[key] == times * reference[key] for key in ("rows", "checksum"))

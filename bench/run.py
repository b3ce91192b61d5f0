"""Run Freshlake and its peers on the same workloads, and print figures and ratios as Markdown.

Only the chosen extras run, with the chosen peers beside those that have any. `main` is the main
workload with every default, and `--extras none` runs that alone.

Exits with 1 if a measurement fails or a result of ours is wrong; a missed target is only shown.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import report
from measure import Bench, Failure
from plan import EXTRAS, MAIN, Choice, plan
from results import (
    BARE_DRAIN,
    COMPARED_RULES,
    FLOOR,
    KAFKA_FORMATS,
    LONG,
    MERGE_LOOP,
    MIXED,
    MODES,
    PEERS,
    SPARK,
    Results,
    Sample,
    bare_consumer,
    kafka_loop,
    ours,
    paimon_with,
    peer_on,
)

ALL_PEERS = [*PEERS, FLOOR]
NOT_OURS = [
    *ALL_PEERS,
    BARE_DRAIN,
    MERGE_LOOP,
    ours(SPARK, FLOOR),
    *map(bare_consumer, KAFKA_FORMATS),
    *map(kafka_loop, KAFKA_FORMATS),
    *map(paimon_with, COMPARED_RULES),
    *(peer_on(workload, peer) for workload in (LONG, MIXED) for peer in ALL_PEERS),
]
MIN_SCALE = 0.001  # The write-then-read step needs 2,000 rows.


def take(results: Results, name: str, measure: Callable[[], Sample]) -> str:
    """Record one measurement, and say how it went."""
    if name in results.failures:
        return "skipped, as it failed before"
    os.sync()  # Or its fsync would wait for what an earlier measurement has left unwritten.
    start = time.perf_counter()
    try:
        sample = measure()
    except Failure as failure:
        results.failures[name] = str(failure)
        return f"FAILED: {failure}"
    results.samples.setdefault(name, []).append(sample)
    if not sample.get("correct", True):
        if name not in NOT_OURS:
            results.failures[name] = "wrong result"
        return "WRONG RESULT"
    return f"{time.perf_counter() - start:.1f} s"


def run(args: argparse.Namespace) -> Results:
    bench = Bench(args.bin_dir.resolve(), args.work_dir.resolve(), args.scale)
    results = Results(args.scale, args.runs, os.cpu_count())
    try:
        jobs = plan(bench, Choice(args.runs, args.modes, args.peers, args.extras or [MAIN]))
    except Failure as failure:
        sys.exit(f"error: cannot generate the workload: {failure}")
    for done, (name, measure) in enumerate(jobs, 1):
        print(f"[{done}/{len(jobs)}] {name}: {take(results, name, measure)}", file=sys.stderr)
        results.save(args.json or args.work_dir / "results.json")
    return results


def subset(known: list[str], text: str) -> list[str]:
    names = {"all": known, "none": []}.get(text, text.split(","))
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return list(dict.fromkeys(names))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    add = parser.add_argument
    add("--bin-dir", type=Path, metavar="DIR", help="holds freshlake and freshlake-bench")
    add("--work-dir", type=Path, metavar="DIR", help="keeps the workloads between runs")
    add("--scale", type=float, default=1.0, help="1, the default, is 2M rows and 1M changes")
    add("--runs", type=int, default=3, help="rounds to take medians over (default: 3)")
    for flag, known in (("--modes", MODES), ("--peers", ALL_PEERS), ("--extras", EXTRAS)):
        choices = f"all (the default), none, or some of: {', '.join(known)}"
        add(flag, type=partial(subset, known), default="all", metavar="A,B", help=choices)
    add("--chart", type=Path, metavar="FILE.svg", help="draw the chart")
    add("--json", type=Path, metavar="FILE", help="default: results.json in the work folder")
    add("--report-only", type=Path, metavar="FILE", help="measure nothing; report a saved JSON")
    args = parser.parse_args()
    if not args.report_only and not (args.bin_dir and args.work_dir):
        parser.error("--bin-dir and --work-dir are needed to measure")
    if args.runs < 1 or not args.scale >= MIN_SCALE:
        parser.error(f"--runs must be at least 1, and --scale at least {MIN_SCALE}")
    return args


def saved(path: Path) -> Results:
    try:
        return Results.load(path)
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"error: cannot read results from {path}: {error}")


def main() -> int:
    args = arguments()
    results = saved(args.report_only) if args.report_only else run(args)
    print(report.render(results))
    if args.chart and results.measured(report.CONTENDERS):
        import chart  # Only now: matplotlib would count in every child's peak memory.

        chart.draw(results, args.chart)
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""Draw upsert rate against full-scan time, and write-then-read latency, as one SVG."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from report import CONTENDERS, LABELS, number
from results import FLOOR, MODES, Results, ours

STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "freshlake",  # The same figures give the same file.
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
COLOURS = {FLOOR: "#909090"} | {ours(mode): "#0b6fc2" for mode in MODES}
PEER_COLOUR = "#404040"
# Where a label may sit, in order of preference: its offset in points, and its alignment.
PLACES = [
    ((dx, dy), "left" if dx > 0 else "right")
    for dy in (0, 6, -6, 14, -14, 26, -26)
    for dx in (8, -8, 20, -20)
]
LEADER_FROM_POINTS = 14


def colour(name: str) -> str:
    return COLOURS.get(name, PEER_COLOUR)


def series(results: Results, key: str, factor: float = 1) -> dict[str, float]:
    return {name: value * factor for name in CONTENDERS if (value := results.median(name, key))}


def short(value: float, _position: int) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def draw_points(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    axes.set(xscale="log", yscale="log", title="Writes and reads (top left is best)")
    axes.set(xlabel="Full scan, ms", ylabel="Upserts, rows/s")
    for name, (x, y) in points.items():
        axes.plot(x, y, "o", color=colour(name), markersize=7, markeredgecolor="white")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.yaxis.set_major_formatter(FuncFormatter(short))
    axes.margins(0.15)
    axes.grid()


def label_points(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    """Give each label the first place where it covers nothing. The layout must be final."""
    frame, taken = axes.get_window_extent(), [dot.get_window_extent() for dot in axes.lines]
    for name, point in points.items():
        label = axes.annotate(LABELS[name], point, (0, 0), textcoords="offset points", va="center")
        label.set(color=colour(name), in_layout=False)
        for offset, alignment in PLACES:
            label.set(position=offset, horizontalalignment=alignment)
            box = label.get_window_extent()
            if frame.x0 < box.x0 and box.x1 < frame.x1 and not box.count_overlaps(taken):
                break
        taken.append(box)
        if max(map(abs, offset)) >= LEADER_FROM_POINTS:
            line = {"arrowstyle": "-", "color": colour(name), "linewidth": 0.6, "shrinkA": 1}
            axes.annotate("", point, offset, textcoords="offset points", arrowprops=line)


def draw_latency(axes: Axes, waits_ms: dict[str, float]) -> None:
    """Dots rather than bars: on a log scale a bar's length means nothing."""
    axes.set(xscale="log", title="Write 100 rows, read one back", xlabel="ms (left is best)")
    names = sorted(waits_ms, key=waits_ms.__getitem__, reverse=True)
    for row, name in enumerate(names):
        wait = waits_ms[name]
        axes.plot(wait, row, "o", color=colour(name), markersize=6)
        axes.annotate(number(wait), (wait, row), (7, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), [LABELS[name].replace(" (", "\n(") for name in names])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.margins(0.25, 0.08)
    axes.grid(axis="x")


def draw(results: Results, path: Path) -> None:
    scans_ms, rates = series(results, "scan_s", 1e3), series(results, "upsert_rows_per_s")
    points = {name: (scans_ms[name], rates[name]) for name in scans_ms if name in rates}
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9.5, 3.8), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=[3, 2])
        draw_points(left, points)
        draw_latency(right, series(results, "visible_ms"))
        figure.draw_without_rendering()
        label_points(left, points)
        figure.savefig(path, format="svg", metadata=NO_METADATA)

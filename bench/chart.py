"""A run as a chart: each library's speed on each workload, relative to the best peer's."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.peers import PEERS
from bench.results import OURS, Row, Run, geometric_mean

MARKS = {
    "numpy": ("o", "#999999"),
    "torch": ("s", "#d55e00"),
    "inductor": ("D", "#cc79a7"),
    "xla": ("^", "#009e73"),
    "onnxruntime": ("v", "#e69f00"),
}
WIN, LOSS = "#0072b2", "#a9cfe5"


def draw(run: Run, path: Path) -> None:
    suites = run.suites()
    heights = [len(rows) + 3 for rows in suites.values()]
    figure = Figure(figsize=(10, 0.6 + 0.27 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(suites), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (suite, rows) in zip(panels, suites.items(), strict=True):
        _draw_suite(panel, suite, rows)
    panels[-1].set_xlabel("Speed relative to the best peer (further right is faster)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(path, dpi=130)


def _draw_suite(panel: Axes, suite: str, rows: list[Row]) -> None:
    compared = {y: row for y, row in enumerate(rows) if row.best_peer}

    def speeds(times: dict[int, float]) -> list[float]:
        return [rows[y].times[rows[y].best_peer] / time for y, time in times.items()]

    def times_of(peer: str) -> dict[int, float]:
        return {y: row.times[peer] for y, row in compared.items() if peer in row.times}

    if ours := times_of(OURS):
        ratios = speeds(ours)
        colours = [WIN if ratio >= 1 else LOSS for ratio in ratios]
        panel.barh(list(ours), [r - 1 for r in ratios], 0.6, 1, color=colours, label=OURS)
    for peer, (marker, colour) in MARKS.items():
        if times := times_of(peer):
            label = PEERS[peer].label
            panel.scatter(
                speeds(times), list(times), 22, colour, marker=marker, label=label, zorder=3
            )
    floors = {y: row.floor for y, row in compared.items()}
    panel.scatter(speeds(floors), list(floors), 90, "black", marker="|", label="Floor", zorder=4)

    mean = geometric_mean(row.speedup() for row in rows)
    summary = f": {mean:.2f}x the best peer (geometric mean)" if mean else ""
    panel.set_title(f"{suite.capitalize()} suite{summary}", loc="left")
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter(lambda x, _: f"{x:g}x" if x >= 1 else f"1/{1 / x:g}")
    panel.set_yticks(range(len(rows)), [row.name for row in rows])
    panel.set_ylim(len(rows) - 0.4, -0.6)
    ratios = [f"{row.speedup():.2f}x" if row.speedup() else "-" for row in rows]
    panel.secondary_yaxis("right").set_yticks(range(len(rows)), ratios)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.grid(color="#e6e6e6")
    panel.set_axisbelow(True)

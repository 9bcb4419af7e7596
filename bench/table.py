"""A run as a Markdown page."""

import math
from collections.abc import Iterable, Sequence

from bench.peers import PEERS
from bench.results import OURS, Row, Run, geometric_mean, median
from bench.targets import Verdict

COMPILERS = (OURS, "xla", "inductor")
AVERAGES = {"Geometric mean": geometric_mean, "Median": median}


def page(run: Run, verdicts: Sequence[Verdict]) -> str:
    """Each suite's tables, then the targets, the failures and the setting."""
    sections = []
    for suite, rows in run.suites().items():
        title = f"## {suite.capitalize()} suite, {run.size} size"
        sections += [f"{title}: milliseconds a call", speed_table(rows)]
        sections += [f"{title}: compile time and memory", cost_table(rows)]
    targets = [[verdict.target, verdict.status, verdict.detail] for verdict in verdicts]
    sections += ["## Targets", markdown(["Target", "Status", "Measured"], targets, left=3)]
    failures = [
        f"- {row.name}, {PEERS[peer].label}: {reason.splitlines()[0][:200]}"
        for row in run.rows
        for peer, reason in row.failures.items()
    ]
    if failures:
        sections += ["## Not timed", "\n".join(failures)]
    sections += ["## Setting", "\n".join(f"- {key}: {text}" for key, text in run.setting.items())]
    return "\n\n".join(sections) + "\n"


def speed_table(rows: Sequence[Row]) -> str:
    """Times, with the best peer's in bold, and how many times faster than it eggtile is."""
    peers = [p for p in PEERS if any(p in row.times or p in row.failures for row in rows)]

    def time(row: Row, peer: str) -> str:
        text = figure(row.times.get(peer), 1e3)
        return f"**{text}**" if peer == row.best_peer else text

    body = [
        [row.name, *(time(row, p) for p in peers), _ratio(row.speedup()), figure(row.floor, 1e3)]
        for row in rows
    ]
    averages = [
        [
            label,
            *(figure(average(row.times.get(p) for row in rows), 1e3) for p in peers),
            _ratio(average(row.speedup() for row in rows)),
            figure(average(row.floor for row in rows), 1e3),
        ]
        for label, average in AVERAGES.items()
    ]
    header = ["Workload", *(PEERS[p].label for p in peers), "Speed-up over best", "Floor"]
    return markdown(header, [*body, *averages])


def cost_table(rows: Sequence[Row]) -> str:
    """Cold compile times, then eggtile's cache hit and its peak memory beside that of the data."""
    columns = {
        **{f"{PEERS[p].label}, s": [row.compile_times.get(p) for row in rows] for p in COMPILERS},
        "Cache hit, ms": [row.cache_hit and row.cache_hit * 1e3 for row in rows],
        "Peak, MB": [row.peak_bytes and row.peak_bytes / 1e6 for row in rows],
        "Data, MB": [row.data_bytes / 1e6 for row in rows],
    }
    body = [[row.name, *(figure(c[i]) for c in columns.values())] for i, row in enumerate(rows)]
    averages = [
        [label, *(figure(average(c)) for c in columns.values())]
        for label, average in AVERAGES.items()
    ]
    return markdown(["Workload", *columns], [*body, *averages])


def figure(value: float | None, scale: float = 1.0) -> str:
    """About three significant digits and no exponent, or a dash."""
    if not value:
        return "-"
    return f"{value * scale:.{max(0, 2 - math.floor(math.log10(value * scale)))}f}"


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def markdown(header: list[str], body: Iterable[list[str]], left: int = 1) -> str:
    """A table that also lines up as plain text. Columns after the first `left` align right."""
    lines = [header, *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * w if i < left else "-" * (w - 1) + ":" for i, w in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (
            c.ljust(widths[i]) if i < left else c.rjust(widths[i]) for i, c in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *lines[1:]]))

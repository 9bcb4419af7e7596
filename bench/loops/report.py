"""A run as Markdown, with the targets that it meets and misses."""

import math
from collections.abc import Mapping, Sequence

from bench.loops.measure import Growth
from bench.loops.runner import LABELS
from bench.results import OURS, Row, Run, geometric_mean
from bench.table import AVERAGES, figure, markdown

_SCALAR_LOOPS = ("smoothing", "collatz")


def page(run: Run) -> str:
    failures = [
        f"- {row.name}, {LABELS[peer]}: {reason.splitlines()[0][:200]}"
        for row in run.rows
        for peer, reason in row.failures.items()
    ]
    sections = {
        "Milliseconds a call": _speeds(run.rows),
        "Targets": _targets(run.rows),
        "Not timed": "\n".join(failures),
        "Setting": "\n".join(f"- {key}: {text}" for key, text in run.setting.items()),
    }
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items() if text)


def _speeds(rows: Sequence[Row]) -> str:
    """The best peer's time is in bold."""
    columns = {
        **{
            label: [row.times.get(p, 0) * 1e3 or None for row in rows]
            for p, label in LABELS.items()
        },
        "Speed-up over best": [row.speedup() for row in rows],
        "First call, s": [row.compile_times.get(OURS) for row in rows],
        "Numba's": [row.compile_times.get("numba") for row in rows],
    }
    body = []
    for i, row in enumerate(rows):
        cells = {title: figure(column[i]) for title, column in columns.items()}
        if best := LABELS.get(row.best_peer or ""):
            cells[best] = f"**{cells[best]}**"
        body.append([row.name, *cells.values()])
    body += [[name, *(figure(f(c)) for c in columns.values())] for name, f in AVERAGES.items()]
    return markdown(["Program", *columns], body)


def _verdict(target: str, figures: Mapping[str, float | None], low=0.0, high=math.inf) -> list[str]:
    """A figure that is lacking is a miss."""
    misses = [f"{k} {figure(x)}" for k, x in figures.items() if x is None or not low <= x <= high]
    if misses or not figures:
        return [target, "missed" if misses else "not run", ", ".join(misses)]
    worst = (min if low else max)(x or 0 for x in figures.values())
    return [target, "met", "at worst " * (len(figures) > 1) + (figure(worst) if worst else "0")]


def _targets(rows: Sequence[Row]) -> str:
    over_numpy = {row.name: row.speedup("numpy") for row in rows}
    verdicts = [_verdict("None under 0.9x NumPy", over_numpy, 0.9)]
    if "mandelbrot" in over_numpy:
        verdicts.append(_verdict("mandelbrot: 10x NumPy", {"it": over_numpy["mandelbrot"]}, 10))
    if loops := [row for row in rows if row.suite not in ("libraries", "everyday")]:
        verdicts += _loop_targets(loops)
    return markdown(["Target", "Status", "Measured"], verdicts, left=3)


def _loop_targets(rows: Sequence[Row]) -> list[list[str]]:
    speedups = {row.name: row.speedup() for row in rows}
    scalar = {row.name: row.speedup("numba") for row in rows if row.name in _SCALAR_LOOPS}
    first = {row.name: row.compile_times.get(OURS) for row in rows}
    return [
        _verdict("3x the best peer on average", {"mean": geometric_mean(speedups.values())}, 3),
        _verdict("None under 0.8x the best peer", speedups, 0.8),
        _verdict("Scalar loops: 0.95x Numba", scalar, 0.95),
        _verdict("A first call: under 3 s", first, high=3),
    ]


def scaling_page(grown: Sequence[Growth]) -> str:
    done = [each for each in grown if not each.failure]
    failed = dict.fromkeys(each.name for each in grown if each.failure)
    body = [
        [
            each.name,
            *(figure(x, 1e3) for x in each.times),
            *(figure(x) for x in each.compile_times),
            *(figure(x, 1e-6) for x in each.working_bytes),
        ]
        for each in done
    ]
    header = ["Program", "Run, ms", "10x", "Compile, s", "10x", "Working memory, MB", "10x"]
    times = {x.name: x.times[1] / x.times[0] for x in done}
    compiles = {x.name: x.compile_times[1] - x.compile_times[0] for x in done}
    memory = {x.name: (x.working_bytes[1] - x.working_bytes[0]) / 1e6 for x in done}
    verdicts = [
        _verdict(target, {k: max(0, x) for k, x in figures.items()} | failed, high=limit)
        for target, figures, limit in [
            ("Ten times the count: at most 12x the run", times, 12),
            ("At most 1 s more to compile", compiles, 1),
            ("At most 2 MB more memory", memory, 2),
        ]
    ]
    failures = [f"- {x.name}: {x.failure.splitlines()[0][:200]}" for x in grown if x.failure]
    targets = markdown(["Target", "Status", "Measured"], verdicts, left=3)
    return "\n\n".join([markdown(header, body), targets, *failures])

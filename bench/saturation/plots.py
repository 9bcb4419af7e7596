"""A run as plots: growth, time, memory, the search's gap, and what rules are worth."""

from collections.abc import Callable, Iterable
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from bench.saturation.families import ALL
from bench.saturation.record import Case, Run
from bench.saturation.report import worth_text
from bench.saturation.targets import GAP

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c6d31"]
LABEL = {"padding": 3, "fontsize": 9, "bbox": {"facecolor": "white", "linewidth": 0, "pad": 0.5}}
STYLE = {
    "text.parse_math": False,  # a rule's name may hold a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}


def draw(run: Run, stem: Path) -> list[Path]:
    """Writes `stem-NAME.png` for each plot that the run has figures for."""
    plots = {
        "nodes": lambda: _by_size(run, "Nodes in the e-graph", lambda case: case.nodes),
        "iterations": lambda: _iterations(run),
        "time": lambda: _by_size(run, "Compile time, s", lambda case: case.seconds),
        "steps": lambda: _shares(run, "each step of the compile", Case.steps),
        "phases": lambda: _shares(
            run, "each phase of saturation", lambda c: {k: v[1] for k, v in c.phases().items()}
        ),
        "memory": lambda: _by_size(run, "Peak memory, MB", lambda c: c.peak_bytes / 1e6, False),
    }
    plots = plots if run.compiled() else {}
    if any(case.gap is not None for case in run.cases):
        plots["gap"] = lambda: _gaps(run)
    if run.worth:
        plots["worth"] = lambda: _worth(run)
    paths = {name: stem.with_name(f"{stem.name}-{name}.png") for name in plots}
    with mpl.rc_context(STYLE):
        for name, plot in plots.items():
            plot().savefig(paths[name], dpi=120)
    return list(paths.values())


def _colours(names: Iterable[str]) -> dict[str, str]:
    palette = [*COLOURS, *mpl.colormaps["Set3"].colors]
    return {name: palette[i % len(palette)] for i, name in enumerate(dict.fromkeys(names))}


def _panels(run: Run, title: str) -> tuple[Figure, dict[str, Axes]]:
    families = list(dict.fromkeys(family for family, _ in run.series()))
    columns = min(3, len(families))
    rows = -(-len(families) // columns)
    figure = Figure(figsize=(max(6, 3.7 * columns), 0.8 + 2.8 * rows), layout="constrained")
    figure.suptitle(title)
    panels = {name: figure.add_subplot(rows, columns, i + 1) for i, name in enumerate(families)}
    for name, panel in panels.items():
        panel.set_title(name)
        panel.grid()
    return figure, panels


def _legend(figure: Figure) -> Figure:
    entries = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= zip(labels, handles, strict=True)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=5)
    return figure


def _plain_log(axis: mpl.axis.Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(lambda x, _: f"{x:,.10g}")
    axis.set_minor_formatter(NullFormatter())


def _by_size(run: Run, title: str, measure: Callable[[Case], float], log: bool = True) -> Figure:
    figure, panels = _panels(run, title)
    colours = _colours(case.target for case in run.cases)
    for (family, target), cases in run.series().items():
        sizes, values = [case.size for case in cases], list(map(measure, cases))
        panels[family].plot(sizes, values, "o-", color=colours[target], label=target, markersize=4)
        if log and len(cases) > 1:
            line = [values[-2], values[-2] * sizes[-1] / sizes[-2]]
            panels[family].plot(sizes[-2:], line, ":", color="#777777", label="in proportion")
    for family, panel in panels.items():
        panel.set_xscale("log")
        ticks = []
        for size in sorted({case.size for case in run.compiled() if case.family == family}):
            ticks += [size] if not ticks or size >= 1.5 * ticks[-1] else []
        panel.set_xticks(ticks, [f"{size:,}" for size in ticks])
        panel.set_xlabel(ALL[family].unit if family in ALL else "size")
        if log:
            panel.set_yscale("log")
            _plain_log(panel.yaxis)
        else:
            panel.set_ylim(0, 1.1 * panel.dataLim.y1)
        panel.minorticks_off()
    return _legend(figure)


def _iterations(run: Run) -> Figure:
    figure, panels = _panels(run, "Nodes after each iteration, at the largest size")
    colours = _colours(phase["name"] for c in run.compiled() for phase in c.stats["phases"])
    shown: dict[str, Case] = {}
    for (family, _), cases in run.series().items():
        shown.setdefault(family, cases[-1])  # More than one target would crowd the panel.
    for family, case in shown.items():
        panel, done = panels[family], 0
        for phase in case.stats["phases"]:
            nodes, name = [point["nodes"] for point in phase["history"]], phase["name"]
            steps = range(done + 1, done + 1 + len(nodes))
            panel.plot(steps, nodes, ".-", color=colours[name], label=name, markersize=4)
            done += len(nodes)
        panel.set(title=case.name, xlabel="iteration", ylim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.yaxis.set_major_formatter(lambda y, _: f"{y:,.0f}")
    return _legend(figure)


def _bars(title: str, labels: list[str], height: float = 0.25) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(10, 1.7 + height * len(labels)), layout="constrained")
    panel = figure.add_subplot(title=title)
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.4, -0.6)
    panel.grid(axis="x")
    return figure, panel


def _shares(run: Run, what: str, parts: Callable[[Case], dict[str, float]]) -> Figure:
    cases = run.compiled()
    figure, panel = _bars(f"The share of time in {what}", [case.name for case in cases])
    times = list(map(parts, cases))
    totals, left = [sum(each.values()) for each in times], [0.0] * len(cases)
    for name, colour in _colours(name for each in times for name in each).items():
        shares = [100 * each.get(name, 0) / all_ for each, all_ in zip(times, totals, strict=True)]
        colour = "#cccccc" if name == "other" else colour
        panel.barh(range(len(cases)), shares, 0.75, left, color=colour, label=name)
        left = [a + b for a, b in zip(left, shares, strict=True)]
    panel.set_xlim(0, 100)
    panel.xaxis.set_major_formatter("{x:.0f}%")
    panel.secondary_yaxis("right").set_yticks(range(len(cases)), [f"{t:.2f} s" for t in totals])
    return _legend(figure)


def _gaps(run: Run) -> Figure:
    gaps = {case.name: 100 * (case.gap - 1) for case in run.cases if case.gap is not None}
    figure, panel = _bars("The search's predicted cost above that of enumeration", list(gaps))
    most = 100 * (GAP - 1)
    colours = [COLOURS[gap > most] for gap in gaps.values()]
    bars = panel.barh(range(len(gaps)), list(gaps.values()), 0.7, color=colours)
    panel.bar_label(bars, [f"{gap:+.1f}%" for gap in gaps.values()], **LABEL)
    panel.axvline(most, color="black", linestyle="--", linewidth=0.8, label="target")
    panel.set_xlim(min(0, 1.5 * min(gaps.values())), 1.15 * max(most, *gaps.values()))
    panel.xaxis.set_major_formatter("{x:g}%")
    return _legend(figure)


def _worth(run: Run) -> Figure:
    programs = list(dict.fromkeys(row.name for row in run.worth))
    colours = _colours(row.without for row in run.worth)
    title = "How many times longer a call takes without some rules"
    figure, panel = _bars(title, programs, 0.15 + 0.2 * len(colours))
    thickness = 0.8 / len(colours)
    for i, (name, colour) in enumerate(colours.items()):
        rows = [row for row in run.worth if row.without == name]
        places = [programs.index(row.name) - 0.4 + (i + 0.5) * thickness for row in rows]
        widths = [(row.ratio or 1) - 1 for row in rows]
        bars = panel.barh(places, widths, 0.9 * thickness, 1, color=colour, label=f"without {name}")
        panel.bar_label(bars, list(map(worth_text, rows)), color=colour, **LABEL)
    ratios = [1, *(row.ratio for row in run.worth if row.ratio)]
    panel.set(xscale="log", xlim=(min(ratios) / 1.6, max(ratios) * 1.6))
    _plain_log(panel.xaxis)
    panel.axvline(1, color="black", linewidth=0.8)
    return _legend(figure)

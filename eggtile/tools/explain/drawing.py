"""The report's pictures: a graph as a listing with rails beside it, and a curve of growth.

A listing has one row for each operation, so it stays legible however large the graph is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from eggtile.errors import printable
from eggtile.report.records import Outline, OutlinedTensor
from eggtile.saturate.phase import Iteration

COLOURS = 6  # of kernels, as `page.css` has them
_ROW = 22  # pixels, as in `page.css`
_LANE = 9
_MOST_LANES = 8  # an edge that finds none free is left to the names


@dataclass(frozen=True)
class Row:
    tensor: int  # its position in the graph
    kernels: Sequence[int] = ()  # by number


def listing(graph: Outline, rows: Sequence[Row], lines: Sequence[str], key: str) -> str:
    """`key` starts the names of its tensors."""
    tensors, outputs = graph.tensors, set(graph.outputs)
    names: dict[int, str] = {}
    for row in rows:
        names.setdefault(row.tensor, f"{key}{len(names) + 1}")
    items = []
    for row in rows:
        label, type_, operands, origin, around = tensors[row.tensor]
        arguments = ", ".join(names.get(n) or _leaf(tensors[n]) for n in operands)
        call = f"<b>{text(label)}</b>" + (f"({arguments})" if operands else "")
        if around:
            call = arguments.join(map(text, around))
        marks = "".join(badge(number) for number in row.kernels[:2])
        if len(row.kernels) > 2:
            marks += "…"
        result = "<em>result</em> " if row.tensor in outputs else ""
        place = text(lines[origin]) if origin is not None else ""
        items.append(
            f'<div class="row{_colour(row)}" title="{place}"><span class="marks">{marks}</span>'
            f"<code>{names[row.tensor]} = {call}</code>"
            f"<small>{result}{type_}</small><small class=place>{place}</small></div>"
        )
    rails = _rails(rows, [tensors[row.tensor].operands for row in rows])
    return f'<div class="listing" tabindex="0">{rails}<div>{"".join(items)}</div></div>'


def text(words: str) -> str:
    """The user's words as HTML."""
    return escape(printable(words))


def badge(number: int) -> str:
    return f'<a class="badge c{number % COLOURS}" href="#kernel{number}">{number}</a>'


def _leaf(tensor: OutlinedTensor) -> str:
    return f'<i title="{tensor.type}">{text(tensor.label)}</i>'


def _colour(row: Row) -> str:
    return f" c{row.kernels[0] % COLOURS}" if row.kernels else ""


def _rails(rows: Sequence[Row], operands: Sequence[Sequence[int]]) -> str:
    """Each row is a dot. Its value runs down one lane, and branches to each row that reads it."""
    latest: dict[int, int] = {}  # a tensor that two kernels compute has two rows
    readers: list[list[int]] = [[] for _ in rows]
    for n, row in enumerate(rows):
        for operand in dict.fromkeys(operands[n]):
            if operand in latest:
                readers[latest[operand]].append(n)
        latest[row.tensor] = n
    busy: list[int] = []  # the row that each lane is taken until
    lanes: dict[int, int] = {}
    far = [n for n, its in enumerate(readers) if its and its[-1] > n + 1]
    for n in far:
        lane = next((i for i, end in enumerate(busy) if end <= n), len(busy))
        if lane < _MOST_LANES:
            busy[lane : lane + 1] = [readers[n][-1]]
            lanes[n] = lane + 1
    x, paths, dots = _LANE * len(busy) + 10, [], []
    for n, row in enumerate(rows):
        y, reach = n * _ROW + _ROW // 2, lanes.get(n, 0) * _LANE
        for reader in readers[n]:
            drop = (reader - n) * _ROW
            if reader == n + 1:
                paths.append(f"M{x} {y}v{drop}")
            elif reach:
                paths.append(f"M{x} {y}q{-reach} 0 {-reach} 10v{drop - 20}q0 10 {reach} 10")
        dots.append(f'<circle class="dot{_colour(row)}" cx="{x}" cy="{y}" r="3.5"/>')
    size = f'width="{x + 8}" height="{len(rows) * _ROW}"'
    return f'<svg {size} aria-hidden="true"><path d="{"".join(paths)}"/>{"".join(dots)}</svg>'


def growth(history: Sequence[Iteration]) -> str:
    """Nodes and classes after each iteration of one phase."""
    left, right, top, bottom = 50, 250, 10, 120
    most = _round_up(max(step.nodes for step in history))
    last = len(history) - 1
    xs = [left + 6 + (right - left - 12) * (n / last if last else 0.5) for n in range(last + 1)]
    parts = []
    for value in (0, most // 2, most):
        y = bottom - (bottom - top) * value / most
        parts.append(f'<path class="grid" d="M{left} {y:.0f}H{right}"/>')
        parts.append(f'<text x="{left - 6}" y="{y + 4:.0f}" text-anchor="end">{value:,}</text>')
    for n in range(0, last + 1, last // 7 + 1):
        parts.append(f'<text x="{xs[n]:.0f}" y="{bottom + 15}" text-anchor="middle">{n + 1}</text>')
    classes, nodes = [step.classes for step in history], [step.nodes for step in history]
    for series, counts, colour in (("classes", classes, 2), ("nodes", nodes, 1)):
        ys = [bottom - (bottom - top) * count / most for count in counts]
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<polyline class="c{colour}" points="{points}"/>')
        parts += (
            f'<circle class="dot c{colour}" cx="{x:.1f}" cy="{y:.1f}" r="2.5">'
            f"<title>iteration {n}: {count:,} {series}</title></circle>"
            for n, (x, y, count) in enumerate(zip(xs, ys, counts, strict=True), 1)
        )
    parts.append(f'<text x="{(left + right) // 2}" y="150" text-anchor="middle">iteration</text>')
    name = 'role="img" aria-label="Nodes and classes by iteration"'
    return f'<svg class="chart" viewBox="0 0 256 154" {name}>{"".join(parts)}</svg>'


def _round_up(count: int) -> int:
    unit = int(10 ** math.floor(math.log10(max(count, 10))))
    return math.ceil(max(count, 1) / unit) * unit

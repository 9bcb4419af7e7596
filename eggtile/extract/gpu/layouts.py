"""Which stages share a layout of threads, and so which values can stay in registers.

It takes a `StagedBody` and gives its `ThreadLayouts`. A *thread layout* is a list of axes, each of
which the threads share in one way. A stage puts each of its variables on an axis of one layout, and
threads that differ only along the other axes do the same work. A stage stays in registers if every
reader wants each element on the axes that hold it. A softmax over rows has one layout:

    stage                     columns    rows
    m[i] = max of x[i, j]     j          i
    e[i, j] = exp(x - m)      j          i       reads m where it was made, so m stays

None of this depends on the steps.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from eggtile.extract.gpu import constants, reads
from eggtile.extract.gpu.copies import copy_width
from eggtile.extract.gpu.staging import StagedBody
from eggtile.extract.schedule import Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.graph import postorder
from eggtile.ir.sized import typical, varies
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import PANEL, VECTOR_BYTES

Role = Literal["free", "row", "column", "depth", "stack", "serial", "scan"]


@dataclass(eq=False)
class LayoutAxis:
    """A "row" or "column" lies as a product's result does, a "depth" as the contracted axis of a
    left factor in registers, and a "stack" holds one element. A thread walks a "serial" one alone.
    """

    span: Span
    role: Role = "free"
    width: int = 1  # the longest run that is of use
    quantum: int = 1  # that its length is padded to a multiple of
    exact: bool = False  # whether a copy needs its runs to be that long
    counted: bool = False  # whether it is walked by a loop whose count is known only at the call


@dataclass(eq=False)
class ThreadLayout:
    axes: list[LayoutAxis]  # from the inside out
    tiled: bool = False  # as a product is
    members: list[Stage] = field(default_factory=list)


class _AccessPattern(NamedTuple):
    """How one load or store walks memory."""

    contiguous: str | None  # the variable along which it is
    offset: Affine | None  # if it may be made in vectors
    itemsize: int
    variables: set[str]


class ThreadLayouts:
    """`of` has each stage's layout, and `on` the axis of each of its variables."""

    def __init__(self, staged: StagedBody, scan_by_warp: bool, vectors: bool) -> None:
        self.staged, self.body, self.vectors = staged, staged.body, vectors
        self.distinct: list[ThreadLayout] = []
        self.of: dict[Stage, ThreadLayout] = {}
        self.on: dict[Stage, dict[str, LayoutAxis]] = {}
        self._shared: dict[tuple[Role, Span], LayoutAxis] = {}
        self.readers: dict[Stage, list[tuple[Stage, dict[str, str] | None]]] = defaultdict(list)
        self._links: dict[Stage, list[tuple[Stage, dict[str, str]]]] = defaultdict(list)
        for stage in self.body.stages:
            self._note_reads(stage)
        self._place_stages(scan_by_warp)
        for layout in self.distinct:
            if not layout.tiled:
                self._arrange(layout)
        for stage, factor in staged.factors.items():
            axis = self.on[stage][factor.contracted]
            axis.quantum = max(axis.quantum, factor.quantum)
        self.in_registers = set(filter(self._stays, self.body.stages[:-1]))
        self._mark_counted()

    def _place_stages(self, scan_by_warp: bool) -> None:
        """Those whose layout is forced go first. The rest join them if they can, largest first."""
        staged = self.staged
        for stage, product in staged.products.items():
            self._anchor_product(stage)
            left = product.factors[0]
            if left in staged.fragments:
                depth: Role = "column" if staged.fragments[left] else "depth"
                self._anchor(left, {product.contracted: depth, product.row: "row"})
        for stage in self.body.stages:
            if stage.kind == "scan":
                (name,) = stage.reduced
                parallel = scan_by_warp and not stage.rounding and stage.function != "multiply"
                self._open(stage)
                self.on[stage][name].role = "scan" if parallel else "serial"
        if self.body.scatter:
            self._open(last := self.body.stages[-1])
            for name in self.on[last].keys() & last.ordered:
                self.on[last][name].role = "serial"
        for stage in sorted(self.body.stages, key=lambda s: -len(reads.variables(s))):
            if stage not in self.of and not self._join(stage):
                self._open(stage)

    def _mark_counted(self) -> None:
        """Scratch has room for a named extent's bound. An axis that no scratch has needs none."""
        held = {a for s in self.body.stages[:-1] for n, a in self.on[s].items() if n in s.kept}
        for layout in self.distinct:
            if not layout.tiled:
                for a in layout.axes:
                    a.counted = varies(a.span.hi - a.span.lo) and a not in held

    def _note_reads(self, stage: Stage) -> None:
        for read in reads.reads(stage):
            if isinstance(source := read.source, Stage):
                names = reads.link(stage, read)
                self.readers[source].append((stage, names))
                if names is not None and source not in self.staged.factors:
                    self._links[source].append((stage, names))
                    self._links[stage].append((source, {v: k for k, v in names.items()}))

    # ---- Putting stages in layouts

    def _add(self, stage: Stage, layout: ThreadLayout, on: dict[str, LayoutAxis]) -> None:
        if not layout.members:
            self.distinct.append(layout)
        layout.members.append(stage)
        self.of[stage], self.on[stage] = layout, on

    def _open(self, stage: Stage) -> None:
        """Give it a layout of its own."""
        spans = reads.variables(stage)
        names = [n for own in (stage.kept, stage.reduced) for n in reversed(own) if n in spans]
        on = {name: LayoutAxis(spans[name]) for name in names}
        self._add(stage, ThreadLayout(list(on.values())), on)

    def _anchor(self, stage: Stage, roles: dict[str, Role]) -> None:
        """All products share their axes, so that one's result can be another's factor."""
        spans, on = reads.variables(stage), {}
        for name in [*roles, *(n for n in spans if n not in roles and n in stage.kept)]:
            role, span = roles.get(name, "stack"), spans[name]
            on[name] = self._shared.setdefault((role, span), LayoutAxis(span, role))
            if list(on.values()).count(on[name]) > 1:
                on[name] = LayoutAxis(span, role)
        self._add(stage, ThreadLayout(list(on.values()), True), on)

    def _anchor_product(self, stage: Stage) -> None:
        product = self.staged.products[stage]
        self._anchor(stage, {product.column: "column", product.row: "row"})
        factors = [self.staged.factors[f] for f in product.factors]
        k, quantum = product.contracted, factors[0].quantum
        self.on[stage][k] = LayoutAxis(stage.reduced[k], "serial", quantum, quantum)
        for name, factor in zip((product.row, product.column), factors, strict=True):
            if factor.inner == name and product.instruction == "fma":
                self.on[stage][name].width = factor.quantum
            if name == product.column and product.instruction == "wgmma":
                self.on[stage][name].quantum = PANEL

    def _layouts_around(self, stage: Stage) -> Iterator[ThreadLayout]:
        """Its neighbours' first. One of those mostly does, which saves a walk of the kernel."""

        def linked(s: Stage) -> list[Stage]:
            return [other for other, _ in self._links[s]]

        yield from dict.fromkeys(self.of[s] for s in linked(stage) if s in self.of)
        far = postorder([stage], linked)
        yield from dict.fromkeys(self.of[s] for s in far if s in self.of)

    def _join(self, stage: Stage) -> bool:
        """Into the layout of a stage that it lines up with, or of one that lines up with that."""
        spans = reads.variables(stage)
        for layout in self._layouts_around(stage):
            on: dict[str, LayoutAxis] = {}
            for other, names in self._links[stage]:
                if other not in self.on:
                    continue
                for own, theirs in names.items():
                    found = self.on[other][theirs]
                    if found in layout.axes and found not in on.values():
                        on.setdefault(own, found)
            for name in reversed(spans):
                fits = (a for a in layout.axes if a.span == spans[name])
                if name not in on and (free := [a for a in fits if a not in on.values()]):
                    on[name] = free[0]
            if len(on) == len(spans):
                self._add(stage, layout, on)
                return True
        return False

    # ---- Which way a layout's threads run

    def _accesses(self, stage: Stage) -> Iterator[_AccessPattern]:
        for read in reads.reads(stage):
            if isinstance(read.source, Tensor):
                at = None if read.args else reads.offset(read)
                itemsize = read.source.dtype.itemsize
                yield _AccessPattern(reads.contiguous(read), at, itemsize, ex.variables(read))
            elif reads.link(stage, read) is None:
                yield _AccessPattern(reads.contiguous(read), None, 1, ex.variables(read))
        if stage is self.body.stages[-1] and (at := reads.result_offset(stage)).terms:
            name = next((n for n, c in at.terms if c == 1), None)
            itemsize = max(t.dtype.itemsize for t in self.body.results)
            yield _AccessPattern(str(name) if name else None, at, itemsize, at.variables())

    def _arrange(self, layout: ThreadLayout) -> None:
        """The axis along which most memory is contiguous goes first, and then the next."""
        if layout.members[0].scatter:  # its indices keep their order, outside all else
            layout.axes.sort(key=lambda a: a.role == "serial")
            return
        weight: dict[LayoutAxis, float] = defaultdict(float)  # bytes that are contiguous along it
        widest: dict[LayoutAxis, list[tuple[float, int]]] = defaultdict(list)
        folded = set()
        for stage in layout.members:
            on, loops = self.on[stage], self.body.loops
            folded |= {on[name] for name in stage.reduced if name in on}
            for name, at, itemsize, names in self._accesses(stage):
                if name in on:
                    ranges = (on[n].span.bounds(loops) for n in names)
                    size = itemsize * math.prod(typical(hi - lo + 1) for lo, hi in ranges)
                    weight[on[name]] += size
                    most = (
                        min(constants.WIDEST_RUN, VECTOR_BYTES // itemsize) if self.vectors else 1
                    )
                    width = reads.width(at, name, on[name].span, loops, most) if at else 1
                    widest[on[name]].append((size, width))
        ranked = sorted(weight, key=lambda a: -weight[a])
        first, second = ranked[:1], ranked[1:2]
        leading = first + [
            a for a in second if constants.SECOND_AXIS * weight[a] >= weight[first[0]]
        ]
        for axis in leading + [a for a in second if a in folded]:
            heaviest = max(size for size, _ in widest[axis])
            major = [w for size, w in widest[axis] if constants.MINOR_ACCESS * size >= heaviest]
            axis.width = min((w for w in major if w > 1), default=1)
        for stage in layout.members:
            if (factor := self.staged.factors.get(stage)) and factor.copy:
                leading = [self.on[stage][factor.inner]]
                for axis in layout.axes:
                    axis.width = 1
                leading[0].width, leading[0].exact = copy_width(stage, factor, self.body), True
        rest = [a for a in layout.axes if a not in leading]
        layout.axes = [*leading, *sorted(rest, key=lambda a: a in folded)]
        for axis in layout.axes[1:]:
            if axis.role == "scan":
                axis.role = "serial"

    def _stays(self, stage: Stage) -> bool:
        if stage in self.staged.factors:
            return stage in self.staged.fragments
        return all(
            names is not None
            and all(self.on[stage][own] is self.on[reader][its] for own, its in names.items())
            for reader, names in self.readers[stage]
        )

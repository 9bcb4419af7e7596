"""Which stages share a layout of threads, and so which values can stay in registers.

A frame is a list of dimensions, each of which the threads share in one way. A stage puts each of
its variables on a dimension of one frame, and threads that differ only along the others do the same
work. A stage stays in registers if every reader wants each element on the dimensions that hold it.
None of this depends on the steps.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from eggtile.extract.gpu import reads
from eggtile.extract.gpu.copies import copy_width
from eggtile.extract.gpu.staging import Staged
from eggtile.extract.schedule import Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.graph import postorder
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import VECTOR_BYTES

Role = Literal["free", "row", "column", "depth", "stack", "serial", "scan"]


@dataclass(eq=False)
class Dimension:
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
class Frame:
    dimensions: list[Dimension]  # from the inside out
    tiled: bool = False  # as a product is
    members: list[Stage] = field(default_factory=list)


class Frames:
    def __init__(self, staged: Staged, scan_by_warp: bool, vectors: bool) -> None:
        self.staged, self.body, self.vectors = staged, staged.body, vectors
        self.frames: list[Frame] = []
        self.frame: dict[Stage, Frame] = {}
        self.on: dict[Stage, dict[str, Dimension]] = {}
        self._shared: dict[tuple[Role, Span], Dimension] = {}
        self.readers: dict[Stage, list[tuple[Stage, dict[str, str] | None]]] = defaultdict(list)
        self._links: dict[Stage, list[tuple[Stage, dict[str, str]]]] = defaultdict(list)
        for stage in self.body.stages:
            self._note_reads(stage)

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
            if stage not in self.frame and not self._join(stage):
                self._open(stage)
        for frame in self.frames:
            if not frame.tiled:
                self._arrange(frame)
        for stage, factor in staged.factors.items():
            dimension = self.on[stage][factor.contracted]
            dimension.quantum = max(dimension.quantum, factor.quantum)
        self.in_registers = set(filter(self._stays, self.body.stages[:-1]))
        # Scratch has room for a named extent's bound. A dimension that no scratch has needs none.
        held = {d for s in self.body.stages[:-1] for n, d in self.on[s].items() if n in s.kept}
        for frame in (frame for frame in self.frames if not frame.tiled):
            for d in frame.dimensions:
                d.counted = varies(d.span.hi - d.span.lo) and d not in held

    def _note_reads(self, stage: Stage) -> None:
        for read in reads.reads(stage):
            if isinstance(source := read.source, Stage):
                names = reads.link(stage, read)
                self.readers[source].append((stage, names))
                if names is not None and source not in self.staged.factors:
                    self._links[source].append((stage, names))
                    self._links[stage].append((source, {v: k for k, v in names.items()}))

    # ---- Putting stages in frames

    def _add(self, stage: Stage, frame: Frame, on: dict[str, Dimension]) -> None:
        if not frame.members:
            self.frames.append(frame)
        frame.members.append(stage)
        self.frame[stage], self.on[stage] = frame, on

    def _open(self, stage: Stage) -> None:
        spans = reads.variables(stage)
        names = [n for own in (stage.kept, stage.reduced) for n in reversed(own) if n in spans]
        on = {name: Dimension(spans[name]) for name in names}
        self._add(stage, Frame(list(on.values())), on)

    def _anchor(self, stage: Stage, roles: dict[str, Role]) -> None:
        """All products share their dimensions, so that one's result can be another's factor."""
        spans, on = reads.variables(stage), {}
        for name in [*roles, *(n for n in spans if n not in roles and n in stage.kept)]:
            role, span = roles.get(name, "stack"), spans[name]
            on[name] = self._shared.setdefault((role, span), Dimension(span, role))
            if list(on.values()).count(on[name]) > 1:
                on[name] = Dimension(span, role)
        self._add(stage, Frame(list(on.values()), True), on)

    def _anchor_product(self, stage: Stage) -> None:
        product = self.staged.products[stage]
        self._anchor(stage, {product.column: "column", product.row: "row"})
        factors = [self.staged.factors[f] for f in product.factors]
        k, quantum = product.contracted, factors[0].quantum
        self.on[stage][k] = Dimension(stage.reduced[k], "serial", quantum, quantum)
        for name, factor in zip((product.row, product.column), factors, strict=True):
            if factor.inner == name and product.instruction == "fma":
                self.on[stage][name].width = factor.quantum
            if name == product.column and product.instruction == "wgmma":
                self.on[stage][name].quantum = 64

    def _frames_around(self, stage: Stage) -> Iterator[Frame]:
        """Its neighbours' first. One of those mostly does, which saves a walk of the kernel."""

        def linked(s: Stage) -> list[Stage]:
            return [other for other, _ in self._links[s]]

        yield from dict.fromkeys(self.frame[s] for s in linked(stage) if s in self.frame)
        far = postorder([stage], linked)
        yield from dict.fromkeys(self.frame[s] for s in far if s in self.frame)

    def _join(self, stage: Stage) -> bool:
        """Into the frame of a stage that it lines up with, or of one that lines up with that."""
        spans = reads.variables(stage)
        for frame in self._frames_around(stage):
            on: dict[str, Dimension] = {}
            for other, names in self._links[stage]:
                for own, theirs in names.items() if other in self.on else ():
                    found = self.on[other][theirs]
                    if found in frame.dimensions and found not in on.values():
                        on.setdefault(own, found)
            for name in reversed(spans):
                fits = (d for d in frame.dimensions if d.span == spans[name])
                if name not in on and (free := [d for d in fits if d not in on.values()]):
                    on[name] = free[0]
            if len(on) == len(spans):
                self._add(stage, frame, on)
                return True
        return False

    # ---- Which way a frame's threads run

    def _accesses(self, stage: Stage) -> Iterator[tuple[str | None, Affine | None, int, set[str]]]:
        """Each access's contiguous variable, offset if it may be a vector, size and variables."""
        for read in reads.reads(stage):
            if isinstance(read.source, Tensor):
                at = None if read.args else reads.offset(read)
                yield reads.contiguous(read), at, read.source.dtype.itemsize, ex.variables(read)
            elif reads.link(stage, read) is None:
                yield reads.contiguous(read), None, 1, ex.variables(read)
        if stage is self.body.stages[-1] and (at := reads.result_offset(stage)).terms:
            name = next((n for n, c in at.terms if c == 1), None)
            itemsize = max(t.dtype.itemsize for t in self.body.results)
            yield str(name) if name else None, at, itemsize, at.variables()

    def _arrange(self, frame: Frame) -> None:
        """The dimension along which most memory is contiguous goes first, and then the next."""
        if frame.members[0].scatter:  # its indices keep their order, outside all else
            frame.dimensions.sort(key=lambda d: d.role == "serial")
            return
        weight: dict[Dimension, float] = defaultdict(float)
        widest: dict[Dimension, list[tuple[float, int]]] = defaultdict(list)
        folded = set()
        for stage in frame.members:
            on, loops = self.on[stage], self.body.loops
            folded |= {on[name] for name in stage.reduced if name in on}
            for name, at, itemsize, names in self._accesses(stage):
                if name in on:
                    ranges = (on[n].span.bounds(loops) for n in names)
                    size = itemsize * math.prod(hi - lo + 1 for lo, hi in ranges)
                    weight[on[name]] += size
                    most = min(8, VECTOR_BYTES // itemsize) if self.vectors else 1
                    width = reads.width(at, name, on[name].span, loops, most) if at else 1
                    widest[on[name]].append((size, width))
        ranked = sorted(weight, key=lambda d: -weight[d])
        leading = ranked[:1] + [d for d in ranked[1:2] if 4 * weight[d] >= weight[ranked[0]]]
        for dimension in leading + [d for d in ranked[1:2] if d in folded]:
            heaviest = max(size for size, _ in widest[dimension])
            widths = [w for size, w in widest[dimension] if w > 1 and 8 * size >= heaviest]
            dimension.width = min(widths, default=1)
        for stage in frame.members:
            if (factor := self.staged.factors.get(stage)) and factor.copy:
                leading = [self.on[stage][factor.inner]]
                for dimension in frame.dimensions:
                    dimension.width = 1
                leading[0].width, leading[0].exact = copy_width(stage, factor, self.body), True
        rest = [d for d in frame.dimensions if d not in leading]
        frame.dimensions = [*leading, *sorted(rest, key=lambda d: d in folded)]
        for dimension in frame.dimensions[1:]:
            if dimension.role == "scan":
                dimension.role = "serial"

    def _stays(self, stage: Stage) -> bool:
        if stage in self.staged.factors:
            return stage in self.staged.fragments
        return all(
            names is not None
            and all(self.on[stage][own] is self.on[reader][its] for own, its in names.items())
            for reader, names in self.readers[stage]
        )

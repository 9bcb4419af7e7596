"""Where each tensor of a graph with control is computed: global code motion.

It takes a `Graph`, and gives each scope as blocks of floating tensors between its statements.

    for i in range(n):                  w = exp(a)                  hoisted: it has no part in i
        key = x[i]                      for i in range(n):
        while ...: x[j] = ...               key = x[i]              before x is overwritten
        if key > 0:                         while ...: x[j] = ...
            y[i] = exp(a) @ b[i]            if key > 0:
                                                y[i] = w @ b[i]     sunk to its only use

A tensor goes as late as its uses allow, and then out of the loops that it does not depend on. One
that reads an array goes no later than a write to that array, which can then be made in place.

A *free* tensor has no place, as it costs nothing to spell out again in each block that reads it:
a view, a number, or work on constants. The others are *values*.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from eggtile.blocks.simplify import rebuilt
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.broadcasts import spread_out
from eggtile.ir.control import loop_parts, scope_parts
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import Extent, dim_of, typical
from eggtile.ir.strides import InputStrides, strided_inputs
from eggtile.ir.tensor import Tensor

# A moment of the program; they sort in order of time. In one scope it is (gap, stage). The *gap*
# counts the loops, branches and libraries before it, and Binds cut a gap into *stages*. Within the
# statement after a gap it is (gap, _INSIDE, side), and then a moment of that scope.
Moment: TypeAlias = tuple[int, ...]

_LAST, _INSIDE = 2**30, 2**31
_BODY = 2  # the side of a loop; those of a branch are 0 and 1
_ROUNDS = 8  # in which the stages of writes catch up with those of reads


class Block(NamedTuple):
    """Its values, operands first. The last before a loop, or before a scope's end, also readies the
    `exits`: the loop's first values, or the scope's results."""

    values: tuple[Tensor, ...]
    exits: tuple[Tensor, ...] = ()


Item: TypeAlias = Block | Tensor  # the latter a statement or a Bind


@dataclass(frozen=True)
class Placement:
    graph: Graph  # which may take some slices in two steps
    scopes: Mapping[Tensor, tuple[Item, ...]]
    sources: Mapping[Tensor, frozenset[Tensor]]  # the values that each stands for, and its Binds
    hoisted: tuple[Tensor, ...]


def place(
    graph: Graph, written: Container[Tensor], strides: InputStrides, hoist: bool
) -> Placement:
    """`written` has the inputs that the program may overwrite."""
    placer = _Placer(graph, written, strides, hoist)
    placer.run()
    if changes := {
        view: new for view, at in placer.late.items() if (new := placer.split(view, at))
    }:
        placer = _Placer(rebuilt(graph, changes), written, strides, hoist)
        placer.run()
    return placer.placement()


def exits_of(t: Tensor) -> tuple[Tensor, ...]:
    """Of a loop, whether to start and its first values. Of a scope, its results."""
    if isinstance(t.op, ir.Loop):
        loop = loop_parts(t)
        return loop.start, *loop.firsts
    return scope_parts(t).results if isinstance(t.op, ir.Scope) else ()


def _meet(a: Moment, b: Moment) -> Moment:
    """The latest moment that surely comes before both."""
    if a == b:
        return a
    level = _parting(a, b) // 3 * 3
    *scope, stage = min(a[: level + 2], b[: level + 2])
    return *scope, min(stage, _LAST)


def _parting(a: Moment, b: Moment) -> int:
    return next(n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


def _follows(a: Moment, b: Moment) -> bool:
    """Whether `a` comes after `b`, and not in its stead."""
    return a > b and _parting(a, b) % 3 != 2


def _dominates(a: Moment, b: Moment) -> bool:
    return a <= b and a[:-2] == b[: len(a) - 2]


def _outside_loops(moment: Moment, earliest: Moment) -> Moment:
    """Just before the outermost loop around `moment` that is not around `earliest`."""
    for level in range(len(earliest) - 2, len(moment) - 2, 3):
        if moment[level + 2] == _BODY:
            return *moment[: level + 1], _LAST
    return moment


class _Placer:
    def __init__(
        self, graph: Graph, written: Container[Tensor], strides: InputStrides, hoist: bool
    ) -> None:
        self.flow, self.written, self.hoist = control.Flow(graph.tensors), written, hoist
        self.graph, self.program = graph, graph.outputs[0].args[0]
        self.has_arguments = any(t in written for t in graph.inputs)
        self.prefixes: dict[Tensor, Moment] = {}  # of the moments in each scope
        self.bodies: dict[str, Moment] = {}  # the first moment of each loop, by its counter
        self.fixed: dict[Tensor, Moment] = {}  # of loops, branches, and the ends of scopes
        self.checks: list[tuple[Tensor, Moment]] = []  # a Require may stand in several scopes
        self._enter(self.program, ())
        self.free = _free(self.flow.order)
        lying = strided_inputs(graph, strides)
        for t in graph.tensors:  # to merge axes that have gaps between them is to copy
            gaps = lying.get(t.args[0]) if isinstance(t.op, ir.Reshape) else None
            if gaps and gaps.reshaped(t.shape) is None:
                self.free.remove(t)
        self.pinned: dict[Tensor, Moment] = {}  # Binds and witnesses, once they have stages
        self.at: dict[Tensor, Moment] = {}  # of each floating value
        self.hoisted: set[Tensor] = set()
        self.spread = spread_out(self.flow.order)  # these stay with their readers
        self.late: dict[Tensor, Moment] = {}  # views that cannot be taken before a write
        self._link()

    def run(self) -> None:
        self.settle()
        self.cut_stages()
        self.settle()

    def _enter(self, scope: Tensor, prefix: Moment) -> None:
        self.prefixes[scope], gap = prefix, 0
        for s in scope_parts(scope).statements:
            if isinstance(s.op, ir.Require):
                self.checks.append((s, (*prefix, gap, _LAST)))
                continue
            self.fixed[s] = (*prefix, gap, _LAST)
            if isinstance(s.op, ir.Loop):
                self.bodies[s.op.counter] = (*prefix, gap, _INSIDE, _BODY, 0, 0)
                self._enter(s.args[-1], (*prefix, gap, _INSIDE, _BODY))
            elif isinstance(s.op, ir.If):
                for side, inner in enumerate(s.args[1:]):
                    self._enter(inner, (*prefix, gap, _INSIDE, side))
            gap += 1
        self.fixed[scope] = (*prefix, gap, _LAST)

    # ---- What needs what

    def _link(self) -> None:
        self.sources: dict[Tensor, frozenset[Tensor]] = {}
        self.needs: dict[Tensor, frozenset[Tensor]] = {}
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for t in self.flow.order:
            names = control.local_names(t) & self.flow.binds.keys() if t.varies else ()
            binds = frozenset(self.flow.binds[name] for name in names)
            needs = binds.union(*(self.sources[a] for a in _operands(t)))
            if t in self.free:
                self.sources[t] = needs
                continue
            self.sources[t], self.needs[t] = binds | {t}, needs
            for need in needs:
                self.readers[need].append(t)
        self.floating = [t for t in self.needs if _floats(t)]

    def _earliest(self) -> dict[Tensor, Moment]:
        """When each is first at hand."""
        found: dict[Tensor, Moment] = {}
        for t in self.flow.order:
            if isinstance(t.op, ir.Carried):
                found[t] = self.bodies[t.op.loop]
            elif isinstance(t.op, ir.Result) and t.args[0] is not self.program:
                *scope, gap, _ = self.fixed[t.args[0]]
                binds = (found[bind] for bind in self.flow.needs(t)[1:])
                found[t] = max([(*scope, gap + 1, 0), *binds])
            elif isinstance(t.op, ir.Bind) and t in self.pinned:
                found[t] = (*self.pinned[t][:-1], self.pinned[t][-1] + 1)
            elif _floats(t) or isinstance(t.op, ir.Input):
                names = control.local_names(t) & self.bodies.keys() if t.varies else ()
                moments = [
                    *map(found.__getitem__, self.flow.needs(t)),
                    *map(self.bodies.get, names),
                ]
                found[t] = max(filter(None, moments), default=(0, 0))
        return found

    def _writes(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each array whose memory something may take over, and that thing."""
        for writer in self.needs:
            for t in map(build.before_reshapes, _taken(writer)):
                is_ours = not isinstance(t.op, ir.Input) or t in self.written
                if t.size != 1 and t not in self.free and is_ours:
                    yield t, writer

    # ---- Moments

    def settle(self) -> None:
        """Moments only get earlier, so this ends."""
        self.earliest = earliest = self._earliest()
        deadlines = dict(self.pinned)
        while True:
            self._place_late(earliest, deadlines)
            if not self._read_before_writes(earliest, deadlines):
                return

    def _place_late(self, earliest: dict[Tensor, Moment], deadlines: dict[Tensor, Moment]) -> None:
        latest = dict(deadlines)

        def use(user: Tensor, moment: Moment) -> None:
            for need in self.needs[user]:
                latest[need] = _meet(latest.get(need, moment), moment)

        for user, moment in (*self.fixed.items(), *self.checks):
            use(user, moment)
        self.at = {}
        for t in reversed(self.floating):
            if t in latest:
                rises = self.hoist and t not in self.spread
                moment = _outside_loops(latest[t], earliest[t]) if rises else latest[t]
                if moment != latest[t] and not isinstance(t.op, ir.Bind):
                    self.hoisted.add(t)
                self.at[t] = moment
                use(t, moment)

    def _read_before_writes(
        self, earliest: dict[Tensor, Moment], deadlines: dict[Tensor, Moment]
    ) -> bool:
        """A reader that comes too late moves up, or else the slices that it takes become values.
        It says whether anything has changed."""
        moments, moved, copied = self.at | self.fixed, False, set()
        for array, writer in self._writes():
            write = moments.get(writer)
            if not write or _outside_loops(write, earliest[array]) != write:
                continue
            for reader in self.readers[array]:
                if reader not in moments or not _follows(moments[reader], write):
                    continue
                before = _meet(moments[reader], write)
                movers = {
                    view
                    for view in self._slices(reader, array)
                    if _dominates(earliest[view], before)
                }
                can_move = reader in self.at and _dominates(earliest[reader], before)
                if can_move and not _taken(reader):
                    movers = {reader}
                if not movers:
                    self.late |= dict.fromkeys([reader, *self._slices(reader, array)], before)
                for t in movers:
                    deadlines[t], moved = _meet(deadlines.get(t, before), before), True
                copied |= movers & self.free
        if copied:
            self.free -= copied
            self._link()
        return moved

    def _slices(self, reader: Tensor, array: Tensor) -> Iterator[Tensor]:
        """The views through which it reads a part of the array."""
        for t in _operands(reader):
            while t in self.free and isinstance(t.op, ir.View | ir.Reshape):
                if build.before_reshapes(t.args[0]) is array and typical(t.size) < typical(
                    array.size
                ):
                    yield t
                t = t.args[0]

    def split(self, view: Tensor, moment: Moment) -> Tensor | None:
        """The view, by way of a slice that can be taken at that moment: `a[i][j]` for `a[i, j]`."""

        def is_known(n: Extent) -> bool:
            names = dims.local_names(dim_of(n))
            ready = (self.bodies.get(x) or self.earliest[self.flow.binds[x]] for x in names)
            return all(_dominates(at, moment) for at in ready)

        if not isinstance(view.op, ir.View):
            return None
        (array,), map, spans = view.args, view.op.map, []
        for offset, steps, whole in zip(map.offsets, map.steps, array.shape, strict=True):
            moving = [(step, n) for step, n in zip(steps, map.shape, strict=True) if step]
            (step, length), *others = moving or [(1, 1)]
            is_cut = step == 1 and not others and is_known(offset) and is_known(length)
            spans.append((offset, length) if is_cut else (0, whole))
        starts, shape = [start for start, _ in spans], tuple(n for _, n in spans)
        if 2 * typical(math.prod(shape)) > typical(array.size):
            return None
        part = replace(view, op=ir.View(slice_map(shape, starts, [1] * len(shape))), shape=shape)
        offsets = tuple(a - b for a, b in zip(map.offsets, starts, strict=True))
        return replace(view, op=ir.View(replace(map, offsets=offsets)), args=(part,))

    def cut_stages(self) -> None:
        """Each Bind goes as early in its gap as it can, so that blocks are few and late. So do the
        program's last checks, if it is then free to write to its arguments."""
        read_first: dict[Tensor, list[Tensor]] = defaultdict(list)
        for array, writer in self._writes():
            read_first[writer] += self.readers[array]
        stages: dict[Tensor, int] = {}

        def stage_of(others: Iterable[Tensor], moment: Moment) -> int:
            near = (t for t in others if self.at.get(t) == moment)
            return max((stages.get(t, 0) + isinstance(t.op, ir.Bind) for t in near), default=0)

        for _ in range(_ROUNDS):
            before = dict(stages)
            for t in self.floating:
                if t in self.at:
                    stages[t] = stage_of((*self.needs[t], *read_first[t]), self.at[t])
            if stages == before or not read_first:
                break
        early = [t for t in self.at if isinstance(t.op, ir.Bind)]
        if self.has_arguments:
            end = self.fixed[self.program]
            witnesses = (t for check, at in self.checks if at == end for t in self.needs[check])
            early += (t for t in witnesses if self.at.get(t) == end)
        self.pinned = {t: (*self.at[t][:-1], stages[t]) for t in early}

    def _advance_scalars(self) -> None:
        """They join the blocks that Binds need anyway, which leaves less for the rules to do."""
        staged = {moment[:-1] for moment in self.pinned.values()}
        for t in self.floating:
            moment = self.at.get(t)
            is_scalar = t.size == 1 and isinstance(t.op, ir.Map | ir.Cast | ir.View)
            if moment and is_scalar and moment[:-1] in staged:
                stages = sorted({at[-1] for at in self.pinned.values() if at[:-1] == moment[:-1]})
                ready = self._ready(self.needs[t], moment)
                self.at[t] = min(
                    moment, (*moment[:-1], next((s for s in stages if s >= ready), _LAST))
                )

    def _ready(self, needs: Iterable[Tensor], moment: Moment) -> int:
        """The first stage of this gap at which they are at hand."""
        near = (t for t in needs if self.at.get(t, ())[:-1] == moment[:-1])
        return max((self.at[t][-1] + isinstance(t.op, ir.Bind) for t in near), default=0)

    # ---- The result

    def placement(self) -> Placement:
        self._advance_scalars()
        gaps: dict[Moment, dict[int, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        for t in self.floating:
            if t in self.at:
                gaps[self.at[t][:-1]][self.at[t][-1]].append(t)
        scopes = {}
        for scope in self.prefixes:
            items: list[Item] = []
            checks: list[Tensor] = []
            for s in (*scope_parts(scope).statements, scope):
                if isinstance(s.op, ir.Require):
                    checks.append(s)
                    continue
                items += self._gap(gaps[self.fixed[s][:-1]], checks, s)
                items += [s] * (s is not scope)
            scopes[scope] = tuple(items)
        hoisted = tuple(t for t in self.floating if t in self.hoisted)
        return Placement(self.graph, scopes, self.sources, hoisted)

    def _gap(
        self, stages: dict[int, list[Tensor]], checks: list[Tensor], end: Tensor
    ) -> Iterator[Item]:
        """It takes the checks, each as soon as it and those before it can be made."""
        for stage in sorted({*stages, _LAST}):
            values = tuple(t for t in stages[stage] if not isinstance(t.op, ir.Bind))
            yield Block(values, exits_of(end) if stage == _LAST else ())
            while checks and self._ready(self.needs[checks[0]], self.fixed[end]) <= stage:
                yield checks.pop(0)
            yield from (t for t in stages[stage] if isinstance(t.op, ir.Bind))


def _floats(t: Tensor) -> bool:
    return isinstance(t.op, ir.Bind) or not isinstance(t.op, ir.Control | ir.Input)


def _operands(t: Tensor) -> tuple[Tensor, ...]:
    """Those that must be at hand where it stands."""
    match t.op:
        case ir.Loop() | ir.Scope():
            return exits_of(t)
        case ir.If():
            return t.args[:1]
        case ir.Result() | ir.Verdict():
            return ()
    return t.args


def _taken(t: Tensor) -> tuple[Tensor, ...]:
    """The operands whose memory it would like for its own."""
    return t.args[:1] if isinstance(t.op, ir.Update | ir.Scatter) else exits_of(t)


def _free(order: Iterable[Tensor]) -> set[Tensor]:
    """A view of one element is a value, lest it keep a whole array from being overwritten."""
    free: set[Tensor] = set()
    known: set[Tensor] = set()  # before the program runs
    from_arrays: set[Tensor] = set()
    for t in filter(_floats, order):
        if isinstance(t.op, ir.Bind):
            continue
        if not t.varies and known.issuperset(t.args):
            known.add(t)
            if build.is_constant_array(t) or not from_arrays.isdisjoint(t.args):
                from_arrays.add(t)
        is_view = isinstance(t.op, ir.View | ir.Reshape) and (t.size != 1 or build.is_reshape(t))
        is_number = isinstance(t.op, ir.Cast) and isinstance(t.args[0].op, ir.Size)
        if not t.args or is_view or is_number or t in from_arrays:
            free.add(t)
    return free

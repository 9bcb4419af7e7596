"""The places in a function's bytecode where it can be stopped, and started again.

There is a *station* at each test of a value's truth, at each loop's head and exits, and wherever
jumps meet. It knows the depth of the stack there, the variables that may yet be read, and the loops
around it. Bytecode is used because a function typed at a prompt has no source.
"""

import math
import os
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, Literal

from bytecode.instr import CellVar, FreeVar, Instr, Label, TryBegin, TryEnd

from eggtile.frontends.numpy.arrays.loops import Site
from eggtile.ir.graph import postorder

Kind = Literal["branch", "for", "while", "join", "return"]


@dataclass(frozen=True, eq=False)
class Station:
    kind: Kind
    site: Site  # its position is that of the instruction that it stands before
    depth: int
    live: frozenset[str]  # variables, and the function's own cells
    reads: tuple[str, ...]  # those that may be read before any station but a branch
    loops: tuple[int, ...]  # the positions of their heads, outermost first; a head is in its own
    turn: tuple[float, ...]  # a station's comes after those of all that lead to it in one trip

    @property
    def position(self) -> int:
        return self.site.position


def tests_truth(item: Any) -> bool:
    return isinstance(item, Instr) and item.name.endswith(("IF_TRUE", "IF_FALSE"))


def find_stations(items: Sequence[Any], code: CodeType) -> list[Station]:
    """`items` must know the depths of their exception handlers. The last station is the return."""
    graph = _FlowGraph(items)
    order = postorder([0], lambda at: sorted(graph.successors[at]))[::-1]
    rank = {at: n for n, at in enumerate(order)}
    bodies = _loop_bodies(graph, rank)
    live = _liveness(items, graph, order)
    exits = {to for body in bodies.values() for at in body for to in graph.successors[at] - body}
    file, owner, stations = os.path.basename(code.co_filename), object(), []
    for at in sorted(order):
        item, jumps = items[at], graph.predecessors[at]
        if not isinstance(item, Instr) or item.name in ("END_FOR", "PUSH_EXC_INFO"):
            continue  # the interpreter counts on these being where jumps lead
        kind: Kind
        if at in bodies:
            kind = "for" if item.name == "FOR_ITER" else "while"
        elif tests_truth(item):
            kind = "branch"
        elif at in exits or len(jumps) > 1:
            kind = "join"
        else:
            continue
        heads = sorted((head for head, body in bodies.items() if at in body), key=rank.__getitem__)
        lines = (getattr(earlier, "lineno", None) for earlier in items[at::-1])  # a jump has none
        site = Site(owner, at, f"{file}:{next(filter(None, lines), code.co_firstlineno)}")
        turn = (*(rank[head] for head in heads), rank[at])
        stations.append(Station(kind, site, graph.depths[at], live[at], (), tuple(heads), turn))
    stops = {station.position for station in stations if station.kind != "branch"}
    soon = _liveness(items, graph, order, stops)
    stations = [replace(s, reads=tuple(sorted(soon[s.position]))) for s in stations]
    end = Site(owner, len(items), f"{file}:{code.co_firstlineno}")
    return [*stations, Station("return", end, 1, frozenset(), (), (), (math.inf,))]


class _FlowGraph:
    """Of instructions by position, from 0, which stands for the start. Handlers are successors."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items
        self._labels = {item: at for at, item in enumerate(items) if isinstance(item, Label)}
        self.handlers: dict[int, TryBegin] = {}
        handler = None
        for at, item in enumerate(items):
            if isinstance(item, TryBegin | TryEnd):
                handler = item if isinstance(item, TryBegin) else None
            elif handler:
                self.handlers[at] = handler
        self.successors: dict[int, set[int]] = defaultdict(set)
        self.predecessors: dict[int, set[int]] = defaultdict(set)
        self.depths = {0: 0}
        pending = [0]
        for at in pending:
            for to, depth in self._edges(at):
                self.successors[at].add(to)
                self.predecessors[to].add(at)
                if to not in self.depths:
                    self.depths[to] = depth
                    pending.append(to)

    def _edges(self, at: int) -> list[tuple[int, int]]:
        item, depth, found = self._items[at], self.depths[at], []
        if not isinstance(item, Instr):
            return [(self._next(at), depth)]
        if not item.is_final():
            found.append((self._next(at), depth + item.stack_effect(jump=False)))
        if item.has_jump():
            found.append((self._at(item.arg), depth + item.stack_effect(jump=True)))
        if handler := self.handlers.get(at):
            assert isinstance(handler.stack_depth, int)
            found.append((self._at(handler.target), handler.stack_depth + 1 + handler.push_lasti))
        return found

    def _at(self, label: Any) -> int:
        return self._next(self._labels[label])

    def _next(self, at: int) -> int:
        return next(n for n in range(at + 1, len(self._items)) if isinstance(self._items[n], Instr))


def _loop_bodies(graph: _FlowGraph, rank: dict[int, int]) -> dict[int, set[int]]:
    """By their heads: the instructions from which a way leads back there."""
    bodies = {}
    for head in rank:
        if ends := [at for at in graph.predecessors[head] if rank[at] >= rank[head]]:
            leading = postorder(ends, lambda at: [] if at == head else [*graph.predecessors[at]])  # noqa: B023
            bodies[head] = {head, *leading}
    return bodies


def _liveness(
    items: Sequence[Any], graph: _FlowGraph, order: Sequence[int], stops: Container[int] = ()
) -> dict[int, frozenset[str]]:
    """What may be read from each instruction on, before one of the `stops` is reached."""
    live: dict[int, frozenset[str]] = defaultdict(frozenset)
    changed = True
    while changed:
        changed = False
        for at in reversed(order):
            later = (live[to] for to in graph.successors[at] if to not in stops)
            found = frozenset[str]().union(*later)
            if (name := _variable(items[at])) is not None:
                overwrites = items[at].name.startswith(("STORE", "MAKE_CELL"))
                found = found - {name} if overwrites else found | {name}
            changed |= found != live[at]
            live[at] = found
    return live


def _variable(item: Any) -> str | None:
    """That an instruction reads or assigns."""
    if not isinstance(item, Instr):
        return None
    if isinstance(item.arg, CellVar | FreeVar):
        return item.arg.name
    return item.arg if "_FAST" in item.name and isinstance(item.arg, str) else None

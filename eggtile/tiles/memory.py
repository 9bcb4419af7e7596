"""Places in the arena for intermediates and scratch.

The *arena* is the one block of working memory that a call is given. This takes a `Module` and gives
each buffer's offset in it. A buffer is *live* from its first use to its last, and those that are
never live together may overlap. For a chain of kernels x -> a -> b -> c -> y:

    kernel      1   2   3   4
    a           =====              at 0
    b               =====          after a
    c                   =====      at 0 again

Where a module has steps, two intermediates either start at one place or do not overlap at all.
"""

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eggtile.ir.sized import Extent, fixed, provably, typical, varies
from eggtile.tiles.program import (
    Block,
    Branch,
    Buffer,
    Function,
    Loop,
    Module,
    Repeat,
    Run,
    Steps,
    Swap,
    all_steps,
)

_ALIGN = 64
_PAGE = 4096
_STAGGER = 5 * _ALIGN  # large buffers start at different places in a page, and so in a cache


class _Life(NamedTuple):
    """The first and last moments when a buffer holds something."""

    first: int
    last: int


@dataclass(order=True)
class _Reserved:
    start: int
    nbytes: int
    busy_until: int


@dataclass
class _Slot:
    """Like `_Reserved`, where only a call shows which lies first."""

    start: Extent
    nbytes: Extent
    busy_until: int


@dataclass(frozen=True)
class Arena:
    """Intermediates come first, and then each worker's scratch."""

    offsets: Mapping[Buffer, Extent]  # in bytes, from the start of either
    intermediate_bytes: Extent
    worker_bytes: int
    workers: int
    # Where threads share a loop's trips, what each keeps after its scratch, from the start of that.
    private: Mapping[Buffer, Extent] = field(default_factory=dict)

    @property
    def nbytes(self) -> Extent:
        return self.intermediate_bytes + self.workers * self.worker_bytes


def plan_arena(module: Module) -> Arena:
    lives: dict[Buffer, _Life] = {}
    if module.steps is None:
        for at, function in enumerate(module.functions):
            for buffer in function.buffers:
                if buffer.role == "intermediate":
                    _use(lives, buffer, at)
    else:
        lives = _lives_in_steps(module, module.steps)
        lives = {buffer: life for buffer, life in lives.items() if not buffer.is_reserved}
    loops = [s for s in all_steps(module.steps or ()) if isinstance(s, Repeat) and s.sharing]
    own = [{b: lives.pop(b) for b in loop.sharing.private} for loop in loops if loop.sharing]
    in_slots = module.steps is not None or varies(*(b.size for b in lives))
    place = _place_any_size if in_slots else _place
    offsets, intermediates = place(lives)
    threads = [function.threads for function in module.functions]
    workers = max([*threads, *(loop.sharing.threads for loop in loops if loop.sharing)], default=1)
    each, sizes = 0, []
    for function in module.functions:
        scratch, size = _place(_scratch_lives(function))
        offsets |= scratch
        sizes.append(size)
        # A function on one thread may spread over the other workers' scratch.
        each = max(each, size if function.threads > 1 else -(-size // workers))
    private: dict[Buffer, Extent] = {}
    for loop, its in zip(loops, own, strict=True):
        runs = (step for step in all_steps(loop.body) if isinstance(step, Run))
        start = _ALIGN + max((sizes[run.function] for run in runs), default=0)
        places, top = _place_any_size(its)
        private |= {buffer: start + offset for buffer, offset in places.items()}
        each = max(each, start + fixed(top))
    apart = _PAGE if workers > 1 and each else _ALIGN  # prefetchers stop at the end of a page
    each = fixed(_round_up(each, apart))
    return Arena(offsets, _round_up(intermediates, apart), each, workers, private)


def _use(lives: dict[Buffer, _Life], buffer: Buffer, now: int) -> None:
    lives[buffer] = _Life(lives[buffer].first if buffer in lives else now, now)


def _lives_in_steps(module: Module, steps: Steps) -> dict[Buffer, _Life]:
    """A buffer that a loop uses is live in all of it, unless each trip makes it anew. Those that
    trade places are live as long as any of them."""
    clock = itertools.count()
    lives: dict[Buffer, _Life] = {}
    trading: dict[Buffer, frozenset[Buffer]] = {}

    def visit(steps: Steps) -> None:
        for step in steps:
            now = next(clock)
            for buffer in module.touched(step):
                if buffer.role == "intermediate":
                    _use(lives, buffer, now)
            match step:
                case Repeat():
                    visit(step.body)
                    end = next(clock)
                    for buffer, (first, last) in lives.items():
                        if first <= now <= last:
                            lives[buffer] = _Life(first, end)
                case Branch():
                    visit((*step.then, *step.otherwise))
                case Swap(a, b):
                    group = frozenset([a, b, *trading.get(a, ()), *trading.get(b, ())])
                    trading.update(dict.fromkeys(group, group))

    visit(steps)
    for group in set(trading.values()):
        whole = _Life(min(lives[b].first for b in group), max(lives[b].last for b in group))
        lives |= dict.fromkeys(group, whole)
    return lives


def _scratch_lives(function: Function) -> dict[Buffer, _Life]:
    """A buffer that is live on entering or leaving a loop, or between its trips, is live in all
    of it."""
    clock = itertools.count()
    lives: dict[Buffer, _Life] = {}
    carried: set[Buffer] = set()  # from one trip of a loop to the next
    loops = []

    def visit(block: Block) -> None:
        for statement in block:
            now = next(clock)
            if isinstance(statement, Loop):
                visit(statement.body)
                loops.append((now, next(clock)))
                continue
            read = [r.source for r in statement.reads]
            carried.update(buffer for buffer in read if buffer not in lives)
            for buffer in (*read, *(store.buffer for store in statement.stores)):
                if buffer.role == "scratch" and not buffer.chip:
                    _use(lives, buffer, now)

    visit(function.body)
    for start, end in loops:
        for buffer, (first, last) in lives.items():
            born_inside, dies_inside = start < first < end, start < last < end
            if born_inside != dies_inside or (born_inside and buffer in carried):
                lives[buffer] = _Life(min(first, start), max(last, end))
    return lives


def _place(lives: Mapping[Buffer, _Life]) -> tuple[dict[Buffer, Extent], int]:
    """First fit, in order of birth."""
    offsets: dict[Buffer, Extent] = {}
    taken: list[_Reserved] = []
    top = 0
    for buffer in sorted(lives, key=lambda b: lives[b].first):
        first, last = lives[buffer]
        size = fixed(_round_up(buffer.nbytes, _ALIGN))
        if size % _PAGE == 0:
            size += _STAGGER
        taken = [slot for slot in taken if slot.busy_until >= first]
        at = 0
        for slot in taken:
            if at + size <= slot.start:
                break
            at = slot.start + slot.nbytes
        bisect.insort(taken, _Reserved(at, size, last))
        offsets[buffer], top = at, max(top, at + size)
    return offsets, top


def _place_any_size(lives: Mapping[Buffer, _Life]) -> tuple[dict[Buffer, Extent], Extent]:
    """Each takes the least free slot that is large enough at every size, or else a new one."""
    offsets: dict[Buffer, Extent] = {}
    slots: list[_Slot] = []
    top: Extent = 0
    for buffer in sorted(lives, key=lambda b: lives[b].first):
        (first, last), size = lives[buffer], buffer.nbytes
        free = [slot for slot in slots if slot.busy_until < first and provably(size, slot.nbytes)]
        if free:
            slot = min(free, key=lambda slot: typical(slot.nbytes))
            slot.busy_until = last
        else:
            slots.append(slot := _Slot(top, size, last))
            top = top + _round_up(size, _ALIGN) + _STAGGER
        offsets[buffer] = slot.start
    return offsets, top


def _round_up(n: Extent, unit: int) -> Extent:
    return -(-n // unit) * unit

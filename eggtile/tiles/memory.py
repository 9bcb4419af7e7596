"""Places in the arena for shared buffers and scratch. Those never live together overlap."""

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from eggtile.ir.sized import surely, varies
from eggtile.tiles.program import Block, Buffer, Function, Loop, Module

_ALIGN = 64
_PAGE = 4096
_STAGGER = 5 * _ALIGN  # large buffers start at different places in a page, and so in a cache


@dataclass(frozen=True)
class Arena:
    """Shared buffers come first, and then each worker's scratch."""

    offsets: Mapping[Buffer, int]  # in bytes, from the start of either
    shared_bytes: int
    worker_bytes: int
    workers: int

    @property
    def nbytes(self) -> int:
        return self.shared_bytes + self.workers * self.worker_bytes


def plan_arena(module: Module) -> Arena:
    lives: dict[Buffer, tuple[int, int]] = {}
    for at, function in enumerate(module.functions):
        for buffer in function.buffers:
            if buffer.role == "intermediate":
                lives[buffer] = (lives.get(buffer, (at, at))[0], at)
    offsets, shared = (_place_any_size if varies(*(b.size for b in lives)) else _place)(lives)
    workers = max((function.threads for function in module.functions), default=1)
    each = 0
    for function in module.functions:
        scratch, size = _place(_scratch_lives(function))
        offsets |= scratch
        # A function on one thread may spread over the other workers' scratch.
        each = max(each, size if function.threads > 1 else -(-size // workers))
    apart = _PAGE if workers > 1 and each else _ALIGN  # prefetchers stop at the end of a page
    return Arena(offsets, _round_up(shared, apart), _round_up(each, apart), workers)


def _scratch_lives(function: Function) -> dict[Buffer, tuple[int, int]]:
    """The first and last moments when each buffer holds something."""
    clock = itertools.count()
    lives: dict[Buffer, tuple[int, int]] = {}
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
                    lives[buffer] = (lives.get(buffer, (now, now))[0], now)

    visit(function.body)
    for start, end in loops:
        for buffer, (first, last) in lives.items():
            inside = (start < first < end) + (start < last < end)
            if inside == 1 or (inside and buffer in carried):
                lives[buffer] = (min(first, start), max(last, end))
    return lives


def _place(lives: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """First fit, in order of birth."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # start, end, and the last moment
    top = 0
    for buffer in sorted(lives, key=lambda b: lives[b][0]):
        first, last = lives[buffer]
        size = _round_up(buffer.nbytes, _ALIGN)
        size += _STAGGER * (size % _PAGE == 0)
        taken = [place for place in taken if place[2] >= first]
        at = 0
        for start, end, _ in taken:
            if at + size <= start:
                break
            at = end
        bisect.insort(taken, (at, at + size, last))
        offsets[buffer], top = at, max(top, at + size)
    return offsets, top


def _place_any_size(lives: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Each takes the least free slot that is large enough at every size, or else a new one."""
    offsets: dict[Buffer, int] = {}
    slots: list[list[int]] = []  # start, bytes, and the last moment
    top = 0
    for buffer in sorted(lives, key=lambda b: lives[b][0]):
        (first, last), size = lives[buffer], buffer.nbytes
        free = [slot for slot in slots if slot[2] < first and surely(size, slot[1])]
        if not free:
            slots.append([top, size, last])
            free, top = slots[-1:], top + _round_up(size, _ALIGN) + _STAGGER
        slot = min(free, key=lambda slot: slot[1])
        offsets[buffer], slot[2] = slot[0], last
    return offsets, top


def _round_up(n: int, unit: int) -> int:
    return -(-n // unit) * unit

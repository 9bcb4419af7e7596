"""Sharing a loop's trips among threads, where none depends on another.

It takes a `Module` with steps, and gives one in which the outermost such loops have a `Sharing`.
That serves the loops which no rule can lift, as their trips differ in length:

    for row in range(n):                       on 2 threads
        y[row] = values[starts[row] : starts[row + 1]].sum()

Trips are independent if each buffer that the body writes is either *private*, in that nothing else
uses it, or else is touched by trip i only within its own stretch: so many elements from i times
that many on. The proof goes by the offsets of the lowered code, so it holds whatever was scheduled.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eggtile.ir import dims
from eggtile.ir.dims import Dim, Local
from eggtile.ir.sized import fixed, varies
from eggtile.tiles.accesses import Access, accesses_in, private_to, slope, uses_in
from eggtile.tiles.program import (
    Bind,
    Branch,
    Buffer,
    Module,
    Repeat,
    Request,
    Run,
    Sharing,
    Step,
    Steps,
    Swap,
    all_steps,
)

_GRAIN = 30_000  # the work that is worth waking a thread for
_TRIPS_EACH = 4  # for each thread, at the least
_ENDLESS = 100  # trips of a loop that has no count
_MOST_PRIVATE = 256 << 20  # bytes for each thread, most of which may never be touched


def share_trips(module: Module, typical: Mapping[str, int]) -> Module:
    """`typical` has a value for each name."""
    if module.steps is None or module.threads == 1:
        return module
    uses = uses_in(module, module.steps)
    serial: set[int] = set()

    def shared(step: Step) -> Step:
        match step:
            case Repeat() if sharing := _sharing(step, module, uses, typical):
                serial.update(s.function for s in all_steps(step.body) if isinstance(s, Run))
                return replace(step, sharing=sharing)
            case Repeat():
                return replace(step, body=tuple(map(shared, step.body)))
            case Branch(condition, then, otherwise):
                return Branch(condition, tuple(map(shared, then)), tuple(map(shared, otherwise)))
        return step

    steps = tuple(map(shared, module.steps))
    functions = (
        replace(f, threads=1) if n in serial else f for n, f in enumerate(module.functions)
    )
    return replace(module, functions=tuple(functions), steps=steps)


def _sharing(
    loop: Repeat, module: Module, uses: Counter[Buffer], typical: Mapping[str, int]
) -> Sharing | None:
    if loop.proceed or loop.trips is None:
        return None
    trips, work = dims.evaluate(loop.trips, typical), _trip_work(loop, typical)
    if trips < _TRIPS_EACH * module.threads or trips * work < 2 * _GRAIN:
        return None
    steps = list(all_steps(loop.body))
    if any(isinstance(step, Request) for step in steps):
        return None
    functions = [module.functions[step.function] for step in steps if isinstance(step, Run)]
    private = private_to(module, loop.body, uses)
    swapped = {b for step in steps if isinstance(step, Swap) for b in (step.first, step.second)}
    if any(f.custom for f in functions) or not swapped.issubset(private):
        return None
    if varies(*(b.size for b in private)) or sum(fixed(b.nbytes) for b in private) > _MOST_PRIVATE:
        return None
    accesses: dict[Buffer, list[Access]] = defaultdict(list)
    for access in accesses_in(module, loop.body):
        if access.buffer not in private:
            accesses[access.buffer].append(access)
    inner = {step.name for step in steps if isinstance(step, Bind)}
    inner |= {step.counter for step in (loop, *steps) if isinstance(step, Repeat)}
    outer = typical.keys() - inner
    for some in accesses.values():
        if any(access.writes for access in some) and not _are_apart(some, loop.counter, outer):
            return None
    return Sharing(module.threads, math.ceil(_GRAIN / work), tuple(private))


def _trip_work(loop: Repeat, typical: Mapping[str, int]) -> int:
    def within(steps: Steps) -> Iterator[int]:
        for step in steps:
            if isinstance(step, Repeat):
                trips = _ENDLESS if step.trips is None else dims.evaluate(step.trips, typical)
                yield max(0, trips) * _trip_work(step, typical)
            elif isinstance(step, Branch):
                yield sum(within((*step.then, *step.otherwise))) // 2

    return max(1, int(dims.evaluate(loop.work, typical))) + sum(within(loop.body))


def _are_apart(accesses: Sequence[Access], counter: Local, outer: set[str]) -> bool:
    offsets = {access.offset for access in accesses}
    if not all(isinstance(offset, Dim) for offset in offsets):
        return False
    known = [offset for offset in offsets if isinstance(offset, Dim)]
    for stride in {slope(offset, counter) for offset in known}:
        if not dims.names(stride) <= outer:
            continue
        rests = [offset - stride * dims.named(counter) for offset in known]
        tops, depths = ({dims.greatest(x * sign, outer) for x in rests} for sign in (1, -1))
        length = stride if dims.least(stride, {}) >= 0 else -stride
        if all(
            top is not None and depth is not None and dims.least(length - top - depth, {}) >= 1
            for top in tops
            for depth in depths
        ):
            return True
    return False

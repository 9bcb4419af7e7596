"""From the search's result to a Plan: each kernel in full, and where its results go."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from eggtile.errors import NotForced, located
from eggtile.extract.cpu.cost import CpuModel
from eggtile.extract.forcing import Menus, obeys, without_rivals
from eggtile.extract.gpu.cost import GpuModel
from eggtile.extract.kernels import Job, Kernels, job
from eggtile.extract.model import CostModel, Noise
from eggtile.extract.schedule import CustomKernel, Destination, Kernel, Launch, Plan
from eggtile.extract.search import Search
from eggtile.extract.storage import Making, Storage
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import HALVES
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import Shape
from eggtile.ir.offers import STREAM, Space
from eggtile.ir.ops import EXACT
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor
from eggtile.options import Options, Pin

_MOST_SLICES = 8  # that one kernel writes


@dataclass(frozen=True)
class Duty:
    job: Job
    into: tuple[Destination, ...]


def cost_model(
    space: Space, options: Options, noise: Noise | None = None, pin: Pin | None = None
) -> CostModel:
    kind = GpuModel if options.target.gpu else CpuModel
    return kind(space, options, Menus(space, options.force, pin), noise)


def kernels_for(
    space: Space, options: Options, noise: Noise | None = None, pin: Pin | None = None
) -> Kernels:
    return Kernels(space, cost_model(space, options, noise, pin), options)


class Planner:
    """`noise` scales the model's costs, to find other schedules than the best."""

    def __init__(self, space: Space, options: Options, noise: Noise | None = None) -> None:
        self.space, self.options = without_rivals(space, options.force), options
        space = self.space
        self.kernels = kernels_for(space, options, noise)
        search = Search(space, self.kernels)
        makings = search.run()
        self.runners_up: dict[Hashable, Kernel | None] = {}
        self.duties: list[Duty] = []
        for duty in (duty for making in makings for duty in _duties(making)):
            if self.duties and (both := _joined(search, self.duties[-1], duty)):
                self.duties[-1] = both
            else:
                self.duties.append(duty)
        self.homes: dict[Tensor, Tensor | int] = {
            making.tensors[0].args[0]: making.tensors[0] for making in makings if making.in_place
        }
        for number, t in enumerate(search.outputs):  # each is fresh memory, so some are copies
            if t.size and (t in search.given or t in self.homes):
                self.duties.append(Duty(job([t], search.stored, ()), (Destination(number),)))
            elif t.size:
                self.homes[t] = number
        written = {t for duty in self.duties for t in duty.job.results}
        self.rounded = _rounded(space.graph, written, options.math)
        self.duties = list(_each_call_once(self.duties))

    def plan(self) -> Plan:
        launches = [self.launch(n, duty) for n, duty in enumerate(self.duties, 1)]
        if (last := max(self.options.schedule, default=0)) > len(launches):
            raise NotForced(
                located(f"schedule names kernel {last}, of a program with {len(launches)}")
            )
        return Plan(self.space.graph, tuple(launches), self.homes, self.options.threads)

    def launch(self, number: int, duty: Duty) -> Launch:
        pin, key = self.options.schedule.get(number), duty.job.key
        if key in self.runners_up and not pin:  # it is only described, so an equal layer's will do
            best, runner_up = self.kernels.best(duty.job, self.rounded, 1)[0], self.runners_up[key]
        else:
            best, *others = self.kernels.best(duty.job, self.rounded, 3)
            slower = (other for other in others if other.seconds > best.seconds * 1.001)
            runner_up = self.runners_up[key] = next(slower, None) or self.retiled(duty, best)
        if isinstance(best, CustomKernel):  # the search charged each result its share
            best = replace(best, seconds=best.seconds * len(best.siblings))
        if pin:
            return Launch(self.pinned(number, duty, runner_up, pin), duty.into, best)
        return Launch(best, duty.into, runner_up)

    def retiled(self, duty: Duty, best: Kernel) -> Kernel | None:
        """For a kernel with one variant: the same, with the next step on offer for one loop."""
        menus, loops = Menus(self.space, self.options.force), best.body.loops
        for loop in loops:
            if others := [n for n in menus.steps(loop, loops) if n != best.steps[loop]]:
                steps = best.steps | {loop: min(others, key=lambda n: abs(n - best.steps[loop]))}
                tile = tuple(steps.get(k, 1) for k in range(best.body.results[0].rank, 0, -1))
                model = cost_model(
                    self.space, self.options, None, Pin(False, tile, steps.get(STREAM))
                )
                found = self.kernels.best(duty.job, self.rounded, 1, model)
                return next((kernel for kernel in found if kernel.steps != best.steps), None)
        return None

    def pinned(self, number: int, duty: Duty, runner_up: Kernel | None, pin: Pin) -> Kernel:
        if pin.runner_up:
            if not runner_up:
                raise NotForced(located(f"kernel {number} has no runner-up"))
            return runner_up
        if duty.job.calls:
            raise NotForced(located(f"kernel {number} is your own, and has no tiles or blocks"))
        kernels = kernels_for(self.space, self.options, None, pin)
        for kernel in kernels.every(duty.job, self.rounded):
            if obeys(kernel, pin):
                return kernel
        asked = [f"the tile {pin.tile}"] * (pin.tile is not None)
        asked += [f"blocks of {pin.block}"] * bool(pin.block)
        result = duty.job.results[0].type
        raise NotForced(
            located(f"kernel {number} cannot make its {result} with {' and '.join(asked)}")
        )

    def alternatives(self, duty: Duty, noise: Noise, count: int) -> list[Kernel]:
        """Kernels that could stand in for the duty's: the best few, if costs were so far off."""
        model = cost_model(self.space, self.options, noise)
        return self.kernels.best(duty.job, self.rounded, count, model)


def _duties(making: Making) -> Iterator[Duty]:
    whole = tuple(map(Destination, making.tensors))
    t = making.tensors[0]
    where = t.op if making.overwrites and isinstance(t.op, ir.Update) else None
    yield from (Duty(base, whole) for base in making.jobs[:-1])
    yield Duty(making.jobs[-1], (Destination(t, where),) if where else whole)


def _each_call_once(duties: Iterable[Duty]) -> Iterator[Duty]:
    """One call of a user's operation writes all its results, so only the first needs a kernel."""
    called: set[tuple[object, ...]] = set()
    for duty in duties:
        calls = {
            (t.op.operation, t.args)
            for t in duty.job.members
            if isinstance(t.op, ir.CustomCall) and not t.op.epilogue
        }
        if called.isdisjoint(calls):
            yield duty
        called |= calls


def _joined(search: Storage, first: Duty, second: Duty) -> Duty | None:
    """One kernel for slices that are written one after another, if it is allowed and pays."""
    a, b, (home, where) = first.job, second.job, second.into[0]
    results, shape = a.results + b.results, b.results[0].shape
    if not (isinstance(home, Tensor) and where and all(d.slice for d in first.into)):
        return None
    if home.args[0] is not first.into[-1].home or len(results) > _MOST_SLICES:
        return None
    if a.loads.isdisjoint(b.loads) or not search.siblings(a.results[0], b.results[0]):
        return None
    if home.args[0] in b.loads or any(
        d.slice and _overlap(d.slice, where, shape) for d in first.into
    ):
        return None
    both, cost = job(results, search.stored, ()), search.kernels.cost
    return Duty(both, first.into + second.into) if cost(both) < cost(a) + cost(b) else None


def _overlap(a: ir.Update, b: ir.Update, shape: Shape) -> bool:
    if varies(*a.starts, *b.starts, *shape):
        return True
    axes = zip(a.starts, a.steps, b.starts, b.steps, shape, strict=True)
    return all(
        i + s * (n - 1) >= j and j + t * (n - 1) >= i and (i - j) % math.gcd(s, t) == 0
        for i, s, j, t, n in axes
    )


def _rounded(graph: Graph, written: set[Tensor], admitted: str) -> set[Tensor]:
    """The 16-bit floats to round after they are computed in float32.

    Under "fast", only those that are stored or feed a product, so that every reader sees the same;
    and those that they are picked from, as an element of a view or a maximum is.
    """
    if admitted != "fast":
        return {t for t in graph.tensors if t.dtype in HALVES and not _is_exact(t)}
    rounded = set(written)
    for t in reversed(graph.tensors):
        moves = isinstance(t.op, ir.View | ir.Reshape | ir.Update | ir.Gather)
        extreme = isinstance(t.op, ir.Reduce) and t.op.function in ("maximum", "minimum")
        if isinstance(t.op, ir.Matmul) or ((moves or extreme) and t in rounded):
            rounded.update(t.args)
        if isinstance(t.op, ir.Matmul):
            rounded.update(filter(None, map(build.narrow_source, t.args)))
    return {t for t in rounded if t.dtype in HALVES}


def _is_exact(t: Tensor) -> bool:
    return isinstance(t.op, ir.Map | ir.Reduce | ir.Scan) and t.op.function in EXACT

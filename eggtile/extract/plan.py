"""From a `Space` to a `Plan`: each kernel in full, and where its results go.

The search settles what is stored. What is left is to give each fusion group a destination, to work
out its best kernel and a runner-up, and to obey the user's `schedule=`. For
`np.concatenate([exp(a), sin(b)])`, the plan may be

    kernel 1    exp(a), into the first rows of output 0
    kernel 2    sin(b), into the rest
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from eggtile.errors import NotForced, located
from eggtile.extract.forcing import Menus, obeys, without_rivals
from eggtile.extract.groups import FusionGroup, fusion_group
from eggtile.extract.in_place import in_safe_order
from eggtile.extract.kernels import KernelSearch
from eggtile.extract.model import CostModel, MakeModel, Noise
from eggtile.extract.placed import PlacedGroup
from eggtile.extract.rounding import to_round
from eggtile.extract.schedule import CustomKernel, Destination, Kernel, Launch, Plan
from eggtile.extract.search import StorageSearch
from eggtile.extract.storage import Storage
from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import Shape
from eggtile.ir.offers import Space
from eggtile.ir.regions import STREAM
from eggtile.ir.signature import Donated
from eggtile.ir.sized import all_fixed, fixed, varies
from eggtile.ir.strides import InputStrides, strided_inputs
from eggtile.ir.tensor import Tensor
from eggtile.options import Options, Pin
from eggtile.process.forks import cached_property

_MOST_SLICES = 8  # that one kernel writes
_SLOWER = 1.001  # than the best, that a runner-up must be to differ from it


class Planner:
    """`noise` scales the model's costs, to find other schedules than the best. A graph that would
    stand `within` another's program is priced as part of that, and shares its kernels' prices."""

    def __init__(
        self,
        space: Space,
        options: Options,
        make_model: MakeModel,
        noise: Noise | None = None,
        within: "Planner | None" = None,
        donated: Donated = (),
        strides: InputStrides = (),
    ) -> None:
        self.space = without_rivals(space, options.force)
        self.options, self.make_model = options, make_model
        self.donated, self.strides = donated, strides
        self._program = (within or self).space.graph  # whose arrays share the caches
        self.kernels = KernelSearch(self.space, self._model(noise), options)
        if within:
            self.kernels.share_prices(within.kernels)
        self._runners_up: dict[Hashable, Kernel | None] = {}  # by a group's key

        search = StorageSearch(self.space, self.kernels, donated)
        ways = search.fuse_all() if options.fuses_all else search.run()
        placed = _with_slices_joined(search, (each for way in ways for each in way.placed))
        self.homes: dict[Tensor, Tensor | int] = {
            way.lender: way.tensors[0] for way in ways if way.lender
        }
        donors = {number: space.graph.inputs[i] for number, i in donated}
        for number in dict.fromkeys([*donors, *range(len(search.outputs))]):
            t = search.outputs[number]
            if not t.size or t is donors.get(number):
                continue
            if t in search.given or t in self.homes:  # an output has memory of its own
                whole = space.graph.outputs[number] if number in donors else t  # in its shape
                copy = fusion_group([whole], search.stored)
                placed.append(PlacedGroup(copy, (Destination(number),)))
            else:
                self.homes[t] = number
        written = {t for each in placed for t in each.group.results}
        self.rounded = to_round(space.graph, written, options.math)
        self.groups = self.fused = list(_each_call_once(placed))  # as the search left them
        if donated or strides:
            strided = strided_inputs(space.graph, strides)
            self.groups = list(_each_call_once(in_safe_order(search, placed, self.homes, strided)))

    def plan(self) -> Plan:
        self.kernels.refine([each.group for each in self.groups], self.rounded)
        launches = [self._launch(number, placed) for number, placed in enumerate(self.groups, 1)]
        if (last := max(self.options.schedule, default=0)) > len(launches):
            raise NotForced(
                located(f"schedule names kernel {last}, of a program with {len(launches)}")
            )
        graph, threads = self.space.graph, self.options.threads
        return Plan(graph, tuple(launches), self.homes, threads, self.donated, self.strides)

    @cached_property
    def seconds(self) -> float:
        """Those of the plan, without the work of spelling it out."""
        return sum(self.seconds_of(placed.group) for placed in self.groups)

    def seconds_of(self, group: FusionGroup) -> float:
        if group.is_custom and isinstance(k := self.kernels.best(group, (), 1)[0], CustomKernel):
            return k.seconds * len(k.siblings)
        return self.kernels.cost(group) / self.options.target.rates.ghz * 1e-9

    def alternatives(self, group: FusionGroup, noise: Noise, count: int) -> list[Kernel]:
        """Kernels that could stand in for the group's: the best few, if costs were so far off."""
        return self.kernels.best(group, self.rounded, count, self._model(noise))

    def _model(self, noise: Noise | None = None, pin: Pin | None = None) -> CostModel:
        menus = Menus(self.space, self.options.force, pin)
        return self.make_model(replace(self.space, graph=self._program), self.options, menus, noise)

    def _launch(self, number: int, placed: PlacedGroup) -> Launch:
        group, pin = placed.group, self.options.schedule.get(number)
        if group.key in self._runners_up and not pin:  # it is only described, so an equal's will do
            best = self.kernels.best(group, self.rounded, 1)[0]
        else:
            best, *others = self.kernels.best(group, self.rounded, 3)
            slower = [other for other in others if other.seconds > best.seconds * _SLOWER]
            self._runners_up[group.key] = slower[0] if slower else self._retiled(group, best)
        runner_up = self._runners_up[group.key]
        if isinstance(best, CustomKernel):  # the search charged each result its share
            best = replace(best, seconds=best.seconds * len(best.siblings))
        if pin:
            best, runner_up = self._pinned(number, group, runner_up, pin), best
        return Launch(best, placed.into, runner_up, placed.sources, placed.gated)

    def _retiled(self, group: FusionGroup, best: Kernel) -> Kernel | None:
        """For a kernel with no rival: the same, with the next step on offer for one loop."""
        menus, loops = Menus(self.space, self.options.force), best.body.loops
        for loop in loops:
            now = best.steps[loop]
            if others := [step for step in menus.steps(loop, loops) if step != now]:
                steps = best.steps | {loop: min(others, key=lambda step: abs(step - now))}
                tile = tuple(steps.get(k, 1) for k in range(best.body.results[0].rank, 0, -1))
                model = self._model(pin=Pin(tile=tile, block=steps.get(STREAM)))
                found = self.kernels.best(group, self.rounded, 1, model)
                return next((kernel for kernel in found if kernel.steps != best.steps), None)
        return None

    def _pinned(
        self, number: int, group: FusionGroup, runner_up: Kernel | None, pin: Pin
    ) -> Kernel:
        if pin.runner_up:
            if not runner_up:
                raise NotForced(located(f"kernel {number} has no runner-up"))
            return runner_up
        if group.is_custom:
            raise NotForced(located(f"kernel {number} is your own, and has no tiles or blocks"))
        kernels = KernelSearch(self.space, self._model(pin=pin), self.options)
        for kernel in kernels.every(group, self.rounded):
            if obeys(kernel, pin):
                return kernel
        asked = []
        if pin.tile is not None:
            asked.append(f"the tile {pin.tile}")
        if pin.block:
            asked.append(f"blocks of {pin.block}")
        result = group.results[0].type
        raise NotForced(
            located(f"kernel {number} cannot make its {result} with {' and '.join(asked)}")
        )


def _each_call_once(groups: Iterable[PlacedGroup]) -> Iterator[PlacedGroup]:
    """One call of a custom op writes all its results, so only the first needs a kernel."""
    called: set[tuple[object, ...]] = set()
    for placed in groups:
        calls = {
            (t.op.operation, t.args)
            for t in placed.group.members
            if isinstance(t.op, ir.CustomCall) and not t.op.epilogue
        }
        if called.isdisjoint(calls):
            yield placed
        called |= calls


def _with_slices_joined(storage: Storage, groups: Iterable[PlacedGroup]) -> list[PlacedGroup]:
    joined: list[PlacedGroup] = []
    for placed in groups:
        if joined and (both := _joined(storage, joined[-1], placed)):
            joined[-1] = both
        else:
            joined.append(placed)
    return joined


def _joined(storage: Storage, first: PlacedGroup, second: PlacedGroup) -> PlacedGroup | None:
    """One kernel for slices that are written one after another, if it is allowed and pays."""
    a, b = first.group, second.group
    updated, where = second.into[0]
    if not (isinstance(updated, Tensor) and where and all(d.slice for d in first.into)):
        return None
    base, results = updated.args[0], a.results + b.results
    if base is not first.into[-1].home or base in b.loads or len(results) > _MOST_SLICES:
        return None
    if updated in storage.lenders and not storage.is_read_once(base):  # its others need it as it is
        return None
    if a.loads.isdisjoint(b.loads) or not storage.are_siblings(a.results[0], b.results[0]):
        return None
    if any(d.slice and _overlap(d.slice, where, b.results[0].shape) for d in first.into):
        return None
    both, cost = fusion_group(results, storage.stored), storage.kernels.cost
    return PlacedGroup(both, first.into + second.into) if cost(both) < cost(a) + cost(b) else None


def _overlap(a: ir.Update, b: ir.Update, shape: Shape) -> bool:
    """Whether two slices of this shape may share an element."""
    if varies(*a.starts, *b.starts, *shape):
        return True
    for axis, n in enumerate(all_fixed(shape)):
        start_a, step_a = fixed(a.starts[axis]), a.steps[axis]
        start_b, step_b = fixed(b.starts[axis]), b.steps[axis]
        apart = start_a + step_a * (n - 1) < start_b or start_b + step_b * (n - 1) < start_a
        interleaved = (start_a - start_b) % math.gcd(step_a, step_b) != 0
        if apart or interleaved:
            return False
    return True

"""From the search's result to a Plan: each kernel in full, and where its results go."""

from collections.abc import Iterator
from dataclasses import dataclass

from eggtile.extract.cost import CostModel, Noise
from eggtile.extract.kernels import Job, Kernels, job
from eggtile.extract.schedule import Kernel, Launch, Plan
from eggtile.extract.search import Making, Search
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import HALVES
from eggtile.ir.graph import Graph
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor
from eggtile.options import Options


@dataclass(frozen=True)
class Duty:
    """A job, and where its results go. The fields are those of `Launch`."""

    job: Job
    into: tuple[Tensor | int, ...]
    starts: tuple[int, ...] | None = None
    steps: tuple[int, ...] | None = None


class Planner:
    """`noise` scales the model's costs, to find other schedules than the best."""

    def __init__(self, space: Space, options: Options, noise: Noise | None = None) -> None:
        self.space, self.options = space, options
        self.kernels = Kernels(space, CostModel(space, options, noise))
        search = Search(space, self.kernels)
        makings = search.run()
        self.duties = [duty for making in makings for duty in _duties(making)]
        self.homes: dict[Tensor, Tensor | int] = {
            making.tensors[0].args[0]: making.tensors[0] for making in makings if making.in_place
        }
        for number, t in enumerate(search.outputs):  # each is fresh memory, so some are copies
            if t.size and (t in search.given or t in self.homes):
                self.duties.append(Duty(job([t], search.stored, ()), (number,)))
            elif t.size:
                self.homes[t] = number
        written = {t for duty in self.duties for t in duty.job.results}
        self.rounded = _rounded(space.graph, written, options.math)

    def plan(self) -> Plan:
        launches = []
        for duty in self.duties:
            best, *others = self.kernels.best(duty.job, self.rounded, 2)
            launches.append(Launch(best, duty.into, duty.starts, duty.steps, *others))
        return Plan(self.space.graph, tuple(launches), self.homes)

    def alternatives(self, duty: Duty, noise: Noise, count: int) -> list[Kernel]:
        """Kernels that could stand in for the duty's: the best few, if costs were so far off."""
        model = CostModel(self.space, self.options, noise)
        return self.kernels.best(duty.job, self.rounded, count, model)


def _duties(making: Making) -> Iterator[Duty]:
    where = making.tensors[0].op
    if making.overwrites and isinstance(where, ir.Update):
        yield from (Duty(base, making.tensors) for base in making.jobs[:-1])
        yield Duty(making.jobs[-1], making.tensors, where.starts, where.steps)
    else:
        yield Duty(making.jobs[0], making.tensors)


def _rounded(graph: Graph, written: set[Tensor], math: str) -> set[Tensor]:
    """The 16-bit floats that every reader sees rounded: those that are stored or feed a product."""
    rounded = set(graph.tensors if math == "exact" else written)
    for t in reversed(graph.tensors):
        moves = isinstance(t.op, ir.View | ir.Reshape | ir.Update | ir.Gather)
        if isinstance(t.op, ir.Matmul) or (moves and t in rounded):
            rounded.update(t.args)
    return {t for t in rounded if t.dtype in HALVES}

"""From the search's result to a Plan: each kernel in full, and where its results go."""

from collections.abc import Iterator
from dataclasses import dataclass

from eggtile.extract.cost import CostModel, Noise
from eggtile.extract.kernels import Job, Kernels, job
from eggtile.extract.schedule import Launch, Plan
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


def choose_plan(space: Space, options: Options, noise: Noise | None = None) -> Plan:
    model = CostModel(space, options, noise)
    kernels = Kernels(space, model)
    search = Search(space, kernels)
    makings = search.run()
    duties = [duty for making in makings for duty in _duties(making)]

    homes: dict[Tensor, Tensor | int] = {}
    for number, t in enumerate(search.outputs):  # each is fresh memory, so some are copies
        if t.size and (t in search.given or t in homes):
            duties.append(Duty(job([t], search.stored, ()), (number,)))
        elif t.size:
            homes[t] = number
    homes |= {making.tensors[0].args[0]: making.tensors[0] for making in makings if making.in_place}

    written = {t for duty in duties for t in duty.job.results}
    rounded = _rounded(space.graph, written, options.math)
    launches = []
    for duty in duties:
        best, *others = (model.kernel(priced) for priced in kernels.best(duty.job, rounded, 2))
        launches.append(Launch(best, duty.into, duty.starts, duty.steps, *others))
    return Plan(space.graph, tuple(launches), homes)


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

"""The tensors that say whether guards fail.

It takes a `Guard` and gives a tensor of one bool, which is compiled like any other. The bound that
z is at most 2^24 becomes `~(abs(z).max() <= 2**24)`, which a NaN makes true too.
"""

import functools
from collections.abc import Mapping

from eggtile.extract.accuracy import symptoms
from eggtile.extract.accuracy.cancellation import Irregular, Uncancelled
from eggtile.extract.accuracy.guards import Guard
from eggtile.extract.accuracy.proofs import Bound
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import Graph
from eggtile.ir.signature import PASSED
from eggtile.ir.tensor import Tensor


def violated(guard: Guard, tensors: Mapping[int, Tensor]) -> Tensor:
    """A bool of shape (), which is true if the guard fails. `tensors` has each class's."""
    match guard:
        case Uncancelled(of, sources, sampled):
            return symptoms.cancelled(tensors[of], [tensors[c] for c in sources], sampled)
        case Irregular(of):
            return symptoms.regular(tensors[of])
    outside = [_outside(tensors[bound.of], bound) for bound in guard]
    return functools.reduce(functools.partial(build.map_, "bitwise_and"), outside)


def _outside(x: Tensor, bound: Bound) -> Tensor:
    """The tests stay in the dtype of `x`, whose vectors they then fill."""

    def number(value: float) -> Tensor:
        return build.scalar(value, x.dtype)

    size = build.map_("absolute", x)
    if bound.or_zero:
        size = build.map_("where", build.map_("equal", x, number(0)), number(bound.least), size)
    if bound.least:
        extreme, test, limit = "minimum", "greater_equal", bound.least
    else:
        extreme, test, limit = "maximum", "less_equal", bound.most
    worst = build.reshape(build.reduce(extreme, size, range(x.rank)), ())
    return build.map_("invert", build.map_(test, worst, number(limit)))


def gather_guards(graph: Graph, outputs: int) -> tuple[Graph, list[Tensor]]:
    """Of a graph whose guards follow so many outputs: the graph with one `Check`'s output for all
    that depend on a call, if any do, and the guards that depend only on constants."""
    results, guards = [*graph.outputs[:outputs]], graph.outputs[outputs:]
    varying: set[Tensor] = set()
    if guards:
        for t in graph.tensors:
            if isinstance(t.op, ir.Input) or t.varies or not varying.isdisjoint(t.args):
                varying.add(t)
    if running := [t for t in guards if t in varying]:
        failed = symptoms.any_of(running)
        verdicts = build.scalar(0, INT64), build.scalar(PASSED, INT64)
        results.append(build.map_("where", failed, *verdicts))
    return Graph.of(graph.inputs, results), [t for t in guards if t not in varying]

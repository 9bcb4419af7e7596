"""The kernel for a custom op, with the elementwise work that follows it.

It takes a fusion group that holds one call, and gives a `CustomKernel`. In
`maximum(MyGemm(a, b) + bias, 0)`, the user's code computes the product, and the addition and the
maximum are its *epilogue*: they run on each element as that code stores it.
"""

from collections.abc import Container

from eggtile.extract.body import derive
from eggtile.extract.choices import Infeasible, OfferChooser
from eggtile.extract.decisions import Decisions
from eggtile.extract.groups import FusionGroup
from eggtile.extract.model import CostModel
from eggtile.extract.schedule import CustomKernel
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.offers import Grid, Load, Space
from eggtile.ir.regions import WHOLE
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.targets import Target


def custom_kernel(
    space: Space,
    model: CostModel,
    target: Target,
    group: FusionGroup,
    rounded: Container[Tensor],
) -> CustomKernel:
    """Its body is one stage, in which the fold's result stands for the operation's."""
    results, loads = group.results, group.loads
    grids = [next(o for o in space.on_offer(Grid, t) if o.region == WHOLE) for t in results]
    nodes, roots = OfferChooser(space, loads.__contains__, 0, Decisions()).nodes(grids)
    for node in nodes:  # it has no tiles to stage anything in
        node.stage = None
    body = derive(nodes, roots, 0, rounded, None, Decisions())
    calls = [t for t in body.computed if isinstance(t.op, ir.CustomCall)]
    if len(calls) != 1 or len(body.stages) > 1 or body.stages[0].term:
        raise Infeasible
    (call,) = calls
    assert isinstance(call.op, ir.CustomCall)
    if not call.op.epilogue and list(results) != calls:
        raise Infeasible
    if not all(build.before_reshapes(operand) in loads for operand in call.args):
        raise Infeasible  # the epilogue would write an operand only after the code had read it
    used = space.graph.calls[call.op.operation, call.args]
    seconds = call.op.operation._seconds(call.operand_types, model.language) / len(used)
    loaded = (node.tensor for node in nodes if isinstance(node.offer, Load))
    extra = [
        t if typical(t.size) <= typical(call.size) else call for t in loaded
    ]  # one read for each element
    extra += results[1:]
    epilogue = model.floor([t for t in body.computed if t is not call], extra) - model.floor((), ())
    seconds += max(epilogue, 1) / target.rates.ghz * 1e-9
    return CustomKernel(body, {}, 1, 1, body.rules, seconds, "its own cost", (), call, tuple(used))

"""The kernel for a user's operation, with the elementwise work that follows it."""

from collections.abc import Container, Sequence

from eggtile.extract.body import derive
from eggtile.extract.choices import Chooser, Infeasible
from eggtile.extract.model import CostModel
from eggtile.extract.schedule import CustomKernel
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor
from eggtile.targets import Target


def custom_kernel(
    space: Space,
    model: CostModel,
    target: Target,
    results: Sequence[Tensor],
    loads: Container[Tensor],
    rounded: Container[Tensor],
) -> CustomKernel:
    """Its body is one stage, in which the fold's result stands for the operation's."""
    grids = [next(o for o in space.meet("Fill", t) if not o.fields[0]) for t in results]
    nodes, roots = Chooser(space, loads.__contains__, 0).nodes(grids)
    for node in nodes:  # it has no tiles to stage anything in
        node.access.pop("Stage", None)
    body = derive(nodes, roots, 0, rounded, None)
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
    seconds = call.op.operation._seconds(call.operand_types, bool(target.gpu)) / len(used)
    loaded = (node.tensor for node in nodes if node.offer.kind == "Load")
    extra = [t if t.size <= call.size else call for t in loaded]  # one read for each element
    extra += results[1:]
    epilogue = model.floor([t for t in body.computed if t is not call], extra) - model.floor((), ())
    seconds += max(epilogue, 1) / target.rates.ghz * 1e-9
    return CustomKernel(body, {}, 1, 1, body.rules, seconds, "its own cost", (), call, tuple(used))

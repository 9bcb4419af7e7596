"""A program's e-graph, saturated again, as text for other tools."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from eggtile.errors import InvalidValue, located
from eggtile.extract.accuracy.guards import gather_guards
from eggtile.extract.algebra import choose_graph, form_costs
from eggtile.extract.plan import Planner
from eggtile.extract.schedule import Kernel, Plan
from eggtile.ir.offers import Offer
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Tensor, View
from eggtile.ir.weights import fold_constants
from eggtile.options import Options
from eggtile.saturate.export import algebra_json, schedule_json
from eggtile.saturate.rulebook import rulebook
from eggtile.saturate.sandbox.runaway import saturate
from eggtile.variants import at_large_sizes


def export(
    traced: Traced,
    options: Options,
    layer: Literal["algebra", "schedule"],
    form: Literal["json", "egg"],
) -> str:
    """As egraph-serialize's JSON, or as a script that builds the e-graph in plain egglog.

    An algebra node costs its own cycles on one core. Schedules are priced only as whole kernels, so
    an offer costs 0 if the untuned plan uses its rule for its tensor or loop, and else 1.
    """
    if layer not in ("algebra", "schedule"):
        raise InvalidValue(located(f'layer must be "algebra" or "schedule", not {layer!r}'))
    if form not in ("json", "egg"):
        raise InvalidValue(located(f'an e-graph is written as "json" or "egg", not {form!r}'))
    return _export(traced, options, layer, form == "egg")


def _export(traced: Traced, options: Options, layer: str, script: bool) -> str:
    rules = rulebook(
        options.rules, options.disable, options.math, options.operations, options.force
    )
    graph = at_large_sizes(traced, options.target)
    early = saturate("algebra", graph.numbered(), rules, options, script)
    if layer == "algebra":
        return early.script or algebra_json(early.result, form_costs(early.result, options.target))
    graph, _ = choose_graph(early.result, options.target, options.force, options.guards)
    graph, _ = gather_guards(graph, len(traced.graph.outputs))
    graph = fold_constants(graph, bool(options.target.gpu))
    late = saturate("schedule", graph, early.rules, options, script)
    if script:
        return late.script
    plan = Planner(late.result, options).plan()
    bodies = (launch.kernel.body for launch in plan.launches)
    stored = [t for body in bodies for t in ([body.scatter] if body.scatter else body.results)]
    return schedule_json(late.result, _costs(plan), [*graph.outputs, *stored])


def _costs(plan: Plan) -> Callable[[Offer], float]:
    kernels: dict[Tensor | None, list[Kernel]] = defaultdict(list)  # that compute or read each
    for launch in plan.launches:
        own = (*launch.kernel.body.computed, *launch.kernel.body.results)
        for t in {None, *own, *(a for reader in own for a in reader.args)}:
            kernels[t].append(launch.kernel)
    return lambda offer: float(not any(_uses(kernel, offer) for kernel in kernels[offer.tensor]))


def _uses(kernel: Kernel, offer: Offer) -> bool:
    body = kernel.body
    match offer.kind:
        case "Kernel":
            return offer.tensor in body.results
        case "Grid":
            fits = offer.tensor in body.results and offer.fields[0] == body.region
        case "Deposit":
            fits = offer.tensor is body.scatter and offer.fields[0] == body.region
        case "Overwrite" if body.scatter:
            return offer.tensor is body.scatter
        case "Inline" if isinstance(offer.tensor and offer.tensor.op, View):
            return offer.tensor in body.computed  # two rules make this offer, and it names one
        case "Load" | "Copy":
            fits = offer.tensor not in body.computed
        case "Step":
            fits = offer.fields in ((n, kernel.steps[loop]) for loop, n in body.loops.items())
        case "ShareGrid" | "SplitStream" | "AlongLast" | "AlongLoop":
            fits = offer.fields[0] == body.region
        case _:
            fits = not offer.goals or offer.tensor in body.computed
    return fits and offer.rule in kernel.rules

"""A program's e-graph, saturated again, as text for other tools."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from eggtile.compilation import Compilation, at_large_sizes, compiler_for
from eggtile.errors import InvalidValue, located
from eggtile.extract.algebra import form_costs
from eggtile.extract.schedule import Kernel, Plan
from eggtile.ir import offers
from eggtile.ir.tensor import Tensor, View
from eggtile.saturate.export import algebra_json, schedule_json
from eggtile.saturate.sandbox.runaway import saturate


def form_of(path: Path) -> Literal["json", "egg"]:
    if (suffix := path.suffix.lower()) not in (".json", ".egg"):
        raise InvalidValue(located(f"an e-graph's file ends in .json or .egg, and {path} does not"))
    return "json" if suffix == ".json" else "egg"


def export(
    compilation: Compilation, layer: Literal["algebra", "schedule"], form: Literal["json", "egg"]
) -> str:
    """As egraph-serialize's JSON, or as a script that builds the e-graph in plain egglog.

    An algebra node costs its own cycles on one core. Schedules are priced only as whole kernels, so
    an offer costs 0 if the untuned plan uses its rule for its tensor or loop, and else 1.
    """
    if layer not in ("algebra", "schedule"):
        raise InvalidValue(located(f'layer must be "algebra" or "schedule", not {layer!r}'))
    options, script = compilation.options, form == "egg"
    compiler, written = compiler_for(options), at_large_sizes(compilation.traced, options)
    if layer == "algebra":
        found = saturate(layer, written.numbered(), compiler.rules(), options, script)
        estimates = compiler.backend.estimates(options.target)
        return found.script or algebra_json(found.result, form_costs(found.result, estimates))
    rewritten = compiler.choose(written).rewritten
    found = saturate(layer, rewritten.graph, rewritten.rules, options, script)
    if script:
        return found.script
    plan = compiler.planner(found.result).plan()
    bodies = (launch.kernel.body for launch in plan.launches)
    stored = [t for body in bodies for t in ([body.scatter] if body.scatter else body.results)]
    return schedule_json(found.result, _costs(plan), [*rewritten.graph.outputs, *stored])


def _costs(plan: Plan) -> Callable[[offers.Offer], float]:
    kernels: dict[Tensor | None, list[Kernel]] = defaultdict(list)  # that compute or read each
    for launch in plan.launches:
        own = (*launch.kernel.body.computed, *launch.kernel.body.results)
        for t in {None, *own, *(a for reader in own for a in reader.args)}:
            kernels[t].append(launch.kernel)

    def cost(offer: offers.Offer) -> float:
        return float(not any(_uses(kernel, offer) for kernel in kernels[offers.tensor_of(offer)]))

    return cost


def _uses(kernel: Kernel, offer: offers.Offer) -> bool:
    body = kernel.body
    match offer:
        case offers.Kernel(tensor=t):
            return t in body.results
        case offers.Overwrite(tensor=t) if body.scatter:
            return t is body.scatter
        case offers.Inline(tensor=t) if isinstance(t.op, View):
            return t in body.computed  # two rules make this offer, and it names one
        case offers.Grid(tensor=t, region=region):
            fits = t in body.results and region == body.region
        case offers.Deposit(tensor=t, region=region):
            fits = t is body.scatter and region == body.region
        case offers.Load(tensor=t) | offers.Copy(tensor=t):
            fits = t not in body.computed
        case offers.Step(extent=extent, step=step):
            fits = (extent, step) in ((n, kernel.steps[loop]) for loop, n in body.loops.items())
        case offers.ShareGrid() | offers.SplitStream() | offers.AlongLast() | offers.AlongLoop():
            fits = offer.region == body.region
        case _:
            fits = not offer.goals or offers.tensor_of(offer) in body.computed
    return fits and offer.rule in kernel.rules

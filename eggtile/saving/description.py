"""What a program means, and how it was asked for, as JSON-able data.

Every later release must read this. So it is spelt out here, not taken from the records' fields, and
docs/reference/file-format.md describes it.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from eggtile.errors import Error
from eggtile.ir import serialize
from eggtile.ir.control_validity import check_control
from eggtile.ir.dims import Dim, Requirement
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.signature import Check, Traced
from eggtile.ir.tensor import Tensor
from eggtile.options import Options, Pin
from eggtile.targets import Target, default_threads

_PLAIN = ("disable", "math", "tune", "threads", "node_limit", "memory_limit", "force")
_COMPLEX = ("complex_inputs", "complex_results")


def version(traced: Traced) -> int:
    """Format 2 added control and library steps, and checks of other kinds or with no value.
    Format 3 added complex inputs and results."""
    if traced.complex_inputs or traced.complex_results:
        return 3
    is_plain = all(c.after is not None and c.kind in ("index", "value") for c in traced.checks)
    return 1 if is_plain and not traced.graph.has_control else 2


def traced_to_data(traced: Traced) -> dict[str, Any]:
    return {
        "graph": serialize.to_data(traced.graph),
        "form": traced.form,
        "names": traced.names,
        "checks": [[c.kind, c.before, c.after] for c in traced.checks],
        "requirements": [
            [serialize.extent_to_data(r.margin), r.kind, r.reason, r.excused_if_empty]
            for r in traced.requirements
        ],
        "typical": dict(traced.typical),
        "unrolled": dict(traced.unrolled),
    } | {name: getattr(traced, name) for name in _COMPLEX if getattr(traced, name)}


def traced_from_data(data: Mapping[str, Any]) -> Traced:
    """Its graph's constants are stripped."""
    requirements = []
    for margin, *rest in data["requirements"]:
        if not isinstance(margin := serialize.extent_from_data(margin), Dim):
            raise ValueError("a requirement names no dimension")
        requirements.append(Requirement(margin, *rest))
    checks = tuple(Check(*check) for check in data["checks"])
    graph = serialize.from_data(data["graph"])
    check_control(graph, len(checks))
    typical = tuple((name, int(size)) for name, size in data["typical"].items())
    unrolled = tuple((line, str(why)) for line, why in data.get("unrolled", {}).items())
    parts = graph, data["form"], tuple(data["names"]), checks, tuple(requirements), typical
    inputs, results = (
        _pairs_among(tensors, data.get(name, ()))
        for name, tensors in zip(_COMPLEX, (graph.inputs, graph.outputs), strict=True)
    )
    return Traced(*parts, unrolled=unrolled, complex_inputs=inputs, complex_results=results)


def _pairs_among(tensors: Sequence[Tensor], positions: Sequence[int]) -> tuple[int, ...]:
    pairs = (t.shape[-1:] == (2,) and t.dtype in (FLOAT32, FLOAT64) for t in tensors)
    if not {*positions} <= {n for n, is_pair in enumerate(pairs) if is_pair}:
        raise ValueError("a complex tensor is no pair of floats")
    return tuple(positions)


def options_to_data(options: Options) -> dict[str, Any]:
    """What was taken from this machine, its "host" or its count of threads, is left to the next."""
    data = {name: getattr(options, name) for name in _PLAIN}
    if options.threads == default_threads(options.target):
        data["threads"] = None
    if options.trust_rules:  # format 1 began without it
        data["trust_rules"] = True
    return data | {
        "target": _target_to_data(options.target),
        "time_limit": None if options.time_limit == math.inf else options.time_limit,
        "rules": [[name, text] for name, text in options.rules],
        "operations": [[operation.name, operation._arity] for operation in options.operations],
        "schedule": {str(n): _pin_to_data(pin) for n, pin in options.schedule.items()},
    }


def options_from_data(data: Mapping[str, Any], target: Target, **changes: Any) -> Options:
    """`changes` are as `optimize` takes them. Operations are Python, so only they can bring any."""
    given = {name: data[name] for name in _PLAIN}
    given["time_limit"] = math.inf if data["time_limit"] is None else data["time_limit"]
    given["schedule"] = {int(n): pin for n, pin in data["schedule"].items()}
    given["trust_rules"] = data.get("trust_rules", False)
    options = Options(target, **given | changes)
    if "rules" not in changes:
        options.rules = tuple((name, text) for name, text in data["rules"])
    return options


def target_from_data(text: str) -> Target | None:
    """None if it cannot be had here, as "cuda" cannot with no GPU."""
    with suppress(Error):
        return Target(text)
    return None


def _target_to_data(target: Target) -> str:
    return "cuda" if target.name == "cuda" and target == target_from_data("cuda") else str(target)


def _pin_to_data(pin: Pin) -> str | dict[str, Any]:
    return "runner-up" if pin.runner_up else {"tile": pin.tile, "block": pin.block}

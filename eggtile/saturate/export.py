"""An e-graph for other tools: as egraph-serialize's JSON, and as a script for plain egglog.

The JSON is made from `Forms` or a `Space`, with a cost for each e-node. One of its nodes reads
`"7.0": {"op": "exp", "children": ["6.0"], "eclass": "7", "cost": 12.5}`. The script is all that an
`Engine` was told, so egglog builds the same e-graph from it.
"""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from eggtile.errors import printable
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import from_bits
from eggtile.ir.forms import Forms
from eggtile.ir.offers import Buffer, Fill, Offer, Space, Use, plain_fields, tensor_of
from eggtile.ir.tensor import Tensor

if TYPE_CHECKING:
    from eggtile.saturate.engine import Engine

_NEVER = 1e30  # JSON has no infinity


def replay_script(engine: "Engine") -> str:
    """All that the engine was told. It ends by printing its row counts, which comments give."""
    lines = [";; An e-graph of eggtile's. Run it with egglog."]
    seen: Counter[str] = Counter()
    for entry in engine.transcript:
        if isinstance(entry, str):
            lines.append(entry)
            continue
        command = engine.commands[entry]
        name = command.name
        while name and seen[name]:  # egglog refuses a name twice, and a birewrite is two rules
            seen[command.name] += 1
            name = f"{command.name} #{seen[command.name]}"
        seen[name] += 1
        if name:
            lines.append(f";; {printable(command.where)}")
        lines.append(engine.spell(command, name))
    lines += (f";; rows {table} {rows}" for table, rows in sorted(engine.sizes().items()) if rows)
    return "\n".join([*lines, "(print-size)", ""])


def algebra_json(forms: Forms, costs: Sequence[Sequence[float]]) -> str:
    """`costs` has one for each form of each class."""
    nodes = {
        f"{c}.{n}": _node(_operation(form.tensor), form.operands, c, costs[c][n])
        for c, options in enumerate(forms.classes)
        for n, form in enumerate(options)
    }
    types = {c: {"type": options[0].tensor.type} for c, options in enumerate(forms.classes)}
    return _document(nodes, forms.outputs, types)


def schedule_json(space: Space, cost: Callable[[Offer], float], stored: Iterable[Tensor]) -> str:
    """The roots are the buffers of the `stored` tensors, and the other keyed goals in use."""
    numbers = {t: n for n, t in enumerate(space.graph.tensors)}

    def word(key: Hashable) -> str:
        return f"%{numbers[key]}:{_operation(key)}" if isinstance(key, Tensor) else str(key)

    data = {n: {"type": kind.term, "key": word(key)} for (kind, key), n in space.goals.items()}
    nodes, unmet = {}, set(data)
    for goal, offers in space.offers.items():
        if goal not in data:
            tensor, (region, *_) = tensor_of(offers[0]), plain_fields(offers[0])
            kind = "Use" if isinstance(offers[0], Use) else "Def"
            data[goal] = {"type": kind, "key": f"{word(tensor)} {region:#x}"}
        for n, offer in enumerate(offers):
            arguments = (tensor_of(offer), *plain_fields(offer))
            words = [offer.term, *(word(x) for x in arguments if x is not None)]
            op = f"{' '.join(words)} [{offer.rule}]"
            nodes[f"{goal}.{n}"] = _node(op, offer.goals, goal, cost(offer))
            unmet.update(offer.goals)
    for goal in sorted(unmet.difference(space.offers)):  # a child must be a node
        nodes[f"{goal}.0"] = _node("no offer", (), goal, _NEVER)
        data.setdefault(goal, {"type": "Def"})
    roots = [space.goals[Buffer, t] for t in stored if (Buffer, t) in space.goals]
    roots += (
        goal
        for (kind, _), goal in space.goals.items()
        if kind not in (Buffer, Fill) and 0 in map(cost, space.offers.get(goal, ()))
    )
    return _document(nodes, roots, data)


def _node(op: str, children: Iterable[int], eclass: int, cost: float) -> dict[str, Any]:
    """The format names a child class by any one of its nodes."""
    first = [f"{child}.0" for child in children]
    return {"op": op, "children": first, "eclass": str(eclass), "cost": min(float(cost), _NEVER)}


def _document(
    nodes: dict[str, Any], roots: Iterable[int], data: Mapping[Any, dict[str, str]]
) -> str:
    document = {
        "nodes": nodes,
        "root_eclasses": [str(root) for root in dict.fromkeys(roots)],
        "class_data": {str(c): data[c] for c in sorted(data)},
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _operation(t: Tensor) -> str:
    match t.op:
        case ir.Input(name):
            return name
        case ir.Scalar(bits):
            return str(from_bits(bits, t.dtype))
        case ir.Reduce(_, axes):
            return f"{t.name}(axis={', '.join(map(str, axes))})"
        case ir.Scan(_, axis) | ir.Gather(axis):
            return f"{t.name}(axis={axis})"
        case ir.Scatter(function, axis):
            return f"{t.name}({function}, axis={axis})"
        case ir.Cast():
            return f"astype({t.dtype.name})"
        case ir.CustomCall(_, result) if result:
            return f"{t.name}[{result}]"
    return t.name

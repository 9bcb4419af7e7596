"""Which nodes of a graph are compiled, and how they fall into as few subgraphs as can be."""

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from eggtile.frontends.torch.sizes import SYMBOLIC, sources, symbols
from eggtile.frontends.torch.table import definition_of, name_of
from eggtile.frontends.torch.tensors import DTYPES, is_dense
from eggtile.frontends.torch.tracing import Node, Subgraph, example, tensors_in
from eggtile.ir.graph import postorder

_BLANKS = {"empty", "empty_strided", "empty_permuted"}


@dataclass(frozen=True)
class Cut:
    """`steps` are in the order to run them: a node for PyTorch, or a subgraph and its device.

    A `free` node is in no step. Each subgraph has its own copy, and PyTorch makes another where it
    is wanted. So only whole tensors cross between the two, and views alias as they would in eager.
    """

    steps: list[Any]
    free: frozenset[Node]
    reasons: dict[Node, str]  # for those that run in PyTorch and that a user should hear of


def cut(subgraph: Subgraph, declined: Mapping[Node, str]) -> Cut:
    shown = {
        s: subgraph.inputs[i] for s, (i, _) in sources([*map(example, subgraph.inputs)]).items()
    }
    reasons: dict[Node, str] = {}
    free: set[Node] = set()
    nodes = [node for node in subgraph.nodes if name_of(node.target) != "_assert_tensor_metadata"]
    inside = set(nodes)
    for node in nodes:
        x = example(node)
        if isinstance(x, SYMBOLIC) and symbols(x) <= shown.keys() and not node.is_impure():
            free.add(node)
        elif node.target is operator.getitem and node.args[0] in inside:
            if node.args[0] in reasons:
                reasons[node] = ""
            elif node.args[0] in free:
                free.add(node)
        elif (reason := declined.get(node) or _obstacle(node, shown)) is not None:
            reasons[node] = reason
        elif node.target.is_view or name_of(node.target) in _BLANKS:
            free.add(node)
    for node in nodes:
        if name_of(node.target).startswith("as_strided"):
            _keep_storage(node.args[0], inside, free, reasons)
    steps = _steps(subgraph, [node for node in nodes if node not in free], free, reasons, shown)
    return Cut(steps, frozenset(free), {node: text for node, text in reasons.items() if text})


def _obstacle(node: Node, shown: Collection[Any]) -> str | None:
    """Why the node cannot be compiled: "" if it never would be, and None if it can."""
    results, target = tensors_in(example(node)), node.target
    random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    if definition_of(target) is None:
        is_work = node.op == "call_function" and results and target is not operator.getitem
        return "there is no definition of it" if is_work and not random else ""
    operands = [*map(example, node.all_input_nodes)]
    if not results or any(x is None for x in operands):
        return "PyTorch gave no shapes for it"
    if not symbols([example(node), *operands]) <= set(shown):
        return "it needs a size or a number that depends on the data"
    device = results[0].device
    for x in (*results, *tensors_in(operands)):
        if x.dtype not in DTYPES:
            return f"{x.dtype} is not supported"
        if x.layout != torch.strided or x.is_nested or x.is_neg():
            return "sparse, nested and lazily negated tensors are not supported"
        if x.device.type not in ("cpu", "cuda"):
            return f"the device {x.device.type} is not supported"
        if x.device != device and (x.ndim or x.device.type != "cpu"):
            return ""  # a transfer
    return None


def _keep_storage(node: Node, inside: set[Node], free: set[Node], reasons: dict[Node, str]) -> None:
    """`as_strided` can see the gaps in a tensor's memory, which a program's results lack."""
    while node in free and node.args and node.args[0] in inside:
        node = node.args[0]
    made = node in inside and node not in free and node.target is not operator.getitem
    if made and node not in reasons and not is_dense(example(node)):
        reasons[node] = "as_strided reads its memory"


def _steps(
    subgraph: Subgraph,
    nodes: list[Node],
    free: set[Node],
    eager: Collection[Node],
    shown: Mapping[Any, Node],
) -> list[Any]:
    """Each node runs in the first round that it can. In a round PyTorch goes first, and keeps its
    nodes in their order, so that it draws the same random numbers."""

    def operands(node: Node) -> list[Node]:
        return [] if isinstance(example(node), SYMBOLIC) else node.all_input_nodes

    def reached(start: Collection[Node]) -> list[Node]:
        """These, and what they are made from through free nodes."""
        return postorder(start, lambda node: operands(node) if node in free else [])

    places: dict[Node, tuple[int, Any]] = {}  # a round, and a device unless PyTorch runs it
    wanted = set(reached([x for x in subgraph.outputs if isinstance(x, torch.fx.Node)]))
    last = floor = 0
    for node in nodes:
        if node.target is operator.getitem and node.args[0] in places:
            places[node] = places[node.args[0]]
            continue
        device = None if node in eager else tensors_in(example(node))[0].device
        earlier = {x: places[x] for x in reached(node.all_input_nodes) if x in places}
        # A compiled result reaches PyTorch, or another device, only in the next round.
        round = max((r if d in (None, device) else r + 1 for r, d in earlier.values()), default=0)
        round = max(round, floor)
        if name_of(node.target) and node.target._schema.is_mutable:  # nothing may pass a write
            floor = round = 1 + max((r for r, _ in places.values()), default=-1)
        if device is None:
            last = round = max(last, round)
        places[node] = round, device
        wanted |= {x for x, where in earlier.items() if where != places[node]}

    groups: dict[tuple[int, Any], list[Node]] = {}
    for node in sorted(nodes, key=lambda node: (places[node][0], node not in eager)):
        groups.setdefault(places[node], []).append(node)
    position = {node: i for i, node in enumerate((*subgraph.inputs, *subgraph.nodes))}
    steps: list[Any] = []
    for (_, device), group in groups.items():
        if device is None:
            steps += group
        elif outputs := tuple(node for node in group if node in wanted):
            read = reached([x for node in group for x in node.all_input_nodes])
            tensors = {x for x in read if not isinstance(example(x), SYMBOLIC)}
            own = {*group, *(tensors & free)}
            used = symbols([example(x) for x in (*group, *read)])
            inputs = (tensors - own) | {shown[symbol] for symbol in used}
            first, then = (tuple(sorted(part, key=position.__getitem__)) for part in (inputs, own))
            steps.append((Subgraph(first, then, outputs), device))
    return steps

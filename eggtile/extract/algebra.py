"""Choosing one graph from the algebra's equal forms.

It takes `Forms`, the e-classes of a saturated e-graph, and gives a `Graph` with one form of each
class that it uses. If the class of `(a @ b) @ v` also holds `a @ (b @ v)`, and v is a vector, it
takes the second, and drops `a @ b` unless something else reads that.

It starts from the program as written and moves one class at a time: the classes that only this one
reads are chosen afresh, as a DAG, with whatever else is in use for free.
Each move is local, so time is linear in the graph. Under `math="reorder"`, `accuracy/` says which
forms may stand where, and what guards they need, which add to their price.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from eggtile.extract.accuracy.cancellation import Uncancelled
from eggtile.extract.accuracy.chains import ALONE, Chains, Position
from eggtile.extract.accuracy.guards import Guard, Guards, inspected, violated
from eggtile.extract.accuracy.lineage import Lineage
from eggtile.extract.model import Estimates, rough_traffic
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import carrier
from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor

_RELEASED = 48  # the most classes that one move chooses afresh
_DEEPEST = 64  # of the forms that one move brings in
_SWEEPS = 4
_ACROSS = 0.5  # cycles a vector, for reading an operand across the order that it lies in


def choose_graph(
    forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
) -> tuple[Graph, list[str]]:
    """The cheapest graph found, and the rules that it owes to.

    With `guards`, it may have more outputs: bools, any of which says that its results are void.
    """
    chooser = _FormChooser(forms, estimates, force, guards)
    for _ in range(_SWEEPS):
        if not chooser.sweep():
            break
    order = chooser.order()
    needed = chooser.guards.needed([(c, chooser.chosen[c]) for c in order], forms.outputs)
    chosen = {c: chooser.chosen[c] for c in order}
    checked = [c for guard in needed for c in inspected(guard)]  # of which some may be unused
    tensors: dict[int, Tensor] = {}
    for c in postorder(
        [*forms.outputs, *checked], lambda c: chosen.setdefault(c, forms.classes[c][0]).operands
    ):
        t, args = chosen[c].tensor, tuple(tensors[operand] for operand in chosen[c].operands)
        if isinstance(t.op, ir.View):  # its operand may now be a view too
            rebuilt = build.view(args[0], t.op.map)
            tensors[c] = rebuilt if rebuilt is args[0] else replace(rebuilt, line=t.line)
        else:
            tensors[c] = replace(t, args=args) if args else t
    rules = [rule for c in order for rule in chooser.rules(c, chosen[c])]
    outputs = [tensors[c] for c in forms.outputs]
    outputs += (violated(guard, tensors) for guard in needed)
    return Graph.of(forms.inputs, outputs), rules


def form_costs(forms: Forms, estimates: Estimates) -> list[list[float]]:
    """Cycles of each form by itself, by class."""
    chooser = _FormChooser(forms, estimates)
    return [[chooser.cost(c, form) for form in options] for c, options in enumerate(forms.classes)]


class _Price(NamedTuple):
    unforced: int  # minus the number of forms that are owed to forced rules
    cycles: float

    def beats(self, other: "_Price") -> bool:
        return self.cycles < math.inf and self < (other.unforced, other.cycles * (1 - 1e-6))


_Parts: TypeAlias = dict[int, tuple[Form, _Price]]  # a DAG of choices, by class


def _total(prices: Iterable[_Price]) -> _Price:
    unforced, cycles = zip(_Price(0, 0), *prices, strict=True)
    return _Price(sum(unforced), sum(cycles))


class _FormChooser:
    def __init__(
        self, forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
    ) -> None:
        self.force, self.may_guard = frozenset(force), guards
        self.classes, self.outputs = forms.classes, forms.outputs
        self.estimates, self.target = estimates, estimates.target
        self.constant: set[int] = set()
        self.chosen = {c: options[0] for c, options in enumerate(self.classes)}
        order = postorder(range(len(self.classes)), self.operands)
        for c in order:
            form = self.chosen[c]
            fixed = not (isinstance(form.tensor.op, ir.Input) or form.tensor.varies)
            if fixed and self.constant.issuperset(form.operands):
                self.constant.add(c)
        self.open = {c for c, forms in enumerate(self.classes) if len(forms) > 1} - self.constant
        lineage = Lineage(forms)
        self.chains, self.guards = Chains(lineage, forms.outputs), Guards(lineage, self.constant)
        self.settled: set[int] = set()  # constants cost nothing, so a safe first form will do
        for c in order:
            fixed = c in self.constant and self.settled.issuperset(self.operands(c))
            if fixed and c not in lineage.new and not self.guards(c, self.chosen[c]):
                self.settled.add(c)
        self.positions: dict[int, Position] = defaultdict(int)
        self.readers: Counter[int] = Counter()
        self.height: dict[int, int] = {}  # no class is lower than its operands
        self.hold(self.outputs)
        self.calls: dict[object, set[int]] = defaultdict(set)  # the classes of each one's results
        for c, options in enumerate(self.classes):
            for form in options:
                if isinstance(form.tensor.op, ir.CustomCall):
                    self.calls[form.tensor.op.operation, form.operands].add(c)

    def operands(self, c: int) -> Sequence[int]:
        return self.chosen[c].operands

    def order(self) -> list[int]:
        return postorder(self.outputs, self.operands)

    def rules(self, c: int, form: Form) -> Sequence[str]:
        """Those by which this form differs from what the user wrote."""
        dropped = any(other.written and other is not form for other in self.classes[c])
        return form.rules if dropped or not form.written else ()

    def hold(self, classes: Sequence[int]) -> None:
        pending = list(classes)
        for c in pending:
            self.readers[c] += 1
            if self.readers[c] == 1:
                pending += self.operands(c)

    def release(self, classes: Sequence[int]) -> None:
        pending = list(classes)
        for c in pending:
            self.readers[c] -= 1
            if not self.readers[c]:
                pending += self.operands(c)

    def sweep(self) -> bool:
        order = self.order()
        self.height = {c: n for n, c in enumerate(order)}
        self.positions = self.chains.positions(reversed(order), self.chosen)
        moves = [self.move(c) for c in order if self.readers[c] and c in self.open]
        return any(moves)

    def move(self, root: int) -> bool:
        cone, inside = [root], Counter[int]()
        for c in cone:
            for operand in self.operands(c):
                inside[operand] += 1
                own = inside[operand] == self.readers[operand] and operand not in self.constant
                if own and len(cone) < _RELEASED:
                    cone.append(operand)
        current = _total(self.price(c, self.chosen[c]) for c in cone)

        best: dict[tuple[int, Position], _Parts | None] = {}
        active: set[int] = set()

        def choose(c: int, position: Position) -> _Parts | None:
            held = self.readers[c] > 0 and c not in cone
            kept = c in self.settled or (held and self.height[c] < self.height[root])
            if kept and not position & ~self.positions[c]:
                return {}
            if (c, position) in best or c in active or len(active) > _DEEPEST:
                return best.get((c, position))  # a cycle finds None
            active.add(c)
            found, least = None, _Price(0, math.inf)
            for form in (self.chosen[c],) if held or kept else self.classes[c]:
                if not self.chains.admits(c, form, position):
                    continue
                parts = {c: (form, _Price(0, 0) if held or kept else self.price(c, form))}
                for operand, own in self.chains.operands(c, form, position):
                    if (beneath := choose(operand, own)) is None:
                        break
                    parts.update(beneath)
                else:
                    if (total := _total(price for _, price in parts.values())).beats(least):
                        found, least = {} if kept else parts, total
            active.remove(c)
            best[c, position] = found
            return found

        parts = choose(root, self.positions[root])
        if not parts or not _total(price for _, price in parts.values()).beats(current):
            return False
        if (positions := self.placed(root, parts)) is None:
            return False
        self.positions.update(positions)
        rewired = [c for c in parts if self.readers[c]]
        before = [operand for c in rewired for operand in self.operands(c)]
        for c, (form, _) in parts.items():
            self.chosen[c], self.height[c] = form, self.height[root]
        self.hold([operand for c in rewired for operand in self.operands(c)])
        self.release(before)
        return True

    def placed(self, root: int, parts: _Parts) -> dict[int, Position] | None:
        """The positions that a move gives. A class that stands in two was chosen for each apart,
        so its one form may not suit both, or may close a cycle. Then there are none."""

        def operands(c: int) -> list[int]:
            return [operand for operand in parts[c][0].operands if operand in parts]

        rank = {c: n for n, c in enumerate(postorder([root], operands))}
        if any(rank[operand] >= n for c, n in rank.items() for operand in operands(c)):
            return None
        found: dict[int, Position] = {}
        pending = [(root, self.positions[root])]
        for c, position in pending:
            known = found.get(c, self.positions[c] if self.readers[c] else ALONE)
            if position & ~known or (c in parts and c not in found):
                found[c] = position = position | known
                form = parts[c][0] if c in parts else self.chosen[c]
                if not self.chains.admits(c, form, position):
                    return None
                pending += self.chains.operands(c, form, position)
        return found

    def price(self, c: int, form: Form) -> _Price:
        forced = len(self.force.intersection(self.rules(c, form))) if self.force else 0
        checking = sum(map(self.cost_of_guard, self.guards(c, form)))
        return _Price(-forced, self.cost(c, form) + checking)

    def cost_of_guard(self, guard: Guard) -> float:
        """A kernel for each tensor that it looks at, which must then be stored."""
        read = [guard.of] if isinstance(guard, Uncancelled) and guard.sampled else inspected(guard)
        checked = [c for c in read if c not in self.constant]
        if not self.may_guard:
            return math.inf
        sizes = [self.classes[c][0].tensor.nbytes + 4 * self.reduced_bytes(c) for c in checked]
        return self.estimates.guard(sizes)

    def reduced_bytes(self, c: int) -> int:
        """Of the computed tensor, if any, whose reduction the class is a function of. Storing that
        parts it from the tensor's other readers, so the tensor is stored too, or computed twice."""
        for _ in range(_DEEPEST):
            form = self.classes[c][0]
            t = form.tensor
            if not t.args or any(isinstance(f.tensor.op, ir.Matmul) for f in self.classes[c]):
                break
            if isinstance(t.op, ir.Reduce):
                return t.args[0].nbytes if t.args[0].args else 0
            c = max(form.operands, key=lambda operand: self.classes[operand][0].tensor.size)
        return 0

    def cost(self, c: int, form: Form) -> float:
        """Cycles on one core, supposing that elementwise work fuses with its neighbours."""
        t, rates = form.tensor, self.target.rates
        if not form.operands:
            return 0.0
        if self.constant.issuperset(form.operands) and not t.varies:
            return 1e-3
        if isinstance(t.op, ir.CustomCall) and varies(t.size, *(a.size for a in t.args)):
            return math.inf  # its code is written for fixed shapes
        per_element = carrier(t.dtype).itemsize / self.estimates.vector_bytes
        across = 0.0
        if isinstance(t.op, ir.Map | ir.Cast | ir.Reduce):
            pairs = zip(form.operands, t.args, strict=True)
            across = _ACROSS * per_element * sum(a.size for n, a in pairs if self.transposes(n))
        match t.op:
            case ir.Map(function):
                cycles: float = getattr(rates, FUNCTIONS[function].cost.value)
                return 1 + t.size * per_element * (cycles + 1 / rates.loads) + across
            case ir.CustomCall(operation):  # its results share its cost
                used = sum(
                    self.readers[other] > 0 for other in self.calls[operation, form.operands]
                )
                seconds = operation._seconds(t.operand_types, self.estimates.language) / max(
                    1, used
                )
                return seconds * rates.ghz * 1e9 * self.target.cores
            case ir.Matmul():
                is_given = isinstance(t.args[1].op, ir.Input) or form.operands[1] in self.constant
                return self.estimates.product(t, right_is_computed=not is_given)
            case ir.Cast() if self.estimates.casts_are_free:
                return 0.5 + across
            case ir.View():
                return 0.5
            case ir.Reshape():
                source = build.viewed(t)
                free = c in self.outputs or isinstance(source.op, ir.Input)
                return (
                    0.5
                    if free
                    else 1 + rough_traffic(self.target, 2 * min(t.nbytes, source.nbytes))
                )
        return 1 + max(t.size, t.args[0].size) * per_element + across

    def transposes(self, c: int) -> bool:
        """Whether the class, as it is now chosen, is read across the order that it lies in."""
        map, seen = None, set()
        while isinstance(op := self.chosen[c].tensor.op, ir.View) and c not in seen:
            seen.add(c)
            map, c = op.map if map is None else map.after(op.map), self.operands(c)[0]
        shape = self.chosen[c].tensor.shape
        return bool(map and shape and c not in self.constant and map.innermost(shape) is not None)

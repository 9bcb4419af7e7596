"""The rough price of one of the algebra's forms, or of a guard.

It takes a form and gives cycles on one core, with no schedule. Elementwise work is taken to fuse
with its neighbours, so `exp(x)` costs a load and the function for each vector, and no traffic. A
form of constants costs next to nothing, as it is computed once. The back end's `Estimates` price
products and guards.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from eggtile.extract.accuracy.cancellation import Uncancelled
from eggtile.extract.accuracy.guards import Guard, inspected
from eggtile.extract.model import Estimates, rough_traffic
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import carrier
from eggtile.ir.forms import Form, Forms
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import typical, varies
from eggtile.ir.tensor import Tensor

# The first three only break ties, in favour of the smaller graph.
_OPERATION = 1  # cycles for one, besides those for its elements
_FREE_OPERATION = 0.5  # cycles for a view, or another that needs no instruction
_FOLDED = 1e-3  # cycles for one on constants
_ACROSS = 0.5  # cycles a vector, for reading an operand across the order that it lies in
_SCANNED = 2  # times the cycles of a reduction, as a scan keeps every step
_PARTED = 4  # times the bytes of a tensor that a guard parts from its reduction, that it costs
_FURTHEST_REDUCTION = 64  # operations from a guarded class, within which one is looked for


class FormPrices:
    """A price depends on the graph around the form. `chosen` has each class's present form, and
    `readers` its number of readers, and the caller keeps both up to date."""

    def __init__(
        self,
        forms: Forms,
        estimates: Estimates,
        constant: set[int],
        chosen: Mapping[int, Form],
        readers: Counter[int],
    ) -> None:
        self.classes, self.outputs = forms.classes, forms.outputs
        self.estimates, self.target = estimates, estimates.target
        self.constant, self.chosen, self.readers = constant, chosen, readers
        self.calls: dict[object, set[int]] = defaultdict(set)  # the classes of each one's results
        for c, options in enumerate(self.classes):
            for form in options:
                if isinstance(form.tensor.op, ir.CustomCall):
                    self.calls[form.tensor.op.operation, form.operands].add(c)

    def cycles(self, c: int, form: Form) -> float:
        t, rates = form.tensor, self.target.rates
        if not form.operands:
            return 0.0
        if self.constant.issuperset(form.operands) and not t.varies:
            return _FOLDED
        if isinstance(t.op, ir.CustomCall) and varies(t.size, *(a.size for a in t.args)):
            return math.inf  # its code is written for fixed shapes
        per_element = carrier(t.dtype).itemsize / self.estimates.vector_bytes
        size, across = typical(t.size), 0.0
        if isinstance(t.op, ir.Map | ir.Cast | ir.Reduce):
            pairs = zip(form.operands, t.args, strict=True)
            turned = sum(typical(a.size) for n, a in pairs if self._transposes(n))
            across = _ACROSS * per_element * turned
        match t.op:
            case ir.Map(function):
                cycles: float = getattr(rates, FUNCTIONS[function].cost.value)
                return _OPERATION + size * per_element * (cycles + 1 / rates.loads) + across
            case ir.CustomCall(operation):  # its results share its cost
                used = [o for o in self.calls[operation, form.operands] if self.readers[o] > 0]
                seconds = operation._seconds(t.operand_types, self.estimates.language)
                return seconds / max(1, len(used)) * rates.ghz * 1e9 * self.target.cores
            case ir.Matmul():
                is_given = isinstance(t.args[1].op, ir.Input) or form.operands[1] in self.constant
                return self.estimates.product(t, right_is_computed=not is_given)
            case ir.Cast() if self.estimates.casts_are_free:
                return _FREE_OPERATION + across
            case ir.Scan():
                return _OPERATION + _SCANNED * size * per_element
            case ir.View():
                return _FREE_OPERATION
            case ir.Reshape():
                source = build.viewed(t)
                if c in self.outputs or isinstance(source.op, ir.Input):
                    return _FREE_OPERATION
                stored_and_loaded = 2 * min(typical(t.nbytes), typical(source.nbytes))
                return _OPERATION + rough_traffic(self.target, stored_and_loaded)
        return _OPERATION + max(size, typical(t.args[0].size)) * per_element + across

    def is_steady(self, form: Form) -> bool:
        """Whether its price is the same whatever else is chosen."""
        pairs = zip(form.operands, form.tensor.args, strict=True)
        stacks = (f for c, x in pairs if x.rank > 2 for f in self.classes[c])
        may_turn = any(isinstance(f.tensor.op, ir.View) for f in stacks)
        return not (may_turn or isinstance(form.tensor.op, ir.CustomCall))

    def of_guard(self, guard: Guard) -> float:
        """A kernel for each tensor that it looks at, which must then be stored."""
        read = [guard.of] if isinstance(guard, Uncancelled) and guard.sampled else inspected(guard)
        checked = [c for c in read if c not in self.constant]
        sizes = [
            typical(self._tensor(c).nbytes) + _PARTED * self._reduced_bytes(c) for c in checked
        ]
        return self.estimates.guard(sizes)

    def _tensor(self, c: int) -> Tensor:
        return self.classes[c][0].tensor

    def _reduced_bytes(self, c: int) -> int:
        """Of the computed tensor, if any, whose reduction the class is a function of. Storing that
        parts it from the tensor's other readers, so the tensor is stored too, or computed twice."""
        for _ in range(_FURTHEST_REDUCTION):
            form = self.classes[c][0]
            t = form.tensor
            if not t.args or any(isinstance(f.tensor.op, ir.Matmul) for f in self.classes[c]):
                break
            if isinstance(t.op, ir.Reduce):
                if sum(isinstance(f.tensor.op, ir.Reduce) for f in self.classes[c]) > 1:
                    break  # a rule gave it an operand that nothing else reads
                return typical(t.args[0].nbytes) if t.args[0].args else 0
            c = max(form.operands, key=lambda operand: typical(self._tensor(operand).size))
        return 0

    def _transposes(self, c: int) -> bool:
        """Whether the class, as it is now chosen, is read across the order that it lies in."""
        map, seen = None, set()
        while isinstance(op := self.chosen[c].tensor.op, ir.View) and c not in seen:
            seen.add(c)
            map = op.map if map is None else map.after(op.map)
            c = self.chosen[c].operands[0]
        shape = self.chosen[c].tensor.shape
        return bool(map and shape and c not in self.constant and map.innermost(shape) is not None)

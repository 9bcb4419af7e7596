"""How each e-class is related to the values of the written program.

It takes `Forms` and gives their `Lineage`. A class is *new* if it holds sums or products that the
written program never computes. One that only lays written values out in another way is not.
Classes share a *core* if they differ only by their layout, their dtype and scales. A *scale* is a
factor or divisor that is broadcast. If `(a @ b) @ v` was written:

    (a @ b).T    not new, and with the core of a @ b
    b @ v        new
"""

from collections import defaultdict
from collections.abc import Iterator

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import kind
from eggtile.ir.forms import Form, Forms
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor

ADD, SUBTRACT, MULTIPLY, DIVIDE = map(ir.Map, ("add", "subtract", "multiply", "divide"))


class Lineage:
    """Only `reorder` is `strict`. In `exact` nothing can go wrong, and `fast` promises nothing, so
    there no class counts as new, and no product as regrouped.
    """

    def __init__(self, forms: Forms) -> None:
        self.classes, self.strict = forms.classes, forms.math == "reorder"
        self.readers: dict[int, list[tuple[int, Form]]] = defaultdict(list)
        self._cores = list(range(len(self.classes)))
        for c, form in self.forms():
            for operand in set(form.operands):
                self.readers[operand].append((c, form))
            if (source := _rearranged(form)) is None:
                source = scaled(form)
            if source is not None:
                self._cores[self.core(c)] = self.core(source)
        self.written = {c for c, form in self.forms() if form.written}
        self.new = set(range(len(self.classes))) - self._old() if self.strict else set()
        self._products = {self._factors(c, f) for c, f in self.forms() if f.written}

    def forms(self) -> Iterator[tuple[int, Form]]:
        return ((c, form) for c, forms in enumerate(self.classes) for form in forms)

    def tensor(self, c: int) -> Tensor:
        """The class as it was first built: as it was written, if it was."""
        return self.classes[c][0].tensor

    def core(self, c: int) -> int:
        cores = self._cores
        while cores[c] != c:
            cores[c] = cores[cores[c]]
            c = cores[c]
        return c

    def regroups(self, c: int, form: Form) -> bool:
        """Whether it is a matrix product of other factors than those that were written."""
        return self.strict and is_product(form) and self._factors(c, form) not in self._products

    def _factors(self, c: int, form: Form) -> tuple[int, frozenset[int]] | None:
        """The cores of a matrix product and of its factors."""
        if not is_product(form):
            return None
        return self.core(c), frozenset(map(self.core, form.operands))

    def _old(self) -> set[int]:
        """From the written classes, down to what they rearrange or split among them, and up through
        all but sums."""
        old = self.written | {c for c, form in self.forms() if not form.operands}
        old |= {c for c, form in self.forms() if kind(form.tensor.dtype) != "f"}
        pending = list(old)
        for c in pending:
            found = [operand for form in self.classes[c] for operand in parts(form)]
            views = (f for f in self.classes[c] if isinstance(f.tensor.op, ir.View))
            wholes = {f.operands[0] for f in views} - old
            found += (whole for whole in wholes if self._is_split(whole, old))
            for reader, form in self.readers[c]:
                if old.issuperset(form.operands) and not is_arithmetic(form.tensor):
                    found.append(reader)
            pending += set(found) - old
            old.update(found)
        return old

    def _is_split(self, c: int, among: set[int]) -> bool:
        """Whether slices of it along one axis, which are these classes, hold all its elements."""
        shape = self.tensor(c).shape
        maps = [
            form.tensor.op.map
            for reader, form in self.readers[c]
            if reader in among and isinstance(form.tensor.op, ir.View)
        ]
        for axis in range(len(shape)):
            runs = {
                m.offsets[axis]: m.shape[axis]
                for m in maps
                if len(m.shape) == len(shape)
                and m == slice_map(m.shape, m.offsets, [1] * len(shape))
                and all(m.shape[a] == n for a, n in enumerate(shape) if a != axis)
            }
            end: Extent = 0
            while end in runs:
                end += runs.pop(end)
            if end and end == shape[axis]:
                return True
        return False


def is_product(form: Form) -> bool:
    return isinstance(form.tensor.op, ir.Matmul) and kind(form.tensor.dtype) == "f"


def is_sum(t: Tensor) -> bool:
    folds = isinstance(t.op, ir.Reduce | ir.Scan) and t.op.function == "add"
    return folds or t.op in (ADD, SUBTRACT)


def is_arithmetic(t: Tensor) -> bool:
    """Whether it is among what the class `reorder` may move."""
    moved = ("add", "subtract", "multiply", "divide", "fma")
    if isinstance(t.op, ir.Map | ir.Reduce | ir.Scan | ir.Scatter):
        return t.op.function in moved
    return isinstance(t.op, ir.Matmul)


def parts(form: Form) -> tuple[int, ...]:
    """The operands whose elements it takes over, every one, with their sizes unchanged."""
    if isinstance(form.tensor.op, ir.Update):
        return form.operands
    return () if (source := _rearranged(form)) is None else (source,)


def both_orders(form: Form) -> list[tuple[int, int]]:
    """Its two operands in each order, if it has two."""
    if len(form.operands) != 2:
        return []
    a, b = form.operands
    return [(a, b), (b, a)]


def scaled(form: Form) -> int | None:
    """The operand that it multiplies or divides by a smaller one."""
    t = form.tensor
    if t.op in (MULTIPLY, DIVIDE):
        places = (0, 1) if t.op == MULTIPLY else (0,)
        for n in places:
            scale = t.args[1 - n]
            is_smaller = typical(scale.size) < typical(t.size) or scale.rank < t.rank
            if t.args[n].shape == t.shape and is_smaller:
                return form.operands[n]
    return None


def _rearranged(form: Form) -> int | None:
    """The operand that it only lays out anew or converts, if there is one."""
    t = form.tensor
    if isinstance(t.op, ir.View | ir.Reshape | ir.Cast):
        whole = t.args[0].size == t.size and kind(t.args[0].dtype) == kind(t.dtype)
        return form.operands[0] if whole else None
    if t.op == ADD:
        for n in (0, 1):
            if t.args[1 - n].op == ir.Scalar(0):
                return form.operands[n]
    return None

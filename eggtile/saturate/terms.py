"""Between the IR's tensors and the terms of `language.egg`, in both directions.

`Terms.add` takes a tensor, numbers it, and collects the text that tells an e-graph of it: its
term, its type, and the other facts that rules may ask for. The term `(Named tensor type)` holds
the two numbers, and so ties an e-class to a tensor.

    >>> terms = Terms(numbers=(), operations={})
    >>> x = build.input_("x", (8,), FLOAT64)
    >>> _ = terms.add(build.map_("exp", x))
    >>> [fact for fact in terms.facts if fact.startswith("(union")]
    ['(union (Named 0 0) (Leaf 0))', '(union (Named 1 0) (Map1 "exp" (Named 0 0)))']

`Terms.build` goes back: it takes an e-node that a rule made, and gives the tensor that it is.

    >>> terms.build(Head("Astype", ("int32",)), [x]).type
    'int32[8]'
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from eggtile.errors import InvalidValue
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.custom import CustomOp
from eggtile.ir.dtypes import BY_NAME, FLOAT64, DType, from_bits, kind, to_bits
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import IndexMap, Shape, axes_in, axis_set
from eggtile.ir.interpret import evaluate
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS
from eggtile.ir.sized import provably, typical, varies
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import CUSTOM_OP_PREFIX, MACHINE_FACTS
from eggtile.saturate.index_terms import Span, arguments_text, expand, one_axis

T = TypeVar("T", bound=Hashable)

# The constructor of each of the IR's operations, and how many of its arguments are literals, which
# are numbers and strings. They come first, and the rest are tensors.
_CONSTRUCTORS = {
    "Leaf": 1, "Map1": 1, "Map2": 1, "Map3": 1, "Astype": 1, "Reduce": 2, "Accumulate": 2,
    "Matmul": 0, "View": 1, "Reshape": 1, "Update": 1, "Take": 1, "Scatter": 2,
}  # fmt: skip
_LARGEST_SIZE = 2**59  # that is stated, so that a rule can turn a size to bytes within an i64


class Head(NamedTuple):
    """A term, less its operands."""

    constructor: str
    literals: tuple[Any, ...]


class Numbering(Generic[T]):
    """Gives each distinct value the next number."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self.numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        if value not in self.numbers:
            self.numbers[value] = len(self.values)
            self.values.append(value)
        return self.numbers[value]

    def get(self, number: int) -> T:
        if not 0 <= number < len(self.values):
            raise InvalidValue(f"no view, shape or slice has the number {number}")
        return self.values[number]


def settings(options: Options) -> Iterator[str]:
    """The facts that state the target and the options."""
    for fact in MACHINE_FACTS:
        yield f'(set (target "{fact}") {getattr(options.target, fact)})'
    yield f'(set (target "threads") {options.threads})'
    gpu = options.target.gpu
    yield f'(set (target "gpu") {int(gpu is not None)})'
    yield f'(set (target "warps") {int(gpu.warps) if gpu else 1})'
    yield f'(architecture "{options.target.arch}")'
    yield from (f'(supports "{feature}")' for feature in sorted(options.target.features))
    for admitted in MATH[: MATH.index(options.math) + 1]:
        yield f'(admits "{admitted}")'


class Terms:
    """The tensors that an e-graph knows by name. `facts` collects what it has yet to be told."""

    def __init__(self, numbers: Iterable[int], operations: Mapping[str, CustomOp]) -> None:
        """`numbers` are the scalars that rules match, as float64 bits."""
        self.operations = operations
        # Whether `size` and `extent` are typical ones, which steer a schedule but prove nothing.
        self.typical = False
        self.constructors = _CONSTRUCTORS | dict.fromkeys(operations, 1)
        self.tensors: Numbering[Tensor] = Numbering()
        self._constants: set[Tensor] = set()
        self._innermost_axes: dict[Tensor, int] = {}  # along memory, where that is not the last
        self._extrema: set[Tensor] = set()
        self.oldest: dict[Tensor, Tensor] = {}  # the first that each has been found to equal
        self.facts: list[str] = []
        self.slices: Numbering[ir.Update] = Numbering()
        self._maps: Numbering[IndexMap] = Numbering()
        self._used_maps: set[tuple[IndexMap, Shape]] = set()  # each with the shape that it reads
        self._spans: Numbering[Span] = Numbering()
        self._shapes: Numbering[Shape] = Numbering()
        self._types: Numbering[tuple[Shape, Any]] = Numbering()
        self._unique: dict[Hashable, Tensor] = {}
        self._numbers = sorted(numbers)

    def take_facts(self) -> list[str]:
        facts, self.facts = self.facts, []
        return facts

    def name(self, t: Tensor) -> str:
        return f"(Named {self.tensors.numbers[t]} {self._type(t)})"

    def add(self, root: Tensor, line: str | None = None) -> Tensor:
        """The known tensor that equals `root`, which becomes known, at `line`, if there is none."""
        known = self.tensors.numbers
        same: dict[Tensor, Tensor] = {}
        for t in postorder([root], lambda t: () if t in known else t.args):
            if t in known:
                same[t] = t
            else:
                placed = t if line is None else replace(t, line=line)
                same[t] = self._add(placed, tuple(same[a] for a in t.args))
        return same[root]

    def _add(self, t: Tensor, args: tuple[Tensor, ...]) -> Tensor:
        key = (t.op, args, t.shape, t.dtype)
        if key not in self._unique:
            if args != t.args:
                t = replace(t, args=args)
            self._unique[key] = t
            self.tensors(t)
            self.facts.append(f"(union {self.name(t)} {self.term(self.head(t), args)})")
            self.facts += self._describe(t)
        return self._unique[key]

    def term(self, head: Head, args: Sequence[Tensor]) -> str:
        literals = (f'"{x}"' if isinstance(x, str) else str(x) for x in head.literals)
        return f"({' '.join([head.constructor, *literals, *map(self.name, args)])})"

    def head(self, t: Tensor) -> Head:
        match t.op:
            case ir.Map(function):
                return Head(f"Map{len(t.args)}", (function,))
            case ir.Cast():
                return Head("Astype", (t.dtype.name,))
            case ir.Reduce(function, axes):
                return Head("Reduce", (function, axis_set(axes, t.rank)))
            case ir.Scan(function, axis):
                return Head("Accumulate", (function, axis_set([axis], t.rank)))
            case ir.Matmul():
                return Head("Matmul", ())
            case ir.View(map):
                self._used_maps.add((map, t.args[0].shape))
                return Head("View", (self._maps(map),))
            case ir.Reshape():
                return Head("Reshape", (self._shapes(t.shape),))
            case ir.Update():
                return Head("Update", (self.slices(t.op),))
            case ir.Gather(axis):
                return Head("Take", (axis_set([axis], t.args[0].rank),))
            case ir.Scatter(function, axis):
                return Head("Scatter", (function, axis_set([axis], t.rank)))
            case ir.CustomCall(operation, result, epilogue):  # one literal holds both
                return Head(CUSTOM_OP_PREFIX + operation.name, (2 * result + int(epilogue),))
        return Head("Leaf", (self.tensors(t),))

    def index_head(self, row: Sequence[Any]) -> Head:
        """Of an index term. An index map or a span in it is given a number."""

        def literal(x: Any) -> Any:
            if isinstance(x, IndexMap):
                self._used_maps.add((x, row[-1].shape))
                return self._maps(x)
            return self._spans(x) if isinstance(x, Span) else x

        return Head(row[0], tuple(literal(x) for x in row[1:] if not isinstance(x, Tensor)))

    def build(self, head: Head, args: Sequence[Tensor]) -> Tensor:
        """The tensor that an e-node stands for. It raises an `Error` if that is ill-typed."""
        constructor, literals = head
        row: list[Any] = [constructor, *literals, *args]
        match row:
            case "Leaf", number:
                return self.tensors.get(number)
            case ("Map1" | "Map2" | "Map3", function, *_) if function in FUNCTIONS:
                return _folded(build.map_(function, *args))
            case "Astype", name, x if name in BY_NAME:
                return _folded(build.cast(x, BY_NAME[name]))
            case "Reduce", function, axes, x:
                return build.reduce(function, x, axes_in(axes, x.rank))
            case "Accumulate", function, axes, x if function in REDUCTIONS and x.rank:
                return build.scan(function, x, one_axis(axes, x))
            case "Matmul", a, b:
                return build.matmul(a, b)
            case "View", number, x if self._suits(self._maps.get(number), x):
                return build.view(x, self._maps.get(number))
            case "Subscript" | "Pad", axes, number, x:
                row[2] = self._spans.get(number)
            case "Lines", axes, number, x:
                row[2] = self._maps.get(number)
            case "Reshape", number, x:
                return build.reshape(x, self._shapes.get(number))
            case "Update", number, base, value if self._fits(self.slices.get(number), base, value):
                where = self.slices.get(number)
                return build.update(base, value, where.starts, where.steps)
            case "Take", axes, source, indices if self._indexes(indices, source, axes):
                return build.gather(source, indices, one_axis(axes, source))
            case "Scatter", function, axes, base, at, values if self._indexes(at, base, axes):
                return build.scatter(function, base, at, values, one_axis(axes, base))
            case _, number, *_ if constructor in self.operations:
                result, epilogue = divmod(number, 2)
                op = ir.CustomCall(self.operations[constructor], result, bool(epilogue))
                return build.call(op, args)
        if expanded := expand(row):
            return expanded
        operands = arguments_text(constructor, literals, args)
        raise InvalidValue(f"{constructor} does not take ({operands})")

    def shifts(self) -> Iterator[str]:
        """The views of one tensor that differ by a step along one of their axes."""
        views = {(t.args[0], t.op.map): t for t in self.tensors.values if isinstance(t.op, ir.View)}
        for (x, map), t in views.items():
            for axis in range(t.rank):
                moved = tuple(o + row[axis] for o, row in zip(map.offsets, map.steps, strict=True))
                other = views.get((x, replace(map, offsets=moved)))
                if other is not None and other is not t:
                    yield f"(shifted {self.name(t)} {self.name(other)} {axis_set([axis], t.rank)})"

    def _indexes(self, indices: Tensor, source: Tensor, axes: int) -> bool:
        """Whether the program already uses these indices on an axis as short. Others may stray."""
        extent = source.shape[one_axis(axes, source)]
        for t in self.tensors.values:
            if isinstance(t.op, ir.Gather | ir.Scatter):
                indexed, used = t.args[:2]
                same = self.oldest.get(used, used) is indices
                if same and provably(indexed.shape[t.op.axis], extent):
                    return True
        return False

    def _suits(self, map: IndexMap, x: Tensor) -> bool:
        """Whether the map stays within `x`. The program's own may rest on requirements."""
        return (map, x.shape) in self._used_maps or map.fits(x.shape)

    def _fits(self, where: ir.Update, base: Tensor, value: Tensor) -> bool:
        """Whether `value` can be written into this slice of `base`, at every size."""
        if base.dtype != value.dtype or not base.rank == value.rank == len(where.starts):
            return False
        spans = zip(where.starts, where.steps, value.shape, base.shape, strict=True)
        if all(provably(start + step * (n - 1), extent - 1) for start, step, n, extent in spans):
            return True
        # The program's own slices may rest on requirements, which each call is held to.
        same = (t for t in self.tensors.values if t.op == where and t.shape == base.shape)
        return any(t.args[1].shape == value.shape for t in same)

    def _type(self, t: Tensor) -> int:
        """The number of its type, whose facts are stated when it is first met."""
        new = (t.shape, t.dtype) not in self._types.numbers
        number = self._types((t.shape, t.dtype))
        if new:
            family = "f" if kind(t.dtype) == "f" else "i"
            axes = axis_set((a for a, n in enumerate(t.shape) if n != 1), t.rank)
            size = min(typical(t.size), _LARGEST_SIZE)
            self.facts.append(
                f'(type-of {number} "{t.dtype.name}" "{family}" {t.dtype.itemsize} '
                f"{t.rank} {size} {axes} {self._shapes(t.shape)})"
            )
            if self.typical or not varies(t.size):
                self.facts.append(f"(type-size {number} {size})")
            self.facts += (
                f"(type-extent {number} {k} {typical(n)})"
                for k, n in enumerate(t.shape, -t.rank)
                if self.typical or not varies(n)
            )
        return number

    def _is_extremum(self, t: Tensor) -> bool:
        """Whether it is a maximum or minimum of the data, or elementwise in such and constants."""
        match t.op:
            case _ if t in self._constants:
                return False
            case ir.Reduce("maximum" | "minimum"):
                return True
            case ir.Map() | ir.Cast() | ir.View() | ir.Reshape():
                return all(a in self._extrema or a in self._constants for a in t.args)
        return False

    def _innermost(self, t: Tensor) -> int | None:
        """As in NumPy, elementwise results lie as their operands do."""
        if t in self._constants:
            return None
        if isinstance(t.op, ir.View) and (x := t.args[0]).rank:
            return t.op.map.innermost(x.shape, self._innermost_axes.get(x, -1))
        if isinstance(t.op, ir.Map | ir.Cast):
            for a in t.args:
                if a.shape == t.shape and a in self._innermost_axes:
                    return self._innermost_axes[a]
        return None

    def _describe(self, t: Tensor) -> list[str]:
        """The facts of a new tensor, beyond its term and its type."""
        name, facts = self.name(t), []
        if not (isinstance(t.op, ir.Input) or t.varies) and self._constants.issuperset(t.args):
            self._constants.add(t)
            facts.append(f"(constant {name})")
        if self._is_extremum(t):
            self._extrema.add(t)
        elif kind(t.dtype) == "f":
            facts.append(f"(no-peak {name})")
        if (axis := self._innermost(t)) is not None:
            self._innermost_axes[t] = axis
            facts.append(f"(innermost {name} {axis_set([axis], t.rank)})")
        if isinstance(t.op, ir.Scalar):
            value = float(from_bits(t.op.bits, t.dtype))
            if math.isfinite(value):
                facts.append(f"(set (value {name}) {value:.17e})")
            if kind(t.dtype) == "f" and _has_exact_reciprocal(value, t.dtype):
                facts.append(f"(power-of-two {name})")
            facts += (f"(equals {name} {bits})" for bits in self._numbers if _equals(t, bits))
        return facts


def _has_exact_reciprocal(value: float, dtype: DType) -> bool:
    mantissa, _ = math.frexp(value)
    with np.errstate(all="ignore"):
        return abs(mantissa) == 0.5 and float(dtype.type(1 / value)) * value == 1


def _equals(scalar: Tensor, bits: int) -> bool:
    """Whether the float64 with these bits, written in a program, would be this scalar."""
    assert isinstance(scalar.op, ir.Scalar)
    number = from_bits(bits, FLOAT64)
    if kind(scalar.dtype) != "f":
        return float(number) == int(from_bits(scalar.op.bits, scalar.dtype))
    with np.errstate(all="ignore"):
        return to_bits(number, scalar.dtype) == scalar.op.bits


def _folded(t: Tensor) -> Tensor:
    """A function of scalars is a scalar."""
    if t.args and all(isinstance(a.op, ir.Scalar) for a in t.args):
        return build.constant(evaluate([t], {})[0])
    return t

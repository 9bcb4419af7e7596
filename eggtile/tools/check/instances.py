"""A pattern, with shapes, dtypes, functions and scalars chosen for its variables.

`(Matmul a (Map1 f b))` may become `a @ exp(b)`, of a float32[2, 3] and a float32[3, 5]. Each term
is asked for a shape and a dtype, and asks its operands for what would give that. It may fail to, as
where a variable is used twice; the search then chooses again.

An option that is listed more than once is so much likelier to be picked.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.claims.patterns import Pattern, Term, is_variable, subterms
from eggtile.errors import InvalidType, InvalidValue
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BOOL, BY_NAME, FLOAT32, FLOATS, INT64, DType, kind
from eggtile.ir.indexmap import (
    IndexMap,
    Shape,
    axes_in,
    axis_set,
    broadcast_map,
    index_map,
    slice_map,
    transpose_map,
)
from eggtile.ir.limits import MAX_RANK
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS, SCATTERS
from eggtile.ir.sized import Extent, all_fixed, fixed
from eggtile.ir.tensor import Tensor
from eggtile.saturate.index_terms import INDEX_TERMS, Span, expand, least_rank, one_axis, swapped
from eggtile.tools.check.choices import NamedChoices

DTYPES = (FLOAT32, FLOAT32, *FLOATS, *BY_NAME.values())


def _axes(*from_end: int) -> int:
    return axis_set((MAX_RANK + k for k in from_end), MAX_RANK)


_ONE_AXIS = tuple(_axes(k) for k in (-1, -2, -3, -1, -2, -4))
_AXES = (*_ONE_AXIS, _axes(-2, -1), _axes(-3, -1), _axes(-3, -2), _axes(-3, -2, -1))


class _Shift(NamedTuple):
    """A guard `(shifted first second axes)`."""

    first: Term
    second: Term
    axes: Term


class Instance:
    """`values` has what each variable and each term stands for."""

    def __init__(
        self,
        pattern: Pattern,
        pick: NamedChoices,
        extents: Sequence[int],
        scalars: Callable[[Term, DType], Any],
        folded: bool,
    ) -> None:
        """Unless `folded`, a term stays even if the IR would drop it, as it does a sum over an axis
        of extent 1. No program holds such a term, but another rule may build it."""
        self.pattern, self.pick, self.extents, self.scalars = pattern, pick, extents, scalars
        self.folded = folded
        self.values: dict[Term, Any] = {}
        self.roots: list[Tensor] = []
        self.names: list[str] = []
        parts = pattern.parts
        self.numbers = {p[1] for p in parts if p[0] in ("equals", "value", "power-of-two")}
        self.constants = set(subterms(p[1] for p in parts if p[0] == "constant"))
        self.means = {p[1] for p in parts if p[0] == "mean"}
        self.shifts = [_Shift(*p[1:]) for p in parts if p[0] == "shifted"]

    def build(self) -> None:
        """It raises an `Error` if the choices do not fit together."""
        shape = self.shape("root", self.pick("rank", (0, 1, 1, 2, 2, 2, 2, 3, 3, 4)))
        for term in self.pattern.outermost:
            if term not in self.values:
                self.roots.append(self.make(term, shape, self.pick("dtype", DTYPES)))

    def extent(self, *key: object) -> int:
        """One of a few, so that axes often agree by chance."""
        variety = self.pick("variety", (1, 2, 4, 4, 4))
        return self.pick(("extent", self.pick(key, range(4)) % variety), self.extents)

    def shape(self, key: object, rank: int) -> Shape:
        return tuple(self.extent(key, k) for k in range(-rank, 0))

    def padded(self, key: object, shape: Shape, rank: int) -> Shape:
        """The shape, with axes before it if it has fewer than `rank`."""
        return self.shape(key, max(0, rank - len(shape))) + shape

    def narrowed(self, key: object, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        if self.pick("broadcasting", (False, True)) and self.pick((key, "narrow"), (False, True)):
            shape = shape[self.pick((key, "drop"), (0, 0, 0, 1, 1, 4)) :]
            return tuple(self.pick((key, a), (1, n)) for a, n in enumerate(shape))
        return shape

    def literal(self, term: Term, options: Sequence[Any]) -> Any:
        """The number or string that it spells, or if it is a variable, one of the options."""
        if isinstance(term, str) and not is_variable(term):
            return term[1:-1]
        if isinstance(term, int):
            return term
        if term not in self.values:  # a guard holds it to what it is computed from, if anything
            self.values[term] = self.pick(term, options)
        return self.values[term]

    def make(self, term: Term, shape: Shape, dtype: DType) -> Tensor:
        """The term's tensor. If it is yet to be made, it aims at this shape and dtype."""
        if term not in self.values:
            maker = self.leaf if is_variable(term) else self.node
            self.values[term] = maker(term, shape, dtype)
        t: Tensor = self.values[term]
        return t

    def leaf(self, variable: str, shape: Shape, dtype: DType) -> Tensor:
        if variable in self.numbers or (variable in self.constants and math.prod(shape) == 1):
            value = build.scalar(self.scalars(variable, dtype), dtype)
            return value if variable in self.numbers else build.broadcast(value, shape)
        if any(variable in (shift.first, shift.second) for shift in self.shifts):
            return self.shifted(variable, shape, dtype)
        return self.array(variable, shape, dtype)

    def array(self, variable: str, shape: Shape, dtype: DType) -> Tensor:
        """An input or a constant, whose name is kept as its line."""
        stem = variable[1:].partition("#")[0]
        if stem.isdigit() or stem == "left-side":  # the compiler named it
            stem = "x"
        self.names.append(stem)
        name = stem + "'" * (self.names.count(stem) - 1)
        if variable in self.constants:
            zeros = np.broadcast_to(dtype.type(0), all_fixed(shape))
            return Tensor(ir.Constant(zeros), (), shape, dtype, name)
        return Tensor(ir.Input(name), (), shape, dtype, name)

    def shifted(self, first: str, shape: Shape, dtype: DType) -> Tensor:
        """Bind this view and all that are shifted from it."""
        shape = self.padded("shifted", shape, self.pick("shifted rank", (1, 2, 3, 3)))
        starts = {first: np.zeros(len(shape), int)}
        # A chain of shifts may be listed in any order, so go over them once for each.
        for a, b, axes in self.shifts * len(self.shifts):
            step = np.isin(range(len(shape)), axes_in(self.literal(axes, _ONE_AXIS), len(shape)))
            if not step.any():
                raise InvalidValue("there is no such axis")
            if a in starts or b in starts:
                starts.setdefault(b, starts[a] + step if a in starts else step)
                starts.setdefault(a, starts[b] - step)
        low, high = np.min([*starts.values()], 0), np.max([*starts.values()], 0)
        source = self.array("?source", tuple((shape + high - low).tolist()), dtype)
        for variable, start in starts.items():
            where = slice_map(shape, (start - low).tolist(), [1] * len(shape))
            self.values[variable] = build.view(source, where)
        return self.make(first, shape, dtype)

    def node(self, term: Term, shape: Shape, dtype: DType) -> Tensor:
        match term:
            case ("Map1" | "Map2" | "Map3", function, *operands):
                return self.map(term, function, operands, shape, dtype)
            case "Astype", name, x:
                source = self.make(x, shape, self.pick(("dtype", term), DTYPES))
                mostly_wanted = [dtype.name] * 20 + [other.name for other in DTYPES]
                to = _known(BY_NAME, self.literal(name, mostly_wanted))
                return self.kept(build.cast(source, to), ir.Cast(), source)
            case ("Reduce" | "Accumulate") as head, function, axes, x:
                function = self.literal(function, list(REDUCTIONS))
                axes = self.literal(axes, _AXES if head == "Reduce" else _ONE_AXIS)
                source = self.make(x, self.along(term, shape, axes), dtype)
                if not (found := axes_in(axes, source.rank)) or function not in REDUCTIONS:
                    raise InvalidValue("there is no such axis")
                if head == "Reduce":
                    op: ir.Op = ir.Reduce(function, tuple(found))
                    return self.kept(build.reduce(function, source, found), op, source)
                op = ir.Scan(function, found[0])
                return self.kept(build.scan(function, source, found[0]), op, source)
            case "Matmul", a, b:
                return self.matmul(term, a, b, self.padded(term, shape, 2), dtype)
            case "MatrixTranspose", x:
                *stack, m, n = self.padded(term, shape, 2)
                source = self.make(x, (*stack, n, m), dtype)
                if source.rank < 2:
                    raise InvalidValue("it is no matrix")
                return self.viewed(source, transpose_map(source.shape, swapped(source.rank)))
            case "View", number, x:
                key = (number, "operand")
                if number not in self.values:
                    self.values[key], self.values[number] = self.view(number, shape)
                return self.viewed(self.make(x, self.values[key], dtype), self.values[number])
            case "Reshape", number, x:
                return self.reshape(number, x, self.padded(term, shape, 1), dtype)
            case "Update", number, base, value:
                return self.update(number, self.make(base, shape, dtype), value)
            case "Take", axes, x, indices:
                axes = self.literal(axes, _ONE_AXIS)
                source = self.make(x, self.along(term, shape, axes), dtype)
                rank = self.pick((term, "rank"), (1, 1, 1, 0, 2))
                index = self.make(indices, self.shape((term, "indices"), rank), INT64)
                if index.dtype != INT64 or len(found := axes_in(axes, source.rank)) != 1:
                    raise InvalidValue("these are no indices")
                return build.gather(source, index, found[0])
            case "Scatter", *_:
                return self.scatter(term, shape, dtype)
            case head, *_ if head in INDEX_TERMS:
                if expanded := self.index_term(term, shape, dtype):
                    return expanded
        raise InvalidValue("no program holds this term")

    def index_term(self, term: Term, shape: Shape, dtype: DType) -> Tensor | None:
        """Its operands come first, and then the numbers that suit them."""
        head, *args = term
        literals, operands = args[: INDEX_TERMS[head]], args[INDEX_TERMS[head] :]
        options = _AXES if head in ("SwapAxes", "Squeeze", "ExpandDims", "Extent") else _ONE_AXIS
        axes = self.literal(literals[0], options) if literals else 0
        if head in ("Iota", "OnDiagonal"):  # in a pattern, the operand is the term itself
            like = build.blank(self.padded(term, shape, least_rank(axes) or 1), INT64)
            return self.itself(operands[0], expand([head, *[axes][: len(literals)], like]))
        if head == "Lines":  # windows down the columns of its operand
            *stack, count = self.padded(term, shape[:-2], 1)
            width, length = (self.extent(term, side) for side in ("width", "length"))
            x = self.make(operands[0], (*stack, count + width - 1, length), dtype)
            windows = expand(["Window", _axes(-1), width, build.blank(x.shape[:-1], dtype)])
            if not (windows and isinstance(windows.op, ir.View)):
                return None
            return expand([head, axes, self.literal(literals[1], [windows.op.map]), x])
        x = self.make(operands[0], self.operand_shape(term, shape, axes), dtype)
        if head in ("ReshapeLike", "BroadcastLike"):
            return self.itself(operands[1], expand([head, x, build.blank(shape, dtype)]))
        row = [head, *[axes][: len(literals)]]
        if len(literals) > 1:
            row += self.positions(head, literals[1:], fixed(x.shape[one_axis(axes, x)]))
        if len(operands) == 1:
            return expand([*row, x])
        other = x.shape if head == "Interleave" else self.along((term, 1), x.shape, axes)
        return expand([*row, x, self.make(operands[1], other, x.dtype)])

    def itself(self, like: Term, t: Tensor | None) -> Tensor | None:
        if t:
            self.values.setdefault(like, t)
        return t

    def operand_shape(self, term: Term, shape: Shape, axes: int) -> Shape:
        """For the first operand of an index term that aims at this shape."""
        match term[0]:
            case "Diagonal":
                shape = self.padded(term, shape, 1)
                return (*shape, shape[-1])
            case "Kron":
                return self.shape(term, 2)
            case "BroadcastLike":
                return tuple(self.pick((term, a), (1, n)) for a, n in enumerate(shape))
            case "ReshapeLike":
                return shape[::-1] if self.pick((term, "flat"), (0, 1)) else (math.prod(shape),)
            case "StackRows":
                return self.padded(term, shape, 3)
            case "Squeeze":
                t = expand(["ExpandDims", axes, build.blank(self.padded(term, shape, 1), BOOL)])
                return t.shape if t else shape
            case "ExpandDims":
                shape = self.padded(term, shape, least_rank(axes) + 1)
                return tuple(n for a, n in enumerate(shape) if a not in axes_in(axes, len(shape)))
            case "Window":
                shape = self.padded(term, shape[:-1], least_rank(axes))
                found = axes_in(axes, len(shape))
                more = self.extent(term, "width") - 1
                return tuple(n + more * (a in found) for a, n in enumerate(shape))
        return self.along(term, shape, axes)

    def positions(self, head: str, literals: Sequence[Term], extent: int) -> list[Any]:
        """A width, a span, or a start and a stop, on an axis of this extent."""
        some = sorted({n for n in (*self.extents, extent - 1, extent) if 0 < n <= extent})
        if head == "Subscript":
            spans = [Span(extent - n, 1, n, extent) for n in some]
            spans += [Span(0, 2, (extent + 1) // 2, extent), Span(extent - 1, -1, 1, extent)]
            return [self.literal(literals[0], spans)]
        if head == "Pad":
            spans = [Span(n % 2, 1, extent, extent + n) for n in some]
            return [self.literal(literals[0], [*spans, Span(0, 2, extent, 2 * extent)])]
        if head == "Slice":
            return [self.literal(literals[0], [0, 0, *some]), self.literal(literals[1], some)]
        return [self.literal(literals[0], some)]

    def scatter(self, term: Term, shape: Shape, dtype: DType) -> Tensor:
        _, function, axes, base_term, indices, values = term
        function, axes = self.literal(function, list(SCATTERS)), self.literal(axes, _ONE_AXIS)
        base = self.make(base_term, self.padded(term, shape, least_rank(axes)), dtype)
        rank = self.pick((term, "rank"), (1, 1, 1, 0, 2))
        index = self.make(indices, self.shape((term, "indices"), rank), INT64)
        if len(found := axes_in(axes, base.rank)) != 1:
            raise InvalidValue("there is no such axis")
        wanted = (*base.shape[: found[0]], *index.shape, *base.shape[found[0] + 1 :])
        return build.scatter(function, base, index, self.make(values, wanted, dtype), found[0])

    def kept(self, t: Tensor, op: ir.Op, *args: Tensor) -> Tensor:
        """`t`, which the IR built for `op`. Unless `folded`, any simplifying is undone."""
        if self.folded or (type(t.op) is type(op) and t.args == args):
            return t
        return Tensor(op, args, t.shape, t.dtype)

    def along(self, key: object, shape: Shape, axes: int) -> Shape:
        """The shape of an operand that has these axes."""
        shape = self.padded(key, shape, least_rank(axes))
        found = axes_in(axes, len(shape))
        return tuple(self.extent(key, a) if a in found else n for a, n in enumerate(shape))

    def map(
        self, term: Term, function: Term, operands: list[Term], shape: Shape, dtype: DType
    ) -> Tensor:
        names = [name for name, f in FUNCTIONS.items() if f.arity == len(operands)]
        row = _known(FUNCTIONS, self.literal(function, names))
        if row.predicate and dtype == BOOL:
            # Its operands have the program's dtype, or now and then one of their own.
            key = self.pick((term, "own"), ("dtype", "dtype", ("dtype", term)))
            dtype = self.pick(key, DTYPES)
        made: dict[int, Tensor] = {}

        def freedom(n: int) -> tuple[bool, bool, bool]:
            """Operands that have less of it are made first, and the others follow their type."""
            x = operands[n]
            return x not in self.values, is_variable(x), x in self.numbers

        if term in self.means and len(operands) == 2:
            total = self.make(operands[0], shape, dtype)
            count = fixed(total.args[0].size) // fixed(total.size) if total.args else 1
            scale = held(count if row.name == "divide" else 1 / count, total.dtype)
            self.values.setdefault(operands[1], build.scalar(scale, total.dtype))
        for n in sorted(range(len(operands)), key=freedom):
            wanted = self.narrowed((term, n), shape)
            if row.name == "where" and n == 0:
                made[n] = self.make(operands[n], wanted, BOOL)
            else:
                made[n] = self.make(operands[n], wanted, dtype)
                dtype = made[n].dtype
            shape = _agreeing(shape, made[n].shape)
        return build.map_(row.name, *(made[n] for n in range(len(operands))))

    def matmul(self, term: Term, a: Term, b: Term, shape: Shape, dtype: DType) -> Tensor:
        stack, (m, n) = shape[:-2], shape[-2:]
        k: Extent = self.extent(term, "depth")
        if known := self.values.get(b):
            k, dtype = self.padded(term, known.shape, 2)[-2], known.dtype
        left = self.make(a, (*self.narrowed((term, 0), stack), m, k), dtype)
        stack = (
            () if self.pick("matrices", (False, False, True)) else self.narrowed((term, 1), stack)
        )
        if left.rank:
            k = left.shape[-1]
        right = self.make(b, (*stack, k, n), left.dtype)
        return self.kept(build.matmul(left, right), ir.Matmul(), left, right)

    def viewed(self, x: Tensor, map: IndexMap) -> Tensor:
        if not map.fits(x.shape):
            raise InvalidValue("the view does not fit")
        return self.kept(build.view(x, map), ir.View(map), x)

    def view(self, key: Term, shape: Shape) -> tuple[Shape, IndexMap]:
        """An operand's shape, and a view of that with this shape."""
        shape = self.padded(key, shape, 1)
        axes = range(len(shape))
        match self.pick((key, "kind"), ("slice", "slice", "transpose", "broadcast", "window")):
            case "transpose":
                order = [*axes[1:], 0]
                operand = tuple(shape[order.index(a)] for a in axes)
                return operand, transpose_map(operand, order)
            case "broadcast":
                operand = tuple(self.pick((key, a), (1, n)) for a, n in enumerate(shape))[1:]
                return operand, broadcast_map(operand, shape)
            case "window":
                return (sum(shape),), index_map(shape, [0], [[1] * len(shape)])
        steps = [self.pick((key, a, "step"), (1, 1, 1, 2, -1)) for a in axes]
        skips = [self.pick((key, a, "skip"), (0, 1)) for a in axes]
        operand = tuple(skips[a] + abs(steps[a]) * shape[a] for a in axes)
        starts = [skips[a] if steps[a] > 0 else shape[a] - 1 for a in axes]
        return operand, slice_map(shape, starts, steps)

    def reshape(self, number: Term, x: Term, shape: Shape, dtype: DType) -> Tensor:
        shape = self.values.get(number, shape)
        a = self.pick((number, "merged"), range(len(shape)))
        factor = next((f for f in range(2, min(shape[a], 9)) if shape[a] % f == 0), 0)
        parts = (factor, shape[a] // factor) if factor else (self.extent(number, "more"), shape[a])
        source = self.make(x, (*shape[:a], *parts, *shape[a + 1 :]), dtype)
        merged = (*source.shape[:a], math.prod(source.shape[a : a + 2]), *source.shape[a + 2 :])
        result = build.reshape(source, self.values.setdefault(number, merged))
        return self.kept(result, ir.Reshape(), source)

    def update(self, number: Term, base: Tensor, value: Term) -> Tensor:
        if number not in self.values:
            spans = []
            for a, n in enumerate(all_fixed(base.shape)):
                start, step = self.pick((number, a), ((0, 1), (0, 1), (1, 1), (0, 2), (1, 2)))
                span = range(min(start, n - 1), n, step)
                spans.append(span[: self.pick((number, a, "count"), (n, n, 1, 2))])
            where = ir.Update(tuple(s.start for s in spans), tuple(s.step for s in spans))
            self.values[number] = where, base.shape, tuple(map(len, spans))
        where, outer, inner = self.values[number]
        part = self.make(value, inner, base.dtype)
        if (base.shape, part.shape, part.dtype) != (outer, inner, base.dtype):
            raise InvalidValue("the slice does not fit")
        if self.folded:
            return build.update(base, part, where.starts, where.steps)
        return Tensor(where, (base, part), base.shape, base.dtype)


def _agreeing(shape: Shape, operand: Shape) -> Shape:
    """`shape`, with the operand's extents wherever those are not 1."""
    leading = shape[: max(0, len(shape) - len(operand))]
    pairs = zip(reversed(operand), (*reversed(shape), *operand), strict=False)
    trailing = [extent if fixed(extent) > 1 else other for extent, other in pairs]
    return (*leading, *reversed(trailing))


def _known(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise InvalidValue(f"there is no {name}")
    return table[name]


def held(number: float, dtype: DType) -> Any:
    """The number as a scalar of this dtype. An integer dtype must hold it."""
    with np.errstate(all="ignore"):
        value = np.array(number).astype(dtype)
    if kind(dtype) != "f" and value.item() != number:
        raise InvalidType(f"{dtype} cannot hold {number}")
    return value

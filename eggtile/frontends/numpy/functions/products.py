"""Matrix products. All but `matmul` itself are contractions: matmuls over views."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.conforming import common, paired, with_extent
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    axes_of,
    cast,
    check_cast,
    implements,
    new_array,
    read,
    result,
    supported,
)
from eggtile.frontends.numpy.arrays.subscripts import contracted
from eggtile.frontends.numpy.complexes.products import complex_matmul
from eggtile.frontends.numpy.functions.formulas import apply, widen
from eggtile.frontends.numpy.functions.structure import as_selection
from eggtile.frontends.numpy.functions.totals import reduced
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, kind
from eggtile.ir.indexmap import IndexMap, Shape, index_map
from eggtile.ir.narrow import as_narrow, holders
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor


@dataclass(frozen=True)
class _Term:
    """A tensor with a different label on each axis."""

    value: Tensor
    labels: tuple[Hashable, ...]

    def arranged(self, labels: Sequence[Hashable]) -> Tensor:
        """Its axes in this order, with extent 1 for a label that it lacks."""
        return build.view(self.value, _label_map(self.value.shape, self.labels, labels))


def _label_map(shape: Shape, labels: Sequence[Hashable], order: Sequence[Hashable]) -> IndexMap:
    """Axes with one label become a diagonal. Those not in `order` have extent 1."""
    extents = dict(zip(labels, shape, strict=True))
    steps = [[int(label == wanted) for wanted in order] for label in labels]
    return index_map([extents.get(label, 1) for label in order], [0] * len(shape), steps)


def _extents(
    values: Sequence[Tensor], labels: Sequence[Sequence[Hashable]]
) -> dict[Hashable, Extent]:
    extents: dict[Hashable, Extent] = {}
    for value, own in zip(values, labels, strict=True):
        seen: dict[Hashable, Extent] = {}
        for label, n in zip(own, value.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = n
            if seen.setdefault(label, n) != n or n not in (1, extents[label]):
                raise _misaligned(values)
    return extents


def _conformed(values: Sequence[Tensor], labels: Sequence[Sequence[Hashable]]) -> list[Tensor]:
    axes = [(i, axis, k) for i, own in enumerate(labels) for axis, k in enumerate(own)]
    axes = [(i, axis, k) for i, axis, k in axes if values[i].shape[axis] != 1]
    fitting = [*values]
    for i, axis, label in axes:
        wanted = common(values[j].shape[a] for j, a, k in axes if k == label)
        fitting[i] = with_extent(fitting[i], axis, wanted)
    return fitting


def _misaligned(values: Sequence[Tensor]) -> InvalidValue:
    listed = " and ".join(str(value.shape) for value in values)
    hint = build.hint(*(value.shape for value in values))
    return InvalidValue(located(f"shapes {listed} do not line up for this product{hint}"))


def contract(
    values: Sequence[Tensor], labels: Sequence[Sequence[Hashable]], output: Sequence[Hashable]
) -> Tensor:
    """The product of tensors of one dtype, summed over the labels that are not in `output`."""
    values = _conformed(values, labels)
    extents, dtype = _extents(values, labels), values[0].dtype
    if 0 in extents.values():
        return build.full(tuple(extents[label] for label in output), 0, dtype)
    terms = []
    for value, own in zip(values, labels, strict=True):
        moving = tuple(dict.fromkeys(k for k, n in zip(own, value.shape, strict=True) if n != 1))
        terms.append(_Term(build.view(value, _label_map(value.shape, own, moving)), moving))

    def needed(*pair: int) -> set[Hashable]:
        return {*output, *(k for i, term in enumerate(terms) if i not in pair for k in term.labels)}

    def price(pair: tuple[int, int]) -> tuple[int, int]:
        involved = {k for i in pair for k in terms[i].labels}
        size = math.prod(extents[k] for k in involved & needed(*pair))
        growth = size - sum(terms[i].value.size for i in pair)
        return typical(growth), typical(math.prod(extents[k] for k in involved))

    if len(terms) > 2 or any({*term.labels} - needed(i) for i, term in enumerate(terms)):
        terms = [_Term(widen(term.value), term.labels) for term in terms]  # no partial sum rounds
    terms = [_summed(term, needed(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=price)
        terms[i] = _product(terms[i], terms[j], needed(i, j), extents)
        del terms[j]
    return cast(terms[0].arranged(output), dtype)


def _summed(term: _Term, needed: Collection[Hashable]) -> _Term:
    axes = [a for a, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    total = reduced("maximum" if term.value.dtype == BOOL else "add", term.value, axes)
    kept = tuple(label for label in term.labels if label in needed)
    return _Term(_Term(total, term.labels).arranged(kept), kept)


def _product(
    a: _Term, b: _Term, needed: Collection[Hashable], extents: dict[Hashable, Extent]
) -> _Term:
    inner = [k for k in a.labels if k in b.labels and k not in needed]
    batch = [k for k in a.labels if k in b.labels and k in needed]
    rows = [k for k in a.labels if k not in b.labels]
    columns = [k for k in b.labels if k not in a.labels]
    labels = (*batch, *rows, *columns)
    if not inner or not (rows or columns):
        every = (*a.labels, *columns)
        value = apply("multiply", widen(a.arranged(every)), widen(b.arranged(every)))
        if not inner and kind(value.dtype) in "fc":  # a sum starts from 0.0
            value = apply("add", value, 0)
        total = _summed(_Term(value, every), needed)
        return _Term(cast(total.value, a.value.dtype), total.labels)

    def shape(group: Sequence[Hashable]) -> Shape:
        return tuple(extents[k] for k in group)

    depth, width, outer = math.prod(shape(inner)), math.prod(shape(columns)), shape(rows) or (1,)
    left = build.reshape(a.arranged([*batch, *rows, *inner]), (*shape(batch), *outer, depth))
    ones = (1,) * (len(outer) - 1) if batch else ()
    right = build.reshape(
        b.arranged([*batch, *inner, *columns]), (*shape(batch), *ones, depth, width)
    )
    return _Term(build.reshape(_multiplied(left, right), shape(labels)), labels)


def _multiplied(a: Tensor, b: Tensor) -> Tensor:
    """NumPy widens a constant before a trace can see it, as in `w.astype("int32")`. So where the
    other factor is narrow, the constant's values say whether it is too."""
    if pairs.is_complex(a):
        return complex_matmul(a, b)
    if kind(a.dtype) in "iu":
        a, b = (as_narrow(x) if holders(other) else x for x, other in ((a, b), (b, a)))
    return build.matmul(as_selection(a, -1), as_selection(b, -2))


def _conjugate(x: Tensor) -> Tensor:
    is_real = not pairs.is_complex(x) or pairs.known(pairs.part(x, 1)) == 0
    return x if is_real else apply("conjugate", x)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.shape and b.shape:
        a, b = paired(a, b, -1, -min(b.rank, 2))
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise _misaligned([a, b])
    left = build.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    right = build.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    for axis in range(-min(left.rank, right.rank), -2):
        if 1 not in (left.shape[axis], right.shape[axis]):
            left, right = paired(left, right, axis, axis)
    value = _multiplied(left, right)
    columns = b.shape[-1:] if b.rank > 1 else ()
    return build.reshape(value, (*value.shape[:-2], *a.shape[-2:-1], *columns))


def _batched(left: str, right: str, output: str) -> Callable[[Tensor, Tensor], Tensor]:
    def product(a: Tensor, b: Tensor) -> Tensor:
        if a.rank < len(left) or b.rank < len(right):
            raise _misaligned([a, b])
        i, j = left.index("k") - len(left), right.index("k") - len(right)
        a, b = paired(a, b, i, j)
        if a.shape[i] != b.shape[j]:
            raise _misaligned([a, b])
        return contract([a, b], *_labels([f"...{left}", f"...{right}"], f"...{output}", [a, b]))

    return product


# The generalised ufuncs, by name.
PRODUCTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "matmul": _matmul,
    "vecdot": lambda a, b: _batched("k", "k", "")(_conjugate(a), b),
    "matvec": _batched("ik", "k", "i"),
    "vecmat": lambda a, b: _batched("k", "kj", "j")(_conjugate(a), b),
}


def _promoted(*operands: Any) -> list[Tensor]:
    values = [read(x) for x in operands]
    dtype = supported(np.result_type(*(value.dtype for value in values)))
    return [cast(value, dtype) for value in values]


def _paired(a: Tensor, b: Tensor, left: Sequence[int], right: Sequence[int]) -> Tensor:
    """The sum over these axes of `a` and those of `b`."""
    for i, j in zip(left, right, strict=False):
        a, b = paired(a, b, i, j)
    if [a.shape[i] for i in left] != [b.shape[j] for j in right]:
        raise _misaligned([a, b])
    partner = dict(zip(right, left, strict=True))
    second = [partner.get(j, a.rank + j) for j in range(b.rank)]
    output = [k for k in (*range(a.rank), *second) if k not in left]
    return contract([a, b], [range(a.rank), second], output)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Array:
    x, y = _promoted(*contracted(a, b))
    if not x.shape or not y.shape:
        return result(apply("multiply", x, y), [a, b], out, "no")
    return result(_paired(x, y, [x.rank - 1], [max(y.rank - 2, 0)]), (), out, "no")


@implements(np.inner)
def inner(a: Any, b: Any) -> Array:
    x, y = _promoted(a, b)
    if not x.shape or not y.shape:
        return dot(a, b)
    return result(_paired(x, y, [x.rank - 1], [y.rank - 1]))


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Array:
    x, y = (build.reshape(value, (value.size,)) for value in _promoted(a, b))
    return result(_paired(_conjugate(x), y, [0], [0]))


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(as_array(a).reshape(-1, 1), as_array(b).reshape(1, -1), out=out)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = _promoted(a, b)
    if not isinstance(axes, list | tuple):
        axes = (range(-operator.index(axes), 0), range(axes))
    left, right = axes
    return new_array(_paired(x, y, axes_of(left, x.rank), axes_of(right, y.rank)))


@implements(np.linalg.matmul)
def linalg_matmul(a: Any, b: Any) -> Any:
    return np.matmul(a, b)


@implements(np.kron)
def kron(a: Any, b: Any) -> Array:
    x, y = _promoted(a, b)
    rank = max(x.rank, y.rank)
    left, right = ((1,) * (rank - value.rank) + value.shape for value in (x, y))
    x = build.reshape(x, tuple(extent for n in left for extent in (n, 1)))
    y = build.reshape(y, tuple(extent for n in right for extent in (1, n)))
    shape = tuple(map(operator.mul, left, right))
    return result(build.reshape(apply("multiply", x, y), shape), [a, b])


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "safe",
    optimize: Any = False,  # the order of the products is ours to choose either way
) -> Array:
    if isinstance(operands[0], str):
        inputs, arrow, named = operands[0].replace(" ", "").partition("->")
        terms, output, operands = inputs.split(","), (named if arrow else None), operands[1:]
    else:
        terms = [_letters(sublist) for sublist in operands[1::2]]
        output = _letters(operands[-1]) if len(operands) % 2 else None
        operands = operands[: 2 * len(terms) : 2]
    values = [read(x) for x in operands]
    labels, result_labels = _labels(terms, output, values)
    if len(values) == 1 and out is None and result_labels and {*labels[0]} == {*result_labels}:
        _extents(values, labels)
        map = _label_map(values[0].shape, labels[0], result_labels)
        refusal = (Unsupported, "writing to einsum's diagonal is not supported. Use np.where.")
        diagonal = len(result_labels) < values[0].rank
        return Array(as_array(operands[0])._place.view(map, refusal if diagonal else None))
    given = [x.dtype for x in (*values, out) if x is not None]
    wanted = supported(np.result_type(*given) if dtype is None else dtype)
    for value in values:
        check_cast(value.dtype, wanted, casting)
    total = contract([cast(value, wanted) for value in values], labels, result_labels)
    if out is not None:
        return result(total, (), out, casting)
    return Array(ArrayPlace.new(total, dense=False), scalar=not total.shape)


def _letters(sublist: Sequence[Any]) -> str:
    letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
    if not all(k is ... or 0 <= k < len(letters) for k in sublist):
        raise InvalidValue(located(f"einsum's subscripts are from 0 to {len(letters) - 1}"))
    return "".join("..." if k is ... else letters[k] for k in sublist)


def _labels(
    terms: Sequence[str], output: str | None, values: Sequence[Tensor]
) -> tuple[list[list[Hashable]], list[Hashable]]:
    """A label for each axis: a letter, or for an ellipsis the position counted from its end."""
    if len(terms) != len(values):
        raise InvalidValue(located(f"einsum has {len(terms)} terms for {len(values)} operands"))

    def expand(term: str, rank: int) -> list[Hashable]:
        before, dots, after = term.partition("...")
        letters = before + after
        if letters and not (letters.isascii() and letters.isalpha()):
            raise InvalidValue(located(f"einsum's term {term!r} must be letters and one '...'"))
        if rank < len(letters) or (rank > len(letters) and not dots):
            raise InvalidValue(located(f"einsum's term {term!r} does not name {rank} axes"))
        return [*before, *range(len(letters) - rank, 0), *after]

    labels = [expand(term, value.rank) for term, value in zip(terms, values, strict=True)]
    counts = Counter(k for own in labels for k in own)
    if output is None:
        output = "..." + "".join(sorted(k for k in counts if isinstance(k, str) and counts[k] == 1))
    unnamed = sum(isinstance(k, int) for k in counts)
    result_labels = expand(output, len(output.replace("...", "")) + unnamed)
    if len({*result_labels} & {*counts}) < len(result_labels):
        raise InvalidValue(
            located(f"einsum's output {output!r} must use the operands' letters, each once")
        )
    return labels, result_labels

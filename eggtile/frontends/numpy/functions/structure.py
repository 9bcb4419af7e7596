"""Spelling out a constant that has a structure, since rules do not see the values of an array.

NumPy works out `np.eye(n)[p]` and `np.arange(n)` before the tracer meets them. Where such an array
is a factor or an exponent, it is given as the terms that would have made it. If no rule has a use
for those, they are folded into a weight again.
"""

import numpy as np

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import INT64, kind
from eggtile.ir.tensor import Tensor

_MOST_POWERS = 24


def as_selection(factor: Tensor, axis: int) -> Tensor:
    """A matrix whose lines along `axis` are each one of a diagonal matrix, as a take from that.
    A permutation is one, and so are one-hot rows."""
    source = factor.args[0] if isinstance(factor.op, ir.Cast) else factor
    if not isinstance(source.op, ir.Constant) or source.rank != 2 or kind(factor.dtype) != "f":
        return factor
    lines = source.op.value if axis == -1 else source.op.value.T
    count, length = lines.shape
    if not 1 < length <= count or np.count_nonzero(lines[0]) != 1:
        return factor
    nonzero = lines.view(f"u{lines.itemsize}") != 0  # so that -0.0 is not taken for 0.0
    places = nonzero.argmax(1)
    values, diagonal = lines[np.arange(count), places], np.ones(length, lines.dtype)
    diagonal[places] = values
    if (nonzero.sum(1) != 1).any() or (diagonal[places] != values).any():
        return factor
    d = build.scalar(1, factor.dtype)
    if (diagonal != 1).any():
        d = build.cast(build.constant(diagonal), factor.dtype)
    matrix = build.map_("where", build.on_diagonal(length), d, build.scalar(0, factor.dtype))
    if np.array_equal(places, np.arange(length)):
        return matrix
    return build.gather(matrix, build.constant(places.astype(INT64)), 0 if axis == -1 else 1)


def as_indices(exponent: Tensor) -> Tensor:
    """The floats 0, 1, 2, ... along a last axis, as its indices."""
    source = exponent.args[0] if isinstance(exponent.op, ir.Cast) else exponent
    if not isinstance(source.op, ir.Constant) or source.size != source.shape[-1]:
        return exponent
    if source.op.value.size > _MOST_POWERS:
        return exponent
    if not np.array_equal(source.op.value.ravel(), np.arange(source.op.value.size)):
        return exponent
    indices = build.reshape(build.iota(source.size), source.shape)
    return build.cast(indices, exponent.dtype)

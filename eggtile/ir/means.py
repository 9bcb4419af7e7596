"""Telling a mean from any other multiple of a sum.

    >>> from eggtile.ir.dtypes import FLOAT32
    >>> total = build.reduce("add", build.input_("x", (8,), FLOAT32), [0])
    >>> [is_mean(build.map_("divide", total, build.scalar(n, FLOAT32))) for n in (8, 7)]
    [True, False]

A rule cannot work that out, since in fusion it knows only the typical size of a named axis.
"""

import math

import numpy as np

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.sized import Extent, varies
from eggtile.ir.tensor import Tensor

_DIVIDE, _MULTIPLY = ir.Map("divide"), ir.Map("multiply")


def is_mean(t: Tensor) -> bool:
    """Whether it is a sum over its number of terms, or times the reciprocal of that."""
    if t.op not in (_DIVIDE, _MULTIPLY) or t.dtype not in (FLOAT32, FLOAT64):
        return False
    total, scale = t.args
    if not (isinstance(total.op, ir.Reduce) and total.op.function == "add"):
        return False
    count = math.prod(total.args[0].shape[a] for a in total.op.axes)
    if t.op == _DIVIDE:
        return _is_number(scale, count)
    if scale.op == _DIVIDE:
        return _is_number(scale.args[0], 1) and _is_number(scale.args[1], count)
    return isinstance(count, int) and count > 0 and _is_number(scale, 1 / count)


def _is_number(t: Tensor, number: "Extent | float") -> bool:
    if isinstance(number, float) or not varies(number):
        with np.errstate(all="ignore"):
            return t.op == build.scalar(number, t.dtype).op
    return isinstance(t.op, ir.Cast) and t.args[0].op == ir.Size(number)

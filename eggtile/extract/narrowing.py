"""Keeping a product's factors narrow on a CPU: weights, and any that a dot instruction can take.

It takes the graph that the algebra chose, and gives an equal one in which such a `Matmul` has its
accumulator's dtype, and factors of their own. With a of uint8, b of int8 and a constant w of int8:

    a.astype("int32").T @ b.astype("int32")     matmul(a.T, b), of int32
    b @ b, which wraps                          matmul(b, b), of int32, cast to int8
    x @ w.astype("float32")                     matmul(x, w), of float32

That chooses no code: rules still offer plain arithmetic, which widens each factor as it is read.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BY_NAME, FLOAT32, INT32, DType, carrier, kind
from eggtile.ir.graph import Graph
from eggtile.ir.narrow import NARROW_INTEGERS, holders, quantised, retyped
from eggtile.ir.sized import most
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.targets.dots import DotInstruction
from eggtile.targets.instructions import dot_instructions


class Fit(NamedTuple):
    """An instruction, and the dtypes in which a product's factors suit it."""

    dot: DotInstruction
    dtypes: tuple[DType, ...]


def narrow_products(graph: Graph, options: Options) -> Graph:
    dots = list(dot_instructions(options.target, options.math).values())
    products = [t for t in graph.tensors if isinstance(t.op, ir.Matmul)]
    fits = {t: fit for t in products if (fit := best_fit(t, dots))}
    weights = {t: x for t in products if t not in fits and (x := _narrow_weight(t))}
    if options.target.gpu or not (fits or weights):
        return graph
    new: dict[Tensor, Tensor] = {}
    for t in graph.tensors:
        new[t] = replace(t, args=tuple(new[a] for a in t.args)) if t.args else t
        if fit := fits.get(t):
            factors = tuple(map(retyped, new[t].args, fit.dtypes))
            wide = replace(t, args=factors, dtype=BY_NAME[fit.dot.accumulator])
            same = wide.dtype == t.dtype
            new[t] = wide if same else Tensor(ir.Cast(), (wide,), t.shape, t.dtype, t.line)
        elif weight := weights.get(t):
            args = (weight if isinstance(x.op, ir.Weight) else x for x in new[t].args)
            new[t] = replace(t, args=tuple(args))
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])


def _narrow_weight(product: Tensor) -> Tensor | None:
    """At most one factor is a weight, or the product would be one."""
    weights = [x for x in product.args if isinstance(x.op, ir.Weight)]
    return quantised(weights[0]) if len(weights) == 1 else None


def best_fit(product: Tensor, dots: Sequence[DotInstruction]) -> Fit | None:
    """The quickest instruction, with the narrowest factors, which are cast only if they must be."""

    def rank(fit: Fit) -> tuple[float, int, int]:
        casts = sum(x.dtype != dtype for x, dtype in zip(product.args, fit.dtypes, strict=True))
        return -fit.dot.speedup, sum(dtype.itemsize for dtype in fit.dtypes), casts

    return min(_fits(product, dots), key=rank, default=None)


def _fits(t: Tensor, dots: Sequence[DotInstruction]) -> Iterator[Fit]:
    accumulator = carrier(t.dtype) if kind(t.dtype) in "fb" else INT32
    dots = [dot for dot in dots if dot.accumulator == accumulator.name]
    if not dots:
        return
    # A result of a few bits depends only on so many bits of each factor.
    wrapping = {d for d in NARROW_INTEGERS if d.itemsize >= t.dtype.itemsize}
    left, right = (holders(x) | (set() if accumulator == FLOAT32 else wrapping) for x in t.args)
    for dot in dots:
        for x, y in dot.factors:
            dtypes = BY_NAME[x], BY_NAME[y]
            if dtypes[0] in left and dtypes[1] in right and not _may_overflow(t, dtypes):
                yield Fit(dot, dtypes)


def _may_overflow(t: Tensor, dtypes: Sequence[DType]) -> bool:
    """Whether a sum could wrap in int32, where it would not as written."""
    if t.dtype.itemsize <= INT32.itemsize:
        return False
    term = math.prod(max(-np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in dtypes)
    return bool(term * most(t.args[0].shape[-1]) > np.iinfo(INT32).max)

"""What a stream's stages store, so that each block's fold joins those before it.

Each function takes the store that the stage would make for one block alone. The first block
ignores what the accumulator held, so nothing needs to be cleared.
"""

from dataclasses import replace

import numpy as np

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.expr import Expr, apply
from eggtile.ir.sized import most
from eggtile.tiles.program import Buffer, Store

# Past this many blocks a float sum carries its rounding error along, as in Kahan's summation.
_PLAIN_SUM = 16
_PLAIN_PRODUCT = 256


def _held(store: Store) -> Expr:
    return ex.Read(store.buffer.dtype, store.buffer, (store.offset,))


def _beside(store: Store, name: str) -> Store:
    buffer = replace(store.buffer, name=f"{store.buffer.name}.{name}", role="scratch")
    return replace(store, buffer=buffer)


def folded(
    store: Store, one: Store, function: str, block: Affine, blocks: int, product: bool
) -> list[Store]:
    """`one` is `store` as it would be if the stream were not split into parts."""
    first, total, part = ex.Inside(block, 1), _held(store), store.value
    long = most(blocks) > (_PLAIN_PRODUCT if product else _PLAIN_SUM)
    if not (long and function == "add" and part.dtype.kind == "f"):
        return [replace(store, value=apply("where", first, part, apply(function, total, part)))]
    error, zero = _beside(one, "error"), ex.Const(part.dtype, 0)
    total = apply("where", first, zero, total)
    part = apply("subtract", part, apply("where", first, zero, _held(error)))
    new = apply("add", total, part)
    lost = apply("subtract", apply("subtract", new, total), part)
    lost = apply("where", apply("isfinite", lost), lost, zero)
    return [replace(store, value=new), replace(error, value=lost)]


def peak(store: Store, block: Affine, blocks: int) -> tuple[list[Store], Buffer]:
    """The stand-in for a maximum, and the buffer of exp(its last value - this one).

    Blocks of -inf may come first, and -inf - -inf would poison the sum, so the stand-in is finite.
    In the last block it is the maximum itself: a row of -inf then gives NaN, as in NumPy.
    """
    dtype = store.value.dtype
    running, correction = _beside(store, "running"), _beside(store, "correction")
    old = apply("where", ex.Inside(block, 1), ex.Const(dtype, -np.inf), _held(running))
    new = apply("maximum", old, store.value)
    finite = apply("maximum", new, ex.Const(dtype, np.finfo(dtype).min))
    stand_in = apply("where", ex.Inside(block, blocks - 1), finite, new)
    stores = [
        replace(running, value=new),
        replace(store, value=stand_in),
        replace(correction, value=apply("exp", apply("subtract", old, stand_in))),
    ]
    return stores, correction.buffer


def rescaled(store: Store, block: Affine, correction: Expr) -> list[Store]:
    joined = apply("fma", _held(store), correction, store.value)
    return [replace(store, value=apply("where", ex.Inside(block, 1), store.value, joined))]

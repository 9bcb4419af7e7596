"""What a stream's stages store, so that each block's fold joins those before it.

A *stream* is a folded axis that is walked a block at a time. Each function here takes the store
that a stage would make for one block alone, and gives the stores that accumulate. For a sum:

    total[i] = folded    ->    total[i] = where(block == 0, folded, total[i] + folded)

The first block ignores what the accumulator held, so nothing needs to be cleared.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.expr import Expr, apply
from eggtile.ir.sized import Extent, most
from eggtile.tiles.program import Store

# Past this many blocks a float sum carries its rounding error along, as in Kahan's summation.
_PLAIN_SUM = 16
_PLAIN_PRODUCT = 256


def _held(store: Store) -> Expr:
    """What the store overwrites."""
    return ex.Read(store.buffer.dtype, store.buffer, (store.offset,))


def _beside(store: Store, name: str) -> Store:
    """The same store, into scratch of its own."""
    buffer = replace(store.buffer, name=f"{store.buffer.name}.{name}", role="scratch")
    return replace(store, buffer=buffer)


def folded(
    store: Store,
    unsplit: Store,
    function: str,
    block: Affine,
    blocks: Extent,
    product: bool,
    correction: Expr | None = None,
) -> list[Store]:
    """`block` is the number of the block at hand, out of `blocks`.

    `unsplit` is `store` as it would be if the stream were not split into parts. A sum against a
    running maximum is first scaled by that one's `correction`."""
    first, total, part = ex.Inside(block, 1), _held(store), store.value
    long = most(blocks) > (_PLAIN_PRODUCT if product else _PLAIN_SUM)
    if not (long and function == "add" and part.dtype.kind == "f"):
        if correction:
            joined = apply("fma", total, correction, part)
        else:
            joined = apply(function, total, part)
        return [replace(store, value=apply("where", first, part, joined))]
    error, zero = _beside(unsplit, "error"), ex.Const(part.dtype, 0)
    excess = _held(error)
    if correction:
        total, excess = (apply("multiply", x, correction) for x in (total, excess))
    total = apply("where", first, zero, total)
    part = apply("subtract", part, apply("where", first, zero, excess))
    new = apply("add", total, part)
    lost = apply("subtract", apply("subtract", new, total), part)
    lost = apply("where", apply("isfinite", lost), lost, zero)
    return [replace(store, value=new), replace(error, value=lost)]


class RunningMaximum(NamedTuple):
    """The stores that follow the maximum of the blocks so far, for a sum of exp(x - max)."""

    carried: tuple[Store, ...]  # which only its own next block reads
    stand_in: Store  # for the maximum, and never below an element so far
    correction: Store  # exp(the last stand-in - this one)


def running_maximum(store: Store, block: Affine, blocks: Extent) -> RunningMaximum:
    """Each correction rounds, and scores that creep upwards would need one in every block. So the
    stand-in rises by at least 1 or not at all: a term is then corrected at most 2 + (max - x)
    times, which is in proportion to what rounding x - max costs it anyway.

    Blocks of -inf may come first, and -inf - -inf would poison the sum, so the stand-in is finite.
    In the last block it is the maximum itself: a row of -inf then gives NaN, as in NumPy.
    """
    dtype, first = store.value.dtype, ex.Inside(block, 1)
    running, kept = _beside(store, "running"), _beside(store, "stand_in")
    nothing, least = ex.Const(dtype, -np.inf), ex.Const(dtype, np.finfo(dtype).min)
    top = apply("maximum", apply("where", first, nothing, _held(running)), store.value)
    old = apply("where", first, least, _held(kept))
    raised = apply("maximum", top, apply("add", old, ex.Const(dtype, 1)))
    new = apply("where", apply("less_equal", top, old), old, raised)
    new = apply("where", ex.Inside(block, blocks - 1), new, top)
    correction = apply("exp", apply("subtract", old, new))
    return RunningMaximum(
        (replace(running, value=top), replace(kept, value=new)),
        replace(store, value=new),
        replace(_beside(store, "correction"), value=correction),
    )

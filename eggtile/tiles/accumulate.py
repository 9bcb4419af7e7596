"""What a stream's stages store, so that each block's fold joins those before it.

A *stream* is a folded axis that is walked a block at a time. Each function here takes the store
that a stage would make for one block alone, and gives the stores that accumulate. For a sum:

    total[i] = folded    ->    total[i] = where(block == 0, folded, total[i] + folded)

The first block ignores what the accumulator held, so nothing needs to be cleared. The
follower of a reducer (`ir/formula.py`) first has its total *moved* to its leader's new stand-in.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.ir import expr as ex
from eggtile.ir import formula
from eggtile.ir.affine import Affine
from eggtile.ir.expr import Expr, apply
from eggtile.ir.formula import Formula
from eggtile.ir.offers import StandIn
from eggtile.ir.ops import identity
from eggtile.ir.sized import Extent, most
from eggtile.tiles.program import Store

# Past this many blocks a float sum carries its rounding error along, as in Kahan's summation.
_PLAIN_SUM = 16
_PLAIN_PRODUCT = 256


def _held(store: Store) -> Expr:
    """What the store overwrites."""
    return ex.Read(store.buffer.dtype, store.buffer, (store.offset,))


def beside(store: Store, name: str) -> Store:
    """The same store, into scratch of its own."""
    name, dtype = f"{store.buffer.name}.{name}", store.value.dtype
    return replace(store, buffer=replace(store.buffer, name=name, role="scratch", dtype=dtype))


def folded(
    store: Store,
    unsplit: Store,
    function: str,
    block: Affine,
    blocks: Extent,
    product: bool,
    move: Callable[[Expr], Expr] | None = None,
) -> list[Store]:
    """`block` is 0 in the first of at most so many `blocks`.

    `unsplit` is `store` as it would be if the stream were not split into parts."""
    first, total, part = ex.Inside(block, 1), _held(store), store.value
    moved = move(total) if move else total
    factor = _operand_beside(total, moved, "multiply")
    long = most(blocks) > (_PLAIN_PRODUCT if product else _PLAIN_SUM)
    is_float_sum = function == "add" and part.dtype.kind == "f"
    if not (long and is_float_sum):
        if factor and is_float_sum:
            joined = apply("fma", total, factor, part)
        else:
            joined = apply(function, moved, part)
        return [replace(store, value=apply("where", first, part, joined))]
    error, zero = beside(unsplit, "error"), ex.Const(part.dtype, 0)
    excess = _held(error)
    if factor:
        total, excess = moved, apply("multiply", excess, factor)
    elif shift := _operand_beside(total, moved, "add"):
        excess = apply("subtract", excess, shift)
    elif move:  # nothing says what it does to the error, so that is settled first
        total, excess = move(apply("subtract", total, excess)), zero
    total = apply("where", first, zero, total)
    part = apply("subtract", part, apply("where", first, zero, excess))
    new = apply("add", total, part)
    lost = apply("subtract", apply("subtract", new, total), part)
    lost = apply("where", apply("isfinite", lost), lost, zero)
    return [replace(store, value=new), replace(error, value=lost)]


def earlier(so_far: Store, function: str, first: Expr) -> Expr:
    """What an accumulator had come to before the block at hand."""
    dtype = so_far.buffer.dtype
    return apply("where", first, ex.Const(dtype, identity(function, dtype)), _held(so_far))


def _operand_beside(total: Expr, moved: Expr, function: str) -> Expr | None:
    """If a move is this function of the total and of something else, that."""
    if not (isinstance(moved, ex.Apply) and moved.function == function and total in moved.args):
        return None
    return next((arg for arg in moved.args if total not in ex.walk([arg])), None)


class Progress(NamedTuple):
    """How far a leader has come, in elements of its operand."""

    first: Expr  # whether this is the first block
    more: Expr | None  # whether it is not the last; None where parts are still to be merged
    before: Expr  # this block
    after: Expr
    in_all: Expr


def stood_in(
    offer: StandIn,
    function: str,
    so_far: Store,
    last: Store,
    progress: Progress,
    terms: Sequence[Formula],
) -> tuple[Expr, list[Expr]]:
    """A leader's new stand-in, and the values of these terms of its followers' moves.

    `so_far` accumulates the leader, and `last` keeps the stand-in from one block to the next."""
    first, leader, held = progress.first, so_far.value, _held(last)
    dtype = leader.dtype
    known = formula.of_leader(leader, held, progress.after, progress.in_all)
    start = formula.express(formula.parse(offer.start), known, dtype) if offer.start else None
    old = known[formula.OLD] = apply("where", first, start or leader, held)
    new = formula.express(formula.parse(offer.value), known, dtype)
    if progress.more and new is not leader:
        new = apply("where", progress.more, new, leader)
    if not start:  # there is nothing to move yet
        old = apply("where", first, new, held)
    before = earlier(so_far, function, first)
    known = formula.of_leader(before, old, progress.before, progress.in_all) | {formula.NEW: new}
    return new, [formula.express(term, known) for term in terms]

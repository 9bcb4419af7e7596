"""Checking a reducer's move: that the states of two blocks merge to the state of both.

It takes a `Carry` that the rule offered for some program, and cuts two short blocks from that
program's operands. Each block's follower is taken against the block's own stand-in, moved to the
leader of both, and joined with the other's. For a sum of exp(x - max x), with x = [0, 1]:

    both at once     exp(0 - 1) + exp(1 - 1)
    merged           exp(0 - 0) * exp(0 - 1) + exp(1 - 1) * exp(1 - 1)

Blocks are short so that a counterexample can be read. `schedules` then runs whole kernels.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.claims.wording import array, number, spell
from eggtile.ir import expr as ex
from eggtile.ir import formula, offers
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import HALVES, DType, NDArray, carrier
from eggtile.ir.formula import Formula
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import axes_in
from eggtile.ir.interpret import evaluate
from eggtile.ir.offers import Goal, Space
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import all_fixed
from eggtile.ir.tensor import Tensor
from eggtile.tools.check.runs import Fault

_LENGTHS = ((1, 1), (2, 1), (1, 2), (3, 4))  # of the two blocks
_TOLERANCE = 0.4  # the share of a float's digits that must agree; runs of kernels are stricter


def merge_blocks(space: Space, rule: str, rng: np.random.Generator) -> int:
    """How many pairs of blocks it tried. It raises a `Fault` at the first that merges wrongly."""
    every = (offer for meeting in space.offers.values() for offer in meeting)
    carries = {o.tensor: o for o in every if isinstance(o, offers.Carry) and o.rule == rule}
    tried = 0
    for carry in carries.values():
        if not space.stand_in(carry):
            continue
        for lengths in _LENGTHS:
            for whole_numbers in (True, False):  # the first have ties
                with np.errstate(all="ignore"):
                    tried += _Blocks(space, carry, rng, whole_numbers).compare(*lengths)
    return tried


class _Blocks:
    """A reducer's terms, on some data."""

    def __init__(
        self, space: Space, carry: offers.Carry, rng: np.random.Generator, whole_numbers: bool
    ) -> None:
        stand_in = space.stand_in(carry)
        assert stand_in
        self.space, self.carry, self.stand_in = space, carry, stand_in
        operand = carry.tensor.args[0]
        self.axis = axes_in(carry.axes, operand.rank)[0] - operand.rank
        self.reduced = [a - stand_in.tensor.rank for a in getattr(stand_in.tensor.op, "axes", ())]
        self.values: dict[Tensor, NDArray] = {}
        for t in postorder([carry.tensor], lambda t: t.args):
            if isinstance(t.op, ir.Input):
                drawn = 2 * rng.standard_normal(all_fixed(t.shape))
                drawn = np.abs(drawn) if t.dtype.kind == "u" else drawn
                self.values[t] = drawn.round(0 if whole_numbers else 2).astype(t.dtype)
            else:
                self.values[t] = _applied(t, [self.values[a] for a in t.args])

    def compare(self, first: int, second: int) -> bool:
        """Whether there was anything to compare."""
        blocks, both = (slice(first), slice(first, first + second)), slice(first + second)
        whole = self.leader(both)
        want = self.follower(both, whole)
        moved = [self.moved(block, both, whole) for block in blocks]
        got = _function(self.carry.tensor)(*moved)
        judged = np.isfinite(want)
        wrong = got != want
        if want.dtype.kind == "f":
            coarsest = max(_epsilon(t.dtype) for t in self.values)
            allowed = coarsest**_TOLERANCE * (1 + np.abs(moved).sum(0))
            wrong = ~np.isfinite(got) | (abs(got - want) > allowed)
        if not (wrong & judged).any():
            return bool(judged.any())
        at = tuple(np.argwhere(wrong & judged)[0])
        x, y = (array(self.elements(block, at, want.shape)) for block in blocks)
        raise Fault(
            f"{spell(self.stand_in.tensor.args[0])} = {x} and then {y}: one pass over both gives "
            f"{number(np.asarray(want[at]))}, the two merged {number(np.asarray(got[at]))}"
        )

    def cut(self, x: NDArray, block: slice) -> NDArray:
        """The block, and one position along each other axis that is reduced."""
        index = [slice(None)] * x.ndim
        for axis in self.reduced:
            if x.ndim >= -axis and x.shape[axis] > 1:
                index[axis] = block if axis == self.axis else slice(1)
        return x[tuple(index)]

    def operand(self, block: slice) -> NDArray:
        return self.cut(self.values[self.stand_in.tensor.args[0]], block)

    def elements(self, block: slice, at: tuple[int, ...], shape: tuple[int, ...]) -> NDArray:
        """Those of the leader's operand that this element of the follower depends on."""
        kept = all_fixed(self.stand_in.tensor.shape)
        ends = zip(at[len(shape) - len(kept) :], kept, strict=True)
        return self.operand(block)[tuple(slice(None) if n == 1 else i for i, n in ends)].ravel()

    def leader(self, block: slice) -> NDArray:
        return _reduced(self.stand_in.tensor, self.operand(block))

    def follower(self, block: slice, stand_in: NDArray) -> NDArray:
        t, (fold, *_) = self.carry.tensor, self.space.offers[self.carry.block]
        a, *right = (self.against(goal, stand_in) for goal in fold.goals)
        a = self.cut(a, block).astype(carrier(t.dtype))
        return a @ right[0][..., block, :].astype(a.dtype) if right else _reduced(t, a)

    def against(self, goal: Goal, stand_in: NDArray) -> NDArray:
        """The tensor that meets a goal, with this in the leader's place wherever offers put it."""
        for offer in self.space.offers.get(goal, ()):
            match offer:
                case offers.StandIn():
                    return stand_in
                case offers.Load():
                    return self.values[offer.tensor]
        for offer in self.space.offers.get(goal, ()):
            match offer:
                case offers.Stage() | offers.Inline():
                    return self.against(offer.definition, stand_in)
                case offers.Apply1() | offers.Apply2() | offers.Apply3():
                    return _applied(offer.tensor, [self.against(g, stand_in) for g in offer.goals])
        raise Fault("no rule offers one of its terms, made elementwise from the stand-in")

    def moved(self, block: slice, both: slice, whole: NDArray) -> NDArray:
        """The block's follower, taken against its own stand-in and then moved to `whole`."""
        leader = self.leader(block)
        seen, count = (_constant(self.operand(b).size // leader.size) for b in (block, both))
        own, dtype = _constant(leader), carrier(leader.dtype)
        known = formula.of_leader(own, own, seen, count)
        if self.stand_in.start:
            known[formula.OLD] = formula.express(formula.parse(self.stand_in.start), known, dtype)
        old = _evaluated(formula.parse(self.stand_in.value), known, dtype)
        total = self.follower(block, old)
        givens = (self.against(goal, old) for goal in self.space.against(self.carry)[1:])
        named = {formula.given(n): x for n, x in enumerate(givens)}
        named |= {formula.OLD: old, formula.NEW: whole, formula.TOTAL: total}
        known |= {name: _constant(x) for name, x in named.items()}
        moved = _evaluated(formula.parse(self.carry.move), known, total.dtype)
        return np.broadcast_to(moved, total.shape)


def _epsilon(dtype: DType) -> float:
    return 2.0**-7 if dtype in HALVES else float(np.finfo(dtype).eps) if dtype.kind == "f" else 0


def _applied(t: Tensor, args: list[NDArray]) -> NDArray:
    leaves = [replace(a, op=ir.Input(str(n)), args=()) for n, a in enumerate(t.args)]
    return evaluate([replace(t, args=tuple(leaves))], {str(n): x for n, x in enumerate(args)})[0]


def _function(t: Tensor) -> Any:
    """The ufunc that a reduction or a product folds with."""
    return FUNCTIONS[t.op.function if isinstance(t.op, ir.Reduce) else "add"].numpy


def _reduced(t: Tensor, x: NDArray) -> NDArray:
    assert isinstance(t.op, ir.Reduce)
    return np.asarray(_function(t).reduce(x, t.op.axes, carrier(t.dtype), keepdims=True))


def _constant(value: Any) -> ex.Const:
    x = np.asarray(value)
    return ex.Const(carrier(x.dtype), x.astype(carrier(x.dtype)))


def _evaluated(tree: Formula, known: dict[Formula, ex.Expr], dtype: DType) -> NDArray:
    values: dict[ex.Expr, NDArray] = {}
    for e in ex.walk([root := formula.express(tree, known, dtype)]):
        args = [values[arg] for arg in e.args]
        if isinstance(e, ex.Const):
            args = [e.value]
        elif isinstance(e, ex.Apply) and e.function != "cast":
            args = [FUNCTIONS[e.function].numpy(*args)]
        values[e] = np.asarray(args[0]).astype(e.dtype)
    return values[root]

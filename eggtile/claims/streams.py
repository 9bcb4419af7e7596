"""What a reducer computes, in NumPy: as the program is written, and a block at a time.

A `Reducer` takes a `Carry`, and cuts it out of its program. Elementwise work is kept, and anything
else beneath it is a *leaf*, which may hold any values. Each row of those is a trial of its own. For
a sum of exp(x - max x), and the row x = [0, 1]:

    written      exp(0 - 1) + exp(1 - 1)
    in blocks    exp(0 - 0) * exp(0 - 1) + exp(1 - 1)
"""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eggtile.claims.values import Data, scalars
from eggtile.ir import expr as ex
from eggtile.ir import formula, offers
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT64, DType, NDArray, carrier, from_bits, kind
from eggtile.ir.formula import Formula
from eggtile.ir.graph import postorder
from eggtile.ir.means import is_mean
from eggtile.ir.offers import Goal, Offer, Space
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.tensor import Tensor

Term: TypeAlias = offers.Carry | offers.Tally  # of the state, after the leader
# Given a tensor, its value and the size that its rounding error is in proportion to, another value.
Disturbance: TypeAlias = Callable[[Tensor, NDArray, NDArray], NDArray]

_APPLY = offers.Apply1 | offers.Apply2 | offers.Apply3


class Unoffered(Exception):
    """A reducer cannot be cut out."""


class _State(NamedTuple):
    """Of the elements so far."""

    seen: int
    leader: NDArray
    stand_in: NDArray
    totals: dict[Term, NDArray]


class Reducer:
    """`rules` made the offers that it rests on."""

    def __init__(self, space: Space, carry: offers.Carry) -> None:
        stand_in = space.stand_in(carry)
        assert stand_in
        self.space, self.carry, self.stand_in = space, carry, stand_in
        self.follower, self.leader = carry.tensor, stand_in.tensor
        self.fold = space.offers[carry.block][0]
        used = postorder(list[Offer]([carry]), self._beneath)
        self.terms = [o for o in used if isinstance(o, Term)]
        self.rules = {o.rule for o in used if not isinstance(o, offers.Load)}
        read = [o.tensor for o in used if isinstance(o, offers.Load)]
        self.tensors = postorder([self.leader, *read, *self.follower.args], self._operands)
        self.leaves = [t for t in self.tensors if not (self._operands(t) or _is_scalar(t))]
        self.is_wide = False

    def widened(self) -> "Reducer":
        """The same, with every float a float64."""
        wide = copy.copy(self)
        wide.is_wide = True
        return wide

    def _dtype(self, t: Tensor) -> DType:
        return FLOAT64 if self.is_wide and kind(t.dtype) == "f" else t.dtype

    def _folded(self, t: Tensor, terms: NDArray) -> NDArray:
        ufunc: Any = FUNCTIONS[function_of(t)].numpy
        return np.asarray(ufunc.reduce(terms, 1, carrier(self._dtype(t)), keepdims=True))

    def _rounded(self, x: NDArray, t: Tensor) -> NDArray:
        return np.asarray(x).astype(self._dtype(t)).astype(carrier(self._dtype(t)))

    def numbers(self) -> list[float]:
        """Those in its terms and its formulas."""
        texts = [self.stand_in.start, self.stand_in.value, self.carry.finish]
        texts += (term.move for term in self.terms)
        texts += (term.reduced for term in self.terms if isinstance(term, offers.Tally))
        parts = (part for text in texts if text for part in formula.parts(formula.parse(text)))
        spelled = scalars([t for t in self.tensors if _is_scalar(t)])
        return [*spelled, *(part for part in parts if isinstance(part, float))]

    def _meeting(self, goal: Goal) -> Offer:
        """The offer that says what the goal's value is."""
        found = self.space.offers.get(goal, ())
        for sought in (offers.StandIn, offers.Tally, offers.Load, _APPLY):
            if offer := next((o for o in found if isinstance(o, sought)), None):
                return offer
        for way in found:
            if isinstance(way, offers.Stage | offers.Inline):
                return self._meeting(way.definition)
        raise Unoffered("no rule offers one of its terms, made elementwise from the stand-in")

    def _beneath(self, offer: Offer) -> list[Offer]:
        goals = offer.goals
        match offer:
            case offers.Carry():
                goals = (*self.fold.goals, *self.space.against(offer))
            case offers.Tally():
                goals = (offer.operand, *self.space.against(offer))
        return [*map(self._meeting, goals)]

    def _operands(self, t: Tensor) -> tuple[Tensor, ...]:
        return t.args if t is self.leader or isinstance(t.op, ir.Map | ir.Cast) else ()

    def runs_along(self, leaf: Tensor) -> bool:
        """Whether it may differ among the elements that are reduced."""
        assert isinstance(self.leader.op, ir.Reduce)
        axes = [a - self.leader.rank for a in self.leader.op.axes]
        if isinstance(self.follower.op, ir.Matmul):
            axes += [-2] * (leaf in postorder(self.follower.args[1:], self._operands))
        return any(leaf.rank >= -a and leaf.shape[a] != 1 for a in axes)

    # ---- As written

    def written(self, data: Data, count: int, disturb: Disturbance | None = None) -> Data:
        """Each tensor's value, for rows of `count` elements. Only what reads the leader is
        disturbed, as all else is the same however it is streamed."""
        values = {t: self._rounded(x, t) for t, x in data.items()}
        for mean in self.tensors:
            if is_mean(mean) and mean.args[0] is self.leader:  # of these few elements
                scale = count if mean.op == ir.Map("divide") else 1 / count
                values[mean.args[1]] = np.array(scale, self._dtype(mean))
        following = {self.leader}
        for t in (*self.tensors, self.follower):
            if t in values:
                continue
            if isinstance(t.op, ir.Scalar):
                values[t] = self._rounded(np.asarray(from_bits(t.op.bits, t.dtype)), t)
                continue
            args = [values[a] for a in t.args]
            if isinstance(t.op, ir.Map | ir.Cast):
                size = value = _applied(t, args)
            else:
                terms = np.broadcast_to(_terms(args), (len(args[0]), count))
                size = value = self._folded(t, terms)
                size = self._folded(t, np.abs(terms)) if function_of(t) == "add" else size
            if not following.isdisjoint(t.args):
                following.add(t)
            if disturb and t in following:
                value = disturb(t, value, np.abs(size))
            values[t] = self._rounded(value, t)
        return values

    def in_each_order(self, values: Data, count: int) -> Iterator[NDArray]:
        """The written follower. Of up to three terms, these are all the ways to take it."""
        terms = _terms([values[a] for a in self.follower.args])
        terms = np.broadcast_to(terms, (len(terms), count))
        for first in range(count):
            yield self._rounded(
                self._folded(self.follower, np.roll(terms, first, 1)), self.follower
            )

    # ---- In blocks

    def streamed(self, values: Data, parts: Sequence[Sequence[int]]) -> NDArray:
        """The follower, as a kernel takes it. Each part has the lengths of its blocks."""
        count, start, ends = sum(map(sum, parts)), 0, []
        whole = self._folded(self.leader, values[self.leader.args[0]])
        for lengths in parts:
            state = None
            for length in lengths:
                block = slice(start, start := start + length)
                last = whole if len(parts) == 1 and start == count else None
                state = self._joined(state, values, block, count, last)
            assert state
            moved = self._moved(self.carry, state, whole, values, count)
            ends.append(moved if len(parts) > 1 else state.totals[self.carry])
        total = functools.reduce(FUNCTIONS[function_of(self.follower)].numpy, ends)
        finished = _evaluated(self.carry.finish, {formula.TOTAL: total}, {}, total.dtype)
        return self._rounded(finished, self.follower)

    def _joined(
        self, state: _State | None, values: Data, block: slice, count: int, last: NDArray | None
    ) -> _State:
        """`last` is the whole leader, if this block ends the stream."""
        seen = block.stop - block.start + (state.seen if state else 0)
        so_far = slice(block.stop - seen, block.stop)
        leader = self._folded(self.leader, values[self.leader.args[0]][:, so_far])
        old = state.stand_in if state else leader
        if not state and self.stand_in.start:
            old = _evaluated(self.stand_in.start, {}, _known(leader, old, seen, count), old.dtype)
        new = _evaluated(self.stand_in.value, {}, _known(leader, old, seen, count), old.dtype)
        new = new if last is None else last

        def against(offer: Offer) -> NDArray:
            if isinstance(offer, offers.StandIn):
                return new
            if isinstance(offer, offers.Load):
                x = values[offer.tensor]
                return x[:, block] if x.ndim and x.shape[1] > 1 else x
            assert isinstance(offer, _APPLY)
            value = _applied(offer.tensor, [*map(against, self._beneath(offer))])
            return self._rounded(value, offer.tensor)

        totals: dict[Term, NDArray] = {}
        dtype = carrier(self._dtype(self.follower))
        for term in self.terms:
            if isinstance(term, offers.Tally):
                element = against(self._meeting(term.operand))
                elements = _evaluated(term.reduced, {formula.ELEMENT: element}, {}, dtype)
            else:
                elements = _terms([against(self._meeting(goal)) for goal in self.fold.goals])
            shape = len(leader), block.stop - block.start
            totals[term] = self._folded(self.follower, np.broadcast_to(elements, shape))
            if state:
                join = FUNCTIONS[function_of(self.follower)].numpy
                totals[term] = join(self._moved(term, state, new, values, count), totals[term])
        return _State(seen, leader, new, totals)

    def _moved(self, term: Term, state: _State, new: NDArray, values: Data, count: int) -> NDArray:
        total = state.totals[term]
        named = {formula.NEW: new, formula.TOTAL: total}
        for n, given in enumerate(map(self._meeting, self.space.against(term)[1:])):
            if isinstance(given, offers.Tally):
                named[formula.given(n)] = state.totals[given]
            elif isinstance(given, offers.Load):
                named[formula.given(n)] = values[given.tensor]
        known = _known(state.leader, state.stand_in, state.seen, count)
        return np.broadcast_to(_evaluated(term.move, named, known, total.dtype), total.shape)


def carries(space: Space) -> list[offers.Carry]:
    """One for each match of a reducer that has a stand-in, whatever its regions."""
    found = {}
    for offer in itertools.chain(*space.offers.values()):
        if isinstance(offer, offers.Carry) and (stand_in := space.stand_in(offer)):
            found[offer.rule, offer.tensor, stand_in.tensor] = offer
    return list(found.values())


def function_of(t: Tensor) -> str:
    """That a reduction or a product folds with."""
    return t.op.function if isinstance(t.op, ir.Reduce) else "add"


def _is_scalar(t: Tensor) -> bool:
    return isinstance(t.op, ir.Scalar)


def _terms(operands: Sequence[NDArray]) -> NDArray:
    """Of a reduction; or of one column of a product."""
    return functools.reduce(np.multiply, operands)


def _applied(t: Tensor, args: Sequence[NDArray]) -> NDArray:
    return np.asarray(
        FUNCTIONS[t.op.function].numpy(*args) if isinstance(t.op, ir.Map) else args[0]
    )


def _constant(value: Any) -> ex.Const:
    x = np.asarray(value)
    return ex.Const(x.dtype, x)


def _known(leader: NDArray, old: NDArray, seen: int, count: int) -> dict[Formula, ex.Expr]:
    return formula.of_leader(*map(_constant, (leader, old, seen, count)))


def _evaluated(
    text: str, named: Mapping[str, NDArray], known: dict[Formula, ex.Expr], dtype: DType
) -> NDArray:
    known = known | {name: _constant(x) for name, x in named.items()}
    values: dict[ex.Expr, NDArray] = {}
    for e in ex.walk([root := formula.express(formula.parse(text), known, dtype)]):
        args = [values[arg] for arg in e.args]
        if isinstance(e, ex.Const):
            args = [e.value]
        elif isinstance(e, ex.Apply) and e.function != "cast":
            args = [FUNCTIONS[e.function].numpy(*args)]
        values[e] = np.asarray(args[0]).astype(e.dtype)
    return values[root]

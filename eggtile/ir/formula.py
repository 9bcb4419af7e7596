"""A reducer's elementwise algebra, as data: how it gets from a rule file into a kernel.

An offer holds a formula as text, operands first. `parse` gives its tree, and `express` the `Expr`
for one element, given what its names stand for:

    >>> move = parse("total old new subtract exp multiply")
    >>> move.function, move.args[0]
    ('multiply', 'total')
    >>> [term.function for term in shared_terms(move)]
    ['exp']

A reducer has two reductions along one axis. The *follower* reads the *leader*, as a sum of
exp(x - m) reads the maximum m. So that both take one pass, the follower reads a *stand-in*. A
*tally* is a further reduction, which is kept only for a move to read.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from eggtile.ir import expr as ex
from eggtile.ir.dtypes import BOOL, DType
from eggtile.ir.expr import Expr
from eggtile.ir.ops import FUNCTIONS, identity

TOTAL = "total"  # the follower or the tally, over the elements so far
ELEMENT = "element"  # of the tensor that a tally's term is made from
LEADER = "leader"  # the leader, over the same
OLD, NEW = "old", "new"  # the stand-in, before and after it moves
SEEN, COUNT = "seen", "count"  # how many elements those are, and how many there are in all
LOWEST = "lowest"  # the least finite number of the leader's dtype
_OF_LEADER = {LEADER, OLD, NEW, SEEN, COUNT, LOWEST}


class Call(NamedTuple):
    function: str  # a row of the op table
    args: tuple["Formula", ...]


Formula: TypeAlias = Call | str | float


class IllTyped(Exception):
    """A formula does not suit the dtypes that it is given."""


def given(number: int) -> str:
    """The name of one of the other tensors, or of the tallies, that a formula reads."""
    return f"given{number}"


@cache
def parse(text: str) -> Formula:
    stack: list[Formula] = []
    for word in text.split():
        if word in FUNCTIONS:
            start = len(stack) - FUNCTIONS[word].arity
            stack[start:] = [Call(word, tuple(stack[start:]))]
        else:
            stack.append(float(word) if word[0] in "+-" else word)
    (formula,) = stack
    return formula


def parts(formula: Formula) -> Iterator[Formula]:
    """It, and all within it."""
    yield formula
    for arg in formula.args if isinstance(formula, Call) else ():
        yield from parts(arg)


def shared_terms(move: Formula) -> list[Formula]:
    """Its largest parts that only the leader decides. Those are worked out once for each element
    of the leader, however many followers there are, and however wide."""
    names = {part for part in parts(move) if isinstance(part, str)}
    if names and names <= _OF_LEADER:
        return [move]
    args = move.args if isinstance(move, Call) else ()
    return list(dict.fromkeys(term for arg in args for term in shared_terms(arg)))


def of_leader(leader: Expr, old: Expr, seen: Expr, count: Expr) -> dict[Formula, Expr]:
    """What the leader's names stand for, but for `new`. Beside a float, counts are floats."""
    dtype = leader.dtype
    if dtype.kind == "f":
        seen, count = ex.cast(seen, dtype), ex.cast(count, dtype)
    least = np.finfo(dtype).min if dtype.kind == "f" else identity("maximum", dtype)
    return {LEADER: leader, OLD: old, SEEN: seen, COUNT: count, LOWEST: ex.Const(dtype, least)}


def express(formula: Formula, known: Mapping[Formula, Expr], dtype: DType | None = None) -> Expr:
    """`known` has its names, or whole parts of it. The result is cast to `dtype`, if given."""
    made = dict(known)

    def typed(part: Formula, dtype: DType | None) -> Expr:
        if isinstance(part, float):
            return _number(part, dtype)
        if part not in made:
            assert isinstance(part, Call)
            made[part] = call(part)
        return made[part] if dtype is None else ex.cast(made[part], dtype)

    def call(part: Call) -> Expr:
        conditions = int(part.function == "where")
        first, rest = [typed(arg, None) for arg in part.args[:conditions]], part.args[conditions:]
        dtype = _common({a: typed(a, None).dtype for a in rest if not isinstance(a, float)})
        args = [*first, *(typed(arg, dtype) for arg in rest)]
        if FUNCTIONS[part.function].result([arg.dtype for arg in args]) is None:
            raise IllTyped(f"{part.function} does not take {', '.join(str(a.dtype) for a in args)}")
        return ex.apply(part.function, *args)

    return typed(formula, dtype)


def _common(operands: Mapping[Formula, DType]) -> DType:
    """As NumPy promotes, but a float total keeps its dtype: it is the wide operand."""
    totals = (dtype for part, dtype in operands.items() if TOTAL in parts(part))
    return next((d for d in totals if d.kind == "f"), np.result_type(BOOL, *operands.values()))


def _number(value: float, dtype: DType | None) -> Expr:
    if dtype is None:
        raise IllTyped(f"{value} has no operand beside it, to take its dtype from")
    with np.errstate(all="ignore"):
        held = np.array(value).astype(dtype)[()]
    if dtype.kind != "f" and held != value:
        raise IllTyped(f"{dtype} does not hold {value}")
    return ex.Const(dtype, held)

"""A claim, cut out of the program that it was made in.

The terms of a claim reach down to the program's inputs, and most of that is no part of the rule. A
*cut* puts a new leaf where the two sides meet. Of `sqrt(e * e) = e`, where `e = exp(a @ b)`:

    depth 0     sqrt(x * x) = x
    depth 1     sqrt(exp(x) * exp(x)) = exp(x)

A rule that asks for a fact, such as that `e` is positive, makes only the second of these claims.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.sized import all_fixed, varies
from eggtile.ir.tensor import Tensor

_REACH = 6  # how many terms deep a rule is taken to look, where its sides do not meet


def cut(sides: Sequence[Tensor], depth: int, constant: set[Tensor]) -> list[Tensor]:
    """`constant` has the tensors that are known when compiling."""
    left, right = (_allowances([side], 2 * _REACH, {}) for side in sides)
    kept = _allowances(sides, _REACH + depth, dict.fromkeys(left.keys() & right.keys(), depth))

    def operands(t: Tensor) -> Sequence[Tensor]:
        return t.args if kept.get(t) or _is_generated(t) else ()

    order = postorder(sides, operands)
    names = _names({t.op.name for t in order if isinstance(t.op, ir.Input)})
    new: dict[Tensor, Tensor] = {}
    for t in order:
        if operands(t) or _is_generated(t):
            new[t] = replace(t, args=tuple(new[a] for a in t.args))
            continue
        name = t.op.name if isinstance(t.op, ir.Input) else next(names)
        op: ir.Op = ir.Input(name)
        if t in constant and not varies(*t.shape):
            op = ir.Constant(np.broadcast_to(t.dtype.type(0), all_fixed(t.shape)))
        new[t] = Tensor(op, (), t.shape, t.dtype, name)
    return [new[side] for side in sides]


def structure(sides: Sequence[Tensor]) -> Hashable:
    """The same for terms that differ only in which arrays they read."""
    numbers = {t: n for n, t in enumerate(postorder(sides, lambda t: t.args))}
    rows: list[object] = []
    for t in numbers:
        op = type(t.op) if isinstance(t.op, ir.Input | ir.Constant) else t.op
        rows.append((op, t.shape, t.dtype, *(numbers[a] for a in t.args)))
    return tuple(rows), tuple(numbers[side] for side in sides)


def _allowances(roots: Sequence[Tensor], most: int, caps: dict[Tensor, int]) -> dict[Tensor, int]:
    """For each tensor within reach, how many terms deeper one may go from it."""
    found: dict[Tensor, int] = {}
    pending = [(t, most) for t in roots]
    for t, allowance in pending:
        allowance = min(allowance, caps.get(t, allowance))
        if allowance > found.get(t, -1):
            found[t] = allowance
            pending += [(a, allowance - 1) for a in t.args]
    return found


def _is_generated(t: Tensor) -> bool:
    """Whether it is a scalar, an iota or the like, or a view of one, whose values are its own."""
    source = t.args[0] if isinstance(t.op, ir.View) else t
    return not source.args and not isinstance(source.op, ir.Input | ir.Constant)


def _names(taken: set[str]) -> Iterator[str]:
    names = itertools.chain("xyzuvw", (f"x{n}" for n in itertools.count(1)))
    return (name for name in names if name not in taken)

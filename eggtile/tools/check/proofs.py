"""Proving an elementwise rule with z3, for every value of every dtype that it admits.

`doubts` goes through the rule's `typings`, and asks z3 for values at which its sides' `formulas`
differ. If it has no doubt to give, the rule is proved. A doubt is no counterexample until the
engine and NumPy confirm it, as z3 is not told all that the rule asks or that a function does.
"""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eggtile.claims.patterns import RuleIndex, Term
from eggtile.claims.values import Data, Sampler, Style
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import NDArray, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.tensor import Tensor
from eggtile.saturate.commands import Command
from eggtile.tools.check.typings import Bindings, OutOfReach, Typing, typings

if TYPE_CHECKING:
    from eggtile.tools.check.formulas import Encoding, Formula

EFFORT = 3_000_000  # z3's own count of steps, for one typing, so that any machine says the same


class Doubt(NamedTuple):
    """A program that the rule may match, and values on which it may then be false."""

    program: Tensor
    values: dict[str, NDArray]  # by the name of each input


class Insistent(Sampler):
    """It gives a doubt's values, whatever style is asked for."""

    def __init__(self, doubt: Doubt) -> None:
        super().__init__(np.random.default_rng(0))
        self.values = doubt.values

    def data(self, roots: Sequence[Tensor], style: Style, shape: FixedShape | None = None) -> Data:
        data = super().data(roots, style, shape)
        return {t: np.full_like(x, self.values.get(t.line, x)) for t, x in data.items()}


def has_z3() -> bool:
    return importlib.util.find_spec("z3") is not None


def doubts(index: RuleIndex, rule: Command) -> Iterator[Doubt]:
    """It raises `OutOfReach` where it can neither prove a typing nor doubt it."""
    from eggtile.tools.check.formulas import Bits, Reals

    # What `reorder` asks of accuracy is past proving, unless the rule keeps every bit.
    encodings = (Reals, Bits) if rule.ruleset == "fast" else (Bits,)
    for typing in typings(index, rule):
        guards = () if "value" in index.producers else typing.query
        values = _model(typing, guards, encodings) if typing.right else {}
        if values is not None:
            yield _doubt(typing.left, values)


def _model(
    typing: Typing, guards: Sequence[Term], encodings: Sequence[type["Encoding"]]
) -> Data | None:
    """In the first encoding that gives an answer."""
    from eggtile.tools.check.formulas import Bits, Inexpressible

    left, right, bindings, _ = typing
    assert right
    terms = postorder([left, right], lambda t: t.args)
    for encoding in encodings if any(kind(t.dtype) == "f" for t in terms) else [Bits]:
        with suppress(Inexpressible):
            encode = encoding()
            conditions = [encode.differ(left, right)]
            for guard in guards:
                with suppress(Inexpressible):
                    conditions.append(_condition(guard, bindings, encode))
            return encode.solve(conditions, EFFORT)
    raise OutOfReach


def _condition(guard: Term, bindings: Bindings, encode: "Encoding") -> "Formula":
    """A guard that compares the values of scalars."""
    from eggtile.tools.check.formulas import Inexpressible, compared, extremum, is_finite

    def number(term: Term) -> "Formula":
        match term:
            case float():
                return encode.number(term)
            case "value", scalar if scalar in bindings:
                encode.axioms.append(is_finite(x := encode.number(bindings[scalar])))
                return x
            case ("min" | "max") as head, a, b:
                return extremum(head, number(a), number(b))
        raise Inexpressible

    if guard[0] not in ("=", "!=", "<", "<=", ">", ">=") or len(guard) != 3:
        raise Inexpressible
    return compared(guard[0], number(guard[1]), number(guard[2]))


def _doubt(left: Tensor, values: Data) -> Doubt:
    """What the rule asks the value of becomes a scalar."""
    new: dict[Tensor, Tensor] = {}
    for t in postorder([left], lambda t: t.args):
        if isinstance(t.op, ir.Input) and not t.rank:
            new[t] = build.scalar(values.get(t, 1), t.dtype)
        else:
            new[t] = replace(t, args=tuple(new[a] for a in t.args))
    return Doubt(new[left], {t.line: x for t, x in values.items()})

"""Loops to try a rule on: some of the common kinds, and some made from the rule's own pattern."""

import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from eggtile.claims.patterns import RuleIndex, Term, is_variable, subterms
from eggtile.errors import Error
from eggtile.frontends import trace_function
from eggtile.frontends.control import looped
from eggtile.frontends.statements import closed
from eggtile.ir import build
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, DType, from_bits
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import FixedShape, index_map
from eggtile.ir.tensor import Tensor
from eggtile.saturate.commands import Command
from eggtile.saturate.index_terms import INDEX_TERMS
from eggtile.saturate.terms import Head, Terms

_TRIPS = 19  # enough that a front end does not unroll them


def _independent(x: Any, m: Any) -> Any:
    y, z, before = np.zeros_like(x), m.copy(), x[0]
    for i in range(len(x)):
        y[len(x) - 1 - i] = x[i] - before
        z[i, i:] = m[i:, i]
        before = x[i]
    return y, z, before


def _totals(x: Any, m: Any) -> Any:
    total, product, most, least, steps, y = x[0], x[1], x[2], x[3], x[4], np.zeros_like(x)
    for i in range(len(x)):
        total = m[i, 0] + total - x[i]
        product *= m[i, 1]
        most, least = np.maximum(most, x[i]), np.minimum(x[i], least)
        y[i] = total + steps
        steps += 3
    return total, product, most, least, y


def _choices(x: Any, m: Any) -> Any:
    some = others = either = most = least = higher = lower = x[0]
    for i in range(len(x)):
        some = some + x[i] if m[i, 0] > 0 else some
        others = others if m[i, 1] > 0 else others + x[i]
        either = either + x[i] if m[i, 2] > 0 else either - m[i, 3]
        most = x[i] if x[i] > most else most
        least = x[i] if x[i] < least else least
        higher = x[i] if x[i] >= higher else higher
        lower = x[i] if x[i] <= lower else lower
    return some, others, either, most, least, higher, lower


def _flags(x: Any, m: Any) -> Any:
    some = every = found = clean = x[0] > 0
    product = 1.0
    for i in range(len(x)):
        some, every = some | (x[i] > 2), every & (x[i] < 3)
        found = True if m[i, 0] > 2 else found
        clean = False if m[i, 1] > 2 else clean
        product *= m[i, 2] * 0.5
    return some, every, found, clean, product


def _indexed(x: Any, m: Any) -> Any:
    at = (x > 0) * 2 + (m[0] > 0) + (m[1] > 2) * (m[2] > 2) * 3
    totals, last, y = np.zeros_like(x[:6]), np.zeros_like(x[:6]), x.copy()
    for i in range(len(x)):
        totals[at[i]] += x[i]
        last[at[i]] = x[i]
        y[0] = y[0] - m[i, i]
    return totals, last, y


def _pairs(x: Any, m: Any) -> Any:
    y = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            y[i] += m[i, j]
            y[j] -= m[i, j] * x[i]
    return y


def _products(x: Any, m: Any) -> Any:
    a, b = np.zeros_like(x), np.zeros(len(x))
    for i in range(len(x)):
        for j in range(len(x)):
            a[i] -= m[i, j] * x[j] * 2 + (x[j] * m[j, i] - m[j, i] * m[j, 0])
            b[i] += m[i, j] * x[j] / 4
    return a, b


def _triangle(x: Any, m: Any) -> Any:
    y, z = x.copy(), x.copy()
    for i in range(len(x)):
        for j in range(i):
            y[i] -= m[i, j] * x[j]
    for i in range(len(x)):
        if x[i] > 0:
            z += m[i] * x[i]
    return y, z


def _recurrence(x: Any, m: Any) -> Any:
    h = x
    for i in range(len(x)):
        h = np.maximum(-h, m[i] @ m)
    return h


def _horner(x: Any, m: Any) -> Any:
    y = x.copy()
    for i in range(len(x)):
        for k in range(6):
            y[i] = y[i] * x[i] + m[0, k]
    return y


def _stencil(x: Any, m: Any) -> Any:
    u = m.copy()
    for i in range(len(x)):
        u[1:-1] = np.minimum(u[2:], u[:-2]) + x[i]
    return u


def _pointwise(x: Any, m: Any) -> Any:
    u = m.copy()
    for _ in range(len(x)):
        u = np.minimum(-u, m) + 1
    return u


_PROGRAMS: tuple[Callable[[Any, Any], Any], ...] = (
    _independent, _totals, _choices, _flags, _indexed, _pairs, _products, _triangle, _recurrence,
    _horner, _stencil, _pointwise,
)  # fmt: skip


def stock_loops() -> Iterator[tuple[Graph, int]]:
    """Each with its number of checks."""
    for dtype, function in itertools.product(("float64", "int64"), _PROGRAMS):
        yield _traced(function, dtype)
    yield _unchanged(), 0


@functools.cache
def _unchanged() -> Graph:
    """A front end does not carry what it sees to stay the same."""
    x = build.input_("x", (3,), FLOAT64)
    return closed(looped(_TRIPS, [x], lambda _, values: (None, values))).graph([x])


@functools.cache
def _traced(function: Callable[[Any, Any], Any], dtype: str) -> tuple[Graph, int]:
    arguments = [np.zeros(_TRIPS, dtype), np.zeros((_TRIPS, _TRIPS), dtype)]
    # The tracer looks for loops only in a user's module.
    as_users = types.FunctionType(function.__code__, {"__name__": "stock", "np": np})
    traced = trace_function(as_users, arguments).traced
    return traced.graph, len(traced.checks)


def loops_matching(rule: Command, index: RuleIndex) -> Iterator[tuple[Graph, int]]:
    """Loops whose next value is the term that the rule looks for, at a few types."""
    rules = [rule, *(other for other in index.needs(rule) if not other.built_in)]
    parts = subterms([part for r in rules for part in (*index.queries[r], *index.actions[r])])
    for part in parts:
        match part:
            case "carried-value", i, c, first, new, _:
                roles = _Roles(i, c, first, new, is_written=False)
            case "writes", i, _, c, new, _:
                roles = _Roles(i, c, None, new, is_written=True)
            case "step", new, c, _, _:
                roles = _Roles(None, c, None, new, is_written=False)
            case _:
                continue
        for shape, dtype in itertools.product(((3,), (), (3, 3)), (INT64, FLOAT64, BOOL)):
            with suppress(Error, _NoInstance):
                yield _Step(parts, roles, dtype, shape).loop(), 0


class _Roles(NamedTuple):
    """The terms of a pattern that stand for the parts of a loop."""

    counter: Term
    carried: Term
    first: Term
    new: Term
    is_written: bool  # whether what is carried is the content of a place


class _NoInstance(Exception):
    pass


class _Step:
    """Each variable of the pattern is an input, with a row for each trip unless it is invariant."""

    def __init__(
        self, parts: Sequence[Term], roles: _Roles, dtype: DType, shape: FixedShape
    ) -> None:
        self.parts, self.roles, self.dtype, self.shape = parts, roles, dtype, shape
        self.terms = Terms((), {})
        self.inputs: dict[str, Tensor] = {}

    def loop(self) -> Graph:
        roles = self.roles
        first = self.number(roles.first, self.dtype) or self.input("first", self.shape)
        if roles.is_written:
            first = self.input("first", (_TRIPS, *self.shape))

        def body(i: Polynomial, values: list[Tensor]) -> tuple[None, list[Tensor]]:
            old = self.row(values[0], i) if roles.is_written else values[0]
            known = {roles.counter: build.size(i), roles.carried: old, roles.first: first}
            value = build.broadcast(self.tensor(roles.new, self.dtype, i, known), self.shape)
            if roles.is_written:
                row = build.reshape(value, (1, *self.shape))
                value = build.update(values[0], row, [i, *[0] * len(self.shape)])
            return None, [value]

        return closed(looped(_TRIPS, [first], body)).graph([*self.inputs.values()])

    def number(self, name: Term, dtype: DType) -> Tensor | None:
        """The scalar that the pattern says it is, if it says so."""
        for part in self.parts:
            match part:
                case "equals", left, bits if left == name:
                    return build.scalar(from_bits(bits, FLOAT64), dtype)
                case "=", ("value", left), float(value) if left == name:
                    return build.scalar(value, dtype)
        return None

    def input(self, name: str, shape: FixedShape, dtype: DType | None = None) -> Tensor:
        return self.inputs.setdefault(name, build.input_(name, shape, dtype or self.dtype))

    def row(self, rows: Tensor, i: Polynomial) -> Tensor:
        steps = [[int(a == b + 1) for b in range(rows.rank - 1)] for a in range(rows.rank)]
        return build.view(rows, index_map(self.shape, [i, *[0] * len(self.shape)], steps))

    def tensor(self, term: Term, dtype: DType, i: Polynomial, known: dict[Term, Tensor]) -> Tensor:
        if is_variable(term):
            if term not in known:
                known[term] = self.variable(term, dtype, i, known)
            return known[term]
        counts = self.terms.constructors | INDEX_TERMS
        constructor, *fields = term
        literals = fields[: counts.get(constructor, 0)]
        if constructor not in counts or any(
            is_variable(x) or isinstance(x, tuple) for x in literals
        ):
            raise _NoInstance
        head = Head(constructor, tuple(x.strip('"') if isinstance(x, str) else x for x in literals))
        dtypes = [BOOL if head.literals == ("where",) else self.dtype, self.dtype, self.dtype]
        operands = zip(fields[len(literals) :], dtypes, strict=False)
        return self.terms.build(head, [self.tensor(x, own, i, known) for x, own in operands])

    def variable(self, name: str, dtype: DType, i: Polynomial, known: dict[Term, Tensor]) -> Tensor:
        for part in self.parts:
            match part:
                case "=", left, (str(head), *_) as term if left == name and head[0].isupper():
                    return self.tensor(term, dtype, i, known)
        if number := self.number(name, dtype):
            return number
        if ("invariant", name) in self.parts:
            return self.input(name[1:], self.shape, dtype)
        return self.row(self.input(name[1:], (_TRIPS, *self.shape), dtype), i)

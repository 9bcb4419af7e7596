"""Every way to give dtypes to an elementwise rule, for a proof to go through.

`typings` takes a rule and gives its two sides once for each choice of dtypes and functions that its
pattern and guards admit. `(Add x x)` to `(Multiply x 2)`, where `(floating x)`, has four.

A relation is followed to each rule that derives it. A guard that asks about anything else is taken
to hold. That admits more than the rule does, so what is proved of all these is true of the rule.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from eggtile.claims.patterns import RuleIndex, Term, is_variable, subterms
from eggtile.errors import Error
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BY_NAME, FLOAT64, DType, from_bits
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.tensor import Tensor
from eggtile.saturate.commands import Command
from eggtile.saturate.terms import Head, Terms
from eggtile.tools.check.guards import GuardEvaluator, Undetermined
from eggtile.tools.check.instances import held
from eggtile.tools.check.search import plain_options

Bindings: TypeAlias = dict[Term, Any]  # what each variable and each matched term stands for

_MATCHED = ("Map1", "Map2", "Map3", "Astype")
_OF_DTYPES = ("floating", "integral", "dtype", "itemsize")
_OPERATORS = ("=", "!=", "<", "<=", ">", ">=", "+", "-", "*")
_MOST_BUILT, _MOST_KEPT = 5000, 200  # typings, before and after the guards


class OutOfReach(Exception):
    """The rule is not elementwise, or has too many typings."""


class Typing(NamedTuple):
    left: Tensor
    right: Tensor | None  # None if it is ill-typed
    bindings: Bindings
    query: Sequence[Term]  # the one of the rule's alternatives that it is of


def typings(index: RuleIndex, rule: Command) -> list[Typing]:
    """The narrowest come first."""
    match index.actions[rule]:
        case (("union", left, right),):
            queries = index.alternatives(index.queries[rule])
            each = (_Enumeration(index, query).typings(left, right) for query in queries)
            found = list(itertools.islice(itertools.chain.from_iterable(each), _MOST_KEPT + 1))
        case _:
            raise OutOfReach
    if not 0 < len(found) <= _MOST_KEPT:
        raise OutOfReach
    return sorted(found, key=lambda typing: sum(map(_itemsize, typing.bindings.values())))


def _itemsize(value: object) -> int:
    return value.dtype.itemsize if isinstance(value, Tensor) else 0


class _Enumeration:
    def __init__(self, index: RuleIndex, query: Sequence[Term]) -> None:
        self.index, self.query, self.tensors = index, query, index.tensors(query)
        self.definitions: dict[Term, Term] = {}  # of the variables that name a term
        for fact in query:
            match fact:
                case "=", name, (head, *_) as term if is_variable(name) and head in _MATCHED:
                    self.definitions.setdefault(name, term)
        self.numbers = {fact[1]: fact[2] for fact in query if fact[0] == "equals"}
        parts = [part for part in subterms(query) if isinstance(part, tuple)]
        self.scalars = {part[1] for part in parts if part[0] in ("value", "power-of-two")}
        self.guards = [fact for fact in query if self.is_of_dtypes(fact)]

    def is_of_dtypes(self, term: Term) -> bool:
        """Whether dtypes and functions alone decide it."""
        if not isinstance(term, tuple):
            return term not in self.tensors
        if term[0] in _OF_DTYPES:
            return term[0] not in self.index.producers  # else a user's rule has a say
        return term[0] in _OPERATORS and all(map(self.is_of_dtypes, term[1:]))

    def typings(self, left: Term, right: Term) -> Iterator[Typing]:
        matches = self.matches(left, {}, ())
        for bindings in itertools.islice(matches, _MOST_BUILT):
            guards = GuardEvaluator(bindings, plain_options("exact"), lambda variable: -1)
            if guards.distance(self.guards):
                continue
            built = None
            with suppress(Error):
                built = self.built(right, guards)
            fits = built and built.dtype == bindings[left].dtype
            yield Typing(bindings[left], built if fits else None, bindings, self.query)
        if next(matches, None):
            raise OutOfReach

    def matches(self, term: Term, bindings: Bindings, path: tuple[Term, ...]) -> Iterator[Bindings]:
        """These bindings, with each that would let a well-typed tensor match the term."""
        if term in path:
            raise OutOfReach
        if term in bindings:
            yield bindings
        elif term in self.definitions:
            for found in self.matches(self.definitions[term], bindings, (*path, term)):
                yield found | {term: found[self.definitions[term]]}
        elif is_variable(term):
            for dtype in BY_NAME.values():
                if leaf := self.leaf(term, dtype):
                    yield bindings | {term: leaf}
        elif term[0] in _MATCHED:
            choices = [bindings]
            for operand in term[2:]:
                more = (new for old in choices for new in self.matches(operand, old, path))
                choices = list(itertools.islice(more, _MOST_BUILT))
                if len(choices) == _MOST_BUILT:
                    raise OutOfReach
            for found in choices:
                yield from self.applied(term, found)
        else:
            raise OutOfReach

    def leaf(self, variable: str, dtype: DType) -> Tensor | None:
        if variable in self.numbers:
            with suppress(Error):
                number = float(from_bits(self.numbers[variable], FLOAT64))
                return build.scalar(held(number, dtype), dtype)
            return None
        name = variable[1:]
        return Tensor(ir.Input(name), (), () if variable in self.scalars else (2,), dtype, name)

    def applied(self, term: Term, bindings: Bindings) -> Iterator[Bindings]:
        """With the term itself bound, once its operands are."""
        head, literal, *operands = term
        args = [bindings[operand] for operand in operands]
        dtypes = [a.dtype for a in args]
        if isinstance(literal, tuple):
            raise OutOfReach
        if not is_variable(literal):
            names = [literal[1:-1]]
        elif literal in bindings:
            names = [bindings[literal]]
        else:
            names = list(BY_NAME if head == "Astype" else FUNCTIONS)
        for name in names:
            if head == "Astype":
                if name in BY_NAME:
                    yield bindings | {literal: name, term: build.cast(args[0], BY_NAME[name])}
            elif name in FUNCTIONS and FUNCTIONS[name].result(dtypes) is not None:
                yield bindings | {literal: name, term: build.map_(name, *args)}

    def built(self, term: Term, guards: GuardEvaluator) -> Tensor:
        """A term of the right side, as the compiler builds it."""
        if isinstance(known := guards.values.get(term), Tensor):
            return known
        if not isinstance(term, tuple) or term[0] not in (*_MATCHED, "Number", "BroadcastLike"):
            raise OutOfReach
        count = int(term[0] != "BroadcastLike")  # of literals
        if not all(map(self.is_of_dtypes, term[1 : 1 + count])):
            raise OutOfReach
        try:
            head = Head(term[0], tuple(map(guards.value, term[1 : 1 + count])))
        except Undetermined:
            raise OutOfReach from None
        return Terms((), {}).build(head, [self.built(a, guards) for a in term[1 + count :]])

"""A call of a library, as data: what a `Library` statement does with its operands.

`scipy.linalg.solve(a, b, assume_a="pos")`, of two traced arrays, is the term

    Apply(Name("scipy.linalg:solve"), (Operand(0), Operand(1), Literal("'pos'")), ("assume_a",))

A term holds no Python object but by its name, so it can be saved. `calling.py` runs one.
"""

import importlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias
from typing import Literal as OneOf

# How the function is given an operand: as a read-only view of the program's memory; as a copy that
# it must leave alone; as a read-only copy; as a copy that is then one more result; as NumPy's
# scalar; or as Python's.
Passing: TypeAlias = OneOf["view", "copy", "frozen", "written", "scalar", "python"]

_PURE = {"numpy", "scipy", "builtins", "operator"}  # but for their generators


@dataclass(frozen=True)
class Literal:
    text: str  # for `ast.literal_eval`


@dataclass(frozen=True)
class Name:
    """As "module:attribute.attribute". A user's function is also `known`, until it is saved."""

    path: str
    known: Any = field(default=None, repr=False, metadata={"saved": False})

    def imported(self) -> Any:
        module, _, attributes = self.path.partition(":")
        return reduce(getattr, attributes.split("."), importlib.import_module(module))

    @property
    def is_found(self) -> bool:
        """Whether another process would find the same by the path."""
        with suppress(ImportError, AttributeError, ValueError):
            found = inspect.unwrap(self.imported())
            return self.known is None or inspect.unwrap(self.known) == found
        return False


@dataclass(frozen=True)
class Operand:
    """A complex one is real in the graph, with a last axis of 2."""

    number: int
    passing: Passing = "view"
    is_complex: bool = False


@dataclass(frozen=True)
class Held:
    """An object that lasts for one call of the program: the caller's, or an earlier step's result.
    With `first`, it is made from that when it is first used."""

    slot: int
    first: "Term | None" = None


@dataclass(frozen=True)
class Kept:
    """An object that is made once, as the program is loaded, and that all its calls share."""

    first: "Term"


@dataclass(frozen=True)
class Items:
    kind: OneOf["tuple", "list"]
    items: tuple["Term", ...]


@dataclass(frozen=True)
class Attribute:
    owner: "Term"
    name: str


@dataclass(frozen=True)
class Apply:
    """The last of the `args` have `keywords`."""

    function: "Term"
    args: tuple["Term", ...]
    keywords: tuple[str, ...] = ()


Term: TypeAlias = Literal | Name | Operand | Held | Kept | Items | Attribute | Apply


@dataclass(frozen=True)
class LibraryCall:
    """The term's value must have the `structure` that `calling.structure` describes. The numbers
    and arrays in it are the first results, and the written operands follow."""

    term: Apply
    label: str  # for people
    structure: str
    dtypes: tuple[str, ...]  # of the results, which may be complex
    axes: tuple[tuple[int, ...], ...]  # of each, in the order that the graph has them
    slots: tuple[int, ...] = ()  # for the other objects in the value
    draws: bool = False  # from `np.random` itself
    errors: tuple[tuple[str, str], ...] = ()  # for `np.errstate`
    is_quiet: bool = False  # whether its warnings are ignored
    # The results that may lie in an operand: each with that, and whether it must be that very
    # array. With None, nothing is checked.
    sharing: tuple[tuple[int, int, bool], ...] | None = None

    @property
    def is_repeatable(self) -> bool:
        """Whether it is known to do nothing but give its results."""
        terms = [*parts(self.term)]
        modules = {term.path.partition(":")[0] for term in terms if isinstance(term, Name)}
        is_theirs = {module.partition(".")[0] for module in modules} <= _PURE
        return is_theirs and not (self.draws or any(isinstance(x, Held | Kept) for x in terms))


def parts(term: Term) -> Iterator[Term]:
    """It, and all the terms within it."""
    yield term
    inner: tuple[Term, ...] = ()
    match term:
        case Held(_, first) | Kept(first) if first:
            inner = (first,)
        case Items(_, items):
            inner = items
        case Attribute(owner):
            inner = (owner,)
        case Apply(function, args):
            inner = (function, *args)
    for each in inner:
        yield from parts(each)

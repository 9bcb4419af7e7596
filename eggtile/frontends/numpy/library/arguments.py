"""A call's arguments as a term, and the tensors and objects that the term is given."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayBuffer
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.proxies import Proxy, is_shell, model_of, require_decided
from eggtile.frontends.numpy.arrays.state import ACTIVE, untraced
from eggtile.frontends.numpy.library.draws import GLOBAL_GENERATOR, go_live, is_generator
from eggtile.frontends.numpy.library.naming import LIBRARIES, name_of, plain_term
from eggtile.frontends.numpy.outside.packages import module_of, package_of
from eggtile.ir.dtypes import NDArray
from eggtile.ir.library import Apply, Held, Items, Name, Operand, Passing, Term
from eggtile.ir.tensor import Tensor

_LONGEST = 4096  # items of a list, each of which is a term


class HasTerm:
    """A stand-in that knows how a step reaches what it stands for."""

    __slots__ = ()

    def _as_term(self, arguments: "Arguments") -> Term:
        raise NotImplementedError


@dataclass
class Given:
    """An operand."""

    source: Any  # as the function was given it
    tensor: Tensor
    passing: Passing
    is_complex: bool = False
    known: NDArray | None = None  # its value, if it is a constant


class Kept(NamedTuple):
    """An array whose memory an object goes on using. A step's object has a copy instead, which is
    the same only until the array is written."""

    buffer: ArrayBuffer | None
    value: Tensor | None

    @staticmethod
    def of(source: Any) -> "Kept":
        if hasattr(type(source), "_source"):  # a plain array that the function may yet write to
            source = source._source()
        buffer = source._place.buffer if issubclass(type(source), Array) else None
        return Kept(buffer, buffer and buffer.value)

    @property
    def is_stale(self) -> bool:
        return self.buffer is not None and self.buffer.value is not self.value


class Arguments:
    def __init__(self, label: str, is_users: bool = False) -> None:
        """A user's function takes objects of any class."""
        self.label, self.is_users = label, is_users
        self.is_pure = False  # whether the function is trusted to change nothing that matters
        self.operands: list[Given] = []
        # By slot, what to try the call on. An earlier step's object has one for each sample.
        self.originals: dict[int, Any] = {}
        self.kept: list[Kept] = []  # by those objects
        self.samples: dict[int, Mapping[Any, Any]] = {}

    def applied(self, function: Term, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Apply:
        return Apply(function, tuple(map(self.term, (*args, *kwargs.values()))), tuple(kwargs))

    def term(self, x: Any) -> Term:
        require_decided(x)
        kind = type(x)
        if is_shell(x):
            contents = model_of(x).contents()
            return self._outside(x) if is_shell(contents) else self.term(contents)
        if issubclass(kind, HasTerm):
            term: Term = x._as_term(self)
            return term
        value = x._operand() if issubclass(kind, Proxy) else x
        if issubclass(type(value), Array) or type(value) is np.ndarray:
            return self._operand(x, value)
        if issubclass(kind, list | tuple):
            if len(x) > _LONGEST:
                raise self._refusal(f"a list of {len(x):,} items", "Make an array of it.")
            return Items("list" if issubclass(kind, list) else "tuple", tuple(map(self.term, x)))
        if kind is dict:
            return Apply(Name("builtins:dict"), (self.term([*x.items()]),))
        if kind is not range and x.__class__ is range:  # with a traced bound
            return self.applied(Name("builtins:range"), vars(x)["_bounds"], {})
        if kind is slice:
            return self.applied(Name("builtins:slice"), (x.start, x.stop, x.step), {})
        return plain_term(value) or self._made_inside(value)

    def _operand(self, source: Any, value: Any) -> Operand:
        for number, given in enumerate(self.operands):
            if given.source is source:
                return Operand(number, given.passing, given.is_complex)
        passing: Passing = "view"
        if isinstance(value, Array) and value._scalar:
            passing = "python" if value._weak else "scalar"
        known = value if type(value) is np.ndarray else None
        is_complex = pairs.is_complex(t := read(value))
        self.operands.append(Given(source, pairs.interleaved(t), passing, is_complex, known))
        return Operand(len(self.operands) - 1, passing, is_complex)

    # ---- Objects

    def _outside(self, shell: Any) -> Term:
        """The script lends it at each call, so a step sees it as it then is."""
        trace = ACTIVE.get()
        variable = trace and trace.world.origin(shell)
        if not (trace and variable and (self.is_users or _is_library(variable.value))):
            raise self._refusal(f"a {shell.__class__.__name__}", _BY_ARRAYS)
        if id(variable.value) in trace.seeded:
            go_live()
        if trace.world.mode != "call":
            return self._by_value(variable.value)
        return self._lent(trace.world.lend(variable), variable.value)

    def _made_inside(self, value: Any) -> Term:
        """The function has made it from constants, so it is the same at each call."""
        trace = ACTIVE.get()
        if is_generator(value):
            go_live()
        if not _is_library(value):
            raise self._refusal(f"a {type(value).__name__}", _BY_ARRAYS)
        if not trace or trace.world.mode != "call":
            return self._by_value(value)
        with untraced():
            kept = copied(value)
        return self._lent(trace.world.lend(trace.world.script.constant(kept)), kept)

    def _lent(self, slot: int, value: Any) -> Held:
        self.originals[slot] = value
        return Held(slot)

    def _by_value(self, value: Any) -> Term:
        """For a program, which holds no object. A sparse matrix is made again from its arrays."""
        sparse = sys.modules.get("scipy.sparse")
        if not (sparse and sparse.issparse(value)):
            what = f"a {type(value).__name__} in a Program, which holds only arrays"
            raise self._refusal(what, "Call the jitted function itself.")
        with untraced():
            matrix = value if value.format in ("csr", "csc") else value.tocsr()
        maker = name_of(type(matrix))
        assert maker
        return self.applied(maker, ((matrix.data, matrix.indices, matrix.indptr), matrix.shape), {})

    def _refusal(self, what: str, instead: str) -> Unsupported:
        return Unsupported(located(f"{self.label} cannot be given {what}. {instead}"))


_BY_ARRAYS = "Declare a function of arrays that makes the whole call, with eggtile.step."


def copied(value: Any) -> Any:
    """A copy that still draws from `np.random`, if it did."""
    shared = {} if value is GLOBAL_GENERATOR else {id(GLOBAL_GENERATOR): GLOBAL_GENERATOR}
    try:
        return copy.deepcopy(value, shared)
    except TypeError:
        if type(value).__module__ != "builtins":
            raise
        return value  # a factorisation or a routine of SciPy's, which never changes


def needs_step(given: Sequence[Any], holds_traced: Callable[[Sequence[Any]], bool]) -> bool:
    """Whether a library's call on these is a step for the sake of the objects among them."""
    if any(issubclass(type(x), HasTerm) for x in given):
        return True
    outside = [model_of(x).cls for x in given if is_shell(x)]
    if any(module_of(kind).startswith("numpy.random") for kind in outside):
        return True
    kinds = (*outside, *map(type, given))
    is_scipy = (
        module_of(kind).startswith("scipy.") and "__get__" not in vars(kind) for kind in kinds
    )
    return any(is_scipy) and holds_traced(given)


def _is_library(value: Any) -> bool:
    """Whether it is an object of NumPy's or SciPy's, and no kind of array."""
    is_theirs = package_of(type(value)) in (*LIBRARIES, "random")
    return is_theirs and not isinstance(value, np.ndarray)

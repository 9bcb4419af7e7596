"""The value of one element, as a function of index variables. Schedules and tile programs share
these. They compare by identity and form a DAG; none has a 16-bit float type but a rounding cast.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import BOOL, DType
from eggtile.ir.graph import postorder
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import Extent


@dataclass(frozen=True, eq=False, slots=True)
class Const:
    dtype: DType
    value: Any
    args: tuple[()] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Position:
    """An index, as a number. A float64 has the index for its bits."""

    dtype: DType
    index: Affine
    args: tuple[()] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Inside:
    """0 <= index < extent"""

    index: Affine
    extent: Extent
    dtype: DType = BOOL
    args: tuple[()] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Read:
    """An element of a tensor or stage in a schedule, or of a flat buffer in a tile program.

    If it is `guarded`, the first of `args` says whether to read at all; if not, it is 0.
    Its `dtype` may be wider than the source's, as a product's narrow factor is widened when read.
    If `lookup` names an axis, the last of `args` is added to the index there.
    """

    dtype: DType
    source: Any
    index: tuple[Affine, ...]
    args: tuple["Expr", ...] = ()
    guarded: bool = False
    lookup: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Apply:
    """A row of the op table, or "cast"."""

    dtype: DType
    function: str
    args: tuple["Expr", ...]
    implementation: str = ""  # shorter code, which is as good for these operands


@dataclass(frozen=True, eq=False, slots=True)
class Folded:
    """The result of the enclosing loop nest's reduction."""

    dtype: DType
    args: tuple[()] = ()


Expr: TypeAlias = Const | Position | Inside | Read | Apply | Folded


def apply(function: str, *args: Expr) -> Apply:
    return Apply(BOOL if FUNCTIONS[function].predicate else args[-1].dtype, function, args)


def cast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else Apply(dtype, "cast", (x,))


def widened(x: Expr, dtype: DType) -> Expr:
    return replace(x, dtype=dtype) if isinstance(x, Read) and x.dtype != dtype else cast(x, dtype)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    return postorder(roots, lambda e: e.args)


def indices(e: Expr) -> tuple[Affine, ...]:
    if isinstance(e, Read):
        return e.index
    return (e.index,) if isinstance(e, Position | Inside) else ()


def variables(root: Expr) -> set[str]:
    return {name for e in walk([root]) for index in indices(e) for name in index.variables()}


def rewrite(roots: Iterable[Expr], change: Callable[[Expr], Expr]) -> dict[Expr, Expr]:
    """What each expression becomes when `change` is applied from the leaves up."""
    new: dict[Expr, Expr] = {}
    for e in walk(roots):
        args = tuple([new[a] for a in e.args])
        new[e] = change(e if args == e.args else replace(e, args=args))  # type: ignore[arg-type]
    return new


def reindex(e: Expr, change: Callable[[Affine], Affine]) -> Expr:
    """`e` with its own indices changed."""
    if isinstance(e, Read):
        return replace(e, index=tuple(map(change, e.index)))
    if isinstance(e, Position | Inside):
        return replace(e, index=change(e.index))
    return e


def substitute(e: Expr, values: Mapping[str, Affine]) -> Expr:
    return reindex(e, lambda index: index.substitute(values))
